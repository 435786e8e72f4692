"""Both ends of `anysky cp`: a file or folder as a tar stream. The client uses this module too."""

from __future__ import annotations

import os
import shutil
import sys
import tarfile
from typing import IO

_BUFFER_BYTES = 256 * 1024


def main(verb: str, path: str) -> int:
    try:
        if verb == "pack":
            pack(path, sys.stdout.buffer)
        else:
            unpack(sys.stdin.buffer, os.path.expanduser(path))
    except (OSError, tarfile.TarError) as error:
        print(describe(error), file=sys.stderr)
        return 1
    return 0


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def top_name(path: str) -> str:
    """A path with no last name of its own, such as `dir/.` or `~`, stands for the folder's content."""
    name = os.path.basename(path.rstrip("/" + os.sep))
    return "." if name in ("", "..") or path.rstrip("/") == "~" else name


def pack(path: str, output: IO[bytes]) -> None:
    name, path = top_name(path), os.path.expanduser(path)
    os.stat(path)
    with tarfile.open(fileobj=output, mode="w|", bufsize=_BUFFER_BYTES) as archive:
        archive.add(os.path.realpath(path), name)
    output.flush()


def unpack(source: IO[bytes], destination: str, expected_top: str | None = None) -> None:
    """As `cp -a`: into `destination` if that is a folder, otherwise under that name.

    The other end may be a machine that others control, so nothing lands outside what was asked for.
    """
    try:
        _unpack(source, destination, expected_top)
    except (ValueError, OverflowError) as error:
        raise tarfile.TarError(f"the archive is damaged: {error}") from error


def _unpack(source: IO[bytes], destination: str, expected_top: str | None) -> None:
    top = root = ""
    with tarfile.open(fileobj=source, mode="r|", bufsize=_BUFFER_BYTES) as archive:
        for member in archive:
            if not root:
                if expected_top not in (None, member.name):
                    raise tarfile.TarError(f"refused {member.name!r}, which was not asked for")
                top, root = member.name, _root(member, destination)
            place = _place(member.name, top, root)
            if member.isdir():
                if place != root and os.path.islink(place):
                    os.unlink(place)
                existed = os.path.isdir(place)
                os.makedirs(place, exist_ok=True)
                if not existed:
                    os.chmod(place, member.mode & 0o777 | 0o700)
            elif member.issym() or member.isreg() or member.islnk():
                original = _place(member.linkname, top, root) if member.islnk() else None
                _write(archive, member, place, original)


def _root(first: tarfile.TarInfo, destination: str) -> str:
    if first.name == ".." or os.path.basename(first.name) != first.name or first.issym():
        raise tarfile.TarError(f"refused an archive that starts with {first.name!r}")
    into = os.path.isdir(destination) or destination.endswith(("/", os.sep))
    root = os.path.realpath(os.path.join(destination, first.name) if into else destination)
    os.makedirs(os.path.dirname(root), exist_ok=True)
    return root


def _place(name: str, top: str, root: str) -> str:
    if name == top:
        return root
    place = os.path.normpath(os.path.join(root, name[len(top) + 1 :]))
    parent = os.path.join(os.path.realpath(os.path.dirname(place)), "")
    if not name.startswith(top + "/") or not parent.startswith(os.path.join(root, "")):
        raise tarfile.TarError(f"refused {name!r}, which would land outside {root}")
    return place


def _write(archive: tarfile.TarFile, member: tarfile.TarInfo, place: str, original: str | None) -> None:
    """Through a draft, so that a broken copy leaves the old file whole."""
    draft = os.path.join(os.path.dirname(place), f".anysky-draft-{os.getpid()}")
    try:
        if member.issym():
            os.symlink(member.linkname, draft)
        elif original is not None:
            shutil.copy2(original, draft, follow_symlinks=False)
        else:
            content = archive.extractfile(member)
            assert content is not None
            with open(draft, "xb") as file:
                shutil.copyfileobj(content, file, _BUFFER_BYTES)
            os.chmod(draft, member.mode & 0o777)
            os.utime(draft, (member.mtime, member.mtime))
        os.replace(draft, place)
    finally:
        if os.path.lexists(draft):
            os.unlink(draft)
