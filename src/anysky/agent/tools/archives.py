"""Unpacks a release so that nothing lands outside its folder. Python 3.8's tarfile has no filters."""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
import zipfile
from typing import IO, Iterator, NamedTuple

MAX_UNPACKED_BYTES = 8 * 1024**3


class BadArchive(Exception):
    pass


class _Entry(NamedTuple):
    name: str
    kind: str  # folder, file, symlink or hardlink
    mode: int = 0
    size: int = 0
    content: IO[bytes] | None = None
    target: str = ""


def unpack(archive: str, destination: str, bare_name: str) -> None:
    """Without the archive's one top folder, if it has one. A file that is no archive becomes `bare_name`."""
    with open(archive, "rb") as file:
        start = file.read(4)
    if start.startswith((b"\x7fELF", b"#!")):
        shutil.copyfile(archive, os.path.join(destination, bare_name))
        os.chmod(os.path.join(destination, bare_name), 0o755)
        return
    root = os.path.join(os.path.realpath(destination), ".unpacking")
    os.mkdir(root)
    try:
        links = _write_files(_zip_entries(archive) if start == b"PK\x03\x04" else _tar_entries(archive), root)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise BadArchive("it is no zip or tar archive that can be read, nor a program") from error
    _make_links(links, root)
    names = os.listdir(root)
    only = os.path.join(root, names[0]) if len(names) == 1 else root
    top = only if os.path.isdir(only) and not os.path.islink(only) else root
    for link in links:
        _require_inside(os.path.realpath(os.path.join(root, link.name)), top, link.name)
    for name in os.listdir(top):
        os.rename(os.path.join(top, name), os.path.join(destination, name))
    shutil.rmtree(root)


def _write_files(entries: Iterator[_Entry], root: str) -> list[_Entry]:
    """Returns the symbolic links. They are made last, so that nothing is written through one."""
    links, total = [], 0
    for entry in entries:
        path = _place(root, entry.name)
        total += entry.size
        if total > MAX_UNPACKED_BYTES:
            raise BadArchive(f"it holds more than {MAX_UNPACKED_BYTES >> 30} GiB")
        os.makedirs(path if entry.kind == "folder" else os.path.dirname(path), exist_ok=True)
        if entry.kind == "symlink":
            links.append(entry)
        elif entry.kind == "hardlink":
            shutil.copy(_place(root, entry.target), path)
        elif entry.content is not None:
            with entry.content, open(path, "wb") as file:
                shutil.copyfileobj(entry.content, file, 1024 * 1024)
            os.chmod(path, 0o755 if entry.mode & 0o100 else 0o644)
    return links


def _make_links(links: list[_Entry], root: str) -> None:
    for link in links:
        if os.path.isabs(link.target):
            raise BadArchive(f"{link.name!r} leads outside its folder")
        # Each entry's parent is a real folder by now, so no link can redirect another.
        if os.path.lexists(_place(root, link.name)):
            raise BadArchive(f"{link.name!r} is both a link and something else")
        os.symlink(link.target, _place(root, link.name))


def _place(root: str, name: str) -> str:
    path = os.path.normpath(os.path.join(root, name))
    _require_inside(path, root, name)
    return path


def _require_inside(path: str, root: str, name: str) -> None:
    if path != root and not path.startswith(root + os.sep):
        raise BadArchive(f"{name!r} leads outside its folder")


def _tar_entries(archive: str) -> Iterator[_Entry]:
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isdir():
                yield _Entry(member.name, "folder")
            elif member.isfile():
                yield _Entry(member.name, "file", member.mode, member.size, tar.extractfile(member))
            elif member.issym() or member.islnk():
                yield _Entry(member.name, "symlink" if member.issym() else "hardlink", target=member.linkname)
            else:
                raise BadArchive(f"{member.name!r} is a device or a pipe")


def _zip_entries(archive: str) -> Iterator[_Entry]:
    with zipfile.ZipFile(archive) as bundle:
        for member in bundle.infolist():
            mode = member.external_attr >> 16
            if member.is_dir():
                yield _Entry(member.filename, "folder")
            elif stat.S_ISLNK(mode):
                with bundle.open(member) as link:
                    yield _Entry(member.filename, "symlink", target=os.fsdecode(link.read(4096)))
            else:
                yield _Entry(member.filename, "file", mode or 0o755, member.file_size, bundle.open(member))
