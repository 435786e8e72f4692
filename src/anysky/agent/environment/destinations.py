"""Where a path that a task names really lies. On a shared host that is always inside the node's folder."""

from __future__ import annotations

import os
import subprocess
from typing import NamedTuple

from anysky.agent import folder, processes
from anysky.agent.folder import READ_ONLY, WORKDIR
from anysky.agent.protocol.link import Refusal

_CONTENT = "mounts"
_LINKS = "links.json"


class Destination(NamedTuple):
    path: str
    shown_at: str | None = None  # the absolute path at which tasks see it, through a private mount
    may_use_sudo: bool = False

    def make_room(self, is_one_file: bool) -> None:
        """What sudo makes is the task's. What was there keeps its owner, unless it is an empty folder."""
        self._unlink()
        place = os.path.dirname(self.path) if is_one_file else self.path
        try:
            os.makedirs(place, exist_ok=True)
        except PermissionError:
            if not self.may_use_sudo:
                raise
        if not self.may_use_sudo or os.access(place, os.W_OK):
            return
        if not os.path.isdir(place) or not (is_one_file or os.listdir(place)):
            _take('mkdir -p "$1"', place)
        elif is_one_file and not os.path.isdir(self.path):
            _take('touch "$1"', self.path)
        else:
            raise Refusal(
                "in_the_way", f"{self.path} is another user's folder; use a new path, or one below it"
            )

    def link_to(self, source: str) -> None:
        """Shows a folder that lies elsewhere. `down` then removes the link, and never what it leads to."""
        if os.path.islink(self.path) and os.readlink(self.path) == source:
            return
        self._unlink()
        if os.path.lexists(self.path) and (not os.path.isdir(self.path) or os.listdir(self.path)):
            raise Refusal("in_the_way", f"{self.path} is there already, and is not an empty folder")
        folder.write_json(_LINKS, [*links(), self.path])
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            if os.path.isdir(self.path):
                os.rmdir(self.path)
            os.symlink(source, self.path)
        except OSError:
            if self.may_use_sudo:
                script = 'mkdir -p "${1%/*}/" && { [ ! -d "$1" ] || rmdir "$1"; } && ln -s "$2" "$1"'
                processes.run("sudo", "-n", "sh", "-c", script, "sh", self.path, source)
        if not (os.path.islink(self.path) and os.readlink(self.path) == source):
            raise Refusal("denied", f"this user may not make {self.path}; use a path below ~")

    def refuse_within(self, covered: list[str]) -> None:
        """Before a copy, which would overwrite what is in the bucket, and later delete from it."""
        for point in covered:
            if is_within(os.path.realpath(self.path), point):
                problem = "it is in a mounted bucket or volume, whose files would be overwritten"
                raise Refusal("in_the_way", f"{problem}; use another path")

    def cover(self) -> None:
        """For a folder that is mounted right here: a sync leaves it alone, as it does a link."""
        if self.path not in links():
            folder.write_json(_LINKS, [*links(), self.path])

    def mount_read_only(self, source: str) -> None:
        """In the task's private mounts only, so `down` finds an empty folder here."""
        if (cause := why_no_mounts()) is not None:
            raise Refusal("no_mounts", f"{cause}, which a read-only volume needs; set `mode: rw`")
        os.makedirs(self.path, exist_ok=True)
        self.cover()
        mounts = folder.read_json(folder.MOUNTS, {})
        folder.write_json(folder.MOUNTS, {**mounts, self.shown_at or self.path: READ_ONLY + source})

    def _unlink(self) -> None:
        if self.path in links():
            if os.path.islink(self.path):
                sudo = () if os.access(os.path.dirname(self.path), os.W_OK) else ("sudo", "-n")
                processes.run(*sudo, "rm", "--", self.path)
            folder.write_json(_LINKS, [path for path in links() if path != self.path])

    @property
    def warning(self) -> str | None:
        parent = self.shown_at
        while parent is not None and not os.path.exists(parent):
            parent = os.path.dirname(parent)
        if parent in (self.shown_at, "/"):
            return None
        return (
            f"What tasks add to {parent} stays private, and goes with `down`: the host has no {self.shown_at}"
        )

    def publish(self) -> None:
        mounts = folder.read_json(folder.MOUNTS, {})
        if self.shown_at is None or any(is_within(self.shown_at, outer) for outer in mounts):
            return
        kept = {
            path: source
            for path, source in mounts.items()
            if not is_within(path, self.shown_at) or source.startswith(READ_ONLY)
        }
        folder.write_json(folder.MOUNTS, {**kept, self.shown_at: self.path})


def links() -> list[str]:
    """The paths that `link_to` has made, or `cover` has marked."""
    paths: list[str] = folder.read_json(_LINKS, [])
    return paths


def resolve(target: str, home: str, shared_host: bool) -> Destination:
    """`~` is the node's home, and a relative path starts in the workdir."""
    if target == "~" or target.startswith("~/"):
        path = os.path.normpath(home + target[1:])
    else:
        path = os.path.normpath(os.path.join(home, WORKDIR, target))
    if not shared_host:
        return Destination(path, may_use_sudo=True)
    if not os.path.isabs(target) or is_within(path, home):
        return Destination(_inside(path, home, target))
    _check_mountable(path, target)
    content = os.path.abspath(_CONTENT)
    return Destination(_inside(content + path, content, target), shown_at=path)


def _inside(path: str, root: str, target: str) -> str:
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    real = real if real in links() else os.path.realpath(path)
    if not is_within(real, os.path.realpath(root)):
        raise Refusal("outside", f"{target} leads to {real}, which is the host's own and is never written to")
    return real


def _check_mountable(path: str, target: str) -> None:
    if is_within(os.getcwd(), os.path.realpath(path)):
        raise Refusal(
            "covers_node", f"a mount at {target} would hide the cluster's own home; use a path below it"
        )
    if (cause := why_no_mounts()) is not None:
        raise Refusal("no_mounts", f"{cause}, which an absolute path needs; use ~{path} in place of {target}")


def why_no_mounts() -> str | None:
    try:
        from anysky.agent.environment import mounts
    except ImportError:
        return "this host's Python has no ctypes module"
    return mounts.refusal()


def _take(making: str, path: str) -> None:
    owner = f"{os.geteuid()}:{os.getegid()}"
    command = ["sudo", "-n", "sh", "-c", f'{making} && chown "$2" "$1"', "sh", path, owner]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def is_within(path: str, parent: str) -> bool:
    return path == parent or path.startswith(parent.rstrip("/") + "/")
