"""Today's prices from Cloud Billing, and the project's GPU quotas.

Google prices a vCPU, a GB and a card, and names each only in prose. A machine with a part that is not
recognised keeps the catalog's price.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from anysky.planner.markets import NOT_OFFERED, Machine, Place, Price, PricedMarket
from anysky.providers.clouds.gcp import allowances
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Item
from anysky.providers.errors import ProviderError

_COMPUTE_ENGINE = "services/6F81-5844-456A/skus"
_FIELDS = "nextPageToken,skus(description,category/usageType,serviceRegions,pricingInfo/pricingExpression)"
_OF_A_HOST = re.compile(
    r"(?:Spot Preemptible )?([A-Z]\d[A-Z]?) (?:AMD |Arm |Predefined )?Instance (Core|Ram) running in .*"
)
_OLD_NAME_OF_C2 = re.compile("Compute optimized (Instance )?")
_OF_A_CARD = re.compile(
    r"Nvidia (?:Tesla )?(\w+(?: 80GB)?) GPU (?:attached to Spot Preemptible VMs )?running in .*"
)
_CARDS = {"A100 80GB": "A100-80GB", "H100 80GB": "H100"}
_MARKETS = {"OnDemand": "", "Preemptible": "spot "}
_PRICED_BY_ITS_PARTS = re.compile(r"(\w+)-(standard|highmem|highcpu|highgpu)-\d+g?|(a2)-\w+-\d+g")
_OVER_QUOTA = "it is over the project's GPU quota in this region, so it is tried last"


class Facts(Struct):
    rates: dict[str, dict[str, float]] = {}  # by region, and by part: `n2 Core`, `spot T4`
    quotas: dict[str, dict[str, float]] = {}  # by region and metric


async def read_facts(project: Project) -> Facts:
    """Each needs something that a launch does not, so it raises only if neither could be read."""
    facts = Facts()
    errors = await asyncio.gather(
        _read_rates(project, facts), _read_quotas(project, facts), return_exceptions=True
    )
    for error in filter(None, errors):
        if not isinstance(error, ProviderError) or all(errors):
            raise error
    return facts


async def _read_rates(project: Project, facts: Facts) -> None:
    for sku in await project.billing.listed(_COMPUTE_ENGINE, "skus", pageSize=5000, fields=_FIELDS):
        part, market = (
            _part_in(sku.get("description", "")),
            _MARKETS.get(sku.get("category", {}).get("usageType")),
        )
        if part is None or market is None or not (rate := _rate_of(sku)):
            continue
        for region in sku.get("serviceRegions", []):
            rates = facts.rates.setdefault(region, {})
            # Of two for one part the higher, so that no bill is understated.
            rates[market + part] = max(rate, rates.get(market + part, 0))


def _part_in(description: str) -> str | None:
    if host := _OF_A_HOST.fullmatch(_OLD_NAME_OF_C2.sub("C2 Instance ", description)):
        return f"{host[1].lower()} {host[2]}"
    card = _OF_A_CARD.fullmatch(description)
    return _CARDS.get(card[1], card[1]) if card else None


def _rate_of(sku: Item) -> float:
    terms = (sku.get("pricingInfo") or [{}])[-1].get("pricingExpression", {})
    if terms.get("usageUnit") not in ("h", "GiBy.h", "GBy.h") or not terms.get("tieredRates"):
        return 0
    money = terms["tieredRates"][-1].get("unitPrice", {})
    return int(money.get("units", 0)) + int(money.get("nanos", 0)) / 1e9


async def _read_quotas(project: Project, facts: Facts) -> None:
    overall = allowances.limits_of(await project.compute.get(project.path))
    for region in await project.compute.listed(f"{project.path}/regions"):
        facts.quotas[region["name"]] = allowances.limits_of(region) | overall


def with_facts(market: PricedMarket, facts: Facts) -> PricedMarket:
    return replace(
        market, machines=[new for old in market.machines for new in _updated(old, market.places, facts)]
    )


def _updated(machine: Machine, places: Sequence[Place], facts: Facts) -> list[Machine]:
    """What the quota has no room for becomes a machine of its own, which is short."""
    parts = _parts_of(machine)
    by_state: dict[tuple[bool, bool], list[Price]] = defaultdict(list)
    for index, *listed in machine.prices():
        region = places[index].region
        rates, limits = facts.rates.get(region, {}), facts.quotas.get(region, {})
        row: dict[tuple[bool, bool], list[float]] = defaultdict(lambda: [NOT_OFFERED, NOT_OFFERED])
        for is_spot, market in enumerate(_MARKETS.values()):
            if listed[is_spot] == NOT_OFFERED:
                continue
            is_live = bool(parts) and all(market + part in rates for part in parts)
            live = sum(rates[market + part] * count for part, count in parts.items()) if is_live else 0
            lack = allowances.lacking(limits, machine.accelerator, machine.count, bool(is_spot))
            # A doubt about the catalog's price goes with that price.
            row[lack is not None, is_live and bool(machine.caveat)][is_spot] = (
                round(live, 6) or listed[is_spot]
            )
        for state, (on_demand, spot) in row.items():
            by_state[state].append((index, on_demand, spot))
    return [
        replace(
            machine,
            is_short=is_short,
            caveat=_OVER_QUOTA if is_short else None if is_sure else machine.caveat,
        ).with_prices(prices)
        for (is_short, is_sure), prices in by_state.items()
    ]


def _parts_of(machine: Machine) -> dict[str, float]:
    found = _PRICED_BY_ITS_PARTS.fullmatch(machine.instance_type)
    if not (found and machine.cpus and machine.memory_gb):
        return {}
    family = found[1] or found[3]
    cards = {machine.accelerator: machine.count} if machine.accelerator else {}
    return {f"{family} Core": machine.cpus, f"{family} Ram": machine.memory_gb, **cards}
