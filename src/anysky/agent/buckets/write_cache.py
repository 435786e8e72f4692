"""Which files of a mount are not in its bucket yet. rclone's notes on disk tell, even when it is dead."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

from anysky.agent import folder


def unsaved_files(cache: str, root: str) -> set[str]:
    """Relative to the mount. `root` is the mount's path within its remote."""
    notes = os.path.join(cache, "vfsMeta")
    depth = 1 + len([part for part in root.split("/") if part])  # after the remote's name and the root
    found = set()
    for parent, _, names in os.walk(notes):
        for path in (os.path.join(parent, name) for name in names):
            if _is_dirty(path):
                found.add("/".join(os.path.relpath(path, notes).split("/")[depth:]))
    return found


def open_files(mount_points: list[str]) -> dict[str, set[int]]:
    """Which of this user's processes have each file open, by its path in the mount."""
    found: dict[str, set[int]] = {}
    for pid, path in _open_paths():
        for prefix in (point.rstrip("/") + "/" for point in mount_points):
            if path.startswith(prefix):
                found.setdefault(path[len(prefix) :], set()).add(pid)
    return found


def _is_dirty(path: str) -> bool:
    try:
        return bool(folder.read_json(path, {}).get("Dirty"))
    except ValueError:
        return True  # it is being written


def _open_paths() -> Iterator[tuple[int, str]]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    yield int(pid), os.readlink(f"/proc/{pid}/fd/{number}")
