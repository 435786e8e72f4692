"""`anysky status --orphans` and `anysky adopt`."""

import sys

import click

from anysky.api.money import Orphan
from anysky.api.phrases import ago
from anysky.api.plans import dollars
from anysky.cli import options
from anysky.cli.display import progress
from anysky.cli.display.output import confirm, next_steps, note, print_json, print_table, warn
from anysky.client.calls import cluster_changes, money
from anysky.client.setup import ssh_config


def show_orphans(output: str) -> None:
    """Exits with 1 if somewhere could not be searched, since an empty list would then prove nothing."""
    with progress.Progress() as searching:
        searching.step("Asking the providers")
        found = money.orphans()
    if output == "json":
        print_json(found.orphans)
    elif not found.orphans:
        click.echo("No orphans were found.")
    else:
        headers = ["NAME", "GROUP", "MADE BY", "USER", "INFRA", "MACHINES", "STATUS", "COST/H", "LAUNCHED"]
        print_table(headers, map(_row, found.orphans))
        if own := next((each for each in found.orphans if each.made_by == "anysky"), None):
            note("")
            next_steps(
                [(f"anysky adopt {own.group}", "use it again"), (f"anysky down {own.group}", "delete it")]
            )
    for text in found.unsearched:
        warn(text)
    sys.exit(1 if found.unsearched else 0)


def _row(orphan: Orphan) -> list[object]:
    return [
        orphan.name,
        orphan.group,
        orphan.made_by + " (read-only)" * (orphan.made_by != "anysky"),
        orphan.user_name or "-",
        "/".join(filter(None, (orphan.cloud, orphan.region))),
        " ".join(filter(None, (f"{orphan.nodes}x", orphan.instance_type, "spot" * orphan.use_spot))),
        orphan.status,
        "unknown" if orphan.hourly_cost is None else dollars(orphan.hourly_cost + orphan.disk_hourly_cost),
        ago(orphan.launched_at),
    ]


@click.command()
@click.argument("name", metavar="NAME|GROUP")
@options.stacked(options.yes_option, options.async_option)
def adopt(name: str, yes: bool, is_async: bool) -> None:
    """Make a cluster again of machines that `anysky status --orphans` lists. Its running jobs go on."""
    confirm(f"Adopt {name}? A server elsewhere that still has it on record would lose control of it.", yes)
    request = cluster_changes.adopt(name, down=False)
    ssh_config.refresh()
    if is_async:
        return progress.announce_async(request)
    cluster = progress.await_request(request).cluster_name
    note("It has no autostop, hooks or max_cost now, whatever it was launched with.")
    return next_steps(
        [(f"anysky queue {cluster}", "see its jobs"), (f"anysky autostop {cluster}", "stop it once idle")]
    )
