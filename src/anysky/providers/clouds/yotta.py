"""Yotta's pods, by its public API v2. An instance type is the catalog's, such as `2x_28c_238g_RTX5090`."""

import functools
import re
import shlex
from typing import Generic, TypeVar

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.planner.accelerators import canonical_name, variant_of
from anysky.providers.containers.registry_logins import HUB
from anysky.providers.containers.rented_cloud import ContainerCloud
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import BadRequest, NotReady, ProviderError, UnknownOutcome
from anysky.providers.rest.api import Api, NotFound, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, shared_name
from anysky.providers.rest.signing import Key
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.yotta import CLOUD
from anysky.spec.resources import ResourceSpec

T = TypeVar("T")

_URL = "https://api.yottalabs.ai/v2"
_LOGINS = "/container-registry-auths"
_FREE_DISK_GB, _DISK_GB_HOUR = 256, 0.00005
_TYPE = re.compile(r"(\d+)x_(\d+)c_(\d+)g_(.+)")
_HOST = re.compile(r"@(?P<host>\w[\w.-]*)")
# Those of Yotta's SDK. The API lists only the cards that it also rents as VMs.
_CARDS = (
    "NVIDIA_RTX_4090_24G",
    "NVIDIA_RTX_5090_32G",
    "NVIDIA_H100_80G",
    "NVIDIA_A100_PCIe_80G",
    "NVIDIA_L4_24G",
)
_STATES: dict[str, NodeState] = {
    "INITIALIZE": "pending",
    "INITIALIZING": "pending",
    "RUNNING": "running",
    "TERMINATING": "stopping",
    "TERMINATED": "gone",
    "FAILED": "stopped",
    "STOPPED": "stopped",
}
# By the code in a reply, which may have any status. Only these promise that nothing was made.
_ERRORS: dict[int, type[ProviderError]] = {
    10001: BadRequest,
    10007: NotFound,
    13000: NotFound,
    12001: NotReady,
}
_SUCCESS = 10000


class _Data(Struct, Generic[T]):
    data: T


class _Named(Struct, rename="camel"):
    id: int
    name: str | None = None


class _Pod(_Named, kw_only=True):
    status: str | int
    pod_name: str | None = None  # as an example in the SDK has it
    ssh_cmd: str | None = None
    created_at: float | None = None


class _Kind(Struct, rename="camel"):
    gpu_type: str


class Yotta(ContainerCloud):
    cloud = CLOUD
    releases_with_users_key = True

    def secret(self) -> str:
        return self._key

    async def choose(self, group: GroupSpec) -> Placement:
        listed = (await self._api.get("/vms/types", _Data[list[_Kind]])).data
        return {"shape": shape_of(group.offer.instance_type or "", [each.gpu_type for each in listed])}

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        login, name = group.placement.get("login"), shared_name(group)

        async def find() -> list[str]:
            stored = (await self._api.get(_LOGINS, _Data[list[_Named]])).data
            return [str(each.id) for each in stored if each.name == name]

        async def create() -> str:
            assert login is not None
            kind = "DOCKER_HUB" if login["server"] == HUB else "PRIVATE"
            body = {"name": name, "type": kind, "username": login["username"], "password": login["password"]}
            made = await self._api.post(_LOGINS, _Data[_Named], json=body, secrets=self.secrets_of(group))
            return str(made.data.id)

        async def delete(id: str) -> None:
            await self._api.delete(f"{_LOGINS}/{segment(id)}")

        return {"login": Extra(find=find, create=create, delete=delete, is_needed=login is not None)}

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        placed = group.placement
        body = {
            **placed["shape"],
            "name": name,
            "regions": [group.offer.region],
            "image": placed["image"],
            "containerVolumeInGb": group.resources.disk_size,
            "initializationCommand": shlex.join(["/bin/sh", "-c", placed["command"]]),
            "environmentVars": [{"key": key, "value": value} for key, value in placed["variables"].items()],
            "expose": [{"port": 22, "protocol": "SSH"}],
        }
        if "login" in extras:
            body |= {"imagePublicType": "PRIVATE", "containerRegistryAuthId": int(extras["login"])}
            body |= {} if (server := placed["login"]["server"]) == HUB else {"imageRegistry": server}
        # Its document promises the pod, and its SDK the pod's id.
        made = await self._api.post("/pods", _Data[_Named | int], json=body, secrets=self.secrets_of(group))
        return str(made.data if isinstance(made.data, int) else made.data.id)

    async def list_instances(self, region: str | None) -> list[Instance]:
        return [_instance(each) for each in (await self._api.get("/pods", _Data[list[_Pod]])).data]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        found = await self._api.find(f"/pods/{segment(id)}", _Data[_Pod])
        return _instance(found.data) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._api.delete(f"/pods/{segment(instance.id)}")

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        url = self.url(_URL) + "/pods/${NODE_ID}"
        return {"method": "DELETE", "url": url, "headers": {"X-Api-Key": self._key}} if down else None

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        return max(resources.disk_size - _FREE_DISK_GB, 0) * _DISK_GB_HOUR

    @functools.cached_property
    def _key(self) -> str:
        own, skypilots = CLOUD.key_files
        in_files = (own, "ini", "default", "api_key"), (skypilots, "ini", "apikey")
        return self.key_files.require("API key", "YOTTA_API_KEY", *in_files)

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key, "X-Api-Key", ""), per_second=2, refusal=_refusal)


def shape_of(instance_type: str, listed: list[str]) -> dict[str, int | str]:
    if found := _TYPE.fullmatch(instance_type):
        count, cpus, memory = map(int, found.groups()[:3])
        same = [each for each in (*listed, *_CARDS) if canonical_name(each) == canonical_name(found[4])]
        if same and count:
            return {
                "gpuType": min(same, key=lambda each: variant_of(each) != variant_of(found[4])),
                "gpuCount": count,
                "minSingleCardVcpu": cpus // count,
                "minSingleCardRamInGb": memory // count,
            }
    raise BadRequest(f"Yotta has no {instance_type}")


def _refusal(reply: Reply) -> ProviderError | None:
    code = reply.at("code")
    if reply.status == 404 and not isinstance(code, int):  # a gateway's, which says nothing of the pod
        return BadRequest(message_of(reply))
    if (
        not isinstance(code, int)
        or code == _SUCCESS
        or reply.status in (401, 403, 429)
        or reply.status >= 500
    ):
        return None
    return _ERRORS.get(code, UnknownOutcome if reply.status < 400 else BadRequest)(message_of(reply))


def _instance(pod: _Pod) -> Instance:
    state, command = _STATES.get(str(pod.status), "unknown"), pod.ssh_cmd or ""
    host, port = _HOST.search(command), re.search(r"\s-p\s*(\d+)", command)
    return Instance(
        id=str(pod.id),
        name=pod.name or pod.pod_name or "",
        state=state,
        reason=None if state in ("pending", "running") else f"Yotta says that its pod is {pod.status}",
        address=host and host["host"],
        ssh_port=int(port[1]) if port else 22,
        created_at=pod.created_at and pod.created_at / 1000,
    )
