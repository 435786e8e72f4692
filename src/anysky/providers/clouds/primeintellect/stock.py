"""What Prime Intellect has to rent.

An instance type, such as `datacrunch__1xH100_80GB__30__120`, names the upstream cloud, the cards, the vCPUs
and the GB of memory, and ends in `__SPOT` for spot. A region is a country, and a zone a data center.
"""

import re

from msgspec import Struct

from anysky.api.plans import Offer
from anysky.providers.contract import GroupSpec, Placement
from anysky.providers.errors import BadRequest, NoCapacity
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api
from anysky.providers.rest.paging import all_pages
from anysky.spec.containers import container_image
from anysky.spec.resources import DEFAULT_DISK_GB

_IMAGE = "ubuntu_22_cuda_12"
_NO_PLACE = "UNSPECIFIED"
_TYPE = re.compile(r"(?P<upstream>\w+?)__(?:(?P<count>\d+)x)?(?P<card>\w+?)__\d+__\d+(__SPOT)?")
_CONTAINER_UPSTREAMS = ("runpod", "akash")


class _Amount(Struct, rename="camel"):
    min_count: int | None = None
    default_count: int | None = None
    max_count: int | None = None
    step: int | None = None
    price_per_unit: float | None = None
    default_included_in_price: bool | None = None

    @property
    def surcharge(self) -> float:
        return 0 if self.default_included_in_price else (self.default_count or 0) * (self.price_per_unit or 0)


class _Prices(Struct, rename="camel"):
    currency: str | None = None
    on_demand: float | None = None
    community_price: float | None = None


class Stock(Struct, rename="camel"):
    cloud_id: str
    gpu_type: str
    gpu_count: int
    provider: str
    prices: _Prices
    socket: str | None = None
    data_center: str | None = None
    country: str | None = None
    security: str | None = None
    stock_status: str = "Available"
    is_spot: bool | None = None
    prepaid_time: float | None = None
    images: list[str] | None = None
    disk: _Amount | None = None
    vcpu: _Amount | None = None
    memory: _Amount | None = None

    def offer(self) -> LiveOffer | None:
        """None for one whose cost a plan could not show."""
        base, vcpu, memory = self.prices.on_demand or self.prices.community_price, self.vcpu, self.memory
        if not (base and vcpu and memory) or self.prices.currency != "USD" or self.prepaid_time:
            return None
        has_cards, price = self.gpu_type != "CPU_NODE", base + vcpu.surcharge + memory.surcharge
        cards = f"{self.gpu_count}x{self.gpu_type}" if has_cards else self.gpu_type
        name = f"{self.provider}__{cards}__{vcpu.default_count or 0}__{memory.default_count or 0}"
        return LiveOffer(
            instance_type=name + "__SPOT" * bool(self.is_spot),
            region=self.country or _NO_PLACE,
            zone=self.data_center,
            cpus=vcpu.default_count,
            memory_gb=memory.default_count,
            accelerator=self.gpu_type if has_cards else None,
            count=self.gpu_count if has_cards else 0,
            price=None if self.is_spot else price,
            spot_price=price if self.is_spot else None,
            in_stock=self.stock_status != "Unavailable",
        )


class _StockPage(Struct, rename="camel"):
    items: list[Stock]
    total_count: int


async def listed(api: Api, **filters: str) -> list[Stock]:
    async def read(cursor: tuple[int, int]) -> tuple[list[Stock], tuple[int, int] | None]:
        number, seen = cursor
        query = {**filters, "page": number, "page_size": 100}
        page = await api.get("/availability/gpus", _StockPage, query=query)
        seen += len(page.items)
        return page.items, (number + 1, seen) if page.items and seen < page.total_count else None

    return await all_pages(read, (1, 0))


async def choose(api: Api, group: GroupSpec) -> Placement:
    wanted = group.offer
    if not (parts := _TYPE.fullmatch(wanted.instance_type or "")):
        raise BadRequest(f"{wanted.instance_type} is no type of Prime Intellect's")
    if parts["upstream"] in _CONTAINER_UPSTREAMS and container_image(group.resources, wanted.region):
        raise BadRequest(f"{parts['upstream']} rents containers, which cannot run an image of the task's")
    found = [
        (offer.price or offer.spot_price or 0, each)
        for each in await listed(api, gpu_type=parts["card"])
        if (offer := each.offer()) and offer.in_stock and _is_same(offer, wanted)
    ]
    if not found:
        raise NoCapacity("Prime Intellect has none in stock there")
    price, stock = min(found, key=lambda each: each[0])
    if price > wanted.hourly_cost + 0.005:
        raise NoCapacity(f"it now costs ${price:.2f} an hour, which is more than the plan says")
    pod = {
        "cloudId": stock.cloud_id,
        "gpuType": stock.gpu_type,
        "gpuCount": stock.gpu_count,
        "socket": stock.socket,
        "dataCenterId": stock.data_center,
        "country": stock.country,
        "security": stock.security,
        "diskSize": _disk_gb(stock.disk, group.resources.disk_size),
        "vcpus": stock.vcpu and stock.vcpu.default_count,
        "memory": stock.memory and stock.memory.default_count,
        "image": _IMAGE if _IMAGE in (stock.images or ()) else None,
        "autoRestart": False,
    }
    return {"pod": {name: v for name, v in pod.items() if v is not None}, "upstream": stock.provider}


def _is_same(offer: LiveOffer, wanted: Offer) -> bool:
    is_there = offer.region == wanted.region and wanted.zone in (None, _NO_PLACE, offer.zone)
    return is_there and offer.instance_type == wanted.instance_type


def _disk_gb(disk: _Amount | None, wanted: int) -> int | None:
    """None where the size comes with the machine. Only a size that the task names is a demand."""
    most = disk and (disk.max_count or disk.default_count)
    if most and most < wanted != DEFAULT_DISK_GB:
        raise BadRequest(f"its disk has at most {most} GB")
    if disk is None or not disk.max_count:
        return None
    least, step = disk.min_count or 0, disk.step or 1
    return min(least + -(-max(wanted - least, 0) // step) * step, disk.max_count)
