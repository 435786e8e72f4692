"""The SDK's calls, under SkyPilot's names and arguments.

Most return a request id at once. `get` waits for its result, and `stream_and_get` also prints its progress.
"""

import codecs
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, Literal, TypeVar, overload

from msgspec.structs import replace

from anysky.api.accelerators import AcceleratorOffer, AcceleratorQuery
from anysky.api.buckets import BucketInfo
from anysky.api.money import CostRow, Grouping, Orphans
from anysky.api.plans import Plan
from anysky.api.records import EventInfo, JobInfo, ProviderCheck, RequestInfo, ServerInfo
from anysky.api.statuses import JobExitCode, JobStatus, StatusRefreshMode
from anysky.client.calls import buckets, cluster_changes, money, planning, reading
from anysky.client.sdk.awaited import Awaited
from anysky.client.sdk.results import ClusterHandle, ClusterRecord, Launched, RequestId
from anysky.client.setup import ssh_config
from anysky.client.transport import connection, endpoint, local_server
from anysky.errors import InvalidInputError, JobNotFound, NotSupportedError, ResourcesUnavailableError
from anysky.spec import left_out
from anysky.spec.resources import Autostop, WaitFor
from anysky.spec.sdk import Dag, OptimizeTarget, Task
from anysky.spec.task import TaskSpec

T = TypeVar("T")


def launch(
    task: Task | Dag,
    cluster_name: str | None = None,
    retry_until_up: bool = False,
    idle_minutes_to_autostop: float | None = None,
    wait_for: WaitFor | None = None,
    dryrun: bool = False,
    down: bool = False,
    backend: None = None,
    optimize_target: OptimizeTarget = OptimizeTarget.COST,
    no_setup: bool = False,
    clone_disk_from: str | None = None,
    fast: bool = False,
    resize: bool = False,
    down_after: float | str | None = None,
) -> RequestId[Launched]:
    """Makes or reuses a cluster and submits the task. Resolves to the job's id and the cluster's handle."""
    left_out.refuse(backend=backend, resize=resize)
    minimize = planning.objective_of(optimize_target)
    spec, name = _only_task(task), cluster_name or cluster_changes.new_cluster_name()
    timer = cluster_changes.autostop_from(idle_minutes_to_autostop, down, wait_for, down_after, spec)
    seen = cluster_changes.preview(
        spec,
        name,
        autostop=timer,
        retry_until_up=retry_until_up,
        clone_disk_from=clone_disk_from,
        minimize=minimize,
    )
    if dryrun:
        if seen.plan is not None:
            _require_offers(seen.plan)
        return RequestId._resolved((None, None))
    submission = cluster_changes.Submission(spec, name)
    _warn(submission.notes + seen.notes)
    request = submission.launch(
        _silently,
        autostop=timer,
        retry_until_up=retry_until_up,
        no_setup=no_setup,
        fast=fast,
        clone_disk_from=clone_disk_from,
        minimize=minimize,
    )
    _warn(submission.upload_notes)
    ssh_config.refresh()
    return RequestId(request.request_id)


def exec(
    task: Task | Dag, cluster_name: str, dryrun: bool = False, down: bool = False, backend: None = None
) -> RequestId[Launched]:
    """Syncs the workdir and queues the task's `run`. With `down`, the cluster goes once it is idle."""
    left_out.refuse(backend=backend)
    spec, _ = cluster_changes.for_exec(_only_task(task))
    if dryrun:
        cluster_changes.preview(spec, reading.cluster(cluster_name).name, autostop=None)
        return RequestId._resolved((None, None))
    submission = cluster_changes.Submission(spec, cluster_name)
    _warn(submission.notes)
    request = submission.exec(_silently)
    if down:
        cluster_changes.set_autostop(cluster_name, Autostop(0, down=True))
    return RequestId(request.request_id)


def optimize(
    dag: Task | Dag, minimize: OptimizeTarget | None = None, all_clouds: bool = False
) -> RequestId[Plan]:
    """Resolves to the plan: each task's offers, best first, and their placement. Sets `best_resources`."""
    return RequestId._resolved(planning.optimize(dag, minimize, all_clouds))


