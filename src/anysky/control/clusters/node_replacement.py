"""Replaces the lost nodes of a managed job's cluster, and keeps the others.

A rank changes hands only once its old machine is confirmed gone. The wish ends, and with it the hold on
the next job, only once every survivor has said that nothing of the last one is left.
"""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from anysky.api.statuses import JobStatus
from anysky.control import outcomes
from anysky.control.agents.links import Links
from anysky.control.machines import Machines, Sighting, node_name
from anysky.control.provider_waits import UNKNOWN_CREATE_SECONDS
from anysky.control.world import World
from anysky.providers.errors import ProviderError, RateLimited, UnknownOutcome
from anysky.state import clusters, events, jobs
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.leases import Lease
from anysky.state.managed_rows import job_id_in
from anysky.state.rows import Cluster, Group, Job, Mending, Replacement

_LOOK_SECONDS = 1.0


def is_mendable(world: World, cluster: Cluster, group: Group) -> bool:
    """Volumes and a job group's names are tied to the machines that they were set up with."""
    return (
        job_id_in(cluster.keeper or "") is not None
        and cluster.last_job_id > 0
        and cluster.num_nodes > 1
        and group.offer.hosts == 1  # a pod's hosts come and go together
        and cluster.up_generation > 0
        and not (cluster.volumes or cluster.peers)
        and world.providers.driver(group.provider).replaces_nodes
    )


def is_worth_mending(tx: Transaction, world: World, cluster_id: str) -> bool:
    """Some of its nodes are lost, or about to be, but not all."""
    cluster, group = clusters.get(tx, cluster_id), clusters.group_in_use(tx, cluster_id)
    if group is None or group.state != "running" or group.mending or cluster.wanted != "up":
        return False
    return is_mendable(world, cluster, group) and 0 < sum(n.is_going for n in group.nodes) < len(group.nodes)


def begin(tx: Transaction, cluster_id: str) -> None:
    """No job is handed over until it is done. If it fails, waiting jobs end and the cluster is taken down."""
    group = clusters.group_in_use(tx, cluster_id)
    assert group is not None
    clusters.change_group(tx, group, None, mending=Mending(since=tx.now))


def describe(group: Group) -> str:
    assert group.mending is not None
    names = ", ".join(node_name(each.rank) for each in group.mending.replacements)
    return f"replacing {names}" if names else "waiting for the nodes to be ready for the next attempt"


