"""Clusters, their jobs and their logs."""

import contextlib
from fnmatch import fnmatchcase
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from anysky.api import calls, protocol
from anysky.api.records import ClusterInfo, JobInfo, LogStart, RequestInfo
from anysky.control import streams, views
from anysky.control.credentials import renewed
from anysky.control.guards import no_such_cluster
from anysky.control.operations import lifecycle
from anysky.errors import JobNotFound, NotFoundError
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.state import clusters, jobs
from anysky.state.database import Transaction
from anysky.state.files.blobs import hook_log_key, job_log_key, read_whole
from anysky.state.rows import Cluster, Job

routes = Routes()
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


@routes("POST", "/status", Need.VIEWER)
async def status(services: Services, body: calls.StatusCall) -> list[ClusterInfo]:
    """The living clusters, newest first. With `refresh`, their providers are asked first.

    Those of managed jobs and pools are listed only when they are named in full.
    """

    def chosen(tx: Transaction) -> list[Cluster]:
        named = {each.id: each for name in body.names if (each := clusters.find(tx, name))}
        patterns = [name for name in body.names if {*"*?["} & {*name}] if body.names else ["*"]
        own = clusters.made_by(tx, None if body.all_users else tx.scope.user) if patterns else []
        found = named | {each.id: each for each in own if any(fnmatchcase(each.name, n) for n in patterns)}
        return sorted(found.values(), key=lambda each: (not each.keeper, -each.launched_at))

    def with_new_credentials(tx: Transaction) -> list[str]:
        for cluster in (found := chosen(tx)):
            sealed = renewed(services.world.vault, cluster.sealed_variables, body.caller.variables)
            clusters.change(tx, cluster, None, sealed_variables=sealed)
        return [cluster.id for cluster in found]

    await services.plane.caught_up()
    if body.refresh:
        await services.plane.refresh(await services.world.database.run(with_new_credentials))
    return await services.world.database.view(lambda tx: views.cluster_infos(tx, chosen(tx)))


@routes("POST", "/clusters/{name}/preview", Need.USER, plans="launch")
async def preview(services: Services, name: str, body: calls.PreviewCall) -> calls.Preview:
    """What a launch would do. Creates nothing."""
    return await services.launcher.preview(name, body)


@routes("POST", "/clusters/{name}/launch", Need.USER, does="launch")
async def launch(services: Services, name: str, body: calls.LaunchWish) -> RequestInfo:
    """Makes or reuses the cluster. The request succeeds once the head has the task's job."""
    return await services.launcher.launch(name, body)


@routes("POST", "/clusters/{name}/exec", Need.USER, does="exec")
async def exec_task(services: Services, name: str, body: calls.ExecWish) -> RequestInfo:
    """Queues a task's `run`. The request succeeds once the head has the job."""
    return await services.launcher.exec(name, body)


@routes("POST", "/clusters/{name}/start", Need.USER, does="start")
async def start(services: Services, name: str, body: calls.StartWish) -> RequestInfo:
    """Starts a stopped cluster."""
    return await lifecycle.start(services.intake, name, body)


@routes("POST", "/clusters/{name}/stop", Need.USER, does="stop")
async def stop(services: Services, name: str, body: calls.StopWish) -> RequestInfo:
    """Ends the cluster's jobs and stops its machines. Its disks are kept."""
    return await lifecycle.stop(services.intake, name, body)


@routes("POST", "/clusters/{name}/down", Need.USER, does="down")
async def down(services: Services, name: str, body: calls.DownWish) -> RequestInfo:
    """Deletes the cluster's machines. The request succeeds once the provider confirms that."""
    return await lifecycle.down(services.intake, name, body)


@routes("POST", "/clusters/{name}/autostop", Need.USER, does="autostop")
async def autostop(services: Services, name: str, body: calls.AutostopWish) -> RequestInfo:
    """Sets the head's idle timer, or with negative seconds removes it."""
    return await lifecycle.autostop(services.intake, name, body)


