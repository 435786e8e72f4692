"""Gathers what each provider offers to a caller, and plans on it."""

import asyncio
import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from anysky.api.accelerators import AcceleratorListing, AcceleratorQuery
from anysky.api.phrases import ago
from anysky.api.plans import Offer, Plan, total_hourly_cost
from anysky.api.records import ProviderCheck
from anysky.catalog.catalog import Catalog
from anysky.catalog.clouds import CLOUDS
from anysky.catalog.snapshot import CatalogSnapshot
from anysky.control.planning.data_locations import DataLocations, TaskData
from anysky.control.planning.provider_timeouts import CHECK_SECONDS, ProviderTimeouts, TooSlow
from anysky.control.volumes import pinning
from anysky.errors import AnyskyError
from anysky.planner.listing import list_accelerators
from anysky.planner.markets import HostMarket, Market
from anysky.planner.planning import plan_task
from anysky.planner.script_needs import Provisions, script_warnings
from anysky.planner.search import Searches
from anysky.providers.contract import Account, Offers, Provider
from anysky.providers.errors import NotSetUp
from anysky.providers.registry import ASK_FOR_CREDENTIALS, Providers
from anysky.spec.cloud import declared_clouds
from anysky.spec.config import Config
from anysky.spec.containers import image_label
from anysky.spec.infra import PROVIDER_NAMES, parse_cloud, parse_infra
from anysky.spec.task import TaskSpec
from anysky.state.database import Database
from anysky.storage.checks import check_stores, stores_by_name
from anysky.storage.grants import THIS_COMPUTER

_NO_DRIVER = "this version of anysky has no driver for it"
_NOT_ALLOWED = "it is not in the config's `allowed_clouds`"


@dataclass
class Survey:
    providers: dict[str, Provider] = field(default_factory=dict)
    markets: list[Market] = field(default_factory=list)
    unavailable: dict[str, str] = field(default_factory=dict)
    lacks_a_cloud: bool = False
    notes: list[str] = field(default_factory=list)
    prices: CatalogSnapshot = field(default_factory=lambda: CatalogSnapshot([]))
    live: dict[str, Offers] = field(default_factory=dict)  # those with prices from the provider's own API

    def leave_out(self, name: str, error: AnyskyError, is_named: bool) -> None:
        self.lacks_a_cloud |= name in CLOUDS
        if isinstance(error, NotSetUp) and not is_named:
            return  # or each plan would list every provider that the user has nothing to do with
        self.unavailable[name] = error.one_line
        if isinstance(error, TooSlow):
            self.notes.append(f"{name} is left out, since {error.message}. Name it, to wait longer.")

    def notes_on_prices(self, clouds: Collection[str] | None) -> list[str]:
        """For these clouds, or for all."""
        names = sorted({market.name for market in (*self.markets, *self.prices.markets)})
        names = [name for name in names if clouds is None or name in clouds]
        listed = [name for name in names if name not in self.live or self.live[name].live_part]
        sources: dict[str, list[str]] = {}
        for name in names:
            if name in listed and (checked_at := self.prices.checked_at.get(name)):
                sources.setdefault(f"from the catalog, checked {ago(checked_at)}", []).append(name)
            if (offers := self.live.get(name)) and offers.read_at:
                what = f"{name}'s {offers.live_part}" if offers.live_part else name
                sources.setdefault(f"from the cloud's API, read {ago(offers.read_at)}", []).append(what)
        ages = "; ".join(f"{', '.join(whose)} {source}" for source, whose in sources.items())
        return [*self.prices.notes(listed), *([f"Prices: {ages}."] if ages else [])]


