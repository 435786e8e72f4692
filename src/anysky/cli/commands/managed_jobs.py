"""`anysky jobs`: jobs that anysky provisions for, recovers and cleans up after."""

import datetime
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import click

from anysky.api import phrases
from anysky.api.managed import FollowCall, JobNews, JobsQuery, ManagedJobStatus
from anysky.cli import options
from anysky.cli.commands import job_pools
from anysky.cli.commands.job_launch import launch
from anysky.cli.display import interrupts, job_streams, output
from anysky.cli.display.job_table import print_jobs, print_tally
from anysky.cli.display.progress import Progress
from anysky.client.calls import job_logs, managed
from anysky.client.calls.job_following import Following
from anysky.errors import InvalidInputError
from anysky.spec.units import parse_duration

_JOB_ID = click.IntRange(0, 2**31 - 1)
_DEFAULT_LIMIT = 50
_NO_STATUS = "\0"  # stands for a bare -s, and cannot be typed
_MOST_NAMED = 10


def _parsing(parse: Callable[[Any], object]) -> Callable[[click.Context, click.Parameter, Any], object]:
    def callback(_ctx: click.Context, _option: click.Parameter, value: Any) -> object:
        try:
            return None if value is None else parse(value)
        except InvalidInputError as error:
            raise click.BadParameter(error.one_line) from None

    return callback


def _moment(text: str) -> float:
    try:
        return datetime.datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise InvalidInputError("That is not a time.", "Write 2026-01-31, or '2026-01-31 14:30'.") from None


def _statuses(texts: Sequence[str]) -> tuple[list[ManagedJobStatus], bool]:
    return managed.statuses_named([text for text in texts if text != _NO_STATUS]), _NO_STATUS in texts


