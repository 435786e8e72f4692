"""Cudo Compute, by the API that it last published, in January 2025. A machine's id is our name for it."""

import functools
import itertools
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import (
    BadRequest,
    NoCapacity,
    NotReady,
    NotSetUp,
    ProviderError,
    QuotaExceeded,
    UnknownOutcome,
)
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, instance_name, own_image
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.cudo import CLOUD
from anysky.spec.resources import ResourceSpec

_URL = "https://rest.compute.cudo.org/v1"
_TYPE = re.compile(r"(.+)_(\d+)x(\d+)v(\d+)gb")  # the kind of host, then cards, CPUs and memory
_CPU_COUNTS = (2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128)
# Cudo may run its script at every boot, and ours is for the first.
_ONLY_ONCE = "\nmkdir /var/lib/anysky-started 2>/dev/null || exit 0\n"
_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("PENDING", "CLONING", "STARTING"), "pending"),
    **dict.fromkeys(
        ("ACTIVE", "CREATING_SNAPSHOT", "DELETING_SNAPSHOT", "HOTPLUGGING", "MIGRATING"), "running"
    ),
    # Not `stopped`, which would be counted as free.
    **dict.fromkeys(("STOPPING", "STOPPED", "DELETING"), "stopping"),
    "DELETED": "gone",
}


class _Named(Struct):
    id: str


class _Vm(Struct, rename="camel"):
    id: str
    state: str = "CLONING"  # the zero of its enum, which may be left out
    datacenter_id: str | None = None
    machine_type: str = ""
    gpu_quantity: int = 0
    vcpus: int = 0
    memory: int = 0
    boot_disk_size_gib: int = 0
    external_ip_address: str | None = None
    internal_ip_address: str | None = None
    create_time: datetime | None = None


class _Vms(Struct):
    vms: list[_Vm] = field(name="VMs")


class _OneVm(Struct):
    vm: _Vm = field(name="VM")


class _Images(Struct):
    images: list[_Named]


class _Price(Struct):
    value: float = 0


class _Hosts(Struct, rename="camel"):
    data_center_id: str
    machine_type: str
    gpu_model: str
    min_vcpu_per_memory_gib: float
    max_vcpu_per_memory_gib: float
    min_vcpu_per_gpu: float
    max_vcpu_per_gpu: float
    vcpu_price_hr: _Price
    memory_gib_price_hr: _Price
    gpu_price_hr: _Price
    ipv4_price_hr: _Price
    min_vcpu: float
    min_memory_gib: float
    max_vcpu_free: int
    max_memory_gib_free: int
    max_gpu_free: int


class _Stock(Struct, rename="camel"):
    machine_types: list[_Hosts]


class Cudo(SimpleCloud):
    cloud = CLOUD
    releases_with_users_key = True

    def secret(self) -> str:
        return " ".join(self._login)

    async def account_id(self) -> str:
        return (await self._api.get(self._project, _Named)).id

    async def live_offers(self) -> list[LiveOffer]:
        stock = await self._api.get("/vms/machine-types", _Stock)
        return [offer for hosts in stock.machine_types for offer in _offers(hosts)]

    async def choose(self, group: GroupSpec) -> Placement:
        if not (kind := _TYPE.fullmatch(group.offer.instance_type or "")):
            hint = "Write the host, cards, CPUs and memory, as in sapphire-rapids-h100_1x4v8gb."
            raise BadRequest(f"{group.offer.instance_type} is not one of its instance types", hint)
        gpus, cpus, memory = map(int, kind.groups()[1:])
        image = own_image(group) or await self._newest_ubuntu(has_gpus=gpus > 0)
        size = {"machineType": kind[1], "gpus": gpus, "vcpus": cpus, "memoryGib": memory}
        return {"machine": {**size, "bootDiskImageId": image}}

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return "Ubuntu with NVIDIA's driver and Docker" if offer.accelerators else "Ubuntu"

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        """Nothing says that a boot disk goes with its machine."""

        async def find() -> list[str]:
            paths = [f"{self._project}/disks/{instance_name(group, rank)}" for rank in range(group.count)]
            return [path for path in paths if await self._api.find(path, dict) is not None]

        async def create() -> str:
            raise BadRequest("a boot disk is made with its machine")

        return {"disks": Extra(find=find, create=create, delete=self._api.delete, is_needed=False)}

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        body = {
            "vmId": name,
            "dataCenterId": group.offer.region,
            **group.placement["machine"],
            "bootDisk": {"id": name, "sizeGib": group.resources.disk_size},
            "sshKeySource": "SSH_KEY_SOURCE_NONE",
            "customSshKeys": [group.keys.ssh_public],
            "startScript": group.placement["boot_script"].replace("\n", _ONLY_ONCE, 1),
        }
        return (await self._api.post(f"{self._project}/vm", _Named, json=body)).id

    async def list_instances(self, region: str | None) -> list[Instance]:
        reply = await self._api.send("GET", f"{self._project}/vms")
        if reply.json == {}:  # an empty list may be left out
            return []
        return [_instance(each) for each in self._api.decode(reply, _Vms, reads=True).vms]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        found = await self._api.find(f"{self._project}/vms/{segment(id)}", _OneVm)
        return _instance(found.vm) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.raw.state != "DELETING":
            await self._api.send("POST", f"{self._project}/vms/{segment(instance.id)}/terminate")

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        url = f"{self.url(_URL)}{self._project}/vms/${{NODE_ID}}/terminate"
        headers = {"Authorization": f"Bearer {self._login[0]}"}
        return {"method": "POST", "url": url, "headers": headers} if down else None

    @functools.cached_property
    def _login(self) -> tuple[str, str]:
        """The key and the project."""
        key, project = self.key_files.find("CUDO_API_KEY"), self.key_files.find("CUDO_PROJECT_ID")
        if not (key and project):
            saved = self.key_files.document(CLOUD.key_files[0], "yaml") or {}
            context = _called(saved.get("current-context"), saved.get("contexts"))
            key = key or _called(context.get("key"), saved.get("keys")).get("key")
            project = project or context.get("project")
        for what, value in (("key", key), ("project", project)):
            if not re.fullmatch(r"[!-~]+", str(value or "")):
                raise NotSetUp(f"no {what} was found, in the variables or the current context", CLOUD.set_up)
        return str(key), str(project)

    @property
    def _project(self) -> str:
        return f"/projects/{segment(self._login[1])}"

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._login[0]), refusal=_refusal)

    async def _newest_ubuntu(self, has_gpus: bool) -> str:
        wanted = re.compile(r"ubuntu-\d\d04" + (r"-nvidia-\d+-docker.*" if has_gpus else ""))
        listed = await self.remembered("images", 3600, lambda: self._api.get("/vms/public-images", _Images))
        names = [each.id for each in listed.images]
        if fitting := list(filter(wanted.fullmatch, names)):
            return max(fitting)
        raise BadRequest(
            "it has no Ubuntu image that suits", f"Give one of these as `image_id`: {', '.join(names)}."
        )


