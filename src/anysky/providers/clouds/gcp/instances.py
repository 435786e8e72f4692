"""A group's Compute Engine instances, from their launch to the removal of all that was made for them."""

import asyncio
import contextlib
from dataclasses import replace
from datetime import datetime

from anysky.providers.clouds.gcp import failures, images, names
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Exists, Item, Missing
from anysky.providers.clouds.gcp.lots import Lot, MetadataEdit, all_done
from anysky.providers.contract import GroupSpec, Node, NodeState
from anysky.providers.errors import NotReady

_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), "pending"),
    "RUNNING": "running",
    **dict.fromkeys(("PENDING_STOP", "STOPPING", "SUSPENDING", "DEPROVISIONING"), "stopping"),
    # TERMINATED is stopped, not deleted.
    **dict.fromkeys(("TERMINATED", "STOPPED", "SUSPENDED"), "stopped"),
}
_OFF = ("stopping", "stopped", "gone")
_BY_ITSELF, _PREEMPTED = "compute.instances.guestTerminate", "compute.instances.preempted"
_TIME_IS_UP = ("compute.instances.deferredDelete", "compute.instances.deferredStop")
_MAINTENANCE = "compute.instances.terminateOnHostMaintenance"
_BY_GCP = (_PREEMPTED, *_TIME_IS_UP, _MAINTENANCE)
# What follows each of these causes without being one. A machine that is off still has its time run out.
_SEQUELS = {
    **dict.fromkeys((_PREEMPTED, *_TIME_IS_UP), ("delete", "stop", _BY_ITSELF)),
    _BY_ITSELF: _TIME_IS_UP,
}
# The operations that tell why a machine is off. After those with no cause, it was on.
_CAUSES = {
    _BY_ITSELF: "it powered itself off",
    _PREEMPTED: "GCP took the spot machine back",
    **dict.fromkeys(_TIME_IS_UP, "its run duration is over"),
    "compute.instances.hostError": "its host failed",
    _MAINTENANCE: "GCP stopped it to maintain its host",
    "stop": "it was stopped from outside",
    "suspend": "it was suspended from outside",
    "delete": "it was deleted from outside",
    **dict.fromkeys(("start", "resume", "compute.instances.automaticRestart")),
}


def as_node(instance: Item, internal: bool, rank: int, token: str | None = None) -> Node:
    status, card = instance.get("status", ""), (instance.get("networkInterfaces") or [{}])[0]
    state = _STATES.get(status, "unknown")
    public = next((each.get("natIP") for each in card.get("accessConfigs", [])), None)
    stopped_at = instance.get("lastStopTimestamp") if status in ("TERMINATED", "STOPPED") else None
    return Node(
        id=instance["name"],
        rank=rank,
        state=state,
        address=card.get("networkIP") if internal else public,
        internal_address=card.get("networkIP"),
        reason=f"GCP reports it as {status}" if state == "unknown" else None,
        since=seconds(stopped_at) if stopped_at else None,
        token=token,
    )


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def metadata_of(instance: Item) -> dict[str, str]:
    return {each["key"]: each.get("value", "") for each in instance.get("metadata", {}).get("items", [])}


