"""`anysky serve status` and `logs`."""

import ipaddress
import sys
from collections.abc import Iterator
from typing import Any

import click

from anysky.api import phrases
from anysky.api.plans import dollars
from anysky.api.services import ReplicaStatus, ServiceInfo
from anysky.cli import options
from anysky.cli.display import output
from anysky.client.calls import services
from anysky.errors import AnyskyError


@click.command()
@click.argument("names", metavar="[SERVICE]...", nargs=-1)
@click.option("-v", "--verbose", is_flag=True, help="Also the load, and each replica's cluster and port.")
@click.option("--endpoint", is_flag=True, help="Print only one service's endpoint.")
@options.stacked(options.output_option, options.unused_config_option)
def status(names: tuple[str, ...], verbose: bool, endpoint: bool, **flags: Any) -> None:
    """Show the services and their replicas."""
    found = services.listing(names)
    if endpoint:
        if len(found) != 1:
            raise click.UsageError(f"--endpoint takes one service, and there are {len(found)}.")
        if found[0].endpoint is None:
            raise AnyskyError(f"Service {found[0].name} has no endpoint yet.", found[0].reason)
        (output.print_json if flags["output"] == "json" else click.echo)(found[0].endpoint)
    elif flags["output"] == "json":
        output.print_json(found)
    elif not found:
        click.echo("No services. `anysky serve up` starts one.")
    else:
        print_services(found, verbose)
        _print_replicas(found, verbose)


def reach(info: ServiceInfo) -> str:
    address = ipaddress.ip_address(info.listens_on)
    return "" if address.is_loopback else " (all addresses)" if address.is_unspecified else " (not loopback)"


def print_services(found: list[ServiceInfo], verbose: bool = False) -> None:
    rows = [
        [
            *(each.name, each.version, each.status),
            f"{[one.status for one in each.replicas].count(ReplicaStatus.READY)}/{each.target_num_replicas}",
            f"{each.endpoint}{reach(each)}" if each.endpoint else "-",
            dollars(each.hourly_cost) if each.hourly_cost else "-",
            phrases.ago(each.created_at),
            *(_load(each) if verbose else []),
        ]
        for each in found
    ]
    headers = ["SERVICE", "VERSION", "STATUS", "REPLICAS", "ENDPOINT", "COST/H", "CREATED"]
    output.print_table(headers + ["RANGE", "POLICY", "REQUESTS/S", "P50", "P99"] * verbose, rows)
    for each in found:
        if each.reason:
            output.note(f"{each.name}: {each.reason}")


def _load(info: ServiceInfo) -> list[str]:
    latencies = (
        "-" if each is None else f"{each * 1000:.0f} ms" for each in (info.latency_p50, info.latency_p99)
    )
    size = f"{info.min_replicas}-{info.max_replicas}"
    return [size, info.load_balancing_policy, f"{info.requests_per_second:.1f}", *latencies]


def _print_replicas(found: list[ServiceInfo], verbose: bool) -> None:
    rows = [
        [
            *(each.name, replica.replica_id, replica.version, replica.infra or "-", replica.resources_str),
            *(replica.status, phrases.ago(replica.launched_at)),
            *([replica.cluster_name, replica.port or "-", replica.in_flight] if verbose else []),
            (replica.reason or "").partition("\n")[0],
        ]
        for each in found
        for replica in each.replicas
    ]
    if rows:
        click.echo()
        headers = ["SERVICE", "REPLICA", "VERSION", "INFRA", "RESOURCES", "STATUS", "LAUNCHED"]
        output.print_table([*headers, *["CLUSTER", "PORT", "IN_FLIGHT"] * verbose, "DETAILS"], rows)


@click.command()
@click.argument("name", metavar="SERVICE")
@click.argument("replica_ids", metavar="[REPLICA]...", nargs=-1, type=click.IntRange(1, 2**31 - 1))
@click.option("--follow/--no-follow", default=True, help="Keep printing. This is the default.")
@click.option("--controller", is_flag=True, help="The service's history: what was decided, and why.")
@click.option("--load-balancer", is_flag=True, help="The gateway's log.")
@click.option(
    "-s", "--sync-down", is_flag=True, help="Save the logs below ~/sky_logs. By default, all of them."
)
@click.option("--tail", type=click.IntRange(-1), default=0, metavar="N", help="Start with the last N lines.")
@options.unused_config_option
def logs(
    name: str,
    replica_ids: tuple[int, ...],
    follow: bool,
    controller: bool,
    load_balancer: bool,
    sync_down: bool,
    tail: int,
) -> None:
    """Print the log of a replica, of the service itself or of its gateway."""
    replicas = [services.replica(name, each) for each in replica_ids]
    if not (replicas or controller or load_balancer):
        known = services.named(name).replicas
        replicas, controller, load_balancer = (known, True, True) if sync_down else (known[:2], False, False)
    follow, tail = follow and not sync_down, max(tail, 0)
    chosen: dict[str, Iterator[bytes]] = {
        **{f"replica-{each.replica_id}": services.replica_log(each, follow, tail) for each in replicas},
        **({"controller": services.history_log(name, follow, tail)} if controller else {}),
        **({"load_balancer": services.gateway_log(name, follow, tail)} if load_balancer else {}),
    }
    if sync_down:
        click.echo(services.save_logs(name, chosen))
        return
    if len(chosen) != 1:
        raise click.UsageError(
            "Name one replica, --controller or --load-balancer. --sync-down saves several."
        )
    for data in chosen.popitem()[1]:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
