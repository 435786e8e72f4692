"""Transactions. Each is a plain function, run off the event loop, so none can span a network call."""

import asyncio
import contextlib
import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import msgspec
import sqlalchemy as sa

from anysky.state import prepared
from anysky.state.scope import EVERYTHING, Scope

T = TypeVar("T")
Row = TypeVar("Row", bound=msgspec.Struct)
Work = Callable[["Transaction"], T]

ASKED = "asked/"  # announcements that start with this go to `on_asked`, since their names are not known ahead
MISSED_NEWS = "missed news"  # announced when this server hears the others again
ENGINE_OPTIONS: dict[str, Any] = {
    "json_serializer": lambda value: msgspec.json.encode(value).decode(),
    "json_deserializer": msgspec.json.decode,
    "hide_parameters": True,
}


class Conflict(Exception):
    """A row was not in a state that the transition may leave. The transaction is rolled back."""


@functools.cache
def _insert_into(table: sa.Table) -> sa.Insert:
    return table.insert()


class Transaction:
    def __init__(self, connection: sa.Connection, now: float) -> None:
        self.connection = connection
        self.now = now
        self.scope = EVERYTHING
        self.touched: set[str] = set()  # ids of the objects whose followers are woken after the commit

    def within(self, scope: Scope) -> "Transaction":
        """The same transaction, on someone else's behalf."""
        other = copy.copy(self)
        other.scope = scope
        return other

    def rows(self, kind: type[Row], query: sa.Select[Any], **parameters: object) -> list[Row]:
        names, found = prepared.run(self.connection, query, parameters)
        return [msgspec.convert(dict(zip(names, row, strict=True)), kind, str_keys=True) for row in found]

    def row(self, kind: type[Row], query: sa.Select[Any], **parameters: object) -> Row | None:
        return next(iter(self.rows(kind, query, **parameters)), None)

    def values(self, query: sa.Select[Any], **parameters: object) -> list[Any]:
        return prepared.run(self.connection, query, parameters)[1]

    def value(self, query: sa.Select[Any], **parameters: object) -> Any:
        """The first column of the first row, if there is one."""
        return next((row[0] for row in self.values(query, **parameters)), None)

    def insert(self, table: sa.Table, row: msgspec.Struct) -> None:
        self.connection.execute(_insert_into(table), msgspec.structs.asdict(row))

    def update(self, table: sa.Table, *conditions: sa.ColumnElement[bool], **changes: object) -> None:
        if self.connection.execute(table.update().where(*conditions), changes).rowcount != 1:
            raise Conflict(f"a row of {table.name} changed meanwhile")

    def replace(self, table: sa.Table, row: msgspec.Struct) -> None:
        """In place of the row with the same key, if there is one."""
        same = (column == getattr(row, column.name) for column in table.primary_key)
        self.connection.execute(table.delete().where(*same))
        self.insert(table, row)


class Database(ABC):
    """Transactions that write run one at a time, across all servers."""

    # Whether other servers may be at work on it, and hear of our commits as we do of theirs.
    is_shared = False

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._followers: dict[str, list[Callable[[], None]]] = {}
        self._scope = EVERYTHING
        self.on_asked: list[Callable[[str], None]] = []

    def within(self, scope: Scope) -> Self:
        """The same database, whose transactions have that scope."""
        other = copy.copy(self)
        other._scope = scope
        return other

    async def run(self, work: Work[T]) -> T:
        return await self._write(self._scoped(work))

    async def view(self, work: Work[T]) -> T:
        """For work that writes nothing: it sees all that is committed, and waits for no writer."""
        return await self._read(self._scoped(work))

    async def apart(self, work: Work[T]) -> T:
        """For writes that no other depends on, which need not wait for their turn."""
        return await self.run(work)

    @contextlib.contextmanager
    def following(self, object_id: str) -> Iterator[asyncio.Event]:
        """An event that is set whenever the object changes. Clear it before reading the object."""
        changed = asyncio.Event()
        unsubscribe = self.subscribe(object_id, changed.set)
        try:
            yield changed
        finally:
            unsubscribe()

    def subscribe(self, object_id: str, on_change: Callable[[], None]) -> Callable[[], None]:
        """Returns the function that ends the subscription."""

        def unsubscribe() -> None:
            self._followers[object_id].remove(on_change)
            if not self._followers[object_id]:
                del self._followers[object_id]

        self._followers.setdefault(object_id, []).append(on_change)
        return unsubscribe

    def announce(self, object_id: str) -> None:
        """To this server's followers."""
        for listener in self.on_asked if object_id.startswith(ASKED) else ():
            listener(object_id.removeprefix(ASKED))
        for on_change in list(self._followers.get(object_id, ())):
            on_change()

    def broadcast(self, object_id: str) -> None:
        """To every server's followers, for what no transaction tells of."""
        self.announce(object_id)

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    async def _write(self, work: Work[T]) -> T: ...

    @abstractmethod
    async def _read(self, work: Work[T]) -> T: ...

    def _scoped(self, work: Work[T]) -> Work[T]:
        return work if self._scope is EVERYTHING else lambda tx: work(tx.within(self._scope))
