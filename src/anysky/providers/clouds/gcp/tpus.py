"""A group's TPU slices. GCP calls a slice a node; each of its hosts is a node to us."""

import contextlib
from dataclasses import replace
from typing import Any

from anysky.providers.clouds.gcp import failures, hardware, names, power_button
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Exists, Item
from anysky.providers.clouds.gcp.lots import Lot, MetadataEdit, all_done
from anysky.providers.contract import GroupSpec, Node, NodeState
from anysky.providers.errors import BadRequest, NoCapacity, NotReady, ProviderError

_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("CREATING", "STARTING"), "pending"),
    "READY": "running",
    **dict.fromkeys(("STOPPING", "DELETING"), "stopping"),
    "STOPPED": "stopped",
    # These stay listed until they are deleted, but never run again.
    **dict.fromkeys(("PREEMPTED", "TERMINATED"), "gone"),
}
_TAKEN_BACK = {"PREEMPTED": "GCP took the spot TPU back", "TERMINATED": "GCP ended the TPU"}
IN_THE_QUEUE = ("CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES")


def hosts_of(name: str, number: int, hosts: int, state: NodeState, **fields: Any) -> list[Node]:
    return [
        Node(id=f"{name}-w{host}", rank=number * hosts + host, state=state, **fields) for host in range(hosts)
    ]


def as_nodes(found: Item, number: int, internal: bool) -> list[Node]:
    status, endpoints = found.get("state", ""), found.get("networkEndpoints", [])
    state, hosts = _STATES.get(status, "unknown"), hardware.tpu_hosts(found.get("acceleratorType", ""))
    by_itself = state in ("stopping", "stopped") and found.get("description") == power_button.BY_ITSELF
    reason = "it powered itself off" if by_itself else _TAKEN_BACK.get(status)
    nodes = hosts_of(
        names.last(found["name"]),
        number,
        hosts,
        state,
        reason=f"GCP reports it as {status}" if state == "unknown" else reason,
        powered_itself_off=by_itself,
        is_preempted=status in _TAKEN_BACK,
    )
    if state != "running":
        return nodes
    if len(endpoints) != hosts:
        failure = BadRequest(f"the TPU has {len(endpoints)} hosts, where anysky expects {hosts}")
        return [replace(node, state="unknown", reason=failure.message, failure=failure) for node in nodes]
    return [
        replace(
            node,
            address=each.get("ipAddress") if internal else each.get("accessConfig", {}).get("externalIp"),
            internal_address=each.get("ipAddress"),
        )
        for node, each in zip(nodes, endpoints, strict=True)
    ]


class Tpu(Lot):
    """One slice, which is there at once or not at all."""

    def __init__(self, project: Project, group: GroupSpec) -> None:
        super().__init__(project, group)
        self.tpu = project.tpu
        self.location = project.location(self.record.zone)
        self.slices = [names.machine(group.name, number) for number in range(group.count)]
        self._first = f"{self.location}/nodes/{self.slices[0]}"

    async def create(self) -> list[Node]:
        await self.firewall.ensure(self.group.resources.ports)
        body = self.placed.request | (
            {"schedulingConfig": {"spot": True}} if self.group.offer.use_spot else {}
        )
        # This call takes no token, but a name that is taken is refused.
        with contextlib.suppress(Exists):
            await self.tpu.call("POST", f"{self.location}/nodes", body, nodeId=self.slices[0])
        return self.unlisted(0, "pending")

    async def nodes(self) -> list[Node]:
        if found := await self.tpu.find(self._first):
            return as_nodes(found, 0, self.record.internal)
        operations = await self._operations()
        if not all(each.get("done") for each in operations):
            is_going = any(each["metadata"].get("verb") == "delete" for each in operations)
            return self.unlisted(0, "stopping" if is_going else "pending")
        if not operations:
            return []
        if found := await self.tpu.find(self._first):  # its creation has just ended
            return as_nodes(found, 0, self.record.internal)
        made = (each for each in operations if each["metadata"].get("verb") == "create")
        return self.failed(next(filter(None, map(failures.of_order, made)), None))

    async def delete(self) -> bool:
        async def remove() -> bool:
            if not await self._remove_slice(self._first):
                return False
            is_settled = all(each.get("done") for each in await self._operations())
            return is_settled and await self.tpu.find(self._first) is None

        return await all_done(remove(), self.firewall.remove())

    async def switch(self, on: bool, head_only: bool = False) -> None:
        found = await self.tpu.find(self._first)
        state = _STATES.get(found.get("state", "")) if found else "gone"
        if state == ("stopping" if on else "pending"):
            raise NotReady("the TPU is still starting or stopping")
        if found and on and state == "stopped" and found.get("description"):
            # Left there, it would pass the next stop off as the node's own doing.
            with contextlib.suppress(BadRequest):
                await self._patch(self._first, "description", "")
        if state == ("stopped" if on else "running"):
            operation = await self.tpu.call("POST", f"{self._first}:{'start' if on else 'stop'}", {})
            if on:
                with contextlib.suppress(NotReady):
                    await self.project.finish(operation, "starting the TPU")

    async def edit_metadata(self, edit: MetadataEdit) -> None:
        for path in (f"{self.location}/nodes/{name}" for name in self.slices):
            before = (await self.tpu.get(path)).get("metadata", {})
            if (after := before | edit(before)) != before:
                await self._patch(path, "metadata", after)

    def unlisted(self, number: int, state: NodeState, **fields: Any) -> list[Node]:
        hosts = hardware.tpu_hosts(hardware.tpu_type(self.group.offer) or "")
        return hosts_of(self.slices[number], number, hosts, state, **fields)

    def failed(self, failure: ProviderError | None, number: int = 0) -> list[Node]:
        return self.unlisted(number, "gone", failure=failure, reason=failure.message if failure else None)

    async def _remove_slice(self, path: str) -> bool:
        """True once it is not there. It may refuse while it is being made, started or stopped."""
        found = await self.tpu.find(path)
        if found is None or found.get("state") == "DELETING":
            return found is None
        try:
            return await self.tpu.delete(path)
        except BadRequest:
            if _STATES.get(found.get("state", "")) in ("pending", "stopping"):
                return False
            raise

    async def _patch(self, path: str, field: str, value: object) -> None:
        operation = await self.tpu.call("PATCH", path, {field: value}, updateMask=field)
        await self.project.finish(operation, f"changing the TPU's {field}")

    async def _operations(self) -> list[Item]:
        """The API's description does not say which filters it takes, so none is relied on."""
        listed = await self.tpu.listed(f"{self.location}/operations", "operations", pageSize=1000)
        return [
            each
            for each in listed
            if names.last(each.get("metadata", {}).get("target", "")) == self.slices[0]
        ]


