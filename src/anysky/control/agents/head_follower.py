"""Follows one link to a head: its jobs' statuses go into the database, and their logs into the blob store."""

import asyncio
import functools
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.agent.protocol.messages import HookResult, JobReport, Notice, ReleaseReport, Report
from anysky.api.statuses import JobStatus
from anysky.control import outcomes
from anysky.control.agents import preemption_notices
from anysky.control.agents.wind_down import keep_hook_results
from anysky.control.world import World
from anysky.errors import DatabaseUnavailableError
from anysky.state import clusters, jobs, usage
from anysky.state.database import Transaction
from anysky.state.files.blobs import Misplaced, job_log_key
from anysky.state.leases import Lease, LeaseLost
from anysky.state.rows import Cluster, Ending, Job, Wanted

log = logging.getLogger(__name__)

_NO_ROOM = "waiting: its log cannot be stored"
_FULL_DISK_PAUSE_SECONDS = 1.0


class Follower:
    def __init__(self, world: World, lease: Lease, link: Link, wake: Callable[[], None]) -> None:
        self._world = world
        self._lease = lease
        self._wake = wake
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._verdict_stored: dict[int, asyncio.Event] = {}
        self._hook_results: list[HookResult] = []
        self.link = link
        self.notices: list[Notice | None] = []
        self.has_caught_up = False
        self._spawn(self._follow())

    def close(self) -> None:
        for task in list(self._tasks):
            task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        """Whatever went wrong, a fresh link starts from what is stored and loses nothing."""
        del self._tasks[task]
        error = None if task.cancelled() else task.exception()
        if error is not None:
            if not isinstance(error, LinkBroken | LeaseLost | Refusal | DatabaseUnavailableError):
                log.error("following %s failed", self._lease.object_id, exc_info=error)
            self.link.close(str(error))

    async def _follow(self) -> None:
        with self.link.open("reports") as stream:
            while True:
                await self._take(await stream.receive_json())

    async def _take(self, report: Report) -> None:
        is_first = not self.has_caught_up
        is_warned, self.notices = report["notices"] != self.notices, report["notices"]
        still_open = await self._lease.run(lambda tx: _apply(tx, self._lease.object_id, report, is_first))
        results = [result for notice in self.notices if notice for result in notice["hooks"] or ()]
        if results != self._hook_results:
            self._hook_results = results
            await keep_hook_results(self._world, self._lease, "preemption", results)
        for job in report["jobs"]:
            job_id, has_ended = job["id"], job["ended_at"] is not None
            if job_id not in still_open:
                self._spawn(self._disown(job))
                continue
            if job_id not in self._verdict_stored and (has_ended or job["started_at"]):
                self._verdict_stored[job_id] = asyncio.Event()
                self._spawn(self._copy_log(job_id))
            if has_ended:
                self._verdict_stored[job_id].set()
        self.has_caught_up = True
        if is_first or is_warned or report["release"]:
            self._wake()

    async def _disown(self, job: JobReport) -> None:
        if job["ended_at"] is None:
            reason = "the server has no open record of it"
            await self.link.call("cancel", job=job["id"], reason=reason, grace=0, epoch=self._lease.epoch)
        else:
            await self.link.call("acknowledge", job=job["id"], epoch=self._lease.epoch)

    async def _copy_log(self, job_id: int) -> None:
        world, cluster_id = self._world, self._lease.object_id
        key = job_log_key(cluster_id, job_id)
        trouble = None
        while (trouble := await self._append_log(job_id, key, was_waiting=trouble is not None)) is not None:
            if await self._lease.run(
                functools.partial(_await_room, cluster_id=cluster_id, job_id=job_id, cause=trouble)
            ):
                self._wake()
                return
            await asyncio.sleep(_FULL_DISK_PAUSE_SECONDS)
        await asyncio.gather(self._verdict_stored[job_id].wait(), world.blobs.make_durable(key))

        def close(tx: Transaction) -> None:
            if (job := jobs.get(tx, cluster_id, job_id)) and job.is_open:
                is_stale = (job.reason or "").startswith("waiting")
                jobs.change(tx, job, is_open=False, reason=None if is_stale else job.reason)

        await self._lease.run(close)
        del self._verdict_stored[job_id]
        await self.link.call("acknowledge", job=job_id, epoch=self._lease.epoch)
        self._wake()

    async def _append_log(self, job_id: int, key: str, was_waiting: bool) -> str | None:
        """To the log's end, or else returns why it cannot be stored."""
        world = self._world
        offset = await world.blobs.size(key) or 0
        with self.link.open("log", job=job_id, offset=offset) as stream:
            async for data in stream:
                try:
                    await world.blobs.append(key, offset, data)
                except Misplaced:
                    raise LinkBroken("another server has been copying this log") from None
                except OSError as error:
                    return error.strerror or str(error)
                offset += len(data)
                world.database.broadcast(key)
                if was_waiting:
                    was_waiting = False
                    await self._lease.run(lambda tx: _end_wait_for_room(tx, self._lease.object_id, job_id))
        return None


