"""Sees a group's machines deleted. Its record ends only when the provider confirms that they are gone."""

from collections.abc import Callable

from anysky.control import outcomes
from anysky.control.coordination.workqueue import AT_ONCE, Finished, backoff
from anysky.control.machines import Machines, Sighting
from anysky.control.provider_waits import LATE_CREATE_SECONDS, PATIENT_TRIES, sweep_pause
from anysky.control.world import World
from anysky.errors import AnyskyError
from anysky.providers.errors import ProviderError, RateLimited, UnknownOutcome
from anysky.state import clusters, events, requests
from anysky.state.database import Transaction
from anysky.state.leases import Lease
from anysky.state.rows import Cluster, Group


class Disposal:
    def __init__(self, world: World, lease: Lease, wake_cluster: Callable[[str], None]) -> None:
        self._world = world
        self._lease = lease
        self._wake_cluster = wake_cluster
        self._tries = 0
        self._failures = 0

    async def step(self) -> float | None:
        def load(tx: Transaction) -> Machines:
            group = clusters.get_group(tx, self._lease.object_id)
            return Machines(self._world, clusters.get(tx, group.cluster_id), group)

        machines = await self._lease.run(load)
        group = machines.group
        if group.state == "gone":
            raise Finished
        try:
            is_clean, sighting = await self._delete(machines)
        except ProviderError as error:
            return await self._failed(machines, error)
        self._failures = 0
        state = self._conclusion(group, sighting) if is_clean else None
        if state is not None and state != group.state:
            await self._lease.run(lambda tx: _record(tx, group, state, sighting))
            self._wake_cluster(group.cluster_id)
            return AT_ONCE
        if sighting.nodes != group.nodes:
            await self._lease.run(lambda tx: clusters.change_group(tx, group, None, nodes=sighting.nodes))
        self._tries = 0 if state else self._tries + 1
        return self._sweep_pause(group) if state else backoff(self._tries, longest=5)

    async def report_fault(self, error: Exception) -> None:
        def report(tx: Transaction) -> None:
            group = clusters.get_group(tx, self._lease.object_id)
            _report_failure(
                tx, clusters.get(tx, group.cluster_id), group, ProviderError(repr(error)), final=True
            )

        await self._lease.run(report)

    def close(self) -> None:
        """It holds nothing."""

    async def _delete(self, machines: Machines) -> tuple[bool, Sighting]:
        is_clean = await (await machines.provider()).delete(machines.spec)
        sighting = await machines.look()
        if any(node.state == "unknown" for node in sighting.listed):
            raise UnknownOutcome(sighting.reason("unknown") or "the provider gives no known status")
        return is_clean and all(node.state == "gone" for node in sighting.listed), sighting

    def _conclusion(self, group: Group, sighting: Sighting) -> str | None:
        if group.creation == "unknown":
            # Not from the intent: the create may have been sent again long after that.
            watched = (
                self._world.stopwatch.surely_since(group.changed_at) if group.state == "tombstone" else 0
            )
            return "gone" if watched > LATE_CREATE_SECONDS else "tombstone"
        seen_to_go = bool(sighting.nodes) and sighting.all_are("gone")
        return "gone" if seen_to_go or sighting.is_conclusive or group.creation == "refused" else None

    async def _failed(self, machines: Machines, error: ProviderError) -> float:
        group = machines.group
        self._failures += 1
        if group.state == "tombstone":
            return self._sweep_pause(group)
        is_final = self._failures >= PATIENT_TRIES * (5 if isinstance(error, RateLimited) else 1)

        def report(tx: Transaction) -> None:
            cluster = clusters.get(tx, group.cluster_id)
            if cluster.wanted == "down":
                _report_failure(tx, cluster, group, error, final=is_final)
            elif self._failures == 1:
                warning = f"Cannot yet delete {_named(group)}, left by a failed try: {error.message}"
                events.record(tx, cluster.id, "warning", warning)

        await self._lease.run(report)
        self._wake_cluster(group.cluster_id)
        return max(backoff(self._failures), error.retry_after if isinstance(error, RateLimited) else 0)

    def _sweep_pause(self, group: Group) -> float:
        return sweep_pause(self._world.now() - group.changed_at)


def _record(tx: Transaction, group: Group, state: str, sighting: Sighting) -> None:
    for leftover in filter(None, (node.leftover for node in sighting.listed)):
        events.record(tx, group.cluster_id, "warning", leftover)
    news = "is confirmed gone" if state == "gone" else "is not there, and is watched in case it appears late"
    clusters.change_group(
        tx, group, ("note", f"The group {group.name} {news}"), state=state, nodes=sighting.nodes
    )


def _named(group: Group) -> str:
    return f"{', '.join(node.id for node in group.nodes) or group.name} on {group.offer.infra}"


def _report_failure(
    tx: Transaction, cluster: Cluster, group: Group, error: ProviderError, final: bool
) -> None:
    what = _named(group)
    if cluster.ending and cluster.ending.purge:
        warning = (
            f"These may be left, running: {what} ({error.message}). anysky deletes them if it reaches them."
        )
        clusters.change_group(tx, group, ("warning", warning), state="tombstone")
    elif cluster.wanted == "down":
        outcomes.say_why(tx, cluster, cluster.status, f"cannot delete {what}: {error.message}", "warning")
        if final:
            hint = (
                "They may still be running, so the cluster stays listed and anysky keeps trying. "
                f"To stop waiting for that: anysky down --purge {cluster.name}"
            )
            failure = AnyskyError(
                f"Cannot delete {what}: {error.message}.", " ".join(filter(None, (error.hint, hint)))
            )
            requests.finish_all(tx, cluster.id, ("down",), failure)
            outcomes.fail_waiting(tx, cluster, outcomes.interruption(cluster, "it is being taken down"))
