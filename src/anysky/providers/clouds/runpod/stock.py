"""RunPod's prices and stock, and the way from the catalog's instance types to its own names."""

import asyncio
import re
from collections.abc import Iterable

from msgspec import Struct

from anysky.planner.accelerators import canonical_name, variant_of
from anysky.providers.clouds.runpod.api import listing, region_of
from anysky.providers.errors import BadRequest
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api

_COUNTS = (1, 2, 4, 8)
_VCPUS = (2, 4, 8, 16, 32)
_IN_STOCK = {"include": "AVAILABILITY", "product": "POD"}
_GPU_TYPE = re.compile(r"(\d+)x_(.+)_SECURE")
CPU_TYPE = re.compile(r"(cpu\w+)-(\d+)-\d+")


class _Stock(Struct):
    id: str
    availability: str


class _Secure(Struct):
    secure: float


class Gpu(Struct, rename="camel"):
    id: str
    name: str
    manufacturer: str
    memory: int
    secure: bool
    price: _Secure
    max_count: _Secure
    data_centers: list[_Stock] = []

    @property
    def model(self) -> str:
        return canonical_name(self.id, self.memory)


class _Span(Struct):
    min: int
    max: int


class _CpuPrice(Struct, rename="camel"):
    secure_per_vcpu: float


class _Cpu(Struct, rename="camel"):
    id: str
    vcpu: _Span
    ram_gb_per_vcpu: float
    price: _CpuPrice
    data_centers: list[_Stock] = []


class DataCenter(Struct, rename="camel"):
    id: str
    network_volume_types: list[str]


class _Gpus(Struct):
    gpus: list[Gpu]


class _Cpus(Struct):
    cpus: list[_Cpu]


async def gpus(api: Api) -> list[Gpu]:
    return (await api.get("/catalog/gpus", _Gpus)).gpus


async def data_centers(api: Api) -> list[DataCenter]:
    return await listing(api, "/catalog/datacenters", "dataCenters", DataCenter)


def by_type_name(listed: Iterable[Gpu]) -> dict[str, Gpu]:
    """By the middle of an instance type. A model's second edition goes by RunPod's name for it."""
    named: dict[str, Gpu] = {}
    for gpu in sorted(listed, key=lambda gpu: (len(gpu.name), gpu.id)):
        name = gpu.model + ("-SXM" if variant_of(gpu.name) == "SXM" else "")
        named["-".join(gpu.name.split()) if name in named else name] = gpu
    return named


def gpu_of(instance_type: str, listed: list[Gpu]) -> tuple[Gpu, int]:
    named = by_type_name(listed)
    if found := _GPU_TYPE.fullmatch(instance_type):
        ours = canonical_name(found[2]) + ("-SXM" if variant_of(found[2]) == "SXM" else "")
        if gpu := named.get(found[2]) or named.get(ours):
            return gpu, int(found[1])
    raise BadRequest(f"RunPod's Secure Cloud has no {instance_type}")


async def live_offers(api: Api) -> list[LiveOffer]:
    found = await asyncio.gather(_cpu_offers(api), *(_gpu_offers(api, count) for count in _COUNTS))
    return [offer for offers in found for offer in offers]


async def _gpu_offers(api: Api, count: int) -> list[LiveOffer]:
    listed = await api.get("/catalog/gpus", _Gpus, query={**_IN_STOCK, "count": count, "cloud": "SECURE"})
    return [
        LiveOffer(
            instance_type=f"{count}x_{name}_SECURE",
            region=region_of(place.id),
            zone=place.id,
            cpus=None,
            memory_gb=None,
            accelerator=gpu.id,
            count=count,
            accelerator_memory_gb=gpu.memory,
            price=round(gpu.price.secure * count, 4),
            in_stock=place.availability != "NONE",
        )
        for name, gpu in by_type_name(listed.gpus).items()
        if gpu.secure and gpu.price.secure > 0 and count <= gpu.max_count.secure
        for place in gpu.data_centers
    ]


async def _cpu_offers(api: Api) -> list[LiveOffer]:
    return [
        LiveOffer(
            instance_type=f"{cpu.id}-{count}-{int(count * cpu.ram_gb_per_vcpu)}",
            region=region_of(place.id),
            zone=place.id,
            cpus=count,
            memory_gb=count * cpu.ram_gb_per_vcpu,
            price=round(cpu.price.secure_per_vcpu * count, 4),
            in_stock=place.availability != "NONE",
        )
        for cpu in (await api.get("/catalog/cpus", _Cpus, query=_IN_STOCK)).cpus
        for count in _VCPUS
        if cpu.vcpu.min <= count <= cpu.vcpu.max and cpu.price.secure_per_vcpu > 0
        for place in cpu.data_centers
    ]
