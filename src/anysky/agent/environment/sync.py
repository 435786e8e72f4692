"""Brings a folder or file on the node in line with a snapshot, moving only what differs.

What an earlier sync put there and the snapshot no longer has is removed. What a job wrote stays.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import json
import os
import shutil
import stat
import threading
from typing import Any, Awaitable, List, NamedTuple, Optional, TypeVar

from anysky.agent import folder
from anysky.agent.environment import destinations
from anysky.agent.environment.shell import Shell
from anysky.agent.protocol.link import Arguments, Refusal, Stream

_RECORDS = "synced"
_one_at_a_time = threading.Lock()

T = TypeVar("T")
Signature = Optional[List[int]]


class Entry(NamedTuple):
    path: str
    kind: str
    mode: int
    size: int
    content: str


async def receive(
    stream: Stream, arguments: Arguments, shell: Shell, shared_host: bool, covered: list[str]
) -> dict[str, str | None]:
    """What lies at a `covered` path is a bucket's or a volume's, and is left alone."""
    sender = _Sender(stream, asyncio.get_running_loop())

    def work() -> dict[str, str | None]:
        with _one_at_a_time:
            destination = destinations.resolve(arguments["target"], shell.home, shared_host)
            destination.refuse_within(covered)
            _Sync(destination, sender, covered).run(arguments["tree"])
            destination.publish()
            return {"warning": destination.warning}

    try:
        return await asyncio.get_running_loop().run_in_executor(None, work)
    except OSError as error:
        raise Refusal("failed", f"{error.strerror}: {error.filename or arguments['target']}") from error


class _Sender:
    """The server's end of the stream, for use from a thread."""

    def __init__(self, stream: Stream, loop: asyncio.AbstractEventLoop) -> None:
        self._stream = stream
        self._loop = loop
        self._buffer = memoryview(b"")

    def ask(self, question: dict[str, object]) -> None:
        self._wait(self._stream.send_json(question))

    def next_message(self) -> bytes:
        message = self._wait(self._stream.receive())
        if message is None:
            raise Refusal("damaged", "the server's copy is cut short; run the command again")
        return message

    def read_some(self, most: int) -> memoryview:
        if not self._buffer:
            self._buffer = memoryview(self.next_message())
        data, self._buffer = self._buffer[:most], self._buffer[most:]
        return data

    def _wait(self, work: Awaitable[T]) -> T:
        async def run() -> T:
            return await work

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()


