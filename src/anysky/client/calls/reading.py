"""Reading and following what the server keeps. Following resumes after any break, with no gap or repeat."""

import os
from collections.abc import Callable, Iterator, Sequence

import msgspec

from anysky.api import calls, protocol
from anysky.api.records import (
    ClusterInfo,
    EventInfo,
    JobInfo,
    LogStart,
    RequestInfo,
    RequestUpdate,
    ServerInfo,
)
from anysky.client.transport import endpoint
from anysky.client.transport.connection import Breaks, caller_without_config, get, opened, path, post
from anysky.errors import NotFoundError, error_from_code
from anysky.whole_files import replacing


def status(names: Sequence[str] = (), refresh: bool = False, all_users: bool = False) -> list[ClusterInfo]:
    call = calls.StatusCall(
        caller=caller_without_config(), names=list(names), refresh=refresh, all_users=all_users
    )
    return post(path("status"), call, list[ClusterInfo])


def cluster(name_or_hash: str) -> ClusterInfo:
    return get(path("clusters", name_or_hash), ClusterInfo)


def queue(cluster: str) -> list[JobInfo]:
    return get(path("clusters", cluster, "jobs"), list[JobInfo])


def history(name: str | None, job_id: int | None = None, limit: int | None = None) -> list[EventInfo]:
    return get(path("events", name=name, job=job_id, limit=limit), list[EventInfo])


def hook_log(cluster: str, event: str) -> str:
    return get(path("clusters", cluster, "hooks", event), str)


def server_info() -> ServerInfo:
    info, remote = get(path("info"), ServerInfo), endpoint.remote()
    return msgspec.structs.replace(info, url=remote.url) if remote else info


def requests(
    prefixes: Sequence[str], finished: bool, cluster: str | None, limit: int | None, all_users: bool = False
) -> list[RequestInfo]:
    route = path(
        "requests",
        ids=",".join(prefixes),
        finished=finished,
        cluster=cluster,
        limit=limit,
        all_users=all_users,
    )
    return get(route, list[RequestInfo])


def latest_request() -> str:
    found = requests((), finished=True, cluster=None, limit=1)
    if not found:
        raise NotFoundError("There has been no request lately.")
    return found[0].request_id


def cancellable_requests(all_users: bool) -> list[str]:
    running = requests((), finished=False, cluster=None, limit=None, all_users=all_users)
    return [request.request_id for request in running if request.name in ("launch", "exec", "start")]


def cancel_request(prefix: str) -> RequestInfo:
    return post(path("requests", prefix, "cancel"), calls.Call(caller=caller_without_config()), RequestInfo)


def follow_request(
    request_id: str, on_event: Callable[[EventInfo], None], follow: bool = True, tail: int | None = None
) -> RequestInfo:
    """The request as it ended. Raises its error, if it had one."""
    after, breaks = 0, Breaks()
    while True:
        route = path(
            "requests", request_id, "updates", after=after, follow=follow, tail=None if after else tail
        )
        with breaks.tolerated(), opened("GET", route, is_retry=breaks.happened) as response:
            while (update := msgspec.json.decode(response.read_line(), type=RequestUpdate)).request is None:
                breaks.progress()
                if update.event is not None:
                    after = update.event.sequence
                    on_event(update.event)
            if problem := update.request.error:
                raise error_from_code(problem.code, problem.message, problem.hint)
            return update.request


def follow_log(
    cluster: str, job_id: int | None, follow: bool = True, tail: int = 0
) -> Iterator[bytes | JobInfo]:
    """The log's bytes, and the job whenever it changes. The last item is the job."""
    offset, breaks = 0, Breaks()
    while True:
        route = path("clusters", cluster, "log", job=job_id, offset=offset, tail=tail, follow=follow)
        with breaks.tolerated(), opened("GET", route, is_retry=breaks.happened) as response:
            while True:
                kind, length = protocol.LOG_FRAME.unpack(response.read(protocol.LOG_FRAME.size))
                content = response.read(length)
                if kind == protocol.LOG_START:
                    start = msgspec.json.decode(content, type=LogStart)
                    cluster, job_id, offset, tail = start.cluster_hash, start.job_id, start.offset, 0
                    continue
                breaks.progress()
                if kind == protocol.LOG_BYTES:
                    offset += length
                    yield content
                elif kind == protocol.LOG_JOB:
                    yield msgspec.json.decode(content, type=JobInfo)
                elif kind == protocol.LOG_END:
                    return


def download_log(cluster_name: str, job_id: int | None) -> tuple[int, str]:
    """The job's id, and the folder below ~/sky_logs that now has its `run.log`."""
    info = cluster(cluster_name)
    job = next(
        each for each in follow_log(info.cluster_hash, job_id, False, tail=1) if isinstance(each, JobInfo)
    )
    folder = os.path.expanduser(f"~/sky_logs/{info.name}-{info.cluster_hash[:8]}/job-{job.job_id}")
    os.makedirs(folder, exist_ok=True)
    with replacing(os.path.join(folder, "run.log")) as file:
        file.writelines(
            each for each in follow_log(info.cluster_hash, job.job_id, False) if isinstance(each, bytes)
        )
    return job.job_id, folder
