"""The network that a region's clusters share, and each cluster's own security group in it."""

import asyncio
import hashlib
import time
from typing import Any

from anysky.providers.clouds.oci.api import Camel, every
from anysky.providers.errors import BadRequest, NotReady
from anysky.providers.rest.api import Api, NotFound, segment

_NAME = "anysky"
_ADDRESSES = "10.147.0.0/16"
_ANYWHERE = "0.0.0.0/0"
_TCP = "6"
_PEER = "anysky peer"
_RULES_A_CALL = 25
_PAUSES = (0.5, 1, 2, 3, 4)


class Thing(Camel):
    id: str
    lifecycle_state: str
    vcn_id: str = ""
    default_route_table_id: str = ""
    availability_domain: str | None = None
    prohibit_public_ip_on_vnic: bool | None = None


class _Rule(Camel):
    id: str
    description: str | None = None


class Network:
    def __init__(self, api: Api, compartment: str) -> None:
        self._api = api
        self._compartment = compartment

    async def given_subnet(self, subnet: str | None, vcn: str | None, zone: str) -> Thing:
        try:
            if subnet:
                found = [await self._api.get(f"/subnets/{segment(subnet)}", Thing)]
            else:
                found = await every(self._api, "/subnets", Thing, compartmentId=self._compartment, vcnId=vcn)
        except NotFound:
            hint = "Give `vcn_subnet` under its own region in `oci.region_configs`."
            raise BadRequest(f"there is no subnet {subnet} here", hint, scope="region") from None
        here = [each for each in found if each.availability_domain in (None, zone)]
        if not here:
            raise BadRequest(f"the config's network has no subnet in {zone}", scope="zone")
        return min(here, key=lambda each: bool(each.prohibit_public_ip_on_vnic))

    async def shared_subnet(self) -> Thing:
        """It costs nothing and is kept. The subnet comes last, so all else is there if it is."""
        if await self.named("/subnets", _NAME):
            return await self._available("/subnets", _NAME)
        vcn = await self.ensure("/vcns", _NAME, cidrBlocks=[_ADDRESSES])
        gateway = await self.ensure("/internetGateways", _NAME, vcnId=vcn.id, isEnabled=True)
        routes = {"routeRules": [{"destination": _ANYWHERE, "networkEntityId": gateway.id}]}
        await self._api.send("PUT", f"/routeTables/{segment(vcn.default_route_table_id)}", json=routes)
        return await self.ensure("/subnets", _NAME, vcnId=vcn.id, cidrBlock=_ADDRESSES)

    async def named(self, path: str, name: str, **more: str) -> list[Thing]:
        found = await every(self._api, path, Thing, compartmentId=self._compartment, displayName=name, **more)
        return sorted(
            (each for each in found if each.lifecycle_state != "TERMINATED"), key=lambda each: each.id
        )

    async def ensure(self, path: str, name: str, **fields: Any) -> Thing:
        within = {"vcnId": fields["vcnId"]} if "vcnId" in fields else {}
        if not await self.named(path, name, **within):
            body = {"compartmentId": self._compartment, "displayName": name, **fields}
            # With the hour, since Oracle refuses for a day the token of something that has been deleted.
            token = hashlib.sha256(repr((path, body, time.time() // 3600)).encode()).hexdigest()
            await self._api.post(path, Thing, json=body, headers={"opc-retry-token": token})
        return await self._available(path, name, **within)

    async def open(self, firewall: str, ports: list[tuple[int, int]]) -> None:
        wanted: dict[str, dict[str, Any]] = {
            "anysky members": _from(firewall, "NETWORK_SECURITY_GROUP"),
            "anysky out": {"direction": "EGRESS", "protocol": "all", "destination": _ANYWHERE},
        }
        for first, last in [(22, 22), *ports]:
            span = {"protocol": _TCP, "tcpOptions": {"destinationPortRange": {"min": first, "max": last}}}
            wanted[f"anysky ports {first}-{last}"] = _from(_ANYWHERE) | span
        await self._add_missing(firewall, wanted)

    async def admit(self, firewall: str, addresses: list[str]) -> None:
        wanted = {f"{_PEER} {address}": _from(f"{address}/32") for address in addresses}
        rules = await self._add_missing(firewall, wanted)
        stale = [
            r.id for r in rules if (r.description or "").startswith(_PEER) and r.description not in wanted
        ]
        await self._in_parts(firewall, "removeSecurityRules", "securityRuleIds", stale)

    async def _add_missing(self, firewall: str, wanted: dict[str, dict[str, Any]]) -> list[_Rule]:
        rules = await every(self._api, f"/networkSecurityGroups/{segment(firewall)}/securityRules", _Rule)
        there = {each.description for each in rules}
        missing = [{**rule, "description": name} for name, rule in wanted.items() if name not in there]
        await self._in_parts(firewall, "addSecurityRules", "securityRules", missing)
        return rules

    async def _in_parts(self, firewall: str, action: str, field: str, items: list[Any]) -> None:
        path = f"/networkSecurityGroups/{segment(firewall)}/actions/{action}"
        for start in range(0, len(items), _RULES_A_CALL):
            await self._api.send("POST", path, json={field: items[start : start + _RULES_A_CALL]})

    async def _available(self, path: str, name: str, **within: str) -> Thing:
        for pause in _PAUSES:
            found = await self.named(path, name, **within)
            if found and found[0].lifecycle_state == "AVAILABLE":
                return found[0]
            await asyncio.sleep(pause / self._api.pace.haste)
        raise NotReady(f"Oracle is still making {name} in {path[1:]}")


def _from(source: str, kind: str = "CIDR_BLOCK") -> dict[str, Any]:
    return {"direction": "INGRESS", "protocol": "all", "source": source, "sourceType": kind}
