"""`anysky api login` and `logout`."""

import ipaddress
import sys

import click
from msgspec.structs import replace

from anysky.api.team import PasswordLogin
from anysky.cli import options
from anysky.cli.display.output import note, read_secret, success, warn
from anysky.client.calls import signing_in
from anysky.client.transport import endpoint
from anysky.client.transport.endpoint import Remote
from anysky.errors import AnyskyError


@click.command()
@click.option("-e", "--endpoint", "url", metavar="URL", help="The server. Default: the last one.")
@click.option(
    "-t",
    "--token",
    "--service-account-token",
    "token",
    help="A token. With -, it is asked for, or read from input.",
)
@click.option("-u", "--user", help="Sign in with this name and its password.")
@click.option("--relogin", is_flag=True, help="Even if you are signed in.")
@click.option("--no-browser", is_flag=True, help="Sign in with a browser on another computer.")
@click.option("--ca-file", metavar="FILE", help="Trust this authority's certificates, and no other's.")
@click.option("--pin", metavar="FILE", help="Trust this very certificate, whatever its name.")
@options.unused_config_option
def login(
    url: str | None,
    token: str | None,
    user: str | None,
    relogin: bool,
    no_browser: bool,
    ca_file: str | None,
    pin: str | None,
) -> None:
    """Sign in to a team's server. From then on, commands go there."""
    if (token and user) or (ca_file and pin):
        raise click.UsageError("Give --token or --user, and --ca-file or --pin, not both.")
    remote, password = signing_in.target(url, ca_file or pin)
    remote = replace(remote, is_pinned=True) if pin else remote
    if remote.parts.scheme == "http" and not _is_loopback(remote):
        warn(f"{remote.url} has no TLS, so whoever can see the network can read your token.")
    if token is not None:
        token = read_secret("Token") if token == "-" else token
    elif password or user:
        token = signing_in.with_password(
            remote, password or PasswordLogin(user or "", read_secret("Password"))
        )
    else:
        token = remote.token if not relogin and signing_in.is_signed_in(remote) else _ask(remote, no_browser)
    identity = signing_in.keep(remote, token or "")
    workspace = endpoint.workspace() or identity.workspace
    success(f"Signed in to {remote.url} as {identity.user_name} ({identity.role}), in workspace {workspace}")
    if (used := endpoint.remote()) and used.url != remote.url:
        warn(f"A variable names {used.url}, and commands go there until you unset it.")


def _ask(remote: Remote, no_browser: bool) -> str:
    if signing_in.has_browser_sign_in(remote):
        return signing_in.in_browser(remote, note, (lambda: read_secret("Code")) if no_browser else None)
    if not sys.stdin.isatty():
        raise AnyskyError(
            "There is no terminal to ask who you are.",
            "Add --user NAME or --token -, and pipe in the secret.",
        )
    return signing_in.with_password(
        remote, PasswordLogin(click.prompt("Name", err=True), read_secret("Password"))
    )


def _is_loopback(remote: Remote) -> bool:
    try:
        return ipaddress.ip_address(remote.parts.hostname or "").is_loopback
    except ValueError:
        return remote.parts.hostname == "localhost"


@click.command()
def logout() -> None:
    """Sign out. Commands go to the server on this computer again."""
    left, is_told = signing_in.sign_out()
    if left is None:
        note("You are not signed in.")
    else:
        success(f"Signed out of {left.url}")
    if left and not is_told:
        warn("The server could not be told, so the token works until it expires or is revoked.")
    if other := endpoint.remote():
        note(f"A variable or the config names {other.url}, so commands still go there.")
