"""`anysky jobs launch`."""

import sys
from typing import Any

import click
from msgspec.structs import replace

from anysky.api.managed import JobsPreview
from anysky.cli import options
from anysky.cli.display import job_streams, output
from anysky.cli.display.progress import Progress
from anysky.cli.task_options import TakesCommand, job_from_command_line, task_options
from anysky.spec.resources import JobRecovery, ResourceSpec


@click.command(cls=TakesCommand)
@click.argument("entry", nargs=-1, type=click.Path())
@task_options
@click.option("-c", "--cluster", hidden=True)
@click.option(
    "--job-recovery",
    type=click.Choice(["EAGER_NEXT_REGION", "FAILOVER", "none"], case_sensitive=False),
    metavar="STRATEGY",
    help="After a preemption, try the same region last (EAGER_NEXT_REGION, the default) or first (FAILOVER).",
)
@options.priority_option
@options.minimize_option
@click.option("-p", "--pool", help="Run on a worker of this pool.")
@click.option("--num-jobs", type=click.IntRange(1), default=1, metavar="N", help="Submit N copies.")
@options.left_out_option("--job-group")
@click.option("--no-job-group", is_flag=True, hidden=True, expose_value=False)  # no job joins one
@click.option("-d", "--detach-run", is_flag=True, help="Return once the job is submitted.")
@options.stacked(options.async_option, options.yes_option, options.config_option, options.workspace_option)
def launch(entry: tuple[str, ...], config_flags: tuple[str, ...], num_jobs: int, **flags: Any) -> None:
    """Submit a task, a pipeline or a job group. ENTRY is a task file, or the words of a shell command.

    Exits with 100 if the job fails and 103 if it is cancelled. Ctrl-C detaches; the job goes on.
    """
    from anysky.client.calls.job_submission import JobSubmission

    _check(entry, flags)
    flags["name"] = flags["name"] or flags["cluster"]
    tasks, header = job_from_command_line(entry, flags)
    header = replace(header, minimize=flags["minimize"] or header.minimize)
    tasks = [
        replace(task, resources=tuple(_with_flags(each, flags) for each in task.resources)) for task in tasks
    ]
    submission = JobSubmission(
        tasks, header, config_flags, name=flags["name"], num_jobs=num_jobs, pool=flags["pool"]
    )
    seen = submission.preview()
    _agree(seen, flags["name"] or header.name or tasks[0].name, num_jobs, flags)
    with Progress() as uploading:
        first, *others = submission.launch(uploading.step, seen.plan)
    for text in submission.upload_notes:
        output.warn(text)
    if others:
        output.note(f"{num_jobs:,} managed jobs submitted, IDs: {first} to {others[-1]}")
        return _sweep_steps(first, others[-1])
    output.note(f"Managed job submitted, ID: {first}")
    if flags["detach_run"] or flags["is_async"]:
        return job_streams.job_steps(first)
    sys.exit(job_streams.stream_logs(first))


def _sweep_steps(first: int, last: int) -> None:
    output.next_steps(
        [
            ("anysky jobs queue", "see how they stand"),
            (f"anysky jobs logs {first}", "follow the first one's log"),
            (f"anysky jobs cancel {{{first}..{last}}}", "cancel them"),
        ]
    )


def _check(entry: tuple[str, ...], flags: dict[str, Any]) -> None:
    if not " ".join(entry).strip():
        raise click.UsageError("Give a task file or a command, as in `anysky jobs launch task.yaml`.")
    if flags["cluster"] and flags["name"] not in (None, flags["cluster"]):
        raise click.UsageError("--cluster is another spelling of --name here. Give one of them.")
    if flags["minimize"] and flags["pool"]:
        raise click.UsageError("A pool's workers are placed already, so --minimize does not go with --pool.")


def _with_flags(resources: ResourceSpec, flags: dict[str, Any]) -> ResourceSpec:
    if strategy := flags["job_recovery"]:
        recovery = replace(resources.job_recovery or JobRecovery(), strategy=strategy)
        resources = replace(resources, job_recovery=None if strategy == "none" else recovery)
    return resources


def _agree(seen: JobsPreview, name: str | None, count: int, flags: dict[str, Any]) -> None:
    from anysky.cli.display.plan_table import print_plan

    notes, where = seen.notes, f"pool {flags['pool']}"
    if seen.plan is not None:
        where = ", ".join(dict.fromkeys(task.offers[0].infra for task in seen.plan.tasks))
        if any(
            task.offers[1:] or task.offers[0].hourly_cost or task.offers[0].egress_cost
            for task in seen.plan.tasks
        ):
            print_plan(seen.plan, err=True)
        else:
            notes = [*seen.plan.notes, *notes]
    for text in notes:
        output.note(text)
    what = "managed job" if count == 1 else f"{count:,} managed jobs"
    output.confirm(f"Submit {what}{f' {name}' if name else ''} on {where}?", flags["yes"])
