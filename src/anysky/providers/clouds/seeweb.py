"""Seeweb's Elastic Cloud Servers. A server bills until it is deleted, and Seeweb chooses its name."""

import functools
import re
from datetime import datetime

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import BadRequest, NoCapacity, ProviderError, QuotaExceeded, UnknownOutcome
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, own_image, shared_name
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.seeweb import CLOUD
from anysky.spec.resources import DEFAULT_DISK_GB, ResourceSpec

_URL = "https://api.seeweb.it/ecs/v2"
_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("Booting", "Customizing", "Reimaging"), "pending"),
    "Booted": "running",
    "Deleting": "stopping",
    "Deleted": "gone",
}


class _Server(Struct):
    name: str
    status: str
    plan: str
    location: str
    creation_date: datetime
    notes: str | None = None
    ipv4: str | None = None


class _Servers(Struct):
    server: list[_Server]


class _OneServer(Struct):
    server: _Server


class _Region(Struct):
    location: str = ""  # where a plan is sold
    region: str = ""  # where it is in stock


class _Image(Struct):
    name: str
    active_flag: bool


class _Plan(Struct):
    name: str
    cpu: float
    ram: float
    disk: float
    hourly_price: float
    windows: bool
    available: bool
    gpu: float | None = None
    gpu_label: str | None = None
    available_regions: list[_Region] = []
    region_availables: list[_Region] = []
    os_availables: list[_Image] = []


class _Plans(Struct):
    plans: list[_Plan]


class _Stored(Struct):
    id: int
    label: str = ""
    title: str = ""


class _Keys(Struct):
    pubkeys: list[_Stored]


class _Scripts(Struct):
    scripts: list[_Stored]


class _OneScript(Struct):
    script: _Stored


class Seeweb(SimpleCloud):
    cloud = CLOUD
    ssh_user = "ecuser"
    boot_seconds = 1200
    releases_with_users_key = True

    def secret(self) -> str:
        return self._key

    async def live_offers(self) -> list[LiveOffer]:
        plans, stock = (await self._api.get("/plans", _Plans)).plans, await self._in_stock()
        return [
            LiveOffer(
                instance_type=plan.name,
                region=place.location,
                cpus=plan.cpu,
                memory_gb=plan.ram / 1024,
                accelerator=plan.gpu_label if plan.gpu else None,
                count=plan.gpu or 0,
                accelerator_memory_gb=80 if "A100" in (plan.gpu_label or "") else None,  # as in the catalog
                price=plan.hourly_price,
                caveat="the listed price may be in euros",
                in_stock=(plan.name.lower(), place.location) in stock,
            )
            for plan in plans
            if plan.available and not plan.windows
            for place in plan.available_regions
        ]

    async def choose(self, group: GroupSpec) -> Placement:
        kind, region = group.offer.instance_type or "", group.offer.region
        if (plan := (await self._in_stock()).get((kind.lower(), region))) is None:
            raise NoCapacity(f"{kind} is not in stock in {region}")
        if plan.windows:
            raise BadRequest(f"{kind} runs only Windows")
        if plan.disk < group.resources.disk_size != DEFAULT_DISK_GB:
            raise BadRequest(f"{kind} comes with a disk of {plan.disk:g} GB", "Lower `disk_size`.")
        return {"plan": plan.name, "image": own_image(group) or _newest_ubuntu(plan)}

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return "Ubuntu with NVIDIA's driver" if offer.accelerators else "Ubuntu"

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        name = shared_name(group)

        async def keys() -> list[str]:
            return [
                str(each.id)
                for each in (await self._api.get("/sshkeys", _Keys)).pubkeys
                if each.label == name
            ]

        async def add_key() -> str:
            await self._api.send("POST", "/sshkeys", json={"label": name, "key": group.keys.ssh_public})
            return name

        async def scripts() -> list[str]:
            return [
                str(each.id)
                for each in (await self._api.get("/scripts", _Scripts)).scripts
                if each.title == name
            ]

        async def add_script() -> str:
            body = {"title": name, "content": group.placement["boot_script"], "windows": False}
            return str((await self._api.post("/scripts", _OneScript, json=body)).script.id)

        return {
            # The script lets us in, but a server that is given no key gets a password for root.
            "key": Extra(find=keys, create=add_key, delete=lambda id: self._api.delete(f"/sshkeys/{id}")),
            "script": Extra(
                find=scripts, create=add_script, delete=lambda id: self._api.delete(f"/scripts/{id}")
            ),
        }

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        body = {
            "notes": name,
            "plan": group.placement["plan"],
            "image": group.placement["image"],
            "location": group.offer.region,
            "ssh_key": shared_name(group),
            "user_customize": int(extras["script"]),
        }
        return (await self._api.post("/servers", _OneServer, json=body)).server.name

    async def list_instances(self, region: str | None) -> list[Instance]:
        return [_instance(each) for each in (await self._api.get("/servers", _Servers)).server]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        found = await self._api.find(f"/servers/{segment(id)}", _OneServer)
        return _instance(found.server) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.state != "stopping":
            await self._api.delete(f"/servers/{segment(instance.id)}")

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        url = f"{self.url(_URL)}/servers/${{NODE_ID}}"
        return {"method": "DELETE", "url": url, "headers": {"X-APITOKEN": self._key}} if down else None

    @functools.cached_property
    def _key(self) -> str:
        file = CLOUD.key_files[0], "ini"
        return self.key_files.require(
            "api_key", "ECSAPI_TOKEN", (*file, "DEFAULT", "api_key"), (*file, "api_key")
        )

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key, "X-APITOKEN", ""), refusal=_refusal)

    async def _in_stock(self) -> dict[tuple[str, str | None], _Plan]:
        """By the name in lower case, since Seeweb writes both `eCS1` and `ECS1`."""
        plans = (await self._api.get("/plans/availables", _Plans)).plans
        return {(plan.name.lower(), place.region): plan for plan in plans for place in plan.region_availables}


def _newest_ubuntu(plan: _Plan) -> str:
    has_nvidia = bool(plan.gpu) and not re.search(r"AMD|MI\d|Tenstorrent", plan.gpu_label or "", re.I)
    wanted = re.compile(r"ubuntu-\d\d04(-uefi)?" + ("-nvidia-driver" if has_nvidia else ""))
    names = [each.name for each in plan.os_availables if each.active_flag]
    if fitting := list(filter(wanted.fullmatch, names)):
        return max(fitting)
    hint = f"Give one of these as `image_id`: {', '.join(sorted(names))}."
    raise BadRequest(f"it has no Ubuntu image that suits {plan.name}", hint)


def _refusal(reply: Reply) -> ProviderError | None:
    """Its error codes are not published, so the cause has to be told from the words."""
    said = message_of(reply)
    if reply.status == 200 and reply.at("status") == "error":
        return UnknownOutcome(f"Seeweb reported an error: {said}")
    if reply.status in (400, 403, 409, 422):
        if re.search(r"quota|limit", said, re.I):
            return QuotaExceeded(said)
        if re.search(r"resources|not available|unavailable", said, re.I):
            return NoCapacity(said)
    return None


def _instance(found: _Server) -> Instance:
    return Instance(
        id=found.name,
        name=found.notes or "",
        state=_STATES.get(found.status, "unknown"),
        reason=None if found.status in _STATES else f"Seeweb gives its status as {found.status}",
        failure=NoCapacity("Seeweb could not create the server") if found.status == "Fail" else None,
        address=found.ipv4 or None,
        region=found.location,
        instance_type=found.plan,
        created_at=found.creation_date.timestamp(),
    )
