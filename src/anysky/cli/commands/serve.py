"""`anysky serve`: starting services, changing them and taking them down."""

import ipaddress
from typing import Any

import click

from anysky.api.services import ServiceInfo, UpdateMode
from anysky.cli import options
from anysky.cli.commands import service_status
from anysky.cli.display import output
from anysky.cli.display.progress import Progress
from anysky.cli.task_options import nameless_task_options, task_from_command_line
from anysky.client.calls import services
from anysky.client.transport import endpoint
from anysky.spec.names import check_cluster_name

_mode_option = click.option(
    "--mode",
    type=click.Choice(["rolling", "blue_green"], case_sensitive=False),
    default="rolling",
    help="Replace replicas a few at a time (the default), or switch once all the new ones are ready.",
)
_entry_argument = click.argument("entry", metavar="YAML", nargs=-1, required=True, type=click.Path())


def _address(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    try:
        return str(ipaddress.ip_address(services.LOOPBACK if value.lower() == "localhost" else value))
    except ValueError:
        raise click.BadParameter("Give an address of the server, or 0.0.0.0 for all of them.") from None


@click.group(commands=[service_status.status, service_status.logs])
def serve() -> None:
    """Keep replicas of a server running, behind one endpoint."""


@serve.command()
@_entry_argument
@click.option("-n", "--service-name", metavar="NAME", help="The service's name. Default: a new one.")
@click.option(
    "--host",
    default=services.LOOPBACK,
    metavar="ADDRESS",
    callback=_address,
    help="Where the endpoint listens. Default: loopback, for this computer alone.",
)
@click.option(
    "--port", type=click.IntRange(1, 65535), help="The endpoint's port. Default: the first free from 30001."
)
@nameless_task_options
@options.stacked(options.yes_option, options.async_option, options.config_option)
def up(entry: tuple[str, ...], service_name: str | None, host: str, port: int | None, **flags: Any) -> None:
    """Start a service. Its endpoint holds requests until a replica is ready."""
    task = task_from_command_line(entry, flags)
    name = service_name or services.new_name()
    check_cluster_name(name)
    version = _shown(services.Version(task, flags["config_flags"]))
    if endpoint.remote() is not None:
        _warn_of_exposure("0.0.0.0", version)
    else:
        output.note("The endpoint is down while this computer sleeps, and its replicas go on billing.")
    if not ipaddress.ip_address(host).is_loopback:
        _warn_of_exposure(host, version)
    output.confirm(f"Start service {name}?", flags["yes"])
    with Progress() as uploading:
        started = version.up(name, host, port, uploading.step)
    output.success(f"Service {name} listens at {started.endpoint}{service_status.reach(started)}")
    output.next_steps(
        [
            (
                f"curl {started.endpoint}{version.spec.readiness_probe.path}",
                "call it; this waits for a replica",
            ),
            (f"anysky serve status {name}", "see its replicas"),
            (f"anysky serve logs {name} 1", "follow the first one's log"),
            (f"anysky serve down {name}", "delete it"),
        ]
    )


@serve.command()
@click.argument("service")
@_entry_argument
@_mode_option
@nameless_task_options
@options.stacked(options.yes_option, options.async_option, options.config_option)
def update(service: str, entry: tuple[str, ...], mode: UpdateMode, **flags: Any) -> None:
    """Give a service a new version. The old replicas serve until the new ones are ready."""
    task, before = task_from_command_line(entry, flags), services.named(service)
    version = _shown(services.Version(task, flags["config_flags"]))
    if not ipaddress.ip_address(before.listens_on).is_loopback:
        _warn_of_exposure(before.listens_on, version)
    output.confirm(f"Update service {service}?", flags["yes"])
    with Progress() as uploading:
        updated = version.update(service, mode, uploading.step)
    _announce(updated)


@serve.command()
@click.argument("service")
@click.option(
    "--to",
    "number",
    type=click.IntRange(1),
    metavar="VERSION",
    help="The version to go back to. Default: the last that has served.",
)
@_mode_option
@options.stacked(options.yes_option, options.async_option, options.unused_config_option)
def rollback(service: str, number: int | None, mode: UpdateMode, yes: bool, is_async: bool) -> None:
    """Go back to an earlier version of a service, with its policy and its keys."""
    services.named(service)
    output.confirm(f"Roll service {service} back{f' to version {number}' if number else ''}?", yes)
    _announce(services.roll_back(service, number, mode))


@serve.command()
@click.argument("names", metavar="[SERVICE]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="All services.")
@click.option("-p", "--purge", is_flag=True, help="Forget replicas that cannot be confirmed gone.")
@click.option("--replica-id", type=click.IntRange(1, 2**31 - 1), help="Drain and replace only this replica.")
@options.stacked(options.yes_option, options.async_option, options.unused_config_option)
def down(
    names: tuple[str, ...], everything: bool, purge: bool, replica_id: int | None, yes: bool, is_async: bool
) -> None:
    """Delete services, with their replicas."""
    if bool(names) == everything:
        raise click.UsageError("Name the services, or use --all.")
    if replica_id is not None:
        if len(names) != 1:
            raise click.UsageError("--replica-id takes one service.")
        return _take_down_replica(names[0], replica_id, purge, yes)
    chosen = [each.name for each in services.listing(names)]
    if not chosen:
        return output.note("There is no such service.")
    output.confirm(f"Delete the service {', '.join(chosen)}?", yes)
    for name in chosen:
        services.down(name, purge)
    for name in () if is_async else chosen:
        with Progress() as progress:
            services.await_gone(name, lambda info: progress.step(_awaited(info)))
        output.success(f"Service {name} is down")
    return None


def _awaited(info: ServiceInfo) -> str:
    return f"Taking down {info.name}" + (f": {info.reason}" if info.reason else "")


def _take_down_replica(name: str, replica_id: int, purge: bool, yes: bool) -> None:
    services.replica(name, replica_id)
    output.confirm(f"Take down replica {replica_id} of {name}?", yes)
    services.down(name, purge, replica_id)
    output.success(f"Replica {replica_id} takes no more requests. It is replaced if {name} needs it")


def _shown(version: services.Version) -> services.Version:
    from anysky.cli.display.plan_table import print_plan

    print_plan(version.plan, err=True)
    for text in version.notes:
        output.note(text)
    return version


def _warn_of_exposure(host: str, version: services.Version) -> None:
    where = "all of the server's addresses" if ipaddress.ip_address(host).is_unspecified else host
    who = (
        "with an API key"
        if version.spec.api_keys
        else "who can reach it, with no key (see `service.api_keys`)"
    )
    output.warn(
        f"The endpoint listens on {where}, for anyone {who}{'' if version.spec.tls else ', unencrypted'}."
    )


def _announce(info: ServiceInfo) -> None:
    is_kept = info.active_versions == [info.version]
    output.success(f"Service {info.name} has version {info.version}" + "; no replica is restarted" * is_kept)
    output.next_steps(
        [
            (f"anysky serve status {info.name}", "see its replicas"),
            (f"anysky serve rollback {info.name}", "undo this"),
        ]
    )
