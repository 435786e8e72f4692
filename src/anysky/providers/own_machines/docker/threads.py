"""Calls to an engine block, so the server makes each in a thread."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from anysky.agent.containers.engine import Blueprint, Engine, EngineError, EngineSilent, Login

T = TypeVar("T")


class Pull:
    """It outlasts the call that began it."""

    def __init__(self, engine: Engine, plan: Blueprint, login: Login | None) -> None:
        self.news = f"pulling {plan['image']}"
        self.is_wanted = True
        self._warning: str | None = None
        self.outcome = in_thread(lambda: self._fetch(engine, plan, login))

    def take_warning(self) -> str | None:
        warning, self._warning = self._warning, None
        return warning

    def _fetch(self, engine: Engine, plan: Blueprint, login: Login | None) -> EngineError | None:
        try:
            self._warning = engine.fetch(plan, login, self._tell)
        except EngineError as error:
            return error
        return None

    def _tell(self, news: str) -> None:
        if not self.is_wanted:
            raise EngineSilent("the cluster was taken down")
        self.news = news


def in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Not in the shared pool, which a slow engine would fill, and which the server waits for as it exits."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:  # noqa: BLE001 - it is raised again to whoever waits
            outcome.set_exception(error)

    outcome.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
