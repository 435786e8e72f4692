"""A server's time, on a computer whose clock may be set.

Waits, time-outs and costs are differences of stored moments. Were the clock set back, each would stand
still until it had come round again. Were it set forward, each would end early.
"""

import math
import sys
import time
from collections.abc import Callable

_PACE_WHILE_AHEAD = 0.99
_SHORTEST_LEAP_SECONDS = 5.0


def _seconds_since_boot() -> float:
    """Unlike `time.monotonic` on Linux and macOS, it counts the time that the computer sleeps."""
    if sys.platform == "win32":
        return time.monotonic()
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class SteadyClock:
    """The computer's time. If that is set back this goes on, a little slower, until the two agree again."""

    def __init__(
        self, wall: Callable[[], float] = time.time, uptime: Callable[[], float] = _seconds_since_boot
    ) -> None:
        self._wall = wall
        self._uptime = uptime
        self._known = -math.inf, 0.0  # a moment, and the uptime then

    def __call__(self) -> float:
        wall, uptime, (moment, uptime_then) = self._wall(), self._uptime(), self._known
        earliest = moment + (uptime - uptime_then) * _PACE_WHILE_AHEAD
        if wall < earliest:
            return earliest
        self._known = wall, uptime
        return wall

    def resume_after(self, moment: float) -> None:
        """For a clock that was set back while no server ran."""
        if moment > self():
            self._known = moment, self._uptime()


class Stopwatch:
    """For a wait whose end counts as proof, and so must not come early."""

    def __init__(self, now: Callable[[], float], uptime: Callable[[], float] = _seconds_since_boot) -> None:
        self._now = now
        self._uptime = uptime
        self._lead = now() - uptime()
        self._leapt_at = -math.inf

    def surely_since(self, moment: float) -> float:
        """Seconds. Once the clock has been set forward, they count from when that was noticed."""
        now = self._now()
        before, self._lead = self._lead, now - self._uptime()
        if self._lead - before >= _SHORTEST_LEAP_SECONDS:
            self._leapt_at = now
        return now - max(moment, self._leapt_at)
