"""Follows a managed job through its tasks and attempts: their statuses, events and logs, in one stream."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator

from msgspec.structs import replace

from anysky.api.managed import AttemptInfo, FollowCall, JobNews, JobsQuery, LogPlace, ManagedJobInfo
from anysky.api.protocol import HEARTBEAT_SECONDS
from anysky.api.records import EventInfo
from anysky.control.managed.views import job_infos
from anysky.control.streams import offset_of_last_lines
from anysky.control.world import World
from anysky.errors import JobNotFound
from anysky.state import events
from anysky.state.database import Transaction
from anysky.state.files.blobs import job_log_key
from anysky.state.managed_rows import key_of

# Bytes belong to the last place that was named. Empty ones are a heartbeat.
Item = JobNews | LogPlace | bytes
# So that a task which prints without pause keeps no other task's log, and no news, waiting.
_TURN_BYTES = 4 * 1024 * 1024


def tasks_of(tx: Transaction, job_id: int, task_id: int | None) -> list[ManagedJobInfo]:
    tasks = job_infos(tx, JobsQuery(job_ids=[job_id]))
    if not tasks:
        raise JobNotFound(f"There is no managed job {job_id}.", "`anysky jobs queue` lists the jobs.")
    if task_id is not None and not 0 <= task_id < len(tasks):
        raise JobNotFound(f"Managed job {job_id} has no task {task_id}.")
    return tasks if task_id is None else [tasks[task_id]]


class JobStream:
    def __init__(self, world: World, job_id: int, call: FollowCall) -> None:
        self._world = world
        self._job_id = job_id
        self._call = call
        self._tasks: list[ManagedJobInfo] = []
        self._told: dict[int, object] = {}
        self._seen = dict(call.seen or {})
        self._places = {place.task_id: place for place in call.places}
        self._last_place: LogPlace | None = None
        self._from_the_start: set[int] = set()  # tasks that `tail` no longer applies to
        self._subscriptions: dict[str, Callable[[], None]] = {}
        self._stirred = asyncio.Event()
        self._is_stale = True

    async def items(self) -> AsyncGenerator[Item]:
        loop, call = asyncio.get_running_loop(), self._call
        until = loop.time() + (float("inf") if call.seconds is None else call.seconds)
        try:
            while True:
                self._stirred.clear()
                if self._is_stale:
                    self._is_stale = False
                    news = await self._world.database.view(self._read)
                    if call.follow:
                        self._subscribe()
                    if news.tasks or news.events:
                        yield news
                # After the rows: the log of a task that has ended is whole.
                is_last = not call.follow or all(task.status.is_terminal() for task in self._tasks)
                for task in self._tasks if call.with_logs else ():
                    async for item in self._log_of(task, is_last or task.status.is_terminal()):
                        yield item
                if is_last or loop.time() >= until:
                    return
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(HEARTBEAT_SECONDS, until - loop.time())):
                        await self._stirred.wait()
                        continue
                self._is_stale = True  # what a task is said to wait for changes with time, too
                yield b""
        finally:
            for unsubscribe in self._subscriptions.values():
                unsubscribe()

    def _read(self, tx: Transaction) -> JobNews:
        self._tasks = tasks_of(tx, self._job_id, self._call.task_id)
        states = {
            task.task_id: (task.status, task.details, [(a.start_at, a.outcome) for a in task.attempts])
            for task in self._tasks
        }
        changed = [task for task in self._tasks if states[task.task_id] != self._told.get(task.task_id)]
        self._told = {**states}
        before = dict(self._seen)
        told = [] if self._call.seen is None else sorted(self._new_events(tx), key=lambda event: event.time)
        return JobNews(
            changed, told, {key: last for key, last in self._seen.items() if last != before.get(key)}
        )

    def _new_events(self, tx: Transaction) -> Iterator[EventInfo]:
        """The job's, and those of the clusters that were made for it."""

        def unseen(object_id: str) -> list[EventInfo]:
            found = events.after(tx, object_id, self._seen.get(object_id, 0))
            if found:
                self._seen[object_id] = found[-1].sequence
            return found

        wanted = self._call.task_id
        yield from (each for each in unseen(key_of(self._job_id)) if wanted is None or each.job_id == wanted)
        for task in self._tasks:
            for attempt in () if task.pool else task.attempts:
                for event in unseen(attempt.cluster_hash):
                    yield replace(event, job_id=task.task_id, name=attempt.cluster_name)

    def _subscribe(self) -> None:
        wanted: dict[str, Callable[[], None]] = {key_of(self._job_id): self._note_change}
        for task in self._tasks:
            for attempt in () if task.status.is_terminal() else task.attempts[-2:]:
                wanted[attempt.cluster_hash] = self._note_change
                if self._call.with_logs:
                    wanted[_log_key(attempt)] = self._stirred.set
        for key in self._subscriptions.keys() - wanted.keys():
            self._subscriptions.pop(key)()
        for key in wanted.keys() - self._subscriptions.keys():
            self._subscriptions[key] = self._world.database.subscribe(key, wanted[key])
            self._note_change()  # it may have changed since it was read

    def _note_change(self) -> None:
        self._is_stale = True
        self._stirred.set()

    async def _log_of(self, task: ManagedJobInfo, to_the_end: bool) -> AsyncGenerator[LogPlace | bytes]:
        """An attempt starts only once the one before it is over, so one place tells how far we are."""
        blobs, started = self._world.blobs, [each for each in task.attempts if each.start_at is not None]
        place = self._places.get(task.task_id)
        if place is None and self._call.tail and started and task.task_id not in self._from_the_start:
            offset = await offset_of_last_lines(blobs, _log_key(started[-1]), self._call.tail)
            yield self._move_to(place := LogPlace(task.task_id, started[-1].number, offset))
        self._from_the_start.add(task.task_id)
        for attempt in started:
            if place is None or attempt.number > place.attempt:
                yield self._move_to(place := LogPlace(task.task_id, attempt.number, 0))
            elif attempt.number < place.attempt:
                continue
            end = size = await blobs.size(_log_key(attempt)) or 0
            if attempt is started[-1] and not to_the_end and size > place.offset + _TURN_BYTES:
                end = place.offset + _TURN_BYTES
                self._stirred.set()
            if end > place.offset:
                async for data in blobs.read(_log_key(attempt), place.offset, end):
                    if place != self._last_place:
                        yield place
                    place = self._move_to(replace(place, offset=place.offset + len(data)))
                    yield data

    def _move_to(self, place: LogPlace) -> LogPlace:
        self._places[place.task_id] = self._last_place = place
        return place


def _log_key(attempt: AttemptInfo) -> str:
    return job_log_key(attempt.cluster_hash, attempt.cluster_job_id)
