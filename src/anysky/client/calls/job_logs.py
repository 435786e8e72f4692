"""A managed job's logs as people read them: each attempt marked, and tasks that run side by side prefixed."""

import os
import re
import time
from collections.abc import Iterator

from anysky.api.managed import FollowCall, JobNews, ManagedJobInfo
from anysky.api.records import EventInfo
from anysky.client.calls.job_following import Following, Piece
from anysky.whole_files import replacing, write_whole

_LONGEST_HELD_BYTES = 64 * 1024
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)")
_ENDINGS = {
    "preempted": "was preempted",
    "lost": "lost a node",
    "unknown": "vanished",
    "failed": "failed",
    "moved": "was moved",
}


def marked_log(following: Following) -> Iterator[bytes | str | JobNews]:
    """Bytes of the logs, a line of text where an attempt begins, and the job's news."""
    attempts: dict[int, int] = {}
    lines, is_side_by_side = _PrefixedLines(), None
    for item in following:
        if item is None:
            yield from lines.release()
        elif isinstance(item, JobNews):
            yield item
        elif item.data:
            if is_side_by_side is None:
                is_side_by_side = _run_side_by_side(list(following.tasks.values()))
            yield from lines.add(item) if is_side_by_side else (item.data,)
        elif attempts.get(item.task.task_id) != item.attempt:
            attempts[item.task.task_id] = item.attempt
            yield from lines.release(item.task.task_id)
            yield _mark(item)
    yield from lines.release()


def label(task: ManagedJobInfo) -> str:
    return task.task_name or f"task {task.task_id}"


def _run_side_by_side(tasks: list[ManagedJobInfo]) -> bool:
    return any(task.task_id - 1 not in task.depends_on for task in tasks[1:])


def _mark(piece: Piece) -> str:
    attempts = {each.number: each for each in piece.task.attempts}
    mark = f"==> {label(piece.task)}, attempt {piece.attempt}, on {attempts[piece.attempt].infra}"
    if (last := attempts.get(piece.attempt - 1)) is None:
        return mark
    ending = _ENDINGS.get(last.outcome or "", "never started")
    return f"{mark}. Attempt {last.number} {ending}" + (f": {last.reason}" if last.reason else "")


class _PrefixedLines:
    """Holds back each task's unfinished line, so that another task's cannot cut into it."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[bytes, bytes]] = {}

    def add(self, piece: Piece) -> Iterator[bytes]:
        task_id = piece.task.task_id
        prefix, held = self._held.pop(task_id, (f"({label(piece.task)}) ".encode(), b""))
        data = held + piece.data
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1  # a last \r may be half of \r\n
        self._held[task_id] = prefix, data[end:]
        if end:
            yield prefix + prefix.join(_LINE.findall(data, 0, end))
        if len(data) - end > _LONGEST_HELD_BYTES:
            yield from self.release(task_id)

    def release(self, only: int | None = None) -> Iterator[bytes]:
        for task_id in [each for each in self._held if only in (None, each)]:
            prefix, held = self._held.pop(task_id)
            if held:
                yield prefix + held + b"\n"


def history(following: Following) -> Iterator[str]:
    """A line for each event of the job and of its clusters."""
    is_first = True
    for news in following:
        if isinstance(news, JobNews):
            lines = [_event_line(event, following.tasks) for event in news.events]
            if is_first:
                job = following.verdict
                lines.insert(0, f"{_moment(job.submitted_at)}  {job.user_name} submitted job {job.job_id}\n")
                lines, is_first = lines[-following.call.tail :], False
            yield from lines


def _event_line(event: EventInfo, tasks: dict[int, ManagedJobInfo]) -> str:
    task = tasks.get(event.job_id) if event.job_id is not None and len(tasks) > 1 else None
    source = f"cluster {event.name}: " if event.name else f"{label(task)}: " if task else ""
    return f"{_moment(event.time)}  {source}" + event.message.replace("\n", "\n    ") + "\n"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def download(job_id: int, task_id: int | None, parent: str = "~/sky_logs") -> str:
    """The folder that now has `run.log`, with every attempt marked, and the events in `controller.log`."""
    events = Following(job_id, FollowCall(task_id=task_id, follow=False, with_logs=False, seen={}))
    told = "".join(history(events))
    name = f"job-{job_id}-{int(events.verdict.submitted_at)}" + (
        "" if task_id is None else f"-task-{task_id}"
    )
    folder = os.path.abspath(os.path.join(os.path.expanduser(parent), "managed_jobs", name))
    os.makedirs(folder, exist_ok=True)
    write_whole(os.path.join(folder, "controller.log"), told.encode())
    with replacing(os.path.join(folder, "run.log")) as file:
        data = b"\n"
        for item in marked_log(Following(job_id, FollowCall(task_id=task_id, follow=False))):
            if isinstance(item, str):
                file.write(data := b"\n" * (not data.endswith(b"\n")) + f"{item}\n".encode())
            elif isinstance(item, bytes):
                file.write(data := item)
    return folder
