"""`anysky validate`."""

import json
from typing import Any

import click
import msgspec

from anysky.spec.draft import TaskDraft
from anysky.spec.problems import Problem, Report, in_file_order
from anysky.spec.resources import ResourceSpec
from anysky.spec.task import TaskSpec
from anysky.spec.task_file import read_task_file
from anysky.spec.units import whole_if_exact


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json"], case_sensitive=False),
    default="table",
    help="The output format.",
)
def validate(files: tuple[str, ...], output: str) -> None:
    """Check task files, and report every error with its line.

    Needs no server or network, and does not look for the paths that a file names.
    """
    results = []
    for file in files:
        report = Report(click.format_filename(file))
        drafts = read_task_file(file, report).tasks
        tasks = [_task_json(draft.finish(report, variables_may_wait=True), draft) for draft in drafts]
        results.append(_file_json(report, tasks))
        if output == "table":
            _print_report(report)
    if output == "json":
        click.echo(json.dumps(results, indent=2))
    if not all(result["valid"] for result in results):
        raise click.exceptions.Exit(1)


def _print_report(report: Report) -> None:
    for problem in in_file_order([*report.errors, *report.warnings]):
        label, colour = ("error", "red") if problem in report.errors else ("warning", "yellow")
        message = f"{click.style(label, fg=colour)}: {problem.message}"
        click.echo(report.describe(Problem(problem.line, problem.column, message)))
    count = len(report.errors)
    verdict = f"invalid, {count} error{'s' if count > 1 else ''}" if count else "valid"
    click.echo(f"{report.source}: {verdict}")


def _file_json(report: Report, tasks: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "file": report.source,
        "valid": not report.errors,
        "errors": msgspec.to_builtins(in_file_order(report.errors)),
        "warnings": msgspec.to_builtins(in_file_order(report.warnings)),
        "tasks": [] if report.errors else tasks,
    }


def _task_json(task: TaskSpec, draft: TaskDraft) -> dict[str, Any]:
    return {
        "name": task.name,
        "num_nodes": task.num_nodes,
        "envs": draft.envs,  # null for a variable that is still to be given
        "resources": [_resources_json(resources) for resources in task.resources],
    }


def _resources_json(resources: ResourceSpec) -> dict[str, Any]:
    accelerators = resources.accelerators
    return {
        "accelerators": accelerators and {accelerators.label: whole_if_exact(accelerators.count)},
        "cloud": resources.cloud,
        "region": resources.region,
        "zone": resources.zone,
        "cpus": resources.cpus and str(resources.cpus),
        "memory": resources.memory and str(resources.memory),
        "use_spot": resources.use_spot,
        "disk_size": resources.disk_size,
        "ports": list(resources.ports) or None,
    }
