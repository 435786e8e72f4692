"""A node's folder, which holds all of its state, and how files there are written and locked."""

from __future__ import annotations

import errno
import fcntl
import os
import sys

TYPE_CHECKING = False  # importing typing would slow down every small process
if TYPE_CHECKING:
    from typing import Any

# Every process of a node carries this variable, with the node's folder as its value.
NODE_MARK = "ANYSKY_NODE_FOLDER"
RANK_MARK = "ANYSKY_RANK_FOLDER"

# Relative to the node's folder, which is the agent's working directory: a socket's path must be short.
SOCKET = "agent.sock"
BELL = "bell"
SUPERVISOR_LOCK = "supervisor.lock"
AGENT_LOCK = "agent.lock"
AGENT_LOG = "agent.log"
MOUNTS = "mounts.json"
READ_ONLY = "ro:"  # before a source in that file
RECORD = "node.json"
SETTINGS = "settings.json"
RESUME = "resume"
HOLDER_PIPE = "holder.pipe"
ENDED = "ended"
LOGIN = "login.json"
TOOLS_SOCKET = "tools.sock"
TOOLS = "tools"  # in the host's folder, beside `nodes`
LENT_CERTIFICATES = "/etc/anysky-certificates.pem"  # in a container: its machine's
PROGRAMS = "bin"  # first on a task's PATH
WORKDIR = "sky_workdir"  # in a task's home
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

NO_LOCKS_EXIT = 96  # the exit status where the folder's file system cannot lock


def agent_command(*arguments: str) -> list[str]:
    """Run this zipapp again, deaf to whatever a task has done to Python's environment."""
    return [sys.executable, "-I", "-S", sys.argv[0], *arguments]


def read_json(path: str, default: Any = None) -> Any:
    import json

    try:
        with open(path, "rb") as file:
            return json.loads(file.read())
    except FileNotFoundError:
        return default


def write_json(path: str, value: object) -> None:
    import json

    write_file(path, json.dumps(value).encode())


def write_file(path: str, content: bytes) -> None:
    """Replace a file whole, even across a power cut. Only its owner can read it."""
    draft = f"{path}.{os.getpid()}.draft"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)
    parent = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)


def try_lock(path: str) -> int | None:
    """The descriptor that holds the lock, or None if a live process has it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, path)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_locked(path: str) -> bool:
    descriptor = try_lock(path)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def wait_for_lock(path: str) -> int:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    _lock(descriptor, fcntl.LOCK_EX, path)
    return descriptor


def _lock(descriptor: int, how: int, path: str) -> None:
    """Ends the process where there are no locks, since two agents or two claims on a card could follow."""
    try:
        fcntl.flock(descriptor, how)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        print(
            f"the file system of {os.path.dirname(os.path.abspath(path))} cannot lock files "
            f"({error.strerror}). Have it mounted with locks (`flock` on Lustre, `local_lock=flock` on NFS), "
            "or put anysky's folder on one that has them",
            file=sys.stderr,
        )
        sys.exit(NO_LOCKS_EXIT)
