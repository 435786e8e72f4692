"""Slow answers, kept for a while, so that a page never waits for a provider."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_WAIT_SECONDS = 1.0


class AnswerCache:
    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[float, asyncio.Task[Any]]] = {}
        self._answered: dict[Hashable, asyncio.Task[Any]] = {}

    async def __call__(
        self, key: Hashable, seconds: float, ask: Callable[[], Coroutine[Any, Any, T]]
    ) -> T | None:
        """Asks anew once the answer is that old, and meanwhile gives the last. None before the first."""
        asked_at, asking = self._latest.get(key, (0, None))
        if asking is None or (asking.done() and time.monotonic() - asked_at > seconds):
            self._latest[key] = time.monotonic(), (asking := asyncio.create_task(ask()))
            asking.add_done_callback(lambda done: self._note(key, done))
        if key not in self._answered:
            await asyncio.wait([asking], timeout=_WAIT_SECONDS)
        answer: T | None = self._answered[key].result() if key in self._answered else None
        return answer

    def forget(self) -> None:
        self._latest = {key: (-math.inf, asking) for key, (_, asking) in self._latest.items()}

    def _note(self, key: Hashable, done: asyncio.Task[Any]) -> None:
        if not done.cancelled():
            done.exception()  # whoever next asks gets it
            self._answered[key] = done
