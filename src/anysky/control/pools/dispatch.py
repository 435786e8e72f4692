"""Hands a pool's waiting tasks to the workers that have room for them."""

from dataclasses import dataclass

from anysky.api.managed import ManagedJobStatus
from anysky.api.plans import Offer
from anysky.control.managed.attempts import Attempts, LimitReached
from anysky.control.world import World
from anysky.planner.fit import fitting_alternative, shortfall
from anysky.spec.task import TaskSpec
from anysky.state import managed, waiting_lines
from anysky.state.database import Transaction
from anysky.state.managed_rows import Attempt, ManagedJob, ManagedTask
from anysky.state.rows import Cluster

# How far past the tasks that cannot start yet the line is searched.
_LOOK_AHEAD = 100


@dataclass
class Host:
    """A ready worker."""

    id: int
    cluster: Cluster
    offer: Offer
    guests: list[Attempt]


def seats(task: TaskSpec, offer: Offer) -> int:
    """How many such tasks a worker holds at once. One that names no size takes all of it."""
    spec = fitting_alternative(task, offer)
    assert spec is not None
    cards = sum((offer.accelerators or {}).values())
    shares = [
        (cards, spec.accelerators.count if spec.accelerators else cards),
        (offer.cpus, spec.cpus and spec.cpus.value),
        (offer.memory_gb, spec.memory and not spec.memory.per_cpu and spec.memory.value),
    ]
    return max(1, min((int(has / needs + 1e-6) for has, needs in shares if has and needs), default=1))


def _copies_of(job: ManagedJob) -> range:
    """The ids of the jobs of its submission."""
    return range(job.id - job.rank, job.id - job.rank + job.count)


class Dispatch:
    def __init__(self, tx: Transaction, world: World, hosts: list[Host]) -> None:
        self._tx = tx
        self._world = world
        self._hosts = hosts
        self._full: list[tuple[int, range]] = []  # tasks for which there is no room, and their jobs
        self.job_ids: list[int] = []  # to wake
        self.due: list[float] = []

    def serve(self, line: str) -> None:
        for task in (
            waiting_lines.first(self._tx, line, "waiting", len(self._hosts) + _LOOK_AHEAD)
            if self._hosts
            else ()
        ):
            if task.not_before > self._tx.now:
                self.due.append(task.not_before)
            elif not any(task.id == full and task.job_id in copies for full, copies in self._full):
                job = managed.get(self._tx, task.job_id)
                assert job is not None
                self._place(job, task)

    def _place(self, job: ManagedJob, task: ManagedTask) -> None:
        tx, attempts = self._tx, Attempts(self._tx, self._world, job, task)
        spec = attempts.blueprint.tasks[task.id].task
        if not all(each.is_over for each in attempts.earlier):
            return
        host = next((each for each in self._hosts if self._has_room(each, job, task, spec)), None)
        if host is None:
            self._full.append((task.id, _copies_of(job)))
            return
        self.job_ids.append(job.id)
        try:
            host.guests.append(attempts.begin_on(host.cluster.id, owns_cluster=False))
        except LimitReached as limit:
            ending = {
                "status": ManagedJobStatus.FAILED,
                "stage": "done",
                "reason": limit.message,
                "ended_at": tx.now,
            }
            managed.change_task(tx, task, ("warning", f"FAILED: {limit.message}"), **ending)
            return
        status = ManagedJobStatus.RECOVERING if task.started_at else ManagedJobStatus.STARTING
        event = f"Attempt {len(attempts.earlier) + 1} goes to worker {host.id} of pool {job.pool}"
        managed.change_task(tx, task, ("step", event), status=status, stage="alive")

    def _has_room(self, host: Host, job: ManagedJob, task: ManagedTask, spec: TaskSpec) -> bool:
        """Only copies of one task share a worker, since they share its workdir too."""
        if shortfall(spec, host.offer, host.cluster.num_nodes):
            return False
        if not host.guests:
            return True
        other = host.guests[0]
        is_copy = other.task_id == task.id and other.job_id in _copies_of(job)
        return is_copy and len(host.guests) < seats(spec, host.offer)
