"""Paperspace. A machine that the API stops bills only for its disk."""

import asyncio
import contextlib
import dataclasses
import functools
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.nodes.transport import Unreachable
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import (
    BadRequest,
    NoCapacity,
    NotReached,
    NotReady,
    ProviderError,
    QuotaExceeded,
)
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, own_image, shared_name
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.paperspace import CLOUD
from anysky.spec.resources import DEFAULT_DISK_GB, Autostop, ResourceSpec

T = TypeVar("T")

_URL = "https://api.paperspace.com/v1"
_DISK_SIZES = (100, 250, 500, 1000, 2000)
_REGIONS = {"ny2": "East Coast (NY2)", "ca1": "West Coast (CA1)", "ams1": "Europe (AMS1)"}
_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("provisioning", "starting", "restarting", "upgrading", "serviceready"), "pending"),
    "ready": "running",
    "stopping": "stopping",
    "off": "stopped",
}


class _Page(Struct, Generic[T], rename="camel"):
    items: list[T]
    has_more: bool
    next_page: str | None = None


class _Named(Struct):
    id: str
    name: str = ""


class _Machine(Struct, rename="camel"):
    id: str
    name: str
    state: str
    region: str
    machine_type: str
    dt_created: datetime
    dt_deleted: datetime | None = None
    public_ip: str | None = None
    private_ip: str | None = None


class _Event(Struct):
    name: str
    state: str
    error: str | None = None


class _Fit(Struct, rename="camel"):
    machine_type_label: str
    is_available: bool


class _Template(Struct, rename="camel"):
    id: str
    name: str
    available_machine_types: list[_Fit]


class _Launched(Struct):
    data: _Named


class _Session(Struct):
    team: _Named


