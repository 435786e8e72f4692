"""Moves one task a little towards its end. All of it happens in one transaction."""

import contextlib
from dataclasses import dataclass, field

from msgspec.structs import replace

from anysky.api.managed import ManagedJobStatus as Status
from anysky.api.statuses import JobStatus
from anysky.control import outcomes
from anysky.control.clusters import node_replacement
from anysky.control.clusters.keepers import BUDGET_PAUSE_SECONDS, Effects
from anysky.control.managed import verdicts
from anysky.control.managed.attempts import Attempts, LimitReached
from anysky.control.managed.deadline_steering import Steering
from anysky.control.managed.verdicts import Verdict
from anysky.control.money.budget import Budget
from anysky.control.world import World
from anysky.errors import BudgetExceededError
from anysky.spec.config import Config
from anysky.state import clusters, events, jobs, managed
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.managed_rows import Attempt, Course, ManagedJob, ManagedTask, Stage
from anysky.state.rows import Cluster, Group, Job

# For a job that is moved on purpose to write a checkpoint in.
_MOVING_GRACE_SECONDS = 60.0


@dataclass(frozen=True)
class Step:
    tx: Transaction
    world: World
    job: ManagedJob
    caps: Budget
    looked_at: set[str]  # clusters whose provider has been asked since their job failed
    effects: Effects = field(default_factory=Effects)


