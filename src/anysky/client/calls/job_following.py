"""Following a managed job through its tasks and attempts. It resumes after any break, with no gap."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from anysky.api import protocol
from anysky.api.managed import FollowCall, JobNews, LogPlace, ManagedJobInfo, deciding_task
from anysky.client.transport.connection import Breaks, opened, path


class Piece(NamedTuple):
    """Of an attempt's log. Each attempt begins with an empty one."""

    task: ManagedJobInfo
    attempt: int
    data: bytes


class Following:
    """Iterating yields what happens, and None when nothing has for a while."""

    def __init__(self, job_id: int, call: FollowCall) -> None:
        self.job_id = job_id
        self.call = call
        self.tasks: dict[int, ManagedJobInfo] = {}
        self._places: dict[int, LogPlace] = {}
        self._seen: dict[str, int] = {}
        self._until = None if call.seconds is None else time.monotonic() + call.seconds

    @property
    def verdict(self) -> ManagedJobInfo:
        """The task that stands for all that are followed."""
        return deciding_task(list(self.tasks.values()))

    @property
    def exit_code(self) -> int:
        """0 while it has not ended."""
        return self.verdict.status.exit_code if self.verdict.status.is_terminal() else 0

    def __iter__(self) -> Iterator[JobNews | Piece | None]:
        breaks, route = Breaks(), path("jobs", self.job_id, "follow")
        while True:
            body = msgspec.json.encode(self._resuming())
            with breaks.tolerated(), opened("POST", route, body, is_retry=breaks.happened) as response:
                while True:
                    kind, length = protocol.LOG_FRAME.unpack(response.read(protocol.LOG_FRAME.size))
                    content = response.read(length)
                    if kind == protocol.LOG_END:
                        return
                    if kind == protocol.LOG_JOB:
                        yield self._hear(msgspec.json.decode(content, type=JobNews))
                        continue  # every connection begins with this, so it is no progress
                    breaks.progress()
                    if kind == protocol.LOG_HEARTBEAT:
                        yield None
                        continue
                    if kind == protocol.LOG_START:
                        place, content = msgspec.json.decode(content, type=LogPlace), b""
                    place = self._places[place.task_id] = replace(place, offset=place.offset + len(content))
                    yield Piece(self.tasks[place.task_id], place.attempt, content)

    def _hear(self, news: JobNews) -> JobNews:
        self.tasks |= {task.task_id: task for task in news.tasks}
        self._seen |= news.seen
        return news

    def _resuming(self) -> FollowCall:
        return replace(
            self.call,
            seconds=None if self._until is None else max(0, self._until - time.monotonic()),
            tail=0 if self._places else self.call.tail,
            places=list(self._places.values()),
            seen=None if self.call.seen is None else self._seen,
        )


def await_end(job_id: int, task_id: int | None = None, seconds: float | None = None) -> ManagedJobInfo:
    """The task that stands for the job, once that has ended or the time has passed."""
    following = Following(job_id, FollowCall(task_id=task_id, seconds=seconds, with_logs=False))
    for _ in following:
        pass
    return following.verdict
