"""Logs and uploads that several servers share: the bytes in a bucket, and their index in PostgreSQL.

A bucket cannot append. So a log's newest pieces wait in the index, until they are worth an object.
"""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterable, AsyncIterator
from typing import TYPE_CHECKING

import sqlalchemy as sa
from msgspec import Struct

from anysky.errors import AnyskyError
from anysky.state.database import Transaction
from anysky.state.files.blobs import CHUNK_BYTES, Misplaced
from anysky.state.tables import blob_parts
from anysky.storage.bucket import Bucket, Entry
from anysky.storage.urls import joined

if TYPE_CHECKING:
    from anysky.state.backends.postgres import PostgresDatabase

_OBJECT_BYTES = 4 * 1024 * 1024
_MOST_LOOSE_PARTS = 1000
_PARTS_A_READ = 64
_KEYS_A_QUERY = 5000

_part = blob_parts.c
_OF_KEY = _part.key == sa.bindparam("key")
_END = _part.start + _part.size
_SIZE = sa.select(_END).where(_OF_KEY).order_by(_part.start.desc()).limit(1)
_FIRST = sa.select(sa.func.max(_part.start)).where(_OF_KEY, _part.start <= sa.bindparam("offset"))
_FROM = (
    sa.select(blob_parts)
    .where(_OF_KEY, _part.start >= _FIRST.scalar_subquery(), sa.bindparam("offset") < _END)
    .order_by(_part.start)
    .limit(_PARTS_A_READ)
)
_LOOSE = sa.select(blob_parts).where(_OF_KEY, _part.object.is_(None)).order_by(_part.start)


class Part(Struct, frozen=True):
    key: str
    start: int
    size: int
    written_at: float
    object: str | None  # below the key's folder in the bucket
    data: bytes | None  # until it is there