class NodeReplacer:
    def __init__(self, lease: Lease, links: Links) -> None:
        self._lease = lease
        self._links = links
        self._unsent: set[str] = set()  # tokens that this process knows it has not sent
        self._cleared: set[str] = set()  # nodes that have said so
        self._due = 0.0

    def pause(self, machines: Machines) -> float | None:
        return max(self._due - machines.world.now(), 0.05) if machines.group.mending else None

    async def step(self, machines: Machines, open_jobs: list[Job], head_knows: bool) -> bool:
        """True if it has changed the rows."""
        group, mending, now = machines.group, machines.group.mending, machines.world.now()
        if mending is None:
            self._cleared.clear()
            return False
        if all(node.is_going for node in group.nodes):
            return await self._give_up(machines, "no node is left")
        if now - mending.since > machines.driver.boot_seconds:
            return await self._give_up(machines, f"it took more than {machines.driver.boot_seconds:g} s")
        covered = {each.rank for each in mending.replacements}
        if lost := [node.rank for node in group.nodes if node.is_going and node.rank not in covered]:
            return await self._intend(machines, lost)
        if now < self._due:
            return False
        self._due = now + _LOOK_SECONDS
        has_ended = all(job.status == JobStatus.INIT for job in open_jobs)
        if has_ended:
            await self._clear_survivors(machines)
        if not mending.replacements:
            return await self._finish(machines, has_ended and head_knows)
        try:
            if any(each.node is None for each in mending.replacements):
                return await self._create(machines, mending)
            return await self._follow(machines, mending, has_ended)
        except ProviderError as error:
            self._due = now + max(_LOOK_SECONDS, error.retry_after if isinstance(error, RateLimited) else 0)
            return False

    async def _intend(self, machines: Machines, ranks: list[int]) -> bool:
        added = [Replacement(rank, machines.world.token(32)) for rank in ranks]

        def intend(tx: Transaction, group: Group, mending: Mending) -> None:
            event: Event = ("step", f"Replacing only {', '.join(map(node_name, ranks))}")
            wider = replace(mending, replacements=[*mending.replacements, *added])
            # Should the group be given up now, machines may appear after its others have gone.
            clusters.change_group(tx, group, event, mending=wider, creation="unknown")

        await self._change(machines, intend)
        self._unsent.update(each.token for each in added)
        self._due = 0
        return True

    async def _create(self, machines: Machines, mending: Mending) -> bool:
        provider, spec = await machines.provider_under(self._lease), machines.spec
        asked = [each for each in mending.replacements if each.node is None]
        is_first = {each.token for each in mending.replacements} <= self._unsent
        self._unsent.clear()
        answers = await asyncio.gather(
            *(provider.create_replacement(spec, each.rank, each.token) for each in asked),
            return_exceptions=True,
        )
        made, errors = {}, []
        for each, answer in zip(asked, answers, strict=True):
            if isinstance(answer, ProviderError):
                errors.append(answer)
            elif isinstance(answer, BaseException):
                raise answer
            else:
                made[each.token] = replace(each, node=machines.updated(None, answer))
        refusals = [error for error in errors if not isinstance(error, RateLimited | UnknownOutcome)]

        def record(tx: Transaction, group: Group, mending: Mending) -> None:
            for each in made.values():
                events.record(tx, group.cluster_id, "note", f"Created {each.node and each.node.id}")
            replacements = [made.get(each.token, each) for each in mending.replacements]
            # Only the refusal of the one create ever sent proves that it made no machine.
            creation = "accepted" if is_first and len(refusals) == len(asked) else "unknown"
            changes = {"mending": replace(mending, replacements=replacements), "creation": creation}
            clusters.change_group(tx, group, None, **changes)

        await self._change(machines, record)
        if refusals or (errors and machines.world.now() - mending.since > UNKNOWN_CREATE_SECONDS):
            return await self._give_up(machines, (refusals or errors)[0].message)
        return True

    async def _follow(self, machines: Machines, mending: Mending, has_ended: bool) -> bool:
        """The old machine is left to save its job's work, until that job has ended."""
        sighting = await machines.look()
        listed = {node.token: node for node in sighting.listed}
        for each in mending.replacements:
            new, old = listed.get(each.token), sighting.nodes[each.rank]
            if new is not None and (new.failure or new.state in ("stopping", "stopped", "gone")):
                cause = new.reason or "it was deleted or stopped from outside"
                return await self._give_up(machines, f"the new {node_name(each.rank)} never came up: {cause}")
            if old.state == "stopped" or (has_ended and old.state in ("running", "unknown")):
                await (await machines.provider_under(self._lease)).delete_node(machines.spec, old.id)
        return await self._lease.run(lambda tx: _hand_over_ranks(tx, machines, sighting))

    async def _clear_survivors(self, machines: Machines) -> None:
        async def clear(rank: int, node_id: str) -> None:
            if link := self._links.link(rank):
                if await link.call("end_ranks", epoch=self._lease.epoch):
                    self._cleared.add(node_id)
            elif rank in self._links.by_rank:
                self._links.by_rank[rank].try_again_now()

        kept = [node for node in machines.group.nodes if not node.is_going and node.id not in self._cleared]
        await asyncio.gather(*(clear(node.rank, node.id) for node in kept))

    async def _finish(self, machines: Machines, is_ready: bool) -> bool:
        if not (is_ready and self._cleared.issuperset(node.id for node in machines.group.nodes)):
            return False

        def finish(tx: Transaction, group: Group, _mending: Mending) -> None:
            clusters.change_group(tx, group, ("note", "The lost nodes are replaced"), mending=None)
            for job in jobs.newest_first(tx, group.cluster_id):
                if job.may_linger:
                    jobs.change(tx, job, may_linger=False)

        await self._change(machines, finish)
        return True

    async def _give_up(self, machines: Machines, cause: str) -> bool:
        reason = f"the lost nodes cannot be replaced: {cause}"

        def give_up(tx: Transaction) -> None:
            for job in jobs.still_open(tx, machines.cluster.id):
                if job.status == JobStatus.INIT:
                    jobs.close(tx, job, JobStatus.FAILED_DRIVER, reason, interruption="lost")
            outcomes.take_down(tx, clusters.get(tx, machines.cluster.id), reason)

        await self._lease.run(give_up)
        return True

    async def _change(
        self, machines: Machines, change: Callable[[Transaction, Group, Mending], None]
    ) -> None:
        def on_fresh_row(tx: Transaction) -> None:
            group = clusters.get_group(tx, machines.group.name)
            assert group.mending is not None
            change(tx, group, group.mending)

        await self._lease.run(on_fresh_row)


def _hand_over_ranks(tx: Transaction, machines: Machines, sighting: Sighting) -> bool:
    """An old head's jobs must have been closed first, which happens once its row says that it is gone."""
    group = clusters.get_group(tx, machines.group.name)
    assert group.mending is not None
    listed, nodes, waiting = {node.token: node for node in sighting.listed}, list(group.nodes), []
    for each in group.mending.replacements:
        new = machines.updated(each.node, listed[each.token]) if each.token in listed else None
        if new and new.state == "running" and new.address and nodes[each.rank].state == "gone":
            nodes[each.rank] = new
        else:
            nodes[each.rank] = sighting.nodes[each.rank]
            waiting.append(replace(each, node=new or each.node))
    creation = "accepted" if all(each.token in listed for each in waiting) else "unknown"
    changes = {"nodes": nodes, "mending": replace(group.mending, replacements=waiting), "creation": creation}
    if replace(group, **changes) == group:
        return False
    clusters.change_group(tx, group, None, **changes)
    return True
