"""Verda, formerly DataCrunch. A machine that is shut down goes on billing, and its disk can outlive it."""

import asyncio
import dataclasses
import functools
import json
import re

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.api.volumes import HOURS_A_MONTH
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
from anysky.providers.rest.instances import (
    Extra,
    Instance,
    epoch_seconds,
    instance_name,
    own_image,
    shared_name,
)
from anysky.providers.rest.signing import Signer, Token
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.verda import CLOUD
from anysky.spec.resources import ResourceSpec

_Source = str | tuple[str, ...]

_URL = "https://api.verda.com/v1"
# Verda has two ways to name images: `24.04.cuda12.9.docker`, and the older `ubuntu-24.04-cuda-12.8-docker`.
_UBUNTU = re.compile(r"(ubuntu-)?\d\d\.\d\d\b")
_LEAST_DISK_GB = 50
_DISK_DOLLARS_A_GB_HOUR = 0.2 / HOURS_A_MONTH
_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("new", "ordered", "validating", "pending", "provisioning"), "pending"),
    "running": "running",
    "deleting": "stopping",
    "discontinued": "gone",
    "notfound": "gone",
}  # `offline` is not `stopped`, since it bills in full


class _Instance(Struct):
    id: str
    status: str
    hostname: str
    instance_type: str
    location: str | None = None
    ip: str | None = None
    os_volume_id: str | None = None
    is_spot: bool = False
    created_at: str | None = None


class _Named(Struct):
    id: str
    name: str
    status: str = ""  # of a volume


class _Image(Struct):
    id: str
    image_type: str


class _Part(Struct):
    number_of_cores: float | None = None
    number_of_gpus: float = 0
    size_in_gigabytes: float | None = None


class _Type(Struct):
    instance_type: str
    model: str
    price_per_hour: float
    cpu: _Part
    gpu: _Part
    memory: _Part
    gpu_memory: _Part  # of all its cards
    spot_price: float | None = None


class _Stock(Struct):
    location_code: str
    availabilities: list[str]