class Marketplace:
    def __init__(self, providers: Providers, catalog: Catalog, database: Database) -> None:
        self._database = database
        self._providers = providers
        self._catalog = catalog
        self._data_locations = DataLocations(database)
        self._planning = asyncio.Lock()
        self._timeouts = ProviderTimeouts()

    def within(self, database: Database) -> "Marketplace":
        """The same one, which finds only the volumes and buckets that this database does."""
        other = copy.copy(self)
        other._database, other._data_locations = database, self._data_locations.within(database)
        return other

    async def plan(
        self, account: Account, tasks: Sequence[TaskSpec], *, all_clouds: bool = False, may_wait: bool = False
    ) -> Plan:
        """With `may_wait`, cards that other clusters hold count as free."""
        pins = [await pinning.pinned(self._database, task) for task in tasks]
        tasks = [with_default_infra(each.task, account.config) for each in pins]
        clouds = [spec.cloud for task in tasks for spec in task.resources]
        named = [name for name in account.config.get("allowed_clouds", []) if name]
        survey = await self._survey(account, {*filter(None, clouds)}, named, None in clouds, all_clouds)
        markets = [_with_all_cards_free(market) for market in survey.markets] if may_wait else survey.markets
        data = [await self._data_locations.of(task, account, account.is_offline) for task in tasks]
        plans, searches = [], Searches()
        for task, each in zip(tasks, data, strict=True):
            unavailable = survey.unavailable | _cut_off(each, markets)
            async with self._planning:
                plan = plan_task(
                    task, markets, unavailable=unavailable, named=named, flows=each.flows, searches=searches
                )
                plan.offers = [_with_disk_and_image(offer, task, survey) for offer in plan.offers]
                # Planning holds the event loop, so others get a turn between tasks.
                await asyncio.sleep(0.001)
            plans.append(plan)
        for pin, plan in zip(pins, plans, strict=True):
            survey.notes += pin.settle(plan, survey.providers)
        is_complete = all(plan.offers for plan in plans)
        used = {offer.cloud for plan in plans for offer in plan.offers} if is_complete else None
        notes = [*account.config.notes, *survey.notes, *survey.notes_on_prices(used)]
        for task, plan in zip(tasks, plans, strict=True):
            about = f"Task {task.name}: " if len(tasks) > 1 and task.name else ""
            notes += [about + text for offer in plan.offers[:1] for text in _on_scripts(offer, task, survey)]
        notes += dict.fromkeys(note for each in data for note in each.notes)
        if not survey.markets and None in clouds and account.tenant:
            notes.append(f"No provider is set up in workspace {account.tenant}. {ASK_FOR_CREDENTIALS}")
        elif not survey.markets and None in clouds:
            notes.append(
                "To run on this computer, add `--infra local`. "
                "To compare prices without an account, use `anysky plan --all-clouds`."
            )
        elif not is_complete and survey.lacks_a_cloud and account.tenant:
            notes.append(f"It is workspace {account.tenant} that needs credentials. {ASK_FOR_CREDENTIALS}")
        elif not is_complete and survey.lacks_a_cloud and not all_clouds:
            notes.append("`anysky plan --all-clouds` includes the clouds that are not set up.")
        return Plan(tasks=plans, total_cost=total_hourly_cost(plans), notes=notes)

    async def accelerators(self, account: Account, query: AcceleratorQuery) -> AcceleratorListing:
        asked = {query.cloud} if query.cloud else set()
        survey = await self._survey(account, asked, [], query.cloud is None, all_clouds=True)
        if query.cloud in survey.unavailable:
            raise AnyskyError(
                f"Cannot list {query.cloud}: {survey.unavailable[query.cloud or ''].rstrip('.')}."
            )
        offers = list_accelerators(survey.markets, query)
        return AcceleratorListing(
            offers=offers, notes=survey.notes + survey.notes_on_prices({o.cloud for o in offers})
        )

    async def check(self, account: Account, names: Sequence[str]) -> list[ProviderCheck]:
        async def check_one(name: str) -> ProviderCheck:
            reason = self._why_left_out(name, account)
            if reason is None:
                try:
                    await self._timeouts.ask(name, self._providers.check(name, account), CHECK_SECONDS)
                except AnyskyError as error:
                    reason = error.one_line
            caveat = cloud.caveat if (cloud := declared_clouds().get(name)) else None
            said = " ".join(filter(None, (reason, caveat)))
            return ProviderCheck(name=name, enabled=reason is None, reason=said or None)

        stores = stores_by_name(account.config)
        others = [name for name in names if name.lower() not in stores]
        clouds = [cloud for name in others if (cloud := parse_cloud(name.partition("/")[0]))]
        chosen = [stores[name.lower()] for name in names if name not in others]
        if not (clouds or chosen):
            clouds, chosen = sorted({*PROVIDER_NAMES, *self._providers.names}), list(stores.values())
        of_clouds, of_stores = await asyncio.gather(
            asyncio.gather(*map(check_one, clouds)), check_stores(chosen, account.variables, account.config)
        )
        return [*of_clouds, *of_stores]

    async def searchable(self, account: Account) -> tuple[list[Provider], list[str]]:
        """The providers that may hold the caller's machines, and why any that is set up cannot be asked."""
        failures = []

        async def identified(name: str) -> Provider | None:
            try:
                provider = await self._providers.open_if_set_up(name, account)
                await self._timeouts.ask(name, provider.identify(), CHECK_SECONDS)
            except AnyskyError as error:
                if not isinstance(error, NotSetUp):
                    failures.append(f"Cannot look on {name}: {error.message}.")
                return None
            return provider

        allowed = [name for name in self._providers.names if not self._why_left_out(name, account)]
        return list(filter(None, await asyncio.gather(*map(identified, allowed)))), sorted(failures)

    async def market_of(self, provider: Provider) -> Market | None:
        prices = await self._prices(provider.account, [provider.name] if provider.name in CLOUDS else [])
        survey = Survey(prices=prices)
        await self._add_offers(provider, True, survey)
        return next(iter(survey.markets), None)

    def _why_left_out(self, name: str, account: Account) -> str | None:
        allowed = account.config.get("allowed_clouds")
        if allowed is not None and name not in allowed:
            return _NOT_ALLOWED
        return None if name in self._providers.names else _NO_DRIVER

    async def _survey(
        self, account: Account, asked: set[str], named: Collection[str], any_cloud: bool, all_clouds: bool
    ) -> Survey:
        survey = Survey()
        names = sorted(asked | set(self._providers.names if any_cloud else ()))
        opened = await asyncio.gather(
            *(self._open(name, account, name in {*asked, *named}, survey) for name in names)
        )
        providers = survey.providers = {provider.name: provider for provider in opened if provider}
        priced = (
            None
            if all_clouds and any_cloud
            else [n for n in (asked if all_clouds else providers) if n in CLOUDS]
        )
        survey.prices = await self._prices(account, priced)
        listed = {market.name: market for market in survey.prices.markets}
        await asyncio.gather(
            *(self._add_offers(each, name in {*asked, *named}, survey) for name, each in providers.items())
        )
        if all_clouds:
            for name in sorted(listed.keys() - {market.name for market in survey.markets}):
                survey.markets.append(listed[name])
                survey.unavailable.pop(name, None)
            if any_cloud:
                survey.unavailable = {name: why for name, why in survey.unavailable.items() if name in asked}
        return survey

    async def _open(self, name: str, account: Account, is_named: bool, survey: Survey) -> Provider | None:
        if reason := self._why_left_out(name, account):
            if is_named:
                survey.unavailable[name] = reason
            return None
        try:
            provider = await self._providers.open_if_set_up(name, account)
            if provider.capabilities.only_when_named and not is_named:
                return None
            await self._timeouts.ask(name, provider.identify(), self._timeouts.seconds_for(name, is_named))
        except AnyskyError as error:
            survey.leave_out(name, error, is_named)
            return None
        return provider

    async def _add_offers(self, provider: Provider, is_named: bool, survey: Survey) -> None:
        name = provider.name
        listed = next((market for market in survey.prices.markets if market.name == name), None)
        try:
            offers = await self._timeouts.ask(
                name, provider.offers(listed), self._timeouts.seconds_for(name, is_named)
            )
        except AnyskyError as error:
            return survey.leave_out(name, error, is_named)
        survey.markets.append(offers.market)
        survey.notes += offers.notes
        if offers.read_at:
            survey.live[name] = offers
        return None

    async def _prices(self, account: Account, clouds: list[str] | None) -> CatalogSnapshot:
        folder = account.variables.get("ANYSKY_CATALOG_DIR")
        if not folder and not account.is_offline and clouds != []:
            self._catalog.refresh_soon(clouds, base_url=account.config.get("catalog.url"))
        return await self._catalog.snapshot(clouds, override_dir=Path(folder) if folder else None)


