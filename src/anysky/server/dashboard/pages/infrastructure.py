"""Providers, the GPUs of one's own machines, and prices."""

import asyncio
from collections.abc import Iterable
from typing import Literal, NamedTuple

from anysky.api.accelerators import AcceleratorOffer
from anysky.planner.accelerator_models import COMMON
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard import provider_queries
from anysky.server.dashboard.lists import paged
from anysky.server.dashboard.rendering import Page, PageRoutes
from anysky.state.paging import Sift, Word

routes = PageRoutes()


class Stock(NamedTuple):
    """The GPUs of one model in one Kubernetes context, Slurm cluster or node pool."""

    place: str
    model: str
    total: float
    free: float


class Price(NamedTuple):
    offer: AcceleratorOffer
    cloud: str
    machine: str | None
    region: str | None
    size: float
    on_demand: float | None  # for one GPU, by the hour
    spot: float | None


@routes("GET", "/infrastructure", Need.VIEWER)
async def infrastructure_page(services: Services, query: Sift) -> Page:
    checks, gpus = await asyncio.gather(
        provider_queries.providers(services), provider_queries.accelerators(services)
    )
    hosts = [each for each in gpus.value.offers if each.host] if gpus.value else []
    columns = {
        "node": "host",
        "cloud": "cloud",
        "place": "region",
        "model": "accelerator_name",
        "free": "free",
    }
    facts = {
        "checks": checks,
        "gpus": gpus,
        "stocks": _stocks(hosts),
        "found": paged(hosts, query, **columns),
    }
    return Page("infrastructure", "Infrastructure", **facts)


@routes("GET", "/prices", Need.VIEWER)
async def prices_page(services: Services, query: Sift, gpu: Word = "H100", count: Word = "") -> Page:
    checks, gpus = await asyncio.gather(
        provider_queries.providers(services), provider_queries.accelerators(services)
    )
    rented = [each for each in gpus.value.offers if not each.host] if gpus.value else []
    models = list(dict.fromkeys(each.accelerator_name for each in rented))
    gpu = next((each for each in models if each.lower() == gpu.lower()), gpu)
    of_model = [_price(each) for each in rented if each.accelerator_name == gpu]
    prices = sorted((each for each in of_model if count in ("", f"{each.size:g}")), key=_dearness)
    columns = {name: name for name in ("cloud", "machine", "region", "size", "on_demand", "spot")}
    return Page(
        "prices",
        "Prices",
        gpus=gpus,
        gpu=gpu,
        common=[each for each in models if each in COMMON],
        rare=[each for each in models if each not in COMMON],
        counts=[f"{each:g}" for each in sorted({each.size for each in of_model})],
        enabled={each.name for each in checks.value or () if each.enabled},
        on_demand=_cheapest(prices, "on_demand"),
        spot=_cheapest(prices, "spot"),
        found=paged(prices, query, **columns),
    )


def _stocks(hosts: Iterable[AcceleratorOffer]) -> list[Stock]:
    sums: dict[tuple[str, str], tuple[float, float]] = {}
    for host in hosts:
        key = "/".join(filter(None, (host.cloud, host.region))), host.accelerator_name
        total, free = sums.get(key, (0, 0))
        sums[key] = total + host.accelerator_count, free + (host.free or 0)
    return [Stock(*key, *counts) for key, counts in sorted(sums.items())]


def _price(offer: AcceleratorOffer) -> Price:
    size = offer.accelerator_count
    on_demand, spot = (price and price / size for price in (offer.price, offer.spot_price))
    return Price(offer, offer.cloud, offer.instance_type, offer.region, size, on_demand, spot)


def _dearness(price: Price) -> tuple[bool, float]:
    return not price.on_demand, price.on_demand or price.spot or 0


def _cheapest(prices: Iterable[Price], market: Literal["on_demand", "spot"]) -> dict[str, float]:
    """By cloud, the cheapest first. A price that there is reason to doubt does not count."""
    lowest: dict[str, float] = {}
    for price in prices:
        if (amount := getattr(price, market)) and not price.offer.caveat:
            lowest[price.cloud] = min(amount, lowest.get(price.cloud, amount))
    return dict(sorted(lowest.items(), key=lambda item: item[1]))
