"""The IBM Cloud VPC driver. Only a stop through the API is known to suspend a machine's billing."""

import base64
import datetime
import functools
import json
import re
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.api.volumes import HOURS_A_MONTH
from anysky.providers import nvidia_driver
from anysky.providers.clouds.ibm.vpc import Named, NameTaken, Network, Thing, listed, refusal
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NoCapacity,
    NotReached,
    NotReady,
    ProviderError,
    UnknownOutcome,
)
from anysky.providers.rest.api import Api, Conflict, segment
from anysky.providers.rest.instances import Extra, Instance, instance_name, own_image, shared_name
from anysky.providers.rest.signing import Signer, Token
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.ibm import CLOUD
from anysky.spec.resources import DEFAULT_DISK_GB, Autostop, ResourceSpec

_IAM = "https://iam.cloud.ibm.com/identity/token"
_VERSION = {"version": "2026-10-06", "generation": 2}
_YAML = "~/.ibm/credentials.yaml"
_UBUNTU = re.compile(r"ibm-ubuntu-24-04-(\d+-)?minimal-amd64-\d+")
_LARGEST_PLAIN_DISK = 250
_DOLLARS_A_GB_HOUR = 0.12 / HOURS_A_MONTH
_STATES: dict[str, NodeState] = {
    "pending": "pending",
    "starting": "pending",
    "restarting": "pending",
    "running": "running",
    "stopping": "stopping",
    "deleting": "stopping",
    "stopped": "stopped",
}


class _Reason(Struct):
    code: str
    message: str


class _Address(Struct):
    address: str


class _Interface(Struct):
    primary_ip: _Address


class _Instance(Struct):
    id: str
    name: str
    status: str
    zone: Named
    profile: Named
    created_at: datetime.datetime
    status_reasons: list[_Reason] = []
    lifecycle_state: str = ""
    lifecycle_reasons: list[_Reason] = []
    availability: dict[str, Any] = {}
    primary_network_interface: _Interface | None = None


class _Image(Struct):
    id: str
    name: str
    created_at: datetime.datetime
    minimum_provisioned_size: int = 0


class _Region(Struct):
    name: str
    status: str


class _Regions(Struct):
    regions: list[_Region]


