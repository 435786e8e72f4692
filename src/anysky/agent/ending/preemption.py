"""What a node does with the time between a notice of preemption and its end."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from typing import Any, Callable

from anysky.agent import folder
from anysky.agent.buckets.manager import Buckets
from anysky.agent.changes import Changes, spawn
from anysky.agent.ending import notices, release
from anysky.agent.jobs.ranks import Ranks
from anysky.agent.protocol.link import Arguments, Stream
from anysky.agent.protocol.messages import Notice, Settings

_RECORD = "preemption.json"
# Of the notice, for scripts and hooks. The rest is for their writes to reach the buckets.
_SCRIPTS_SHARE = 0.75
# A node that is still here this long after its end was due takes jobs again.
_LAPSE_SECONDS = 600

log = logging.getLogger(__name__)


class Preemption:
    """Stored, so that a restarted agent goes on where it was."""

    def __init__(
        self, changes: Changes, ranks: Ranks, buckets: Buckets, has_handed_over: Callable[[], bool]
    ) -> None:
        self._changes = changes
        self._ranks = ranks
        self._buckets = buckets
        self._has_handed_over = has_handed_over
        self._record: dict[str, Any] | None = folder.read_json(_RECORD)
        self._settings: Settings | None = None
        self._task: asyncio.Future[None] | None = None

    @property
    def grace_seconds(self) -> float | None:
        """What scripts have left. None without a notice."""
        return None if self._record is None else max(0.0, self._record["scripts_end_at"] - time.time())

    def configure(self, settings: Settings) -> None:
        before, self._settings = self._settings, settings
        if before is None or any(before[key] != settings[key] for key in ("notice", "generation")):
            self._cancel()
        if self._record is not None and self._record["generation"] != settings["generation"]:
            self._store(None)
        if self._task is None and settings["notice"] is not None:
            self._task = spawn(self._run())

    def close(self) -> None:
        """For a node that is being released, whose end is no preemption."""
        self._cancel()
        notices.let_holder_go()

    async def send_notices(self, stream: Stream, _arguments: Arguments) -> None:
        while True:
            told = self._record
            notice: Notice | None = None
            if told is not None and self._settings is not None:
                notice = {
                    "address": self._settings["members"][self._settings["rank"]]["address"],
                    "cause": told["cause"],
                    "grace": self.grace_seconds or 0,
                    "hooks": told["hooks"],
                    "done": told["done"],
                }
            await stream.send_json({"notice": notice})
            while self._record is told:
                await self._changes.wait()

    async def hooks_ended(self) -> None:
        await self._await("hooks")

    async def done(self) -> None:
        await self._await("done")

    async def _await(self, part: str) -> None:
        await self._changes.until(
            lambda: self._record is None or self._record[part] not in (None, False), self._seconds_left
        )

    @property
    def _seconds_left(self) -> float:
        return 0.0 if self._record is None else max(0.0, self._record["ends_at"] - time.time())

    def _cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._task = None

    async def _run(self) -> None:
        while True:
            record = self._record or await self._listen()
            if not record["done"]:
                await self._save_work(record)
            await self._changes.until(self._has_handed_over, self._seconds_left)
            await asyncio.sleep(0.2)  # lets the last messages leave
            notices.let_holder_go()
            await asyncio.sleep(self._seconds_left + _LAPSE_SECONDS)
            self._store(None)

    async def _listen(self) -> dict[str, Any]:
        assert self._settings is not None and self._settings["notice"] is not None
        while True:
            try:
                cause, seconds = await notices.await_notice(self._settings["notice"])
                break
            except OSError as error:
                log.warning("cannot listen for a notice of preemption: %s", error)
                await asyncio.sleep(30)
        log.info("%g s are left: %s", seconds, cause)
        now = time.time()
        record = {"generation": self._settings["generation"], "cause": cause, "hooks": None, "done": False}
        record.update(scripts_end_at=now + seconds * _SCRIPTS_SHARE, ends_at=now + seconds)
        self._store(record)
        return record

    async def _save_work(self, record: dict[str, Any]) -> None:
        """Hooks, scripts and uploads all at once, since some providers give only 30 seconds."""
        assert self._settings is not None
        seconds = self.grace_seconds or 0
        with contextlib.suppress(OSError):
            self._ranks.warn_jobs(seconds)
        uploads = asyncio.ensure_future(self._buckets.flush(seconds, everything=False))
        occasion = f"preemption-{int(record['ends_at'])}"
        hooks = await release.run_hooks(self._settings, self._ranks, "preemption", occasion, seconds)
        self._store({**record, "hooks": hooks})
        await self._ranks.jobs_ended()
        uploads.cancel()
        await self._buckets.flush(self._seconds_left, everything=False)
        self._store({**record, "hooks": hooks, "done": True})

    def _store(self, record: dict[str, Any] | None) -> None:
        self._record = record
        with contextlib.suppress(OSError):  # a full disk must not cost the job its warning
            folder.write_json(_RECORD, record)
        self._changes.announce()
