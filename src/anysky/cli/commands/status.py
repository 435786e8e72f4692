"""`anysky status`."""

from fnmatch import fnmatchcase

import click

from anysky.api.managed import JobsOverview
from anysky.api.phrases import ago, counted, duration
from anysky.api.plans import dollars
from anysky.api.records import ClusterInfo
from anysky.cli import options
from anysky.cli.display.output import note, print_json, print_table, warn
from anysky.client.calls import managed, money, reading
from anysky.errors import ClusterDoesNotExist, ClusterNotUpError, NotFoundError


@click.command()
@options.clusters_argument
@click.option("-r", "--refresh", is_flag=True, help="Ask the providers first.")
@click.option("-v", "--verbose", is_flag=True, help="Show more columns.")
@click.option("--orphans", is_flag=True, help="Search the providers for tagged machines that have no record.")
@click.option("--ip", is_flag=True, help="Print only the head's address.")
@click.option("--endpoints", is_flag=True, help="Print the addresses of the cluster's ports.")
@click.option("--endpoint", type=int, metavar="PORT", help="Print the address of one port.")
@options.stacked(options.output_option, options.all_users_option, options.unused_config_option)
@click.option(
    "--show-managed-jobs/--no-show-managed-jobs", default=True, help="Also the latest five in progress."
)
@click.option("--show-services/--no-show-services", default=True, help="Also the services.")
@click.option("--show-pools/--no-show-pools", default=True, help="Also the pools of workers.")
def status(
    names: tuple[str, ...],
    refresh: bool,
    verbose: bool,
    orphans: bool,
    ip: bool,
    endpoints: bool,
    endpoint: int | None,
    output: str,
    all_users: bool,
    show_managed_jobs: bool,
    show_services: bool,
    show_pools: bool,
) -> None:
    """Show the clusters, and the managed jobs in progress. A name may hold * and ?."""
    wants_address = [ip, endpoints, endpoint is not None].count(True)
    if wants_address > 1 or (wants_address and len(names) != 1):
        raise click.UsageError("--ip, --endpoints and --endpoint each take one cluster, and not each other.")
    if orphans:
        from anysky.cli.commands.orphans import show_orphans

        if names:
            raise click.UsageError("--orphans takes no names.")
        return show_orphans(output)
    if refresh and output == "table":
        note("Asking the providers")
    clusters = reading.status(names, refresh, all_users)
    if wants_address:
        return _print_address(_the_one_up(names[0], clusters), ip, endpoint, output)
    for name in unmatched(names, clusters):
        note(f"There is no cluster named {name}.")
    if output == "json":
        print_json(clusters)
        return None
    others = None if names else managed.overview()
    if clusters:
        _print_clusters(clusters, verbose)
    elif others:
        click.echo(
            "No clusters of your own." if others.kept_clusters else "No clusters. `anysky launch` makes one."
        )
    if others:
        _print_keepers(others, show_managed_jobs, show_services, show_pools)
    _print_spending(clusters, others)
    return None


def unmatched(names: tuple[str, ...], clusters: list[ClusterInfo]) -> list[str]:
    return [name for name in names if not any(fnmatchcase(cluster.name, name) for cluster in clusters)]


def _print_clusters(clusters: list[ClusterInfo], verbose: bool) -> None:
    headers = ["NAME", "INFRA", "RESOURCES", "STATUS", "AUTOSTOP", "COST/H", "LAUNCHED"]
    # Only where they tell clusters apart.
    whose = {"USER": "user_name", "WORKSPACE": "workspace"}
    whose = {title: field for title, field in whose.items() if len({each[field] for each in clusters}) > 1}
    whose = {"USER": "user_name", **whose} if verbose else whose
    rows = [
        [
            each.name,
            "/".join(part for part in (each.cloud, each.region, each.zone if verbose else None) if part),
            each.resources_str,
            each.status,
            _limits(each),
            dollars(cost) if (cost := each.hourly_cost + each.disk_hourly_cost) else "-",
            ago(each.launched_at),
            *([each.head_ip or "-"] if verbose else []),
            *(each[field] for field in whose.values()),
            *([each.last_use] if verbose else []),
        ]
        for each in clusters
    ]
    print_table([*headers, *["HEAD_IP"] * verbose, *whose, *["LAST_USE"] * verbose], rows)
    for each in clusters:
        if each.reason and (verbose or each.status != "STOPPED"):
            note(f"{each.name}: {each.reason}")


