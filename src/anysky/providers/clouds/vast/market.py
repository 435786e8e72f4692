"""Vast's market of hosts' offers, which it calls asks.

An instance type, such as `2x-RTX_4090-32-65536`, stands for any ask with those cards and at least that many
vCPUs and MB of memory. A region is a host's `geolocation`, which the catalog follows with the continent.
"""

import re
from typing import Any

from msgspec import Struct

from anysky.api.plans import Offer
from anysky.planner.accelerators import canonical_name
from anysky.providers.containers.rented_cloud import DEFAULT_CUDA
from anysky.providers.errors import BadRequest
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api
from anysky.spec.resources import DEFAULT_DISK_GB

# Each host sets its own price for storage. The plan counts this, and dearer hosts are passed over.
MOST_PER_GB_MONTH = 0.40
_LEAST_RELIABILITY = 0.95
_LEAST_SECONDS = 86400  # a host stops its instances when its offer expires
_MOST_ASKS = 1000
_ROUNDING = 0.005  # the catalog's prices are in whole cents
_TYPE = re.compile(r"(\d+)x-(.+)-(\d+)-(\d+)")
_CONTINENTS = ("AF", "AN", "AS", "EU", "NA", "OC", "SA")


class Ask(Struct):
    id: int
    num_gpus: int
    gpu_name: str
    gpu_ram: int
    dph_base: float | None = None
    min_bid: float | None = None
    cpu_cores_effective: float | None = None
    cpu_ram: int | None = None
    geolocation: str | None = None

    def price(self, is_spot: bool) -> float | None:
        return self.min_bid if is_spot else self.dph_base


class _Asks(Struct):
    offers: list[Ask]


def place_of(region: str) -> tuple[str, str]:
    """The state or country by name, which may be empty, and the country's code."""
    parts = [part.strip() for part in region.split(",") if part.strip()] or [""]
    if len(parts) > 1 and parts[-1] in _CONTINENTS and re.fullmatch("[A-Z]{2}", parts[-2]):
        parts.pop()
    return ", ".join(parts[:-1]), parts[-1]


def wanted_by(offer: Offer) -> dict[str, Any]:
    """The filters for a search."""
    if not (found := _TYPE.fullmatch(offer.instance_type or "")):
        raise BadRequest(
            f"{offer.instance_type} is no type of Vast's", "They look like 1x-RTX_4090-32-65536."
        )
    return {
        "num_gpus": {"eq": int(found[1])},
        "gpu_name": {"eq": found[2].replace("_", " ")},
        "cpu_cores_effective": {"gte": int(found[3])},
        "cpu_ram": {"gte": int(found[4])},
        "geolocation": {"in": [place_of(offer.region or "")[1]]},
    }


def fits(ask: Ask, offer: Offer) -> bool:
    """What a search cannot tell: the state, which of two cards with one name it is, and the plan's price."""
    name, country = place_of(offer.region or "")
    its_name, its_country = place_of(ask.geolocation or "")
    card = next(iter(offer.accelerators or {}), "")
    models = [canonical_name(ask.gpu_name, size) for size in (ask.gpu_ram / 1024, 0, 1000)]
    is_other_twin = card in models and card != models[0]
    price = ask.price(offer.use_spot)
    return (
        (its_country, name and its_name) == (country, name)
        and not is_other_twin
        and price is not None
        and price <= offer.hourly_cost + _ROUNDING
    )


async def search(
    api: Api, *, is_spot: bool, disk_gb: int, in_datacenter: bool, filters: dict[str, Any]
) -> list[Ask]:
    """The cheapest first. The API has no pages here."""
    query = {
        "type": "bid" if is_spot else "ondemand",
        "verified": {"eq": True},
        "rentable": {"eq": True},
        "rented": {"eq": False},
        "external": {"eq": False},
        "reliability": {"gte": _LEAST_RELIABILITY},
        "duration": {"gte": _LEAST_SECONDS},
        "cpu_arch": {"eq": "amd64"},
        "direct_port_count": {"gte": 1},
        "disk_space": {"gte": disk_gb},
        "storage_cost": {"lte": MOST_PER_GB_MONTH},
        "allocated_storage": disk_gb,
        "order": [["dph_total", "asc"], ["reliability", "desc"]],
        "limit": _MOST_ASKS,
        **({"datacenter": {"eq": True}} if in_datacenter else {}),
        **filters,
    }
    return (await api.post("/v0/bundles/", _Asks, json=query, reads=True)).offers


async def live_offers(api: Api, in_datacenter: bool) -> list[LiveOffer]:
    """A search for each size, or the many single cards would crowd out the rest."""
    cheapest: dict[tuple[str, str, str], LiveOffer] = {}
    for count in ({"eq": 1}, {"eq": 2}, {"in": [3, 4, 5, 6, 7]}, {"gte": 8}):
        filters = {"num_gpus": count, "cuda_max_good": {"gte": float(DEFAULT_CUDA)}}
        asks = await search(
            api, is_spot=False, disk_gb=DEFAULT_DISK_GB, in_datacenter=in_datacenter, filters=filters
        )
        for offer in filter(None, map(_offer, asks)):
            model = canonical_name(offer.accelerator or "", offer.accelerator_memory_gb)
            cheapest.setdefault((offer.instance_type, offer.region, model), offer)
    return list(cheapest.values())


def instance_type(count: int, card: str, cpus: float | None, memory_mb: int | None) -> str:
    return f"{count}x-{card.replace(' ', '_')}-{int(cpus or 0)}-{(memory_mb or 0) // 1024 * 1024}"


def _offer(ask: Ask) -> LiveOffer | None:
    if not (ask.dph_base and ask.geolocation and ask.cpu_cores_effective and ask.cpu_ram and ask.num_gpus):
        return None
    return LiveOffer(
        instance_type=instance_type(ask.num_gpus, ask.gpu_name, ask.cpu_cores_effective, ask.cpu_ram),
        region=ask.geolocation,
        cpus=int(ask.cpu_cores_effective),
        memory_gb=ask.cpu_ram // 1024,
        accelerator=ask.gpu_name,
        count=ask.num_gpus,
        accelerator_memory_gb=ask.gpu_ram / 1024,
        price=ask.dph_base,
        spot_price=ask.min_bid or None,
    )
