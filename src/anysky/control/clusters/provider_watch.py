"""Wakes a cluster's reconciler when its provider has news of its machines, or should be asked for some."""

import asyncio
import logging
from collections.abc import Callable

from anysky.agent.protocol.link import Link
from anysky.control.agents.links import Links
from anysky.control.coordination.workqueue import backoff
from anysky.control.machines import Machines
from anysky.providers.errors import ProviderError

log = logging.getLogger(__name__)

# From then on, the provider is asked whenever a try to link again has failed.
_MOST_QUESTIONS = 12
_LONGEST_PAUSE_SECONDS = 2.0


class Watch:
    def __init__(self, on_news: Callable[[], None]) -> None:
        self._on_news = on_news
        self._machines: Machines | None = None
        self._task: asyncio.Task[None] | None = None

    def keep_on(self, machines: Machines | None) -> None:
        if machines is None or self._machines is None or machines.group.name != self._machines.group.name:
            self.close()
        self._machines = machines
        if machines is not None and machines.driver.tells_of_changes and self._task is None:
            self._task = asyncio.create_task(self._listen())

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._task = self._machines = None

    async def _listen(self) -> None:
        failures = 0
        while (machines := self._machines) is not None:
            try:
                async for _ in (await machines.provider()).changes(machines.spec):
                    failures = 0
                    self._on_news()
            except ProviderError as error:
                log.info("cannot watch %s: %s", machines.group.name, error.message)
            failures += 1
            await asyncio.sleep(backoff(failures))


class Doubts:
    """Has the provider asked as soon as a link goes quiet or breaks, and for a while after, as it may lag."""

    def __init__(self, links: Links, wake: Callable[[], None]) -> None:
        self._links = links
        self._wake = wake
        self._latest: dict[str, Link] = {}  # by node
        self._doubted: list[Link] = []
        self._questions = 0
        self._due = 0.0

    def call_for_a_look(self, now: float) -> bool:
        latest = {
            each.node.id: each.link or self._latest.get(each.node.id) for each in self._links.by_rank.values()
        }
        self._latest = {node_id: link for node_id, link in latest.items() if link}
        for link in self._latest.values():
            link.on_quiet = self._wake
        doubted = [link for link in self._latest.values() if link.failure or link.is_quiet]
        if any(link not in self._doubted for link in doubted):
            self._questions, self._due = 0, now
        self._doubted = doubted
        if self.pause(now) is None or now < self._due:
            return False
        self._questions += 1
        self._due = now + min(self._questions / 4, _LONGEST_PAUSE_SECONDS)
        return True

    def pause(self, now: float) -> float | None:
        return max(self._due - now, 0.05) if self._doubted and self._questions < _MOST_QUESTIONS else None
