"""The cluster reconciler. Each step reads the stored rows afresh and moves them a little towards the wish."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.api.statuses import ClusterStatus, JobStatus
from anysky.control import outcomes
from anysky.control.agents import preemption_notices, unsaved_writes
from anysky.control.agents.bucket_mounts import MountKeeper
from anysky.control.agents.bucket_results import RETRY_SECONDS, Results
from anysky.control.agents.head_follower import Follower
from anysky.control.agents.job_delivery import Delivery
from anysky.control.agents.links import Links
from anysky.control.agents.settings import configure_nodes
from anysky.control.agents.wind_down import WindDown
from anysky.control.clusters import failover, health
from anysky.control.clusters.node_replacement import NodeReplacer
from anysky.control.clusters.power import Power, record_started, record_stopped
from anysky.control.clusters.provider_settings import Adjuster
from anysky.control.clusters.provider_watch import Doubts, Watch
from anysky.control.clusters.result_salvage import Salvage
from anysky.control.coordination.workqueue import AT_ONCE, Finished, warn_of_fault
from anysky.control.machines import Machines, Sighting, node_name
from anysky.control.volumes import fitting
from anysky.control.world import World
from anysky.providers.errors import NotReached, ProviderError
from anysky.state import clusters, jobs
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.leases import Lease, LeaseLost
from anysky.state.rows import IN_USE, Cluster, Group, Job

# A stopped cluster has no link to break, so its provider is asked now and then.
STOPPED_LOOK_SECONDS = 600.0
_UNANSWERED_LOOK_SECONDS = 10.0


class Rows(NamedTuple):
    cluster: Cluster
    groups: list[Group]
    open_jobs: list[Job]


class ClusterReconciler:
    def __init__(
        self, world: World, lease: Lease, wake: Callable[[], None], dispose: Callable[[str], None]
    ) -> None:
        self._world = world
        self._lease = lease
        self._wake = wake
        self._dispose = dispose
        self._power = Power(lease)
        self._watch = Watch(self._hear_news)
        self._adjuster = Adjuster(lease)
        self._salvage: Salvage | None = None
        self.links = Links(lease, wake)
        self._delivery = Delivery(world, lease, self.links, wake)
        self._mounts = MountKeeper(lease, self.links, wake)
        self._doubts = Doubts(self.links, wake)
        self._replacer = NodeReplacer(lease, self.links)
        self._results = Results(world, lease)
        self._follower: Follower | None = None
        self._wind_down: WindDown | None = None
        self._handed_over: set[str] = set()
        self._failures_looked_into = 0
        self._looked_at: float | None = None
        self._must_look = False
        self._look_again_at: float | None = None
        self.is_current = False  # nothing is under way that would soon change what the rows say

    def look_again(self) -> None:
        self._must_look, self.is_current = True, False
        for each in self.links.by_rank.values():
            each.try_again_now()

    def start_afresh(self, cause: str) -> None:
        """Its links may look alive and be long dead."""
        for each in self.links.by_rank.values():
            if each.link:
                each.link.close(cause)
        self.look_again()
        self._wake()

    def _hear_news(self) -> None:
        self._must_look, self.is_current = True, False
        self._wake()

    async def step(self) -> float | None:
        self.is_current = False
        rows = await self._lease.run(self._load)
        cluster = rows.cluster
        for each in rows.groups:
            if each.state == "deleting" and each.name not in self._handed_over:
                self._handed_over.add(each.name)
                self._dispose(each.name)
        if cluster.ended_at is not None:
            raise Finished
        group = next((each for each in rows.groups if each.state in IN_USE), None)
        if group is None or group.state != "running":
            self._let_go()
        if group is None:
            self._watch.close()
            return await (self._choose(rows) if cluster.wanted == "up" else self._end(rows))
        machines = Machines(self._world, cluster, group)
        self._watch.keep_on(machines if group.state in ("booting", "running") else None)
        if cluster.up_generation and cluster.wanted != "down" and machines.last_sighting.all_are("gone"):
            await self._lease.run(lambda tx: health.vanish(tx, cluster, group, machines.last_sighting))
            return AT_ONCE
        try:
            return await (
                self._raise(machines, rows) if cluster.wanted == "up" else self._lower(machines, rows)
            )
        except LinkBroken:
            return None  # the link's keeper wakes us
        except Refusal as refusal:
            if refusal.code == "old_epoch":
                raise LeaseLost(cluster.id) from refusal
            raise

    async def report_fault(self, error: Exception) -> None:
        await warn_of_fault(self._lease, error)

    def close(self) -> None:
        self._watch.close()
        self._let_go()

    def _let_go(self) -> None:
        for part in (
            self._delivery,
            self._mounts,
            self._results,
            self._follower,
            self._wind_down,
            self.links,
        ):
            if part is not None:
                part.close()
        self._follower = self._wind_down = self._salvage = None
        self._failures_looked_into = 0

    def _load(self, tx: Transaction) -> Rows:
        cluster_id = self._lease.object_id
        return Rows(
            clusters.get(tx, cluster_id), clusters.groups_of(tx, cluster_id), jobs.still_open(tx, cluster_id)
        )

    async def _choose(self, rows: Rows) -> float:
        delay, self._power.unsent = await failover.choose_place(
            self._world, self._lease, rows.cluster, rows.groups
        )
        self.is_current = delay != AT_ONCE
        return delay

    async def _raise(self, machines: Machines, rows: Rows) -> float | None:
        group = machines.group
        if group.state == "intended":
            return await self._power.create(machines)
        if group.state == "starting" or group.generation < machines.cluster.generation:
            return await self._power.start(machines)
        if group.state == "booting":
            return await self._power.await_boot(machines)
        if health.has_lost_head(machines, rows.open_jobs):
            await self._lease.run(lambda tx: health.lose_head(tx, machines, machines.last_sighting))
            return AT_ONCE
        follower = self._follower
        if (
            follower
            and follower.has_caught_up
            and preemption_notices.as_noticed(group, follower.notices) != group.nodes
        ):
            await self._lease.run(
                lambda tx: preemption_notices.record(tx, group.cluster_id, follower.notices)
            )
            return AT_ONCE
        return await self._operate(machines, rows.open_jobs)

    async def _operate(self, machines: Machines, open_jobs: list[Job]) -> float | None:
        cluster = machines.cluster
        machines = await self._adjuster.admit_peers(machines)
        machines = await self._adjuster.protect_disks(await self._adjuster.open_ports(machines), open_jobs)
        # After a restart: nodes that have released themselves since would take long to time out.
        is_unwatched = cluster.status == ClusterStatus.UP and not self.links.by_rank
        self._must_look |= is_unwatched and cluster.may_release_itself and machines.driver.listing_lag > 0
        head = await self._reach_head(machines, open_jobs)
        machines = await self._adjuster.allow_deletion(machines, open_jobs, head_knows=head is not None)
        if cluster.up_generation == 0 and (refusal := self.links.refusal):
            return await self._power.fail_boot(machines, refusal)
        failures = sum(each.failures for each in self.links.failing)
        self._must_look |= self._doubts.call_for_a_look(self._world.now())
        self._must_look |= self._look_again_at is not None and self._world.now() >= self._look_again_at
        if self._must_look or (failures and failures != self._failures_looked_into):
            self._failures_looked_into = failures
            if await self._look_at_running(machines, open_jobs):
                return AT_ONCE
        if await self._replacer.step(machines, open_jobs, head_knows=head is not None):
            return AT_ONCE
        silent = {each.node.rank: str(each.failure) for each in self.links.failing}
        is_booting = cluster.up_generation < cluster.generation and not self._has_had_time_to_boot(machines)
        if silent and (is_booting or cluster.up_generation == 0):
            return await self._await_agents(machines)
        if cluster.up_generation < cluster.generation and not silent and (progress := self.links.progress):
            await self._lease.run(
                lambda tx: outcomes.say_why(tx, cluster, ClusterStatus.INIT, progress, "step")
            )
            return None
        trouble = health.trouble_with(machines.group, silent)
        cluster = await self._record_health(cluster, trouble, head is not None)
        # Until it has come up, the group may yet be given up for another, which would run the job again.
        if head is not None and self._follow(head).has_caught_up and cluster.up_generation:
            self._mounts.keep(machines)
            self._results.keep_granted(machines, head)
            may_deliver = self._mounts.has_tried and machines.group.mending is None
            await self._delivery.advance(head, machines, open_jobs, may_deliver)
        self.is_current = not self.links.undecided and (head is None or self._follow(head).has_caught_up)
        now = self._world.now()
        pauses = [self._adjuster.pause(now), self._doubts.pause(now), self._replacer.pause(machines)]
        pauses.append(self._look_again_at and max(self._look_again_at - now, 0.05))
        return min(filter(None, pauses), default=None)

    async def _reach_head(self, machines: Machines, open_jobs: list[Job]) -> Link | None:
        """The link to the head, once the head knows all that is stored."""
        self.links.keep_to(machines)
        awaited = max((job.id for job in open_jobs if job.status == JobStatus.INIT), default=0)
        head = self.links.link(0)
        is_configured = await configure_nodes(machines, self.links, self._lease, awaited)
        return head if is_configured and head is self.links.link(0) else None

    def _follow(self, head: Link) -> Follower:
        if self._follower is None or self._follower.link is not head:
            if self._follower is not None:
                self._follower.close()
            self._follower = Follower(self._world, self._lease, head, self._wake)
        return self._follower

    async def _record_health(self, cluster: Cluster, trouble: str | None, head_knows: bool) -> Cluster:
        is_up = trouble is None and head_knows and self.links.all_up
        comes_up = is_up and cluster.status != ClusterStatus.UP
        has_learnt = head_knows and cluster.applied_version < cluster.settings_version
        if not (trouble or comes_up or has_learnt):
            return cluster

        def record(tx: Transaction) -> Cluster:
            changed = cluster
            if has_learnt:
                changed = clusters.change(tx, changed, None, applied_version=cluster.settings_version)
            if comes_up:
                event: Event = ("done", f"Cluster {cluster.name} is up")
                changes = {"status": ClusterStatus.UP, "reason": None, "search": None, "troubled_since": None}
                changed = clusters.change(tx, changed, event, up_generation=cluster.generation, **changes)
            outcomes.answer_requests(tx, changed)
            if trouble:
                health.report_trouble(tx, changed, trouble, head_knows)
            return changed

        return await self._lease.run(record)

    def _has_had_time_to_boot(self, machines: Machines) -> bool:
        is_hopeless = any(each.failure and each.failure.lasting for each in self.links.failing)
        since = max(machines.group.changed_at, self.links.progressed_at)  # a long pull is not a slow boot
        return is_hopeless or self._world.now() - since > machines.driver.boot_seconds

    async def _await_agents(self, machines: Machines) -> float | None:
        first = self.links.failing[0]
        cause = f"cannot reach {node_name(first.node.rank)}: {first.failure}"
        if self._has_had_time_to_boot(machines):
            return await self._power.fail_boot(machines, NotReached(cause, scope="offer"))
        reason = "waiting for the nodes to accept connections"
        await self._lease.run(
            lambda tx: outcomes.say_why(tx, machines.cluster, ClusterStatus.INIT, reason, "step")
        )
        return None

    async def _look(self, machines: Machines) -> Sighting | None:
        """None if the provider cannot say, which proves nothing."""
        self._must_look, self._looked_at = False, self._world.now()
        try:
            return await machines.look()
        except ProviderError:
            return None

    async def _look_at_running(self, machines: Machines, open_jobs: list[Job]) -> bool:
        self._look_again_at = None
        sighting = await self._look(machines)
        if sighting is None:
            return False
        linked = [rank for rank, each in self.links.by_rank.items() if each.link and not each.link.is_quiet]
        seen = health.trusting_links(sighting, machines.group, linked)
        if machines.cluster.up_generation == 0 and (lost := seen.ranks("gone", "stopped")):
            cause = seen.reason("gone", "stopped") or "it was deleted or stopped from outside"
            failure = seen.failure or ProviderError(f"{node_name(lost[0])} never came up: {cause}")
            await self._power.fail_boot(machines, failure)
            return True
        if 0 in linked and seen.nodes[0].state == "stopped":
            return False  # it has released itself, and is about to say why
        is_headless = 0 not in linked and seen.nodes[0].state in ("stopping", "stopped", "gone")
        was_watched = health.is_watched(machines.group, self._world.now())
        if is_headless and not await self._results.fetch(machines, open_jobs, was_watched):
            self._look_again_at = self._world.now() + RETRY_SECONDS
            return False
        # A head that has not reported yet may know that its jobs had ended before a worker went.
        knows_all = is_headless or (0 in linked and bool(self._follower and self._follower.has_caught_up))

        def apply(tx: Transaction) -> bool:
            if knows_all:
                health.interrupt_jobs(tx, machines, seen, linked)
            return health.apply_sighting(tx, machines, seen)

        return await self._lease.run(apply)

    async def _lower(self, machines: Machines, rows: Rows) -> float | None:
        cluster, group = machines.cluster, machines.group
        assert cluster.ending is not None
        if cluster.wanted == "stopped":
            machines = await self._adjuster.protect_disks(machines, rows.open_jobs)
        # Nodes that are told power off, which must not delete those that are to be kept.
        may_tell = cluster.wanted == "down" or machines.group.power_off == "stops"
        if group.state == "running" and may_tell and not cluster.ending.nodes_told:
            return await self._say_farewell(machines, rows.open_jobs)
        self.close()
        if cluster.wanted == "down":
            never_sent = {"creation": "refused"} if self._power.unsent == group.name else {}
            await self._lease.run(lambda tx: outcomes.abandon(tx, group, **never_sent))
            return AT_ONCE
        if group.state != "stopped":
            return await self._power.stop(machines)
        return await self._watch_stopped(machines)

    async def _say_farewell(self, machines: Machines, open_jobs: list[Job]) -> float | None:
        cluster, ending = machines.cluster, machines.cluster.ending
        assert ending is not None
        self._delivery.close()
        self.links.keep_to(machines)
        head_link, warning = self.links.by_rank.get(0), None
        if head_link is not None and cluster.up_generation:
            if (head := head_link.link) is not None:
                if self._is_still_parting(head, cluster, open_jobs) and not ending.purge:
                    return 1.0
                if not ending.purge and self._wind_down and (files := self._wind_down.unsaved):
                    await self._lease.run(lambda tx: unsaved_writes.keep_or_report(tx, machines, files))
                    return AT_ONCE
            elif ending.needs_salvage:
                self._salvage = self._salvage or Salvage(self._lease, self._world.now())
                return await self._salvage.step(machines)
            elif head_link.failure is None:
                return None
            elif ending.may_salvage and open_jobs:
                return await self._ask_after_head(machines)
            else:
                at_risk = "logs and writes to buckets" if cluster.writes_to_buckets else "logs"
                warning = (
                    f"Cannot reach the head, so no hooks run and {at_risk} may end early: {head_link.failure}"
                )
        told = replace(ending, nodes_told=True)
        event: Event | None = ("warning", warning) if warning else None
        await self._lease.run(lambda tx: clusters.change(tx, cluster, event, ending=told))
        return AT_ONCE

    async def _ask_after_head(self, machines: Machines) -> float:
        sighting = await self._look(machines)
        if sighting is None:
            return _UNANSWERED_LOOK_SECONDS
        await self._lease.run(lambda tx: health.decide_on_salvage(tx, machines, sighting))
        return AT_ONCE

    def _is_still_parting(self, head: Link, cluster: Cluster, open_jobs: list[Job]) -> bool:
        follower = self._follow(head)
        if self._wind_down is None or self._wind_down.head is not head:
            self._wind_down = WindDown(self._world, self._lease, head, cluster, self._wake)
        return not (follower.has_caught_up and self._wind_down.is_over(open_jobs))

    async def _watch_stopped(self, machines: Machines) -> float:
        cluster, group, now = machines.cluster, machines.group, self._world.now()
        if cluster.status != ClusterStatus.STOPPED:  # asked to start and then to stop, before either began
            settled = machines.last_sighting
            await self._lease.run(lambda tx: record_stopped(tx, cluster, group, settled, JobStatus.CANCELLED))
            return AT_ONCE
        is_due = self._looked_at is None or now - self._looked_at >= STOPPED_LOOK_SECONDS
        sighting = await self._look(machines) if self._must_look or is_due else None
        self.is_current = True
        if sighting is None:
            return STOPPED_LOOK_SECONDS
        may_lag = machines.world.stopwatch.surely_since(group.changed_at) < machines.driver.listing_lag
        if sighting.all_are("gone"):
            await self._lease.run(lambda tx: health.vanish(tx, cluster, group, sighting))
        elif sighting.ranks("running") and not may_lag:
            await self._lease.run(lambda tx: record_started(tx, cluster, group))
        else:
            return STOPPED_LOOK_SECONDS
        return AT_ONCE

    async def _end(self, rows: Rows) -> float | None:
        cluster = rows.cluster
        if any(group.state == "deleting" for group in rows.groups):
            return None
        if bool(cluster.volumes) and await self._lease.run(lambda tx: fitting.are_in_the_way(tx, cluster)):
            return fitting.LOOK_SECONDS
        ending = cluster.ending
        assert ending is not None
        await self._results.remove(cluster)

        def end(tx: Transaction) -> None:
            event: Event = ("note" if ending.error else "done", f"Cluster {cluster.name} is down")
            ended = clusters.change(tx, cluster, event, ended_at=tx.now, live_name=None, search=None)
            outcomes.close_jobs(tx, ended, JobStatus.CANCELLED, ending.cause)
            if cluster.up_generation:
                tx.touched.add(clusters.GIVEN_BACK)

        await self._lease.run(end)
        raise Finished