class BucketBlobs:
    """The bucket's failures are OSErrors, as a disk's are."""

    def __init__(self, database: "PostgresDatabase", bucket: Bucket) -> None:
        self._database = database
        self._bucket = bucket
        self._loose: dict[str, tuple[int, int]] = {}  # parts and bytes that this server has appended
        self._lookups: dict[tuple[str, int], asyncio.Future[list[Part]]] = {}
        self._looking = asyncio.Semaphore(2)

    async def size(self, key: str) -> int | None:
        size: int | None = await self._database.view(lambda tx: tx.value(_SIZE, key=key))
        return size

    async def lacking(self, keys: list[str]) -> list[str]:
        def present(tx: Transaction) -> set[str]:
            queries = (sa.select(_part.key).where(_part.key.in_(some)) for some in _batches(keys))
            return {key for query in queries for (key,) in tx.values(query)}

        found = await self._database.view(present)
        return [key for key in keys if key not in found]

    async def read(self, key: str, offset: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        while parts := await self._parts_from(key, offset):
            for part in parts:
                stop = part.start + part.size if end is None else min(end, part.start + part.size)
                if offset >= stop:
                    return
                data = await self._content(part, offset - part.start, stop - offset)
                for start in range(0, len(data), CHUNK_BYTES):
                    yield data[start : start + CHUNK_BYTES]
                offset = stop
            if len(parts) < _PARTS_A_READ:
                return

    async def append(self, key: str, offset: int, data: bytes) -> None:
        def add(tx: Transaction) -> None:
            _take_turn(tx, key)
            if (tx.value(_SIZE, key=key) or 0) != offset:
                raise Misplaced(key)
            tx.insert(blob_parts, Part(key, offset, len(data), tx.now, None, data))

        count, size = self._loose.get(key, (0, 0))
        if count >= _MOST_LOOSE_PARTS or size >= _OBJECT_BYTES:
            await self.make_durable(key)
            count = size = 0
        if data:
            await self._database.apart(add)
            self._loose[key] = count + 1, size + len(data)

    async def make_durable(self, key: str) -> None:
        if parts := await self._database.view(lambda tx: tx.rows(Part, _LOOSE, key=key)):
            whole = await self._write(key, parts[0].start, b"".join(part.data or b"" for part in parts))

            def merge(tx: Transaction) -> None:
                _take_turn(tx, key)
                if tx.rows(Part, _LOOSE, key=key)[: len(parts)] == parts:  # or another server has done it
                    merged = _part.start.between(parts[0].start, parts[-1].start)
                    tx.connection.execute(blob_parts.delete().where(_part.key == key, merged))
                    tx.insert(blob_parts, _stamped(whole, tx))

            await self._database.apart(merge)
        self._loose.pop(key, None)

    async def put(self, key: str, content: AsyncIterable[bytes]) -> None:
        parts, held, size = [], bytearray(), 0
        async for data in content:
            held += data
            if len(held) >= _OBJECT_BYTES:
                parts.append(await self._write(key, size, bytes(held)))
                size += len(held)
                held.clear()
        if held:
            parts.append(await self._write(key, size, bytes(held)))

        def index(tx: Transaction) -> None:
            _take_turn(tx, key)
            tx.connection.execute(blob_parts.delete().where(_part.key == key))
            for part in parts or [Part(key, 0, 0, 0, None, b"")]:
                tx.insert(blob_parts, _stamped(part, tx))

        await self._database.apart(index)

    async def touch(self, key: str) -> None:
        renew = blob_parts.update().where(_part.key == key, _part.start == 0)
        await self._database.apart(lambda tx: tx.connection.execute(renew, {"written_at": tx.now}).rowcount)

    async def written_at(self, prefix: str) -> dict[str, float]:
        below = _part.key.between(f"{prefix}/", f"{prefix}0")
        query = sa.select(_part.key, sa.func.max(_part.written_at)).where(below).group_by(_part.key)
        return await self._database.view(lambda tx: dict(tx.values(query)))

    async def delete(self, keys: list[str]) -> None:
        """The index first, so that nothing is ever said to be there and is not."""
        for key in keys:
            forget = blob_parts.delete().where(_part.key == key)
            await self._database.apart(lambda tx, forget=forget: tx.connection.execute(forget).rowcount)  # type: ignore[misc]
            try:
                await self._bucket.clear(f"{self._folder(key)}/")
            except AnyskyError as error:
                raise OSError(error.one_line) from error

    async def _parts_from(self, key: str, offset: int) -> list[Part]:
        """Followers who want the same share one query, as long as that has not begun."""

        async def look() -> list[Part]:
            async with self._looking:
                await asyncio.sleep(0)
                del self._lookups[key, offset]
                return await self._database.view(lambda tx: tx.rows(Part, _FROM, key=key, offset=offset))

        if (key, offset) not in self._lookups:
            lookup = self._lookups[key, offset] = asyncio.ensure_future(look())
            lookup.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._lookups[key, offset])

    async def _content(self, part: Part, start: int, length: int) -> bytes:
        if part.object is None:
            return (part.data or b"")[start : start + length]
        name = f"{self._folder(part.key)}/{part.object}"
        try:
            if (entry := await self._bucket.entry(name)) is None:
                raise OSError(f"{self._bucket.url(name)} is gone")
            return bytes(await self._bucket.read(entry, start, length))
        except AnyskyError as error:
            raise OSError(error.one_line) from error

    async def _write(self, key: str, start: int, data: bytes) -> Part:
        part = Part(key, start, len(data), 0, f"{start:015d}-{secrets.token_hex(4)}", None)
        name, md5 = f"{self._folder(key)}/{part.object}", hashlib.md5(data, usedforsecurity=False)
        try:
            await self._bucket.write(name, data, md5.digest(), md5.hexdigest(), Entry(name, len(data), ""))
        except AnyskyError as error:
            raise OSError(error.one_line) from error
        return part

    def _folder(self, key: str) -> str:
        return joined(self._bucket.location.path, key)


def _take_turn(tx: Transaction, key: str) -> None:
    tx.value(sa.select(sa.func.pg_advisory_xact_lock(1, sa.func.hashtext(key))))


def _stamped(part: Part, tx: Transaction) -> Part:
    return Part(part.key, part.start, part.size, tx.now, part.object, part.data)


def _batches(keys: list[str]) -> list[list[str]]:
    return [keys[start : start + _KEYS_A_QUERY] for start in range(0, len(keys), _KEYS_A_QUERY)]
