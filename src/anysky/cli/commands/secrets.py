"""`anysky secrets`: what tasks name in `managed_secrets`."""

import click

from anysky.api.phrases import ago
from anysky.cli import options
from anysky.cli.display.output import confirm, print_json, print_table, read_secret, success
from anysky.client.calls import team
from anysky.errors import InvalidInputError

_shared_option = click.option(
    "--shared", is_flag=True, help="Everyone's in the workspace. For administrators."
)


@click.group()
def secrets() -> None:
    """Keep secrets on the server, for tasks to name. Their values cannot be read back."""


@secrets.command("set")
@click.argument("name")
@click.option(
    "--from-file",
    "file",
    metavar="FILE",
    help="Store this file's content, instead of asking or reading the input.",
)
@options.stacked(_shared_option, options.workspace_option)
def set_secret(name: str, file: str | None, shared: bool) -> None:
    """Store a secret, or replace it."""
    from anysky.client.setup.own_credentials import read_file

    if "=" in name:
        raise click.UsageError(
            "Give only the name, since others can see a command's arguments. The value is asked for."
        )
    try:
        value = read_file(file).decode() if file else read_secret("Value", to_the_end=True)
    except UnicodeDecodeError:
        raise InvalidInputError(f"{file or 'The input'} is not UTF-8.", "Encode it in base64.") from None
    stored = team.set_secret(name, value, shared)
    success(f"{name} is stored, for {'everyone' if shared else 'you'} in workspace {stored.workspace}")


@secrets.command("ls")
@options.stacked(options.output_option, options.workspace_option)
def list_secrets(output: str) -> None:
    """Show the names of the secrets that your tasks can have."""
    found = team.secrets()
    if output == "json":
        return print_json(found)
    rows = [
        [each.name, "everyone" if each.is_shared else "you", each.user_name, ago(each.updated_at)]
        for each in found
    ]
    if not rows:
        return click.echo("No secrets. `anysky secrets set NAME` stores one.")
    return print_table(["NAME", "FOR", "SET BY", "SET"], rows)


@secrets.command()
@click.argument("name")
@options.stacked(_shared_option, options.yes_option, options.workspace_option)
def delete(name: str, shared: bool, yes: bool) -> None:
    """Delete a secret. Tasks that were submitted with it keep it."""
    confirm(f"Delete the secret {name}?", yes)
    team.delete_secret(name, shared)
    success(f"{name} is deleted")
