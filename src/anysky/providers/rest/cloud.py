"""What every declared cloud's driver gets: its keys, its API, its identity and its live prices."""

import contextlib
import functools
import hashlib
import re
import shlex
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, ClassVar, NamedTuple, TypeVar
from urllib.parse import urlsplit

from anysky.agent.ending.release_call import CallEnding, ReleaseCall
from anysky.agent.protocol.messages import Ending
from anysky.api.plans import Offer
from anysky.catalog.clouds import capabilities_of
from anysky.nodes.ssh_dial import SshTarget
from anysky.nodes.transport import Site
from anysky.planner.markets import Market, PricedMarket
from anysky.providers.batching import Lane, Memo
from anysky.providers.contract import GroupSpec, Offers, Provider
from anysky.providers.errors import NoCapacity, ProviderError
from anysky.providers.key_files import KeyFiles
from anysky.providers.live_offers import LiveOffer, as_market
from anysky.providers.live_prices import LivePrices, may_ask_for_prices
from anysky.providers.rest.api import Api, Pace
from anysky.providers.rest.signing import KeptToken, Signer, Token, Tokens
from anysky.providers.rest.wire import checked_endpoint
from anysky.spec.cloud import Cloud
from anysky.spec.resources import Autostop, ResourceSpec

T = TypeVar("T")

_IDENTITY_SECONDS = 900
_KEPT_ACCOUNTS = 64
_STAND_IN_HASTE = 500
_FRESH_PRICE_SECONDS = 120
_FRESH_STOCK_SECONDS = 15
_PRICE_PATIENCE_SECONDS = 1.5
_PATIENCE_WITH_NO_PRICES_SECONDS = 8


class Login(NamedTuple):
    host: str
    port: int
    user: str


