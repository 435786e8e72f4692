"""Starting and stopping the server on this computer, and looking after its state."""

import os
import signal
import subprocess
import sys
import time

import click
import msgspec

from anysky.api import protocol
from anysky.api.protocol import DEFAULT_PORT, Deployment
from anysky.cli import INTERRUPTED
from anysky.cli.display.output import next_steps, note, success, warn
from anysky.client.calls import reading, team
from anysky.client.transport import connection, endpoint, local_server
from anysky.errors import AnyskyError
from anysky.home import ensure_home
from anysky.whole_files import write_whole

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_FILE = click.Path(exists=True, dir_okay=False)


@click.command()
@click.option(
    "--deploy/--no-deploy", default=None, help="Serve a team from now on, to those who sign in; or no longer."
)
@click.option("--host", help="With --deploy: where to listen. Default: all addresses.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"With --deploy, the port ({DEFAULT_PORT}). Without it, also listen on this loopback port.",
)
@click.option("--tls-cert", type=_FILE, help="With --deploy: a certificate chain in PEM.")
@click.option("--tls-key", type=_FILE, help="The certificate's private key.")
@click.option("--foreground", is_flag=True, help="Run it in this terminal.")
@click.option("--enable-basic-auth", is_flag=True, hidden=True)
def start(
    deploy: bool | None,
    host: str | None,
    port: int | None,
    tls_cert: str | None,
    tls_key: str | None,
    foreground: bool,
    enable_basic_auth: bool,
) -> None:
    """Start the server. Started this way, it stays until it is stopped."""
    is_for_team = bool(deploy or enable_basic_auth or tls_cert or host not in (None, *_LOOPBACK))
    if bool(tls_cert) != bool(tls_key) or (is_for_team and deploy is False):
        raise click.UsageError(
            "--tls-cert and --tls-key go together, and only with --deploy, as does --host."
        )
    with endpoint.talking_to(None):
        if local_server.is_running():
            if port is not None or foreground or is_for_team or deploy is False:
                raise AnyskyError("The server is running already.", "Run `anysky api stop` first.")
            return note(f"The server is running already (pid {reading.server_info().pid}).")
        file = ensure_home() / protocol.DEPLOYMENT
        before = file.read_bytes() if file.exists() else None
        if is_for_team:
            tls = [os.path.abspath(each) if each else None for each in (tls_cert, tls_key)]
            write_whole(
                file,
                msgspec.json.encode(
                    Deployment(host or "0.0.0.0", DEFAULT_PORT if port is None else port, *tls)
                ),
            )
        elif deploy is False:
            file.unlink(missing_ok=True)
        flags = ["--stay", *([] if port is None or is_for_team else ["--port", str(port)])]
        try:
            server = _in_foreground(flags) if foreground else None
            local_server.start(*flags)
        except AnyskyError:
            file.unlink(missing_ok=True) if before is None else write_whole(file, before)
            raise
        _announce()
    return sys.exit(server.wait()) if server else None


def _in_foreground(flags: list[str]) -> "subprocess.Popen[bytes]":
    server = subprocess.Popen(local_server.command(*flags), env=local_server.environment())
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: server.terminate())
    while not local_server.is_running():
        if server.poll() in (INTERRUPTED, -signal.SIGINT, -signal.SIGTERM):
            sys.exit(INTERRUPTED)
        if server.returncode is not None:
            raise AnyskyError("The server could not start.")
        time.sleep(0.05)
    return server


def _announce() -> None:
    url, deployment = reading.server_info().url, protocol.read_deployment(ensure_home())
    success(f"The {'' if deployment is None else 'team '}server is running at {url}")
    if deployment and deployment.host not in _LOOPBACK and not deployment.tls_cert:
        warn("It has no TLS. Give it --tls-cert and --tls-key, or put it behind a proxy that has.")
    if deployment and (first := team.first_token()):
        note(f"This token signs in as `{first.user_name}` for 30 days. It is not shown again.")
        click.echo(first.token)
        next_steps(
            [
                ("anysky api login -e URL --token -", "sign in from another computer"),
                ("anysky workspace credentials default --from-here aws", "give the team a cloud"),
                ("anysky users add NAME --password", "let someone in"),
            ]
        )


@click.command()
def stop() -> None:
    """Stop the server on this computer. Clusters, jobs and autostop go on without it."""
    if connection.stop_server_for_good():
        success("The server is stopped")
    else:
        note("No server is running on this computer." if endpoint.remote() else "No server is running.")


@click.command()
@click.option("--remove", is_flag=True, help="Remove the service instead.")
def install(remove: bool) -> None:
    """Have systemd or launchd keep this computer's server running, from each login on."""
    from anysky.client.setup import user_service

    if remove:
        return (
            success("The service is removed")
            if user_service.uninstall()
            else note("There is no such service.")
        )
    connection.stop_server()
    success(f"The server is a service now: {user_service.install()}")
    if sys.platform == "linux":
        next_steps([("loginctl enable-linger", "keep it running while you are logged out")])
    return None


@click.command()
@click.argument("file", type=click.Path(dir_okay=False))
def backup(file: str) -> None:
    """Write this computer's server's database, key, logs and uploads to a new file. It may be running."""
    _do_chore("backup", os.path.abspath(file))


@click.command()
@click.argument("file", type=_FILE)
def restore(file: str) -> None:
    """Fill an empty state folder, or the config's empty `db`, from a backup."""
    _do_chore("restore", os.path.abspath(file))


@click.command()
def move() -> None:
    """Move the state from this computer's folder to the config's `db` and `api_server.bucket`."""
    connection.stop_server_for_good()
    _do_chore("move")


@click.command()
def gateway() -> None:
    """Run a gateway for the services of the config's `db`, in this terminal."""
    _do_chore("gateway")


def _do_chore(*words: str) -> None:
    command, environment = (
        local_server.command("--chore", *words),
        {**os.environ, "ANYSKY_HOME": str(ensure_home())},
    )
    if os.name == "posix":
        os.execve(command[0], command, environment)
    sys.exit(subprocess.call(command, env=environment))


COMMANDS = (start, stop, install, backup, restore, move, gateway)
