"""`anysky shell`, `cp` and `forward`, and the proxy behind `ssh CLUSTER`."""

import contextlib
import os
import re
import socket
import sys
import threading

import click
from websockets.exceptions import ConnectionClosed

from anysky.api.calls import SessionOrder
from anysky.cli import options
from anysky.cli.display import output, terminal
from anysky.cli.display.progress import Progress
from anysky.client.calls import sessions
from anysky.errors import AnyskyError

_node_argument = click.argument("node", metavar="CLUSTER", shell_complete=options.complete_cluster)
_ON_NODE = re.compile(r"([A-Za-z][A-Za-z0-9._-]*):(.*)", re.DOTALL)


@click.command(context_settings={"allow_interspersed_args": False})
@_node_argument
@click.argument("words", metavar="[COMMAND]...", nargs=-1)
@click.option("-t", "--tty", is_flag=True, help="Give the command a terminal.")
def shell(node: str, words: tuple[str, ...], tty: bool) -> None:
    """Open a shell on CLUSTER's head, or on CLUSTER-worker1 and so on. With a command, run only that.

    It starts in the node's home, sees what tasks see, and exits with the shell's own code.
    """
    command = " ".join(words[words[:1] == ("--",) :]) or None
    size = terminal.describe() if tty or (command is None and sys.stdin.isatty()) else None
    with sessions.Session(node, SessionOrder(command=command, terminal=size)) as session:
        with terminal.raw(session.websocket) if size else contextlib.nullcontext():
            sessions.feed(session.websocket, lambda: os.read(0, sessions.CHUNK_BYTES))
            for data in session.output(lambda errors: _write(2, errors)):
                _write(1, data)
        sys.exit(session.exit_code)


@click.command()
@click.argument("source", type=click.Path())
@click.argument("destination", type=click.Path())
@click.option("-r", "--recursive", is_flag=True, hidden=True, expose_value=False)
def cp(source: str, destination: str) -> None:
    """Copy a file or folder to or from a node, as `cp -a` would. Write the node's side as CLUSTER:PATH.

    A relative path there starts in the node's home, as in `anysky cp dev:sky_workdir/results .`
    """
    origin, target = _on_node(source), _on_node(destination)
    with Progress() as progress:
        if origin and not target:
            progress.step(f"Copying from {origin[0]}")
            sessions.copy_from(*origin, os.path.expanduser(destination))
        elif target and not origin:
            progress.step(f"Copying to {target[0]}")
            sessions.copy_to(target[0], os.path.expanduser(source), target[1])
        else:
            raise click.UsageError(
                "Write exactly one side as CLUSTER:PATH. Start a local path that has a colon with ./"
            )
    output.success(f"Copied {source} to {destination}")


def _on_node(text: str) -> tuple[str, str] | None:
    found = _ON_NODE.fullmatch(text)
    return (found[1], found[2] or ".") if found and not os.path.splitdrive(text)[0] else None


@click.command()
@_node_argument
@click.argument("ports", metavar="[LOCAL:]PORT...", nargs=-1, required=True)
def forward(node: str, ports: tuple[str, ...]) -> None:
    """Make ports of a node reachable at 127.0.0.1, until Ctrl-C. A LOCAL of 0 takes any free port."""
    pairs = [_port_pair(text) for text in ports]
    with sessions.Session(node, SessionOrder(command="true")) as check:
        list(check.output(len))
    for listener, port in [(_listen(local, port, explicit), port) for local, port, explicit in pairs]:
        click.echo(f"Forwarding 127.0.0.1:{listener.getsockname()[1]} to port {port} of {node}")
        threading.Thread(target=_accept_forever, args=(listener, node, port), daemon=True).start()
    while True:
        threading.Event().wait(1)  # with no timeout, Windows would not see Ctrl-C


def _port_pair(text: str) -> tuple[int, int, bool]:
    found = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)
    if not found or not 0 < int(found[2]) <= 65535 or int(found[1] or 0) > 65535:
        raise click.UsageError(
            f"{text!r} is not a port. Write 8080, or 9000:8080 to use 9000 on this computer."
        )
    return int(found[1] or found[2]), int(found[2]), found[1] is not None


def _listen(local: int, port: int, is_explicit: bool) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", local))
    except OSError as error:
        problem = f"Cannot listen on port {local} of this computer: {os.strerror(error.errno or 0)}."
        if is_explicit:
            raise AnyskyError(problem, f"Choose another, or write 0:{port} for any free one.") from error
        output.note(f"{problem} Using another.")
        return socket.create_server(("127.0.0.1", 0))


def _accept_forever(listener: socket.socket, node: str, port: int) -> None:
    def carry(connection: socket.socket) -> None:
        try:
            sessions.tunnel(node, port, connection)
        except AnyskyError as error:
            output.warn(error.message)

    while True:
        threading.Thread(target=carry, args=(listener.accept()[0],), daemon=True).start()


@click.command("ssh-proxy", hidden=True)
@click.argument("home")
@click.argument("node")
def ssh_proxy(home: str, node: str) -> None:
    """The ProxyCommand of the generated SSH config."""
    os.environ["ANYSKY_HOME"] = home
    with sessions.open_socket(node, "ssh") as websocket:

        def send_input() -> None:
            with contextlib.suppress(ConnectionClosed, OSError):
                while data := os.read(0, sessions.CHUNK_BYTES):
                    websocket.send(data)
            websocket.close()

        threading.Thread(target=send_input, daemon=True).start()
        for data in sessions.messages(websocket):
            _write(1, data)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
