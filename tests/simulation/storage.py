"""What outlives a server: the real database, and the blobs."""

import asyncio
import functools
import sqlite3

from anysky.state.backends.sqlite import SqliteDatabase, sqlite_engine
from anysky.state.files.blobs import Misplaced
from anysky.state.migrate import migrate
from tests.simulation.loop import current_process

_COMMIT_SECONDS = 0.002


@functools.cache
def _engine(path):
    """One for all runs, since compiling the statements anew would cost more than a run does."""
    engine, empty = sqlite_engine(path), sqlite3.connect(":memory:")
    with engine.begin() as connection:
        migrate(connection)
    with engine.connect() as connection:
        connection.connection.driver_connection.backup(empty)
    return engine, empty


class SimulatedDatabase(SqliteDatabase):
    """A transaction takes a moment, so that others can come between any two, and so can a crash."""

    def __init__(self, stage, path):
        engine, empty = _engine(path)
        super().__init__(engine, stage.now, executor=None)
        self._stage = stage
        self._raw = self._connection.connection.driver_connection
        self._last_event = 0
        self.stalls = {}  # by process, the event that its transactions wait for
        empty.backup(self._raw)
        self.select("PRAGMA synchronous=OFF")

    async def _write(self, work):
        if stall := self.stalls.get(current_process()):
            await stall.wait()
        result = await super()._write(work)
        await asyncio.sleep(_COMMIT_SECONDS)
        return result

    def subscribe(self, object_id, on_change):
        """A server hears only of its own commits, though all share this object."""
        own = current_process()
        return super().subscribe(object_id, lambda: own in (None, current_process()) and on_change())

    def read(self, work):
        """At once, and from outside any server."""
        return super()._transact(work, lambda _: None)

    def select(self, query, *parameters):
        """Plain SQL, quick enough for checks after every commit."""
        return self._raw.execute(query, parameters).fetchall()

    def close(self):
        self._connection.close()

    def _transact(self, work, announce):
        changes = self._raw.total_changes
        result = super()._transact(work, announce)
        self._stage.count("transactions")
        if self._stage.is_traced and self._raw.total_changes != changes:
            news = self.select("SELECT rowid, message FROM events WHERE rowid > ?", self._last_event)
            for self._last_event, message in news:
                self._stage.note("event", message)
            self._stage.tell("commit")
        return result


class MemoryBlobs:
    def __init__(self, now):
        self._now = now
        self._written_at = {}
        self.content = {}

    async def size(self, key):
        return len(self.content[key]) if key in self.content else None

    async def lacking(self, keys):
        return [key for key in keys if key not in self.content]

    async def read(self, key, offset=0, end=None):
        if data := self.content.get(key, b"")[offset:end]:
            yield data

    async def append(self, key, offset, data):
        if len(self.content.get(key, b"")) != offset:
            raise Misplaced(key)
        self.content[key] = self.content.get(key, b"") + data
        await self.touch(key)

    async def make_durable(self, _key):
        await asyncio.sleep(_COMMIT_SECONDS)

    async def put(self, key, content):
        self.content[key] = b"".join([data async for data in content])
        await self.touch(key)

    async def touch(self, key):
        self._written_at[key] = self._now()

    async def written_at(self, prefix):
        return {key: self._written_at[key] for key in self.content if key.startswith(prefix)}

    async def delete(self, keys):
        for key in keys:
            self.content.pop(key, None)
