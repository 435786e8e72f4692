"""Managed jobs, as client and server speak of them."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from anysky.api.buckets import BucketMount
from anysky.api.calls import Call, Upload, Wish
from anysky.api.plans import Plan
from anysky.api.records import EventInfo, Record
from anysky.api.statuses import JobExitCode
from anysky.errors import InvalidInputError
from anysky.spec.task import GroupHeader, TaskSpec

MAX_COPIES = 100_000
MAX_TASKS = 1000

Count = Annotated[int, Meta(ge=0, le=2**62)]


class ManagedJobStatus(StrEnum):
    """SkyPilot's. Those without a comment are never given, and are here for scripts that name them."""

    PENDING = "PENDING"  # waiting for its turn, or for the tasks that it depends on
    SUBMITTED = "SUBMITTED"
    STARTING = "STARTING"  # looking for machines, and starting them
    RUNNING = "RUNNING"  # `setup` or `run`
    WINDING_DOWN = "WINDING_DOWN"
    RECOVERING = "RECOVERING"  # between two attempts
    CANCELLING = "CANCELLING"  # until nothing of it runs
    SUCCEEDED = "SUCCEEDED"  # and its writes are in their buckets
    CANCELLED = "CANCELLED"  # by a user, or because a task that it needed failed
    FAILED = "FAILED"  # `run` failed, a limit was reached, or the outcome is unknown
    FAILED_SETUP = "FAILED_SETUP"  # `setup` failed, or its files could not be put in place
    FAILED_PRECHECKS = "FAILED_PRECHECKS"  # every place refused it, or its machines never booted
    FAILED_NO_RESOURCE = "FAILED_NO_RESOURCE"
    FAILED_CONTROLLER = "FAILED_CONTROLLER"

    def is_terminal(self) -> bool:
        return self in (ManagedJobStatus.SUCCEEDED, ManagedJobStatus.CANCELLED) or self.is_failed()

    def is_failed(self) -> bool:
        return self.startswith("FAILED")

    @property
    def exit_code(self) -> int:
        if not self.is_terminal():
            return JobExitCode.NOT_FINISHED
        return JobExitCode.__members__.get(self, JobExitCode.FAILED)


# How an attempt ended. `unstarted`: its script never began. `unknown`: it vanished while nobody was watching.
# `moved`: it was ended for a deadline's sake, or to save money.
Outcome = Literal["succeeded", "failed", "cancelled", "preempted", "lost", "unknown", "unstarted", "moved"]


class TaskWish(Struct, frozen=True, omit_defaults=True):
    task: TaskSpec
    config: dict[str, Any] = {}  # the caller's layers, merged with this task's own
    uploads: list[Upload] = []
    buckets: list[BucketMount] = []
    depends_on: tuple[int, ...] = ()  # earlier tasks of the job, by position
    ceiling: float | None = None  # the highest hourly cost that the user was shown; none dearer is tried


class JobWish(Wish, kw_only=True):
    name: str | None = None
    header: GroupHeader = GroupHeader()
    tasks: list[TaskWish]
    num_jobs: int = 1
    pool: str | None = None


class JobsPreviewCall(Call, kw_only=True):
    header: GroupHeader = GroupHeader()
    tasks: Annotated[list[TaskWish], Meta(min_length=1, max_length=MAX_TASKS)]
    num_jobs: int = 1
    pool: str | None = None


class JobsPreview(Struct):
    plan: Plan | None  # None on a pool
    notes: list[str]


class JobsCancelCall(Call, kw_only=True):
    """One of `job_ids`, `name`, `pool` and `all` says which jobs."""

    job_ids: list[int] = []
    name: str | None = None
    pool: str | None = None
    all: bool = False
    all_users: bool = False  # for `name`, `pool` and `all`
    task: int | str | None = None  # only this task of each, by position or name
    flush_seconds: float | None = None


