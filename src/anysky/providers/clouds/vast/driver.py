"""The Vast.ai driver."""

import functools
import json
import shlex
from typing import Any

from msgspec import Struct

from anysky.agent.containers.engine import Login
from anysky.api.plans import Offer
from anysky.api.volumes import HOURS_A_MONTH
from anysky.providers.clouds.vast import market
from anysky.providers.containers.rented_cloud import DEFAULT_CUDA, ContainerCloud
from anysky.providers.containers.rented_entry import OwnKey
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    LostRace,
    NoCapacity,
    ProviderError,
    QuotaExceeded,
    UnknownOutcome,
)
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Instance
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import Key
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.vast import CLOUD
from anysky.spec.containers import DEFAULT_GPU_IMAGE
from anysky.spec.resources import Autostop, ResourceSpec

_URL = "https://console.vast.ai/api"
_LEAST_BID = 0.001
_PASSED_ON = ("cancel_unavail", "lang_utf8", "python_utf8")


class _Mapping(Struct, rename="pascal"):
    host_port: int


class _Instance(Struct):
    id: int
    label: str | None = None
    actual_status: str | None = None
    intended_status: str | None = None
    cur_state: str | None = None
    status_msg: str | None = None
    is_bid: bool | None = None
    public_ipaddr: str | None = None
    ports: dict[str, list[_Mapping] | None] | list[int] | None = None
    geolocation: str | None = None
    num_gpus: int | None = None
    gpu_name: str | None = None
    cpu_cores_effective: float | None = None
    cpu_ram: int | None = None
    disk_space: float | None = None
    start_date: float | None = None


class _Page(Struct):
    instances: list[_Instance]
    next_token: str | None = None


class _One(Struct):
    instances: _Instance | None


class _Done(Struct):
    success: bool


class _Rented(Struct):
    new_contract: int


class _User(Struct):
    id: int


class Vast(ContainerCloud):
    cloud = CLOUD

    def secret(self) -> str:
        return self._key

    async def account_id(self) -> str:
        return str((await self._api.get("/v0/users/current/", _User)).id)

    async def live_offers(self) -> list[LiveOffer]:
        return await market.live_offers(self._api, self._in_datacenter)

    async def choose(self, group: GroupSpec) -> Placement:
        offer, options = group.offer, self._options()
        if login := group.placement["login"]:
            options["image_login"] = _login_text(login)
        filters = {**market.wanted_by(offer), "direct_port_count": {"gte": len(group.placement["ports"])}}
        if group.placement["image"] == DEFAULT_GPU_IMAGE:
            filters["cuda_max_good"] = {"gte": float(DEFAULT_CUDA)}
        asks = await market.search(
            self._api,
            is_spot=offer.use_spot,
            disk_gb=group.resources.disk_size,
            in_datacenter=self._in_datacenter,
            filters=filters,
        )
        ask = next((each for each in asks if market.fits(each, offer) and each.id not in self._taken), None)
        if ask is None:
            raise NoCapacity(f"no host offers it for ${offer.hourly_cost:.2f} an hour or less")
        if offer.use_spot:
            options["price"] = max(ask.min_bid or 0, offer.hourly_cost, _LEAST_BID)
        return {"ask": ask.id, "options": options}

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        placed = group.placement
        body = {
            "label": name,
            "image": placed["image"],
            "disk": group.resources.disk_size,
            "env": {**placed["variables"], **{f"-p {port}:{port}": "1" for port in placed["ports"]}},
            # In this mode Vast adds nothing to the image, and takes `onstart` for the entrypoint.
            "runtype": "args",
            "onstart": "/bin/sh",
            "args": ["-c", placed["command"]],
            "cancel_unavail": True,
            **placed["options"],
        }
        path = f"/v0/asks/{placed['ask']}/"
        try:
            rented = await self._api.call("PUT", path, _Rented, json=body, secrets=self.secrets_of(group))
        except LostRace:
            self._taken.append(placed["ask"])
            del self._taken[:-100]
            raise
        return str(rented.new_contract)

    async def list_instances(self, region: str | None) -> list[Instance]:
        async def read(token: str | None) -> tuple[list[_Instance], str | None]:
            query = {"limit": 25, "order_by": json.dumps([{"col": "id", "dir": "asc"}]), "after_token": token}
            page = await self._api.get("/v1/instances/", _Page, query=query)
            return page.instances, page.next_token

        return [_instance(each) for each in await all_pages(read, None)]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        return _instance(found) if (found := await self._find(id)) else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._api.call("DELETE", f"/v0/instances/{segment(instance.id)}/", _Done)

    async def stop_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._switch(instance, "stopped")

    async def start_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._switch(instance, "running")

    def own_key(self) -> OwnKey:
        own = f"{shlex.quote(self.url(_URL))}/v0/instances/$CONTAINER_ID/"
        return OwnKey(
            "CONTAINER_API_KEY", [f"""call PUT {own} '{{"state": "stopped"}}'"""], [f"call DELETE {own}"]
        )

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        return resources.disk_size * market.MOST_PER_GB_MONTH / HOURS_A_MONTH

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        return [
            *super().launch_notes(offer, resources, autostop),
            "Vast's hosts are third parties, who can read all that a task has, and may charge for traffic.",
        ]

    async def _switch(self, instance: Instance, state: str) -> None:
        try:
            await self._api.call(
                "PUT", f"/v0/instances/{segment(instance.id)}/", _Done, json={"state": state}
            )
        except UnknownOutcome:
            # A start that has to wait for its cards is refused, and queued all the same.
            found = await self._find(instance.id)
            if found is None or found.intended_status != state:
                raise

    async def _find(self, id: str) -> _Instance | None:
        """Vast says null of one that is gone. A 404 could be of a path that it has retired."""
        return (await self._api.get(f"/v0/instances/{segment(id)}/", _One)).instances

    def _options(self) -> dict[str, Any]:
        given = dict(self.account.config.get("vast.create_instance_kwargs", {}))
        if others := sorted(given.keys() - set(_PASSED_ON)):
            hint = f"It takes {', '.join(_PASSED_ON)}. The task gives the image, disk, ports and variables."
            raise BadRequest(f"`vast.create_instance_kwargs` cannot set {others[0]}", hint, scope="account")
        return given

    @property
    def _in_datacenter(self) -> bool:
        return bool(self.account.config.get("vast.datacenter_only"))

    @property
    def _taken(self) -> list[int]:
        """A search goes on showing an ask for a while after it was rented."""
        return self.kept("taken", list)

    @functools.cached_property
    def _key(self) -> str:
        return self.key_files.require("key", "VAST_API_KEY", *((path, "plain") for path in CLOUD.key_files))

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key), per_second=0.5, burst=4, refusal=_refusal)


