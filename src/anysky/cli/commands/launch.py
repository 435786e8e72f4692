"""`anysky launch` and `anysky exec`."""

import re
import sys
from typing import Any

import click

from anysky.api import phrases
from anysky.api.calls import Preview
from anysky.api.plans import dollars
from anysky.api.records import RequestInfo
from anysky.cli import options
from anysky.cli.display import output, progress
from anysky.cli.task_options import TakesCommand, task_from_command_line, task_options
from anysky.client.calls import buckets, cluster_changes
from anysky.client.transport.connection import caller
from anysky.errors import ResourcesUnavailableError
from anysky.spec.resources import Autostop, WaitFor

_detach_option = click.option("-d", "--detach-run", is_flag=True, help="Return once the job is submitted.")


@click.command(cls=TakesCommand)
@click.argument("entry", nargs=-1, type=click.Path())
@click.option(
    "-c", "--cluster", shell_complete=options.complete_cluster, help="The cluster to make or reuse."
)
@task_options
@options.idle_options("--idle-minutes-to-autostop")
@options.retry_option
@click.option("--no-setup", is_flag=True, help="Skip the task's setup.")
@click.option("--fast", is_flag=True, help="Skip the setup if nothing that it depends on has changed.")
@click.option("--dryrun", is_flag=True, help="Print the plan, and do nothing.")
@click.option("--all-clouds", is_flag=True, help="With --dryrun: include clouds that are not set up.")
@options.priority_option
@options.left_out_option("--resize", is_flag=True)
@click.option(
    "--clone-disk-from",
    "--clone",
    metavar="CLUSTER",
    help="Start from a copy of that stopped cluster's disk.",
)
@options.left_out_option("--docker", is_flag=True)
@click.option("-no-d", is_flag=True, hidden=True, expose_value=False)  # SkyPilot's name for the default
@options.stacked(_detach_option, options.async_option, options.yes_option, options.output_option)
@options.stacked(options.config_option, options.workspace_option)
def launch(
    entry: tuple[str, ...],
    cluster: str | None,
    idle_minutes: float | None,
    down: bool,
    wait_for: WaitFor | None,
    retry_until_up: bool,
    config_flags: tuple[str, ...],
    **flags: Any,
) -> None:
    """Run a task on a new or existing cluster. ENTRY is a task file, or the words of a shell command.

    Exits with 100 if the job fails and 103 if it is cancelled. Ctrl-C detaches; the job goes on.
    """
    _check_flags(flags)
    task, name = task_from_command_line(entry, flags), cluster or cluster_changes.new_cluster_name()
    autostop = cluster_changes.autostop_from(idle_minutes, down, wait_for, flags["down_after"], task)
    submission = None if flags["dryrun"] else cluster_changes.Submission(task, name, config_flags)
    seen = cluster_changes.preview(
        task,
        name,
        config_flags,
        autostop=autostop,
        all_clouds=flags["all_clouds"],
        retry_until_up=retry_until_up,
        clone_disk_from=flags["clone_disk_from"],
    )
    if submission is None:
        if not flags["all_clouds"]:
            seen.notes += buckets.plan_notes(task, name, caller(config_flags, task.config))
        return _print_dry_run(seen, flags["output"])
    ceiling = _agree(seen, name, submission.notes, flags["yes"])
    with progress.Progress() as uploading:
        request = submission.launch(
            uploading.step,
            autostop=autostop,
            ceiling=ceiling,
            retry_until_up=retry_until_up,
            no_setup=flags["no_setup"],
            fast=flags["fast"],
            clone_disk_from=flags["clone_disk_from"],
        )
    for text in submission.upload_notes:
        output.warn(text)
    from anysky.client.setup import ssh_config

    no_ssh = ssh_config.refresh().get(name)
    if flags["is_async"]:
        return progress.announce_async(request)
    exit_code = _see_through(request, flags["detach_run"])
    autostop = autostop or next((spec.autostop for spec in task.resources if spec.autostop), None)
    _after_launch(name, autostop, no_ssh, seen.can_stop)
    sys.exit(exit_code)


