"""The catalog's offers, with today's GPU prices, and without what this subscription may not have.

Azure's whole price list is hundreds of pages, and its list of sizes megabytes for each region. So all is read
in the background, a plan takes what is known by then, and sizes are read only where anysky has launched.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

from msgspec import Struct, field, structs

from anysky.planner.markets import NOT_OFFERED, Machine, Price, PricedMarket
from anysky.providers.clouds.azure import sizes
from anysky.providers.clouds.azure.arm import Arm, Camel
from anysky.providers.errors import ProviderError
from anysky.providers.rest.api import Api
from anysky.providers.rest.paging import all_pages

PRICES_URL = "https://prices.azure.com/api/retail/prices"
_GPU_METERS = (
    "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' "
    "and startswith(armSkuName, 'Standard_N')"
)
_PRICE_SECONDS = 6 * 3600
_QUOTA_SECONDS = 900
_RETRY_SECONDS = 120
_FULLEST_REGION = "eastus"  # its sizes tell each one's quota, which is named alike everywhere

Prices = dict[tuple[str, str, bool], float]  # by size in lower case, region, and whether it is spot


class _Meter(Camel):
    arm_sku_name: str
    arm_region_name: str
    retail_price: float
    sku_name: str
    product_name: str
    unit_of_measure: str


class _Meters(Struct):
    items: list[_Meter] = field(name="Items")
    following: str | None = field(default=None, name="NextPageLink")


class Outlook:
    """What is known of one subscription's market."""

    def __init__(self) -> None:
        self.may_assign_roles: dict[str | None, bool] = {}  # by `azure.resource_group_vm`
        self._prices: Prices = {}
        self.priced_at: float | None = None
        self._sizes: dict[str, sizes.Sizes] = {}
        self._quotas: dict[str, sizes.Quotas] = {}
        self._regions = {_FULLEST_REGION}
        self._due: dict[str, float] = {}
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._last: tuple[object, PricedMarket, int] | None = None

    def note_launch(self, region: str) -> None:
        if region not in self._regions:
            self._regions.add(region)
            self._due.pop("limits", None)

    def forget_limits(self) -> None:
        self._sizes, self._quotas, self._last = {}, {}, None
        self._due.pop("limits", None)

    def refresh_prices(self, api: Api) -> None:
        async def read() -> None:
            self._prices, self.priced_at = await _gpu_prices(api), time.time()

        self._begin("prices", _PRICE_SECONDS, read)

    def refresh_limits(self, arm: Arm, market: PricedMarket) -> None:
        async def read() -> None:
            for region in sorted(self._regions):
                self._sizes[region] = await sizes.sizes_in(arm, region)
            for region in sorted({place.region for place in market.places}):
                with contextlib.suppress(ProviderError):  # as in a region that the subscription lacks
                    self._quotas[region] = await sizes.quotas_in(arm, region)

        self._begin("limits", _QUOTA_SECONDS, read)

    def applied_to(self, market: PricedMarket) -> tuple[PricedMarket, list[str]]:
        """The last answer is kept, since rewriting every price takes longer than a plan."""
        if self._last is None or self._last[0] is not market.machines:
            self._last = (market.machines, *self._rewritten(market))
        _, own, left_out = self._last
        notes = []
        if left_out:
            notes.append(
                f"{left_out} of Azure's GPU offers are left out, since the subscription has no quota for "
                "them or may not use them. After a raise: anysky check azure"
            )
        return own, notes

    def _begin(self, what: str, seconds: float, read: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await read()
            except ProviderError:
                self._due[what] = time.time() + _RETRY_SECONDS
            self._last = None

        if time.time() >= self._due.get(what, 0) and (
            what not in self._reading or self._reading[what].done()
        ):
            self._due[what], self._reading[what] = time.time() + seconds, asyncio.create_task(run())

    def _rewritten(self, market: PricedMarket) -> tuple[PricedMarket, int]:
        if not (self._prices or self._sizes):
            return market, 0
        machines = [each.with_prices(self._own_prices(market, each)) for each in market.machines]
        left_out = sum(_count(was) - _count(now) for was, now in zip(market.machines, machines, strict=True))
        return structs.replace(market, machines=machines), left_out

    def _own_prices(self, market: PricedMarket, machine: Machine) -> Iterator[Price]:
        name = machine.instance_type.lower()
        anywhere = next((listed[name] for listed in self._sizes.values() if name in listed), None)
        for index, *listed in machine.prices():
            region = market.places[int(index)].region
            size = self._sizes[region].get(name) if region in self._sizes else anywhere
            if region in self._sizes and (size is None or size.is_restricted):
                continue
            on_demand, spot = (
                self._prices.get((name, region, is_spot), price)
                if price != NOT_OFFERED and self._has_quota(size, region, is_spot)
                else NOT_OFFERED
                for is_spot, price in zip((False, True), listed, strict=True)
            )
            if min(on_demand, spot) != NOT_OFFERED:
                yield index, on_demand, spot

    def _has_quota(self, size: sizes.Size | None, region: str, is_spot: bool) -> bool:
        quotas = self._quotas.get(region, {})
        return size is None or all(quotas.get(name, size.cpus) >= size.cpus for name in size.quotas(is_spot))


def _count(machine: Machine) -> int:
    prices = machine.prices() if machine.accelerator else ()
    return sum(price != NOT_OFFERED for _, *both in prices for price in both)


async def _gpu_prices(api: Api) -> Prices:
    async def read(link: str) -> tuple[list[_Meter], str | None]:
        page = await api.get(link, _Meters, query={} if link else {"$filter": _GPU_METERS}, seconds=60)
        return page.items, page.following

    return {
        (each.arm_sku_name.lower(), each.arm_region_name, each.sku_name.endswith(" Spot")): each.retail_price
        for each in await all_pages(read, "")
        if each.retail_price > 0
        and each.unit_of_measure == "1 Hour"
        and "Low Priority" not in each.sku_name
        and not any(word in each.product_name.replace(" ", "") for word in ("Windows", "CloudServices"))
    }