def _await_room(tx: Transaction, cluster_id: str, job_id: int, cause: str) -> bool:
    """True if the rest of the log is given up, since machines must not go on billing for its sake."""
    job, reason = jobs.get(tx, cluster_id, job_id), f"{_NO_ROOM}, as {cause}"
    if job is None or not job.is_open:
        return True
    if job.status.is_terminal() and clusters.get(tx, cluster_id).wanted != "up":
        jobs.close(tx, job, job.status, cause)
        return True
    if job.reason is None:
        jobs.change(tx, job, reason=reason)
    return False


def _end_wait_for_room(tx: Transaction, cluster_id: str, job_id: int) -> None:
    if (job := jobs.get(tx, cluster_id, job_id)) and (job.reason or "").startswith(_NO_ROOM):
        jobs.change(tx, job, reason=None)


def _apply(tx: Transaction, cluster_id: str, report: Report, is_first: bool) -> set[int]:
    """Returns which of the jobs in it are open. After the first, a report has only those that changed."""
    cluster = clusters.get(tx, cluster_id)
    if any(report["notices"]):
        preemption_notices.record(tx, cluster_id, report["notices"])
    told = {job["id"]: job for job in report["jobs"]}
    stored = (
        jobs.still_open(tx, cluster_id)
        if is_first
        else [jobs.get(tx, cluster_id, each) for each in sorted(told)]
    )
    open_jobs = {job.id: job for job in stored if job and job.is_open}
    # After an adoption or a restore from backup, the head knows of jobs that the database does not.
    open_jobs |= {job_id: _take_on(tx, cluster, job_id) for job_id in told if job_id > cluster.last_job_id}
    for job in open_jobs.values():
        if job.id in told:
            update_job(tx, job, told[job.id])
        elif is_first and job.status != JobStatus.INIT:
            reason = f"{outcomes.UNKNOWN}the head has lost its record"
            jobs.close(tx, job, JobStatus.FAILED_DRIVER, reason, interruption="unknown", may_linger=True)
    reopened = [
        job_id for job_id in told if job_id not in open_jobs and _reopen(tx, cluster_id, told[job_id])
    ]
    if report["highest_job"] > cluster.last_job_id:
        cluster = clusters.change(tx, cluster, None, last_job_id=report["highest_job"])
    release = report["release"]
    if release and release["generation"] == cluster.generation:
        cluster = _note_release(tx, cluster, release)
    outcomes.answer_requests(tx, cluster)
    return {*open_jobs, *reopened}


def _note_release(tx: Transaction, cluster: Cluster, release: ReleaseReport) -> Cluster:
    if cluster.wanted == "up":
        wanted: Wanted = "down" if release["down"] else "stopped"
        cluster = outcomes.want(tx, cluster, wanted, Ending(release["cause"]), automatic=True)
    elif cluster.ending and cluster.ending.needs_salvage:
        usage.backdate_stop(tx, cluster.id, release["at"])
    # From here on the head refuses every job that it has not told of.
    outcomes.fail_waiting(tx, cluster, outcomes.interruption(cluster, release["cause"]))
    for job in jobs.still_open(tx, cluster.id):
        if job.status == JobStatus.INIT:
            jobs.close(tx, job, JobStatus.CANCELLED, release["cause"])
    return cluster


def _reopen(tx: Transaction, cluster_id: str, told: JobReport) -> bool:
    """A head that is started again still has the verdicts and logs that were given up when it stopped."""
    job = jobs.get(tx, cluster_id, told["id"])
    return job is not None and told["ended_at"] is not None and update_job(tx, job, told) != job


def _take_on(tx: Transaction, cluster: Cluster, job_id: int) -> Job:
    job = Job(
        cluster_id=cluster.id,
        id=job_id,
        name=None,
        owner=cluster.owner,
        status=JobStatus.PENDING,
        resources="-",
        uploads=[],
        sealed_order=None,
        submitted_at=tx.now,
    )
    jobs.add(tx, job, "was found on the head")
    return job


def update_job(tx: Transaction, job: Job, told: JobReport) -> Job:
    changes = {
        "status": JobStatus(told["status"]),
        "reason": told["reason"],
        "exit_code": told["exit_code"],
        "started_at": told["started_at"],
        "ended_at": told["ended_at"],
        "interruption": told["interruption"],
        "may_linger": told["may_linger"],
        "port": told.get("port"),
    }
    is_news = any(getattr(job, name) != value for name, value in changes.items())
    return jobs.change(tx, job, is_open=True, **changes) if is_news else job
