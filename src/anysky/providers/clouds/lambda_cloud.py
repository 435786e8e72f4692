"""Lambda Cloud. Its machines cannot be stopped, and bill until they are terminated."""

import functools
import json
import re
from typing import Generic, TypeVar

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import (
    BadRequest,
    NoCapacity,
    NotReady,
    ProviderError,
    QuotaExceeded,
    UnknownOutcome,
)
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, own_image, shared_name
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.lambda_cloud import CLOUD
from anysky.spec.ports import port_ranges
from anysky.spec.resources import ResourceSpec

T = TypeVar("T")

_URL = "https://cloud.lambda.ai/api/v1"
_SECONDS_BETWEEN_LAUNCHES = 12
_WITHOUT_FIREWALL = "us-south-1"
_STATES: dict[str, NodeState] = {
    "booting": "pending",
    "active": "running",
    "terminating": "stopping",
    "terminated": "gone",
    "preempted": "stopping",  # nothing says that it bills no more, so it is terminated like any other
}


class _Data(Struct, Generic[T]):
    data: T


class _Named(Struct):
    name: str
    id: str = ""


class _Instance(Struct):
    id: str
    status: str
    region: _Named
    instance_type: _Named
    name: str | None = None
    ip: str | None = None
    private_ip: str | None = None


class _Launched(Struct):
    instance_ids: tuple[str]


class _Specs(Struct):
    vcpus: int
    memory_gib: int
    gpus: int


class _Type(Struct):
    name: str
    gpu_description: str
    price_cents_per_hour: int
    specs: _Specs


class _Stock(Struct):
    instance_type: _Type
    regions_with_capacity_available: list[_Named]


class _Image(Struct):
    id: str
    family: str
    region: _Named


class Lambda(SimpleCloud):
    cloud = CLOUD
    boot_seconds = 1200  # machines with eight cards take over ten minutes
    releases_with_users_key = True
    ignores = ("disk_size", *SimpleCloud.ignores)

    def secret(self) -> str:
        return self._key

    async def live_offers(self) -> list[LiveOffer]:
        stock = (await self._api.get("/instance-types", _Data[dict[str, _Stock]])).data
        regions = (await self._api.get("/regions", _Data[list[_Named]])).data
        return [_offer(each, region.name) for each in stock.values() for region in regions]

    async def choose(self, group: GroupSpec) -> Placement:
        region = group.offer.region
        if not (wanted := own_image(group)):
            return {}
        images = (await self._api.get("/images", _Data[list[_Image]])).data
        here = [each for each in images if each.region.name == region]
        if any(each.id == wanted for each in here):
            return {"image": {"id": wanted}}
        if wanted in (families := sorted({each.family for each in here})):
            return {"image": {"family": wanted}}
        hint = f"Give an image's id, or one of the families {', '.join(families)}."
        raise BadRequest(f"{region} has no image {wanted}", hint, scope="region")

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return "Lambda Stack"

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        ruleset: dict[str, object] = {"region": group.offer.region, "rules": _rules(group)}
        has_ruleset = bool(group.resources.ports) and group.offer.region != _WITHOUT_FIREWALL
        return {
            "key": self._extra(group, "/ssh-keys", {"public_key": group.keys.ssh_public}),
            "ruleset": self._extra(group, "/firewall-rulesets", ruleset, has_ruleset),
        }

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        body = {
            "name": name,
            "region_name": group.offer.region,
            "instance_type_name": group.offer.instance_type,
            "ssh_key_names": [shared_name(group)],
            "user_data": group.placement["boot_script"],
        }
        if "image" in group.placement:
            body["image"] = group.placement["image"]
        if "ruleset" in extras:
            body["firewall_rulesets"] = [{"id": extras["ruleset"]}]
        lane = self.lane("launches", 1 / _SECONDS_BETWEEN_LAUNCHES)
        launched = await self._api.post("/instance-operations/launch", _Data[_Launched], json=body, lane=lane)
        return launched.data.instance_ids[0]

    async def list_instances(self, region: str | None) -> list[Instance]:
        return [_instance(each) for each in (await self._api.get("/instances", _Data[list[_Instance]])).data]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        found = await self._api.find(f"/instances/{segment(id)}", _Data[_Instance])
        return _instance(found.data) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.raw.status != "terminating":
            await self._api.send(
                "POST", "/instance-operations/terminate", json={"instance_ids": [instance.id]}
            )

    async def open_ports(self, group: GroupSpec) -> None:
        if group.offer.region == _WITHOUT_FIREWALL:
            return
        if not (found := await self.extras(group)["ruleset"].find()):
            hint = "Launch it anew with --ports, or open them for the whole account in Lambda's console."
            raise BadRequest(
                "Lambda takes firewall rules only at launch, and this cluster had no ports", hint
            )
        await self._api.send(
            "PATCH", f"/firewall-rulesets/{segment(found[0])}", json={"rules": _rules(group)}
        )

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        if not down:
            return None
        return {
            "method": "POST",
            "url": f"{self.url(_URL)}/instance-operations/terminate",
            "headers": {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"},
            "body": json.dumps({"instance_ids": ["${NODE_ID}"]}),
        }

    @functools.cached_property
    def _key(self) -> str:
        return self.key_files.require("api_key", "LAMBDA_API_KEY", (CLOUD.key_files[0], "ini", "api_key"))

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key), per_second=1, burst=2, refusal=_refusal)

    def _extra(self, group: GroupSpec, path: str, body: dict[str, object], is_needed: bool = True) -> Extra:
        name = shared_name(group)

        async def find() -> list[str]:
            return [
                each.id for each in (await self._api.get(path, _Data[list[_Named]])).data if each.name == name
            ]

        async def create() -> str:
            return (await self._api.post(path, _Data[_Named], json={"name": name, **body})).data.id

        return Extra(
            find=find,
            create=create,
            delete=lambda id: self._api.delete(f"{path}/{segment(id)}"),
            is_needed=is_needed,
        )


