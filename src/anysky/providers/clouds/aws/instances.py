"""A group's instances, from their launch to the removal of all that was made for them."""

import asyncio
import re
from dataclasses import replace
from datetime import datetime

from anysky.providers.clouds.aws import clones, failures
from anysky.providers.clouds.aws.api import GROUP_TAG, Connection, Item, tagging, tags_of
from anysky.providers.clouds.aws.firewall import Firewall, patiently
from anysky.providers.clouds.aws.placement import placed, resource_name
from anysky.providers.contract import GroupSpec, Node, NodeState
from anysky.providers.errors import BadRequest, NotReady, UnknownOutcome

_STATES: dict[str, NodeState] = {
    "pending": "pending",
    "running": "running",
    "stopping": "stopping",
    "shutting-down": "stopping",
    "stopped": "stopped",
    "terminated": "gone",
}
_POWERED_OFF = "Client.InstanceInitiatedShutdown"
_PREEMPTED = "Server.SpotInstanceTermination"
_LEAVING = {"stopping": "shut down", "stopped": "stopped", "gone": "deleted"}
# Of an instance that replaces a lost one.
_RANK_TAG, _TOKEN_TAG = "anysky-rank", "anysky-token"


def as_node(instance: Item, internal: bool, rank: int | None = None) -> Node:
    status = instance.get("State", {}).get("Name")
    state = _STATES.get(status, "unknown")
    private = instance.get("PrivateIpAddress")
    reason, tags = instance.get("StateReason", {}), tags_of(instance)
    code = reason.get("Code") if state in _LEAVING else None
    if rank is None:
        rank = (
            int(tags[_RANK_TAG]) if tags.get(_RANK_TAG, "").isdecimal() else instance.get("AmiLaunchIndex", 0)
        )
    return Node(
        id=instance["InstanceId"],
        rank=rank,
        state=state,
        address=private if internal else instance.get("PublicIpAddress"),
        internal_address=private,
        reason=f"AWS reports it as {status}" if state == "unknown" else _cause(state, reason),
        since=_time_in(instance.get("StateTransitionReason", "")) if state in ("stopped", "gone") else None,
        powered_itself_off=code == _POWERED_OFF,
        is_preempted=code == _PREEMPTED,
        token=tags.get(_TOKEN_TAG),
    )


def _time_in(reason: str) -> float | None:
    """As in `User initiated (2026-06-06 09:01:02 GMT)`. Not every reason has one."""
    found = re.search(r"\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)", reason)
    return datetime.fromisoformat(f"{found[1]}Z").timestamp() if found else None


def _cause(state: NodeState, reason: Item) -> str | None:
    if state not in _LEAVING or not reason.get("Code"):
        return None
    known = {
        _POWERED_OFF: "it powered itself off",
        _PREEMPTED: "AWS took the spot instance back",
        "Client.UserInitiatedShutdown": f"it was {_LEAVING[state]} from outside",
    }
    return known.get(reason["Code"]) or str(reason.get("Message") or reason["Code"])


