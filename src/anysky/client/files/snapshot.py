"""Describes a folder or file by its contents, so that only what a node lacks has to be sent."""

from __future__ import annotations

import hashlib
import os
import stat
from functools import cached_property
from operator import attrgetter
from pathlib import Path

import msgspec

from anysky.api.trees import TreeEntry
from anysky.client.files.digest_cache import DigestCache
from anysky.client.files.ignore import Rules, rules_for
from anysky.errors import InvalidInputError
from anysky.home import home_path

LARGE_UPLOAD_BYTES = 256 * 2**20
_HAS_MODES = os.name == "posix"


class Snapshot:
    def __init__(self, root: str, entries: list[TreeEntry], notes: list[str]) -> None:
        self._root = root
        self.entries = entries
        self.notes = notes
        self.manifest = msgspec.json.encode(entries)
        self.id = hashlib.sha256(self.manifest).hexdigest()
        self.total_bytes: int = sum(map(attrgetter("size"), entries))

    @property
    def is_one_file(self) -> bool:
        return [(entry.path, entry.kind) for entry in self.entries] == [("", "file")]

    @cached_property
    def sources(self) -> dict[str, Path]:
        """For each content digest, a file that had this content when the snapshot was taken."""
        return {entry.content: Path(self._root, entry.path) for entry in self.entries if entry.kind == "file"}


def take_snapshot(source: Path, cache_dir: Path, *, keep_git: bool = False) -> Snapshot:
    """`keep_git` sends everything, `.git` too, as suits a checkout that we made."""
    root = os.path.realpath(source)
    if not os.path.lexists(source):
        raise InvalidInputError(
            f"Cannot upload {_shown(source)}: it does not exist.",
            "Check the path. A relative one starts at the current folder.",
        )
    digests = DigestCache(root, cache_dir)
    walk = _Walk(digests, own_folders={os.path.realpath(cache_dir), os.path.realpath(home_path())})
    try:
        status = os.stat(source)
        if stat.S_ISDIR(status.st_mode):
            walk.add_tree(root, None if keep_git else rules_for(root, walk.notes))
        elif stat.S_ISREG(status.st_mode):
            walk.add("", root, status)
        else:
            raise InvalidInputError(
                f"Cannot upload {_shown(source)}: it is a pipe, socket or device.", "Name a file or a folder."
            )
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read {_shown(error.filename or source)}: {error.strerror}.",
            "Make it readable, or leave it out with a line in .skyignore or .gitignore.",
        ) from error
    digests.save()
    snapshot = Snapshot(root, sorted(walk.entries, key=attrgetter("path")), walk.notes)
    snapshot.notes += _remarks(_shown(source), snapshot, walk)
    return snapshot


class _Walk:
    def __init__(self, digests: DigestCache, own_folders: set[str]) -> None:
        self._digests = digests
        self._own_folders = own_folders
        self.entries: list[TreeEntry] = []
        self.notes: list[str] = []
        self.special_files: list[str] = []
        self.ignored_something = False

    def add_tree(self, root: str, rules: Rules | None) -> None:
        pending = [(root, "", rules)]
        while pending:
            pending += self._add_folder(*pending.pop())

    def _add_folder(
        self, folder: str, prefix: str, rules: Rules | None
    ) -> list[tuple[str, str, Rules | None]]:
        try:
            children = {child.name: child for child in os.scandir(folder)}
        except FileNotFoundError:  # removed since its parent was listed
            return []
        if rules is not None:
            rules = rules.enter(folder, children)
        subfolders = []
        for name, child in children.items():
            is_folder = child.is_dir(follow_symlinks=False)
            below = rules.below(name) if rules is not None and is_folder else None
            if rules is not None and not (below if is_folder else rules.sends_file(name)):
                self.ignored_something |= name != ".git"
                continue
            if is_folder and child.path in self._own_folders:
                self.notes.append(f"Left out {_shown(child.path)}, which holds anysky's own state.")
                continue
            try:
                self.add(prefix + name, child.path, os.lstat(child.path))
            except FileNotFoundError:  # an editor's or a build's passing file
                continue
            if is_folder:
                subfolders.append((child.path, f"{prefix}{name}/", below))
        return subfolders

    def add(self, relative: str, path: str, status: os.stat_result) -> None:
        if not relative.isascii():
            _require_utf8(relative, path, "name")
        kind = status.st_mode
        mode = kind & 0o777 if _HAS_MODES else 0o755  # so that scripts written on Windows can be run
        if stat.S_ISREG(kind):
            size, digest = self._digests.size_and_digest(relative, path, status)
            self.entries.append(TreeEntry(relative, "file", mode, size, digest))
        elif stat.S_ISDIR(kind):
            self.entries.append(TreeEntry(relative, "dir", mode, 0, ""))
        elif stat.S_ISLNK(kind):
            target = os.readlink(path).replace(os.sep, "/")
            _require_utf8(target, path, "target")
            self.entries.append(TreeEntry(relative, "link", 0o777, 0, target))
        else:
            self.special_files.append(relative)


def _remarks(source: str, snapshot: Snapshot, walk: _Walk) -> list[str]:
    notes = []
    if special := sorted(walk.special_files):
        more = f" and {len(special) - 3} more" if len(special) > 3 else ""
        notes.append(
            f"Left out of {source}, being pipes, sockets or devices: {', '.join(special[:3])}{more}."
        )
    if walk.ignored_something and all(
        entry.kind == "dir" or entry.path.rpartition("/")[2] in (".gitignore", ".gitkeep", ".skyignore")
        for entry in snapshot.entries
    ):
        notes.append(
            f"Ignore rules leave out every file of {source}. An empty .skyignore there sends them all."
        )
    if snapshot.total_bytes > LARGE_UPLOAD_BYTES and snapshot.entries[0].path:
        sizes: dict[str, int] = {}
        for entry in snapshot.entries:
            top = entry.path.partition("/")[0]
            sizes[top] = sizes.get(top, 0) + entry.size
        largest = max(sizes, key=sizes.__getitem__)
        notes.append(
            f"{source} holds {snapshot.total_bytes >> 20:,} MiB, {sizes[largest] >> 20:,} MiB of it in"
            f" {largest}. A line in .skyignore or .gitignore leaves out what the task does not need."
        )
    return notes


def _require_utf8(text: str, path: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(
            f"Cannot upload {_shown(path)}: its {what} is not UTF-8.",
            "Rename it, or leave it out with a line in .skyignore or .gitignore.",
        ) from None


def _shown(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
