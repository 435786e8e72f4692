"""The calls of `anysky.jobs`, under SkyPilot's names and arguments."""

import codecs
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import IO, Any, Literal, overload

from msgspec.structs import replace

from anysky.api.managed import FollowCall, JobsQuery, ManagedJobInfo, ManagedJobStatus
from anysky.api.statuses import JobExitCode
from anysky.client.calls import job_logs, managed
from anysky.client.calls.dashboard import open_in_browser
from anysky.client.calls.job_following import Following, await_end
from anysky.client.calls.job_submission import JobSubmission
from anysky.client.calls.names import as_list
from anysky.client.sdk.awaited import Awaited
from anysky.client.sdk.results import RequestId
from anysky.errors import InvalidInputError, JobNotFound
from anysky.spec import left_out
from anysky.spec.sdk import Dag, Task

# The tasks; how many jobs match, whatever the limit; those jobs' tasks by status; how many jobs there are.
CountedQueue = tuple[list[ManagedJobInfo], int, dict[ManagedJobStatus, int], int]
_SORT_KEYS = {"id": "job_id", "name": "job_name", "user": "user_name"}


def launch(
    task: Task | Dag,
    name: str | None = None,
    pool: str | None = None,
    num_jobs: int | None = None,
    job_group: int | str | None = None,
) -> RequestId[tuple[list[int], None]]:
    """Submits a managed job, or `num_jobs` copies. The plan's notes are issued as warnings.

    Resolves to the jobs' ids, and None where SkyPilot has its controller's handle.
    """
    left_out.refuse(job_group=job_group)
    dag = Dag._of(task)
    submission = JobSubmission(
        dag._to_specs(), dag._to_header(), name=name, num_jobs=1 if num_jobs is None else num_jobs, pool=pool
    )
    seen = submission.preview()
    job_ids = submission.launch(lambda _: None, seen.plan)
    for note in seen.notes + submission.upload_notes:
        warnings.warn(note, stacklevel=2)
    return RequestId._resolved((job_ids, None))


@overload
def queue(
    refresh: bool = False,
    skip_finished: bool = False,
    all_users: bool = False,
    job_ids: Sequence[int] | None = None,
    version: Literal[1] = 1,
) -> RequestId[list[ManagedJobInfo]]: ...


@overload
def queue(
    refresh: bool = False,
    skip_finished: bool = False,
    all_users: bool = False,
    job_ids: Sequence[int] | None = None,
    *,
    version: Literal[2],
) -> RequestId[CountedQueue]: ...


def queue(
    refresh: bool = False,
    skip_finished: bool = False,
    all_users: bool = False,
    job_ids: Sequence[int] | None = None,
    version: int = 1,
) -> RequestId[Any]:
    """Lists every task of every managed job, the newest job first. `refresh` changes nothing.

    With `version=2`, the result is that of `queue_v2`.
    """
    if version not in (1, 2):
        raise InvalidInputError(f"`version` is 1 or 2, not {version}.")
    if version == 2:
        return queue_v2(refresh, skip_finished, all_users, job_ids)
    return RequestId._resolved(managed.queue(_query(skip_finished, all_users, job_ids, None)))


def queue_v2(
    refresh: bool = False,
    skip_finished: bool = False,
    all_users: bool = False,
    job_ids: Sequence[int] | None = None,
    limit: int | None = None,
    fields: Sequence[str] | None = None,
    sort_by: str | None = None,
    sort_order: Literal["asc", "desc"] | None = None,
    statuses: Sequence[ManagedJobStatus | str] | None = None,
    submitted_after: float | None = None,
    submitted_before: float | None = None,
    infra_match: str | None = None,
    name_match: str | None = None,
) -> RequestId[CountedQueue]:
    """Resolves to the tasks, the count of matching jobs, their tasks by status, and the count of all.

    `limit` counts jobs. The times are seconds since the epoch, `infra_match` is as `--infra`, and
    `name_match` is part of a name. `refresh` and `fields` change nothing.
    """
    key = _SORT_KEYS.get(sort_by or "id", sort_by or "")
    if key not in ManagedJobInfo.__struct_fields__ or key == "attempts":
        raise InvalidInputError(f"Jobs cannot be sorted by {sort_by}.", "Name a key of `jobs queue -o json`.")
    if sort_order not in (None, "asc", "desc"):
        raise InvalidInputError(f"`sort_order` is asc or desc, not {sort_order}.")
    is_newest_first = key == "job_id" and sort_order != "asc"
    if name_match:
        everyone = managed.queue(_query(skip_finished, all_users, job_ids, None))
        job_ids = list({task.job_id for task in everyone if name_match in (task.job_name or "")})
    query = replace(
        _query(skip_finished, all_users, job_ids, limit if is_newest_first else None),
        statuses=managed.statuses_named(as_list(statuses)),
        submitted_after=submitted_after,
        submitted_before=submitted_before,
        infra=infra_match and managed.place_pattern(infra_match),
    )
    tasks, counts = managed.queue(query), managed.counts(query)
    if not is_newest_first:
        tasks.sort(key=lambda task: (task[key] is not None, task[key]), reverse=sort_order != "asc")
        kept = set(list(dict.fromkeys(task.job_id for task in tasks))[:limit])
        tasks = [task for task in tasks if task.job_id in kept]
    return RequestId._resolved((tasks, counts.matching, counts.by_status, counts.total))


