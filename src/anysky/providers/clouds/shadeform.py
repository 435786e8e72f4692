"""Shadeform, which resells other clouds' machines. They cannot be stopped, and bill until deleted."""

import base64
import functools
import re

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import BadRequest, NoCapacity, ProviderError, QuotaExceeded
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Instance, epoch_seconds, own_image
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.shadeform import CLOUD
from anysky.spec.ports import port_ranges
from anysky.spec.resources import ResourceSpec

_URL = "https://api.shadeform.ai/v1"
_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("creating", "pending_provider", "pending"), "pending"),
    "active": "running",
    "deleting": "stopping",  # it bills no more, but may still be running a job
    "deleted": "gone",
}
# Shadeform does not say as whom it runs a script.
_AS_ROOT = """#!/bin/bash
script=$(mktemp)
cat >"$script" <<'END_OF_BOOT_SCRIPT'
{}
END_OF_BOOT_SCRIPT
if [ "$(id -u)" = 0 ]; then sh "$script"; else sudo -n sh "$script"; fi
rm -f "$script"
"""


class _Mapping(Struct):
    internal_port: int = 0
    external_port: int = 0


class _Terms(Struct):
    rental_type: str = "on_demand"


class _Instance(Struct):
    id: str
    name: str
    status: str
    cloud: str
    region: str
    shade_instance_type: str
    ip: str | None = None
    ssh_port: int | None = None
    created_at: str | None = None
    status_details: str | None = None
    rental_terms: _Terms | None = None
    port_mappings: list[_Mapping] | None = None


class _Instances(Struct):
    instances: list[_Instance]


class _Created(Struct):
    id: str


class _Sizes(Struct):
    vcpus: int
    memory_in_gb: int
    num_gpus: int
    gpu_type: str
    vram_per_gpu_in_gb: int
    os_options: list[str] | None = None


class _Stock(Struct):
    region: str
    available: bool
    rental_type: str = "on_demand"
    hourly_price: float | None = None  # of spot, in dollars


class _Type(Struct):
    cloud: str
    shade_instance_type: str
    configuration: _Sizes
    hourly_price: int  # in cents
    availability: list[_Stock] | None
    deployment_type: str = "vm"

    def has(self, region: str | None, rental_type: str) -> bool:
        return any(each.available for each in self.stock(region, rental_type))

    def stock(self, region: str | None, rental_type: str) -> list[_Stock]:
        return [s for s in self.availability or () if (s.region, s.rental_type) == (region, rental_type)]


class _Types(Struct):
    instance_types: list[_Type]


class Shadeform(SimpleCloud):
    cloud = CLOUD
    ssh_user = "shadeform"  # the boot script makes it where the machine has another
    boot_seconds = 2400  # bare metal is slow
    releases_with_users_key = True
    ignores = ("disk_size", *SimpleCloud.ignores)

    def secret(self) -> str:
        return self._key

    async def live_offers(self) -> list[LiveOffer]:
        return [
            _offer(kind, region)
            for kind in await self._types(None)
            for region in dict.fromkeys(each.region for each in kind.availability or ())
        ]

    async def choose(self, group: GroupSpec) -> Placement:
        name, region = group.offer.instance_type or "", group.offer.region
        rental_type = "spot" if group.offer.use_spot else "on_demand"
        named = [
            each
            for each in await self._types(name.partition("_")[0].lower())
            if _catalog_name(each).lower() == name.lower()
        ]
        if not named:
            raise NoCapacity(f"Shadeform lists no machine {name}", scope="type")
        if not (kind := next((each for each in named if each.has(region, rental_type)), None)):
            raise NoCapacity(f"{name} is not in stock in {region}")
        asked = {"cloud": kind.cloud, "shade_instance_type": kind.shade_instance_type}
        if image := own_image(group):
            if image not in (images := kind.configuration.os_options or []):
                raise BadRequest(f"{name} has no image {image}", f"It has {', '.join(images)}.")
            asked["os"] = image
        spans = [str(a) if a == b else f"{a}:{b}" for a, b in port_ranges(group.resources.ports)]
        commands = [f"! command -v ufw || ufw allow {span}/tcp" for span in spans]
        return {"asked": {**asked, "rental_type": rental_type}, "boot_commands": commands}

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return "Shadeform's own"

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        script = base64.b64encode(_AS_ROOT.format(group.placement["boot_script"]).encode()).decode()
        body = {
            **group.placement["asked"],
            "name": name,
            "region": group.offer.region,
            "shade_cloud": True,
            "launch_configuration": {"type": "script", "script_configuration": {"base64_script": script}},
        }
        return (await self._api.post("/instances/create", _Created, json=body, secrets=[script])).id

    async def list_instances(self, region: str | None) -> list[Instance]:
        return [_instance(each) for each in (await self._api.get("/instances", _Instances)).instances]

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.state != "stopping":
            await self._api.send("POST", f"/instances/{segment(instance.id)}/delete")

    async def open_ports(self, group: GroupSpec) -> None:
        hint = "Launch it anew with --ports, or run `sudo ufw allow PORT` on it."
        raise BadRequest("a machine on Shadeform gets its ports only at launch", hint)

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        url = self.url(_URL) + "/instances/${NODE_ID}/delete"
        return {"method": "POST", "url": url, "headers": {"X-API-KEY": self._key}} if down else None

    @functools.cached_property
    def _key(self) -> str:
        return self.key_files.require("key", "SHADEFORM_API_KEY", (CLOUD.key_files[0], "plain"))

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key, "X-API-KEY", ""), refusal=_refusal)

    async def _types(self, cloud: str | None) -> list[_Type]:
        """Not containers, where a script cannot make a login or run Docker."""
        listed = await self._api.get("/instances/types", _Types, query={"cloud": cloud})
        return [each for each in listed.instance_types if each.deployment_type != "container"]


