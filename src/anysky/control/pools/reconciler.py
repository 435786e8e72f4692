"""The reconciler of one pool: it keeps the right workers, and gives them tasks. It only changes rows."""

from collections.abc import Callable

from anysky.api.pools import SETUP_JOB
from anysky.api.statuses import ClusterStatus, JobStatus
from anysky.control import outcomes
from anysky.control.clusters.creation import demand_of, found_kept_cluster
from anysky.control.clusters.keepers import BUDGET_PAUSE_SECONDS, ClusterHandles, Effects, Follows, why_lost
from anysky.control.coordination.workqueue import Finished, backoff, warn_of_fault
from anysky.control.money import budget
from anysky.control.pools import sizing
from anysky.control.pools.dispatch import Dispatch, Host
from anysky.control.world import World
from anysky.errors import BudgetExceededError
from anysky.spec.config import Config
from anysky.state import clusters, jobs, managed, pools
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.leases import Lease
from anysky.state.managed_rows import Blueprint
from anysky.state.pools import Pool, Worker
from anysky.state.rows import Cluster

# A version whose workers fail this often in a row gets no more, until it is applied again.
MOST_FAILURES = 3


class PoolReconciler:
    def __init__(
        self,
        world: World,
        lease: Lease,
        wake: Callable[[], None],
        handles: ClusterHandles,
        wake_jobs: Callable[[list[int]], None],
    ) -> None:
        self._world = world
        self._lease = lease
        self._handles = handles
        self._wake_jobs = wake_jobs
        self._follows = Follows(world, handles, wake)

    async def step(self) -> float | None:
        caps = self._handles.budget()

        def advance(tx: Transaction) -> _Step:
            step = _Step(tx, self._world, pools.get(tx, self._lease.object_id), caps)
            step.advance()
            return step

        step = await self._lease.run(advance)
        self._wake_jobs(step.job_ids)
        delay = await self._follows.carry_out(step.effects)
        if step.pool.ended_at is not None:
            raise Finished
        return delay

    async def report_fault(self, error: Exception) -> None:
        await warn_of_fault(self._lease, error)

    def close(self) -> None:
        self._follows.close()