class Paperspace(SimpleCloud):
    cloud = CLOUD
    ssh_user = "paperspace"
    boot_seconds = 1200
    releases_with_users_key = True

    def secret(self) -> str:
        return self._key

    async def account_id(self) -> str:
        reply = await self._api.send("GET", "/auth/session")
        if reply.body.strip() == b"null":
            raise self.key_files.fault("Paperspace does not know this key")
        return self._api.decode(reply, _Session, reads=True).team.id

    async def choose(self, group: GroupSpec) -> Placement:
        if (disk := _disk_size(group.resources)) is None:
            raise BadRequest(f"its largest disk has {_DISK_SIZES[-1]} GB", scope="account")
        template = own_image(group) or await self._template(group.offer)
        return {"disk": disk, "template": template, "boot_commands": _firewall_commands(group)}

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return "ML-in-a-Box" if offer.accelerators else "Ubuntu Server"

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        note = f"Paperspace bills for a disk of {_disk_size(resources)} GB on top, also while it is stopped."
        return super().launch_notes(offer, resources, autostop) + ([note] if _disk_size(resources) else [])

    async def open_ports(self, group: GroupSpec) -> None:
        script = "\n".join(_firewall_commands(group))
        for node in await self.nodes(group):
            transport = (await self.site(group, node)).transport
            try:
                async with asyncio.timeout(60):
                    with contextlib.closing(
                        await transport.start(["sudo", "-n", "sh", "-ec", script])
                    ) as shell:
                        code, errors = await shell.outcome()
            except (Unreachable, TimeoutError) as error:
                raise NotReached(f"cannot reach {node.id}: {str(error) or 'no answer'}") from None
            if code != 0:
                raise NotReached(f"ufw failed on {node.id}: {errors}")

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        script = {"script": group.placement.get("boot_script"), "isRunOnce": True}
        network = {"region": group.offer.region, "migrateMachines": False}
        needs_network = group.count > 1 or "H100" in (group.offer.instance_type or "")
        return {
            "startupScriptId": self._extra(group, "/startup-scripts", script, True),
            "networkId": self._extra(group, "/private-networks", network, needs_network),
        }

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        body = {
            "name": name,
            "region": group.offer.region,
            "machineType": group.offer.instance_type,
            "templateId": group.placement["template"],
            "diskSize": group.placement["disk"],
            "publicIpType": "dynamic",  # a static one would outlive the machine, and bill
            "startOnCreate": True,
            "emailPassword": False,
            "autoShutdownEnabled": False,
            **({"enableNvlink": True} if group.offer.instance_type in ("H100x8", "A100-80Gx8") else {}),
            **extras,
        }
        return (await self._api.post("/machines", _Launched, json=body)).data.id

    async def list_instances(self, region: str | None) -> list[Instance]:
        return [await self._instance(each) for each in await self._all("/machines", _Page[_Machine])]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        found = await self._api.find(f"/machines/{segment(id)}", _Machine)
        return await self._instance(found) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._api.delete(f"/machines/{segment(instance.id)}")

    async def stop_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._api.call("PATCH", f"/machines/{segment(instance.id)}/stop", _Launched, json={})

    async def start_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._api.call("PATCH", f"/machines/{segment(instance.id)}/start", _Launched, json={})

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall:
        url, headers = f"{self.url(_URL)}/machines/${{NODE_ID}}", {"Authorization": f"Bearer {self._key}"}
        if down:
            return {"method": "DELETE", "url": url, "headers": headers}
        headers["Content-Type"] = "application/json"
        return {"method": "PATCH", "url": f"{url}/stop", "headers": headers, "body": "{}"}

    @functools.cached_property
    def _key(self) -> str:
        skypilots, teams = CLOUD.key_files
        if key := self.key_files.find("PAPERSPACE_API_KEY", (skypilots, "json", "apiKey")):
            return key
        team = self.key_files.find(("~/.paperspace/config.toml", "toml", "team")) or ""
        return self.key_files.require("key for the current team", (teams, "toml", "keys", team))

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key), refusal=_refusal)

    async def _all(self, path: str, shape: type[_Page[T]]) -> list[T]:
        async def read(after: str | None) -> tuple[list[T], str | None]:
            page = await self._api.get(path, shape, query={"limit": 100, "after": after})
            if page.has_more and not page.next_page:
                raise NotReached("Paperspace sent only a part of a listing")
            return page.items, page.next_page if page.has_more else None

        return await all_pages(read, None)

    async def _template(self, offer: Offer) -> str:
        """Their names are like `mliab-u22-241108-1x-h100` and `prod-u22-cpu-241018`."""
        kind = offer.instance_type
        wanted = re.compile(r"mliab-u\d" if offer.accelerators else r"prod-u\d+-cpu")
        fitting = [
            (each.name, each.id)
            for each in await self._all("/os-templates", _Page[_Template])
            if wanted.match(each.name) and _Fit(kind or "", True) in each.available_machine_types
        ]
        if not fitting:
            raise BadRequest(f"it has no Ubuntu template for {kind}", "Give a template's id as `image_id`.")
        return max(fitting)[1]

    async def _instance(self, found: _Machine) -> Instance:
        # Its types give every machine a date of deletion, so a living one may have a placeholder.
        is_deleted = (
            found.dt_deleted is not None and found.dt_deleted.timestamp() >= found.dt_created.timestamp()
        )
        instance = Instance(
            id=found.id,
            name=found.name,
            state="gone" if is_deleted else _STATES.get(found.state, "unknown"),
            reason=None if found.state in _STATES else f"Paperspace says that it is {found.state}",
            address=found.public_ip,
            internal_address=found.private_ip,
            region=_REGIONS.get(found.region, found.region),
            instance_type=found.machine_type,
            created_at=found.dt_created.timestamp(),
        )
        if not instance.seat or instance.state not in ("pending", "stopped"):
            return instance
        # A machine is also `off` before its start, and only an event tells of a start that failed.
        query = {"machineId": found.id, "orderBy": "dtCreated", "order": "desc", "limit": 1}
        match (await self._api.get("/machine-events", _Page[_Event], query=query)).items:
            case [_Event("create" | "start", "new" | "in progress")]:
                return dataclasses.replace(instance, state="pending")
            case [_Event("create" | "start" as step, "error", error)]:
                failure = NoCapacity(f"Paperspace could not {step} it: {error or 'no reason given'}")
                return dataclasses.replace(instance, reason=failure.message, failure=failure)
        return instance

    def _extra(self, group: GroupSpec, path: str, body: Mapping[str, object], is_needed: bool) -> Extra:
        name = shared_name(group)

        async def find() -> list[str]:
            return [each.id for each in await self._all(path, _Page[_Named]) if each.name == name]

        async def create() -> str:
            return (await self._api.post(path, _Named, json={"name": name, **body})).id

        async def delete(id: str) -> None:
            await self._api.delete(f"{path}/{segment(id)}")

        return Extra(find=find, create=create, delete=delete, is_needed=is_needed)


def _firewall_commands(group: GroupSpec) -> list[str]:
    """Some templates come with ufw switched on. Paperspace has no firewall of its own."""
    rules = [f"{span.replace('-', ':')}/tcp" for span in group.resources.ports]
    rules += ["from 10.0.0.0/8"] * (group.count > 1)
    return [f"[ ! -x /usr/sbin/ufw ] || /usr/sbin/ufw allow {rule}" for rule in rules]


def _disk_size(resources: ResourceSpec) -> int | None:
    wanted = 250 if resources.disk_size == DEFAULT_DISK_GB else resources.disk_size
    return next((size for size in _DISK_SIZES if size >= wanted), None)


def _refusal(reply: Reply) -> ProviderError | None:
    """Its codes only repeat the status, so the cause has to be told from the words."""
    if reply.status not in (400, 403, 409, 412):
        return None
    said = message_of(reply)
    if re.search(r"capacity|out of stock|not (currently )?available|unavailable", said, re.I):
        return NoCapacity(said)
    if re.search(r"quota|limit|approv", said, re.I):
        return QuotaExceeded(said)
    return NotReady(said) if reply.status == 409 else None