@routes("POST", "/clusters/{name}/cancel", Need.USER, does="cancel")
async def cancel(services: Services, name: str, body: calls.CancelWish) -> RequestInfo:
    """Cancels jobs. The request succeeds once they have ended."""
    return await lifecycle.cancel(services.intake, name, body)


@routes("GET", "/clusters/{name}", Need.VIEWER)
async def cluster(services: Services, name: str) -> ClusterInfo:
    """By name or hash. Here and below, a name with no living cluster means the last one that had it."""
    return await services.world.database.view(lambda tx: views.cluster_info(tx, ever_named(tx, name)))


@routes("GET", "/clusters/{name}/jobs", Need.VIEWER)
async def queue(services: Services, name: str) -> list[JobInfo]:
    """Newest first."""
    await services.plane.caught_up()
    found = await services.world.database.view(lambda tx: jobs.newest_first(tx, ever_named(tx, name).id))
    return [views.job_info(job) for job in found]


@routes("GET", "/clusters/{name}/hooks/{event}", Need.VIEWER)
async def hook_log(services: Services, name: str, event: Literal["stop", "preemption", "down"]) -> str:
    """What the hooks printed the last time that they ran for this event."""
    await services.plane.caught_up()
    key = hook_log_key((await services.world.database.view(lambda tx: ever_named(tx, name))).id, event)
    if await services.world.blobs.size(key) is None:
        raise NotFoundError(f"No {event} hook has run on cluster {name}.")
    return (await read_whole(services.world.blobs, key)).decode()


@routes("GET", "/clusters/{name}/log", Need.VIEWER)
async def job_log(
    services: Services,
    request: web.Request,
    name: str,
    job: int | None = None,
    offset: Count = 0,
    tail: Count = 0,
    follow: bool = True,
) -> web.StreamResponse:
    """The log of a job, by default the latest, from a byte offset or for the last `tail` lines.

    Frames of one byte of kind, four of length (big-endian) and the content: `s` where it starts, `b` log
    bytes, `j` the job as it changes, `h` a heartbeat and `e` the job at the end.
    """
    world = services.world
    await services.plane.caught_up()
    found = await world.database.view(lambda tx: existing_job(tx, name, job))
    if tail:
        offset = await streams.offset_of_last_lines(
            world.blobs, job_log_key(found.cluster_id, found.id), tail
        )
    response = web.StreamResponse(
        headers={"Content-Type": "application/octet-stream", "X-Accel-Buffering": "no"}
    )
    await response.prepare(request)

    async def send(kind: bytes, content: bytes) -> None:
        await response.write(protocol.LOG_FRAME.pack(kind, len(content)) + content)

    await send(protocol.LOG_START, msgspec.json.encode(LogStart(found.cluster_id, found.id, offset)))
    latest = b""
    async with contextlib.aclosing(streams.job_log(world, found, offset, follow)) as items:
        async for item in items:
            if isinstance(item, bytes):
                await send(protocol.LOG_BYTES if item else protocol.LOG_HEARTBEAT, item)
            else:
                await send(protocol.LOG_JOB, latest := msgspec.json.encode(item))
    await send(protocol.LOG_END, latest)
    return response


def ever_named(tx: Transaction, name: str) -> Cluster:
    found = clusters.find_even_if_ended(tx, name)
    if found is None:
        raise no_such_cluster(tx, name)
    return found


def existing_job(tx: Transaction, name: str, job_id: int | None) -> Job:
    owner = ever_named(tx, name)
    job = jobs.get(tx, owner.id, owner.last_job_id if job_id is None else job_id)
    if job is None:
        what = "has had no job" if job_id is None else f"has no job {job_id}"
        raise JobNotFound(f"Cluster {owner.name} {what}.", f"`anysky queue {owner.name}` lists its jobs.")
    return job