def _limits(cluster: ClusterInfo) -> str:
    idle = duration(cluster.autostop * 60) + " (down)" * cluster.to_down if cluster.autostop >= 0 else None
    later = cluster.down_after and f"down {duration(cluster.down_after)} after stop"
    cap = cluster.max_cost is not None and cluster.status != "STOPPED" and f"at {dollars(cluster.max_cost)}"
    return ", ".join(part for part in (idle, later, cap) if part) or "-"


def _print_keepers(overview: JobsOverview, with_jobs: bool, with_services: bool, with_pools: bool) -> None:
    if overview.tasks and with_jobs:
        _print_jobs(overview)
    if overview.services and with_services:
        _print_services()
    if overview.pools and with_pools:
        _print_pools()


def _print_jobs(overview: JobsOverview) -> None:
    from anysky.cli.display.job_table import print_jobs

    shown = len({task.job_id for task in overview.tasks})
    part = f", the latest {shown} of {overview.in_progress:,}" * (overview.in_progress > shown)
    click.echo(f"\nManaged jobs in progress{part}:")
    print_jobs(overview.tasks)


def _print_services() -> None:
    from anysky.cli.commands.service_status import print_services
    from anysky.client.calls import services

    click.echo()
    print_services(services.listing())


def _print_pools() -> None:
    from anysky.cli.commands.job_pools import print_pools
    from anysky.client.calls import pools

    click.echo()
    print_pools(pools.listing())


def _print_spending(clusters: list[ClusterInfo], others: JobsOverview | None) -> None:
    kept_cost = others.kept_hourly_cost if others else 0
    if kept_cost or any(each.hourly_cost or each.disk_hourly_cost for each in clusters):
        now = money.spending()
        kept = f", {dollars(kept_cost)} of it on managed jobs, pools and services" if kept_cost else ""
        click.echo(
            f"\nSpending {dollars(now.hourly_cost)} an hour with disks{kept};"
            f" {dollars(now.month_cost)} this month."
        )
        for text in now.warnings:
            warn(text)


def note_kept_clusters() -> None:
    """For a command on all clusters, which leaves out those that `status` does not list."""
    if count := (kept := managed.overview()).kept_clusters:
        cost = f", at {dollars(kept.kept_hourly_cost)} an hour" * bool(kept.kept_hourly_cost)
        keepers = {"jobs cancel": kept.in_progress, "jobs pool down": kept.pools, "serve down": kept.services}
        fix = " and ".join(f"`anysky {command} --all`" for command, exist in keepers.items() if exist)
        advice = f"To end that, run {fix}." if fix else "They are being given back."
        warn(f"Jobs, pools and services keep {counted(count, 'cluster')} up{cost}. {advice}")


def _the_one_up(name: str, clusters: list[ClusterInfo]) -> ClusterInfo:
    if len(clusters) != 1:
        problem = "Several clusters match" if clusters else "There is no cluster named"
        raise ClusterDoesNotExist(f"{problem} {name}.", "`anysky status` lists the clusters.")
    if clusters[0].head_ip is None:
        raise ClusterNotUpError(f"Cluster {name} is {clusters[0].status}, and has no address.")
    return clusters[0]


def _print_address(cluster: ClusterInfo, ip: bool, port: int | None, output: str) -> None:
    if not ip and (port not in cluster.endpoints if port is not None else not cluster.endpoints):
        raise NotFoundError(
            f"Cluster {cluster.name} has no open port{'' if port is None else f' {port}'}.",
            f"Launch it with --ports, or use `anysky forward {cluster.name} {port or 'PORT'}`.",
        )
    found = cluster.head_ip if ip else cluster.endpoints if port is None else cluster.endpoints[port]
    if output == "json":
        print_json(found)
    else:
        click.echo(
            "\n".join(f"{key}: {value}" for key, value in found.items()) if isinstance(found, dict) else found
        )
