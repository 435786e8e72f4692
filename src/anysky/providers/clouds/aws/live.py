"""Today's spot prices of machines with accelerators, and the account's quotas for them."""

import asyncio
import datetime
import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from anysky.planner.markets import NOT_OFFERED, Machine, Place, Price, PricedMarket
from anysky.providers.clouds.aws.api import Connection, Region
from anysky.providers.errors import ProviderError

# Service Quotas' codes for the vCPUs of each family: on demand, and spot.
_QUOTAS = {
    re.compile(r"(g|gr|vt)\d"): ("L-DB2E81BA", "L-3819A6DF"),
    re.compile(r"p[2-4]"): ("L-417A185B", "L-7212CCBC"),
    re.compile(r"p5"): ("L-417A185B", "L-C4BD4855"),
}
_MOST_FILTER_VALUES = 200
_OVER_QUOTA = "it is over the account's vCPU quota in this region, so it is tried last"


class Facts(Struct):
    spot: dict[str, dict[str, float]] = {}  # by instance type and zone
    quotas: dict[str, dict[str, float]] = {}  # by region and code


async def read_facts(connection: Connection, market: PricedMarket) -> Facts:
    """Both need a permission that a launch does not, so it raises only if nothing could be read."""
    types = sorted({each.instance_type for each in market.machines if each.accelerator})[:_MOST_FILTER_VALUES]
    facts = Facts()
    regions = [connection.region(name) for name in sorted({place.region for place in market.places})]
    reads = [each for one in regions for each in (_read_spot(one, types, facts), _read_quotas(one, facts))]
    errors = [error for error in await asyncio.gather(*reads, return_exceptions=True) if error]
    for error in errors:
        if not isinstance(error, ProviderError) or not (facts.spot or facts.quotas):
            raise error
    return facts


async def _read_spot(region: Region, types: list[str], facts: Facts) -> None:
    if not types:
        return
    where = {"instance-type": types, "product-description": ["Linux/UNIX"]}
    now = datetime.datetime.now(datetime.UTC)  # which gives the price in force for each zone
    history = await region.find("DescribeSpotPriceHistory", "SpotPriceHistory", where, StartTime=now)
    for each in sorted(history, key=lambda each: each["Timestamp"]):
        facts.spot.setdefault(each["InstanceType"], {})[each["AvailabilityZone"]] = float(each["SpotPrice"])


async def _read_quotas(region: Region, facts: Facts) -> None:
    for code in dict.fromkeys(code for codes in _QUOTAS.values() for code in codes):
        reply = await region.call(
            "GetServiceQuota", service="service-quotas", ServiceCode="ec2", QuotaCode=code
        )
        if (value := reply.get("Quota", {}).get("Value")) is not None:
            facts.quotas.setdefault(region.name, {})[code] = value


def with_facts(market: PricedMarket, facts: Facts) -> PricedMarket:
    machines = [
        new
        for old in market.machines
        for new in (_updated(old, market.places, facts) if old.accelerator else [old])
    ]
    return replace(market, machines=machines)


def _updated(machine: Machine, places: Sequence[Place], facts: Facts) -> list[Machine]:
    """What the quota has no room for becomes a machine of its own, which is short."""
    spot_prices = facts.spot.get(machine.instance_type, {})
    codes = next(
        (codes for family, codes in _QUOTAS.items() if family.match(machine.instance_type)), ("", "")
    )
    by_shortage: dict[bool, list[Price]] = defaultdict(list)
    for index, on_demand, listed_spot in machine.prices():
        place = places[index]
        spot = spot_prices.get(place.zone or "", listed_spot)
        quotas = facts.quotas.get(place.region, {})
        lacks, lacks_spot = (quotas.get(code, NOT_OFFERED) < (machine.cpus or 0) for code in codes)
        if lacks == lacks_spot:
            by_shortage[lacks].append((index, on_demand, spot))
        else:
            by_shortage[lacks].append((index, on_demand, NOT_OFFERED))
            by_shortage[lacks_spot].append((index, NOT_OFFERED, spot))
    return [
        (replace(machine, is_short=True, caveat=_OVER_QUOTA) if is_short else machine).with_prices(prices)
        for is_short, prices in by_shortage.items()
    ]