def _cut_off(data: TaskData, markets: Sequence[Market]) -> dict[str, str]:
    """Why each provider that cannot reach the task's data is left out."""
    reason = f"it cannot reach {data.only_here}, a folder of this computer"
    return {market.name: reason for market in markets if data.only_here and market.name != THIS_COMPUTER}


def _with_disk_and_image(offer: Offer, task: TaskSpec, survey: Survey) -> Offer:
    provider = survey.providers.get(offer.cloud)
    resources = task.resources[offer.alternative]
    offer = provider.shaped(offer, resources, task.num_nodes) if provider else offer
    cost = provider.disk_hourly_cost(offer, resources) if provider else 0
    image = image_label(
        resources, offer.region, provider.default_image(offer, resources) if provider else None
    )
    return replace(offer, disk_hourly_cost=round(cost * task.num_nodes, 6), image=image)


def _on_scripts(offer: Offer, task: TaskSpec, survey: Survey) -> list[str]:
    provider = survey.providers.get(offer.cloud)
    provisions = provider.provisions(task.resources[offer.alternative]) if provider else Provisions()
    return script_warnings(task, offer.cloud, provisions)


def with_default_infra(task: TaskSpec, config: Config) -> TaskSpec:
    if config.get("infra") is None:
        return task
    cloud, region, zone = parse_infra(config.get("infra"))
    resources = tuple(
        spec
        if spec.cloud or spec.region or spec.zone
        else replace(spec, cloud=cloud, region=region, zone=zone)
        for spec in task.resources
    )
    return replace(task, resources=resources)


def _with_all_cards_free(market: Market) -> Market:
    if not isinstance(market, HostMarket):
        return market
    hosts = [
        replace(host, cards=tuple(replace(card, free=1) for card in host.cards)) for host in market.hosts
    ]
    return replace(market, hosts=hosts)
