"""Shows what a request or a job is doing: a live line on a terminal, and plain lines elsewhere."""

import os
import sys

import click

from anysky.api.records import EventInfo, JobInfo, RequestInfo
from anysky.cli.display import interrupts, output
from anysky.cli.display.live_line import LiveLine
from anysky.client.calls import reading


class Progress:
    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._text: str | None = None
        self._line: LiveLine | None = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def step(self, text: str) -> None:
        if self._line:
            self._line.text = text
        elif self._is_live:
            self._line = LiveLine(text)
        elif text != self._text:
            output.note(text)
        self._text = text

    def event(self, event: EventInfo) -> None:
        if event.kind == "step":
            self.step(event.message)
        elif event.kind != "note":
            under_way = self._text
            self.clear()
            (output.success if event.kind == "done" else output.warn)(event.message)
            if under_way and self._is_live and event.kind == "warning":
                self.step(under_way)

    def clear(self) -> None:
        if self._line:
            self._line.erase()
        self._text = self._line = None


def await_request(request: RequestInfo) -> RequestInfo:
    interrupts.goes_on(f"The {request.name} of {request.cluster_name}", _request_steps(request))
    with Progress() as progress:
        return reading.follow_request(request.request_id, progress.event)


def announce_async(request: RequestInfo) -> None:
    click.echo(f"Submitted {request.name} request: {request.request_id}")
    output.next_steps(_request_steps(request))


def _request_steps(request: RequestInfo) -> interrupts.Steps:
    short = request.request_id[:8]
    steps = [(f"anysky api logs {short}", "follow it")]
    if request.name in ("launch", "exec", "start"):
        steps.append((f"anysky api cancel {short}", "cancel it"))
    return steps


def stream_job(cluster: str, name: str, job_id: int | None, *, follow: bool = True, tail: int = 0) -> JobInfo:
    """Copies the job's log to standard output, byte for byte. `cluster` is a name or a hash."""
    job: JobInfo | None = None
    is_mid_line = False
    interrupts.goes_on(f"Job {job_id}" if job_id else "The job", _job_steps(name, job_id))
    with Progress() as progress:
        for item in reading.follow_log(cluster, job_id, follow, tail):
            if isinstance(item, bytes):
                progress.clear()
                output.write_bytes(item)
                is_mid_line = not item.endswith(b"\n")
                continue
            job = item
            interrupts.goes_on(f"Job {job.job_id}", _job_steps(name, job.job_id))
            if job.reason and job.reason.startswith("waiting"):
                progress.step(f"Job {job.job_id} is {job.reason}")
            else:
                progress.clear()
    assert job is not None
    if is_mid_line and sys.stdout.isatty():
        output.note("")
    return job


def job_steps(cluster: str, job_id: int | None) -> None:
    output.next_steps(_job_steps(cluster, job_id))


def _job_steps(cluster: str, job_id: int | None) -> interrupts.Steps:
    job = f"{cluster} {job_id or ''}".strip()
    return [(f"anysky logs {job}", "follow its log"), (f"anysky cancel {job}", "cancel it")]


def report_verdict(job: JobInfo) -> None:
    if job.status == "SUCCEEDED":
        output.success(f"Job {job.job_id} succeeded" + (f". Note: {job.reason}" if job.reason else ""))
    elif job.status.is_terminal():
        output.failure(f"Job {job.job_id} {job.status}: {job.reason}")