@click.command("exec", cls=TakesCommand)
@click.argument("words", metavar="CLUSTER ENTRY...", nargs=-1, shell_complete=options.complete_cluster)
@click.option("-c", "--cluster", hidden=True)
@task_options
@options.stacked(_detach_option, options.async_option, options.config_option)
def exec_task(
    words: tuple[str, ...], cluster: str | None, config_flags: tuple[str, ...], **flags: Any
) -> None:
    """Sync the workdir, and queue a task's `run` or a shell command on a cluster.

    Exits with 100 if the job fails and 103 if it is cancelled. Ctrl-C detaches; the job goes on.
    """
    name, *entry = [cluster, *words] if cluster else words or [""]
    if cluster and not re.fullmatch(r"[\w.-]+", cluster):
        raise click.UsageError(
            "-c names the cluster. Put a command with a -c of its own in quotes, or after `--`."
        )
    if not entry:
        raise click.UsageError("Give a cluster and what to run, as in `anysky exec CLUSTER nvidia-smi`.")
    task, skipped = cluster_changes.for_exec(task_from_command_line(entry, flags))
    submission = cluster_changes.Submission(task, name, config_flags)
    if skipped:
        output.note(
            f"`exec` leaves out the task's {', '.join(skipped)}; `anysky launch -c {name}` applies all."
        )
    for text in submission.notes:
        output.note(text)
    with progress.Progress() as uploading:
        request = submission.exec(uploading.step)
    if flags["is_async"]:
        return progress.announce_async(request)
    sys.exit(_see_through(request, flags["detach_run"]))


def _check_flags(flags: dict[str, Any]) -> None:
    if not flags["dryrun"] and (flags["all_clouds"] or flags["output"] != "table"):
        raise click.UsageError("--all-clouds and --output go with --dryrun.")


def _print_dry_run(seen: Preview, style: str) -> None:
    from anysky.cli.commands.plan import show_plan

    for text in seen.notes:
        output.note(text)
    if seen.plan is not None:
        show_plan(seen.plan, style)
    elif style == "json":
        output.print_json(seen.cluster)
    elif seen.cluster is not None:
        click.echo(
            f"The task would run on the existing cluster {seen.cluster.name}, {seen.cluster.resources_str}."
        )


def _agree(seen: Preview, name: str, notes: list[str], yes: bool) -> float | None:
    """Shows what will happen and asks. Returns the highest hourly cost that the user has agreed to."""
    from anysky.cli.display.plan_table import print_plan

    ceiling, question = None, None
    if seen.plan is not None:
        (plan,) = seen.plan.tasks
        if not plan.offers:
            raise ResourcesUnavailableError(plan.explanation(), "\n".join(seen.plan.notes) or None)
        ceiling = max(offer.hourly_cost for offer in plan.offers)
        question = f"Launch cluster {name} on {plan.offers[0].infra}?"
        egress = max(offer.egress_cost for offer in plan.offers)
        if ceiling or egress or len(plan.offers) > 1:
            print_plan(seen.plan, err=True)
        else:
            notes = [*notes, *seen.plan.notes]
        if ceiling > plan.offers[0].hourly_cost or egress > plan.offers[0].egress_cost:
            others = phrases.counted(len(plan.offers) - 1, "other place")
            most = f"{dollars(ceiling)} an hour" + (f" and {dollars(egress)} of egress" if egress else "")
            notes = [*notes, f"If that has no capacity, {others} may be tried, at up to {most}."]
    elif seen.cluster is not None and seen.cluster.status == "STOPPED":
        question = f"Start the stopped cluster {name}, {seen.cluster.resources_str}?"
    for text in (*notes, *seen.notes):
        output.note(text)
    if question:
        output.confirm(question, yes)
    return ceiling


def _see_through(request: RequestInfo, detach: bool) -> int:
    request = progress.await_request(request)
    if request.job_id is None:
        return 0
    if detach:
        click.echo(f"Job submitted, ID: {request.job_id}", err=True)
        progress.job_steps(request.cluster_name, request.job_id)
        return 0
    job = progress.stream_job(request.cluster_hash, request.cluster_name, request.job_id)
    progress.report_verdict(job)
    return job.status.exit_code


def _after_launch(name: str, autostop: Autostop | None, no_ssh: str | None, can_stop: bool) -> None:
    if autostop is not None and autostop.idle_seconds >= 0:
        output.note(f"Cluster {name} {output.describe_autostop(autostop)}.")
        if not autostop.idle_seconds:
            return
    if no_ssh:
        output.note(f"`ssh {name}` will not reach the cluster: {no_ssh}.")
    output.next_steps(
        [
            (f"anysky exec {name} COMMAND", "run more on it"),
            (f"anysky shell {name}" if no_ssh else f"ssh {name}", "open a shell"),
            *[(f"anysky stop {name}", "stop it, and keep its disk")] * can_stop,
            (f"anysky down {name}", "delete it"),
        ]
    )
