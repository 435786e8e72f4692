"""Fluidstack, by the API that it last published, in March 2025. A machine bills until it is deleted."""

import functools
import re
from datetime import datetime

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import BadRequest, NoCapacity, ProviderError, QuotaExceeded
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, own_image, shared_name
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.fluidstack import CLOUD
from anysky.spec.resources import ResourceSpec

_URL = "https://platform.fluidstack.io"
_IMAGE = "ubuntu_22_04_lts_nvidia"
_TYPE = re.compile(r"(\w+)::(\d+)")  # the card, and how many
_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("pending", "provisioning", "starting"), "pending"),
    "running": "running",
    **dict.fromkeys(("stopping", "stopped"), "stopping"),  # a stopped one has an hourly price too
    "terminated": "gone",
}


class _Named(Struct):
    name: str


class _Configuration(Struct):
    region: str
    gpu_count: int
    nvme_storage_size_gb: int
    gpu_model: _Named | None = None


class _Instance(Struct):
    id: str
    status: str = "pending"
    name: str | None = None
    ip_address: str | None = None
    ssh_port: str | None = None
    username: str | None = None
    created_at: datetime | None = None
    configuration: _Configuration | None = None


class _Stock(Struct):
    gpu_type: str
    gpu_counts: list[int]
    price_per_gpu_hr: float
    regions: list[str]


class Fluidstack(SimpleCloud):
    cloud = CLOUD
    boot_seconds = 1800
    runs_boot_script = False
    releases_with_users_key = True
    ignores = ("disk_size", *SimpleCloud.ignores)

    def secret(self) -> str:
        return self._key

    async def live_offers(self) -> list[LiveOffer]:
        return [
            LiveOffer(
                instance_type=f"{each.gpu_type}::{count}",
                region=region,
                cpus=None,
                memory_gb=None,
                accelerator=each.gpu_type.replace("A6000_ADA", "6000_ADA"),  # as NVIDIA names it
                count=count,
                price=each.price_per_gpu_hr * count,
            )
            for each in await self._api.get("/list_available_configurations", list[_Stock])
            for count in each.gpu_counts
            for region in each.regions
        ]

    async def choose(self, group: GroupSpec) -> Placement:
        if not (kind := _TYPE.fullmatch(group.offer.instance_type or "")):
            hint = "Write the card and their number, as in H100_PCIE_80GB::8."
            raise BadRequest(f"{group.offer.instance_type} is not one of its instance types", hint)
        image = own_image(group) or _IMAGE
        return {"machine": {"gpu_type": kind[1], "gpu_count": int(kind[2]), "operating_system_label": image}}

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return _IMAGE

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        name = shared_name(group)

        async def find() -> list[str]:
            return [each.name for each in await self._api.get("/ssh_keys", list[_Named]) if each.name == name]

        async def create() -> str:
            body = {"name": name, "public_key": group.keys.ssh_public}
            return (await self._api.post("/ssh_keys", _Named, json=body)).name

        async def delete(name: str) -> None:
            await self._api.delete(f"/ssh_keys/{segment(name)}")

        return {"ssh_key": Extra(find=find, create=create, delete=delete)}

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        body = {"name": name, "region": group.offer.region, **group.placement["machine"], **extras}
        return (await self._api.post("/instances", _Instance, json=body)).id

    async def list_instances(self, region: str | None) -> list[Instance]:
        seen: set[str] = set()

        async def read(number: int) -> tuple[list[_Instance], int | None]:
            """Nothing marks the last page, so it reads on until one brings nothing new."""
            query = {"page": number, "include_failed_instances": True}
            page = await self._api.get("/instances", list[_Instance], query=query)
            new = [each for each in page if each.id not in seen]
            seen.update(each.id for each in new)
            return new, number + 1 if new else None

        return [_instance(each) for each in await all_pages(read, 1)]

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._api.delete(f"/instances/{segment(instance.id)}")

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        url = f"{self.url(_URL)}/instances/${{NODE_ID}}"
        return {"method": "DELETE", "url": url, "headers": {"api-key": self._key}} if down else None

    @functools.cached_property
    def _key(self) -> str:
        return self.key_files.require("key", "FLUIDSTACK_API_KEY", (CLOUD.key_files[0], "plain"))

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key, "api-key", ""), refusal=_refusal)


def _refusal(reply: Reply) -> ProviderError | None:
    """Its errors have no codes, so the cause has to be told from the words."""
    if reply.status not in (400, 409, 422):
        return None
    said = str(reply.at("detail", 0, "msg") or message_of(reply))
    if re.search(r"quota|limit|balance|credit", said, re.I):
        return QuotaExceeded(said)
    if re.search(r"capacity|stock|not available|unavailable", said, re.I):
        return NoCapacity(said)
    return BadRequest(said)


def _instance(found: _Instance) -> Instance:
    size = found.configuration
    return Instance(
        id=found.id,
        name=found.name or "",
        state=(state := _STATES.get(found.status, "unknown")),
        reason=None if state in ("pending", "running") else f"Fluidstack gives its status as {found.status}",
        failure=NoCapacity("Fluidstack could not provide the machine") if found.status == "failed" else None,
        address=found.ip_address or None,
        ssh_port=int(found.ssh_port) if found.ssh_port and found.ssh_port.isdecimal() else 22,
        ssh_user=found.username,
        region=size.region if size else None,
        instance_type=f"{size.gpu_model.name}::{size.gpu_count}" if size and size.gpu_model else None,
        disk_size=size.nvme_storage_size_gb if size else 0,
        created_at=found.created_at.timestamp() if found.created_at else None,
    )
