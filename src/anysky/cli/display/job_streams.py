"""Prints a managed job's logs as they come, and how it ended."""

import sys

from anysky.api.managed import FollowCall, JobNews, ManagedJobInfo
from anysky.cli.display import interrupts, output
from anysky.cli.display.progress import Progress
from anysky.client.calls import job_logs
from anysky.client.calls.job_following import Following


def stream_logs(job_id: int, task_id: int | None = None, *, follow: bool = True, tail: int = 0) -> int:
    """The exit code. Only the tasks' own output goes to standard output."""
    following = Following(job_id, FollowCall(task_id=task_id, follow=follow, tail=tail, seen={}))
    is_mid_line, is_past = False, True
    interrupts.goes_on(f"Managed job {job_id}", _steps(job_id))
    with Progress() as progress:
        for item in job_logs.marked_log(following):
            if isinstance(item, JobNews):
                if follow:
                    _show_news(progress, following, item, is_past)
                is_past = False
                continue
            progress.clear()
            if isinstance(item, str):
                _end_line(is_mid_line)
                output.note(item)
            else:
                output.write_bytes(item)
            is_mid_line = isinstance(item, bytes) and not item.endswith(b"\n")
    _end_line(is_mid_line)
    report_verdict(following.verdict, name_task=len(following.tasks) > 1, only_task=task_id is not None)
    return following.exit_code


def _end_line(is_mid_line: bool) -> None:
    if is_mid_line and sys.stdout.isatty():
        output.note("")


def _show_news(progress: Progress, following: Following, news: JobNews, is_past: bool) -> None:
    for event in () if is_past else news.events:
        task = following.tasks.get(event.job_id or 0)
        # An end is told after the last of the log.
        if event.kind == "warning" and task and not task.status.is_terminal():
            progress.clear()
            output.warn(f"{job_logs.label(task)}: " * (len(following.tasks) > 1) + event.message)
    for task in news.tasks:
        is_next = all(following.tasks[each].end_at for each in task.depends_on if each in following.tasks)
        is_routine = task.status == "CANCELLING" and "for proof" not in (task.details or "")
        if task.details and is_next and not is_routine:
            progress.step(f"{job_logs.label(task)} is {task.status}: {task.details}")


def report_verdict(task: ManagedJobInfo, *, name_task: bool = False, only_task: bool = False) -> None:
    subject = f"Task {task.task_id} of job {task.job_id}" if only_task else f"Job {task.job_id}"
    if task.status == "SUCCEEDED":
        remark = task.attempts[-1].reason if task.attempts else None
        output.success(f"{subject} succeeded" + (f". Note: {remark}" if remark else ""))
    elif task.status.is_terminal():
        where = f" in {job_logs.label(task)}" * name_task
        output.failure(f"{subject} {task.status}{where}: {task.failure_reason}")
    else:
        output.note(f"{subject} is {task.status}" + (f": {task.details}" if task.details else "."))


def job_steps(job_id: int) -> None:
    output.next_steps(_steps(job_id))


def _steps(job_id: int) -> interrupts.Steps:
    return [
        (f"anysky jobs logs {job_id}", "follow its log"),
        (f"anysky jobs cancel {job_id}", "cancel it"),
        ("anysky jobs queue", "see all managed jobs"),
    ]