class JobsQuery(Struct, frozen=True, kw_only=True, omit_defaults=True):
    limit: Count | None = 50  # of jobs, the latest; each comes with all of its tasks
    job_ids: list[int] = []
    name: str | None = None
    pool: str | None = None
    statuses: list[ManagedJobStatus] = []  # jobs with a task in any of them
    skip_finished: bool = False
    submitted_after: float | None = None
    submitted_before: float | None = None
    all_users: bool = False  # those that are named by id are always found
    infra: str | None = None  # jobs that have had an attempt there; `*` stands for any part


class AttemptInfo(Record, kw_only=True):
    number: int  # from 1
    cluster_name: str
    cluster_hash: str
    cluster_job_id: int
    infra: str | None
    resources: str | None
    created_at: float
    start_at: float | None
    end_at: float | None
    outcome: Outcome | None
    reason: str | None
    cost: float


class ManagedJobInfo(Record, kw_only=True):
    """One task of a job."""

    job_id: int
    task_id: int
    job_name: str | None
    task_name: str | None
    status: ManagedJobStatus
    details: str | None  # what it is waiting for
    failure_reason: str | None
    exit_code: int | None
    resources: str  # as asked for
    cluster_resources: str | None
    infra: str | None
    cloud: str | None
    region: str | None
    zone: str | None
    current_cluster_name: str | None
    submitted_at: float
    start_at: float | None
    end_at: float | None
    job_duration: float  # seconds for which its scripts have run, in all attempts
    recovery_count: int
    last_recovered_at: float | None
    priority: int
    pool: str | None
    depends_on: list[int]
    is_job_group: bool
    is_primary_in_job_group: bool  # False for a task that ends when its group's primary ones have
    cost: float
    user_name: str
    workspace: str
    attempts: list[AttemptInfo]


class JobCounts(Struct):
    by_status: dict[ManagedJobStatus, int]  # of the tasks of the jobs that match
    matching: int
    total: int


class JobsOverview(Struct):
    """For `status`, which lists no cluster that a job, a pool or a service keeps."""

    tasks: list[ManagedJobInfo]  # of the latest jobs in progress
    in_progress: int
    pools: int
    services: int
    kept_clusters: int
    kept_hourly_cost: float  # with disks


class LogPlace(Struct, frozen=True):
    task_id: int
    attempt: int
    offset: Count


class FollowCall(Struct, frozen=True, kw_only=True, omit_defaults=True):
    task_id: int | None = None  # only this task
    follow: bool = True
    seconds: float | None = None  # for no longer than this
    with_logs: bool = True
    tail: Count = 0  # begin with so many lines of each task's latest attempt
    # How far the caller has come: in each task's log, and in each history. None asks for no events.
    places: list[LogPlace] = []
    seen: dict[str, Count] | None = None


class JobNews(Struct):
    tasks: list[ManagedJobInfo]  # those that have changed
    events: list[EventInfo]  # an event's `job_id` is its task's position, and its `name` its cluster's
    seen: dict[str, int]


def check_size(tasks: int, num_jobs: int) -> None:
    if not 1 <= tasks <= MAX_TASKS:
        raise InvalidInputError(f"A job has 1 to {MAX_TASKS:,} tasks, not {tasks:,}.")
    if not 1 <= num_jobs * tasks <= MAX_COPIES:
        raise InvalidInputError(
            f"One submission makes 1 to {MAX_COPIES:,} tasks in all.", "Change --num-jobs."
        )


def deciding_task(tasks: Sequence[ManagedJobInfo]) -> ManagedJobInfo:
    """The task whose status is that of its whole job."""

    def weight(task: ManagedJobInfo) -> tuple[bool, ...]:
        status = task.status
        if not status.is_terminal():
            return True, status != ManagedJobStatus.PENDING, task.is_primary_in_job_group
        return False, task.is_primary_in_job_group, status.is_failed(), status == ManagedJobStatus.CANCELLED

    return max(tasks, key=weight)
