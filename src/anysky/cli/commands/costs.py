"""`anysky cost-report`."""

import csv
import datetime
import sys

import click

from anysky.api.money import CostRow, Grouping
from anysky.api.phrases import ago, duration
from anysky.api.plans import dollars
from anysky.cli import options
from anysky.cli.display.output import note, print_json, print_table
from anysky.client.calls import money

_DEFAULT_DAYS = 30
_CLUSTER_FIELDS = ("status", "user_name", "cloud", "resources_str", "num_nodes", "launched_at")
# A spreadsheet would run a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@click.command("cost-report")
@click.option(
    "--by",
    type=click.Choice(["cluster", "user", "workspace", "cloud", "day"], case_sensitive=False),
    default="cluster",
    help="What each row stands for. Days are in UTC.",
)
@click.option(
    "--days", type=click.IntRange(0, 100_000), metavar="N", help="The last N days, or 0 for all. Default: 30."
)
@click.option("-a", "--all", "everything", is_flag=True, help="All that was ever spent.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    help="The output format.",
)
@options.unused_config_option
def cost_report(by: Grouping, days: int | None, everything: bool, output: str) -> None:
    """Show what clusters, running and stopped, and volumes have cost, at the list prices of their launch."""
    days = days or (None if everything or days == 0 else _DEFAULT_DAYS)
    rows = money.cost_report(by, days)
    period = "so far" if days is None else "in the last day" if days == 1 else f"in the last {days} days"
    if output == "json":
        print_json(rows)
    elif output == "csv":
        _print_csv(rows, by)
    elif not rows:
        click.echo(f"Nothing has run {period}.")
    else:
        _print_rows(rows, by)
        click.echo(f"\n{dollars(sum(row.total_cost for row in rows))} {period}.")
        note("An estimate from list prices, without traffic, discounts, taxes or changes in spot prices.")


def _print_rows(rows: list[CostRow], by: Grouping) -> None:
    def described(row: CostRow) -> list[object]:
        return [row.status, row.cloud, row.resources_str, ago(row.launched_at)] if by == "cluster" else []

    def spent(row: CostRow) -> list[object]:
        times = [duration(seconds) if seconds else "-" for seconds in (row.duration, row.stopped_duration)]
        return [*times, *map(dollars, (row.node_cost, row.disk_cost, row.total_cost))]

    details = ["STATUS", "CLOUD", "RESOURCES", "LAUNCHED"] if by == "cluster" else []
    headers = [by.upper(), *details, "RUNNING", "STOPPED", "NODES", "DISKS", "TOTAL"]
    print_table(headers, ([row.name, *described(row), *spent(row)] for row in rows))


def _print_csv(rows: list[CostRow], by: Grouping) -> None:
    fields = [name for name in CostRow.__struct_fields__ if by == "cluster" or name not in _CLUSTER_FIELDS]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([by, *fields[1:]])
    writer.writerows([_cell(name, row[name]) for name in fields] for row in rows)


def _cell(name: str, value: object) -> object:
    if name == "launched_at" and isinstance(value, int):
        return datetime.datetime.fromtimestamp(value, datetime.UTC).isoformat()
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
