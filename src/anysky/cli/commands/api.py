"""`anysky api`: the server, and the requests that it has stored."""

import click

from anysky.api.phrases import ago, counted
from anysky.cli import options
from anysky.cli.commands import deploy, login, server_life
from anysky.cli.commands.events import print_events
from anysky.cli.display.output import confirm, note, print_json, print_table, success
from anysky.client.calls import reading, team
from anysky.client.transport import endpoint, local_server
from anysky.errors import NotSupportedError
from anysky.version import __version__


@click.group()
def api() -> None:
    """Manage the server, which any command starts when it is needed, and its requests."""


for _command in (login.login, login.logout, deploy.deploy, *server_life.COMMANDS):
    api.add_command(_command)


@api.command()
@options.stacked(options.output_option, options.unused_config_option)
def info(output: str) -> None:
    """Show the server's address and version."""
    server, identity = reading.server_info(), team.identity()
    if output == "json":
        print_json({"client": {"version": __version__}, "server": server, "user": identity})
    else:
        click.echo(f"Client {__version__}\nServer {server.version}, pid {server.pid}, at {server.url}")
        click.echo(f"User {identity.user_name} ({identity.role}), in workspace {identity.workspace}")


@api.command()
@click.argument("prefixes", metavar="[ID]...", nargs=-1)
@click.option("-a", "--all-status", is_flag=True, help="Finished requests too.")
@click.option("-l", "--limit", default="50", metavar="N|all", help="How many at most. The default is 50.")
@click.option("-c", "--cluster", help="Only this cluster's.")
@click.option("-v", "--verbose", is_flag=True, help="Show whole ids, and errors.")
@options.stacked(options.output_option, options.unused_config_option)
def status(
    prefixes: tuple[str, ...], all_status: bool, limit: str, cluster: str | None, verbose: bool, output: str
) -> None:
    """Show the requests that are under way."""
    if not (limit.isdecimal() and len(limit) < 9) and limit.lower() not in ("all", "none"):
        raise click.BadParameter("give a number, or `all`.", param_hint="--limit")
    most = int(limit) if limit.isdecimal() else None
    found = reading.requests(prefixes, all_status or bool(prefixes), cluster, most)
    if output == "json":
        return print_json(found)
    if not found:
        return click.echo("No requests." if all_status or prefixes else "No request is under way.")
    rows = [
        [
            each.request_id[: None if verbose else 8],
            each.name,
            each.cluster_name,
            ago(each.created_at),
            each.status,
        ]
        + ([each.error.message if each.error else ""] if verbose else [])
        for each in found
    ]
    return print_table(["ID", "NAME", "CLUSTER", "CREATED", "STATUS"] + (["ERROR"] if verbose else []), rows)


@api.command()
@click.argument("request_id", metavar="[ID]", required=False)
@click.option("--server-logs", is_flag=True, help="Print the server's own log instead.")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Start with the last N lines.")
@click.option("--follow/--no-follow", default=True, help="Keep printing. This is the default.")
@options.left_out_option("-l", "--log-path")
@options.unused_config_option
def logs(request_id: str | None, server_logs: bool, tail: int | None, follow: bool) -> None:
    """Print what has happened for a request, by default the latest. Exits with 1 if it failed."""
    if server_logs and endpoint.remote():
        raise NotSupportedError(
            "A team server's log is on its own machine.", "An administrator's `anysky debug-dump` has it."
        )
    if server_logs:
        for line in local_server.log_lines(follow, tail):
            click.echo(line, nl=False)
        return
    request = reading.follow_request(
        request_id or reading.latest_request(), lambda event: print_events([event]), follow, tail
    )
    if request.job_id is not None and request.name != "cancel":
        note(f"Its job's log: anysky logs {request.cluster_name} {request.job_id}")


@api.command()
@click.argument("prefixes", metavar="[ID]...", nargs=-1)
@click.option(
    "-a", "--all", "everything", is_flag=True, help="Every launch, exec and start that is under way."
)
@options.stacked(options.all_users_option, options.yes_option, options.unused_config_option)
def cancel(prefixes: tuple[str, ...], everything: bool, all_users: bool, yes: bool) -> None:
    """Cancel requests. A cancelled launch gives back the machines that it asked for."""
    if bool(prefixes) == (everything or all_users):
        raise click.UsageError("Give request ids, or --all.")
    chosen = list(prefixes) or reading.cancellable_requests(all_users)
    if not chosen:
        note("No request is under way.")
    elif not prefixes:
        confirm(f"Cancel {counted(len(chosen), 'request')}?", yes)
    for request in map(reading.cancel_request, chosen):
        if request.status == "CANCELLED":
            success(f"The {request.name} of {request.cluster_name} is cancelled")
        else:
            job = f" Its job: anysky cancel {request.cluster_name} {request.job_id}" if request.job_id else ""
            note(f"The {request.name} of {request.cluster_name} had already ended: {request.status}.{job}")
