"""How long this node has had nothing to do."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from typing import AsyncIterator, Callable, Iterator

from anysky.agent import hardware
from anysky.agent.changes import Changes
from anysky.agent.protocol.messages import Settings

IDLE_GPU_PERCENT = 5
_LOOK_SECONDS = 5.0
_LAST_ACTIVE = "last-active"


class Activity:
    """Counts what is under way: `work` (transfers) and `sessions` (shells, copies and tunnels)."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self.counts = {"work": 0, "sessions": 0}

    @contextlib.contextmanager
    def during(self, kind: str) -> Iterator[None]:
        self.counts[kind] += 1
        self._changes.announce()
        try:
            yield
        finally:
            self.counts[kind] -= 1
            self._changes.announce()

    async def follow(self, current: Callable[[], Settings]) -> AsyncIterator[dict[str, int]]:
        """The counts whenever they change, with `gpus` at work if autostop waits for those."""
        loop = asyncio.get_running_loop()
        told, gpus, sample_at = None, 0, 0.0
        while True:
            settings, counts = current(), dict(self.counts)
            autostop, sees_logins = settings["autostop"], not settings["shared_host"]
            pause = _LOOK_SECONDS if sees_logins else None
            counts["sessions"] += sees_logins and _has_own_logins()
            if autostop is not None and autostop["wait_for"] == "gpus":
                pause = min(_LOOK_SECONDS, max(autostop["idle_seconds"] / 10, 0.1))
                if loop.time() >= sample_at:
                    cards = settings["members"][settings["rank"]]["cards"]
                    gpus = await loop.run_in_executor(
                        None, hardware.cards_at_work, list(cards), IDLE_GPU_PERCENT
                    )
                    sample_at = loop.time() + pause
                    continue
                counts["gpus"] = gpus
            if counts != told:
                told = counts
                yield counts
            else:
                await self._changes.wait(pause)


class IdleTimer:
    """Kept as a file's time, so that a restarted agent does not begin again at zero."""

    def __init__(self) -> None:
        try:
            elapsed = max(0.0, time.time() - os.path.getmtime(_LAST_ACTIVE))
        except FileNotFoundError:
            elapsed = 0.0
        self._since = time.monotonic() - elapsed

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._since

    def reset(self) -> None:
        self._since = time.monotonic()
        with contextlib.suppress(OSError), open(_LAST_ACTIVE, "w"):
            os.utime(_LAST_ACTIVE)


def _has_own_logins() -> bool:
    """Whether someone is logged in through the machine's own sshd, which the agent does not see."""
    try:
        return any(name.isdigit() for name in os.listdir("/dev/pts"))
    except OSError:
        return False
