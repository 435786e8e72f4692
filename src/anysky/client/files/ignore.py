"""Which files of a folder are sent: those that git would list, or those that `.skyignore` leaves."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Container
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from anysky.client.files.ignore_patterns import IgnorePatterns

_OWN_IGNORE_FILES = (".skyignore", ".anyskyignore")


def git_environment() -> dict[str, str]:
    """Ours, less what points git at one repository, as it does while a hook runs."""
    local = {"DIR", "COMMON_DIR", "WORK_TREE", "INDEX_FILE", "OBJECT_DIRECTORY", "PREFIX", "SHALLOW_FILE"}
    dropped = {f"GIT_{name}" for name in local}
    return {name: value for name, value in os.environ.items() if name not in dropped}


class _Repository:
    """The index and the settings are read by git itself. Without git, the ignore files still apply."""

    def __init__(self, root: str, git_dir: str, notes: list[str]) -> None:
        self._root = root
        self._notes = notes
        listing = self._git("config", "-z", "--get-regexp", r"^core\.(excludesfile|ignorecase)$")
        settings = dict(item.partition(b"\n")[::2] for item in listing.split(b"\0"))
        self.ignore_case = settings.get(b"core.ignorecase", b"no").lower() in (b"true", b"yes", b"on", b"1")
        default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
        personal = os.path.expanduser(os.fsdecode(settings.get(b"core.excludesfile", default)))
        shared_dir = os.path.join(git_dir, _first_line(os.path.join(git_dir, "commondir")))
        self.exclude_files = (os.path.join(root, personal), os.path.join(shared_dir, "info", "exclude"))

    def tracks(self, path: bytes, is_folder: bool) -> bool:
        if self.ignore_case:
            path = path.lower()
        return self._first_from(path) == path or (
            is_folder and self._first_from(path + b"/").startswith(path + b"/")
        )

    def _first_from(self, path: bytes) -> bytes:
        position = bisect_left(self._tracked, path)
        return self._tracked[position] if position < len(self._tracked) else b""

    @cached_property
    def _tracked(self) -> list[bytes]:
        listing = self._git(
            "ls-files", "-z", if_it_fails="tracked files that match an ignore rule are not sent"
        )
        return sorted((listing.lower() if self.ignore_case else listing).split(b"\0"))

    def _git(self, *arguments: str, if_it_fails: str | None = None) -> bytes:
        import subprocess  # not needed outside a repository

        command = ["git", "-c", "core.fsmonitor=", "-C", self._root, *arguments]
        try:
            done = subprocess.run(
                command, env=git_environment(), stdin=subprocess.DEVNULL, capture_output=True
            )
        except OSError:
            cause = "git is not installed"
        else:
            if done.returncode == 0:
                return done.stdout
            cause = done.stderr.decode(errors="replace").partition("\n")[0]
        if if_it_fails:
            self._notes.append(f"In {self._root}, {if_it_fails}: {cause}.")
        return b""


class Rules(Struct, frozen=True):
    """The rules in force in one folder."""

    notes: list[str]
    file_names: tuple[str, ...] = (".gitignore",)
    repository: _Repository | None = None
    prefix: bytes = b""  # this folder's path from the repository's root, or from the source
    files: tuple[tuple[int, IgnorePatterns], ...] = ()  # strongest first, each with its own prefix's length
    only_tracked: bool = False  # inside an ignored folder

    def enter(self, folder: str, names: Container[str]) -> Rules:
        """Take in what `folder`, which holds `names`, says itself."""
        rules = self
        uses_git = self.file_names != _OWN_IGNORE_FILES
        if uses_git and ".git" in names and (git_dir := _git_dir(folder)):
            repository = _Repository(folder, git_dir, self.notes)
            rules = Rules(self.notes, repository=repository)
            for path in repository.exclude_files:
                rules = rules._with_file(path)
        for name in self.file_names:
            if name in names:
                path = os.path.join(folder, name)
                if not (uses_git and os.path.islink(path)):  # git does not follow a linked .gitignore
                    rules = rules._with_file(path)
        return rules

    def sends_file(self, name: str) -> bool:
        if not self.files:
            return name != ".git"
        path = self.prefix + os.fsencode(name)
        return name != ".git" and (not self._ignores(path, False) or self._tracks(path, False))

    def below(self, name: str) -> Rules | None:
        """The rules for a subfolder, or None if nothing of it is sent."""
        path = self.prefix + os.fsencode(name)
        ignored = self._ignores(path, True)
        if name == ".git" or (ignored and not self._tracks(path, True)):
            return None
        return replace(self, prefix=path + b"/", only_tracked=ignored)

    def _ignores(self, path: bytes, is_folder: bool) -> bool:
        if self.only_tracked:
            return True
        for start, patterns in self.files:
            verdict = patterns.verdict(path[start:], is_folder)
            if verdict is not None:
                return verdict
        return False

    def _tracks(self, path: bytes, is_folder: bool) -> bool:
        return self.repository is not None and self.repository.tracks(path, is_folder)

    def _with_file(self, path: str) -> Rules:
        if not os.path.isfile(path):
            return self
        with open(path, "rb") as file:
            patterns = IgnorePatterns(
                file.read(), self.repository is not None and self.repository.ignore_case
            )
        return replace(self, files=((len(self.prefix), patterns), *self.files))


def rules_for(source: str, notes: list[str]) -> Rules:
    """What reaches the folder `source`, a real path, from above. Warnings are added to `notes`."""
    if any(os.path.isfile(os.path.join(source, name)) for name in _OWN_IGNORE_FILES):
        return Rules(notes, _OWN_IGNORE_FILES)
    folder, descent = source, []
    while not _git_dir(folder):
        folder, name = os.path.split(folder)
        if not name:
            return Rules(notes)
        descent.append(name)
    rules = Rules(notes)
    for name in reversed(descent):
        below = rules.enter(folder, (".git", ".gitignore")).below(name)
        if below is None or below.only_tracked:
            return Rules(notes)  # the user named this folder, so it is sent though its repository ignores it
        rules, folder = below, os.path.join(folder, name)
    return rules


def _git_dir(folder: str) -> str | None:
    path = os.path.join(folder, ".git")
    if os.path.isfile(path):  # a submodule or a linked work tree
        path = os.path.join(folder, _first_line(path).removeprefix("gitdir: "))
    return path if os.path.isfile(os.path.join(path, "HEAD")) else None


def _first_line(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.readline(4096).rstrip(b"\r\n"))
    except OSError:
        return ""
