"""Writes that no cache holds and no retry will send. The program that made them may never have been told."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from anysky.agent.buckets import rclone

_FAILED_STREAM = b"Rcat failed"


def failed_streams(log: str, offset: int) -> tuple[dict[str, str], int]:
    """By name, why each failed, and the offset to go on from. Only `close` says so, which shells ignore."""
    found = {}
    with contextlib.suppress(FileNotFoundError), open(log, "rb") as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n"):
                break
            offset += len(line)
            if _FAILED_STREAM in line and "object" in (record := rclone.parse(line)):
                found[record["object"]] = (rclone.cause_in(record) or "").rpartition("Rcat failed: ")[2]
    return found, offset


def arrived(transfers: list[dict[str, Any]]) -> set[str]:
    """Of rclone's finished transfers, the files whose last upload went well."""
    uploads = (each for each in transfers if each.get("dstFs") and not each["checked"])
    return {name for name, error in {each["name"]: each["error"] for each in uploads}.items() if not error}


def set_aside(bare_folder: int, since: float, shelter: str) -> dict[str, str]:
    """By name, what became of the files written to a mount's own folder while nothing covered it."""
    found = {}
    with contextlib.suppress(OSError):
        for parent, folders, names, place in os.fwalk(dir_fd=bare_folder):
            if os.fstat(place).st_dev != os.fstat(bare_folder).st_dev:
                folders[:] = names[:] = []  # another mount
            for name in names:
                if os.lstat(name, dir_fd=place).st_ctime <= since:
                    continue
                path = os.path.normpath(os.path.join(parent, name))
                found[path] = "written while the bucket was not mounted"
                with contextlib.suppress(OSError):
                    os.makedirs(os.path.join(shelter, parent), exist_ok=True)
                    os.rename(name, os.path.join(shelter, path), src_dir_fd=place)
                    found[path] += f", and kept in {shelter}"
    return found
