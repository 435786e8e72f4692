"""Takes a group from its intent to running machines, and between running and stopped."""

from msgspec.structs import replace

from anysky.api.records import Problem
from anysky.api.statuses import ClusterStatus, JobStatus
from anysky.control import outcomes
from anysky.control.clusters import failover
from anysky.control.coordination.workqueue import AT_ONCE, backoff
from anysky.control.machines import Machines, Sighting, node_name
from anysky.control.provider_waits import PATIENT_TRIES, SLOWEST_POLL_SECONDS, UNKNOWN_CREATE_SECONDS
from anysky.control.volumes import fitting
from anysky.errors import AnyskyError, ClusterNotUpError, ResourcesUnavailableError
from anysky.providers.errors import NoCapacity, NotReached, ProviderError, RateLimited, UnknownOutcome
from anysky.state import clusters, requests
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.leases import Lease
from anysky.state.rows import Cluster, Ending, Group, Interruption

_NOTHING_APPEARED = "the create was not answered, and no machine has appeared"


class Power:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._tries = 0
        self._failures = 0
        # Time in a scheduler's queue does not count as booting, and a failed look must not cost the place.
        self._is_queued = False
        self._queued_at = 0.0
        self._doing: tuple[str, str] | None = None
        self.unsent: str | None = None  # a group whose create this process knows it has not sent

    async def create(self, machines: Machines) -> float:
        self._begin(machines)
        group, now = machines.group, machines.world.now()
        is_first, self.unsent = self.unsent == group.name, None
        try:
            await fitting.prepare(machines, self._lease)
            if not is_first and not machines.driver.honours_token:
                return await self._look_up(machines)
            sighting = machines.interpret(await (await machines.provider()).create(machines.spec), now)
        except RateLimited as error:
            self.unsent = group.name if is_first else None
            await self._say(machines, error.message)
            return error.retry_after
        except UnknownOutcome as error:
            return await self._wait_for_unknown(machines, error)
        except ProviderError as error:
            # Only the refusal of the one create ever sent proves that none of them made a machine.
            await self._fail_over(machines, error, creation="refused" if is_first else "unknown")
            return AT_ONCE
        await self._lease.run(lambda tx: _created(tx, group, sighting))
        return AT_ONCE

    async def _look_up(self, machines: Machines) -> float:
        try:
            sighting = await machines.look()
        except ProviderError as error:
            return await self._wait_for_unknown(machines, error)
        if not sighting.nodes:
            return await self._wait_for_unknown(machines, UnknownOutcome(_NOTHING_APPEARED))
        await self._lease.run(lambda tx: _created(tx, machines.group, sighting))
        return AT_ONCE

    async def _wait_for_unknown(self, machines: Machines, error: ProviderError) -> float:
        patience = min(UNKNOWN_CREATE_SECONDS, machines.driver.boot_seconds)
        if machines.world.now() - machines.group.created_at > patience:
            await self._fail_over(machines, UnknownOutcome(error.message))
            return AT_ONCE
        await self._say(machines, f"finding out whether the machines were created: {error.message}")
        return self._pause()

    async def await_boot(self, machines: Machines) -> float:
        self._begin(machines)
        cluster, group = machines.cluster, machines.group
        waited = machines.world.now() - max(group.powered_at, self._queued_at)
        sighting = Sighting(group.nodes, [], is_conclusive=False)
        try:
            if not _is_ready(sighting, cluster, group):
                sighting = await machines.look()
        except ProviderError as error:
            if waited <= machines.driver.boot_seconds or self._is_queued:
                await self._say(machines, f"cannot see the machines yet: {error.message}")
                return self._pause()
            return await self.fail_boot(machines, error)
        if _is_ready(sighting, cluster, group):
            return await self._finish_boot(
                machines, sighting, may_wait=waited <= machines.driver.boot_seconds
            )
        if sighting.failure is not None:
            return await self.fail_boot(machines, sighting.failure)
        lost = sighting.ranks("gone", "stopped") if sighting.is_conclusive else sighting.ranks("gone")
        if lost:
            cause = sighting.reason("gone", "stopped") or "it was deleted or stopped from outside"
            return await self.fail_boot(
                machines, ProviderError(f"{node_name(lost[0])} never came up: {cause}")
            )
        self._is_queued = any(node.is_queued for node in sighting.listed)
        if self._is_queued:
            self._queued_at = machines.world.now()
            if not any(node.is_queued for node in group.nodes):
                queued = [replace(node, is_queued=True) for node in group.nodes]
                await self._lease.run(lambda tx: clusters.change_group(tx, group, None, nodes=queued))
        elif waited > machines.driver.boot_seconds:
            limit = machines.driver.boot_seconds
            return await self.fail_boot(machines, ProviderError(f"the machines did not start in {limit:g} s"))
        await self._say(machines, sighting.reason("pending", "unknown") or "waiting for the machines to boot")
        return self._pause()

    async def _finish_boot(self, machines: Machines, sighting: Sighting, may_wait: bool) -> float:
        try:
            await fitting.attach(machines, self._lease, sighting.nodes[0])
        except ProviderError as error:
            if not (may_wait and isinstance(error, RateLimited | NotReached | UnknownOutcome)):
                return await self.fail_boot(machines, error)
            await self._say(machines, error.message)
            return error.retry_after if isinstance(error, RateLimited) else self._pause()
        event: Event = ("step", "Starting the agent")
        await self._lease.run(
            lambda tx: clusters.change_group(tx, machines.group, event, state="running", nodes=sighting.nodes)
        )
        return AT_ONCE

    async def fail_boot(self, machines: Machines, error: ProviderError) -> float:
        """Machines that never held the user's data are given up. Others are kept, and reported."""
        cluster, group = machines.cluster, machines.group
        if cluster.up_generation == 0:
            await self._fail_over(machines, error)
            return AT_ONCE

        def report(tx: Transaction) -> None:
            clusters.change_group(tx, group, ("warning", outcomes.sentence(error.message)), state="running")
            outcomes.fail_waiting(
                tx, cluster, ClusterNotUpError(f"Cannot start {cluster.name}: {error.message}.")
            )

        await self._lease.run(report)
        return AT_ONCE

    async def _fail_over(self, machines: Machines, error: ProviderError, **changes: object) -> None:
        def move_on(tx: Transaction) -> None:
            failover.record_failure(tx, machines.cluster, machines.group.identity, error)
            outcomes.abandon(tx, machines.group, **changes)

        await self._lease.run(move_on)

    async def start(self, machines: Machines) -> float:
        cluster, group = machines.cluster, machines.group
        if group.state == "running" and not machines.last_sighting.ranks("stopped"):  # `start --force`
            await self._lease.run(
                lambda tx: clusters.change_group(tx, group, None, generation=cluster.generation)
            )
            return AT_ONCE
        if group.state != "starting":
            event: Event = ("step", f"Starting {failover.describe(group.offer, cluster.num_nodes)}")
            changes = {"state": "starting", "generation": cluster.generation}
            await self._lease.run(
                lambda tx: clusters.change_group(tx, group, event, **changes, powered_at=tx.now)
            )
            return AT_ONCE
        self._begin(machines)
        try:
            await (await machines.provider_under(self._lease)).start(machines.spec)
        except ProviderError as error:
            return await self._start_failed(machines, error)
        nodes = [node.waking() for node in group.nodes]
        booting: Event = ("step", "Waiting for the machines to boot")
        await self._lease.run(
            lambda tx: clusters.change_group(
                tx, group, booting, state="booting", nodes=nodes, powered_at=tx.now
            )
        )
        return AT_ONCE

    async def _start_failed(self, machines: Machines, error: ProviderError) -> float:
        cluster = machines.cluster
        self._failures += 1
        if isinstance(error, RateLimited):
            return error.retry_after
        if isinstance(error, NoCapacity) and cluster.retry_until_up:
            await self._say(machines, f"{error.message}; trying again every {failover.RETRY_SECONDS:g} s")
            return failover.RETRY_SECONDS
        if isinstance(error, UnknownOutcome) and self._failures < PATIENT_TRIES:
            return self._pause()
        kind = ResourcesUnavailableError if isinstance(error, NoCapacity) else ClusterNotUpError
        failure = kind(f"Cannot start {cluster.name}: {error.message}.", error.hint)

        def stop_again(tx: Transaction) -> None:
            # Some of its nodes may have started.
            ending = Ending("it could not be started", error=Problem.of(failure), nodes_told=True)
            outcomes.want(tx, cluster, "stopped", ending)

        await self._lease.run(stop_again)
        return AT_ONCE

    async def stop(self, machines: Machines) -> float:
        cluster, group = machines.cluster, machines.group
        if group.state != "stopping":
            event: Event = ("step", "Stopping the nodes")
            await self._lease.run(lambda tx: clusters.change_group(tx, group, event, state="stopping"))
            return AT_ONCE
        self._begin(machines)
        try:
            await (await machines.provider_under(self._lease)).stop(machines.spec)
            sighting = await machines.look()
            if sighting.ranks("unknown") and sighting.is_conclusive:
                raise UnknownOutcome(sighting.reason("unknown") or "the provider gives no known status")
        except RateLimited as error:
            return error.retry_after
        except ProviderError as error:
            self._failures += 1
            await self._report_failed_stop(machines, error)
            return backoff(self._failures)
        if not sighting.all_are("stopped", "gone"):
            return self._pause()
        await self._lease.run(lambda tx: record_stopped(tx, cluster, group, sighting, JobStatus.CANCELLED))
        return AT_ONCE

    async def _report_failed_stop(self, machines: Machines, error: ProviderError) -> None:
        cluster = machines.cluster
        failure = AnyskyError(
            f"Cannot stop {cluster.name}: {error.message}.",
            f"{error.hint or ''} Its nodes may still be running. anysky keeps trying.".strip(),
        )

        def report(tx: Transaction) -> None:
            outcomes.say_why(tx, cluster, cluster.status, f"cannot stop: {error.message}", "warning")
            if self._failures >= PATIENT_TRIES:
                requests.finish_all(tx, cluster.id, ("stop",), failure)
                outcomes.fail_waiting(tx, cluster, outcomes.interruption(cluster, "it is being stopped"))

        await self._lease.run(report)

    def _begin(self, machines: Machines) -> None:
        doing = (machines.group.name, machines.group.state)
        if doing != self._doing:
            self._doing, self._tries, self._failures = doing, 0, 0
            # After a restart, nobody knows how long ago it left the queue.
            self._is_queued = any(node.is_queued for node in machines.group.nodes)
            self._queued_at = machines.world.now() if self._is_queued else 0.0

    def _pause(self) -> float:
        self._tries += 1
        return backoff(self._tries, longest=SLOWEST_POLL_SECONDS)

    async def _say(self, machines: Machines, reason: str) -> None:
        await self._lease.run(
            lambda tx: outcomes.say_why(tx, machines.cluster, ClusterStatus.INIT, reason, "step")
        )