class _Step:
    def __init__(self, tx: Transaction, world: World, pool: Pool, caps: budget.Budget) -> None:
        self._tx = tx
        self._world = world
        self._caps = caps
        self._guests = pools.guests_of(tx, pool.id)
        self._workers = {worker.id: worker for worker in pools.workers_of(tx, pool.id)}
        self._clusters = {each.id: each for each in clusters.kept_by(tx, pool.id)}
        self.pool = pool
        self.effects = Effects(follow={managed.LINES, *self._clusters})
        self.job_ids: list[int] = []

    def advance(self) -> None:
        if self.pool.ended_at is not None:
            return
        for worker in list(self._workers.values()):
            self._observe(worker)
        if self.pool.wanted != "up":
            self._wind_down()
            return
        self._dispatch()
        self._resize()
        is_draining = any(each.version != self.pool.version for each in self._in("draining", "leaving"))
        seen = [self._seen(each, is_draining) for each in self._in("starting", "ready")]
        lacking, unwanted = sizing.turnover(self.pool, seen)
        for worker in (self._workers[each] for each in unwanted):
            why = (
                "the pool is smaller now"
                if worker.version == self.pool.version
                else "a newer version replaces it"
            )
            self._change(
                worker,
                ("step", f"Worker {worker.id} takes no more jobs: {why}"),
                state="draining",
                reason=why,
            )
        for worker in self._in("draining"):
            if not self._guests.get(worker.cluster_id):
                self._dismiss(worker, "retired", worker.reason or "")
        self._hire(lacking)

    def _in(self, *states: str) -> list[Worker]:
        return [each for each in self._workers.values() if each.state in states]

    def _seen(self, worker: Worker, is_draining: bool) -> sizing.Seen:
        search = self._clusters[worker.cluster_id].search
        return sizing.Seen(
            worker.id,
            is_current=worker.version == self.pool.version,
            is_ready=worker.state == "ready",
            is_busy=bool(self._guests.get(worker.cluster_id)),
            is_starved=bool(search and search.rounds) and not is_draining,
        )

    def _observe(self, worker: Worker) -> None:
        cluster = self._clusters.get(worker.cluster_id) or clusters.get(self._tx, worker.cluster_id)
        if worker.state != "leaving":
            setup = jobs.get(self._tx, cluster.id, SETUP_JOB) if worker.state == "starting" else None
            if setup and setup.status.is_terminal() and setup.status != JobStatus.SUCCEEDED:
                error = cluster.ending and cluster.ending.error
                is_own_fault = bool(error) or setup.interruption is None
                self._dismiss(
                    worker,
                    "failed" if is_own_fault else "lost",
                    error.message if error else setup.reason or "",
                )
            elif cause := self._loss(cluster):
                self._dismiss(worker, "lost", cause)
            elif setup and setup.status == JobStatus.SUCCEEDED:
                self._change(worker, ("done", f"Worker {worker.id} is ready"), state="ready")
                if worker.version == self.pool.version:
                    self.pool = pools.change(self._tx, self.pool, None, failures=0, reason=None)
        if cluster.ended_at is not None:
            self._change(self._workers[worker.id], ("note", f"Worker {worker.id} is gone"), state="gone")

    def _loss(self, cluster: Cluster) -> str | None:
        """A silent worker is replaced only when it is idle, since its job may be doing well."""
        if cause := why_lost(cluster, clusters.group_in_use(self._tx, cluster.id)):
            return cause
        if cluster.troubled_since is None or self._guests.get(cluster.id):
            return None
        due = cluster.troubled_since + Config(cluster.config).get("provision.lost_node_timeout")
        self.effects.due.append(due)
        return cluster.reason if due <= self._tx.now else None

    def _dismiss(self, worker: Worker, ending: str, reason: str) -> None:
        tx, pool = self._tx, self.pool
        news = {"retired": "is given back", "failed": "has failed", "lost": "is lost"}[ending]
        event: Event = (
            "step" if ending == "retired" else "warning",
            f"Worker {worker.id} {news}: {reason}",
        )
        self._change(worker, event, state="leaving", ending=ending, reason=reason)
        if (cluster := self._clusters.get(worker.cluster_id)) and not (
            cluster.ending and cluster.ending.unsaved
        ):
            outcomes.take_down(tx, cluster, reason, purge=pool.wanted == "purged")
            self.effects.wake.add(cluster.id)
        if ending == "failed" and worker.version == pool.version:
            failures = pool.failures + 1
            not_before = tx.now + backoff(failures, first=2)
            self.pool = pools.change(tx, pool, None, failures=failures, reason=reason, not_before=not_before)

    def _dispatch(self) -> None:
        ready = self._in("ready")
        has_switched = sum(each.version == self.pool.version for each in ready) >= self.pool.size.target
        if self.pool.mode == "blue_green" and any(each.version != self.pool.version for each in ready):
            ready = [each for each in ready if (each.version == self.pool.version) == has_switched]
        hosts = []
        for worker in sorted(ready, key=lambda each: -each.version):
            cluster, guests = (
                self._clusters[worker.cluster_id],
                self._guests.setdefault(worker.cluster_id, []),
            )
            if cluster.status == ClusterStatus.UP and (group := clusters.group_in_use(self._tx, cluster.id)):
                hosts.append(Host(worker.id, cluster, group.offer, guests))
        dispatch = Dispatch(self._tx, self._world, hosts)
        dispatch.serve(self.pool.id)
        self.job_ids += dispatch.job_ids
        self.effects.due += dispatch.due

    def _resize(self) -> None:
        tx, pool = self._tx, self.pool
        busy = sum(bool(self._guests.get(each.cluster_id)) for each in self._in("ready"))
        waiting = pools.queue_length(tx, pool.id)
        size, due = sizing.size_for(pool, waiting, busy, tx.now)
        news = (
            f"Scaling from {pool.size.target} to {size.target} workers ({busy} busy, {waiting} jobs waiting)"
        )
        event: Event | None = ("step", news) if size.target != pool.size.target else None
        self.pool = pools.change(tx, pool, event, size=size)
        self.effects.due += filter(None, [due])

    def _hire(self, count: int) -> None:
        tx, pool = self._tx, self.pool
        if not count or pool.failures >= MOST_FAILURES:
            return
        if tx.now < pool.not_before:
            self.effects.due.append(pool.not_before)
            return
        assert pool.sealed_blueprint is not None
        blueprint = self._world.vault.unseal(pool.sealed_blueprint, Blueprint)
        try:
            for _ in range(count):
                self._start_worker(blueprint)
        except BudgetExceededError as error:
            event: Event | None = None if pool.reason == error.message else ("warning", error.one_line)
            not_before = tx.now + BUDGET_PAUSE_SECONDS
            self.pool = pools.change(tx, self.pool, event, reason=error.message, not_before=not_before)
            self.effects.due.append(not_before)

    def _start_worker(self, blueprint: Blueprint) -> None:
        tx, pool = self._tx, self.pool
        offers = budget.admitted(tx, self._caps, blueprint.offers[0], demand_of(blueprint))
        number = pool.last_worker_id + 1
        cluster = found_kept_cluster(
            tx, self._world, f"{pool.name}-{number}", blueprint, offers, keeper=pool.id
        )
        worker = Worker(pool_id=pool.id, id=number, version=pool.version, cluster_id=cluster.id)
        pools.add_worker(tx, worker, ("step", f"Starting worker {number}"))
        self.pool = pools.change(tx, pool, None, last_worker_id=number)
        self.effects.wake.add(cluster.id)
        self.effects.follow.add(cluster.id)

    def _wind_down(self) -> None:
        for worker in self._in("starting", "ready", "draining"):
            self._dismiss(worker, "retired", "its pool is taken down")
        for cluster in clusters.kept_by(self._tx, self.pool.id) if self.pool.wanted == "purged" else ():
            if not (cluster.ending and cluster.ending.purge):
                outcomes.take_down(self._tx, cluster, "its pool is purged", purge=True)
                self.effects.wake.add(cluster.id)
        if not self._in("leaving"):
            changes = {"ended_at": self._tx.now, "live_name": None, "sealed_blueprint": None}
            self.pool = pools.change(
                self._tx, self.pool, ("done", f"Pool {self.pool.name} is down"), **changes
            )

    def _change(self, worker: Worker, event: Event, **changes: object) -> None:
        self._workers[worker.id] = pools.change_worker(self._tx, worker, event, **changes)
