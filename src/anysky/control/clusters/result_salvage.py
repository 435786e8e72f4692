"""Starts a head that stopped itself while the server was off, to fetch the verdicts and logs on its disk."""

from msgspec.structs import replace

from anysky.api.statuses import JobStatus
from anysky.control import outcomes
from anysky.control.coordination.workqueue import AT_ONCE, backoff
from anysky.control.machines import Machines
from anysky.providers.errors import CredentialsError, NotReached, ProviderError, RateLimited
from anysky.state import clusters
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.leases import Lease

# Counted by the running server, so that time spent off, or cut off from the provider, uses none of it.
PATIENCE_SECONDS = 1800.0
_POLL_SECONDS = 2.0


class Salvage:
    def __init__(self, lease: Lease, now: float) -> None:
        self._lease = lease
        self._since = now
        self._due = now
        self._failures = 0
        self._trouble = "the head did not answer"

    async def step(self, machines: Machines) -> float:
        """For as long as there is no link to the head."""
        now = machines.world.now()
        if now < self._due:
            return self._due - now
        if now - self._since > PATIENCE_SECONDS:
            return await self._give_up(machines, self._trouble)
        try:
            sighting = await machines.look()
            if sighting.nodes[0].state == "gone":
                return await self._give_up(machines, "the head is gone")
            if sighting.nodes[0].state == "stopped":
                await (await machines.provider_under(self._lease)).start_head(machines.spec)
        except ProviderError as error:
            return await self._failed(machines, error)
        self._due = now + _POLL_SECONDS
        if sighting.nodes == machines.group.nodes:
            return _POLL_SECONDS
        await self._lease.run(
            lambda tx: clusters.change_group(tx, machines.group, None, nodes=sighting.nodes)
        )
        return AT_ONCE

    async def _failed(self, machines: Machines, error: ProviderError) -> float:
        cluster, now = machines.cluster, machines.world.now()
        self._failures += 1
        self._due = now + backoff(self._failures, first=_POLL_SECONDS, longest=60)
        if isinstance(error, CredentialsError | NotReached):
            self._since = now
        if not isinstance(error, RateLimited):
            self._trouble = f"the head could not be started: {error.message}"
            reason = f"cannot yet start the head to fetch its jobs' results: {error.message}"
            await self._lease.run(lambda tx: outcomes.say_why(tx, cluster, cluster.status, reason, "warning"))
        return self._due - now

    async def _give_up(self, machines: Machines, cause: str) -> float:
        cluster = machines.cluster
        assert cluster.ending is not None
        ending = replace(cluster.ending, nodes_told=True)

        def record(tx: Transaction) -> None:
            event: Event = ("warning", f"The results of the last jobs were not fetched: {cause}")
            changed = clusters.change(tx, cluster, event, ending=ending)
            outcomes.close_jobs(
                tx, changed, JobStatus.FAILED_DRIVER, f"outcome unknown: {cause}", "unknown", may_linger=True
            )

        await self._lease.run(record)
        return AT_ONCE
