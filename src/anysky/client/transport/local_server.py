"""Finds, starts and stops the server on this computer."""

import contextlib
import errno
import json
import os
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from anysky.api import protocol
from anysky.api.caller_variables import caller_variables
from anysky.errors import ApiServerConnectionError, NotFoundError
from anysky.home import ensure_home, home_path, unusable_home

_START_LOCK = "start.lock"
_START_SECONDS = 90
_STOP_SECONDS = 20
_DAMAGED_ADDRESS = (ValueError, TypeError, LookupError)
_MAX_LOG_BYTES = 20 * 1024 * 1024
# The server outlives the command that starts it, so it must not keep that command's credentials and secrets.
_INHERITED = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR"}
    | {"PYTHONPATH", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX", "LD_LIBRARY_PATH"}
    | {"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ANYSKY_GLOBAL_CONFIG", "SKYPILOT_GLOBAL_CONFIG"}
    | {"SYSTEMROOT", "USERPROFILE", "USERNAME", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"}
)
_NOT_ON_DEMAND = ("ANYSKY_DISABLE_LOCAL_API_SERVER", "SKYPILOT_DISABLE_LOCAL_API_SERVER")
_OF_A_SHARED_SERVER = (
    *("ANYSKY_DB_CONNECTION_URI", "SKYPILOT_DB_CONNECTION_URI", "ANYSKY_SECRET_KEY_FILE"),
    *("ANYSKY_FIRST_TOKEN", "ANYSKY_OIDC_CLIENT_SECRET", "PGPASSWORD", "PGPASSFILE"),
)


def connect() -> tuple[socket.socket, str | None] | None:
    """A connection to the running server and the token that it wants, or None if none is running."""
    home = home_path()
    try:
        if path := protocol.socket_path(home):
            return _connected(socket.AF_UNIX, str(path)), None
        address = json.loads((home / protocol.SERVER_ADDRESS).read_bytes())
        return _connected(socket.AF_INET, ("127.0.0.1", address["port"])), address["token"]
    except (FileNotFoundError, NotADirectoryError, ConnectionError, *_DAMAGED_ADDRESS):
        return None
    except OSError as error:
        raise unusable_home(error) from error


def _connected(family: socket.AddressFamily, address: str | tuple[str, int]) -> socket.socket:
    connection = socket.socket(family)
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def is_running() -> bool:
    found = connect()
    if found:
        found[0].close()
    return found is not None


def was_stopped_on_purpose() -> bool:
    return (home_path() / protocol.SERVER_STOPPED).exists()


def command(*options: str) -> list[str]:
    return [sys.executable, "-P", "-m", "anysky.server", *options]


def environment() -> dict[str, str]:
    """A team's server has credentials of its own: for its bucket, and for workspaces that are given them."""
    is_team = (home_path() / protocol.DEPLOYMENT).exists()
    own = {name: os.environ[name] for name in _OF_A_SHARED_SERVER if name in os.environ}
    return {**(caller_variables(os.environ) if is_team else {}), **own, **plain_environment()}


def plain_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
    return {**kept, "ANYSKY_HOME": str(home_path())}


def start_on_demand() -> None:
    for name in _NOT_ON_DEMAND:
        if os.environ.get(name, "").strip().lower() not in ("", "0", "false"):
            raise ApiServerConnectionError(
                f"No server is named or running, and {name} forbids starting one.",
                "Name your team's with `anysky api login -e URL`, or run `anysky api start`.",
            )
    start()


def start(*options: str) -> None:
    """Returns once a server answers, whoever started it."""
    from filelock import FileLock, Timeout

    home, deadline = ensure_home(), time.monotonic() + _START_SECONDS
    try:
        (home / protocol.SERVER_STOPPED).unlink(missing_ok=True)
        while not is_running():
            _check_patience(deadline, home)
            # Of many commands at once, one starts the server and the others watch for it.
            with contextlib.suppress(Timeout), FileLock(home / _START_LOCK, timeout=0.02, poll_interval=0.02):
                if not is_running():
                    _start_once(home, options, deadline)
    except OSError as error:
        raise unusable_home(error) from error


def replace(stop_if_older: Callable[[], object]) -> None:
    """In one turn, or a command of the old version that is following a log would start its own again."""
    from filelock import FileLock

    home = ensure_home()
    with FileLock(home / _START_LOCK, timeout=_START_SECONDS, poll_interval=0.02):
        stop_if_older()
        deadline = time.monotonic() + _START_SECONDS
        while not is_running():
            _check_patience(deadline, home)
            _start_once(home, (), deadline)


def _start_once(home: Path, options: tuple[str, ...], deadline: float) -> None:
    import subprocess
    import threading

    log_path = home / protocol.SERVER_LOG
    if log_path.exists() and log_path.stat().st_size > _MAX_LOG_BYTES:
        log_path.replace(log_path.with_suffix(".log.old"))
    with log_path.open("ab") as log:
        earlier = log.tell()
        server = subprocess.Popen(
            command(*options),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=home,
            env=environment(),
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
    threading.Thread(target=server.wait, daemon=True).start()  # or a long-lived program would keep a zombie
    while not is_running():
        _check_patience(deadline, home)
        if server.returncode == protocol.ALREADY_RUNNING:  # one that is starting or stopping holds the lock
            return time.sleep(0.2)
        if server.returncode is not None and server.returncode < 0:
            return None
        if server.returncode is not None:
            said = log_path.read_bytes()[earlier:].decode(errors="replace")
            if not said.endswith("\n") and server.returncode in (1, 120):  # it had no room to say why
                raise OSError(errno.ENOSPC, "the disk is full")
            raise ApiServerConnectionError(f"The server could not start. {said.strip()[-2000:]}")
        time.sleep(0.01)
    return None


def _check_patience(deadline: float, home: Path) -> None:
    if time.monotonic() > deadline:
        hint = f"See {home / protocol.SERVER_LOG}."
        raise ApiServerConnectionError(f"The server did not start in {_START_SECONDS} s.", hint)


def await_exit() -> None:
    from filelock import FileLock, Timeout

    lock = FileLock(home_path() / protocol.SERVER_LOCK)
    deadline, pid = time.monotonic() + _STOP_SECONDS, _pid()
    while _pid() in (pid, None):  # another pid: some other command has started the next server already
        try:
            with lock.acquire(timeout=0.1, poll_interval=0.01):
                return
        except Timeout:
            if time.monotonic() > deadline:
                hint = "It is safe to kill it: it keeps nothing in memory alone."
                raise ApiServerConnectionError(f"The server (pid {pid}) does not stop.", hint) from None


def _pid() -> int | None:
    try:
        return int(json.loads((home_path() / protocol.SERVER_ADDRESS).read_bytes())["pid"])
    except (OSError, *_DAMAGED_ADDRESS):
        return None


def log_lines(follow: bool, tail: int | None) -> Iterator[str]:
    path = home_path() / protocol.SERVER_LOG
    if not path.exists():
        raise NotFoundError(f"There is no {path}: no server has run in the background yet.")
    with path.open(errors="replace") as log:
        yield from deque(log, maxlen=tail or None)
        while follow:
            if line := log.readline():
                yield line
            else:
                time.sleep(0.2)
