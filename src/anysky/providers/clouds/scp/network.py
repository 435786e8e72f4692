"""The subnet that a group stands in, its security group and its public addresses."""

from typing import Any

from msgspec import Struct

from anysky.providers.clouds.scp.calls import by_marker, by_number
from anysky.providers.contract import Placement
from anysky.providers.errors import BadRequest, NotReady
from anysky.providers.rest.api import Api, Conflict, segment
from anysky.spec.ports import port_ranges

_ANYONE = {"remote_ip_prefix": "0.0.0.0/0"}


class _Part(Struct):
    """A subnet, or a gateway to the internet."""

    id: str
    name: str
    state: str
    type: str
    vpc_id: str


class Address(Struct):
    id: str
    ip_address: str
    state: str
    description: str | None = None  # its machine's name


class _Described(Struct):
    id: str
    name: str = ""
    description: str | None = None


async def choose_subnet(vpc: Api, named: str | None) -> Placement:
    gateways = {
        each.vpc_id: each.type
        for each in await by_marker(vpc, "internet-gateways", _Part)
        if each.state == "ACTIVE"
    }
    for subnet in sorted(await by_marker(vpc, "subnets", _Part), key=lambda each: each.name):
        is_usable = (subnet.type, subnet.state) == ("GENERAL", "ACTIVE") and subnet.vpc_id in gateways
        if is_usable and named in (None, subnet.id, subnet.name):
            return {"subnet": subnet.id, "gateway": gateways[subnet.vpc_id]}
    raise BadRequest(
        f"there is no subnet{f' {named}' * bool(named)} whose VPC has an internet gateway",
        "Make one in SCP's console, and let port 22 in and all traffic out through the gateway's firewall.",
        scope="region",
    )


async def addresses(vpc: Api) -> list[Address]:
    return [each for each in await by_marker(vpc, "publicips", Address) if each.state != "DELETED"]


async def reserve_addresses(vpc: Api, names: list[str], gateway: str) -> dict[str, str]:
    held = {each.description: each.id for each in await addresses(vpc)}
    for name in names:
        if name not in held:
            made = await vpc.post(
                "/v1/publicips", dict[str, Address], json={"type": gateway, "description": name}
            )
            held[name] = next(iter(made.values())).id
    return {name: held[name] for name in names}


async def release_address(vpc: Api, id: str) -> None:
    if any(each.id == id and each.state == "ATTACHED" for each in await addresses(vpc)):
        raise NotReady("its address is still attached")
    await vpc.delete(f"/v1/publicips/{segment(id)}")


async def find_firewalls(api: Api, name: str) -> list[str]:
    return [
        each.id
        for each in await by_number(api, "security-groups", _Described, name=name)
        if each.name == name
    ]


async def create_firewall(api: Api, name: str) -> str:
    made = await api.post("/v1/security-groups", dict[str, _Described], json={"name": name})
    return next(iter(made.values())).id


async def delete_firewall(api: Api, id: str) -> None:
    for rule in await by_number(api, "security-group-rules", _Described, security_group_id=id):
        await api.delete(f"/v1/security-group-rules/{segment(rule.id)}")
    try:
        await api.delete(f"/v1/security-groups/{segment(id)}")
    except Conflict as error:
        raise NotReady(error.message) from None


async def add_missing_rules(api: Api, id: str, ports: tuple[str, ...]) -> None:
    wanted: dict[str, dict[str, Any]] = {}
    for protocol in ("tcp", "udp"):
        wanted[f"{protocol} out"] = _rule("egress", protocol, 1, 65535) | _ANYONE
        wanted[f"{protocol} peers"] = _rule("ingress", protocol, 1, 65535) | {"remote_group_id": id}
    for first, last in [(22, 22), *port_ranges(ports)]:
        wanted[f"ports {first}-{last}"] = _rule("ingress", "tcp", first, last) | _ANYONE
    present = {
        each.description
        for each in await by_number(api, "security-group-rules", _Described, security_group_id=id)
    }
    for name, rule in wanted.items():
        if name not in present:
            await api.send(
                "POST",
                "/v1/security-group-rules",
                json={"security_group_id": id, "description": name, **rule},
            )


def _rule(direction: str, protocol: str, first: int, last: int) -> dict[str, Any]:
    return {
        "direction": direction,
        "ethertype": "IPv4",
        "protocol": protocol,
        "port_range_min": first,
        "port_range_max": last,
    }
