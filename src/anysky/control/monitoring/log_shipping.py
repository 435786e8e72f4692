"""Copies jobs' logs to the config's `logs.store`. After a crash, the last lines may be sent twice."""

import asyncio
import contextlib
import functools
import logging
import os
from collections.abc import Callable

from anysky.control.coordination.workqueue import backoff
from anysky.control.world import World
from anysky.errors import AnyskyError
from anysky.providers.contract import Account
from anysky.state import clusters, jobs
from anysky.state.database import Transaction
from anysky.state.files.blobs import job_log_key
from anysky.state.rows import Cluster, Job
from anysky.storage.access import Access
from anysky.storage.log_stores import MOST_LINE_BYTES, Line, LogStore, Source, open_log_store

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 2.0
_TURN_BYTES = 1024 * 1024
_AT_ONCE = 8


async def keep_shipping(world: World, account_for: Callable[[Cluster], Account]) -> None:
    failures = 0
    with world.database.following(jobs.TO_SHIP) as added:
        while True:
            added.clear()
            try:
                due = await world.database.view(_due)
                is_behind, failures = due and await _ship_all(world, due, account_for), 0
            except (AnyskyError, OSError) as error:
                log.warning("cannot ship logs: %s", error)
                await asyncio.sleep(backoff(failures := failures + 1, first=_PAUSE_SECONDS))
                continue
            if not due:
                await added.wait()
            elif not is_behind:
                await asyncio.sleep(_PAUSE_SECONDS)


def _due(tx: Transaction) -> list[tuple[Job, Cluster]]:
    return [(job, clusters.get(tx, job.cluster_id)) for job in jobs.to_be_shipped(tx)]


async def _ship_all(
    world: World, due: list[tuple[Job, Cluster]], account_for: Callable[[Cluster], Account]
) -> bool:
    """True if some log has more to send at once."""
    turns, stores = asyncio.Semaphore(_AT_ONCE), dict[bytes, LogStore]()

    async def ship(job: Job, cluster: Cluster) -> bool:
        account = account_for(cluster)
        if account.config.get("logs.store") is None:
            await world.database.run(functools.partial(jobs.note_shipped, job=job, offset=None))
            return False
        if (key := repr(account.variables).encode()) not in stores:
            stores[key] = open_log_store(
                await cleanup.enter_async_context(Access(_variables(account), account.config))
            )
        async with turns:
            return await _ship(world, stores[key], job, cluster)

    async with contextlib.AsyncExitStack() as cleanup:
        outcomes = await asyncio.gather(*(ship(*each) for each in due), return_exceptions=True)
    if error := next((each for each in outcomes if isinstance(each, BaseException)), None):
        raise error
    return any(outcomes)


def _variables(account: Account) -> dict[str, str]:
    store = account.config.get("logs.store")
    name = "AWS_SHARED_CREDENTIALS_FILE" if store == "aws" else "GOOGLE_APPLICATION_CREDENTIALS"
    file = account.config.get(f"logs.{store}.credentials_file")
    return account.variables | ({name: os.path.expanduser(file)} if file else {})


async def _ship(world: World, store: LogStore, job: Job, cluster: Cluster) -> bool:
    start, key = job.shipped or 0, job_log_key(job.cluster_id, job.id)
    data = b"".join([part async for part in world.blobs.read(key, start, start + _TURN_BYTES)])
    is_last = not job.is_open and len(data) < _TURN_BYTES
    lines, end = whole_lines(data, start, is_last)
    if lines:
        labels = {"cluster": cluster.name, "job_id": str(job.id), "job_name": job.name or ""}
        labels |= {"user": job.owner, "workspace": cluster.workspace}
        await store.write(Source(f"{cluster.id[:12]}-{job.id}", labels), lines)
    if is_last or end != start:
        await world.database.run(lambda tx: jobs.note_shipped(tx, job, None if is_last else end))
    return len(data) == _TURN_BYTES


def whole_lines(data: bytes, offset: int, is_last: bool) -> tuple[list[Line], int]:
    """Those that are not empty, and where the rest begins. One that is too long is cut up."""
    lines, start = [], 0
    while start < len(data):
        end = data.find(b"\n", start, start + MOST_LINE_BYTES) + 1
        if not end and not is_last and len(data) - start < MOST_LINE_BYTES:
            break
        end = end or min(len(data), start + MOST_LINE_BYTES)
        if text := data[start:end].decode(errors="replace").rstrip("\r\n"):
            lines.append(Line(offset + start, text))
        start = end
    return lines, offset + start
