"""Both ends of scp's own protocol, which OpenSSH speaks before version 9, and since then with `-O`."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
from typing import IO, Iterator

_OK, _WARNING, _FATAL = b"\0", b"\1", b"\2"
_CHUNK_BYTES = 256 * 1024
_MAX_LINE_BYTES = 8192
_ENTRY = re.compile(rb"([CD])([0-7]{4}) (\d{1,19}) (?!\.\.\n)([^/\0\n]+)\n")
_TIMES = re.compile(rb"T(\d{1,18}) \d+ (\d{1,18}) \d+\n")


class Broken(Exception):
    """The copy cannot go on."""


class End:
    """Trouble with one file is told to the other end, and shown by the end that the user is at."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes], flags: set[str], is_remote: bool) -> None:
        self._reader = reader
        self._writer = writer
        self._flags = flags
        self._is_remote = is_remote
        self.has_failed = False

    def send(self, paths: list[str]) -> None:
        if self._is_accepted():
            for path in paths:
                with self._telling_of_trouble(path):
                    self._send_one(path)

    def receive(self, target: str) -> None:
        if "-d" in self._flags and not os.path.isdir(target):
            return self._complain(f"{target}: Not a directory")
        self._say(_OK)
        return self._receive_into(target)

    def _send_one(self, path: str) -> None:
        found = os.stat(path)
        name = os.fsencode(os.path.basename(path.rstrip("/")).replace("\n", "?"))
        if stat.S_ISDIR(found.st_mode) and "-r" in self._flags:
            children = sorted(os.listdir(path))
            if self._offer(found, b"D", 0, b"." if name in (b"", b"..") else name):
                for child in children:
                    with self._telling_of_trouble(os.path.join(path, child)):
                        self._send_one(os.path.join(path, child))
                self._say(b"E\n")
                self._is_accepted()
        elif stat.S_ISREG(found.st_mode):
            with open(path, "rb") as file:
                if self._offer(found, b"C", found.st_size, name):
                    self._send_content(path, file, found.st_size)
        else:
            self._complain(f"{path}: not a regular file")

    def _offer(self, found: os.stat_result, kind: bytes, size: int, name: bytes) -> bool:
        if "-p" in self._flags:
            self._say(b"T%d 0 %d 0\n" % (max(found.st_mtime, 0), max(found.st_atime, 0)))
            if not self._is_accepted():
                return False
        self._say(b"%s%04o %d %s\n" % (kind, stat.S_IMODE(found.st_mode), size, name))
        return self._is_accepted()

    def _send_content(self, path: str, file: IO[bytes], left: int) -> None:
        trouble = None
        while left:
            wanted = min(left, _CHUNK_BYTES)
            try:
                data = file.read(wanted)
            except OSError as error:
                data, trouble = b"", error.strerror
            if len(data) < wanted:  # the size is promised, so the rest is made up
                trouble = trouble or "it shrank while it was copied"
            self._say(data.ljust(wanted, b"\0"))
            left -= wanted
        self._conclude(path, trouble)
        self._is_accepted()

    def _receive_into(self, target: str) -> None:
        times = None
        while line := self._reader.readline(_MAX_LINE_BYTES):
            if line[:1] in (_WARNING, _FATAL):
                self._hear_trouble(line[:1], line[1:])
            elif line == b"E\n":
                return self._say(_OK)
            elif stamps := _TIMES.fullmatch(line):
                times = (int(stamps[2]), int(stamps[1]))
                self._say(_OK)
            elif entry := _ENTRY.fullmatch(line):
                path = os.path.join(target, os.fsdecode(entry[4])) if os.path.isdir(target) else target
                with self._telling_of_trouble(path):
                    self._receive_one(path, entry[1], int(entry[2], 8), int(entry[3]), times)
                times = None
            else:
                raise Broken(f"the other end sent {line[:80]!r}")
        return None

    def _receive_one(
        self, path: str, kind: bytes, mode: int, size: int, times: tuple[int, int] | None
    ) -> None:
        if kind == b"D":
            if not os.path.isdir(path):
                os.mkdir(path, mode | stat.S_IRWXU)
            self._say(_OK)
            self._receive_into(path)
            self._preserve(path, mode, times)
            return
        # Cut only afterwards, so that a copy onto itself, as on a shared disk, does no harm.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb", buffering=0) as file:
            self._say(_OK)
            trouble = self._store(file, size)
            self._is_accepted()
            if os.path.isfile(path):
                file.truncate()
        self._preserve(path, mode, times)
        self._conclude(path, trouble)

    def _store(self, file: IO[bytes], left: int) -> str | None:
        trouble = None
        while left:
            data = self._reader.read(min(left, _CHUNK_BYTES))
            if not data:
                raise Broken("lost connection")
            left -= len(data)
            try:
                while data and trouble is None:
                    data = data[file.write(data) :]
            except OSError as error:
                trouble = error.strerror
        return trouble

    def _preserve(self, path: str, mode: int, times: tuple[int, int] | None) -> None:
        if times is not None:
            with contextlib.suppress(PermissionError):  # it may be writable without being ours
                os.chmod(path, mode)
                os.utime(path, times)

    def _conclude(self, path: str, trouble: str | None) -> None:
        if trouble is None:
            self._say(_OK)
        else:
            self._complain(f"{path}: {trouble}")

    def _is_accepted(self) -> bool:
        answer = self._reader.read(1)
        if answer != _OK:
            self._hear_trouble(answer, self._reader.readline(_MAX_LINE_BYTES))
        return answer == _OK

    def _hear_trouble(self, kind: bytes, text: bytes) -> None:
        if kind != _WARNING:
            raise Broken(text.decode(errors="replace").strip() or "lost connection")
        self._show(text.decode(errors="replace").strip())

    @contextlib.contextmanager
    def _telling_of_trouble(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._complain(f"{path}: {error.strerror}")

    def _complain(self, text: str) -> None:
        self._show(f"scp: {text}")
        self._say(_WARNING + os.fsencode(f"scp: {text}".replace("\n", "?")) + b"\n")

    def _show(self, text: str) -> None:
        self.has_failed = True
        if not self._is_remote:
            print(text, file=sys.stderr)

    def _say(self, data: bytes) -> None:
        try:
            self._writer.write(data)
            self._writer.flush()
        except OSError as error:
            raise Broken("lost connection") from error
