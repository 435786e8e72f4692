"""How this node gets a FUSE mount, or why it cannot."""

from __future__ import annotations

import json
import os
import pkgutil
import shlex
import shutil
import sys
from typing import NamedTuple

from anysky.agent import folder, processes
from anysky.agent.protocol import marks
from anysky.agent.protocol.link import Refusal

_PROGRAMS = "fuse"
_SOCKET_VARIABLE = "ANYSKY_FUSE_SOCKET"
_SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin"
_CAP_SYS_ADMIN = 1 << 21


class Route(NamedTuple):
    programs: str  # a folder with a `fusermount3` that works
    admits_others: bool  # whether other users, such as root and Docker, see into the mounts
    folders: list[str] | None  # where a pod's neighbour can mount: on these, and below the first


def trouble() -> str | None:
    if _SOCKET_VARIABLE in os.environ:
        return None
    if not os.path.exists("/dev/fuse"):
        return "it has no /dev/fuse"
    if os.geteuid() == 0:
        return None if _may_mount() else "its root lacks the capability SYS_ADMIN"
    return (
        None if _system_program() or _has_sudo() else "it has no `fusermount3` (package fuse3), and no sudo"
    )


def main() -> int:
    """Tells the server of `trouble`, for a plan."""
    sys.stdout.buffer.write(marks.GREETING + json.dumps(trouble()).encode())
    return 0


def prepare(shared_host: bool) -> Route:
    """Blocks."""
    if cause := trouble():
        raise Refusal("no_fuse", f"the node cannot mount buckets, as {cause}; use `mode: COPY`")
    os.makedirs(_PROGRAMS, exist_ok=True)
    has_neighbour = _SOCKET_VARIABLE in os.environ
    system = _system_program()
    if system and not has_neighbour and (shared_host or not (os.geteuid() == 0 or _has_sudo())):
        return Route(_install([system]), admits_others=False, folders=None)
    script = os.path.abspath(os.path.join(_PROGRAMS, "fusermount.py"))
    folder.write_file(script, pkgutil.get_data(__name__, "fusermount.py") or b"")
    programs = _install([sys.executable, "-I", "-S", script])
    return Route(programs, not shared_host, _neighbours_folders() if has_neighbour else None)


def unmount(path: str) -> None:
    """At once, even if it is dead or in use."""
    processes.run(os.path.abspath(os.path.join(_PROGRAMS, "fusermount3")), "-u", "-z", "--", path)


def is_mounted(path: str) -> bool:
    from anysky.agent.buckets.fusermount import fuse_mounts

    return path in fuse_mounts()


def is_in_a_bucket(path: str) -> bool:
    from anysky.agent.buckets.fusermount import fuse_mounts

    return any(path.startswith(point + "/") for point in fuse_mounts())


def _install(command: list[str]) -> str:
    path = os.path.join(_PROGRAMS, "fusermount3")
    folder.write_file(path, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'.encode())
    os.chmod(path, 0o700)
    return os.path.abspath(_PROGRAMS)


def _neighbours_folders() -> list[str]:
    from anysky.agent.buckets import fusermount

    try:
        folders: list[str] = fusermount.ask({"verb": "describe"})[0]["folders"]
    except OSError as error:
        raise Refusal(
            "no_fuse", f"the pod's container that mounts buckets does not answer: {error}"
        ) from error
    return folders


def _system_program() -> str | None:
    found = (shutil.which(name, path=_SEARCH_PATH) for name in ("fusermount3", "fusermount"))
    return next(filter(None, found), None)


def _has_sudo() -> bool:
    return processes.run("sudo", "-n", "id", "-u").strip() == b"0"


def _may_mount() -> bool:
    with open("/proc/self/status") as status:
        return any(line.startswith("CapEff") and int(line.split()[1], 16) & _CAP_SYS_ADMIN for line in status)
