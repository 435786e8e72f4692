"""The reconciler of one managed job. It only changes rows: machines are the cluster reconciler's."""

from collections.abc import Callable

from anysky.api.managed import ManagedJobStatus
from anysky.control.clusters.keepers import ClusterHandles, Effects, Follows
from anysky.control.coordination.workqueue import Finished, warn_of_fault
from anysky.control.managed import peers
from anysky.control.managed.task_step import Step, TaskStep
from anysky.control.money.budget import Budget
from anysky.control.world import World
from anysky.state import managed
from anysky.state.database import Transaction
from anysky.state.leases import Lease
from anysky.state.managed_rows import job_id_in


class JobReconciler:
    def __init__(self, world: World, lease: Lease, wake: Callable[[], None], handles: ClusterHandles) -> None:
        self._world = world
        self._lease = lease
        self._handles = handles
        self._follows = Follows(world, handles, wake)

    async def step(self) -> float | None:
        caps = self._handles.budget()
        effects, has_ended = await self._lease.run(lambda tx: self._advance(tx, caps))
        delay = await self._follows.carry_out(effects)
        if has_ended:
            raise Finished
        return delay

    async def report_fault(self, error: Exception) -> None:
        await warn_of_fault(self._lease, error)

    def close(self) -> None:
        self._follows.close()

    def _advance(self, tx: Transaction, caps: Budget) -> tuple[Effects, bool]:
        job = managed.get(tx, job_id_in(self._lease.object_id) or 0)
        assert job is not None
        step = Step(tx, self._world, job, caps, self._follows.looked_at)
        if job.ended_at is not None:
            return step.effects, True
        tasks = [TaskStep(step, task, []) for task in managed.tasks_of(tx, job.id)]
        for attempt in managed.attempts_of(tx, job.id):
            tasks[attempt.task_id].attempts.append(attempt)
        for task in tasks:  # each comes after those that it depends on
            _heed_dependencies(task, tasks)
            task.advance()
        if job.is_group:
            _end_companions(tasks, step)
        if job.is_connected:
            step.effects.wake |= peers.publish(tx, job)
        # A group's tasks start together, so that each finds the others.
        if not job.is_group or all(task.is_ready_to_run() for task in tasks if task.task.stage != "done"):
            for task in tasks:
                task.let_run()
        if has_ended := all(task.is_settled for task in tasks):
            managed.end(tx, job)
        return step.effects, has_ended


def _heed_dependencies(task: TaskStep, tasks: list[TaskStep]) -> None:
    if task.task.stage != "blocked":
        return
    needed = [tasks[index].task for index in task.task.depends_on]
    for each in needed:
        if each.status.is_terminal() and each.status != ManagedJobStatus.SUCCEEDED:
            task.end(
                ManagedJobStatus.CANCELLED,
                f"it depends on {each.name or f'task {each.id}'}, which is {each.status}",
            )
            return
    if all(each.status == ManagedJobStatus.SUCCEEDED for each in needed):
        task.unblock()


def _end_companions(tasks: list[TaskStep], step: Step) -> None:
    """Once a group's primary tasks have ended, the others get their delay; none if a primary one failed."""
    primary = [each.task for each in tasks if each.task.termination_delay is None]
    if not all(each.stage == "done" for each in primary):
        return
    ended_at = max(each.ended_at or 0 for each in primary)
    went_well = all(each.status == ManagedJobStatus.SUCCEEDED for each in primary)
    for task in tasks:
        if task.task.stage != "done" and task.task.cancel_reason is None:
            due = ended_at + (task.task.termination_delay or 0) * went_well
            step.effects.due.append(due)
            if due <= step.tx.now:
                task.cancel("the group's primary tasks have ended")
