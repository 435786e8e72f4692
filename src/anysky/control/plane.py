"""Starts the reconcilers, and lets the rest of the server wake them and wait for them."""

import asyncio
import contextlib
import functools
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from sqlalchemy.exc import SQLAlchemyError

from anysky.agent.protocol.link import Link
from anysky.control.agents.borrowed_links import visit
from anysky.control.clusters.disposal import Disposal
from anysky.control.clusters.keepers import ClusterHandles
from anysky.control.clusters.reconciler import ClusterReconciler
from anysky.control.coordination.lease_rounds import Queues, Rounds
from anysky.control.coordination.peer_servers import PeerServers
from anysky.control.coordination.workqueue import R, WorkQueue
from anysky.control.managed.notifier import Notifier
from anysky.control.managed.reconciler import JobReconciler
from anysky.control.managed.turns import Turns
from anysky.control.money.budget import Budget
from anysky.control.money.reconciler import BUDGET, MoneyReconciler
from anysky.control.pools.reconciler import PoolReconciler
from anysky.control.services.reconciler import ServiceReconciler
from anysky.control.volumes.reconciler import VolumeReconciler
from anysky.control.world import World
from anysky.errors import AnyskyError, DatabaseUnavailableError
from anysky.spec.config import Config
from anysky.state import clusters, jobs, leases, managed, notices, services, usage, volumes
from anysky.state.clusters import HEARD_SECONDS
from anysky.state.database import Transaction
from anysky.state.leases import Lease
from anysky.state.managed_rows import key_of

log = logging.getLogger(__name__)

# Just after a start or a sleep the rows may be hours old, so readers wait this long for the nodes' news.
_CATCH_UP_SECONDS = 4.0
_REFRESH_SECONDS = 30.0
_SHORTEST_SLEEP_SECONDS = 30.0
_REVIEW_PAUSE_SECONDS = 0.5
_REVIEW_PAUSE_PER_CLUSTER = 0.002  # a review may read every cluster, and must leave time for other work
_FRESH_TOMBSTONE_SECONDS = 3600.0