def _is_ready(sighting: Sighting, cluster: Cluster, group: Group) -> bool:
    return len(sighting.ranks("running")) == cluster.num_nodes * group.offer.hosts and all(
        node.address for node in sighting.nodes
    )


def _created(tx: Transaction, group: Group, sighting: Sighting) -> None:
    event: Event = ("note", f"Created {', '.join(node.id for node in sighting.nodes)}")
    changes = {"state": "booting", "creation": "accepted", "nodes": sighting.nodes, "powered_at": tx.now}
    clusters.change_group(tx, group, event, **changes)


def record_stopped(
    tx: Transaction,
    cluster: Cluster,
    group: Group,
    sighting: Sighting,
    jobs_end: JobStatus,
    how: Interruption = "lost",
) -> None:
    ending = cluster.ending or Ending("its machines were stopped from outside")
    clusters.change_group(tx, group, ("note", "The nodes are stopped"), state="stopped", nodes=sighting.nodes)
    if cluster.wanted != "down":
        # As in SkyPilot, autostop ends with a stop; `start -i` sets it again.
        changes = {"status": ClusterStatus.STOPPED, "wanted": "stopped", "ending": ending, "autostop": None}
        cluster = clusters.change(
            tx, cluster, ("done", f"Cluster {cluster.name} is stopped"), **changes, reason=ending.cause
        )
    outcomes.close_jobs(tx, cluster, jobs_end, ending.cause, how)


def record_started(tx: Transaction, cluster: Cluster, group: Group) -> None:
    """For a stopped cluster whose machines are found running."""
    if group.generation <= cluster.up_generation:
        outcomes.wake_up(tx, cluster, "it was started from outside")
        return
    ending = Ending("a start that had been given up went through late", nodes_told=True)
    outcomes.want(tx, cluster, "stopped", ending)
    event: Event = ("step", "Stopping the nodes")
    clusters.change_group(tx, group, event, state="stopping", generation=cluster.up_generation)
