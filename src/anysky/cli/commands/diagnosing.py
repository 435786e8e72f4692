"""`anysky top` and `debug-dump`."""

import sys
import time

import click

from anysky.api.readings import NodeReading
from anysky.cli import options
from anysky.cli.display.output import note, print_json, print_table, success
from anysky.client.calls import diagnosing

_PAUSE_SECONDS = 2


@click.command()
@options.clusters_argument
@click.option("--once", is_flag=True, help="Print one table. That is all there is without a terminal.")
@options.stacked(options.all_users_option, options.output_option)
def top(names: tuple[str, ...], once: bool, all_users: bool, output: str) -> None:
    """Show how busy each node's CPUs, memory and GPUs are."""
    is_live = not once and sys.stdout.isatty()
    while True:
        found = diagnosing.readings(names, all_users)
        if output == "json":
            return print_json(found)
        if is_live:
            click.clear()
        if found:
            print_table(["NODE", "USER", "CPUS", "MEMORY", "GPUS", "GPU MEMORY"], map(_row, found))
        else:
            click.echo("No node is running.")
        if not is_live:
            return None
        time.sleep(_PAUSE_SECONDS)


def _row(node: NodeReading) -> list[str]:
    name = node.cluster + (f"-worker{node.rank}" if node.rank else "")
    if node.cpus is None:
        return [name, node.user_name, "no answer", "-", "-", "-"]
    cpus = "-" if node.cpus_used is None else f"{node.cpus_used:.1f} of {node.cpus:g}"
    busy = " ".join("?" if card.percent is None else f"{card.percent:g}%" for card in node.cards)
    used, total = (sum(card[field] or 0 for card in node.cards) for field in ("memory_used", "memory"))
    return [
        name,
        node.user_name,
        cpus,
        _share(node.memory_used, node.memory),
        busy or "-",
        _share(used, total),
    ]


def _share(used: int | None, total: int | None) -> str:
    return "-" if used is None or not total else f"{used / 2**30:.1f} of {total / 2**30:.1f} GiB"


@click.command("debug-dump")
@click.option(
    "-r", "--request-ids", "requests", multiple=True, metavar="ID", help="Include this request. Repeatable."
)
@click.option(
    "-c",
    "--cluster-names",
    "clusters",
    multiple=True,
    metavar="NAME",
    help="Include this cluster. Repeatable.",
)
@click.option(
    "-j",
    "--job-ids",
    "jobs",
    multiple=True,
    type=int,
    metavar="ID",
    help="Include this managed job. Repeatable.",
)
@click.option(
    "--recent-minutes",
    type=click.FloatRange(0, 1e7),
    help="Include all that was active this recently. Default: 60.",
)
@click.option("--output", "file", metavar="FILE", help="The zip file to write.")
@options.unused_async_option
def debug_dump(
    requests: tuple[str, ...],
    clusters: tuple[str, ...],
    jobs: tuple[int, ...],
    recent_minutes: float | None,
    file: str | None,
) -> None:
    """Write records and events to a zip file, without secrets, scripts or jobs' logs."""
    success(f"Wrote {diagnosing.write_dump(file, requests, clusters, jobs, recent_minutes)}")
    note("It has names, addresses and costs, so look at it before you pass it on.")