class Instances:
    def __init__(self, connection: Connection, group: GroupSpec) -> None:
        self._group = group
        self._name = resource_name(group)
        self.placed = placed(group)
        self.region = connection.region(self.placed.region)
        self.firewall = Firewall(self.region, self._name, self.placed)

    async def create(self) -> list[Node]:
        request = await self._prepare()
        try:
            reply = await patiently(lambda: self.region.call("RunInstances", **request))
        except BadRequest as error:
            if not failures.code_of(error).startswith("Idempotent"):
                raise
            # The token has been used, so there are machines, or there were.
            if nodes := await self.nodes():
                return nodes
            raise UnknownOutcome(error.message) from error
        made = (reply or {}).get("Instances", [])
        if len(made) != self._group.count:
            raise failures.unanswered("RunInstances", f"the reply lists {len(made)} instances")
        return [as_node(instance, self.placed.internal) for instance in made]

    async def create_replacement(self, rank: int, token: str) -> Node:
        tags = self.placed.tags | {_RANK_TAG: str(rank), _TOKEN_TAG: token}
        request: Item = await self._prepare()
        request |= {"ClientToken": token, "MinCount": 1, "MaxCount": 1}
        request["TagSpecifications"] = tagging(tags, "instance", "volume", "network-interface")
        made = (await self.region.call("RunInstances", **request)).get("Instances", [])
        if len(made) != 1:
            raise failures.unanswered("RunInstances", f"the reply lists {len(made)} instances")
        return replace(as_node(made[0], self.placed.internal, rank), token=token)

    async def terminate(self, ids: list[str]) -> None:
        await self.region.call_unless(["InvalidInstanceID.NotFound"], "TerminateInstances", InstanceIds=ids)

    async def nodes(self) -> list[Node]:
        """Known ids count too, so that a tag removed by hand cannot make a machine look deleted."""
        name = self._group.name
        tagged = [
            each for each in await self.region.by_group.get(name) if tags_of(each).get(GROUP_TAG) == name
        ]
        found = {each["InstanceId"]: each for each in tagged}
        missing = [each for each in self._group.known_ids if each not in found]
        for listing in await asyncio.gather(*map(self.region.by_id.get, missing)):
            found |= {each["InstanceId"]: each for each in listing if each["InstanceId"] in missing}
        return sorted((as_node(each, self.placed.internal) for each in found.values()), key=lambda n: n.rank)

    async def switch(self, operation: str, head_only: bool = False) -> None:
        """Also those listed as switched already: a listing may be stale, and a repeat is harmless."""
        nodes = [
            node for node in await self.nodes() if node.state != "gone" and not (head_only and node.rank)
        ]
        if not nodes:
            return
        ids = [node.id for node in nodes]
        if await self.region.call_unless(["IncorrectInstanceState"], operation, InstanceIds=ids) is None:
            raise NotReady("the machines are still starting or stopping")

    async def set_shutdown_behaviour(self, behaviour: str) -> None:
        nodes = await self.nodes()
        if len(nodes) < len(self._group.known_ids):
            raise UnknownOutcome("AWS does not list all of the machines")
        setting: Item = {"Attribute": "instanceInitiatedShutdownBehavior", "Value": behaviour}
        for node in nodes:
            if node.state != "gone":
                await self.region.call("ModifyInstanceAttribute", InstanceId=node.id, **setting)

    async def delete(self) -> bool:
        nodes = await self.nodes()
        living = [node.id for node in nodes if node.state != "gone"]
        unlisted = set(self._group.known_ids) - {node.id for node in nodes}
        # One id that EC2 does not know makes it refuse the whole call.
        for ids in filter(None, [living, *([each] for each in sorted(unlisted))]):
            await self.terminate(ids)
        if living:
            return False
        has_no_image = not self.placed.cloned_from or await clones.remove(self.region, self._group.name)
        return all([has_no_image, await self.firewall.remove(), await self._remove_placement_group()])

    async def _prepare(self) -> Item:
        request, tags = dict(self.placed.request), self.placed.tags
        if self.placed.cloned_from:
            request["ImageId"] = await clones.ensure(self.region, self.placed.cloned_from, self._name, tags)
        groups = [await self.firewall.ensure(self._group.resources.ports)]
        request["NetworkInterfaces"] = [{**each, "Groups": groups} for each in request["NetworkInterfaces"]]
        if self.placed.packed:
            await self.region.call_unless(
                ["InvalidPlacementGroup.Duplicate"],
                "CreatePlacementGroup",
                GroupName=self._name,
                Strategy="cluster",
                TagSpecifications=tagging(tags, "placement-group"),
            )
        return request

    async def _remove_placement_group(self) -> bool:
        try:
            if self.placed.packed:
                unknown = ["InvalidPlacementGroup.Unknown"]
                await self.region.call_unless(unknown, "DeletePlacementGroup", GroupName=self._name)
        except BadRequest as error:
            if failures.code_of(error) == "InvalidPlacementGroup.InUse":
                return False
            raise
        return True