def _query(
    skip_finished: bool, all_users: bool, job_ids: Sequence[int] | None, limit: int | None
) -> JobsQuery:
    wanted = [] if job_ids is None else [int(each) for each in job_ids] or [0]  # no job has the id 0
    return JobsQuery(limit=limit, skip_finished=skip_finished, job_ids=wanted, all_users=all_users)


def cancel(
    name: str | None = None,
    job_ids: Sequence[int] | None = None,
    all: bool = False,
    all_users: bool = False,
    pool: str | None = None,
    graceful: bool = False,
    graceful_timeout: float | None = None,
    task: int | str | None = None,
) -> RequestId[None]:
    """Cancels managed jobs, and resolves once nothing of them runs. Every cancel is graceful."""
    cancelled = managed.cancel(
        [int(each) for each in job_ids or ()],
        name=name,
        pool=pool,
        everything=all or (all_users and not (job_ids or name or pool)),
        all_users=all_users,
        task=task,
        flush_seconds=graceful_timeout,
    )

    def await_all() -> None:
        for job_id in cancelled:
            await_end(*((job_id, None) if task is None else managed.find(job_id, None, task)))

    return Awaited.by(await_all)


def wait(
    name: str | None = None,
    job_id: int | None = None,
    timeout: float | None = None,
    poll_interval: float = 15,
    task: int | str | None = None,
) -> RequestId[int]:
    """Waits for a job, or one `task` of it, and resolves to the exit code.

    `get` raises TimeoutError once `timeout` has passed. Nothing is polled, so `poll_interval` changes
    nothing.
    """
    until = None if timeout is None else time.monotonic() + timeout
    found, task_id = managed.find(job_id, name, task)

    def exit_code() -> int:
        status = await_end(found, task_id, None if until is None else until - time.monotonic()).status
        if not status.is_terminal():
            raise TimeoutError(f"Managed job {found} is still {status} after {timeout:g} s.")
        return status.exit_code

    return Awaited.by(exit_code)


@overload
def tail_logs(
    name: str | None = None,
    job_id: int | None = None,
    follow: bool = True,
    controller: bool = False,
    refresh: bool = False,
    tail: int | None = None,
    tail_offset: None = None,
    output_stream: IO[str] | None = None,
    task: int | str | None = None,
    *,
    preload_content: Literal[True] = True,
) -> int: ...


@overload
def tail_logs(
    name: str | None = None,
    job_id: int | None = None,
    follow: bool = True,
    controller: bool = False,
    refresh: bool = False,
    tail: int | None = None,
    tail_offset: None = None,
    output_stream: IO[str] | None = None,
    task: int | str | None = None,
    *,
    preload_content: Literal[False],
) -> Iterator[str]: ...


def tail_logs(
    name: str | None = None,
    job_id: int | None = None,
    follow: bool = True,
    controller: bool = False,
    refresh: bool = False,
    tail: int | None = None,
    tail_offset: None = None,
    output_stream: IO[str] | None = None,
    task: int | str | None = None,
    *,
    preload_content: bool = True,
) -> int | Iterator[str]:
    """Prints the logs, or with `controller` the events, and returns the command line's exit code.

    Without `preload_content` it yields the text instead.
    """
    left_out.refuse(tail_offset=tail_offset)
    try:
        job_id, task_id = managed.find(job_id, name, task)
    except JobNotFound as error:
        if not preload_content:
            raise
        print(error.message, file=sys.stderr)
        return JobExitCode.NOT_FOUND
    call = FollowCall(
        task_id=task_id,
        follow=follow,
        tail=max(tail or 0, 0),
        with_logs=not controller,
        seen={} if controller else None,
    )
    following = Following(job_id, call)
    texts = job_logs.history(following) if controller else _log_texts(following)
    if not preload_content:
        return texts
    for text in texts:
        print(text, end="", file=output_stream or sys.stdout, flush=True)
    return following.exit_code


def _log_texts(following: Following) -> Iterator[str]:
    """The line that marks an attempt goes to standard error."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for item in job_logs.marked_log(following):
        if isinstance(item, bytes):
            yield decoder.decode(item)
        elif isinstance(item, str):
            print(item.rstrip("\n"), file=sys.stderr, flush=True)
    yield from filter(None, [decoder.decode(b"", final=True)])


def download_logs(
    name: str | None = None,
    job_id: int | None = None,
    refresh: bool = False,
    controller: bool = False,
    local_dir: str = "~/sky_logs",
) -> dict[int, str]:
    """Saves a job's `run.log` and `controller.log`, and returns their folder by job id."""
    job_id, _ = managed.find(job_id, name)
    return {job_id: job_logs.download(job_id, None, local_dir)}


def dashboard() -> None:
    """Opens the dashboard in a browser, at the managed jobs."""
    open_in_browser("jobs")
