"""Winding a node down: its hooks, its ranks, and at last its billing."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import subprocess
import time
from typing import Awaitable, Callable, cast

from anysky.agent import folder, processes, shared_host
from anysky.agent.changes import Changes, spawn
from anysky.agent.environment.shell import Shell
from anysky.agent.jobs.ranks import Ranks
from anysky.agent.protocol.messages import (
    Ending,
    HookResult,
    Parting,
    RankOrder,
    ReleaseReport,
    Settings,
    with_aliases,
)

_RECORD = "release.json"
HEAD_START_SECONDS = 60
_CLOCK = "clock.json"
_CLOCK_CHECK_SECONDS = 60
CLOCK_TOLERANCE_SECONDS = 20
MAX_HOOK_OUTPUT_BYTES = 256 * 1024
# How long an attached server gets to stop the node, before the node does it itself.
SERVER_PATIENCE_SECONDS = 120

_NOTHING: Parting = {"hooks": [], "unsaved": []}

Steps = Callable[[ReleaseReport], Awaitable[Parting]]


class Release:
    """Stored, so that a restarted agent goes on where it was, and takes no work afterwards."""

    def __init__(self, changes: Changes, steps: Steps) -> None:
        self._changes = changes
        self._steps = steps
        self._task: asyncio.Future[None] | None = None
        self._server_is_ahead: float = folder.read_json(_CLOCK, 0.0)
        stored = folder.read_json(_RECORD, {})
        self.report: ReleaseReport | None = stored.get("report")
        self.parting: Parting = stored.get("parting", _NOTHING)

    def set_clock(self, server_time: float) -> None:
        """Money is counted by the server's clock. A small difference may be only the message's delay."""
        ahead = server_time - time.time()
        ahead = ahead if abs(ahead) > CLOCK_TOLERANCE_SECONDS else 0.0
        if abs(ahead - self._server_is_ahead) > CLOCK_TOLERANCE_SECONDS / 2:
            self._server_is_ahead = ahead
            with contextlib.suppress(OSError):
                folder.write_json(_CLOCK, ahead)

    def _now(self) -> float:
        return time.time() + self._server_is_ahead

    def begin(self, generation: int, down: bool, cause: str, flush_seconds: float | None = None) -> None:
        if self.report is None:
            self._store(
                {
                    "generation": generation,
                    "down": down,
                    "cause": cause,
                    "flush_seconds": flush_seconds,
                    "done": False,
                    "at": self._now(),
                }
            )
        self.resume()

    def resume(self) -> None:
        if self.report is not None and not self.report["done"] and self._task is None:
            self._task = spawn(self._run(self.report))

    def forget_unless_of(self, generation: int) -> None:
        if self.report is not None and self.report["generation"] != generation:
            if self._task is not None:
                self._task.cancel()
            self._task, self.parting = None, _NOTHING
            self._store(None)

    async def at_deadline(self, current: Callable[[], Settings | None]) -> None:
        """A worker waits a while for its head to do it, which keeps the order of hooks and jobs."""
        while True:
            settings, left = current(), None
            if settings is not None and settings["deadline"] is not None and self.report is None:
                deadline = settings["deadline"]
                left = deadline["at"] + (HEAD_START_SECONDS if settings["rank"] else 0) - self._now()
                if left <= 0:
                    self.begin(settings["generation"], deadline["down"], deadline["cause"])
            await self._changes.wait(None if left is None else min(max(left, 0.05), _CLOCK_CHECK_SECONDS))

    async def results(self) -> Parting:
        await self._changes.until(lambda: self.report is None or self.report["done"])
        return self.parting

    async def _run(self, report: ReleaseReport) -> None:
        self.parting = await self._steps(report)
        self._store({**report, "done": True, "at": self._now()})

    def _store(self, report: ReleaseReport | None) -> None:
        try:
            folder.write_json(_RECORD, {"report": report, "parting": self.parting})
        except OSError:
            if report is None:
                raise
            # A full disk must not keep a machine billing.
        self.report = report
        self._changes.announce()


async def run_hooks(
    settings: Settings, ranks: Ranks, event: str, occasion: str | None = None, seconds: float = math.inf
) -> list[HookResult]:
    """In the order given, once for each `occasion`, and in `seconds` at most. A failure holds nothing up."""
    deadline = time.monotonic() + seconds
    results: list[HookResult] = []
    node = settings["members"][settings["rank"]]["name"]
    for number, hook in enumerate(settings["hooks"]):
        if event not in hook["events"]:
            continue
        name = f"hook-{settings['generation']}-{occasion or event}-{number}"
        order: RankOrder = {
            "script": hook["run"],
            "envs": {
                **hook["envs"],
                **with_aliases({"HOOK_EVENT": event, "NODE_RANK": str(settings["rank"])}),
            },
            "environment": None,
            "strict": False,
            "drains": False,
            "secret_files": {},
            "time_limit": min(hook["timeout"], deadline - time.monotonic()),
        }
        output = b""
        try:
            ranks.start(name, order, Shell(settings))
            async for data in ranks.output(name, 0):
                output = (output + data)[-MAX_HOOK_OUTPUT_BYTES:]
            verdict = await ranks.verdict(name)
        except OSError as error:
            verdict = {"outcome": "unstartable", "exit_code": None, "detail": str(error)}
        results.append({"node": node, "verdict": verdict, "output": output.decode(errors="replace")})
    return results


def grace_seconds(ending: Ending, down: bool) -> float:
    """A call that only stops the node keeps its disk."""
    return 0 if ending["kind"] == "call" and not down else ending["grace_seconds"]


async def end_as_told(ending: Ending, down: bool) -> None:
    if ending["kind"] != "call":
        return end_billing(ending["kind"])
    from anysky.agent.ending import release_call  # only now, since few nodes need its HTTP client

    calls = cast("release_call.CallEnding", ending)
    call = calls["down"] if down else calls["stop"]
    if call is None:
        raise OSError("only the server can, on this cloud")
    node_id = os.path.basename(os.getcwd())
    return await asyncio.get_event_loop().run_in_executor(None, release_call.make, call, node_id)


def end_billing(kind: str) -> None:
    if kind == "call":  # a container's keeper has none: the agent inside makes it
        return
    if kind == "exit":
        # What shells left behind could still be using the cards.
        processes.end(
            lambda: [pid for pid in processes.marked(folder.NODE_MARK, os.getcwd()) if pid != os.getppid()]
        )
        if os.path.exists(folder.HOLDER_PIPE):
            os.replace(folder.HOLDER_PIPE, folder.ENDED)  # unlike a new file, this works on a full disk
        else:
            shared_host.mark_stopped(os.getcwd())
        return
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    subprocess.run([*sudo, "sh", "-c", "PATH=$PATH:/sbin:/usr/sbin; poweroff || shutdown -h now"], check=True)