class CloudDriver(Provider):
    cloud: ClassVar[Cloud]  # its name and capabilities follow from this
    # Whether `release_call` carries the user's own key, which a node then gets only if it must.
    releases_with_users_key: ClassVar[bool] = False
    # Fields of a task's resources that have no effect here. The plan says so.
    ignores: ClassVar[tuple[str, ...]] = ("disk_tier", "network_tier", "labels")

    def __init_subclass__(cls) -> None:
        if "cloud" in vars(cls):
            cls.name, cls.capabilities = cls.cloud.name, capabilities_of(cls.cloud.name)

    @abstractmethod
    def secret(self) -> str:
        """All that tells these credentials from others. Raises NotSetUp. Read them once for each driver."""

    @abstractmethod
    async def account_id(self) -> str:
        """Asks the cloud, which also proves the credentials."""

    async def live_offers(self) -> list[LiveOffer] | None:
        """All that it rents, in stock or not. None if it has no API for that: then the catalog is used."""
        return None

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        """With which a node deletes or stops itself, where a power-off does not end its billing."""
        return None

    async def identify(self) -> str:
        return await self.remembered("identity", _IDENTITY_SECONDS, self.account_id)

    async def offers(self, listed: Market | None) -> Offers:
        if type(self).live_offers is CloudDriver.live_offers:
            return await super().offers(listed)
        listed = listed if isinstance(listed, PricedMarket) else PricedMarket(self.name, self.capabilities)
        listed = listed.with_capabilities(self.capabilities)
        if self.cloud.has_catalog and not may_ask_for_prices(self.account):
            return Offers(listed)
        live = await self._live_prices()
        patience = _PRICE_PATIENCE_SECONDS if listed.machines else _PATIENCE_WITH_NO_PRICES_SECONDS
        reading = await live.get(self.live_offers, fresh=_FRESH_PRICE_SECONDS, patience=patience)
        notes = [f"Cannot read the current prices of {self.name}: {live.error}."] if live.error else []
        if reading is None or not reading.value:
            return Offers(listed, notes)
        made: dict[float, PricedMarket] = self.kept("market", dict)
        if reading.at not in made:
            made.clear()
            made[reading.at] = as_market(reading.value, listed)
        return Offers(made[reading.at], notes, reading.at)

    async def require_stock(self, offer: Offer) -> None:
        """For `place`. One look at the stock spares a launch in each place that is still sold out."""
        if not offer.is_short:
            return
        live = await self._live_prices()
        reading = await live.get(self.live_offers, fresh=_FRESH_STOCK_SECONDS, patience=_FRESH_STOCK_SECONDS)
        wanted = (offer.instance_type, offer.region, offer.zone)
        stock = [
            each.in_stock
            for each in (reading and not live.error and reading.value) or ()
            if (each.instance_type, each.region, each.zone) == wanted
        ]
        if stock and not any(stock):
            raise NoCapacity("it is out of stock", scope="offer")

    async def check(self) -> None:
        self.kept("memo", Memo).clear()
        await self.identify()

    def ending(self, group: GroupSpec) -> Ending:
        if self.cloud.power_off_ends_billing:
            return {"kind": "poweroff", "grace_seconds": 0}
        may_call = not self.releases_with_users_key or (group.autostop is not None and self._may_send_key)
        stop = down = None
        with contextlib.suppress(ProviderError):  # a node can be reached even while the credentials are gone
            stop, down = (self.release_call(group, down) if may_call else None for down in (False, True))
        ending: CallEnding = {"kind": "call", "grace_seconds": self.grace_seconds, "stop": stop, "down": down}
        return ending

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        asked = [name for name in self.ignores if getattr(resources, name) != getattr(ResourceSpec(), name)]
        notes = [f"`resources.{name}` has no effect on {self.name}." for name in asked]
        if autostop is None or autostop.idle_seconds < 0 or self.cloud.power_off_ends_billing:
            return notes
        if why := self.why_server_is_needed(autostop):
            effect = "so autostop works only while the server is running. Until then the nodes go on billing."
            return [*notes, f"{why}, {effect}"]
        if self.releases_with_users_key:
            notes.append(
                f"Your {self.cloud.title} key is copied to the nodes, where tasks can read it: they have no "
                f"other way to end their billing while the server is off. {self._no_upload} refuses that."
            )
        if autostop.down and self.grace_seconds:
            notes.append(
                f"If the server is off when the jobs end, a node waits {self.grace_seconds / 60:.3g} min "
                "more to hand over their results and logs, then deletes itself (`provision.autodown_grace`)."
            )
        return notes

    def why_server_is_needed(self, autostop: Autostop | None) -> str | None:
        if self.cloud.power_off_ends_billing:
            return None
        if type(self).release_call is CloudDriver.release_call:
            return f"A node on {self.cloud.title} cannot end its own billing"
        if self.releases_with_users_key and not self._may_send_key:
            return f"{self._no_upload} keeps your key off the nodes"
        if self.releases_with_users_key and (autostop is None or autostop.idle_seconds < 0):
            return f"Without an autostop, nodes on {self.cloud.title} get no key to end their billing with"
        return None

    def ssh_site(self, group: GroupSpec, login: Login, host_key: str | None, pin_name: str) -> Site:
        """Through `<cloud>.ssh_proxy_command`, if set. With no `host_key`, the first seen is pinned."""
        proxy = self.account.config.get(f"{self.name}.ssh_proxy_command")
        proxy = proxy.get(group.offer.region) if isinstance(proxy, dict) else proxy
        tokens = {"h": login.host, "n": login.host, "p": str(login.port), "r": login.user}
        quoted = {name: shlex.quote(text) for name, text in tokens.items()} | {"%": "%"}
        target = SshTarget(
            host=login.host,
            port=login.port,
            user=login.user,
            private_key=group.keys.ssh_private,
            host_key=host_key,
            pin_name=pin_name,
            proxy_command=proxy and re.sub("%([hnpr%])", lambda token: quoted[token[1]], proxy),
            proxy_environment=tuple(sorted(self.account.variables.items())) if proxy else (),
            timeout=self.account.config.get("provision.ssh_timeout", 30 if proxy else 10),
        )
        return Site(transport=self.context.ssh.transport(target), is_shared=False)

    @functools.cached_property
    def key_files(self) -> KeyFiles:
        return KeyFiles(self.cloud, self.account.variables)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(f"{self._endpoint}\0{self.secret()}".encode()).hexdigest()[:16]

    def url(self, usual: str) -> str:
        """ANYSKY_<CLOUD>_ENDPOINT takes the place of the scheme and host, for each of the cloud's hosts."""
        return self._endpoint + urlsplit(usual).path if self._endpoint else usual

    @property
    def haste(self) -> float:
        """Divide pauses by this. An endpoint on plain HTTP is a stand-in, without the cloud's limits."""
        return _STAND_IN_HASTE if self._endpoint.startswith("http:") else 1

    def open_api(
        self, url: str, signer: Signer, *, per_second: float = 5, burst: int = 10, **fields: Any
    ) -> Api:
        """`fields` are those of Api, such as `refusal`."""
        pace = self.kept(("pace", url), lambda: Pace(self.lane(url, per_second, burst), self.haste))
        return Api(
            title=self.cloud.title,
            url=self.url(url),
            signer=signer,
            pace=pace,
            variables=self.account.variables,
            **{"key_hint": self.cloud.set_up, **fields},
        )

    def lane(self, name: str, per_second: float, burst: int = 1) -> Lane:
        return self.kept(
            ("lane", name), lambda: Lane(width=16, per_second=per_second * self.haste, burst=burst)
        )

    def tokens(self, fetch: Callable[[], Awaitable[Token]], audience: str = "", **how_sent: str) -> Tokens:
        return Tokens(self.kept(("token", audience), KeptToken), fetch, **how_sent)

    async def remembered(self, key: Hashable, seconds: float, read: Callable[[], Awaitable[T]]) -> T:
        return await self.kept("memo", Memo).get(key, seconds, read)

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """One for these credentials, for as long as the server runs."""
        accounts: dict[str, dict[Hashable, Any]] = self.context.cache.setdefault(("accounts", self.name), {})
        own = accounts[self.fingerprint] = accounts.pop(self.fingerprint, {})
        if len(accounts) > _KEPT_ACCOUNTS:
            del accounts[next(iter(accounts))]
        if key not in own:
            own[key] = make()
        found: T = own[key]
        return found

    async def _live_prices(self) -> LivePrices[list[LiveOffer] | None]:
        shape: Any = list[LiveOffer] | None
        # Settings such as a project or a choice of hosts may decide what is offered.
        whose = repr((self._endpoint, await self.identify(), self.account.config.get(self.name)))
        whose += "" if self.cloud.has_catalog else self.fingerprint  # which lists its hosts
        return LivePrices.of(self.context, self.name, whose, shape)

    @property
    def _endpoint(self) -> str:
        name = self.cloud.endpoint_variable
        return checked_endpoint(given, name) if (given := self.account.variables.get(name)) else ""

    @property
    def _may_send_key(self) -> bool:
        """A workspace's key is not its users', so it stays here unless its settings say otherwise."""
        usual = "LOCAL_CREDENTIALS" if self.account.tenant is None else "NO_UPLOAD"
        return bool(self.account.config.get(f"{self.name}.remote_identity", usual) != "NO_UPLOAD")

    @property
    def _no_upload(self) -> str:
        return f"`{self.name}.remote_identity: NO_UPLOAD`"
