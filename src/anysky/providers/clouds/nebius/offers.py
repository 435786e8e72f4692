"""Live prices from Nebius's calculator, and stock from its capacity adviser."""

import asyncio
import contextlib
from typing import Any

from msgspec import field

from anysky.providers.batching import Memo
from anysky.providers.clouds.nebius.gateway import Message, Metadata, listed
from anysky.providers.clouds.nebius.projects import Tenant
from anysky.providers.errors import BadRequest, CredentialsError
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api

SPOT = {"preemptible": {"onPreemption": "STOP"}, "followsSpotPrice": {}}
_PRICE_SECONDS, _SPOT_PRICE_SECONDS = 3600, 300
_CARDS = {"rtx6000": "RTXPRO6000"}


class _Sizes(Message):
    vcpu_count: int = 0
    memory_gibibytes: int = 0
    gpu_count: int = 0


class _Preset(Message):
    name: str = ""
    resources: _Sizes = field(default_factory=_Sizes)


class _PlatformSpec(Message):
    presets: list[_Preset] = []
    gpu_memory_gigabytes: int = 0


class _Platform(Message):
    metadata: Metadata
    spec: _PlatformSpec
    status: dict[str, Any] = {}


class _Machine(Message):
    platform: str
    preset: _Preset


class _Subject(Message):
    region: str = ""
    fabric: str = ""
    compute_instance: _Machine | None = None


class _Room(Message):
    data_state: str = ""
    available: int = 0


class Advice(Message):
    spec: _Subject
    status: dict[str, _Room] = {}

    def is_for(self, region: str | None, instance_type: str | None) -> bool:
        machine = self.spec.compute_instance
        named = machine and f"{machine.platform}_{machine.preset.name}"
        return (self.spec.region, named) == (region, instance_type)

    def room(self, is_spot: bool) -> int:
        kinds = ("preemptible",) if is_spot else ("onDemand", "reserved")
        return sum(self.status[kind].available for kind in kinds if kind in self.status)

    @property
    def is_sold_out(self) -> bool:
        is_fresh = "onDemand" in self.status and self.status["onDemand"].data_state == "DATA_STATE_FRESH"
        return is_fresh and not (self.room(True) or self.room(False))


class _Cost(Message):
    cost: float


class _General(Message):
    total: _Cost


class _Unit(Message):
    unit: str = ""


class _Total(Message):
    aggregation_unit: _Unit
    general: _General | None = None


class _Estimate(Message):
    total_costs: list[_Total]


def machine_of(instance_type: str | None) -> dict[str, str]:
    """The catalog joins a platform and a preset with `_`."""
    platform, _, preset = (instance_type or "").partition("_")
    return {"platform": platform, "preset": preset}


async def advice(api: Api, tenant: Tenant) -> list[Advice]:
    """It covers machines with GPUs, and needs a role in the whole tenant."""
    with contextlib.suppress(CredentialsError):
        return await listed(api, "/capacity/v1/resource-advice", Advice, parentId=tenant.id)
    return []


async def live_offers(api: Api, tenant: Tenant, by_contract: bool, memo: Memo) -> list[LiveOffer]:
    advised = await advice(api, tenant)

    async def price(project: str, name: str, is_spot: bool) -> float | None:
        spec = {"resources": machine_of(name), **(SPOT if is_spot else {})}
        seconds = _SPOT_PRICE_SECONDS if is_spot else _PRICE_SECONDS
        return await memo.get(
            (project, name, is_spot), seconds, lambda: _price(api, project, spec, by_contract)
        )

    async def offer(region: str, platform: _Platform, preset: _Preset) -> LiveOffer:
        name, sizes, project = (
            f"{platform.metadata.name}_{preset.name}",
            preset.resources,
            tenant.projects[region][0],
        )
        may_be_spot = platform.status.get("allowedForPreemptibles")
        stock = [each for each in advised if each.is_for(region, name)]
        card = platform.metadata.name.removeprefix("gpu-").partition("-")[0]
        return LiveOffer(
            instance_type=name,
            region=region,
            cpus=sizes.vcpu_count,
            memory_gb=sizes.memory_gibibytes,
            accelerator=_CARDS.get(card, card.upper()) if sizes.gpu_count else None,
            count=sizes.gpu_count,
            accelerator_memory_gb=platform.spec.gpu_memory_gigabytes or None,
            arch="arm64" if card.startswith(("gb", "gh")) else "x86_64",
            price=await price(project, name, is_spot=False),
            spot_price=await price(project, name, is_spot=True) if may_be_spot else None,
            in_stock=not (stock and all(each.is_sold_out for each in stock)),
        )

    machines = [
        (region, platform, preset)
        for region, projects in tenant.projects.items()
        for platform in await listed(api, "/compute/v1/platforms", _Platform, parentId=projects[0])
        for preset in platform.spec.presets
    ]
    offers = await asyncio.gather(*(offer(*each) for each in machines))
    if not any(each.price for each in offers):
        raise BadRequest("Nebius's calculator gave no price")
    return [each for each in offers if each.price or each.spot_price]


async def _price(api: Api, project: str, spec: dict[str, Any], by_contract: bool) -> float | None:
    """One machine a call, since nothing promises the order of a batch's parts."""
    kind = "type.googleapis.com/nebius.compute.v1.CreateInstanceRequest"
    body = {
        "resourceSpecs": [{"spec": {"@type": kind, "metadata": {"parentId": project}, "spec": spec}}],
        "offerTypes": ["OFFER_TYPE_CONTRACT_PRICE"] * by_contract,
        "currency": "usd",
    }
    try:
        estimate = await api.post("/billing/v1/calculator/estimate-batch", _Estimate, json=body, reads=True)
    except BadRequest:
        return None
    hourly = (each.general for each in estimate.total_costs if each.aggregation_unit.unit == "hour")
    return next((each.total.cost or None for each in hourly if each), None)
