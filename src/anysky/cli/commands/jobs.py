"""`anysky queue`, `logs` and `cancel`: the jobs on a cluster."""

import sys
import time

import click

from anysky.api.phrases import ago, duration
from anysky.api.records import JobInfo
from anysky.api.statuses import JobExitCode
from anysky.cli import options
from anysky.cli.commands.events import print_events
from anysky.cli.display import progress
from anysky.cli.display.output import confirm, note, print_json, print_table
from anysky.client.calls import cluster_changes, reading
from anysky.errors import ClusterDoesNotExist, NotFoundError

_HOOK_EVENTS = ("stop", "preemption", "down")
_job_ids_argument = click.argument(
    "job_ids", metavar="[JOB_ID]...", nargs=-1, type=click.IntRange(0, 2**31 - 1)
)


@click.command()
@options.clusters_argument
@click.option("-s", "--skip-finished", is_flag=True, help="Show only jobs that are waiting or running.")
@options.stacked(options.output_option, options.all_users_option, options.unused_config_option)
def queue(names: tuple[str, ...], skip_finished: bool, output: str, all_users: bool) -> None:
    """Show the jobs of the named clusters, or of all. A deleted cluster's can still be shown by name."""
    patterns = [name for name in names if set(name) & set("*?[")]
    chosen = [name for name in names if name not in patterns]
    if patterns or not names:
        chosen += [cluster.name for cluster in reading.status(patterns, all_users=all_users)]
    queues = {
        name: [job for job in reading.queue(name) if not (skip_finished and job.status.is_terminal())]
        for name in chosen
    }
    if output == "json":
        return print_json(queues)
    if not queues:
        click.echo("No clusters.")
    for index, (name, jobs) in enumerate(queues.items()):
        click.echo("\n" * bool(index) + (f"Jobs on {name}:" if jobs else f"No jobs on {name}."))
        if jobs:
            print_table(
                ["ID", "NAME", "USER", "SUBMITTED", "DURATION", "RESOURCES", "STATUS", "DETAILS"],
                map(_row, jobs),
            )
    return None


def _row(job: JobInfo) -> list[object]:
    took = "-" if job.start_at is None else duration((job.end_at or time.time()) - job.start_at)
    details = "" if job.status == "SUCCEEDED" else job.reason or ""
    return [
        job.job_id,
        job.job_name or "-",
        job.username,
        ago(job.submitted_at),
        took,
        job.resources,
        job.status,
        details,
    ]


@click.command()
@options.cluster_argument
@_job_ids_argument
@click.option(
    "--follow/--no-follow", default=True, help="Keep printing until the job ends. This is the default."
)
@click.option("--tail", type=click.IntRange(-1), default=0, metavar="N", help="Start with the last N lines.")
@click.option("--status", "only_status", is_flag=True, help="Print the job's status instead.")
@click.option("-s", "--sync-down", is_flag=True, help="Save the logs below ~/sky_logs.")
@click.option("--provision", is_flag=True, help="Print the cluster's history instead.")
@click.option(
    "--hook",
    type=click.Choice([*_HOOK_EVENTS, "any"]),
    is_flag=False,
    flag_value="any",
    help="Print what its hooks printed instead. Without an event, for each that has occurred.",
)
@click.option("--autostop", is_flag=True, hidden=True)
@options.noted_option("-w", "--worker", type=int, why="one log holds all of the nodes")
@options.unused_config_option
def logs(
    cluster: str,
    job_ids: tuple[int, ...],
    follow: bool,
    tail: int,
    only_status: bool,
    sync_down: bool,
    provision: bool,
    hook: str | None,
    autostop: bool,
) -> None:
    """Print a job's log, by default the latest job's. Logs stay readable after the cluster is gone.

    Exits with 100 if the job failed, 101 if it has not ended (with --status), 102 if there is no such
    job, and 103 if it was cancelled.
    """
    if [only_status, sync_down, provision, bool(hook or autostop)].count(True) > 1:
        raise click.UsageError("Use only one of --status, --sync-down, --provision and --hook.")
    if len(job_ids) > 1 and not (sync_down or only_status):
        raise click.UsageError("Give one job, or add --sync-down or --status.")
    if provision:
        print_events(reading.history(cluster, limit=max(tail, 0)))
    elif hook == "any":
        _print_hook_logs(cluster)
    elif hook or autostop:
        click.echo(reading.hook_log(cluster, hook or "stop"), nl=False)
    elif only_status:
        sys.exit(_print_statuses(cluster, job_ids))
    elif sync_down:
        for job_id in job_ids or [None]:
            click.echo("Job {}: {}".format(*reading.download_log(cluster, job_id)))
    else:
        job = progress.stream_job(
            cluster, cluster, job_ids[0] if job_ids else None, follow=follow, tail=max(tail, 0)
        )
        progress.report_verdict(job)
        sys.exit(job.status.exit_code if job.status.is_terminal() else 0)


def _print_hook_logs(cluster: str) -> None:
    found = {}
    for event in _HOOK_EVENTS:
        try:
            found[event] = reading.hook_log(cluster, event)
        except ClusterDoesNotExist:
            raise
        except NotFoundError:
            continue
    if not found:
        raise NotFoundError(f"No hook has run on cluster {cluster}.")
    for event, log in found.items():
        note(f"On {event}:")
        click.echo(log, nl=False)


def _print_statuses(cluster: str, job_ids: tuple[int, ...]) -> int:
    jobs = {job.job_id: job for job in reading.queue(cluster)}
    if not jobs and not job_ids:
        note(f"Cluster {cluster} has had no job.")
        return JobExitCode.NOT_FOUND
    codes = []
    for job_id in job_ids or [max(jobs)]:
        job = jobs.get(job_id)
        click.echo(f"Job {job_id}: {job.status if job else 'not found'}")
        codes.append(job.status.exit_code if job else JobExitCode.NOT_FOUND)
    return next(filter(None, codes), 0)


@click.command()
@options.cluster_argument
@_job_ids_argument
@click.option("-a", "--all", "everything", is_flag=True, help="All jobs that are waiting or running.")
@options.stacked(
    options.all_users_option, options.yes_option, options.async_option, options.unused_config_option
)
def cancel(
    cluster: str, job_ids: tuple[int, ...], everything: bool, all_users: bool, yes: bool, is_async: bool
) -> None:
    """Cancel jobs, by default the latest that has not ended, with every process that they started."""
    everything = everything or all_users
    if everything and job_ids:
        raise click.UsageError("Give job ids or --all, not both.")
    names = [each.name for each in reading.status([cluster])]
    if not names:
        raise ClusterDoesNotExist(
            f"There is no cluster named {cluster}.", "`anysky status` lists the clusters."
        )
    which = (
        "all jobs" if everything else f"job {', '.join(map(str, job_ids))}" if job_ids else "the latest job"
    )
    confirm(f"Cancel {which} on {', '.join(names)}?", yes)
    for request in [cluster_changes.cancel(name, job_ids, everything) for name in names]:
        (progress.announce_async if is_async else progress.await_request)(request)