class Verda(SimpleCloud):
    cloud = CLOUD
    ssh_user = "ubuntu"  # the boot script makes it if need be, whereas some images let no root in
    boot_seconds = 900
    releases_with_users_key = True

    def secret(self) -> str:
        return json.dumps(self._grant)

    async def live_offers(self) -> list[LiveOffer]:
        kinds, regular, spot = await asyncio.gather(
            self._api.get("/instance-types", list[_Type], query={"currency": "usd"}),
            self._stock(is_spot=False),
            self._stock(is_spot=True),
        )
        return [
            _offer(kind, region, regular.get(region, []), spot.get(region, []))
            for kind in kinds
            for region in regular | spot
        ]

    async def choose(self, group: GroupSpec) -> Placement:
        kind = group.offer.instance_type
        images = await self._api.get("/images", list[_Image], query={"instance_type": kind})
        names = sorted((each.image_type for each in images), reverse=True)
        if wanted := own_image(group):
            fitting = [each.image_type for each in images if wanted in (each.id, each.image_type)]
        else:
            fitting = [name for name in names if _UBUNTU.match(name)]
        if not fitting:
            hint = f"Give one of these as `image_id`: {', '.join(names)}." if names else None
            raise BadRequest(f"Verda has no image {wanted or 'of Ubuntu'} for {kind}", hint)
        return {"image": max(fitting, key=_merit)}

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return "Ubuntu with CUDA and Docker"

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        return max(resources.disk_size, _LEAST_DISK_GB) * _DISK_DOLLARS_A_GB_HOUR

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        key = self._extra(group, "/sshkeys", {"key": group.keys.ssh_public})
        script = self._extra(group, "/scripts", {"script": group.placement.get("boot_script", "")})

        async def find_disks() -> list[str]:
            disks, going = await self._api.get("/volumes", list[_Named]), ("deleting", "deleted", "canceled")
            return [d.id for d in disks if d.name == instance_name(group, 0) and d.status not in going]

        disk = dataclasses.replace(key, find=find_disks, delete=self._delete_disk, is_needed=False)
        return {"disk": disk, "key": key, "script": script}

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        on_eviction = {"on_spot_discontinue": "delete_permanently"} if group.offer.use_spot else {}
        size = max(group.resources.disk_size, _LEAST_DISK_GB)
        body = {
            "hostname": name,
            "description": name,
            "instance_type": group.offer.instance_type,
            "location_code": group.offer.region,
            "image": group.placement["image"],
            "ssh_key_ids": [extras["key"]],
            "startup_script_id": extras["script"],
            "os_volume": {"name": name, "size": size, **on_eviction},
            "is_spot": group.offer.use_spot,
            "contract": "SPOT" if group.offer.use_spot else "PAY_AS_YOU_GO",
        }
        api = dataclasses.replace(self._api, refusal=_launch_refusal)
        return _new_id(await api.send("POST", "/instances", json=body))

    async def list_instances(self, region: str | None) -> list[Instance]:
        return [_instance(each) for each in await self._api.get("/instances", list[_Instance])]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        found = await self._api.find(f"/instances/{segment(id)}", _Instance)
        return _instance(found) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.state == "stopping":
            return
        body: dict[str, object] = {"action": "delete", "id": [instance.id]}
        if disk := instance.raw.os_volume_id:
            body |= {"volume_ids": [disk], "delete_permanently": True}
        try:
            await self._api.send("PUT", "/instances", json=body)
        except BadRequest:
            if instance.state == "pending":
                raise NotReady("Verda deletes no machine while it is being set up") from None
            raise

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        if not down:
            return None
        url, headers = self.url(_URL), {"Content-Type": "application/json"}
        return {
            "token": {
                "method": "POST",
                "url": f"{url}/oauth2/token",
                "headers": headers,
                "body": json.dumps(self._grant),
                "field": "access_token",
            },
            "method": "PUT",
            "url": f"{url}/instances",
            "headers": {**headers, "Authorization": "Bearer ${TOKEN}"},
            "body": json.dumps({"action": "delete", "id": ["${NODE_ID}"]}),
        }

    @functools.cached_property
    def _grant(self) -> dict[str, str]:
        """The secret comes from where the id does."""
        files, (sky_file, cli_file, named_file) = self.key_files, CLOUD.key_files
        cli_file = named_file if files.find("VERDA_SHARED_CREDENTIALS_FILE") else cli_file
        named = files.find("VERDA_PROFILE")
        profile = named or files.find(("~/.verda/config.yaml", "yaml", "auth", "profile")) or "default"
        places: list[tuple[_Source, _Source]] = [
            ("VERDA_CLIENT_ID", "VERDA_CLIENT_SECRET"),
            ("DATACRUNCH_CLIENT_ID", "DATACRUNCH_CLIENT_SECRET"),
            (
                (cli_file, "ini", profile, "verda_client_id"),
                (cli_file, "ini", profile, "verda_client_secret"),
            ),
        ]
        if not named:
            places.insert(2, ((sky_file, "json", "client_id"), (sky_file, "json", "client_secret")))
        id = files.require("client id", *(source for source, _ in places))
        secret = files.require("client secret", next(its for source, its in places if files.find(source)))
        return {"grant_type": "client_credentials", "client_id": id, "client_secret": secret}

    @functools.cached_property
    def _api(self) -> Api:
        async def fetch() -> Token:
            hidden, api = [self._grant["client_secret"]], self.open_api(_URL, Signer())
            return await api.post("/oauth2/token", Token, json=self._grant, reads=True, secrets=hidden)

        return self.open_api(_URL, self.tokens(fetch), refusal=_refusal)

    async def _stock(self, is_spot: bool) -> dict[str, list[str]]:
        query = {"isSpot": is_spot, "is_spot": is_spot}  # as its Python SDK spells it, and as its Go SDK does
        stock = await self._api.get("/instance-availability", list[_Stock], query=query)
        return {each.location_code: each.availabilities for each in stock}

    async def _delete_disk(self, id: str) -> None:
        path = f"/volumes/{segment(id)}"
        if (await self._api.get(path, _Named)).status in ("attaching", "attached", "detaching"):
            raise NotReady("Verda has not detached the disk yet")
        await self._api.delete(path, json={"is_permanent": True})

    def _extra(self, group: GroupSpec, path: str, body: dict[str, str]) -> Extra:
        name = shared_name(group)

        async def find() -> list[str]:
            return [each.id for each in await self._api.get(path, list[_Named]) if each.name == name]

        async def create() -> str:
            return _new_id(await self._api.send("POST", path, json={"name": name, **body}))

        return Extra(find=find, create=create, delete=lambda id: self._api.delete(f"{path}/{segment(id)}"))