def _refusal(reply: Reply) -> ProviderError | None:
    code, said = str(reply.at("error", "code")), message_of(reply)
    if code == "instance-operations/launch/insufficient-capacity":
        return NoCapacity(said)
    if code == "global/quota-exceeded":
        return QuotaExceeded(said)
    if code == "firewall-rulesets/firewall-ruleset-in-use":
        return NotReady(said)
    if code.startswith("provider/") or code == "global/internal-error":
        return UnknownOutcome(said)
    return None


def _rules(group: GroupSpec) -> list[dict[str, object]]:
    anyone = {"protocol": "tcp", "source_network": "0.0.0.0/0", "description": "anysky"}
    return [{**anyone, "port_range": span} for span in [(22, 22), *port_ranges(group.resources.ports)]]


def _instance(found: _Instance) -> Instance:
    return Instance(
        id=found.id,
        name=found.name or "",
        state=_STATES.get(found.status, "unknown"),
        reason=None if found.status in ("booting", "active") else f"Lambda says that it is {found.status}",
        is_preempted=found.status == "preempted",
        address=found.ip,
        internal_address=found.private_ip,
        region=found.region.name,
        instance_type=found.instance_type.name,
        raw=found,
    )


def _offer(stock: _Stock, region: str) -> LiveOffer:
    kind = stock.instance_type
    size = re.search(r"(\d+) ?GB", kind.gpu_description)  # as in `A100 (80 GB SXM4)`
    return LiveOffer(
        instance_type=kind.name,
        region=region,
        cpus=kind.specs.vcpus,
        memory_gb=kind.specs.memory_gib,
        accelerator=kind.gpu_description.partition(" (")[0] if kind.specs.gpus else None,
        count=kind.specs.gpus,
        accelerator_memory_gb=float(size[1]) if size else None,
        price=kind.price_cents_per_hour / 100,
        in_stock=any(each.name == region for each in stock.regions_with_capacity_available),
    )