def status(
    cluster_names: Sequence[str] | None = None,
    refresh: StatusRefreshMode | bool = StatusRefreshMode.NONE,
    all_users: bool = False,
) -> RequestId[list[ClusterRecord]]:
    """Lists clusters, by default all of yours. `refresh=True` asks the providers first."""
    names = [cluster_names] if isinstance(cluster_names, str) else cluster_names
    is_fresh = refresh is True or refresh == StatusRefreshMode.FORCE
    found = [] if names is not None and not names else reading.status(names or (), is_fresh, all_users)
    return RequestId._resolved([ClusterRecord._of(info) for info in found])


def start(
    cluster_name: str,
    idle_minutes_to_autostop: float | None = None,
    wait_for: WaitFor | None = None,
    retry_until_up: bool = False,
    down: bool = False,
    force: bool = False,
    down_after: float | str | None = None,
) -> RequestId[ClusterHandle]:
    """Starts a stopped cluster. With `force`, one that is up is restarted, which cancels its jobs."""
    timer = cluster_changes.start_autostop(idle_minutes_to_autostop, down, wait_for, down_after)
    return RequestId(cluster_changes.start(cluster_name, timer, retry_until_up, force).request_id)


def stop(
    cluster_name: str, purge: bool = False, graceful: bool = False, graceful_timeout: float | None = None
) -> RequestId[None]:
    """Ends a cluster's jobs and stops its machines, keeping their disks.

    Every stop is graceful. `graceful_timeout` is how many seconds to wait for writes to buckets.
    """
    if purge:
        raise left_out.refusal("stop(purge=True)")
    return RequestId(cluster_changes.stop(cluster_name, graceful_timeout).request_id)


def down(
    cluster_name: str, purge: bool = False, graceful: bool = False, graceful_timeout: float | None = None
) -> RequestId[None]:
    """Deletes a cluster, and resolves once the provider confirms that its machines are gone.

    With `purge`, the cluster is forgotten even without that confirmation.
    """
    return RequestId(cluster_changes.down(cluster_name, purge, graceful_timeout).request_id)


def autostop(
    cluster_name: str,
    idle_minutes: float,
    wait_for: WaitFor | None = None,
    down: bool = False,
    hook: str | None = None,
    hook_timeout: float | None = None,
    down_after: float | str | None = None,
) -> RequestId[None]:
    """Stops a cluster, or with `down` deletes it, once it is idle. Negative minutes switch that off."""
    timer = cluster_changes.autostop_from(idle_minutes, down, wait_for, down_after)
    assert timer is not None
    timer = replace(timer, hook=hook, hook_timeout=hook_timeout)
    return RequestId(cluster_changes.set_autostop(cluster_name, timer).request_id)


def endpoints(cluster: str, port: int | str | None = None) -> RequestId[dict[int, str]]:
    """Resolves to the address of each of the cluster's open ports, or only of `port`."""
    found = reading.cluster(cluster).endpoints
    return RequestId._resolved(
        {key: value for key, value in found.items() if port is None or key == int(port)}
    )


def queue(
    cluster_name: str, skip_finished: bool = False, all_users: bool = False
) -> RequestId[list[JobInfo]]:
    """Lists a cluster's jobs, newest first."""
    jobs = reading.queue(cluster_name)
    return RequestId._resolved([job for job in jobs if not (skip_finished and job.status.is_terminal())])


def job_status(
    cluster_name: str, job_ids: Sequence[int] | None = None
) -> RequestId[dict[int | None, JobStatus | None]]:
    """Resolves to each job's status, by default the latest job's. A job that does not exist has None."""
    statuses = {job.job_id: job.status for job in reading.queue(cluster_name)}
    found: dict[int | None, JobStatus | None] = {
        each: statuses.get(each) for each in job_ids or list(statuses)[:1]
    }
    return RequestId._resolved(found or {None: None})


def cancel(
    cluster_name: str, all: bool = False, all_users: bool = False, job_ids: Sequence[int] | None = None
) -> RequestId[None]:
    """Cancels jobs on a cluster. Without `job_ids` or `all`, it cancels the latest that has not ended."""
    if job_ids is not None and not job_ids and not (all or all_users):
        return RequestId._resolved(None)
    return RequestId(cluster_changes.cancel(cluster_name, job_ids or (), all or all_users).request_id)


@overload
def tail_logs(
    cluster_name: str,
    job_id: int | None,
    follow: bool = True,
    tail: int = 0,
    output_stream: IO[str] | None = None,
    preload_content: Literal[True] = True,
) -> int: ...


