"""What only the head does: the queue, reports to the server, the idle timer, and releasing the workers."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from typing import Any, Callable, Mapping

from anysky.agent import machine
from anysky.agent.changes import Changes, spawn
from anysky.agent.ending.idleness import IdleTimer
from anysky.agent.ending.release import Release
from anysky.agent.jobs.queue import Queue
from anysky.agent.protocol.link import Arguments, Handler, Link, LinkBroken, Refusal, Stream
from anysky.agent.protocol.messages import (
    HookResult,
    JobReport,
    Notice,
    ReleaseReport,
    Report,
    Settings,
    Unsaved,
)
from anysky.agent.protocol.peers import Peer

# A launch whose server died holds autostop back no longer than this.
AWAITED_JOB_SECONDS = 600
_RELEASE_PATIENCE_SECONDS = 30
_IDLE_RECORD_SECONDS = 10
_ACTIVITY = {"jobs_and_ssh": ("work", "sessions"), "jobs": ("work",), "gpus": ("work", "gpus")}


class Head:
    def __init__(self, changes: Changes, release: Release, own_handlers: Mapping[str, Handler]) -> None:
        self._changes = changes
        self._release = release
        self._own_handlers = own_handlers
        self._settings: Settings | None = None
        self._idle = IdleTimer()
        self._activity: dict[int, dict[str, int]] = {}
        self._awaited_until = 0.0
        self.queue = Queue(changes)
        spawn(self._watch_idleness())

    def configure(self, settings: Settings, previous: Settings | None, hold: bool) -> None:
        """`previous` is what the node had before. With `hold`, no job starts until the next call."""
        self._settings = settings
        if previous is None or any(previous[key] != settings[key] for key in ("autostop", "generation")):
            self._idle.reset()
        self._awaited_until = asyncio.get_running_loop().time() + AWAITED_JOB_SECONDS
        peers = self.queue.peers
        for rank, member in enumerate(settings["members"]):
            if rank == len(peers):
                peers.append(Peer(member, self._changes, self._own_handlers if rank == 0 else None))
                spawn(self._follow(peers[rank], "activity", functools.partial(self._note_activity, rank)))
                spawn(self._follow(peers[rank], "notices", functools.partial(_note_notice, peers[rank])))
            peers[rank].become(member, settings["lost_nodes"].get(member["name"]))
        if previous is not None and previous["generation"] < settings["generation"]:
            for job_id in list(self.queue.jobs):
                self.queue.cancel(job_id, "the cluster was stopped")
        self.queue.paused = hold or self._release.report is not None
        self._changes.announce()

    async def submit(self, _stream: Stream, arguments: Arguments) -> bool:
        """Whether the queue has the job now. It does not if that id was used or cancelled before."""
        if self._release.report is not None and arguments["order"]["id"] > self.queue.highest:
            raise Refusal("released", f"the cluster is shutting down: {self._release.report['cause']}")
        self.queue.submit(arguments["order"], self._settings is not None and self._settings["shared_host"])
        self._idle.reset()
        return arguments["order"]["id"] in self.queue.jobs

    async def cancel(self, _stream: Stream, arguments: Arguments) -> bool:
        """Whether the job had arrived."""
        self.queue.cancel(arguments["job"], arguments["reason"], arguments["grace"])
        return arguments["job"] in self.queue.jobs

    async def acknowledge(self, _stream: Stream, arguments: Arguments) -> None:
        self.queue.acknowledge(arguments["job"])

    async def send_log(self, stream: Stream, arguments: Arguments) -> None:
        async for data in self.queue.get(arguments["job"]).log.read(arguments["offset"]):
            await stream.send(data)

    async def send_reports(self, stream: Stream, _arguments: Arguments) -> None:
        told: dict[int, JobReport] = {}
        last: Report | None = None
        while True:
            jobs = {job.id: job.report() for job in self.queue.jobs.values()}
            changed = [job for job in jobs.values() if told.get(job["id"]) != job]
            release, notices = self._release.report, [peer.notice for peer in self.queue.peers]
            if changed or last is None or (last["release"], last["notices"]) != (release, notices):
                told, highest = jobs, self.queue.highest
                last = {"jobs": changed, "highest_job": highest, "release": release, "notices": notices}
                await stream.send_json(last)
            else:
                await self._changes.wait()

    @property
    def is_saving_work(self) -> bool:
        """In the time that it was given to, some node or job is."""
        if any(peer.notice and peer.link and not peer.notice["done"] for peer in self.queue.peers):
            return True
        return any(job.grace_seconds and not job.has_ended for job in self.queue.jobs.values())

    async def run_hooks_on_workers(self, report: ReleaseReport) -> list[HookResult]:
        self.queue.paused = True
        results = await asyncio.gather(
            *(self._ask_worker(peer, "run_hooks", report) for peer in self._workers)
        )
        return [result for node in results for result in node or ()]

    async def end_jobs(self, report: ReleaseReport) -> None:
        for job_id in list(self.queue.jobs):
            with contextlib.suppress(OSError):
                self.queue.cancel(job_id, report["cause"])
        patience = min(_RELEASE_PATIENCE_SECONDS, report["flush_seconds"] or _RELEASE_PATIENCE_SECONDS)
        await self._changes.until(lambda: not self.queue.busy, patience)

    async def release_workers(self, report: ReleaseReport) -> list[Unsaved]:
        partings = await asyncio.gather(
            *(self._ask_worker(peer, "release", report) for peer in self._workers)
        )
        return [each for parting in partings if parting for each in parting["unsaved"]]

    @property
    def _workers(self) -> list[Peer]:
        return self.queue.peers[1:]

    async def _ask_worker(self, peer: Peer, method: str, report: ReleaseReport) -> Any:
        """A worker that cannot be reached releases itself later, when it finds itself alone."""
        await self._changes.until(lambda: peer.link or peer.lost, max(0.0, 3 - peer.silent_seconds))
        if peer.link is not None:
            with contextlib.suppress(LinkBroken, Refusal):
                return await peer.link.call(method, **report)
        return None

    def _note_activity(self, rank: int, counts: dict[str, int] | None) -> None:
        self._activity[rank] = counts or {}

    async def _follow(self, peer: Peer, method: str, note: Callable[[Any], None]) -> None:
        """`note` gets each message, and None when the stream breaks."""
        while True:
            link: Link | None = peer.link
            if link is None or link.failure is not None:
                await self._changes.wait()
                continue
            with contextlib.suppress(LinkBroken, Refusal), link.open(method) as stream:
                while True:
                    note(await stream.receive_json())
                    self._changes.announce()
            note(None)
            await asyncio.sleep(0.1)

    def _is_busy(self, settings: Settings, wait_for: str) -> bool:
        awaiting = settings["awaited_job"] > self.queue.highest
        if awaiting and asyncio.get_running_loop().time() < self._awaited_until:
            return True
        if wait_for == "none":
            return False
        # Jobs held after a reboot wait for the server. If that has not come by now, it may never.
        is_forsaken = self.queue.paused and machine.was_resumed()
        jobs = [] if is_forsaken else [job for job in self.queue.jobs.values() if not job.has_ended]
        if any(job.needs_setup or wait_for != "gpus" for job in jobs):
            return True
        return any(counts.get(kind) for counts in self._activity.values() for kind in _ACTIVITY[wait_for])

    async def _watch_idleness(self) -> None:
        was_busy = False
        while True:
            settings, wait = self._settings, None
            autostop = settings and settings["autostop"]
            if settings is not None and autostop is not None and self._release.report is None:
                is_busy = self._is_busy(settings, autostop["wait_for"])
                if is_busy or was_busy:
                    self._idle.reset()
                was_busy = is_busy
                left = autostop["idle_seconds"] - self._idle.seconds
                if not is_busy and left <= 0:
                    verb = "autodown" if autostop["down"] else "autostop"
                    cause = f"{verb} after {_spoken(autostop['idle_seconds'])} idle"
                    self._release.begin(settings["generation"], autostop["down"], cause)
                wait = _IDLE_RECORD_SECONDS if is_busy else max(left, 0.05)
            await self._changes.wait(wait)


def _note_notice(peer: Peer, message: dict[str, Notice | None] | None) -> None:
    """A notice outlasts the link, which is about to break for good."""
    if message is not None:
        peer.notice = message["notice"]


def _spoken(seconds: float) -> str:
    return f"{seconds:g} s" if seconds % 60 else f"{seconds / 60:g} min"