class _Sync:
    def __init__(self, destination: destinations.Destination, sender: _Sender, covered: list[str]) -> None:
        self._destination = destination
        self._root = root = destination.path
        below = os.path.realpath(root) + "/"
        self._covered = [path[len(below) :] for path in covered if path.startswith(below)]
        self._sender = sender
        self._record = os.path.join(_RECORDS, hashlib.sha256(os.fsencode(root)).hexdigest() + ".json")

    def run(self, tree: str) -> None:
        record: dict[str, Any] = folder.read_json(self._record, {"tree": None, "rows": []})
        record["rows"] = [row for row in record["rows"] if not self._is_covered(row[0])]
        if record["tree"] == tree and all(self._signature(row[0]) == row[5] for row in record["rows"]):
            self._sender.ask({"manifest": False})
            return
        self._sender.ask({"manifest": True})
        entries = [_checked(Entry(*row)) for row in json.loads(self._sender.next_message())]
        entries = [entry for entry in entries if not self._is_covered(entry.path)]
        before = {Entry(*row[:5]): row[5] for row in record["rows"]}
        self._remove_stale(before, entries)
        self._destination.make_room(is_one_file=bool(entries) and not entries[0].path)
        wanted: dict[str, list[Entry]] = {}
        for entry in entries:
            signature = before.get(entry)
            if (signature is None or signature != self._signature(entry.path)) and not self._settle(entry):
                wanted.setdefault(entry.content, []).append(entry)
        self._sender.ask({"need": list(wanted)})
        for copies in wanted.values():
            self._write(copies)
        os.makedirs(_RECORDS, exist_ok=True)
        rows = [[*entry, self._signature(entry.path)] for entry in entries]
        folder.write_json(self._record, {"tree": tree, "rows": rows})

    def _place(self, path: str) -> str:
        return f"{self._root}/{path}" if path else self._root

    def _signature(self, path: str) -> Signature:
        try:
            found = os.lstat(self._place(path))
        except OSError:
            return None
        if stat.S_ISDIR(found.st_mode):
            return [found.st_mode]
        return [found.st_mode, found.st_size, found.st_mtime_ns, found.st_ino]

    def _is_covered(self, path: str) -> bool:
        return bool(self._covered) and any(destinations.is_within(path, each) for each in self._covered)

    def _remove_stale(self, before: dict[Entry, Signature], entries: list[Entry]) -> None:
        """Children first. A file that a job has changed since, or a folder that it wrote into, is left."""
        current = {(entry.path, entry.kind == "dir") for entry in entries}
        for entry, signature in reversed(list(before.items())):
            if (entry.path, entry.kind == "dir") not in current and self._signature(entry.path) == signature:
                place = self._place(entry.path)
                # A job may have moved a folder away and left a link to it.
                if entry.path and not destinations.is_within(
                    os.path.realpath(os.path.dirname(place)), os.path.realpath(self._root)
                ):
                    continue
                with contextlib.suppress(OSError):
                    (os.rmdir if entry.kind == "dir" else os.unlink)(place)

    def _settle(self, entry: Entry) -> bool:
        """Does all that needs no content from the server. False if the entry's content is needed."""
        place = self._place(entry.path)
        mode = (self._signature(entry.path) or [0])[0]
        if entry.kind == "dir":
            if not stat.S_ISDIR(mode):
                # Never written through: a link could lead to the host's own files.
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(place)
                os.mkdir(place)
            os.chmod(place, entry.mode | stat.S_IRWXU)
            return True
        if stat.S_ISDIR(mode):
            try:
                os.rmdir(place)
            except OSError:
                raise Refusal(
                    "in_the_way", f"{place} is a folder with files in it; move it away first"
                ) from None
        if entry.kind == "link":
            with contextlib.suppress(FileNotFoundError):
                os.unlink(place)
            os.symlink(entry.content, place)
            return True
        if stat.S_ISREG(mode) and _holds(place, entry):
            os.chmod(place, entry.mode)
            return True
        return False

    def _write(self, copies: list[Entry]) -> None:
        """Each file is renamed into place, so that a running job never reads half of one."""
        first, digest = copies[0], hashlib.sha256()
        with self._replacing(first) as file:
            left = first.size
            while left:
                data = self._sender.read_some(left)
                digest.update(data)
                file.write(data)
                left -= len(data)
            if digest.hexdigest() != first.content:
                raise Refusal("damaged", f"{first.path or self._root} arrived damaged; run the command again")
        for entry in copies[1:]:
            with self._replacing(entry) as file, open(self._place(first.path), "rb") as source:
                shutil.copyfileobj(source, file)

    @contextlib.contextmanager
    def _replacing(self, entry: Entry) -> Any:
        place = self._place(entry.path)
        may_rename = os.access(os.path.dirname(place), os.W_OK)  # not so for one file in /etc
        draft = os.path.join(os.path.dirname(place) if may_rename else "", ".anysky-draft")
        try:
            with open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb"
            ) as file:
                yield file
                os.fchmod(file.fileno(), entry.mode)
            (os.replace if may_rename else shutil.copy)(draft, place)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)


def _checked(entry: Entry) -> Entry:
    if entry.path and any(part in ("", ".", "..") for part in entry.path.split("/")):
        raise Refusal("invalid", f"{entry.path!r} is not a path inside the folder")
    return entry


def _holds(place: str, entry: Entry) -> bool:
    if os.path.getsize(place) != entry.size:
        return False
    digest = hashlib.sha256()
    with contextlib.suppress(PermissionError), open(place, "rb") as file:
        while data := file.read(1024 * 1024):
            digest.update(data)
    return digest.hexdigest() == entry.content