@overload
def tail_logs(
    cluster_name: str,
    job_id: int | None,
    follow: bool = True,
    tail: int = 0,
    *,
    preload_content: Literal[False],
) -> Iterator[str]: ...


def tail_logs(
    cluster_name: str,
    job_id: int | None,
    follow: bool = True,
    tail: int = 0,
    output_stream: IO[str] | None = None,
    preload_content: bool = True,
) -> int | Iterator[str]:
    """Prints a job's log, and returns the exit code that `anysky logs` would have.

    With `preload_content=False` it yields the text instead.
    """
    exit_code = 0

    def texts() -> Iterator[str]:
        nonlocal exit_code
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for item in reading.follow_log(cluster_name, job_id, follow, tail or 0):
            if isinstance(item, bytes):
                yield decoder.decode(item)
            elif item.status.is_terminal():
                exit_code = item.status.exit_code
        yield from filter(None, [decoder.decode(b"", final=True)])

    if not preload_content:
        return texts()
    try:
        for text in texts():
            print(text, end="", file=output_stream or sys.stdout, flush=True)
    except JobNotFound:
        return JobExitCode.NOT_FOUND
    return exit_code


def download_logs(cluster_name: str, job_ids: Sequence[int | str] | None = None) -> dict[str, str]:
    """Saves jobs' logs, by default the latest job's, and returns the folder of each `run.log`."""
    chosen: list[int | None] = [int(job_id) for job_id in job_ids or ()]
    return {
        str(job): folder
        for job, folder in (reading.download_log(cluster_name, each) for each in chosen or [None])
    }


def cost_report(days: float | None = 30, by: Grouping = "cluster") -> RequestId[list[CostRow]]:
    """Reports the costs of the last `days`, or with 0 or None of all time."""
    return RequestId._resolved(money.cost_report(by, days))


def events(
    name: str | None = None, job_id: int | None = None, limit: int | None = None
) -> RequestId[list[EventInfo]]:
    """Lists the events of a cluster, one of its jobs, a request, "budget" or everything, oldest first."""
    return RequestId._resolved(reading.history(name, job_id, limit))


def orphans() -> RequestId[Orphans]:
    """Searches the providers for tagged machines that have no record, and says where it could not look."""
    return RequestId._resolved(money.orphans())


def adopt(name: str, down: bool = False) -> RequestId[None]:
    """Makes an orphan a cluster again, or with `down` deletes it."""
    return RequestId(cluster_changes.adopt(name, down).request_id)


def storage_ls() -> RequestId[list[BucketInfo]]:
    """Lists the buckets that tasks have named."""
    return RequestId._resolved(buckets.listing())


def storage_delete(name: str) -> RequestId[None]:
    """Deletes a bucket that anysky created, with its files. Any other is only forgotten."""
    buckets.delete(name)
    return RequestId._resolved(None)


def check(
    infra_list: Sequence[str] | None = None, verbose: bool = False, workspace: str | None = None
) -> RequestId[list[ProviderCheck]]:
    """Says which providers can be used, each with its reason. `verbose` changes nothing."""
    config_flags = [f"active_workspace={workspace}"] if workspace else []
    return RequestId._resolved(planning.check(infra_list or (), config_flags))


def list_accelerators(
    gpus_only: bool = True,
    name_filter: str | None = None,
    region_filter: str | None = None,
    quantity_filter: float | None = None,
    clouds: Sequence[str] | str | None = None,
    case_sensitive: bool = True,
    all_regions: bool = False,
    require_price: bool = True,
) -> dict[str, list[AcceleratorOffer]]:
    """Lists offers by model, always with their prices. `name_filter` is a regular expression."""
    try:
        pattern = re.compile(name_filter or "", 0 if case_sensitive else re.IGNORECASE)
    except re.error as error:
        raise InvalidInputError(f"`name_filter` is not a regular expression: {error}.") from None
    query = AcceleratorQuery(
        count=quantity_filter, region=region_filter, all_models=True, all_regions=all_regions
    )
    wanted = [name.lower() for name in ([clouds] if isinstance(clouds, str) else clouds or ())]
    by_name: dict[str, list[AcceleratorOffer]] = {}
    for offer in planning.accelerator_listing(query).offers:
        name = offer.accelerator_name
        is_of_kind = pattern.search(name) and not (gpus_only and name.startswith("tpu"))
        if is_of_kind and (not wanted or offer.cloud in wanted):
            by_name.setdefault(name, []).append(offer)
    return by_name


