"""Managed jobs."""

import contextlib

import msgspec
from aiohttp import web

from anysky.api import protocol
from anysky.api.managed import (
    FollowCall,
    JobCounts,
    JobNews,
    JobsCancelCall,
    JobsOverview,
    JobsPreview,
    JobsPreviewCall,
    JobsQuery,
    JobWish,
    ManagedJobInfo,
)
from anysky.control.managed import streams, views
from anysky.control.operations import job_preview
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.state import managed
from anysky.state.database import Transaction

routes = Routes()


@routes("POST", "/jobs", Need.USER, does="jobs.launch")
async def launch_jobs(services: Services, body: JobWish) -> list[int]:
    """Stores the jobs, and returns their ids."""
    return await services.jobs.launch(body)


@routes("POST", "/jobs/queue", Need.VIEWER)
async def queue_of_jobs(services: Services, body: JobsQuery) -> list[ManagedJobInfo]:
    """One entry for each task, the newest job first."""
    await services.plane.caught_up()
    return await services.world.database.view(lambda tx: views.job_infos(tx, body))


@routes("POST", "/jobs/cancel", Need.USER, does="jobs.cancel")
async def cancel_jobs(services: Services, body: JobsCancelCall) -> list[int]:
    """Returns the ids of the jobs that are now being cancelled."""
    return await services.jobs.cancel(body)


@routes("POST", "/jobs/preview", Need.USER, plans="jobs.launch")
async def preview_jobs(services: Services, body: JobsPreviewCall) -> JobsPreview:
    """The plan, and what to know before agreeing to it. Creates nothing."""
    return await job_preview.preview(services.intake, services.marketplace, body)


@routes("POST", "/jobs/counts", Need.VIEWER)
async def count_jobs(services: Services, body: JobsQuery) -> JobCounts:
    """Whatever the query's limit."""

    def count(tx: Transaction) -> JobCounts:
        return JobCounts(managed.count_tasks(tx, body), managed.count(tx, body), managed.next_id(tx) - 1)

    return await services.world.database.view(count)


@routes("GET", "/jobs/overview", Need.VIEWER)
async def overview_of_jobs(services: Services) -> JobsOverview:
    """The five latest jobs in progress, and the clusters that jobs and pools keep."""
    await services.plane.caught_up()
    return await services.world.database.view(views.overview)


@routes("POST", "/jobs/{job_id}/follow", Need.VIEWER)
async def follow_job(
    services: Services, request: web.Request, job_id: int, body: FollowCall
) -> web.StreamResponse:
    """Frames, as for a cluster's log, until the job ends.

    `j` has the tasks that changed and new events, `s` the task, attempt and offset of the `b` bytes that
    follow, `h` is a heartbeat and `e` the end.
    """
    await services.plane.caught_up()
    await services.world.database.view(lambda tx: streams.tasks_of(tx, job_id, body.task_id))
    response = web.StreamResponse(
        headers={"Content-Type": "application/octet-stream", "X-Accel-Buffering": "no"}
    )
    await response.prepare(request)

    async def send(kind: bytes, content: bytes) -> None:
        await response.write(protocol.LOG_FRAME.pack(kind, len(content)) + content)

    async with contextlib.aclosing(streams.JobStream(services.world, job_id, body).items()) as items:
        async for item in items:
            if isinstance(item, bytes):
                await send(protocol.LOG_BYTES if item else protocol.LOG_HEARTBEAT, item)
            else:
                kind = protocol.LOG_JOB if isinstance(item, JobNews) else protocol.LOG_START
                await send(kind, msgspec.json.encode(item))
    await send(protocol.LOG_END, b"")
    return response