def _refusal(reply: Reply) -> ProviderError | None:
    """Shadeform declares no errors, so their words must tell. A wrong guess only changes the next try."""
    if not 400 <= reply.status < 500 or reply.status in (401, 408, 429, 499):
        return None
    if re.search(r"out.of.stock|capacity", reply.text, re.IGNORECASE):
        return NoCapacity(message_of(reply))
    if re.search(r"balance|funds", reply.text, re.IGNORECASE):
        return QuotaExceeded(message_of(reply), scope="account")
    return None


def _catalog_name(kind: _Type | _Instance) -> str:
    """`A100_80Gx2` of `crusoe` is `crusoe_A100-80GBx2`."""
    name = re.sub(r"(?<=\d)G(?=x\d|_|$)", "GB", kind.shade_instance_type)
    return f"{kind.cloud}_{name.replace('_', '-')}"


def _instance(found: _Instance) -> Instance:
    state = _STATES.get(found.status, "unknown")
    said = f"Shadeform says that it is {found.status}"
    said += f" ({found.status_details})" if found.status_details else ""
    ports = {each.internal_port: each.external_port for each in found.port_mappings or ()}
    mapped = {port: f"{found.ip}:{outer}" for port, outer in ports.items() if outer and port not in (0, 22)}
    return Instance(
        id=found.id,
        name=found.name,
        state=state,
        reason=None if state == "running" else said,
        failure=NoCapacity(said) if found.status == "error" else None,
        is_preempted=found.status_details == "preempted",
        address=found.ip or None,
        ssh_port=found.ssh_port or 22,
        endpoints=mapped or None,
        region=found.region,
        instance_type=_catalog_name(found),
        created_at=epoch_seconds(found.created_at),
        use_spot=found.rental_terms is not None and found.rental_terms.rental_type == "spot",
    )


def _offer(kind: _Type, region: str) -> LiveOffer:
    sizes, is_regular, is_spot = kind.configuration, kind.has(region, "on_demand"), kind.has(region, "spot")
    spot_price = next((each.hourly_price for each in kind.stock(region, "spot")), None)
    return LiveOffer(
        instance_type=_catalog_name(kind),
        region=region,
        cpus=sizes.vcpus,
        memory_gb=sizes.memory_in_gb,
        accelerator=sizes.gpu_type if sizes.num_gpus else None,
        count=sizes.num_gpus,
        accelerator_memory_gb=sizes.vram_per_gpu_in_gb or None,
        price=kind.hourly_price / 100 if is_regular or not is_spot else None,
        spot_price=spot_price if is_spot or not is_regular else None,
        in_stock=is_regular or is_spot,
    )