class Ibm(SimpleCloud):
    cloud = CLOUD
    lists_by_region = True
    releases_with_users_key = True
    boot_seconds = 1200  # a GPU's driver is built at the first boot

    def secret(self) -> str:
        return self._key

    async def account_id(self) -> str:
        token = (await self._exchange()).access_token
        try:
            return str(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["account"]["bss"])
        except (ValueError, LookupError, TypeError):
            raise NotReached("IBM sent a token that names no account") from None

    async def check(self) -> None:
        await super().check()
        await self.regions()

    async def regions(self) -> list[str]:
        found = await self._api("us-south").get("/regions", _Regions)
        return [each.name for each in found.regions if each.status == "available"]

    async def choose(self, group: GroupSpec) -> Placement:
        region = group.offer.region
        if wanted := own_image(group):
            image, commands = await self._own_image(region, wanted), []
        else:
            image, commands = (
                await self._ubuntu(region),
                [nvidia_driver.INSTALL] * bool(group.offer.accelerators),
            )
        size = max(_disk_size(group.resources), image.minimum_provisioned_size)
        return {"image": image.id, "disk_size": size, "boot_commands": commands}

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        return {
            "firewall": self._extra(group, "security_groups"),
            "interfaces": self._extra(group, "virtual_network_interfaces"),
            "addresses": self._extra(group, "floating_ips"),
        }

    async def prepare(self, group: GroupSpec, extras: dict[str, str]) -> None:
        network, names = self._network(group), [instance_name(group, rank) for rank in range(group.count)]
        await network.add_missing_rules(extras["firewall"], group.resources.ports)
        extras |= await network.interfaces(names, _zone(group.offer), extras["firewall"])

    async def open_ports(self, group: GroupSpec) -> None:
        for id in await self.extras(group)["firewall"].find():
            await self._network(group).add_missing_rules(id, group.resources.ports)

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        offer, size = group.offer, group.placement["disk_size"]
        profile = "general-purpose" if size <= _LARGEST_PLAIN_DISK else "sdp"
        disk = {"name": name, "capacity": size, "profile": {"name": profile}, **self._owner}
        body = {
            "name": name,
            "zone": {"name": _zone(offer)},
            "profile": {"name": offer.instance_type},
            "image": {"id": group.placement["image"]},
            "boot_volume_attachment": {"volume": disk, "delete_volume_on_instance_delete": True},
            "primary_network_attachment": {"virtual_network_interface": {"id": extras[name]}},
            "user_data": group.placement["boot_script"],
            **self._owner,
        }
        if offer.use_spot:  # stopped, not deleted, so that its status can say why
            body |= {"availability": {"class": "spot"}, "availability_policy": {"preemption": "stop"}}
        if profile == "sdp":
            body["enable_secure_boot"] = False
        try:
            return (await self._api(offer.region).post("/instances", Thing, json=body)).id
        except NameTaken as error:
            raise UnknownOutcome(error.message) from None

    async def list_instances(self, region: str | None) -> list[Instance]:
        found = await listed(self._api(region), "instances", _Instance)
        addresses = await self._addresses(region) if found else {}
        return [_instance(each, region, addresses) for each in found]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        region = group.offer.region
        found = await self._api(region).find(f"/instances/{segment(id)}", _Instance)
        return _instance(found, region, await self._addresses(region)) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.raw.status != "deleting":
            await self._change(group, "DELETE", f"/instances/{segment(instance.id)}")

    async def stop_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._change(group, "POST", f"/instances/{segment(instance.id)}/actions", json={"type": "stop"})

    async def start_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._change(
            group, "POST", f"/instances/{segment(instance.id)}/actions", json={"type": "start"}
        )

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall:
        machine = f"{self._api(group.offer.region).url}/instances/${{NODE_ID}}"
        call: ReleaseCall = {
            "method": "DELETE" if down else "POST",
            "url": f"{machine}{'' if down else '/actions'}?{urlencode(_VERSION)}",
            "headers": {"Authorization": "Bearer ${TOKEN}", "Content-Type": "application/json"},
            "token": {
                "method": "POST",
                "url": self.url(_IAM),
                "headers": {
                    "Content-Type": "application/x-www-form-urlencoded",
                    "Accept": "application/json",
                },
                "body": urlencode(self._grant),
                "field": "access_token",
            },
        }
        if not down:
            call["body"] = json.dumps({"type": "stop"})
        return call

    def why_cut_off(self, num_nodes: int) -> str:
        return "each cluster on IBM has its own security group"

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return "Ubuntu 24.04, with NVIDIA's driver" if offer.accelerators else "Ubuntu 24.04"

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        return _disk_size(resources) * _DOLLARS_A_GB_HOUR

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        notes = super().launch_notes(offer, resources, autostop)
        if offer.accelerators and not resources.image_id:
            notes.append(nvidia_driver.NOTE)
        if _disk_size(resources) != resources.disk_size:
            notes.append(f"The disk gets {_LARGEST_PLAIN_DISK} GB, the most that IBM's usual profile holds.")
        if _disk_size(resources) > _LARGEST_PLAIN_DISK:
            notes.append(
                f"A disk over {_LARGEST_PLAIN_DISK} GB needs the `sdp` profile, which not every account has."
            )
        return notes

    async def _own_image(self, region: str | None, wanted: str) -> _Image:
        api = self._api(region)
        if re.fullmatch(r"\w{4}-[0-9a-f-]{36}", wanted):
            found = await api.find(f"/images/{wanted}", _Image)
        else:
            found = next(iter(await listed(api, "images", _Image, {"name": wanted})), None)
        if found is None:
            raise BadRequest(f"{region} has no image {wanted}", "Give an image's id or name.", scope="region")
        return found

    async def _ubuntu(self, region: str | None) -> _Image:
        query = {"visibility": "public", "status": "available"}
        images = await self.remembered(
            ("images", region), 3600, lambda: listed(self._api(region), "images", _Image, query)
        )
        if not (fitting := [each for each in images if _UBUNTU.fullmatch(each.name)]):
            raise BadRequest(
                f"{region} has no image of Ubuntu 24.04", "Name one in `image_id`.", scope="region"
            )
        return max(fitting, key=lambda each: each.created_at)

    async def _addresses(self, region: str | None) -> dict[str, str | None]:
        found = await listed(self._api(region), "floating_ips", Thing)
        return {each.name: each.address for each in found if each.target}

    async def _change(self, group: GroupSpec, method: str, path: str, **options: Any) -> None:
        try:
            await self._api(group.offer.region).send(method, path, **options)
        except Conflict as error:
            raise NotReady(error.message) from None

    def _extra(self, group: GroupSpec, kind: str) -> Extra:
        """`prepare` makes those of which each machine has one."""
        name, is_firewall = shared_name(group), kind == "security_groups"

        async def find() -> list[str]:
            found = await listed(self._api(group.offer.region), kind, Thing)
            return [each.id for each in found if re.fullmatch(rf"{re.escape(name)}(-\d+)?", each.name)]

        async def delete(id: str) -> None:
            if is_firewall:
                await self._network(group).drop_references(id)
            await self._change(group, "DELETE", f"/{kind}/{segment(id)}")

        return Extra(
            find=find,
            create=lambda: self._network(group).firewall(name),
            delete=delete,
            is_needed=is_firewall,
        )

    def _network(self, group: GroupSpec) -> Network:
        return Network(self._api(group.offer.region), self._owner)

    def _api(self, region: str | None) -> Api:
        if not re.fullmatch(r"[a-z]+-[a-z0-9]+", region or ""):
            raise BadRequest(f"IBM has no region {region}", scope="region")
        url = f"https://{region}.iaas.cloud.ibm.com/v1"
        return self.open_api(url, self.tokens(self._exchange), query=_VERSION, refusal=refusal)

    async def _exchange(self) -> Token:
        api = self.open_api(_IAM, Signer(), refusal=_refused_key)
        return await api.post("", Token, form=self._grant, reads=True, secrets=[self._key])

    @property
    def _grant(self) -> dict[str, str]:
        return {"grant_type": "urn:ibm:params:oauth:grant-type:apikey", "apikey": self._key}

    @functools.cached_property
    def _key(self) -> str:
        sdk_files = [
            (path, "ini", "vpc_apikey") for path in ("$IBM_CREDENTIALS_FILE", "~/ibm-credentials.env")
        ]
        return self.key_files.require(
            "iam_api_key", "IBMCLOUD_API_KEY", (_YAML, "yaml", "iam_api_key"), *sdk_files
        )

    @functools.cached_property
    def _owner(self) -> dict[str, Any]:
        id = self.key_files.find((_YAML, "yaml", "resource_group_id"))
        return {"resource_group": {"id": id}} if id else {}


