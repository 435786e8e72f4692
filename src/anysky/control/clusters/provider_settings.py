"""Keeps a running group's settings at its provider in step: its open ports, and what a power-off does.

A node has no credentials, so powering off is all that it can do to end its billing. That is made to delete
it only while autodown is set and every verdict, log and write to a bucket is safe.
At any other time it stops the node.
"""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from anysky.control.coordination.workqueue import backoff
from anysky.control.machines import Machines
from anysky.errors import AnyskyError
from anysky.providers.errors import ProviderError
from anysky.state import clusters, events, requests
from anysky.state.database import Transaction
from anysky.state.leases import Lease
from anysky.state.rows import Job, Peers, PowerOff

Change = Callable[[Machines], Awaitable[Machines]]


class Adjuster:
    """A failure holds no job up: it is reported once, and tried again later."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._failures: dict[str, int] = {}
        self._retry_at: dict[str, float] = {}
        self._version = 0
        self._admitted: tuple[str, list[str]] | None = None

    def pause(self, now: float) -> float | None:
        """Until the next try."""
        return max(min(self._retry_at.values()) - now, 0.1) if self._retry_at else None

    async def open_ports(self, machines: Machines) -> Machines:
        ports = machines.cluster.resources[machines.group.offer.alternative].ports

        async def change(machines: Machines) -> Machines:
            await (await machines.provider()).open_ports(machines.spec)
            nodes = machines.group.nodes
            if nodes[0].endpoints is not None:  # the provider chooses where they are
                nodes = [replace(nodes[0], endpoints=(await machines.look()).nodes[0].endpoints), *nodes[1:]]
            return await self._store(machines, ports=ports, nodes=nodes)

        is_needed = ports != machines.group.ports
        return await self._try("ports", machines, change if is_needed else None, "Cannot open the ports")

    async def admit_peers(self, machines: Machines) -> Machines:
        peers = machines.cluster.peers or Peers()
        wanted = machines.group.name, sorted({peers.addresses[name] for name in peers.inside})

        async def change(machines: Machines) -> Machines:
            await (await machines.provider()).admit(machines.spec, wanted[1])
            self._admitted = wanted
            return machines

        is_needed = wanted != self._admitted and bool(peers.inside or self._admitted)
        trouble = "Cannot let the group's other tasks in"
        return await self._try("peers", machines, change if is_needed else None, trouble)

    async def protect_disks(self, machines: Machines, open_jobs: list[Job]) -> Machines:
        """Before the nodes are given a job, or told of anything that ends in a stop."""
        is_needed = machines.group.power_off != "stops" and not _is_disposable(machines, open_jobs)
        trouble = (
            "Cannot make the nodes keep their disks when they power off, so they will not stop themselves"
        )
        return await self._try("stops", machines, self._setting("stops") if is_needed else None, trouble)

    async def allow_deletion(self, machines: Machines, open_jobs: list[Job], head_knows: bool) -> Machines:
        is_needed = (
            head_knows
            and machines.group.power_off != "deletes"
            and _is_disposable(machines, open_jobs)
            and machines.unverified_provider().chooses_power_off(machines.spec)
        )
        trouble = "With the server off, autodown may only stop the nodes, to be deleted once it is back"
        return await self._try("deletes", machines, self._setting("deletes") if is_needed else None, trouble)

    def _setting(self, effect: PowerOff) -> Change:
        async def change(machines: Machines) -> Machines:
            await machines.provider()  # so that bad credentials leave the setting known
            machines = await self._store(machines, power_off="unknown")
            provider = await machines.provider_under(self._lease)
            await provider.set_power_off(machines.spec, deletes=effect == "deletes")
            return await self._store(machines, power_off=effect)

        return change

    async def _try(self, what: str, machines: Machines, change: Change | None, trouble: str) -> Machines:
        cluster, now = machines.cluster, machines.world.now
        if cluster.settings_version != self._version:  # a new wish gets a fresh try, and a fresh answer
            self._version, self._failures, self._retry_at = cluster.settings_version, {}, {}
        try:
            if change is not None and now() < self._retry_at.get(what, 0):
                return machines
            machines = await change(machines) if change else machines
        except ProviderError as error:
            self._failures[what] = self._failures.get(what, 0) + 1
            self._retry_at[what] = now() + backoff(self._failures[what], first=2, longest=300)
            failure = AnyskyError(f"{trouble}: {error.message}. anysky keeps trying.", error.hint)

            def report(tx: Transaction) -> Machines:
                if self._failures[what] == 1:
                    events.record(tx, cluster.id, "warning", failure.message)
                if what == "stops" and cluster.autostop and not cluster.autostop.down:
                    requests.finish_all(tx, cluster.id, ("autostop",), failure)
                return Machines(machines.world, cluster, clusters.get_group(tx, machines.group.name))

            return await self._lease.run(report)
        self._failures.pop(what, None)
        self._retry_at.pop(what, None)
        return machines

    async def _store(self, machines: Machines, **changes: object) -> Machines:
        group = await self._lease.run(lambda tx: clusters.change_group(tx, machines.group, None, **changes))
        return Machines(machines.world, machines.cluster, group)


def _is_disposable(machines: Machines, open_jobs: list[Job]) -> bool:
    cluster = machines.cluster
    may_hold_news = open_jobs or cluster.writes_to_buckets
    return cluster.wanted == "up" and bool(cluster.autostop and cluster.autostop.down) and not may_hold_news