class QueuedTpu(Tpu):
    """Slices that wait in GCP's queue, and come all at once."""

    @property
    def _path(self) -> str:
        return f"{self.location}/queuedResources/{self.stem}"

    async def create(self) -> list[Node]:
        await self.firewall.ensure(self.group.resources.ports)
        placed, count = self.placed, self.group.count
        several = {
            "multiNodeParams" if placed.run_seconds else "multisliceParams": {
                "nodeCount": count,
                "nodeIdPrefix": self.stem,
            }
        }
        spec = {
            "parent": self.location,
            "node": placed.request,
            **(several if count > 1 else {"nodeId": self.slices[0]}),
        }
        body: Item = {"tpu": {"nodeSpec": [spec]}}
        if self.group.offer.use_spot:
            body["spot"] = {}
        if placed.queue_seconds:
            body["queueingPolicy"] = {"validUntilDuration": f"{placed.queue_seconds}s"}
        if placed.run_seconds:
            body |= {
                "provisioningModel": "FLEX_START",
                "runDuration": {"maxRunDuration": f"{placed.run_seconds}s"},
            }
        service = self.project.tpu_preview if placed.run_seconds else self.tpu
        named = {"queuedResourceId": self.stem, "requestId": names.request_id(self.group.name)}
        with contextlib.suppress(Exists):
            await service.call("POST", f"{self.location}/queuedResources", body, **named)
        return [node for number in range(count) for node in self._awaited(number, {"state": "ACCEPTED"})]

    async def nodes(self) -> list[Node]:
        order, nodes = await self.tpu.find(self._path), []
        for number, name in enumerate(self.slices):
            found = await self.tpu.find(f"{self.location}/nodes/{name}")
            if found and found.get("state") != "DELETING":
                nodes += as_nodes(found, number, self.record.internal)
            elif order is not None:
                awaited = self._awaited(number, order.get("state", {}))
                nodes += [replace(node, state="stopping") for node in awaited] if found else awaited
            elif found or self.group.known_ids:
                nodes += self.unlisted(number, "stopping" if found else "gone")
        return nodes

    async def delete(self) -> bool:
        async def remove() -> bool:
            try:
                if not await self.tpu.remove(self._path, force="true"):
                    return False
            except BadRequest:
                # It cannot be deleted while its slices are being made or taken away.
                order = await self.tpu.find(self._path) or {}
                if order.get("state", {}).get("state") in (
                    "CREATING",
                    "PROVISIONING",
                    "SUSPENDING",
                    "DELETING",
                ):
                    return False
                raise
            return await all_done(*(self._remove_slice(f"{self.location}/nodes/{n}") for n in self.slices))

        return await all_done(remove(), self.firewall.remove())

    async def switch(self, on: bool, head_only: bool = False) -> None:
        raise BadRequest("a TPU from a queued resource cannot be stopped and started")

    def _awaited(self, number: int, status: Item) -> list[Node]:
        """The hosts of a slice that is not there, by the state of its queued resource."""
        state = status.get("state", "")
        if state in IN_THE_QUEUE:
            return self.unlisted(number, "pending", is_queued=True, reason="waiting in GCP's queue for TPUs")
        if state == "PROVISIONING":
            return self.unlisted(number, "pending")
        if state == "FAILED":
            failure = failures.of_order(status.get("failedData", {}))
            is_plain = failure is None or type(failure) is ProviderError  # such as the end of its wait
            cause = failure.message if failure else "the queued resource failed"
            return self.failed(NoCapacity(cause) if is_plain else failure, number)
        if state in ("SUSPENDING", "SUSPENDED", "DELETING"):
            by_gcp = status.get("stateInitiator") == "SERVICE"
            reason = "GCP took the TPU back" if by_gcp else None
            # A launch that fails passes through SUSPENDING too, and only then tells why.
            end: NodeState = "stopping" if state == "SUSPENDING" else "gone"
            return self.unlisted(number, end, is_preempted=by_gcp, reason=reason)
        return self.unlisted(number, "unknown", reason=f"its queued resource is {state}, but it is not there")