def _refused_key(reply: Reply) -> ProviderError | None:
    if reply.status not in (400, 401, 403):
        return None
    return CredentialsError(f"IBM refused the key: {reply.at('errorMessage') or reply.status}", CLOUD.set_up)


def _zone(offer: Offer) -> str:
    return offer.zone or f"{offer.region}-1"


def _disk_size(resources: ResourceSpec) -> int:
    """The usual default is a little more than the usual profile holds."""
    return _LARGEST_PLAIN_DISK if resources.disk_size == DEFAULT_DISK_GB else resources.disk_size


def _instance(found: _Instance, region: str | None, addresses: dict[str, str | None]) -> Instance:
    reasons = found.status_reasons + found.lifecycle_reasons
    codes = [each.code for each in reasons]
    said = "; ".join(each.message.rstrip(".") for each in reasons) or f"IBM says that it is {found.status}"
    state = _STATES.get(found.status, "unknown")
    failure: ProviderError | None = None
    if "failed" in (found.status, found.lifecycle_state) or (
        state == "stopped" and any(code.startswith("cannot_start") for code in codes)
    ):
        is_short = any(code.endswith(("_capacity", "_compute", "_ip_address")) for code in codes)
        failure = NoCapacity(said) if is_short else BadRequest(said, scope="offer")
    interface = found.primary_network_interface
    return Instance(
        id=found.id,
        name=found.name,
        state=state,
        address=addresses.get(found.name),
        internal_address=interface.primary_ip.address if interface else None,
        reason=said if codes or state == "unknown" else None,
        is_preempted="stopped_by_preemption" in codes and state in ("stopping", "stopped"),
        failure=failure,
        region=region,
        zone=found.zone.name,
        instance_type=found.profile.name,
        use_spot=found.availability.get("class") == "spot",
        created_at=found.created_at.timestamp(),
        raw=found,
    )
