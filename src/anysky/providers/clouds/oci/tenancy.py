"""Where a tenancy may launch what. The catalog knows only a few of Oracle's regions."""

import asyncio
from collections.abc import Callable

from msgspec import structs

from anysky.planner.markets import Machine, Place, PricedMarket
from anysky.providers.clouds.oci.api import Camel, every
from anysky.providers.clouds.oci.machines import shape_of
from anysky.providers.rest.api import Api

Allowed = list[tuple[str, str, list[str]]]  # a region, one of its zones by our name, and the shapes there


class _Subscription(Camel):
    region_name: str
    status: str


class _Domain(Camel):
    name: str


class Shape(Camel):
    shape: str
    is_billed_for_stopped_instance: bool | None = None


def zone_of(region: str | None, domain: str) -> str:
    """A tenancy's names have a prefix of its own, and some regions' an old spelling: Uocm:PHX-AD-1."""
    return f"{region}-AD-{domain.rpartition('-')[2]}"


class Tenancy:
    def __init__(self, id: str, api: Callable[[str, str], Api], compartment: Callable[[str], str]) -> None:
        """`api` takes a region and a service, and `compartment` a region."""
        self._id, self._api, self._compartment = id, api, compartment

    async def regions(self, asked_in: str) -> list[str]:
        path = f"/tenancies/{self._id}/regionSubscriptions"
        listed = await every(self._api(asked_in, "identity"), path, _Subscription)
        return [each.region_name for each in listed if each.status == "READY"]

    async def domains(self, region: str) -> list[str]:
        api = self._api(region, "identity")
        return [
            each.name for each in await every(api, "/availabilityDomains", _Domain, compartmentId=self._id)
        ]

    async def shapes(self, region: str, domain: str) -> list[Shape]:
        asked = {"compartmentId": self._compartment(region), "availabilityDomain": domain}
        return await every(self._api(region, "iaas"), "/shapes", Shape, **asked)

    async def allowed(self, regions: list[str]) -> Allowed:
        """A policy may shut the user out of some regions, so it fails only if all do."""

        async def read(region: str) -> Allowed:
            return [
                (region, zone_of(region, domain), [each.shape for each in await self.shapes(region, domain)])
                for domain in await self.domains(region)
            ]

        results = await asyncio.gather(*map(read, regions), return_exceptions=True)
        if results and all(isinstance(each, BaseException) for each in results):
            raise next(each for each in results if isinstance(each, BaseException))
        return [zone for each in results if isinstance(each, list) for zone in each]


def own_market(listed: PricedMarket, regions: list[str], allowed: Allowed) -> PricedMarket:
    """A shape costs the same everywhere. A region that `allowed` lacks keeps the catalog's rows."""
    unread = set(regions) - {region for region, _, _ in allowed}

    def own(machine: Machine) -> Machine:
        prices, shape = list(machine.prices()), shape_of(machine.instance_type)["shape"]
        kept = [price for price in prices if listed.places[price[0]].region in unread]
        added = [
            (index, on_demand, spot)
            for index, (_, _, shapes) in enumerate(allowed, len(listed.places))
            for _, on_demand, spot in prices[:1]
            if shape in shapes
        ]
        return machine.with_prices([*kept, *added])

    places = [*listed.places, *(Place(region, zone) for region, zone, _ in allowed)]
    return structs.replace(listed, machines=[*map(own, listed.machines)], places=places)
