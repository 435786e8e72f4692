"""A group's own security group: SSH and the task's ports from outside, and everything between its nodes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from anysky.providers.clouds.aws import failures
from anysky.providers.clouds.aws.api import Item, Region, tagging
from anysky.providers.clouds.aws.placement import Placed
from anysky.providers.errors import BadRequest, UnknownOutcome
from anysky.spec.ports import port_range

# How long to go on when EC2 does not yet know of something that it has just made.
_PAUSES = (0.5, 1, 2, 4)
_TOO_NEW = ("InvalidGroup.NotFound", "InvalidPlacementGroup.Unknown")


async def patiently(call: Callable[[], Awaitable[Item | None]]) -> Item | None:
    for pause in _PAUSES:
        try:
            return await call()
        except BadRequest as error:
            if failures.code_of(error) not in _TOO_NEW:
                raise
        await asyncio.sleep(pause)
    return await call()


class Firewall:
    def __init__(self, region: Region, name: str, placed: Placed) -> None:
        self._region = region
        self._name = name
        self._placed = placed

    async def ensure(self, ports: Sequence[str]) -> str:
        if self._placed.given_firewall:
            return self._placed.given_firewall
        group_id = await self._create()
        itself = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group_id}]}
        await self._allow(group_id, [itself, *map(_from_anywhere, self._wanted(ports))])
        interfaces = self._placed.request["NetworkInterfaces"]
        if any("InterfaceType" in interface for interface in interfaces):
            # EFA's traffic is not IP, so the default rule for leaving does not cover it.
            await self._allow(group_id, [itself], "AuthorizeSecurityGroupEgress")
        return group_id

    async def open(self, ports: Sequence[str]) -> None:
        for group_id in [] if self._placed.given_firewall else await self._find():
            await self._allow(group_id, list(map(_from_anywhere, self._wanted(ports))))

    async def admit(self, addresses: Sequence[str]) -> None:
        """Only these rules name an address and all protocols."""
        if self._placed.given_firewall:
            return
        wanted, where = {f"{address}/32" for address in addresses}, {"group-name": [self._name]}
        groups = await self._region.find("DescribeSecurityGroups", "SecurityGroups", where)
        if not groups:
            raise UnknownOutcome(f"the security group {self._name} is not listed yet")
        group_id = groups[0]["GroupId"]
        rules = [rule for rule in groups[0].get("IpPermissions", []) if rule["IpProtocol"] == "-1"]
        present = {span["CidrIp"] for rule in rules for span in rule.get("IpRanges", [])}
        await self._allow(group_id, list(map(_all_from, sorted(wanted - present))))
        for stale in sorted(present - wanted):
            await self._region.call_unless(
                ["InvalidPermission.NotFound"],
                "RevokeSecurityGroupIngress",
                GroupId=group_id,
                IpPermissions=[_all_from(stale)],
            )

    async def remove(self) -> bool:
        """False while a terminated instance's interface still holds it."""
        for group_id in [] if self._placed.given_firewall else await self._find():
            try:
                await self._region.call_unless(
                    ["InvalidGroup.NotFound"], "DeleteSecurityGroup", GroupId=group_id
                )
            except BadRequest as error:
                if failures.code_of(error) == "DependencyViolation":
                    return False
                raise
        self._region.just_made.pop(self._name, None)
        return True

    def _wanted(self, ports: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(ports if self._placed.ssm else ("22", *ports)))

    async def _create(self) -> str:
        made = await self._region.call_unless(
            ["InvalidGroup.Duplicate"],
            "CreateSecurityGroup",
            GroupName=self._name,
            Description="One anysky cluster",
            VpcId=self._placed.vpc,
            TagSpecifications=tagging(self._placed.tags, "security-group"),
        )
        if made and "GroupId" in made:
            self._region.just_made[self._name] = made["GroupId"]
        if found := await self._find():
            return found[0]
        raise UnknownOutcome(f"the security group {self._name} is not listed yet")

    async def _find(self) -> list[str]:
        if self._name in self._region.just_made:
            return [self._region.just_made[self._name]]
        where = {"group-name": [self._name]}
        found = await self._region.find("DescribeSecurityGroups", "SecurityGroups", where)
        return [group["GroupId"] for group in found]

    async def _allow(
        self, group_id: str, rules: list[Item], operation: str = "AuthorizeSecurityGroupIngress"
    ) -> None:
        def send(some: list[Item]) -> Callable[[], Awaitable[Item | None]]:
            known = ["InvalidPermission.Duplicate"]
            return lambda: self._region.call_unless(known, operation, GroupId=group_id, IpPermissions=some)

        # One rule that is there already makes EC2 refuse them all.
        if rules and await patiently(send(rules)) is None and len(rules) > 1:
            for rule in rules:
                await patiently(send([rule]))


def _from_anywhere(ports: str) -> Item:
    first, last = port_range(ports)
    span = {"FromPort": first, "ToPort": last}
    return {"IpProtocol": "tcp", **span, "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}


def _all_from(block: str) -> Item:
    return {"IpProtocol": "-1", "IpRanges": [{"CidrIp": block}]}