def _called(name: object, entries: object) -> dict[str, Any]:
    listed = entries if isinstance(entries, list) else []
    return next((each for each in listed if isinstance(each, dict) and each.get("name") == name), {})


def _offers(hosts: _Hosts) -> Iterator[LiveOffer]:
    """Cudo rents any size within its ratios. These are the usual ones."""
    for gpus, cpus, gb_each in itertools.product(
        (1, 2, 4, 8) if hosts.gpu_model else (0,), _CPU_COUNTS, (2, 4)
    ):
        memory = cpus * gb_each
        if cpus < hosts.min_vcpu or memory < hosts.min_memory_gib:
            continue
        if gpus > 1 and cpus < 4 * gpus:  # the cheapest would be chosen, and starve its cards
            continue
        if not hosts.min_vcpu_per_memory_gib <= cpus / memory <= (hosts.max_vcpu_per_memory_gib or cpus):
            continue
        if gpus and not hosts.min_vcpu_per_gpu <= cpus / gpus <= (hosts.max_vcpu_per_gpu or cpus):
            continue
        parts = [(gpus, hosts.gpu_price_hr), (cpus, hosts.vcpu_price_hr), (memory, hosts.memory_gib_price_hr)]
        yield LiveOffer(
            instance_type=f"{hosts.machine_type}_{gpus}x{cpus}v{memory}gb",
            region=hosts.data_center_id,
            cpus=cpus,
            memory_gb=memory,
            accelerator=hosts.gpu_model.partition(" (")[0] or None,  # as in `A40 (compute mode)`
            count=gpus,
            price=sum(amount * price.value for amount, price in parts) + hosts.ipv4_price_hr.value,
            in_stock=gpus <= hosts.max_gpu_free
            and cpus <= hosts.max_vcpu_free
            and memory <= hosts.max_memory_gib_free,
        )


def _refusal(reply: Reply) -> ProviderError | None:
    """Its codes are gRPC's. 3 and 9 stand for many things, which only the words tell apart."""
    code, said = reply.at("code"), message_of(reply)
    if code == 6:
        return UnknownOutcome(said)  # the name is ours alone, so the machine is too
    if code in (3, 8, 9) and re.search(r"quota|credit", said, re.I):
        return QuotaExceeded(said)
    if code in (3, 9) and re.search(r"no hosts|network.* full|not enough", said, re.I):
        return NoCapacity(said)
    return NotReady(said) if code == 9 and "state" in said else None


def _instance(found: _Vm) -> Instance:
    return Instance(
        id=found.id,
        name=found.id,
        state=(state := _STATES.get(found.state, "unknown")),
        reason=None if state in ("pending", "running") else f"Cudo gives its state as {found.state}",
        failure=NoCapacity("Cudo could not start the machine") if found.state == "FAILED" else None,
        address=found.external_ip_address or None,
        internal_address=found.internal_ip_address or None,
        region=found.datacenter_id,
        instance_type=f"{found.machine_type}_{found.gpu_quantity}x{found.vcpus}v{found.memory}gb",
        disk_size=found.boot_disk_size_gib,
        created_at=found.create_time.timestamp() if found.create_time else None,
        raw=found,
    )