class Instances(Lot):
    def __init__(self, project: Project, group: GroupSpec) -> None:
        super().__init__(project, group)
        self.compute = project.compute
        self.zone = project.zone(self.record.zone)
        self.first_names = [names.machine(group.name, rank) for rank in range(group.count)]
        self._policies = f"{project.path}/regions/{names.region_of(self.record.zone)}/resourcePolicies"

    async def create(self) -> list[Node]:
        await self.prepare()
        return await self._insert(self.first_names)

    async def create_replacement(self, rank: int, token: str) -> Node:
        (made,) = await self._insert([names.machine(self.group.name, rank, token)])
        return made

    async def delete_node(self, node_id: str) -> None:
        await self.compute.delete(self._path(node_id))

    async def nodes(self) -> list[Node]:
        listed = await self.listed()
        nodes = [self._node(each) for each in listed.values()]
        if absent := [name for name in self._expected() if name not in listed]:
            nodes += await self.account_for(absent)
        # Operations are forgotten in time, so a machine's end may be on record when its order is not.
        accounted = {node.id for node in nodes}
        doubted = [self.unlisted(name, "gone") for name in self.group.known_ids if name not in accounted]
        if doubted or any(node.state in _OFF and not node.failure for node in nodes):
            explained = await self._with_causes(nodes + doubted)
            nodes = [node for node in explained if node.id in accounted or node.reason]
        return sorted(nodes, key=lambda node: node.rank)

    async def delete(self) -> bool:
        # Asked first, so that a machine whose insert ends meanwhile is in the listing.
        is_settled = await self.has_no_open_order()
        there = await self.listed()
        removals = [
            self.compute.delete(self._path(name))
            for name in there
            if self._node(there[name]).state != "stopping"
        ]
        if not await all_done(*removals, self.firewall.remove()) or there or not is_settled:
            return False
        extras = [f"{self._policies}/{self.stem}"] * self.record.compact
        extras += [images.own_path(self.project, self.group.name)] * bool(self.record.cloned_from)
        return await all_done(*map(self.compute.remove, extras))

    async def switch(self, on: bool, head_only: bool = False) -> None:
        chosen = [
            each for each in (await self.listed()).values() if not (head_only and self._node(each).rank)
        ]
        await asyncio.gather(*map(self._start if on else self._stop, chosen))

    async def edit_metadata(self, edit: MetadataEdit) -> None:
        async def change(instance: Item) -> None:
            before = metadata_of(instance)
            if (after := before | edit(before)) != before:
                items = [{"key": key, "value": value} for key, value in after.items()]
                body = {"fingerprint": instance["metadata"]["fingerprint"], "items": items}
                operation = await self.compute.call(
                    "POST", f"{self._path(instance['name'])}/setMetadata", body
                )
                await self.project.finish(operation, "changing the machines' metadata")

        await asyncio.gather(*map(change, (await self.listed()).values()))

    async def listed(self) -> dict[str, Item]:
        found = await self.project.instances_in(self.record.zone).get(self.group.name)
        return {each["name"]: each for each in found if names.place_in(self.group.name, each["name"])}

    async def prepare(self) -> None:
        project, steps = self.project, [self.firewall.ensure(self.group.resources.ports)]
        if disk := self.record.cloned_from:
            await images.ensure_copy(project, self.group.name, disk, self.placed.request["labels"])
        if self.record.compact:
            policy = {"name": self.stem, "groupPlacementPolicy": {"collocation": "COLLOCATED"}}
            steps.append(project.ensure(self._policies, policy, "making the placement policy"))
        await asyncio.gather(*steps)

    async def has_no_open_order(self) -> bool:
        return all(each["status"] == "DONE" for each in (await self._orders(self._expected())).values())

    async def account_for(self, absent: list[str]) -> list[Node]:
        """Of machines that are not listed. One that was never ordered is left out."""
        orders = await self._orders(absent)

        async def fate(name: str, order: Item) -> Node:
            if order["status"] != "DONE":
                return self.unlisted(name, "pending")
            if failure := failures.of_order(order):
                return replace(self.unlisted(name, "gone"), failure=failure, reason=failure.message)
            return await self.confirmed(name)

        ordered = [(name, orders[key]) for name in absent if (key := self._request_id(name)) in orders]
        return list(await asyncio.gather(*(fate(*each) for each in ordered)))

    async def confirmed(self, name: str) -> Node:
        """It may have appeared since the listing."""
        found = await self.compute.find(self._path(name))
        return self._node(found) if found else self.unlisted(name, "gone")

    def unlisted(self, name: str, state: NodeState) -> Node:
        return replace(self._node({"name": name}), state=state, reason=None)

    def _node(self, instance: Item) -> Node:
        place = names.place_in(self.group.name, instance["name"])
        assert place is not None
        return as_node(instance, self.record.internal, *place)

    def _expected(self) -> list[str]:
        return list(self.group.known_ids or self.first_names)

    def _path(self, name: str) -> str:
        return f"{self.zone}/instances/{name}"

    def _request_id(self, name: str) -> str:
        return names.request_id(self.group.name, self._node({"name": name}).token or "")

    async def _insert(self, wanted: list[str]) -> list[Node]:
        count = str(len(wanted))
        body = {
            "count": count,
            "minCount": count,
            "perInstanceProperties": {name: {} for name in wanted},
            "instanceProperties": self.placed.request,
        }
        with contextlib.suppress(Exists):
            path = f"{self.zone}/instances/bulkInsert"
            await self.compute.call("POST", path, body, requestId=self._request_id(wanted[0]))
        return [self.unlisted(name, "pending") for name in wanted]

    async def _orders(self, machines: list[str]) -> dict[str, Item]:
        wanted = "|".join(sorted(set(map(self._request_id, machines))))
        found = await self.compute.listed(
            f"{self.zone}/operations", filter=f"clientOperationId eq '{wanted}'"
        )
        # The first counts, should a repeat have been taken for a new order and refused.
        found.sort(key=lambda each: seconds(each["insertTime"]), reverse=True)
        return {each["clientOperationId"]: each for each in found}

    async def _with_causes(self, nodes: list[Node]) -> list[Node]:
        pattern = names.machines_filter(self.group.name)
        found = await self.compute.listed(f"{self.zone}/operations", filter=f"targetLink eq '{pattern}'")
        latest: dict[str, Item] = {}
        for each in sorted(found, key=lambda each: seconds(each["insertTime"])):
            name, kind = names.last(each["targetLink"]), each.get("operationType")
            is_sequel = kind in _SEQUELS.get(latest.get(name, {}).get("operationType", ""), ())
            if (
                "/instances/" in each["targetLink"]
                and kind in _CAUSES
                and not is_sequel
                and (kind == "start" or "error" not in each)
            ):
                latest[name] = each
        return [self._explained(node, latest.get(node.id)) for node in nodes]

    def _explained(self, node: Node, operation: Item | None) -> Node:
        if operation is None or node.failure or node.state not in _OFF:
            return node
        kind = operation["operationType"]
        if kind == "start" and node.state == "stopped":
            failure = failures.of_operation(operation)
            is_starting = operation["status"] != "DONE"
            return replace(node, state="pending") if is_starting else replace(node, failure=failure)
        accounts = self.placed.request.get("serviceAccounts", [])
        deleted_itself = kind == "delete" and any(each["email"] == operation.get("user") for each in accounts)
        kind = _BY_ITSELF if deleted_itself else kind
        return replace(
            node,
            reason=_CAUSES[kind],
            since=seconds(operation.get("endTime") or operation["insertTime"])
            if node.state == "gone"
            else node.since,
            powered_itself_off=kind == _BY_ITSELF,
            is_preempted=kind in _BY_GCP,
        )

    async def _start(self, instance: Item) -> None:
        state = self._node(instance).state
        if state == "stopping":
            raise NotReady("the machines are still stopping")
        if state == "stopped":
            verb = "resume" if instance["status"] == "SUSPENDED" else "start"
            operation = await self.compute.call("POST", f"{self._path(instance['name'])}/{verb}")
            # A lack of capacity shows within seconds. The boot takes longer, and `nodes` follows it.
            with contextlib.suppress(NotReady):
                await self.project.finish(operation, "starting the machines")

    async def _stop(self, instance: Item) -> None:
        if self._node(instance).state not in ("stopping", "stopped"):
            with contextlib.suppress(Missing):
                await self.compute.call(
                    "POST", f"{self._path(instance['name'])}/stop", discardLocalSsd="true"
                )
