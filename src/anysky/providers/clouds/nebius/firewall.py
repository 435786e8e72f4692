"""A cluster's security group. It denies all that no rule allows, outgoing traffic too."""

from typing import Any

from anysky.providers.clouds.nebius.gateway import Resource, listed, make, remove
from anysky.providers.errors import BadRequest
from anysky.providers.rest.api import Api
from anysky.spec.ports import port_ranges

GROUPS = "/vpc/v1/security-groups"
_RULES = "/vpc/v1/security-rules"
_PORTS_A_RULE = 8
_MOST_PORTS = 128


def open_ports(ports: tuple[str, ...]) -> list[int]:
    numbers = {port for first, last in port_ranges(ports) for port in range(first, last + 1)}
    if len(numbers) > _MOST_PORTS:
        raise BadRequest(
            f"Nebius's rules take no ranges, so anysky opens at most {_MOST_PORTS} ports, not {len(numbers)}",
            "Ask for fewer, or name a group of your own in `nebius.security_group_name`.",
            scope="account",
        )
    return sorted({22, *numbers})


async def add_missing_rules(api: Api, group_id: str, ports: tuple[str, ...]) -> None:
    rules = await listed(api, _RULES, Resource, parentId=group_id)
    names = {each.metadata.name for each in rules}
    opened = {port for each in rules for port in each.spec.get("ingress", {}).get("destinationPorts", ())}
    missing = [port for port in open_ports(ports) if port not in opened]
    anyone = ["0.0.0.0/0"]
    wanted: dict[str, dict[str, Any]] = {
        "out": {"protocol": "ANY", "egress": {"destinationCidrs": anyone}},
        "peers": {"protocol": "ANY", "ingress": {"sourceSecurityGroupId": group_id}},
    }
    for start in range(0, len(missing), _PORTS_A_RULE):
        some = missing[start : start + _PORTS_A_RULE]
        wanted[f"from-{some[0]}"] = {
            "protocol": "TCP",
            "ingress": {"sourceCidrs": anyone, "destinationPorts": some},
        }
    for name, rule in wanted.items():
        if name not in names:
            await make(api, _RULES, {"parentId": group_id, "name": name}, {"access": "ALLOW", **rule})


async def delete_group(api: Api, group_id: str) -> None:
    for rule in await listed(api, _RULES, Resource, parentId=group_id):
        await remove(api, _RULES, rule.metadata.id)
    await remove(api, GROUPS, group_id)
