"""Copies to, from and between buckets. They run in the caller's process, with the caller's credentials."""

import asyncio
import contextlib
import functools
import os
import re
import stat
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from anysky.api.buckets import Filling
from anysky.api.calls import Caller
from anysky.client.files.ignore import Rules, rules_for
from anysky.errors import InvalidInputError
from anysky.home import home_path
from anysky.spec.config import Config
from anysky.spec.storage import url_scheme
from anysky.storage import opening
from anysky.storage.access import Access
from anysky.storage.bucket import Bucket, Entry, prefix_of
from anysky.storage.folder import UNFINISHED, Folder, entry_of
from anysky.storage.stores import store_named
from anysky.storage.transfer import Item, Tally, Transfer
from anysky.storage.urls import contains, joined, parse_url

Say = Callable[[str], None]


def fill(fillings: Sequence[Filling], who: Caller, say: Say) -> list[str]:
    """One folder's contents go to the top; of a list, each folder keeps its name. Returns notes."""

    async def work() -> None:
        async with Access(who.variables, Config(who.config)) as access:
            for filling in fillings:
                bucket, tally = await opening.open_bucket(filling.location, access), Tally()
                is_one = isinstance(filling.source, str)
                async with _reported(f"Uploading to {filling.url}", tally, say):
                    for given in [filling.source] if isinstance(filling.source, str) else filling.source:
                        source = os.path.abspath(os.path.expanduser(given))
                        name = "" if is_one and os.path.isdir(source) else os.path.basename(source)
                        await _upload(source, bucket, joined(filling.location.path, name), tally, notes, True)

    notes: list[str] = []
    _run(work())
    return notes


def copy(source: str, destination: str, who: Caller, say: Say, *, ignoring: bool) -> tuple[Tally, list[str]]:
    """A folder's contents go into the destination. A file goes into it if it is a folder, else becomes it."""
    tally, notes = Tally(), list[str]()

    async def work() -> None:
        async with Access(who.variables, Config(who.config)) as access, _reported("Copying", tally, say):
            if not url_scheme(source):
                local = os.path.abspath(os.path.expanduser(source))
                if not (os.path.isfile(local) or os.path.isdir(local)):
                    raise InvalidInputError(
                        f"Cannot copy {source}: it is no file or folder.", "Check the path."
                    )
                name = os.path.basename(local) if os.path.isfile(local) else None
                await _upload(local, *await _target(destination, name, access), tally, notes, ignoring)
                return
            found = await opening.find(parse_url(source), access, only_reading=False)
            path = found.bucket.location.path
            if found.is_empty and path:
                raise InvalidInputError(f"There is nothing at {source}.", "Check the path.")
            bucket, key = await _target(destination, path.rpartition("/")[2] if found.file else None, access)
            transfer = Transfer(found.bucket, bucket, tally)
            if found.file:
                await transfer.copy_one(found.file, key)
            elif contains(found.bucket.location, bucket.location):
                raise InvalidInputError(f"{destination} is inside {source}.", "Copy it somewhere else.")
            else:
                await transfer.copy_all(
                    _moved(found.bucket.entries(prefix_of(path)), prefix_of(path), key), key
                )

    _run(work())
    return tally, notes


async def _target(destination: str, file_name: str | None, access: Access) -> tuple[Bucket, str]:
    """The bucket, and in it the key of the one file or the path of the folder."""
    if not url_scheme(destination):
        path = os.path.abspath(os.path.expanduser(destination))
        if file_name and not (destination.endswith(("/", os.sep)) or os.path.isdir(path)):
            return Folder(os.path.dirname(path)), os.path.basename(path)
        return Folder(path), file_name or ""
    location = parse_url(destination)
    await opening.require_credentials(store_named(location.store, access.config), access, location.account)
    found = await opening.find(location, access, only_reading=False)
    if found.file and not file_name:
        raise InvalidInputError(f"{destination} is a file, so a folder cannot be copied to it.")
    is_folder = destination.endswith("/") or not location.path or not (found.is_empty or found.file)
    return found.bucket, joined(location.path, file_name or "") if is_folder else location.path


