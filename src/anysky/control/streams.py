"""Follows what is stored as it changes: a request's events, and a job's log."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from anysky.api.protocol import HEARTBEAT_SECONDS
from anysky.api.records import EventInfo, JobInfo, RequestUpdate
from anysky.api.statuses import RequestStatus
from anysky.control import views
from anysky.control.world import World
from anysky.state import clusters, events, jobs, requests
from anysky.state.database import Transaction
from anysky.state.files.blobs import CHUNK_BYTES, Blobs, job_log_key
from anysky.state.rows import Job, Request


async def request_updates(
    world: World, request: Request, after: int, follow: bool
) -> AsyncGenerator[RequestUpdate]:
    after = max(after, request.first_event)

    def read(tx: Transaction) -> tuple[Request, list[EventInfo]]:
        return requests.get(tx, request.id) or request, events.after(tx, request.cluster_id, after)

    with world.database.following(request.cluster_id) as changed:
        while True:
            changed.clear()
            latest, news = await world.database.view(read)
            for event in news:
                after = event.sequence
                is_own = event.job_id is None or event.job_id in latest.job_ids or not latest.job_ids
                if is_own and (latest.last_event is None or event.sequence <= latest.last_event):
                    yield RequestUpdate(event=event)
            if latest.status != RequestStatus.RUNNING or not follow:
                yield RequestUpdate(request=views.request_info(latest))
                return
            if not await within_heartbeat(changed):
                yield RequestUpdate()


async def job_log(world: World, job: Job, offset: int, follow: bool) -> AsyncGenerator[bytes | JobInfo]:
    """The log's bytes, and the job whenever it changes and at the end. Empty bytes are a heartbeat."""
    key = job_log_key(job.cluster_id, job.id)

    def read(tx: Transaction) -> tuple[bool, JobInfo]:
        latest = jobs.get(tx, job.cluster_id, job.id) or job
        info, cluster = views.job_info(latest), clusters.get(tx, job.cluster_id)
        if (
            latest.is_open
            and not latest.status.is_terminal()
            and cluster.status == "INIT"
            and cluster.wanted == "up"
            and cluster.reason
        ):
            info = replace(info, reason=info.reason or f"waiting: {cluster.reason}")
        return latest.is_open, info

    told: JobInfo | None = None
    with world.database.following(job.cluster_id) as changed, world.database.following(key) as grown:
        changed.set()
        while True:
            if changed.is_set():
                changed.clear()
                is_open, info = await world.database.view(read)
            grown.clear()
            async for data in world.blobs.read(key, offset, None if follow else await world.blobs.size(key)):
                offset += len(data)
                yield data
            if not is_open or not follow:
                yield info
                return
            if info != told:
                told = info
                yield info
            if not await within_heartbeat(changed, grown):
                yield b""


async def offset_of_last_lines(blobs: Blobs, key: str, count: int) -> int:
    end = max(0, (await blobs.size(key) or 0) - 1)  # a final newline starts no line
    while end > 0:
        start = max(0, end - CHUNK_BYTES)
        data = b"".join([part async for part in blobs.read(key, start, end)])
        found = data.count(b"\n")
        if found >= count:
            return start + len(data.rsplit(b"\n", count)[0]) + 1
        count, end = count - found, start
        await asyncio.sleep(0)
    return 0


async def within_heartbeat(*signals: asyncio.Event) -> bool:
    if any(signal.is_set() for signal in signals):
        return True
    waits = [asyncio.create_task(signal.wait()) for signal in signals]
    with contextlib.ExitStack() as cleanup:
        for wait in waits:
            cleanup.callback(wait.cancel)
        done, _ = await asyncio.wait(waits, timeout=HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    return bool(done)
