"""The RunPod driver. A pod loses its disk when it stops, so it is only ever deleted."""

import asyncio
import dataclasses
import functools
import json
import shlex
from typing import Any

from msgspec import Struct

from anysky.api.plans import Offer
from anysky.api.volumes import HOURS_A_MONTH
from anysky.providers.clouds.runpod import stock
from anysky.providers.clouds.runpod.api import Named, listing, region_of
from anysky.providers.clouds.runpod.volumes import NetworkVolumes, check_mounts
from anysky.providers.containers.rented_cloud import DEFAULT_CUDA, ContainerCloud
from anysky.providers.containers.rented_entry import OwnKey
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import BadRequest, NoCapacity, NotReady, ProviderError
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, epoch_seconds, shared_name
from anysky.providers.rest.signing import Key
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.runpod import CLOUD
from anysky.spec.containers import DEFAULT_GPU_IMAGE
from anysky.spec.resources import DEFAULT_DISK_GB, Autostop, ResourceSpec

_URL = "https://api.runpod.io/v2"
_GRAPHQL_URL = "https://api.runpod.io/graphql"
_CATALOG_SECONDS = 600
_DISK_GB_HOUR = 0.10 / HOURS_A_MONTH
_DISK_GB_PER_VCPU = 10
_STATES: dict[str, NodeState] = {
    "PROVISIONING": "pending",
    "STARTING": "pending",
    "RUNNING": "running",
    "EXITED": "stopped",
    "ERROR": "stopped",  # for good, says the API's document
    "TERMINATED": "gone",
}


class _Port(Struct):
    private: int = 0
    public: int | None = None
    type: str = ""
    ip: str | None = None


class _Runtime(Struct):
    ports: list[_Port] | None = None


class _Direct(Struct):
    host: str
    port: int


class _Ssh(Struct):
    direct: _Direct | None = None


class _Pod(Named):
    status: str
    created_at: str
    ssh: _Ssh
    started_at: str | None = None
    data_center_id: str | None = None
    disk: int | None = None
    ports: list[str] | None = None
    env: dict[str, Any] | None = None
    runtime: _Runtime | None = None

    @property
    def endpoints(self) -> dict[int, str]:
        mapped = (self.runtime and self.runtime.ports) or ()
        return {p.private: f"{p.ip}:{p.public}" for p in mapped if p.type == "tcp" and p.ip and p.public}

    @property
    def is_mapped(self) -> bool:
        wanted = {port for port in self.ports or () if port.endswith("/tcp")} - {"22/tcp"}
        return self.ssh.direct is not None and wanted <= {f"{port}/tcp" for port in self.endpoints}