def _merit(image: str) -> tuple[bool, ...]:
    """CUDA 13 runs on no V100."""
    return "docker" in image, not image.startswith("ubuntu"), "cuda12" in image.replace("-", "")


def _new_id(reply: Reply) -> str:
    """It comes bare, quoted or in an object."""
    if found := re.fullmatch(r'"?([0-9a-fA-F-]{32,36})"?', str(reply.at("id") or reply.text).strip()):
        return found[1]
    raise UnknownOutcome("Verda sent a reply that holds no id")


def _refusal(reply: Reply) -> ProviderError | None:
    if reply.status == 207 and (failed := reply.at(0, "error")):
        return BadRequest(str(failed))
    if not 400 <= reply.status < 500 or reply.status == 429:
        return None
    code, said = reply.at("code"), message_of(reply)
    if reply.status == 404 and code != "not_found":  # a gateway's, which says nothing of the machine
        return BadRequest(said)
    if code == "insufficient_funds":
        return QuotaExceeded(said, "Top up the balance in Verda's console.", scope="account")
    if "quota" in said.lower():
        return QuotaExceeded(said)
    return BadRequest(said) if code == "forbidden_action" else None


def _launch_refusal(reply: Reply) -> ProviderError | None:
    return NoCapacity(message_of(reply)) if reply.at("code") == "service_unavailable" else _refusal(reply)


def _instance(found: _Instance) -> Instance:
    state, said = _STATES.get(found.status, "unknown"), f"Verda says that it is {found.status}"
    failures = dict.fromkeys(("error", "installation_failed"), ProviderError(said))
    failures["no_capacity"] = NoCapacity("Verda found no room for it")
    return Instance(
        id=found.id,
        name=found.hostname,
        state=state,
        reason=None if state in ("pending", "running") else said,
        failure=failures.get(found.status),
        is_preempted=found.is_spot and found.status == "discontinued",
        address=found.ip,
        region=found.location,
        instance_type=found.instance_type,
        use_spot=found.is_spot,
        created_at=epoch_seconds(found.created_at),
        raw=found,
    )


def _offer(kind: _Type, region: str, regular: list[str], spot: list[str]) -> LiveOffer:
    is_regular, is_spot = kind.instance_type in regular, kind.instance_type in spot
    count, total_gb = kind.gpu.number_of_gpus, kind.gpu_memory.size_in_gigabytes
    return LiveOffer(
        instance_type=kind.instance_type,
        region=region,
        cpus=kind.cpu.number_of_cores,
        memory_gb=kind.memory.size_in_gigabytes,
        accelerator=kind.model if count else None,
        count=count,
        accelerator_memory_gb=total_gb / count if count and total_gb else None,
        price=kind.price_per_hour if is_regular or not is_spot else None,
        spot_price=(kind.spot_price or None) if is_spot or not is_regular else None,
        in_stock=is_regular or is_spot,
    )
