"""Bytes under names: logs and uploads."""

import asyncio
import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path
from typing import Protocol

CHUNK_BYTES = 256 * 1024
_RESERVE_BYTES = 64 * 1024 * 1024


class Misplaced(Exception):
    """The blob does not end where the caller thought: another server has been appending to it."""


class Blobs(Protocol):
    async def size(self, key: str) -> int | None: ...

    async def lacking(self, keys: list[str]) -> list[str]: ...

    def read(self, key: str, offset: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        """Up to the blob's present end. A missing blob is empty."""

    async def append(self, key: str, offset: int, data: bytes) -> None:
        """Raises Misplaced unless the blob ends at `offset`."""

    async def make_durable(self, key: str) -> None: ...

    async def put(self, key: str, content: AsyncIterable[bytes]) -> None:
        """Whole, or not at all if `content` raises."""

    async def touch(self, key: str) -> None: ...

    async def written_at(self, prefix: str) -> dict[str, float]: ...

    async def delete(self, keys: list[str]) -> None: ...


class FolderBlobs:
    """Chunks go straight to the page cache from the event loop; only slow calls take a thread."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)

    async def size(self, key: str) -> int | None:
        try:
            return os.path.getsize(self._path(key))
        except FileNotFoundError:
            return None

    async def lacking(self, keys: list[str]) -> list[str]:
        return await asyncio.to_thread(lambda: [key for key in keys if not os.path.exists(self._path(key))])

    async def read(self, key: str, offset: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        with contextlib.suppress(FileNotFoundError), open(self._path(key), "rb", buffering=0) as file:
            file.seek(offset)
            while data := file.read(CHUNK_BYTES if end is None else min(CHUNK_BYTES, end - offset)):
                offset += len(data)
                yield data

    async def append(self, key: str, offset: int, data: bytes) -> None:
        with open(self._create(self._path(key), os.O_APPEND), "ab") as file:
            if os.fstat(file.fileno()).st_size != offset:
                raise Misplaced(key)
            file.write(data)

    async def make_durable(self, key: str) -> None:
        def sync() -> None:
            with contextlib.suppress(FileNotFoundError), open(self._path(key), "r+b") as file:
                os.fsync(file.fileno())

        await asyncio.to_thread(sync)

    async def put(self, key: str, content: AsyncIterable[bytes]) -> None:
        draft = f"{self._path(key)}.{secrets.token_hex(4)}"
        try:
            with open(self._create(draft, os.O_EXCL), "wb") as file:
                async for data in content:
                    file.write(data)
            os.replace(draft, self._path(key))
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    async def touch(self, key: str) -> None:
        os.utime(self._path(key))

    async def written_at(self, prefix: str) -> dict[str, float]:
        def walk() -> dict[str, float]:
            found = {}
            for path in Path(self._root, prefix).rglob("*"):
                with contextlib.suppress(FileNotFoundError):
                    if path.is_file():
                        found[path.relative_to(self._root).as_posix()] = path.stat().st_mtime
            return found

        return await asyncio.to_thread(walk)

    async def delete(self, keys: list[str]) -> None:
        def unlink() -> None:
            for key in keys:
                Path(self._path(key)).unlink(missing_ok=True)

        await asyncio.to_thread(unlink)

    def _path(self, key: str) -> str:
        return os.path.join(self._root, key)

    def _create(self, path: str, mode: int) -> int:
        """Leaves room for the database, without which no machine could be given back."""
        disk = shutil.disk_usage(self._root)
        if disk.free < min(_RESERVE_BYTES, disk.total // 4):
            raise OSError(errno.ENOSPC, f"the disk that holds {self._root} is nearly full")
        flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0) | mode
        try:
            return os.open(path, flags, 0o600)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            return os.open(path, flags, 0o600)


async def read_whole(blobs: Blobs, key: str) -> bytes:
    return b"".join([data async for data in blobs.read(key)])


async def put_whole(blobs: Blobs, key: str, data: bytes) -> None:
    async def content() -> AsyncIterator[bytes]:
        yield data

    await blobs.put(key, content())


def job_log_key(cluster_id: str, job_id: int) -> str:
    return f"logs/{cluster_id}/{job_id}.log"


def hook_log_key(cluster_id: str, event: str) -> str:
    return f"logs/{cluster_id}/hook-{event}.log"