class RunPod(ContainerCloud):
    cloud = CLOUD

    def secret(self) -> str:
        return self._key

    async def live_offers(self) -> list[LiveOffer]:
        return await stock.live_offers(self._api)

    def volumes(self) -> NetworkVolumes:
        return NetworkVolumes(self._api)

    async def choose(self, group: GroupSpec) -> Placement:
        check_mounts(group.fittings.volumes)
        offer, shape = group.offer, dict[str, Any]()
        if cpu := stock.CPU_TYPE.fullmatch(offer.instance_type or ""):
            shape["cpu"] = {"id": cpu[1], "vcpuCount": int(cpu[2])}
        else:
            listed = await self.remembered("gpus", _CATALOG_SECONDS, lambda: stock.gpus(self._api))
            gpu, count = stock.gpu_of(offer.instance_type or "", listed)
            shape["gpu"] = {"id": gpu.id, "count": count}
            if group.placement["image"] == DEFAULT_GPU_IMAGE and gpu.manufacturer == "NVIDIA":
                shape["gpu"]["minCudaVersion"] = DEFAULT_CUDA
        known = await self.remembered("places", _CATALOG_SECONDS, lambda: stock.data_centers(self._api))
        # With none named, RunPod would choose from all over the world.
        places = [each.id for each in known if each.id == offer.zone or region_of(each.id) == offer.region]
        if not (places := [id for id in places if offer.zone in (None, id)]):
            raise NoCapacity(f"RunPod has no data center in {offer.zone or offer.region}")
        return {"shape": {**shape, "dataCenterIds": places, "disk": _disk_gb(offer, group.resources)}}

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        login, name = group.placement.get("login"), shared_name(group)
        if login is None and "login" in group.placement:
            return {}  # so that a key needs no right to registries until an image does

        async def find() -> list[str]:
            stored = await listing(self._api, "/registries", "registries", Named)
            return [each.id for each in stored if each.name == name]

        async def create() -> str:
            assert login is not None
            body = {"name": name, "username": login["username"], "password": login["password"]}
            return (await self._api.post("/registries", Named, json=body, secrets=self.secrets_of(group))).id

        async def delete(id: str) -> None:
            await self._refusing({400: NotReady}).delete(f"/registries/{segment(id)}")

        return {"registry": Extra(find=find, create=create, delete=delete)}

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        placed = group.placement
        body = {
            **placed["shape"],
            **extras,
            "name": name,
            "cloud": "SECURE",
            "image": placed["image"],
            "args": json.dumps({"entrypoint": ["/bin/sh", "-c"], "cmd": [placed["command"]]}),
            "env": {**placed["variables"], "ANYSKY_INSTANCE_TYPE": group.offer.instance_type},
            "ports": [f"{port}/tcp" for port in placed["ports"]],
        }
        if mounts := [await self.volumes().mount_of(each) for each in group.fittings.volumes]:
            body["mounts"] = {"network": mounts}
        # A 400 may also be a broken rule, and only its prose says which. A 403 may be for this pool alone.
        api = self._refusing({400: NoCapacity, 403: BadRequest})
        return (await api.post("/pods", Named, json=body, secrets=self.secrets_of(group))).id

    async def list_instances(self, region: str | None) -> list[Instance]:
        """A listing may leave out the mapped ports, which stay the same until a pod starts anew."""
        pods = await listing(self._api, "/pods", "pods", _Pod)
        kept: dict[tuple[str, str | None], _Pod] = self.kept("mapped", dict)

        async def with_ports(pod: _Pod) -> _Pod:
            if pod.status != "RUNNING" or pod.is_mapped or _instance(pod).seat is None:
                return pod
            return kept.get((pod.id, pod.started_at)) or await self._pod(pod.id) or pod

        pods = await asyncio.gather(*map(with_ports, pods))
        kept.clear()
        kept |= {(pod.id, pod.started_at): pod for pod in pods if pod.status == "RUNNING" and pod.is_mapped}
        return [_instance(pod) for pod in pods]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        return _instance(pod) if (pod := await self._pod(id)) else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._api.delete(f"/pods/{segment(instance.id)}")

    def own_key(self) -> OwnKey:
        """RunPod does not say that v2 takes a pod's key, so its older API and its own program follow."""
        pod = f"{shlex.quote(self.url(_URL))}/pods/$RUNPOD_POD_ID"
        terminate = '\'{"query": "mutation { podTerminate(input: { podId: \\"\'$RUNPOD_POD_ID\'\\" }) }"}\''
        return OwnKey(
            "RUNPOD_API_KEY",
            ways_to_stop=[
                f"""call POST {pod}/action '{{"action": "stop"}}'""",
                "runpodctl pod stop $RUNPOD_POD_ID",
            ],
            ways_to_delete=[
                f"call DELETE {pod}",
                f"call POST {shlex.quote(self.url(_GRAPHQL_URL))} {terminate}",
            ],
        )

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        return _disk_gb(offer, resources) * _DISK_GB_HOUR

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        notes = super().launch_notes(offer, resources, autostop)
        if (size := _disk_gb(offer, resources)) != resources.disk_size:
            notes.append(f"This pod's disk has {size} GB, since RunPod limits it by the number of vCPUs.")
        return notes

    async def _pod(self, id: str) -> _Pod | None:
        return await self._api.find(f"/pods/{segment(id)}", _Pod)

    def _refusing(self, errors: dict[int, type[ProviderError]]) -> Api:
        def refusal(reply: Reply) -> ProviderError | None:
            return errors[reply.status](message_of(reply)) if reply.status in errors else _refusal(reply)

        return dataclasses.replace(self._api, refusal=refusal)

    @functools.cached_property
    def _key(self) -> str:
        file = CLOUD.key_files[0]
        # The SDK writes the first of these, and runpodctl the others.
        in_file = [(file, "toml", "default", "api_key"), (file, "toml", "apikey"), (file, "toml", "apiKey")]
        return self.key_files.require("api_key", "RUNPOD_API_KEY", *in_file)

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key), per_second=3, refusal=_refusal)


def _refusal(reply: Reply) -> ProviderError | None:
    if reply.status == 422 and isinstance(faults := reply.at("errors"), list):
        return BadRequest(f"{message_of(reply)}: {'; '.join(map(str, faults))}")
    return None


def _disk_gb(offer: Offer, resources: ResourceSpec) -> int:
    cpu = stock.CPU_TYPE.fullmatch(offer.instance_type or "")
    if cpu and resources.disk_size == DEFAULT_DISK_GB:
        return min(DEFAULT_DISK_GB, int(cpu[2]) * _DISK_GB_PER_VCPU)
    return resources.disk_size


def _instance(pod: _Pod) -> Instance:
    state, direct = _STATES.get(pod.status, "unknown"), pod.ssh.direct if pod.is_mapped else None
    return Instance(
        id=pod.id,
        name=pod.name,
        state=state,
        reason=None if state in ("pending", "running") else f"RunPod says that its pod is {pod.status}",
        address=direct.host if direct else None,
        ssh_port=direct.port if direct else 22,
        endpoints=pod.endpoints,
        region=pod.data_center_id and region_of(pod.data_center_id),
        zone=pod.data_center_id,
        instance_type=(pod.env or {}).get("ANYSKY_INSTANCE_TYPE"),
        disk_size=pod.disk or 0,
        created_at=epoch_seconds(pod.created_at),
    )
