"""Asking about managed jobs, and cancelling them. `status` imports this, so it stays light."""

from collections.abc import Sequence

from anysky.api.managed import (
    JobCounts,
    JobsCancelCall,
    JobsOverview,
    JobsQuery,
    ManagedJobInfo,
    ManagedJobStatus,
)
from anysky.client.transport.connection import caller_without_config, get, path, post
from anysky.errors import InvalidInputError, JobNotFound
from anysky.spec.infra import parse_infra


def queue(query: JobsQuery) -> list[ManagedJobInfo]:
    return post(path("jobs", "queue"), query, list[ManagedJobInfo])


def statuses_named(texts: Sequence[str]) -> list[ManagedJobStatus]:
    from anysky.spec.units import parse_choice

    words = [word for text in texts for word in text.split(",")]
    return [ManagedJobStatus(parse_choice(word, list(map(str, ManagedJobStatus)))) for word in words]


def place_pattern(infra: str) -> str:
    return "/".join(part or "*" for part in parse_infra(infra)).removesuffix("/*").removesuffix("/*")


def counts(query: JobsQuery) -> JobCounts:
    return post(path("jobs", "counts"), query, JobCounts)


def overview() -> JobsOverview:
    return get(path("jobs", "overview"), JobsOverview)


def find(job_id: int | None, name: str | None, task: int | str | None = None) -> tuple[int, int | None]:
    """The ids of a job, by default the latest of that name or of all, and of a task in it."""
    if job_id is not None and name is not None:
        raise InvalidInputError("Give a job's id or its name, not both.")
    tasks = (
        [] if name == "" else queue(JobsQuery(limit=1, name=name, job_ids=[] if job_id is None else [job_id]))
    )
    if not tasks:
        which = "yet" if job_id is None and name is None else job_id if name is None else f"named {name}"
        raise JobNotFound(f"There is no managed job {which}.", "`anysky jobs queue` lists the jobs.")
    chosen = [each for each in tasks if each.task_id == task] or [
        each for each in tasks if task is not None and each.task_name == str(task)
    ]
    if task is not None and not chosen:
        known = ", ".join(f"{each.task_id} ({each.task_name or 'no name'})" for each in tasks[:20])
        raise JobNotFound(f"Managed job {tasks[0].job_id} has no task {task}.", f"It has {known}.")
    return tasks[0].job_id, chosen[0].task_id if chosen else None


def cancel(
    job_ids: Sequence[int] = (),
    *,
    name: str | None = None,
    pool: str | None = None,
    everything: bool = False,
    all_users: bool = False,
    task: int | str | None = None,
    flush_seconds: float | None = None,
) -> list[int]:
    """The ids of the jobs that had anything left to cancel."""
    call = JobsCancelCall(
        caller=caller_without_config(),
        job_ids=list(job_ids),
        name=name,
        pool=pool,
        all=everything,
        all_users=all_users,
        task=task,
        flush_seconds=flush_seconds,
    )
    return post(path("jobs", "cancel"), call, list[int])
