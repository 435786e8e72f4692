"""`anysky plan`."""

import sys
from typing import Any

import click
from msgspec.structs import replace

from anysky.api.plans import Plan
from anysky.cli import options
from anysky.cli.display.output import note, print_json
from anysky.cli.display.plan_table import print_plan
from anysky.cli.task_options import job_from_command_line, task_options
from anysky.client.calls import planning
from anysky.spec.task import Objective


@click.command()
@click.argument("entry", metavar="[FILE]", nargs=-1, type=click.Path())
@task_options
@click.option("--all-clouds", is_flag=True, help="Include clouds that are not set up.")
@options.stacked(options.minimize_option, options.output_option, options.config_option)
def plan(
    entry: tuple[str, ...],
    all_clouds: bool,
    minimize: Objective | None,
    output: str,
    config_flags: tuple[str, ...],
    **flags: Any,
) -> None:
    """Show where a task or a job's tasks would run, and at what price. Exits with 1 if nothing fits."""
    tasks, header = job_from_command_line(entry, flags, for_plan=True)
    header = replace(header, minimize=minimize or header.minimize)
    show_plan(planning.plan(tasks, all_clouds, config_flags, header=header), output)


def show_plan(found: Plan, style: str) -> None:
    if style == "json":
        print_json(found)
        for text in found.notes:
            note(text)
    else:
        print_plan(found)
    if found.total_cost is None:
        sys.exit(1)
