"""One group's Job, its pods, and the objects that it owns."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterable

from anysky.nodes.ssh_dial import Notebook
from anysky.nodes.transport import Site, Unreachable
from anysky.providers.batching import Memo
from anysky.providers.contract import GroupSpec, Node
from anysky.providers.errors import BadRequest, NoCapacity, TryDifferently
from anysky.providers.kubernetes import pod_states, ports, startup
from anysky.providers.kubernetes.api import AlreadyExists, Forbidden, Object, path_of
from anysky.providers.kubernetes.connections import Connection
from anysky.providers.kubernetes.exec_transport import ExecTransport
from anysky.providers.kubernetes.labels import GROUP, RANK
from anysky.providers.kubernetes.placement import Placed
from anysky.providers.kubernetes.pod import MAIN
from anysky.providers.kubernetes.pod_states import ProviderTimeouts, Verdict

_DELETE_PAUSES = (0.1, 0.2, 0.2, 0.3, 0.3, 0.4, 0.5)
_TAKEN_BACK = Verdict("gone", "its Job was suspended, as Kueue does to make room", is_preempted=True)


def rank_of(pod: Object) -> int:
    return int(pod["metadata"]["labels"].get(RANK, -1))


class Workload:
    def __init__(self, connection: Connection, notebook: Notebook, group: GroupSpec, placed: Placed) -> None:
        self._connection = connection
        self._api = connection.api
        self._notebook = notebook
        self._group = group
        self._placed = placed
        self._memo = Memo()
        # The pod that each rank's agent was put in. A Job that is suspended and resumed gets other pods.
        self._pins = f"kubernetes-pods:{group.name}"

    def _path(self, kind: str, name: str | None = None) -> str:
        return path_of(kind, self._placed.namespace, name)

    async def create(self) -> list[Node]:
        placed, opening = self._placed, ports.objects(self._group, self._placed)
        await self._apply(placed.prerequisites, None)
        try:
            job = await self._api.create(self._path("jobs"), placed.job)
        except AlreadyExists:
            job = await self._api.get(self._path("jobs", self._group.name))
        await self._apply([*placed.prerequisites, *placed.companions, *opening], job)
        return [self._node(rank, Verdict("pending")) for rank in range(self._group.count)]

    async def open_ports(self) -> None:
        if opening := ports.objects(self._group, self._placed):
            await self._apply(opening, await self._api.get(self._path("jobs", self._group.name)))

    async def _apply(self, objects: Iterable[tuple[str, Object]], job: Object | None) -> None:
        owners = []
        if job is not None:
            name, uid = job["metadata"]["name"], job["metadata"]["uid"]
            owners.append({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid})
        for kind, body in objects:
            metadata = {**body["metadata"], "ownerReferences": owners}
            await self._api.apply(self._path(kind, metadata["name"]), {**body, "metadata": metadata})

    async def delete(self) -> bool:
        for pause in _DELETE_PAUSES:
            if await self._delete_once():
                for key in await self._notebook.read(self._pins):
                    await self._notebook.put(self._pins, key, None)
                return True
            await asyncio.sleep(pause)
        return False

    async def _delete_once(self) -> bool:
        group, placed = self._group, self._placed
        were_gone = [await self._api.delete(self._path("jobs", group.name))]
        named = [(kind, body["metadata"]["name"]) for kind, body in placed.prerequisites + placed.companions]
        named += ((kind, ports.name_of(group)) for kind in ports.KINDS[placed.ports] if group.resources.ports)
        for kind, name in named:
            with contextlib.suppress(Forbidden):  # it was never made then, or it goes with the Job
                were_gone.append(await self._api.delete(self._path(kind, name)))
        return all(were_gone) and not await self._pods()

    async def site(self, node: Node) -> Site:
        pods = [pod for pod in await self._pods() if rank_of(pod) == node.rank]
        pinned = await self._notebook.get(self._pins, str(node.rank))
        pod = next((each for each in pods if pinned in (None, each["metadata"]["uid"])), None)
        if pod is None:
            raise Unreachable("its pod is gone")
        if pinned is None:
            await self._notebook.put(self._pins, str(node.rank), pod["metadata"]["uid"])
        return Site(
            transport=ExecTransport(self._api, self._placed.namespace, pod["metadata"]["name"], MAIN),
            folder=startup.SITE_FOLDER,
            python=startup.CARRIED_PYTHON if self._placed.supplied.python else "/usr/bin/python3",
            is_shared=False,
            is_held=True,
        )

    async def nodes(self) -> list[Node]:
        # In this order, a pod that is pinned is older than the listing, and one that has gone is in the Job.
        pins = await self._notebook.read(self._pins)
        pods = await self._pods()
        job = await self._api.find(self._path("jobs", self._group.name))
        if job is None and not pods and not self._group.known_ids:
            return []
        nodes: list[Node] = []
        for rank in range(self._group.count):
            pinned = pins.get(str(rank))
            pod = _own_pod(pods, rank, pinned)
            if pod is not None:
                verdict = await self._of_pod(pod, job, may_read_events=all(n.reason is None for n in nodes))
            else:
                verdict = await self._of_absent_pod(rank, pinned, job)
            node = self._node(rank, await self._explained(verdict), pod)
            if pod is not None and rank == 0 and node.state == "running":
                endpoints = await self._endpoints(pod)
                node = dataclasses.replace(node, endpoints=endpoints)
            nodes.append(node)
        return nodes

    async def _endpoints(self, head: Object) -> dict[int, str] | None:
        try:
            return await ports.endpoints(self._api, self._group, self._placed, head)
        except Forbidden:
            return {}

    async def _pods(self) -> list[Object]:
        return await self._api.items(self._path("pods"), labelSelector=f"{GROUP}={self._group.name}")

    async def _events(self, kind: str, name: str) -> list[Object]:
        """The oldest first."""
        selector = f"involvedObject.kind={kind},involvedObject.name={name}"
        try:
            events = await self._api.items(self._path("events"), fieldSelector=selector)
        except Forbidden:
            return []
        return sorted(events, key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "")

    async def _job_events(self) -> list[Object]:
        """Read once for all ranks."""
        return await self._memo.get("events", 1, lambda: self._events("Job", self._group.name))

    @property
    def _patience(self) -> ProviderTimeouts:
        return ProviderTimeouts(self._api.now(), self._placed.provision_seconds)

    async def _of_pod(self, pod: Object, job: Object | None, may_read_events: bool) -> Verdict:
        verdict = pod_states.of_pod(pod, self._patience, [])
        if verdict.events_may_tell and may_read_events:
            verdict = pod_states.of_pod(
                pod, self._patience, await self._events("Pod", pod["metadata"]["name"])
            )
        if verdict.state == "gone" and job and job["spec"].get("suspend"):
            return _TAKEN_BACK
        return verdict

    async def _of_absent_pod(self, rank: int, pinned: str | None, job: Object | None) -> Verdict:
        last_seen = _own_pod(self._connection.news.last_seen(self._group.name), rank, pinned)
        if job is None:
            return await self._of_deleted_job(last_seen)
        status, suspension = job.get("status", {}), pod_states.condition(job, "Suspended")
        if _lists(status.get("completedIndexes"), rank):
            return Verdict("gone", has_released_itself=True)
        if _lists(status.get("failedIndexes"), rank) or pod_states.condition(job, "Failed"):
            return pod_states.of_deleted_pod(last_seen)
        if pinned:
            return (
                _TAKEN_BACK
                if suspension or job["spec"].get("suspend")
                else pod_states.of_deleted_pod(last_seen)
            )
        if job["spec"].get("suspend"):
            return self._queued(job)
        return pod_states.of_uncreated_pod(job, self._patience, await self._job_events())

    def _queued(self, job: Object) -> Verdict:
        queue = job["metadata"]["labels"].get("kueue.x-k8s.io/queue-name")
        reason = f"waiting for admission in the Kueue queue {queue}" if queue else "its Job is suspended"
        limit = self._placed.admission_seconds
        is_over = ProviderTimeouts(self._api.now(), limit).is_over(job["metadata"]["creationTimestamp"])
        failure = NoCapacity(f"gave up {reason} after {limit:g} s", scope="offer") if is_over else None
        return Verdict("pending", reason, failure)

    async def _of_deleted_job(self, last_seen: Object | None) -> Verdict:
        if last_seen is not None:
            return pod_states.of_deleted_pod(last_seen)
        # Events outlive their object by an hour or so.
        told = {each.get("reason"): each for each in await self._job_events()}
        if ending := told.get("Completed"):
            return Verdict(
                "gone", since=pod_states.moment(ending.get("lastTimestamp")), has_released_itself=True
            )
        if ending := told.get("FailedIndexes") or told.get("DeadlineExceeded"):
            reason = "its Job ended while the server was off, with a pod that had failed or been evicted"
            return Verdict("gone", reason, since=pod_states.moment(ending.get("lastTimestamp")))
        if self._has_autodown and "SuccessfulCreate" not in told:
            reason = "autodown, most likely: its Job ended too long ago for Kubernetes to say how"
            return Verdict("gone", reason)
        return Verdict(
            "gone", "its Job was deleted from outside" if told else "its Job has ended or was deleted"
        )

    @property
    def _has_autodown(self) -> bool:
        return bool(self._group.autostop and self._group.autostop.down)

    async def _explained(self, verdict: Verdict) -> Verdict:
        if verdict.has_released_itself:
            cause = "autodown" if self._has_autodown else "it reached its limit of time or cost"
            return dataclasses.replace(verdict, reason=f"{cause}, while the server was off")
        if verdict.lacks is None:
            return verdict
        problem = f"the image lacks {verdict.lacks}"
        if self._placed.supplied.covers(verdict.lacks):
            failure = BadRequest(f"{problem}, and what anysky supplied does not work in it", scope="offer")
            return dataclasses.replace(verdict, reason=problem, failure=failure)
        await startup.learn(self._notebook, self._placed.image_key, verdict.lacks)
        return dataclasses.replace(
            verdict, reason=problem, failure=TryDifferently(f"{problem}, which the next try supplies")
        )

    def _node(self, rank: int, verdict: Verdict, pod: Object | None = None) -> Node:
        address = pod["status"].get("podIP") if pod else None
        return Node(
            id=f"{self._group.name}-{rank}",
            rank=rank,
            state=verdict.state,
            address=address,
            internal_address=address,
            reason=verdict.reason,
            is_queued=verdict.state == "pending",  # each wait has a limit of its own, and then a `failure`
            since=verdict.since,
            powered_itself_off=verdict.has_released_itself,
            is_preempted=verdict.is_preempted,
            failure=verdict.failure,
        )


def _own_pod(pods: Iterable[Object], rank: int, pinned: str | None) -> Object | None:
    own = [pod for pod in pods if rank_of(pod) == rank and pinned in (None, pod["metadata"]["uid"])]
    return max(own, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def _lists(indexes: str | None, rank: int) -> bool:
    """`indexes` is such as `0,3-5`."""
    bounds = (part.split("-") for part in (indexes or "").split(",") if part)
    return any(int(each[0]) <= rank <= int(each[-1]) for each in bounds)