class ControlPlane:
    def __init__(self, world: World, own_config: Callable[[], Config]) -> None:
        self.world = world
        self._own_config = own_config
        self._budget = Budget()
        self._peer_servers = PeerServers(world)
        self._handles = ClusterHandles(self.wake, self.refresh, lambda: self._budget)
        self._clusters = self._queue("cluster", self._make_cluster_reconciler)
        self._disposals = self._queue("disposal", lambda lease: Disposal(world, lease, self.wake))
        self._money = self._queue("money", lambda lease: MoneyReconciler(world, lease, own_config, self.wake))
        self._jobs = self._queue("job", self._make_job_reconciler)
        self._pools = self._queue("pool", self._make_pool_reconciler)
        self._services = self._queue("service", self._make_service_reconciler)
        self._turns = self._queue("turns", lambda lease: Turns(lease, self._jobs.wake, self.wake))
        self._volumes = self._queue("volume", lambda lease: VolumeReconciler(world, lease, self.wake))
        self._notifier = self._queue("notifier", lambda lease: Notifier(world, lease, self._wake_notifier))
        self._rounds = Rounds(
            world,
            self._peer_servers,
            Queues(
                self._clusters,
                self._disposals,
                self._jobs,
                self._pools,
                self._services,
                self._volumes,
                {managed.LINES: self._turns, notices.DUE: self._notifier},
            ),
        )
        world.database.subscribe(managed.LINES, lambda: self._turns.wake_unless_elsewhere(managed.LINES))
        world.database.subscribe(clusters.GIVEN_BACK, self._tell_of_room)
        world.database.subscribe(notices.DUE, self._wake_notifier)
        self._answer("hurry", self._clusters, self._hurry_here)
        self._answer("refresh", self._clusters, lambda key: self._refresh_here([key]))
        self._answer("step", self._services, lambda key: self._step_service_here(key, _REFRESH_SECONDS))
        self._rounds.before_each.append(self._notice_sleep)
        self._lead = math.inf  # of the time of day over the timers' clock
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        self._read_budget()
        living = await self._rounds.make_one()
        self._tasks = [
            asyncio.create_task(self.settle(living, _CATCH_UP_SECONDS)),
            asyncio.create_task(self._rounds.keep_making()),
            asyncio.create_task(self._watch_spending()),
            asyncio.create_task(self._note_who_answers()),
            asyncio.create_task(self._rounds.watch_volumes()),
        ]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        queues = (
            self._turns,
            self._pools,
            self._services,
            self._jobs,
            self._clusters,
            self._disposals,
            self._volumes,
            self._money,
        )
        await asyncio.gather(*(queue.close() for queue in (self._notifier, *queues)))
        self._peer_servers.close()
        if self.world.database.is_shared:  # so that the others need not wait for our leases to lapse
            with contextlib.suppress(DatabaseUnavailableError):
                await self.world.database.run(lambda tx: leases.resign(tx, self.world.server_id))

    @property
    def held_clusters(self) -> list[str]:
        return list(self._clusters.reconcilers)

    def open_links(self) -> dict[str, dict[int, Link]]:
        """By cluster and rank."""
        found: dict[str, dict[int, Link]] = {}
        for cluster_id, reconciler in self._clusters.reconcilers.items():
            for rank, node in reconciler.links.by_rank.items():
                if node.link and node.settings_sent:
                    found.setdefault(cluster_id, {})[rank] = node.link
        return found

    def wake(self, cluster_id: str) -> None:
        self._clusters.wake(cluster_id)

    def wake_jobs(self, job_ids: Sequence[int]) -> None:
        for job_id in job_ids:
            self._jobs.wake(key_of(job_id))

    def wake_pool(self, pool_id: str) -> None:
        self._pools.wake(pool_id)

    def wake_service(self, service_id: str) -> None:
        self._services.wake(service_id)

    async def step_service(self, service_id: str, seconds: float) -> None:
        await self._step_service_here(service_id, seconds)
        if self._services.is_elsewhere(service_id):
            await self._peer_servers.ask("step", service_id, seconds)

    def review_spending(self) -> None:
        self.world.database.broadcast(usage.CHANGES)

    def hurry(self, cluster_id: str, groups: Sequence[str] = ()) -> None:
        """For a user's wish: what failed a while ago is tried again at once."""
        for name in groups:
            self._disposals.wake(name)
        if self._clusters.is_elsewhere(cluster_id):
            self._peer_servers.tell("hurry", cluster_id)
        else:
            self._hurry_here(cluster_id)

    async def caught_up(self) -> None:
        self._notice_sleep()
        await asyncio.shield(self._tasks[0])

    async def refresh(self, cluster_ids: Sequence[str]) -> None:
        await self._refresh_here(cluster_ids)
        if others := list(filter(self._clusters.is_elsewhere, cluster_ids)):
            await asyncio.gather(
                *(self._peer_servers.ask("refresh", key, _REFRESH_SECONDS) for key in others)
            )

    async def settle(self, cluster_ids: Sequence[str], seconds: float) -> None:
        pending = list(cluster_ids)

        def is_settled() -> bool:
            while pending and self._is_current(pending[-1]):
                pending.pop()
            return not pending

        await self._clusters.stepped.until(is_settled, seconds)

    @contextlib.asynccontextmanager
    async def linked(self, cluster_id: str, rank: int, seconds: float) -> AsyncIterator[Link | None]:
        """The link to a node, for what needs no lease. None if the node cannot be reached in that time."""
        link = await self._own_link(cluster_id, rank, seconds)
        with contextlib.ExitStack() as cleanup:
            if link is None and self._clusters.is_elsewhere(cluster_id):
                with contextlib.suppress(TimeoutError):
                    link = await asyncio.wait_for(visit(self.world, cluster_id, rank), seconds)
                    cleanup.callback(link.close if link else lambda: None)
            yield link

    async def _own_link(self, cluster_id: str, rank: int, seconds: float) -> Link | None:
        def link() -> Link | None:
            reconciler = self._clusters.reconcilers.get(cluster_id)
            node = reconciler.links.by_rank.get(rank) if reconciler else None
            return node.link if node and node.settings_sent else None

        if link() is None:
            self.hurry(cluster_id)
        await self._clusters.stepped.until(lambda: link() or self._is_current(cluster_id), seconds)
        return link()

    async def has_something_to_watch(self) -> bool:
        def look(tx: Transaction) -> bool:
            fresh = tx.now - _FRESH_TOMBSTONE_SECONDS
            return (
                managed.any_unfinished(tx)
                or notices.any_left(tx)
                or any((job.ended_at or tx.now) > fresh for job in jobs.to_be_shipped(tx))
                or bool(services.living(tx))
                or any(cluster.status != "STOPPED" or cluster.down_after for cluster in clusters.living(tx))
                or bool(clusters.groups_in(tx, "deleting"))
                or any(group.changed_at > fresh for group in clusters.groups_in(tx, "tombstone"))
                or any(each.live_name or each.changed_at > fresh for each in volumes.unsettled(tx))
            )

        return await self.world.database.run(look)

    def _queue(self, name: str, make: Callable[[Lease], R]) -> WorkQueue[R]:
        return WorkQueue(name, self.world, self._peer_servers, make)

    def _answer(self, verb: str, queue: WorkQueue[R], act: Callable[[str], Awaitable[None] | None]) -> None:
        self._peer_servers.answer(verb, lambda key, _: act(key) if queue.has(key) else None)

    def _notice_sleep(self) -> None:
        """Timers stand still while the computer sleeps. A clock that is set forward looks the same."""
        before, self._lead = self._lead, self.world.now() - asyncio.get_running_loop().time()
        if (slept := self._lead - before) < _SHORTEST_SLEEP_SECONDS:
            return
        log.info("this computer slept for %.0f s, or its clock was set forward", slept)
        for reconciler in self._clusters.reconcilers.values():
            reconciler.start_afresh("this computer slept")
        self._rounds.catch_up()
        self._tasks[0] = asyncio.create_task(self._catch_up_after_sleep())

    async def _catch_up_after_sleep(self) -> None:
        await self.settle(self.held_clusters, _CATCH_UP_SECONDS)
        self._money.wake_unless_elsewhere(BUDGET)

    def _hurry_here(self, cluster_id: str) -> None:
        if reconciler := self._clusters.reconcilers.get(cluster_id):
            for link in reconciler.links.by_rank.values():
                link.try_again_now()
        self.wake(cluster_id)

    async def _refresh_here(self, cluster_ids: Sequence[str]) -> None:
        for cluster_id in cluster_ids:
            if reconciler := self._clusters.reconcilers.get(cluster_id):
                reconciler.look_again()
            self._clusters.wake_unless_elsewhere(cluster_id)
        await self.settle(cluster_ids, _REFRESH_SECONDS)

    async def _step_service_here(self, service_id: str, seconds: float) -> None:
        self._services.wake_unless_elsewhere(service_id)
        await self._services.stepped.until(lambda: not self._services.is_stepping(service_id), seconds)

    def _is_current(self, cluster_id: str) -> bool:
        reconciler = self._clusters.reconcilers.get(cluster_id)
        is_stepping = self._clusters.is_stepping(cluster_id)
        return not is_stepping and (reconciler is None or reconciler.is_current)

    def _make_cluster_reconciler(self, lease: Lease) -> ClusterReconciler:
        return ClusterReconciler(self.world, lease, lambda: self.wake(lease.object_id), self._disposals.wake)

    def _wake_notifier(self) -> None:
        self._notifier.wake_unless_elsewhere(notices.DUE)

    def _tell_of_room(self) -> None:
        for turns in self._turns.reconcilers.values():
            turns.has_room_news = True
        self._turns.wake_unless_elsewhere(managed.LINES)

    def _make_job_reconciler(self, lease: Lease) -> JobReconciler:
        return JobReconciler(self.world, lease, lambda: self._jobs.wake(lease.object_id), self._handles)

    def _make_pool_reconciler(self, lease: Lease) -> PoolReconciler:
        wake = functools.partial(self.wake_pool, lease.object_id)
        return PoolReconciler(self.world, lease, wake, self._handles, self.wake_jobs)

    def _make_service_reconciler(self, lease: Lease) -> ServiceReconciler:
        return ServiceReconciler(self.world, lease, lambda: self.wake_service(lease.object_id), self._handles)

    async def _watch_spending(self) -> None:
        await self.caught_up()  # or machines that stopped long ago would count as spending
        with self.world.database.following(usage.CHANGES) as changed:
            self._rounds.on_handover.append(changed.set)
            while True:
                changed.clear()
                self._read_budget()
                self._money.wake_unless_elsewhere(BUDGET)
                await asyncio.sleep(
                    max(_REVIEW_PAUSE_SECONDS, len(self._clusters.reconcilers) * _REVIEW_PAUSE_PER_CLUSTER)
                )
                await changed.wait()

    def _read_budget(self) -> None:
        with contextlib.suppress(AnyskyError):  # while the config file is broken, the last one holds
            self._budget = Budget.of(self._own_config())

    async def _note_who_answers(self) -> None:
        def note(tx: Transaction, heard: list[str], due: float) -> None:
            # Just after this computer has slept, links look alive that are long dead. It may have fallen
            # asleep with this write on its way.
            if tx.now - due < HEARD_SECONDS / 2:
                clusters.note_heard(tx, heard)

        while True:
            due = self.world.now() + HEARD_SECONDS
            await asyncio.sleep(HEARD_SECONDS)
            if heard := [key for key, each in self._clusters.reconcilers.items() if each.links.link(0)]:
                with contextlib.suppress(SQLAlchemyError, DatabaseUnavailableError):
                    await self.world.database.run(functools.partial(note, heard=heard, due=due))