@overload
def get(request_id: RequestId[T]) -> T: ...


@overload
def get(request_id: str) -> Any: ...


def get(request_id: str) -> Any:
    """Waits for the request's result, or raises its error. An id works from any process."""
    return _result(request_id, lambda _: None)


@overload
def stream_and_get(request_id: RequestId[T], *, output_stream: IO[str] | None = None) -> T: ...


@overload
def stream_and_get(
    request_id: str | None = None,
    log_path: None = None,
    tail: int | None = None,
    follow: bool = True,
    output_stream: IO[str] | None = None,
) -> Any: ...


def stream_and_get(
    request_id: str | None = None,
    log_path: None = None,
    tail: int | None = None,
    follow: bool = True,
    output_stream: IO[str] | None = None,
) -> Any:
    """As `get`, and prints what happens meanwhile. Without an id, for the latest request.

    Without `follow` it does not wait, and gives None for a request that has not ended.
    """
    left_out.refuse(log_path=log_path)

    def show(event: EventInfo) -> None:
        if event.kind != "note":
            print(event.message, file=output_stream or sys.stderr, flush=True)

    return _result(request_id or reading.latest_request(), show, follow, tail)


def api_status(
    request_ids: Sequence[str] | None = None,
    all_status: bool = False,
    limit: int | None = None,
    fields: Sequence[str] | None = None,
    cluster_name: str | None = None,
) -> list[RequestInfo]:
    """Lists the requests that are under way, or with `all_status` all. `fields` changes nothing."""
    return reading.requests(request_ids or (), all_status or bool(request_ids), cluster_name, limit)


def api_cancel(
    request_ids: Sequence[str] | str | None = None, all_users: bool = False, silent: bool = False
) -> RequestId[list[str]]:
    """Cancels requests, by default every launch, exec and start under way. Resolves to the ids cancelled."""
    ids = [request_ids] if isinstance(request_ids, str) else request_ids
    ended = [
        reading.cancel_request(each)
        for each in (reading.cancellable_requests(all_users) if ids is None else ids)
    ]
    return RequestId._resolved([request.request_id for request in ended if request.status == "CANCELLED"])


def api_info() -> ServerInfo:
    """Returns the server's address and version."""
    return reading.server_info()


def api_start(**options: object) -> None:
    """Starts this computer's server. SkyPilot's `options`, such as `deploy`, are the command's alone."""
    if any(value and (name, value) != ("host", "127.0.0.1") for name, value in options.items()):
        raise left_out.refusal("api_start with options")
    with endpoint.talking_to(None):
        reading.server_info()


def api_stop() -> None:
    """Stops the server on this computer. Clusters and their jobs keep running."""
    connection.stop_server_for_good()


def api_server_logs(follow: bool = True, tail: int | None = None) -> None:
    """Prints the log of the server on this computer."""
    for text in local_server.log_lines(follow, tail):
        print(text, end="", flush=True)


def reload_config() -> None:
    """Does nothing, since the config is read afresh for each call."""


def _result(
    request_id: str, on_event: Callable[[EventInfo], None], follow: bool = True, tail: int | None = None
) -> Any:
    if isinstance(request_id, RequestId) and request_id.result:
        return request_id.result[0]
    if isinstance(request_id, Awaited):
        return request_id.wait() if follow else None
    request = reading.follow_request(request_id, on_event, follow, tail)
    if request.name not in ("launch", "exec", "start") or request.status == "RUNNING":
        return None
    handle = ClusterHandle._of(reading.cluster(request.cluster_hash))
    return handle if request.name == "start" else (request.job_id, handle)


def _only_task(given: Task | Dag) -> TaskSpec:
    tasks = Dag._of(given)._to_specs()
    if len(tasks) != 1:
        raise NotSupportedError(f"A cluster takes one task at a time, and this Dag has {len(tasks)}.")
    return tasks[0]


def _require_offers(plan: Plan) -> Plan:
    for task in plan.tasks:
        if not task.offers:
            raise ResourcesUnavailableError(task.explanation(), "\n".join(plan.notes) or None)
    return plan


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)


def _silently(_text: str) -> None:
    return
