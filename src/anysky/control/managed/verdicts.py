"""What an attempt's end means, and whether the task gets another. Pure."""

from typing import NamedTuple

from anysky.api.managed import ManagedJobStatus, Outcome
from anysky.api.plans import Offer
from anysky.api.statuses import JobStatus
from anysky.control.coordination.workqueue import backoff
from anysky.state.managed_rows import Attempt, ManagedTask
from anysky.state.rows import Cluster, Group, Job

# Attempts shorter than this, one after another, are spaced out more and more.
_SHORT_SECONDS = 60.0
_FREE_SHORT_ATTEMPTS = 3
_FIRST_PAUSE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 900.0


class Verdict(NamedTuple):
    outcome: Outcome
    reason: str | None
    status: ManagedJobStatus | None  # the task's, unless it gets another attempt
    exit_code: int | None = None


def judge(cluster: Cluster, job: Job, group: Group | None) -> Verdict | None:
    """None while the attempt goes on. A notice or a lost node ends it at once, though it still runs."""
    if job.interruption == "preempted":
        return Verdict("preempted", job.reason, None)
    if not job.status.is_terminal():
        return _judge_loss(job, group) if job.interruption == "lost" else None
    if job.status == JobStatus.SUCCEEDED:
        return None if job.is_open else Verdict("succeeded", job.reason, ManagedJobStatus.SUCCEEDED, 0)
    if job.cancel_reason and job.status == JobStatus.CANCELLED:
        return Verdict("cancelled", job.cancel_reason, ManagedJobStatus.CANCELLED)
    if not cluster.up_generation and cluster.ending and cluster.ending.error:
        return Verdict("unstarted", cluster.ending.error.message, ManagedJobStatus.FAILED_PRECHECKS)
    if job.interruption == "unknown":
        return Verdict("unknown", job.reason, ManagedJobStatus.FAILED)
    if job.interruption is not None or job.status == JobStatus.CANCELLED:
        return _judge_loss(job, group)
    return _judge_failure(job, group)


def _judge_loss(job: Job, group: Group | None) -> Verdict:
    """A head knows only that a node is gone. The provider knows why."""
    if not job.started_at:
        return Verdict("unstarted", job.reason, None)
    is_preempted = group is not None and any(node.is_preempted for node in group.nodes)
    return Verdict("preempted" if is_preempted else "lost", job.reason, None)


def _judge_failure(job: Job, group: Group | None) -> Verdict | None:
    """A script often fails only because its machine, or a peer's, is going."""
    for node in group.nodes if group else ():
        if node.is_preempted or (node.state in ("gone", "stopping", "stopped") and node.rank):
            return Verdict("preempted" if node.is_preempted else "lost", f"a node is {node.fate}", None)
    status = (
        ManagedJobStatus.FAILED_SETUP if job.status == JobStatus.FAILED_SETUP else ManagedJobStatus.FAILED
    )
    return None if job.is_open else Verdict("failed", job.reason, status, job.exit_code)


def is_retried(task: ManagedTask, verdict: Verdict) -> tuple[bool, bool]:
    """Whether the task gets another attempt, and whether that uses up one of its restarts on errors."""
    if verdict.status is None or (verdict.outcome == "unstarted" and task.started_at):
        return True, False
    if verdict.outcome == "failed" and verdict.exit_code in task.recovery.recover_on_exit_codes:
        return True, False
    may_restart = task.error_restarts < task.recovery.max_restarts_on_errors
    return (verdict.outcome in ("failed", "unknown") and may_restart,) * 2


def pause_after(attempts: list[Attempt], now: float) -> float:
    """So that a task that can never get going does not rent machine after machine."""
    short = 0
    for attempt in reversed(attempts):
        if attempt.seconds_run(now) >= _SHORT_SECONDS:
            break
        short += 1
    excess = short - _FREE_SHORT_ATTEMPTS
    return backoff(excess, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS) if excess > 0 else 0


def in_order_to_try(offers: list[Offer], task: ManagedTask, last: Attempt | None) -> list[Offer]:
    """`FAILOVER` tries the region that it lost first. `EAGER_NEXT_REGION`, the default, tries it last."""
    if last is None or last.offer is None or last.outcome not in ("preempted", "lost", "unstarted"):
        return offers
    lost, stays = (last.offer.cloud, last.offer.region), task.recovery.strategy == "FAILOVER"
    return sorted(offers, key=lambda offer: ((offer.cloud, offer.region) == lost) != stays)