def _refusal(reply: Reply) -> ProviderError | None:
    code, said = reply.at("error"), message_of(reply)
    if code == "no_such_ask" or "no_such_ask" in said:
        return LostRace("another user rented that host first")
    if code == "insufficient_credit":  # not in Vast's document
        return QuotaExceeded(said, scope="account")
    if code == "auth_error":
        return CredentialsError(f"Vast.ai refused the credentials: {said}", CLOUD.set_up)
    # Some errors come as a 200, and some of those name an instance that was made all the same.
    if reply.status == 200 and reply.at("success") is False:
        return UnknownOutcome(f"Vast.ai answered: {said}")
    return None


def _login_text(login: Login) -> str:
    words = ["-u", login["username"], "-p", login["password"], login["server"]]
    if any(len(word.split()) != 1 for word in words):
        hint = "Use an access token."
        raise BadRequest("Vast takes no registry login that has a space in it", hint, scope="account")
    return " ".join(words)


def _state(found: _Instance) -> NodeState:
    if found.actual_status in ("exited", "stopped"):
        return "stopped" if found.intended_status == "stopped" or found.is_bid else "pending"
    if found.actual_status not in (None, "created", "loading", "rebooting", "running"):
        return "unknown"  # also `offline`: a host that has lost its network may still run the job
    if found.intended_status == "stopped":
        return "stopping" if found.actual_status == "running" else "stopped"
    return "running" if found.actual_status == "running" else "pending"


def _instance(found: _Instance) -> Instance:
    state, address = _state(found), (found.public_ipaddr or "").strip()
    mapped = found.ports.items() if isinstance(found.ports, dict) else ()
    ports = {int(name[:-4]): hosts[0].host_port for name, hosts in mapped if name.endswith("/tcp") and hosts}
    is_outbid = bool(found.is_bid) and state == "stopped"
    is_queued = state == "pending" and found.cur_state == "stopped" and not found.is_bid
    said = " ".join((found.status_msg or "").split())[:200]
    if is_outbid:
        reason = "Vast stopped it, as it does when it is outbid"
    elif is_queued:
        reason = "waiting for its host's cards, which another user has rented"
    elif state in ("pending", "running"):
        reason = said if state == "pending" else ""
    else:
        reason = f"Vast says that it is {found.actual_status if state == 'unknown' else state}"
    return Instance(
        id=str(found.id),
        name=found.label or "",
        state=state,
        reason=reason or None,
        is_queued=is_queued,
        is_preempted=is_outbid,
        failure=ProviderError(said) if state == "pending" and said.startswith("Error") else None,
        address=address if address and 22 in ports else None,
        ssh_port=ports.get(22, 22),
        endpoints={port: f"{address}:{outside}" for port, outside in ports.items()},
        region=found.geolocation,
        instance_type=market.instance_type(
            found.num_gpus or 0, found.gpu_name or "", found.cpu_cores_effective, found.cpu_ram
        ),
        use_spot=bool(found.is_bid),
        disk_size=round(found.disk_space or 0),
        created_at=found.start_date,
    )