def _task(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else text


_refresh_option = options.noted_option(
    "-r", "--refresh", is_flag=True, why="there is no controller to start, and the answer is always fresh"
)


@click.group(commands=[launch, job_pools.pool])
def jobs() -> None:
    """Run jobs that get machines of their own, and are recovered when those are lost."""


@jobs.command()
@click.option("-a", "--all", "everything", is_flag=True, help="Show all jobs, not the latest 50.")
@click.option("-l", "--limit", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Show the latest N.")
@click.option("-v", "--verbose", is_flag=True, help="Also show each attempt, with its place and cost.")
@click.option("--skip-finished", is_flag=True, help="Only jobs that have not ended.")
@click.option(
    *("-s", "--status", "statuses"),
    multiple=True,
    metavar="STATUS",
    is_flag=False,
    flag_value=_NO_STATUS,
    callback=_parsing(_statuses),
    help="Only jobs with a task in this status. Repeatable. Without one, as --skip-finished.",
)
@click.option(
    "--since", metavar="TIME", callback=_parsing(parse_duration), help="Only those of the last 30m, 2d, ..."
)
@click.option("--after", metavar="DATE", callback=_parsing(_moment), help="Only those submitted since then.")
@click.option("--before", metavar="DATE", callback=_parsing(_moment), help="Only those submitted before.")
@click.option(
    "--infra",
    metavar="PLACE",
    callback=_parsing(managed.place_pattern),
    help="Only those that have run there.",
)
@options.stacked(_refresh_option, options.output_option, options.all_users_option)
@options.unused_config_option
def queue(everything: bool, limit: int | None, verbose: bool, since: float | None, **flags: Any) -> None:
    """Show the managed jobs, newest first."""
    if everything and limit:
        raise click.UsageError("Give --all or --limit, not both.")
    if since is not None and flags["after"] is not None:
        raise click.UsageError("Give --since or --after, not both.")
    limit = None if everything else limit or _DEFAULT_LIMIT
    statuses, is_bare = flags["statuses"]
    query = JobsQuery(
        limit=limit and limit + 1,  # one more tells whether any are left out
        statuses=statuses,
        skip_finished=flags["skip_finished"] or is_bare,
        submitted_after=flags["after"] if since is None else time.time() - since,
        submitted_before=flags["before"],
        infra=flags["infra"],
        all_users=flags["all_users"],
    )
    found = managed.queue(query)
    shown = set(list(dict.fromkeys(task.job_id for task in found))[:limit])
    tasks = [task for task in found if task.job_id in shown]
    if flags["output"] == "json":
        output.print_json(tasks)
    elif tasks:
        print_jobs(tasks, verbose)
        print_tally(tasks)
    elif query == JobsQuery(limit=query.limit, all_users=query.all_users):
        click.echo("No managed jobs. `anysky jobs launch` submits one.")
    else:
        click.echo("No managed job matches.")
    if len(tasks) < len(found):
        output.note(f"These are the latest {phrases.counted(len(shown), 'job')}; --all shows the rest.")


@jobs.command()
@click.argument("words", metavar="[JOB_ID] [TASK]", nargs=-1)
@click.option("-n", "--name", help="The latest job of this name.")
@click.option(
    "--follow/--no-follow", default=True, help="Keep printing until the job ends. This is the default."
)
@click.option(
    "--tail",
    type=click.IntRange(-1, 2**31),
    default=0,
    metavar="N",
    help="Start with each task's last N lines.",
)
@click.option("--controller", is_flag=True, help="Print the events of the job and its clusters instead.")
@click.option("-s", "--sync-down", is_flag=True, help="Save the logs and the events below ~/sky_logs.")
@options.stacked(_refresh_option, options.unused_config_option)
def logs(
    words: tuple[str, ...], name: str | None, follow: bool, tail: int, controller: bool, sync_down: bool
) -> None:
    """Print the log of every attempt of a job, by default the latest. TASK is a name or a number.

    Logs stay readable after the machines are gone. Exits with 100 if the job failed, 102 if there is no such
    job, and 103 if it was cancelled.
    """
    given: list[int | str | None] = [*[None] * (name is not None), *map(_task, words), None, None]
    job, task, *rest = given
    if isinstance(job, str):
        raise click.UsageError(f"{job!r} is not a job's id. To give its name, write --name {job}.")
    if any(each is not None for each in rest):
        raise click.UsageError("Give one job, by its id or by --name, and at most one of its tasks.")
    if sync_down and tail > 0:
        raise click.UsageError("--sync-down saves whole logs, so it goes without --tail.")
    job_id, task_id = managed.find(job, name, task)
    if name is not None and (namesakes := managed.counts(JobsQuery(name=name)).matching) > 1:
        output.note(f"{namesakes:,} jobs are named {name}. This is the latest, job {job_id}.")
    if sync_down:
        click.echo(f"Job {job_id}: {job_logs.download(job_id, task_id)}")
    elif controller:
        call = FollowCall(task_id=task_id, follow=follow, tail=max(tail, 0), with_logs=False, seen={})
        for line in job_logs.history(following := Following(job_id, call)):
            click.echo(output.plain(line), nl=False)
        sys.exit(following.exit_code)
    else:
        sys.exit(job_streams.stream_logs(job_id, task_id, follow=follow, tail=max(tail, 0)))


@jobs.command()
@click.argument("job_ids", metavar="[JOB_ID]...", nargs=-1, type=_JOB_ID)
@click.option("-n", "--name", help="The jobs of this name.")
@click.option("-p", "--pool", help="The jobs in this pool.")
@click.option("-a", "--all", "everything", is_flag=True, help="All jobs that have not ended.")
@click.option("--task", metavar="TASK", callback=_parsing(_task), help="Only this task, by name or number.")
@click.option("--graceful", is_flag=True, hidden=True, expose_value=False)  # every cancel is
@click.option(
    "--graceful-timeout",
    type=click.IntRange(0),
    metavar="SECONDS",
    help="How long to wait for writes to reach their buckets. Default: `data.flush_timeout`.",
)
@options.stacked(options.all_users_option, options.yes_option, options.async_option)
@options.unused_config_option
def cancel(job_ids: tuple[int, ...], name: str | None, pool: str | None, **flags: Any) -> None:
    """Cancel managed jobs and give their machines back. It returns once nothing of them runs."""
    everything = flags["everything"] or (flags["all_users"] and not (job_ids or name or pool))
    ways = {
        f"managed job{'s' * (len(job_ids) > 1)} {', '.join(map(str, job_ids))}": job_ids,
        f"the managed jobs named {name}": name,
        f"the jobs in pool {pool}": pool,
        "all managed jobs": everything,
    }
    chosen, task = [text for text, is_given in ways.items() if is_given], flags["task"]
    if len(chosen) != 1:
        raise click.UsageError("Say which jobs in one way: by ids, --name, --pool or --all.")
    output.confirm(f"Cancel {'' if task is None else f'task {task} of '}{chosen[0]}?", flags["yes"])
    cancelled = managed.cancel(
        job_ids,
        name=name,
        pool=pool,
        everything=everything,
        all_users=flags["all_users"],
        task=task,
        flush_seconds=flags["graceful_timeout"],
    )
    for job_id in sorted(set(job_ids) - set(cancelled)):
        output.note(f"{'Job' if task is None else f'Task {task} of job'} {job_id} has ended already.")
    if not cancelled and not job_ids:
        output.note("There is nothing to cancel.")
    elif cancelled and flags["is_async"]:
        output.note(
            f"Cancelling {phrases.counted(len(cancelled), 'job')}; `anysky jobs queue` shows how far."
        )
    else:
        _await_cancelled(cancelled, task)


def _await_cancelled(job_ids: list[int], task: int | str | None) -> None:
    interrupts.goes_on("The cancelling", [("anysky jobs queue", "see the managed jobs")])
    for job_id in job_ids:
        task_id = None if task is None else managed.find(job_id, None, task)[1]
        following = Following(job_id, FollowCall(task_id=task_id, with_logs=False))
        with Progress() as progress:
            for news in following:
                for each in news.tasks if isinstance(news, JobNews) else ():
                    if each.details and each.details.startswith("waiting for proof"):
                        progress.step(f"Job {job_id} is {each.details}")
        if len(job_ids) <= _MOST_NAMED:
            subject = "Job" if task is None else f"Task {task} of job"
            output.success(f"{subject} {job_id} is {following.verdict.status}")
    if len(job_ids) > _MOST_NAMED:
        output.success(f"Nothing of the {len(job_ids):,} jobs runs any more")


@jobs.command()
@click.option("--print-url", is_flag=True, help="Print a URL that signs you in, and open nothing.")
@options.unused_config_option
def dashboard(print_url: bool) -> None:
    """Open the dashboard at the managed jobs."""
    from anysky.cli.commands.dashboard import show

    show("jobs", print_url)
