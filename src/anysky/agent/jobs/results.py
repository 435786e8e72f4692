"""Writes to a bucket the verdicts and logs that no server has taken, so that they outlive the head."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
from typing import Awaitable, Callable

from anysky.agent import folder
from anysky.agent.buckets.rclone import Rclone
from anysky.agent.changes import Changes, spawn
from anysky.agent.jobs.job import Job
from anysky.agent.protocol.link import Arguments, Refusal, Stream
from anysky.agent.protocol.messages import Grant, result_names

_GRANT = "results-grant.json"
_PLACE = "results"
_FLAGS = ("--no-check-dest", "--retries", "2", "--low-level-retries", "3", "--contimeout", "15s")
# A server that is there takes them in far less.
_SERVER_SECONDS = 3
_LONGEST_PAUSE_SECONDS = 60

log = logging.getLogger(__name__)


class Results:
    def __init__(
        self, changes: Changes, jobs: dict[int, Job], find_rclone: Callable[[], Awaitable[str]]
    ) -> None:
        self._changes = changes
        self._jobs = jobs
        self._find_rclone = find_rclone
        self._grant: Grant | None = folder.read_json(_GRANT)
        self._written: set[int] = set()
        spawn(self._keep())

    @property
    def are_safe(self) -> bool:
        """The head forgets the jobs that the server has taken."""
        return self._written.issuperset(self._jobs)

    async def use_bucket(self, _stream: Stream, arguments: Arguments) -> None:
        folder.write_json(_GRANT, arguments["grant"])
        self._grant = arguments["grant"]
        self._changes.announce()
        await self._find_rclone()  # now, while the server can still bring it

    def _unwritten(self) -> list[Job]:
        ended = [job for job in self._jobs.values() if job.has_ended and job.id not in self._written]
        return ended if self._grant else []

    async def _keep(self) -> None:
        pause = _SERVER_SECONDS
        while True:
            await self._changes.until(self._unwritten)
            await asyncio.sleep(pause)
            try:
                for job in self._unwritten():
                    await self._write(job)
                pause = _SERVER_SECONDS
            except (Refusal, OSError) as error:
                log.warning("cannot write a job's result to the bucket: %s", error)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _write(self, job: Job) -> None:
        """The verdict goes last, as the sign that the log is whole."""
        assert self._grant is not None
        rclone = Rclone(await self._find_rclone(), _PLACE, self._grant)
        log_name, verdict_name = result_names(job.id)
        verdict = os.path.join(_PLACE, verdict_name)
        folder.write_json(verdict, job.report())
        for path, name in ((os.path.join(job.folder, "log"), log_name), (verdict, verdict_name)):
            if os.path.exists(path):
                async for _ in rclone.run(
                    "copyto", *_FLAGS, os.path.abspath(path), f"{rclone.source}/{name}"
                ):
                    continue
        with contextlib.suppress(OSError):
            os.unlink(verdict)
        self._written.add(job.id)
        self._changes.announce()
