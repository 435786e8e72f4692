"""The price list as one account sees it: its regions, its names for zones, and its reservations."""

import asyncio
import time
from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from anysky.nodes.ssh_dial import Notebook
from anysky.planner.markets import NOT_OFFERED, Place, PricedMarket
from anysky.providers.clouds.aws.api import Connection, Item, Region
from anysky.providers.errors import ProviderError

# By region, each zone's name by its id. A region whose zones are not known has none.
Zones = dict[str, dict[str, str]]

_TOPIC = "aws-zones"
_STORED_SECONDS = 7 * 24 * 3600
_INCOMPLETE_SECONDS = 3600
_KEPT_SECONDS = 600
_PLAN_PATIENCE_SECONDS = 4


class _Stored(msgspec.Struct):
    at: float
    enabled: list[str]
    zones: Zones

    @property
    def is_stale(self) -> bool:
        return time.time() - self.at > (_STORED_SECONDS if all(self.zones.values()) else _INCOMPLETE_SECONDS)


async def enabled_regions(connection: Connection) -> list[str]:
    home = connection.region((await connection.login()).region)
    regions = await home.remembered(_KEPT_SECONDS, "DescribeRegions", "Regions")
    return sorted(each["RegionName"] for each in regions if each.get("OptInStatus") != "not-opted-in")


async def zones_in(region: Region) -> dict[str, str]:
    zones = await region.remembered(_KEPT_SECONDS, "DescribeAvailabilityZones", "AvailabilityZones")
    ordinary = [zone for zone in zones if zone.get("ZoneType", "availability-zone") == "availability-zone"]
    return {zone["ZoneId"]: zone["ZoneName"] for zone in ordinary}


async def account_zones(
    connection: Connection, notebook: Notebook, account: str, wanted: Collection[str]
) -> Zones:
    """Of the wanted regions that the account has enabled. Stored, since asking them all takes seconds."""

    async def ask(name: str) -> dict[str, str]:
        try:
            return await asyncio.wait_for(zones_in(connection.region(name)), _PLAN_PATIENCE_SECONDS)
        except (ProviderError, TimeoutError):
            return {}  # its offers keep their ids, and a launch there reports the cause

    async def load() -> Zones:
        text = await notebook.get(_TOPIC, account)
        stored = msgspec.json.decode(text, type=_Stored) if text else None
        if stored is None or stored.is_stale:
            try:
                stored = _Stored(time.time(), await enabled_regions(connection), {})
            except ProviderError:
                return {name: stored.zones.get(name, {}) if stored else {} for name in wanted}
        names = [name for name in stored.enabled if name in wanted]
        unknown = [name for name in names if name not in stored.zones]
        stored.zones |= dict(zip(unknown, await asyncio.gather(*map(ask, unknown)), strict=True))
        if unknown:
            await notebook.put(_TOPIC, account, msgspec.json.encode(stored).decode())
        return {name: stored.zones[name] for name in names}

    return await connection.memo.get(("zones", account, frozenset(wanted)), _KEPT_SECONDS, load)


async def forget_zones(notebook: Notebook, account: str) -> None:
    await notebook.put(_TOPIC, account, None)


def in_own_zones(market: PricedMarket, zones: Zones) -> PricedMarket:
    """A price for a whole region becomes one for each of its zones, so that failover tries them all."""
    places: dict[Place, int] = {}
    moved: list[list[int]] = []
    for place in market.places:
        names = zones.get(place.region)
        if not names:
            found = [] if names is None else [place.zone]
        else:
            found = [name for id_, name in sorted(names.items()) if place.zone in (None, id_, name)]
        moved.append([places.setdefault(Place(place.region, name), len(places)) for name in found])
    machines = [
        machine.with_prices((new, price, spot) for old, price, spot in machine.prices() for new in moved[old])
        for machine in market.machines
    ]
    aliases = {id_: name for names in zones.values() for id_, name in names.items()}
    return replace(market, places=list(places), machines=machines, zone_aliases=aliases)


def with_reservations(market: PricedMarket, reservations: list[Item]) -> PricedMarket:
    """A reserved machine is paid for already, so it is offered at no further cost."""
    index = {place.zone: number for number, place in enumerate(market.places)}
    by_type = {machine.instance_type: machine for machine in market.machines}
    reserved = [
        replace(machine, caveat="it is in a capacity reservation, which AWS bills, used or not").with_prices(
            [(index[each["AvailabilityZone"]], 0, NOT_OFFERED)]
        )
        for each in reservations
        if (machine := by_type.get(each["InstanceType"])) and each["AvailabilityZone"] in index
    ]
    return replace(market, machines=[*reserved, *market.machines])
