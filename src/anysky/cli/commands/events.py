"""`anysky events`."""

import time

import click

from anysky.api.records import EventInfo
from anysky.cli import options
from anysky.cli.display.output import plain, print_json
from anysky.client.calls import reading

_DEFAULT_LIMIT = 50


@click.command()
@click.argument(
    "name", metavar="[CLUSTER|REQUEST|budget]", required=False, shell_complete=options.complete_cluster
)
@click.argument("job_id", metavar="[JOB_ID]", required=False, type=click.IntRange(0, 2**31 - 1))
@click.option("-l", "--limit", type=click.IntRange(1, 2**31 - 1), metavar="N", help="Only the last N.")
@options.output_option
def events(name: str | None, job_id: int | None, limit: int | None, output: str) -> None:
    """Show what has happened, and why: to a cluster, one of its jobs, a request or the budget.

    With no name, the last 50 events of everything. A cluster's history outlives it.
    """
    found = reading.history(name, job_id, limit or (None if name else _DEFAULT_LIMIT))
    if output == "json":
        print_json(found)
    elif not found:
        click.echo("Nothing has happened yet.")
    else:
        print_events(found, with_names=name is None)


def print_events(found: list[EventInfo], with_names: bool = False) -> None:
    width = max((len(event.name or "") for event in found), default=0)
    for event in found:
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))
        name = f"{event.name or '':{width}}  " if with_names else ""
        click.echo(f"{moment}  {name}{plain(event.message)}")
