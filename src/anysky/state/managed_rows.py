"""The stored rows of managed jobs, typed."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from anysky.api.calls import Caller
from anysky.api.managed import ManagedJobStatus, Outcome, TaskWish
from anysky.api.plans import Offer
from anysky.api.team import DEFAULT_WORKSPACE
from anysky.spec.resources import JobRecovery

KEY_PREFIX = "job-"

# blocked ─▶ waiting ─▶ launching ─▶ alive ─▶ done; a recovery goes back to launching
# `blocked` by other tasks; `waiting` for its turn in its line; `starved` is launching, with no room anywhere.
Stage = Literal["blocked", "waiting", "launching", "starved", "alive", "done"]


class Blueprint(Struct, frozen=True):
    """All that the attempts of one submission are made from. Its jobs share it, sealed."""

    user: str
    variables: dict[str, str]
    tasks: list[TaskWish]
    offers: list[list[Offer]]  # for each task, best first
    workspace: str = DEFAULT_WORKSPACE

    @classmethod
    def of(cls, caller: Caller, tasks: list[TaskWish], offers: list[list[Offer]]) -> "Blueprint":
        return cls(caller.user, caller.variables, tasks, offers, caller.workspace)

    @property
    def caller(self) -> Caller:
        return Caller(self.user, self.variables, workspace=self.workspace)


class ManagedJob(Struct, frozen=True, kw_only=True):
    id: int
    request_id: str  # names its blueprint too
    name: str | None
    owner: str
    workspace: str = "default"
    rank: int  # among the jobs of its submission
    count: int
    is_group: bool  # its tasks run side by side
    is_connected: bool = False  # and reach each other by name
    pool: str | None
    submitted_at: float
    ended_at: float | None = None  # once its tasks have ended and its clusters are on their way down

    @property
    def key(self) -> str:
        """For its lease, its events and the clusters that it keeps."""
        return key_of(self.id)


class Scout(Struct, frozen=True):
    """A cluster that has no job yet."""

    cluster_id: str
    offers: list[Offer]
    is_probe: bool
    reason: str
    give_up_at: float


class Course(Struct, frozen=True, kw_only=True):
    """How a task with a deadline is being steered."""

    deadline: float
    work: float
    cold_start: float
    margin: float
    memory: dict[str, Sequence[float]] = {}
    attempts_noted: int = 0  # in the memory
    ask_at: float = 0
    scout: Scout | None = None


class ManagedTask(Struct, frozen=True, kw_only=True):
    job_id: int
    id: int
    name: str | None
    status: ManagedJobStatus = ManagedJobStatus.PENDING
    stage: Stage
    reason: str | None = None  # why it has ended so, or what it waits for that no cluster tells
    exit_code: int | None = None
    line: str  # tasks that want the same machines, or the same pool, take turns
    priority: int
    resources: str
    depends_on: tuple[int, ...]
    recovery: JobRecovery
    termination_delay: float | None = None  # for a task that ends this long after its group's primary ones
    course: Course | None = None
    cancel_reason: str | None = None
    flush_seconds: float | None = None
    recovery_count: int = 0
    error_restarts: int = 0
    not_before: float = 0
    started_at: float | None = None
    ended_at: float | None = None
    last_recovered_at: float | None = None


class Attempt(Struct, frozen=True, kw_only=True):
    """One job on one cluster."""

    job_id: int
    task_id: int
    number: int
    cluster_id: str
    cluster_job_id: int
    owns_cluster: bool  # False on a pool's worker
    offer: Offer | None = None
    infra: str | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    is_over: bool = False  # none of its processes can be running, and its cluster has been let go
    created_at: float
    started_at: float | None = None
    ended_at: float | None = None

    def seconds_run(self, now: float) -> float:
        return max(0.0, (self.ended_at or now) - self.started_at) if self.started_at else 0.0


def key_of(job_id: int) -> str:
    return f"{KEY_PREFIX}{job_id}"


def job_id_in(key: str) -> int | None:
    """None unless it is a managed job's key."""
    number = re.fullmatch(f"{KEY_PREFIX}([0-9]{{1,10}})", key)
    return int(number[1]) if number else None
