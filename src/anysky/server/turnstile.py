"""Lets calls that start work in one by one, so that a call that only reads never queues behind a burst."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

# Time enough to plan and store a launch. A call that takes longer is waiting for something else.
_LONGEST_TURN_SECONDS = 0.02


class Turnstile:
    def __init__(self, longest_seconds: float = _LONGEST_TURN_SECONDS) -> None:
        self._longest_seconds = longest_seconds
        self._lock = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """The next is let in when this one is done, or has had its time and goes on beside the others."""
        await self._lock.acquire()
        with contextlib.ExitStack() as ending:
            ending.callback(self._lock.release)
            ending.callback(asyncio.get_running_loop().call_later(self._longest_seconds, ending.close).cancel)
            yield
