"""IBM's listings and errors, and the network that a group's machines stand in."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from yarl import URL

from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NoCapacity,
    NotReached,
    NotReady,
    ProviderError,
    QuotaExceeded,
)
from anysky.providers.rest.api import Api, Conflict, NotFound, segment
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.wire import Reply
from anysky.spec.ports import port_ranges

T = TypeVar("T")

_SHARED = "anysky"  # the name of the VPC, which costs nothing and is kept
_SUBNET_ADDRESSES = 4096
_ANYONE = {"cidr_block": "0.0.0.0/0"}


class NameTaken(BadRequest):
    pass


class Named(Struct):
    id: str = ""
    name: str = ""


class Thing(Struct):
    """Any of what a network is made of."""

    id: str
    name: str
    status: str | None = None
    lifecycle_state: str | None = None
    address: str | None = None
    target: Named | None = None
    rules: list[dict[str, Any]] = []

    def require_ready(self) -> None:
        state = self.status or self.lifecycle_state
        if state == "failed":
            raise BadRequest(f"IBM failed to make {self.name}", "Delete it in IBM's console.", scope="offer")
        if state not in ("available", "stable", None):
            raise NotReady(f"IBM is setting up the network ({self.name} is {state})")


async def listed(api: Api, kind: str, shape: type[T], query: dict[str, str] | None = None) -> list[T]:
    async def read(start: str) -> tuple[list[T], str | None]:
        reply = await api.send(
            "GET", f"/{kind}", query={**(query or {}), "limit": 100, "start": start or None}
        )
        try:
            items = msgspec.convert(reply.at(kind), list[shape])  # type: ignore[valid-type]
        except msgspec.ValidationError:
            raise NotReached(f"IBM sent a list of {kind} that anysky cannot read") from None
        link = reply.at("next", "href")
        return items, URL(str(link)).query.get("start", str(link)) if link else None

    return await all_pages(read, "")


def refusal(reply: Reply) -> ProviderError | None:
    code, said = str(reply.at("errors", 0, "code")), reply.at("errors", 0, "message")
    if not 400 <= reply.status < 500 or not isinstance(said, str) or reply.status in (401, 408, 429):
        return None
    if "quota" in code:
        return QuotaExceeded(said, scope="region")
    if "capacity" in code and "volume" not in code:
        return NoCapacity(said)
    if code in ("validation_unique_failed", "volume_name_duplicate"):  # a disk has its machine's name
        return NameTaken(said)
    if reply.status == 403:
        return CredentialsError(f"IBM refused the call: {said}", "The key needs the Editor role for VPC.")
    # What is refused may be a disk, an image or a network that another zone or region has.
    return {404: NotFound, 409: Conflict}.get(reply.status, BadRequest)(said, scope="offer")


class Network:
    """Each method finds what it makes by name first, so it is safe to repeat."""

    def __init__(self, api: Api, owner: dict[str, Any]) -> None:
        self._api = api
        self._owner = owner  # the resource group, as part of a request

    async def firewall(self, name: str) -> str:
        """A new security group lets nothing in or out."""
        vpc = await self._vpc()
        return (await self._make("security_groups", name, {"vpc": {"id": vpc.id}})).id

    async def add_missing_rules(self, firewall: str, ports: tuple[str, ...]) -> None:
        path = f"/security_groups/{segment(firewall)}"
        present = (await self._api.get(path, Thing)).rules
        every = {"protocol": "icmp_tcp_udp"}
        wanted: dict[str, dict[str, Any]] = {
            "out": {"direction": "outbound", **every, "remote": _ANYONE},
            "peers": {"direction": "inbound", **every, "remote": {"id": firewall}},
        }
        for first, last in [(22, 22), *port_ranges(ports)]:
            span = {"protocol": "tcp", "port_min": first, "port_max": last}
            wanted[f"ports-{first}-{last}"] = {"direction": "inbound", **span, "remote": _ANYONE}
        for name, rule in wanted.items():
            if not any(each.get("name") == name for each in present):
                await self._api.post(f"{path}/rules", Named, json={"name": name, **rule})

    async def drop_references(self, firewall: str) -> None:
        """A group cannot be deleted while a rule names it."""
        path = f"/security_groups/{segment(firewall)}"
        for rule in (await self._api.get(path, Thing)).rules:
            if rule.get("remote", {}).get("id") == firewall:
                await self._api.delete(f"{path}/rules/{segment(rule.get('id'))}")

    async def interfaces(self, names: list[str], zone: str, firewall: str) -> dict[str, str]:
        """Each has its public address before its machine exists, so that a launch is one call."""
        where = {"subnet": {"id": (await self._subnet(zone)).id}, "security_groups": [{"id": firewall}]}
        made = await self._named("virtual_network_interfaces")
        for name in names:
            if name not in made:
                made[name] = await self._make(
                    "virtual_network_interfaces", name, {**where, "auto_delete": False}
                )
        addresses = await self._named("floating_ips")
        for name in names:
            made[name].require_ready()
            if name not in addresses:
                await self._make("floating_ips", name, {"target": {"id": made[name].id}})
        return {name: made[name].id for name in names}

    async def _vpc(self) -> Thing:
        vpc = (await self._named("vpcs")).get(_SHARED) or await self._make("vpcs", _SHARED, {})
        vpc.require_ready()
        return vpc

    async def _subnet(self, zone: str) -> Thing:
        vpc, name = await self._vpc(), f"{_SHARED}-{zone}"
        asked = {"vpc": {"id": vpc.id}, "zone": {"name": zone}, "total_ipv4_address_count": _SUBNET_ADDRESSES}
        found = await self._named("subnets", {"vpc.id": vpc.id})
        subnet = found.get(name) or await self._make("subnets", name, asked)
        subnet.require_ready()
        return subnet

    async def _named(self, kind: str, query: dict[str, str] | None = None) -> dict[str, Thing]:
        return {each.name: each for each in await listed(self._api, kind, Thing, query)}

    async def _make(self, kind: str, name: str, fields: dict[str, Any]) -> Thing:
        try:
            return await self._api.post(f"/{kind}", Thing, json={"name": name, **fields, **self._owner})
        except (NameTaken, Conflict) as error:  # another launch was quicker
            raise NotReady(error.message) from None
