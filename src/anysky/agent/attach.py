"""Joins standard input and output to the node's agent, starting or upgrading the agent first."""

from __future__ import annotations

import _socket  # the socket module would triple this long-lived process's start-up time
import os
import select
import sys
import time

from anysky.agent import folder
from anysky.agent.protocol import marks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

START_SECONDS = 30
_SIGKILL = 9


def main(node_folder: str, owner: str, role: str = "server") -> int:
    """`owner` says who makes the folder: the node's `holder`, a `shared` host's provider, or else we do."""
    if owner != "shared":
        os.makedirs(node_folder, mode=0o700, exist_ok=True)
    elif not os.path.exists(os.path.join(node_folder, folder.RECORD)):
        print(f"the node's folder {node_folder} is gone", file=sys.stderr)
        return 1
    os.chdir(node_folder)
    if role == "server":  # a visitor of another version would take turns with it at replacing the agent
        _end_other_version()
    connection = _connect(_ask_holder if owner == "holder" else _start_supervisor)
    if connection is None:
        with open(folder.AGENT_LOG, "a+", errors="replace") as log:
            log.seek(0)
            print("the agent did not start:", log.read()[-1000:], file=sys.stderr)
        return 1
    os.write(1, marks.GREETING)
    _relay(connection.fileno())
    return 0


def _end_other_version() -> None:
    """Ranks are detached, so they run on while the agent is replaced."""
    if not folder.is_locked(folder.SUPERVISOR_LOCK):
        return
    with open(folder.SUPERVISOR_LOCK) as lock:
        group, _, program = lock.read().partition(" ")
    if program and program != sys.argv[0]:
        try:
            os.killpg(int(group), _SIGKILL)
        except ProcessLookupError:
            return
        os.close(folder.wait_for_lock(folder.AGENT_LOCK))


def _connect(start: Callable[[], bool]) -> _socket.socket | None:
    deadline = time.monotonic() + START_SECONDS
    next_start = 0.0
    while time.monotonic() < deadline:
        if time.monotonic() >= next_start and not folder.is_locked(folder.SUPERVISOR_LOCK):
            next_start = time.monotonic() + 2 if start() else 0
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            connection.connect(folder.SOCKET)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            time.sleep(0.005)
        else:
            return connection
    return None


def _ask_holder() -> bool:
    """False if it is not listening yet."""
    try:
        pipe = os.open(folder.HOLDER_PIPE, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    os.write(pipe, os.fsencode(f"{sys.executable}\n{sys.argv[0]}\n"))
    os.close(pipe)
    return True


def _start_supervisor() -> bool:
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        return True
    try:
        if os.fork() == 0:
            os.setsid()
            log = os.open(folder.AGENT_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(log, 1)
            os.dup2(log, 2)
            environment = {**os.environ, folder.NODE_MARK: os.getcwd()}
            os.execve(sys.executable, folder.agent_command("supervise"), environment)
    finally:
        os._exit(0)


def _relay(agent: int) -> None:
    """Blocking writes cannot deadlock: both ends of a link always read."""
    targets = {0: agent, agent: 1}
    try:
        while True:
            for source in select.select(list(targets), [], [])[0]:
                data = os.read(source, 256 * 1024)
                if not data:
                    return
                while data:
                    data = data[os.write(targets[source], data) :]
    except ConnectionError:
        return
