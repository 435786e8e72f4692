"""`anysky workspace`."""

import os
from typing import Any

import click

from anysky.api.plans import dollars
from anysky.api.team import Credentials, CredentialsChange, WorkspaceChange, WorkspaceInfo
from anysky.cli import options
from anysky.cli.display.output import confirm, note, plain, print_json, print_table, success, warn
from anysky.client.calls import team
from anysky.client.setup import own_credentials
from anysky.client.transport import endpoint
from anysky.errors import InvalidInputError
from anysky.spec.config import workspace_settings

_changes = options.stacked(
    click.argument("name"),
    click.argument("settings", metavar="[FILE|KEY=VALUE]...", nargs=-1),
    click.option("--private/--public", default=None, help="Only its members and administrators may enter."),
    click.option(
        "--add-user", "added", multiple=True, metavar="NAME", help="Make them a member. Repeatable."
    ),
)


@click.group()
def workspace() -> None:
    """Choose and manage workspaces. Each has its own members, clouds, credentials, quota and budget."""


@workspace.command()
@click.argument("name", required=False)
@click.option("--clear", is_flag=True, help="Go back to the default.")
@options.unused_config_option
def use(name: str | None, clear: bool) -> None:
    """Make new things in this workspace, unless -w or the config names another."""
    if bool(name) == clear:
        raise click.UsageError("Give a name, or --clear.")
    team.use_workspace(name)
    success(f"You are in workspace {name}" if name else "No workspace is chosen")
    if (used := endpoint.workspace()) not in (None, name):
        warn(f"A variable or the config names {used}, which outranks this.")


@workspace.command()
@click.argument("name", required=False)
@options.stacked(options.output_option, options.unused_config_option)
def info(name: str | None, output: str) -> None:
    """Show the workspace that you are in, or the named one."""
    (print_json if output == "json" else _describe)(team.workspace(name))


@workspace.command("ls")
@options.output_option
def list_workspaces(output: str) -> None:
    """Show the workspaces that you may enter."""
    found = team.workspaces()
    if output == "json":
        return print_json(found)
    rows = [
        [
            w.name,
            _members(w),
            _use(w),
            _spent(w.hourly_cost, w.hourly_budget),
            _spent(w.month_cost, w.monthly_budget),
        ]
        for w in found
    ]
    return print_table(["NAME", "MEMBERS", "IN USE", "COST/H", "THIS MONTH"], rows)


@workspace.command()
@_changes
def create(name: str, settings: tuple[str, ...], private: bool | None, added: tuple[str, ...]) -> None:
    """Make a workspace. Settings are as in the config's `workspaces`, such as quota.gpus=16."""
    _describe(
        team.create_workspace(name, WorkspaceChange(settings=_read(settings, private), add_users=list(added)))
    )
    note(f"It has no cloud until you give it one: anysky workspace credentials {name} --from-here CLOUD")


@workspace.command("set")
@_changes
@click.option("--remove-user", "removed", multiple=True, metavar="NAME", help="Remove a member. Repeatable.")
@click.option(
    "--unset", multiple=True, metavar="KEY", help="Remove a setting, such as quota.gpus. Repeatable."
)
def change(
    name: str,
    settings: tuple[str, ...],
    private: bool | None,
    added: tuple[str, ...],
    removed: tuple[str, ...],
    unset: tuple[str, ...],
) -> None:
    """Change a workspace's settings or members."""
    wanted = WorkspaceChange(
        settings=_read(settings, private),
        unset=list(unset),
        add_users=list(added),
        remove_users=list(removed),
    )
    _describe(team.change_workspace(name, wanted))


@workspace.command()
@click.argument("name")
@click.option(
    "--from-here", "providers", multiple=True, metavar="CLOUD", help="This computer's, for that cloud."
)
@click.option("--env", "variables", multiple=True, metavar="NAME", help="This variable, with its value here.")
@click.option("--file", "files", multiple=True, metavar="~/PATH[=SOURCE]", help="A file for its home.")
@click.option("--remove", multiple=True, metavar="NAME|~/PATH", help="Take one away.")
@options.yes_option
def credentials(
    name: str,
    providers: tuple[str, ...],
    variables: tuple[str, ...],
    files: tuple[str, ...],
    remove: tuple[str, ...],
    yes: bool,
) -> None:
    """Give a workspace the credentials that its launches use. All options can be repeated."""
    given = Credentials()
    for found in map(own_credentials.of_provider, providers):
        given.variables.update(found.variables)
        given.files.update(found.files)
    for variable in variables:
        if variable not in os.environ:
            raise InvalidInputError(
                f"{variable.partition('=')[0]} is not set here.", "Export it, and give only its name."
            )
        given.variables[variable] = os.environ[variable]
    for target, _, source in (each.partition("=") for each in files):
        below = target.removeprefix(os.path.expanduser("~/")).removeprefix("~/")
        given.files[below] = own_credentials.read_file(source or target)
    if names := [*given.variables, *(f"~/{path}" for path in given.files)]:
        confirm(f"Let all who may enter {name} launch with {', '.join(names)}?", yes)
    removed = [each.removeprefix(os.path.expanduser("~/")) for each in remove]
    changed = (
        team.change_credentials(name, CredentialsChange(add=given, remove=removed))
        if names or remove
        else team.workspace(name)
    )
    success(f"Workspace {name} has {', '.join(changed.credentials) or 'no credentials'}")


@workspace.command()
@click.argument("name")
@options.yes_option
def delete(name: str, yes: bool) -> None:
    """Delete an empty workspace, with its secrets and credentials."""
    confirm(f"Delete workspace {name}?", yes)
    team.delete_workspace(name)
    success(f"Workspace {name} is deleted")


def _read(settings: tuple[str, ...], private: bool | None) -> dict[str, Any]:
    return workspace_settings(settings) | ({} if private is None else {"private": private})


def _describe(shown: WorkspaceInfo) -> None:
    clouds = (
        "any that it has credentials for" if shown.allowed_clouds is None else ", ".join(shown.allowed_clouds)
    )
    for label, text in (
        ("Workspace", shown.name + " (set in the server's config.yaml)" * shown.is_in_config_file),
        ("Members", _members(shown)),
        ("Clouds", clouds or "none"),
        ("Credentials", ", ".join(shown.credentials) or "none"),
        ("In use", _use(shown)),
        ("An hour", _spent(shown.hourly_cost, shown.hourly_budget)),
        ("This month", _spent(shown.month_cost, shown.monthly_budget)),
    ):
        click.echo(f"{label:<12} {plain(text)}")


def _members(shown: WorkspaceInfo) -> str:
    return ", ".join(shown.allowed_users) or "administrators" if shown.private else "everyone"


def _use(shown: WorkspaceInfo) -> str:
    most = {name: f" of {limit:g}" for name, limit in shown.quota.items()}
    return ", ".join(f"{name} {count:g}{most.get(name, '')}" for name, count in shown.used.items())


def _spent(amount: float, cap: float | None) -> str:
    return dollars(amount) + ("" if cap is None else f" of {dollars(cap)}")