async def _upload(
    source: str, bucket: Bucket, key: str, tally: Tally, notes: list[str], ignoring: bool
) -> None:
    root = os.path.realpath(source)
    if os.path.isfile(root):
        entry = entry_of(os.path.basename(root), os.stat(root))
        await Transfer(Folder(os.path.dirname(root)), bucket, tally).copy_one(entry, key)
        return
    is_local_path = bucket.is_on_this_computer and not bucket.location.bucket
    if is_local_path and os.path.join(os.path.realpath(bucket.url()), "").startswith(os.path.join(root, "")):
        raise InvalidInputError(f"{bucket.url()} is inside {source}.", "Copy it somewhere else.")
    walk = _Walk()

    async def items() -> AsyncIterator[Item]:
        for entry in walk.files(root, "", rules_for(root, notes) if ignoring else None):
            yield entry, joined(key, entry.key)

    await Transfer(Folder(root), bucket, tally).copy_all(items(), key)
    if walk.left_out:
        more = f" and {walk.left_out - len(walk.examples):,} more" * (walk.left_out > len(walk.examples))
        notes.append(
            f"Left out of {source}, as a bucket holds no links or devices: {', '.join(walk.examples)}{more}."
        )
    if walk.ignored and not walk.found:
        notes.append(
            f"Ignore rules leave out every file of {source}. An empty .skyignore there sends them all."
        )


class _Walk:
    def __init__(self) -> None:
        self._own_folder = os.path.realpath(home_path())
        self.examples: list[str] = []
        self.left_out = self.ignored = self.found = 0

    def files(self, folder: str, prefix: str, rules: Rules | None) -> Iterator[Entry]:
        try:
            names = os.listdir(folder)
            rules = rules.enter(folder, names) if rules else None
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # an editor's or a build's passing file
                    yield from self._at(os.path.join(folder, name), prefix, name, rules)
        except OSError as error:
            hint = "Make it readable, or leave it out with a line in .skyignore."
            raise InvalidInputError(f"Cannot read {error.filename}: {error.strerror}.", hint) from error

    def _at(self, path: str, prefix: str, name: str, rules: Rules | None) -> Iterator[Entry]:
        status = os.lstat(path)
        is_folder = stat.S_ISDIR(status.st_mode)
        below = rules.below(name) if rules and is_folder else None
        if (rules and not (below if is_folder else rules.sends_file(name))) or path == self._own_folder:
            self.ignored += name != ".git"
        elif not name.isprintable() and re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", name):
            hint = "Rename it, or leave it out with a line in .skyignore."
            raise InvalidInputError(f"Cannot upload {path!r}: its name is not plain UTF-8 text.", hint)
        elif is_folder:
            yield from self.files(path, f"{prefix}{name}/", below)
        elif not stat.S_ISREG(status.st_mode):
            self.left_out += 1
            self.examples = [*self.examples, prefix + name][:3]
        elif not name.endswith(UNFINISHED):
            self.found += not name.startswith(".")
            yield entry_of(prefix + name, status)


async def _moved(entries: AsyncIterator[Entry], prefix: str, path: str) -> AsyncIterator[Item]:
    async for entry in entries:
        yield entry, joined(path, entry.key.removeprefix(prefix))


def summary(tally: Tally) -> str:
    sent = f"{tally.files_sent:,} file{'s' * (tally.files_sent != 1)}, {_size(tally.bytes_sent)}"
    if not (tally.files_skipped or tally.bytes_skipped):
        return sent
    files = f"{tally.files_skipped:,} file{'s' * (tally.files_skipped != 1)}, " * bool(tally.files_skipped)
    return f"{sent} ({files}{_size(tally.bytes_skipped)} there already)"


def _size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


@contextlib.asynccontextmanager
async def _reported(doing: str, tally: Tally, say: Say) -> AsyncIterator[None]:
    async def report() -> None:
        started = time.monotonic()
        while True:
            await asyncio.sleep(0.25 if sys.stderr.isatty() else 10)
            say(f"{doing}: {summary(tally)}, {_size(tally.bytes_sent / (time.monotonic() - started))}/s")

    say(doing)
    reporting = asyncio.create_task(report())
    try:
        yield
    finally:
        reporting.cancel()


def _run(work: Coroutine[Any, Any, None]) -> None:
    """In a thread of its own where this one has a loop already, as in a notebook."""
    run: Callable[[Coroutine[Any, Any, None]], None] = asyncio.run
    if sys.platform != "win32":
        import uvloop

        run = uvloop.run
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        run = functools.partial(_in_thread, run)
    run(work)


def _in_thread(run: Callable[[Coroutine[Any, Any, None]], None], work: Coroutine[Any, Any, None]) -> None:
    with ThreadPoolExecutor(1) as thread:
        thread.submit(run, work).result()
