"""Keeps one slow or broken provider from holding up a plan or a check."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any, TypeVar

from anysky.errors import AnyskyError
from anysky.providers.errors import NotReached, ProviderError

T = TypeVar("T")

log = logging.getLogger(__name__)

NAMED_SECONDS = 90.0
CHECK_SECONDS = 30.0
UNNAMED_SECONDS = 10.0
AFTER_SILENCE_SECONDS = 1.0
_SILENCE_MEMORY_SECONDS = 300.0


class TooSlow(NotReached):
    pass


class ProviderTimeouts:
    def __init__(self) -> None:
        self._silent_until: dict[str, float] = {}
        self._left_running: set[asyncio.Future[Any]] = set()

    def seconds_for(self, name: str, is_named: bool) -> float:
        was_silent = asyncio.get_running_loop().time() < self._silent_until.get(name, float("-inf"))
        return NAMED_SECONDS if is_named else AFTER_SILENCE_SECONDS if was_silent else UNNAMED_SECONDS

    async def ask(self, name: str, question: Awaitable[T], seconds: float) -> T:
        """Raises only our errors. A slow question runs on, so that what it learns is there the next time."""
        answer: asyncio.Future[T] = asyncio.ensure_future(question)
        self._left_running.add(answer)
        answer.add_done_callback(self._forget)
        if not (await asyncio.wait([answer], timeout=seconds))[0]:
            self._silent_until[name] = asyncio.get_running_loop().time() + _SILENCE_MEMORY_SECONDS
            raise TooSlow(f"it did not answer in {seconds:g} s")
        try:
            return answer.result()
        except AnyskyError:
            raise
        except Exception as error:
            log.exception("the driver of %s failed", name)
            hint = "That is a fault in anysky, and `anysky api logs` has the details."
            raise ProviderError(f"its driver failed with {type(error).__name__}", hint) from error

    def _forget(self, answer: "asyncio.Future[Any]") -> None:
        self._left_running.discard(answer)
        if not answer.cancelled():
            answer.exception()  # or asyncio logs it as never retrieved
