"""`anysky users`, `tokens` and `audit`."""

import datetime
import time

import click

from anysky.api.phrases import ago, duration
from anysky.api.team import NewToken, NewUser, Role, UserChange
from anysky.cli import options
from anysky.cli.display.output import confirm, note, print_json, print_table, read_secret, success
from anysky.client.calls import team
from anysky.spec.units import parse_duration

_ROLE = click.Choice(["admin", "user", "viewer"], case_sensitive=False)
_password_option = click.option(
    "--password", "has_password", is_flag=True, help="Ask for one, or read it from input."
)


@click.group()
def users() -> None:
    """Manage who may use a team's server."""


@users.command("ls")
@options.output_option
def list_users(output: str) -> None:
    """Show the users and service accounts."""
    found = team.users()
    if output == "json":
        return print_json(found)
    if not found:
        return click.echo("No users. `anysky api start --deploy` makes the first.")
    kinds = (
        "service account" if u.is_service_account else "password" if u.has_password else "-" for u in found
    )
    rows = [
        [u.name, "disabled" if u.is_disabled else u.role, kind, ago(u.created_at)]
        for u, kind in zip(found, kinds, strict=True)
    ]
    return print_table(["NAME", "ROLE", "SIGN-IN", "ADDED"], rows)


@users.command()
@click.argument("name")
@click.option("--role", type=_ROLE, default="user", show_default=True, help="What they may do.")
@click.option("--service-account", is_flag=True, help="For a program: it signs in only with tokens.")
@_password_option
def add(name: str, role: Role, service_account: bool, has_password: bool) -> None:
    """Let someone in. For single sign-on, NAME is their e-mail address."""
    password = read_secret("Their password", twice=True) if has_password else None
    user = team.add_user(NewUser(name=name, role=role, password=password, is_service_account=service_account))
    success(f"{user.name} is added, as {user.role}")
    if not has_password:
        note(f"`anysky tokens create --user {user.name}` makes them a token.")


@users.command("set")
@click.argument("name")
@click.option("--role", type=_ROLE, help="What they may do.")
@click.option(
    "--disable/--enable", default=None, help="Disabling revokes their tokens. Their clusters run on."
)
@_password_option
def change(name: str, role: Role | None, disable: bool | None, has_password: bool) -> None:
    """Change a user's role or password, or shut them out."""
    if role is None and disable is None and not has_password:
        raise click.UsageError("Give --role, --password, --disable or --enable.")
    password = read_secret("Their new password", twice=True) if has_password else None
    user = team.change_user(name, UserChange(role=role, password=password, is_disabled=disable))
    success(f"{user.name} is {'disabled' if user.is_disabled else user.role}")


@users.command()
def passwd() -> None:
    """Change your own password. Your other tokens are revoked."""
    team.change_password(read_secret("Your password"), read_secret("The new one", twice=True))
    success("Your password is changed")


@click.group()
def tokens() -> None:
    """Make, list and revoke tokens for a team's server."""


@tokens.command("ls")
@options.output_option
def list_tokens(output: str) -> None:
    """Show your tokens. An administrator sees everyone's."""
    found = team.tokens()
    if output == "json":
        return print_json(found)
    rows = [
        [
            t.id,
            t.user_name,
            t.purpose or "-",
            f"in {duration(t.expires_at - time.time())}",
            ago(t.last_used_at),
        ]
        for t in found
    ]
    return (
        print_table(["ID", "USER", "PURPOSE", "EXPIRES", "LAST USED"], rows)
        if rows
        else click.echo("No tokens.")
    )


@tokens.command()
@click.argument("purpose", default="")
@click.option("--user", help="For this user or service account. Default: you.")
@click.option(
    "--expires", default="90d", show_default=True, metavar="TIME", help="How long it works, such as 12h."
)
@options.output_option
def create(purpose: str, user: str | None, expires: str, output: str) -> None:
    """Print a new token. It is not shown again."""
    days = parse_duration(expires) / 86400
    if not 0 < days <= 3660:
        raise click.BadParameter("give a time of up to 3660d.", param_hint="--expires")
    issued = team.create_token(NewToken(user=user, purpose=purpose, days=days))
    if output == "json":
        return print_json(issued)
    note(f"Token {issued.id} of {issued.user_name}, for {duration(days * 86400)}. It is not shown again.")
    return click.echo(issued.token)


@tokens.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@options.yes_option
def revoke(ids: tuple[str, ...], yes: bool) -> None:
    """Revoke tokens, by the ids that `tokens ls` shows."""
    confirm(f"Revoke {', '.join(each[:12] for each in ids)}?", yes)
    for each in ids:
        team.revoke_token(each[:12])
        success(f"Token {each} is revoked")


@click.command()
@click.option("--user", help="Only this user's.")
@click.option("--since", metavar="TIME", help="Only entries this recent, such as 7d.")
@click.option(
    "-l",
    "--limit",
    type=click.IntRange(0, 2**31 - 1),
    default=100,
    show_default=True,
    help="Show the last N entries, or with 0 all.",
    metavar="N",
)
@options.output_option
def audit(user: str | None, since: str | None, limit: int, output: str) -> None:
    """Show who has changed, entered or been denied what, oldest first."""
    found = team.audit(user, max(0, time.time() - parse_duration(since)) if since else None, limit)
    if output == "json":
        return print_json(found)
    rows = [
        [
            f"{datetime.datetime.fromtimestamp(e.time):%Y-%m-%d %H:%M:%S}",
            e.user_name,
            e.workspace or "-",
            e.action,
            e.target or "-",
            e.outcome,
            e.address,
        ]
        for e in found
    ]
    headers = ["TIME", "USER", "WORKSPACE", "ACTION", "TARGET", "OUTCOME", "FROM"]
    return print_table(headers, rows) if rows else click.echo("Nothing is on record.")