class TaskStep:
    def __init__(self, step: Step, task: ManagedTask, attempts: list[Attempt]) -> None:
        self._step = step
        self._tx = step.tx
        self.task = task
        self.attempts = attempts

    @property
    def current(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1].outcome is None else None

    @property
    def is_settled(self) -> bool:
        return self.task.stage == "done" and all(each.is_over for each in self.attempts)

    @property
    def may_rent(self) -> bool:
        """Machines are rented while the last attempt may still be running, but only once."""
        return all(each.is_over for each in self.attempts[:-1])

    def advance(self) -> None:
        if self.current is not None:
            self._follow(self.current)
            self._keep_survivors()
        for index, attempt in enumerate(self.attempts):
            if attempt.outcome is not None:
                self.attempts[index] = self._wind_up(attempt)
        task = self.task
        if task.course is not None and task.stage not in ("blocked", "done") and task.cancel_reason is None:
            self._steer(task.course)
            return
        self._dismiss_scout()
        if task.stage == "done" or self.current is not None:
            return
        if task.cancel_reason is not None:
            if all(each.is_over for each in self.attempts):
                self.end(Status.CANCELLED, task.cancel_reason)
        elif task.stage == "launching" and self.may_rent:
            self._begin()

    def is_ready_to_run(self) -> bool:
        """Its machines are up, or it has had them before."""
        current = self.current
        return self.task.started_at is not None or bool(current and self._rows(current)[0].up_generation)

    def let_run(self) -> None:
        """The one place where a script is allowed to start."""
        current = self.current
        if current and not self.task.cancel_reason and all(each.is_over for each in self.attempts[:-1]):
            _, job = self._rows(current)
            if job.is_withheld and job.status == JobStatus.INIT:
                jobs.change(self._tx, job, is_withheld=False)
                self._step.effects.wake.add(current.cluster_id)

    def unblock(self) -> None:
        self._change(None, stage="launching" if self.task.course else "waiting")

    def leave(self, reason: str) -> None:
        """Ends the present attempt, though nothing is wrong with it."""
        if (attempt := self.current) is not None:
            cluster, job = self._rows(attempt)
            if not job.status.is_terminal():
                outcomes.cancel_job(self._tx, cluster, job, reason, _MOVING_GRACE_SECONDS)
            self._step.effects.wake.add(cluster.id)
            self._step.effects.due.append(0)
            self._conclude(attempt, job, Verdict("moved", reason, None))

    def adopt(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        self._step.effects.wake.add(attempt.cluster_id)
        self._step.effects.follow.add(attempt.cluster_id)
        status = Status.RECOVERING if self.task.started_at else Status.STARTING
        doing = f"goes to {attempt.infra}" if attempt.infra else "is looking for a place"
        self._change(("step", f"Attempt {attempt.number} {doing}"), status=status, reason=None)

    def explain(self, reason: str) -> None:
        if reason != self.task.reason:
            self._change(("step", outcomes.sentence(reason)), reason=reason)

    def _dismiss_scout(self) -> None:
        scout = self.task.course.scout if self.task.course else None
        if scout and (cluster := clusters.get(self._tx, scout.cluster_id)).wanted != "down":
            outcomes.take_down(self._tx, cluster, "its job needs no more machines")
            self._step.effects.wake.add(cluster.id)

    def _steer(self, course: Course) -> None:
        steering = Steering(self._step, self, course)
        try:
            steering.advance()
        except LimitReached as limit:
            self.end(Status.FAILED, limit.message)
        if steering.course != course:
            self._change(None, course=steering.course)

    def cancel(self, reason: str) -> None:
        if self.task.stage != "done" and self.task.cancel_reason is None:
            self.task = cancel(self._tx, self.task, reason)

    def end(self, status: Status, reason: str | None, exit_code: int | None = None) -> None:
        kind: events.Kind = "warning" if status.is_failed() else "done"
        event = (kind, f"{status}: {reason}" if reason else str(status))
        self._dismiss_scout()
        self._change(
            event, status=status, stage="done", reason=reason, exit_code=exit_code, ended_at=self._tx.now
        )

    def _rows(self, attempt: Attempt) -> tuple[Cluster, Job]:
        job = jobs.get(self._tx, attempt.cluster_id, attempt.cluster_job_id)
        assert job is not None
        return clusters.get(self._tx, attempt.cluster_id), job

    def _follow(self, attempt: Attempt) -> None:
        tx, effects = self._tx, self._step.effects
        cluster, job = self._rows(attempt)
        group = clusters.group_in_use(tx, cluster.id)
        effects.follow.add(cluster.id)
        if attempt.offer is None and cluster.up_generation:
            offer = (group or clusters.last_group(tx, cluster.id)).offer
            attempt = managed.change_attempt(tx, attempt, offer=offer, infra=offer.infra)
        if job.started_at and attempt.started_at is None:
            attempt = managed.change_attempt(tx, attempt, started_at=min(job.started_at, tx.now))
            self._note_start(attempt)
        self.attempts[-1] = attempt
        verdict = _judge(cluster, job, group)
        is_unchecked = group is not None and cluster.wanted == "up" and cluster.id not in self._step.looked_at
        if verdict is not None and verdict.outcome == "failed" and is_unchecked:
            effects.look.add(cluster.id)
        elif verdict is not None:
            self._conclude(attempt, job, verdict)
        elif self.task.cancel_reason is not None:
            self._interrupt(attempt, cluster, job)
        else:
            self._note_stage(cluster)
            self._limit_silence(cluster)

    def _note_start(self, attempt: Attempt) -> None:
        task, again = self.task, " again" * (self.task.started_at is not None)
        status = Status.CANCELLING if task.cancel_reason else Status.RUNNING
        changes = {"last_recovered_at" if again else "started_at": attempt.started_at}
        self._change(("done", f"Running{again} on {attempt.infra}"), status=status, reason=None, **changes)

    def _note_stage(self, cluster: Cluster) -> None:
        stage: Stage = "starved" if cluster.search and cluster.search.rounds else "launching"
        if cluster.up_generation:
            stage = "alive"
        if stage != self.task.stage:
            self._change(None, stage=stage)

    def _limit_silence(self, cluster: Cluster) -> None:
        """Only on the user's word: what is given up may still be running."""
        limit = Config(cluster.config).get("jobs.unreachable_timeout")
        if limit is None or cluster.troubled_since is None or (cluster.ending and cluster.ending.purge):
            return
        if self._tx.now < cluster.troubled_since + limit:
            self._step.effects.due.append(cluster.troubled_since + limit)
            return
        outcomes.take_down(self._tx, cluster, "its `jobs.unreachable_timeout` has passed", purge=True)
        self._step.effects.wake.add(cluster.id)

    def _interrupt(self, attempt: Attempt, cluster: Cluster, job: Job) -> None:
        reason = self.task.cancel_reason or ""
        if job.cancel_reason is None and not job.status.is_terminal():
            outcomes.cancel_job(self._tx, cluster, job, reason)
            if attempt.owns_cluster:
                outcomes.take_down(self._tx, cluster, reason, flush_seconds=self.task.flush_seconds)
            self._step.effects.wake.add(cluster.id)
            self._step.effects.due.append(0)
        self._limit_silence(clusters.get(self._tx, cluster.id))

    def _conclude(self, attempt: Attempt, job: Job, verdict: Verdict) -> None:
        tx, task = self._tx, self.task
        ended_at = min(job.ended_at or tx.now, tx.now)
        self.attempts[-1] = managed.change_attempt(
            tx, attempt, outcome=verdict.outcome, reason=verdict.reason, ended_at=ended_at
        )
        is_retried, uses_restart = verdicts.is_retried(task, verdict)
        if task.cancel_reason is not None and (is_retried or verdict.outcome in ("cancelled", "unknown")):
            return
        if not is_retried:
            assert verdict.status is not None
            self.end(verdict.status, verdict.reason, verdict.exit_code)
            return
        pause = 0 if verdict.outcome == "moved" else verdicts.pause_after(self.attempts, tx.now)
        news = f"Attempt {attempt.number} {_TOLD[verdict.outcome]}: {verdict.reason}"
        self._change(
            ("warning", f"{news}. The next one begins in {pause:g} s" if pause else news),
            status=Status.RECOVERING if task.started_at else Status.STARTING,
            stage="launching" if attempt.owns_cluster else "waiting",
            recovery_count=task.recovery_count + (verdict.outcome not in ("unstarted", "moved")),
            error_restarts=task.error_restarts + uses_restart,
            not_before=tx.now + pause,
        )

    def _keep_survivors(self) -> None:
        """The next attempt takes over the cluster of one that has just lost only some of its nodes."""
        step, task, last = self._step, self.task, self.attempts[-1]
        is_due = task.stage == "launching" and task.cancel_reason is None and task.not_before <= self._tx.now
        if not is_due or last.outcome not in ("preempted", "lost") or task.course is not None:
            return
        if node_replacement.is_worth_mending(self._tx, step.world, last.cluster_id):
            with contextlib.suppress(LimitReached):  # `_begin` says so
                attempts = Attempts(self._tx, step.world, step.job, task)
                self.attempts.append(attempts.begin_on(last.cluster_id, owns_cluster=True))
                node_replacement.begin(self._tx, last.cluster_id)
                step.effects.wake.add(last.cluster_id)
                self._change(
                    ("step", f"Attempt {last.number + 1} keeps the nodes that are left"), reason=None
                )

    def _wind_up(self, attempt: Attempt) -> Attempt:
        """Lets its cluster go once its job has ended, and sees whether any of it can still be running."""
        if attempt.is_over:
            return attempt
        cluster, job = self._rows(attempt)
        self._step.effects.follow.add(cluster.id)
        if attempt.outcome in ("moved", "lost", "preempted") and self.task.stage != "done":
            attempt = self._heed_late_verdict(attempt, cluster, job)
        is_abandoned = attempt.owns_cluster and self.task.cancel_reason is not None
        if (is_abandoned or not job.is_open) and cluster.ended_at is None and cluster.wanted != "down":
            cluster = self._let_go(attempt, cluster, job)
        if not job.is_open and (not job.may_linger or cluster.ended_at is not None):
            return managed.change_attempt(self._tx, attempt, is_over=True)
        self._limit_silence(cluster)
        return attempt

    def _let_go(self, attempt: Attempt, cluster: Cluster, job: Job) -> Cluster:
        has_heir = attempt.owns_cluster and self.current is not None and self.current.cluster_id == cluster.id
        if has_heir or (not attempt.owns_cluster and not job.may_linger):
            return cluster
        self._step.effects.wake.add(cluster.id)
        if cluster.ending is not None and cluster.ending.unsaved:
            return cluster
        return outcomes.take_down(self._tx, cluster, f"attempt {attempt.number} of its job has ended")

    def _heed_late_verdict(self, attempt: Attempt, cluster: Cluster, job: Job) -> Attempt:
        """A script may turn out to have ended by itself before its attempt was written off."""
        if job.status != JobStatus.SUCCEEDED and attempt.outcome != "moved":
            return attempt  # its error may well come of the loss
        verdict = _judge(cluster, job, clusters.group_in_use(self._tx, cluster.id))
        if verdict is None or verdict.status is None or verdict.outcome not in ("succeeded", "failed"):
            return attempt
        is_retried, uses_restart = verdicts.is_retried(self.task, verdict)
        if is_retried:
            self._change(None, error_restarts=self.task.error_restarts + uses_restart)
        else:
            self.leave("the attempt before it had finished meanwhile")
            self.end(verdict.status, verdict.reason, verdict.exit_code)
        return managed.change_attempt(self._tx, attempt, outcome=verdict.outcome, reason=verdict.reason)

    def _begin(self) -> None:
        step, task = self._step, self.task
        if self._tx.now < task.not_before:
            step.effects.due.append(task.not_before)
            return
        attempts = Attempts(self._tx, step.world, step.job, task)
        last = next((each for each in reversed(self.attempts) if each.offer), None)
        try:
            cluster = attempts.found(
                verdicts.in_order_to_try(attempts.offers, task, last), step.caps, retry_until_up=True
            )
            self.adopt(attempts.begin_on(cluster.id, owns_cluster=True))
        except LimitReached as limit:
            self.end(Status.FAILED, limit.message)
        except BudgetExceededError as error:
            self.explain(error.one_line)
            self._change(None, not_before=self._tx.now + BUDGET_PAUSE_SECONDS)
            step.effects.due.append(self.task.not_before)

    def _change(self, event: Event | None, **changes: object) -> None:
        self.task = managed.change_task(self._tx, self.task, event, **changes)


def _judge(cluster: Cluster, job: Job, group: Group | None) -> Verdict | None:
    """The nodes of a cluster that has released itself went after its job, and are no cause of its failure."""
    if group is not None and cluster.wanted != "up":
        group = replace(group, nodes=[node for node in group.nodes if node.is_preempted])
    return verdicts.judge(cluster, job, group)


_TOLD = {
    "preempted": "was preempted",
    "lost": "lost a node",
    "unstarted": "never started",
    "unknown": "vanished",
    "failed": "failed",
    "moved": "was ended",
}


def cancel(
    tx: Transaction, task: ManagedTask, reason: str, flush_seconds: float | None = None
) -> ManagedTask:
    """It leaves its line at once, so that it is given no turn."""
    return managed.change_task(
        tx,
        task,
        ("step", f"Cancelling: {reason}"),
        status=Status.CANCELLING,
        stage="alive",
        cancel_reason=reason,
        flush_seconds=flush_seconds,
    )
