"""Remembers the SHA-256 of a source's files, so that only changed ones are read again."""

import contextlib
import hashlib
import os
import time
import zlib
from pathlib import Path

import msgspec

# A file written twice within one tick of its file system's clock looks unchanged, so a digest is kept only
# once the file is older than the coarsest tick (FAT's).
SETTLE_NS = 2_000_000_000
_UNUSED_SECONDS = 90 * 86400

_Record = tuple[int, int, int, int, str]  # size, mtime, ctime, inode, digest


class DigestCache:
    """Commands may share one: each replaces the file whole, and every record is checked before use."""

    def __init__(self, source: str, cache_dir: Path) -> None:
        self._path = cache_dir / "digests" / f"{hashlib.sha256(os.fsencode(source)).hexdigest()[:32]}.v1"
        self._known = self._load()
        self._current: dict[str, _Record] = {}
        self._settled_before = time.time_ns() - SETTLE_NS

    def size_and_digest(self, key: str, path: str, status: os.stat_result) -> tuple[int, str]:
        record = self._known.get(key)
        # Windows has 128-bit inode numbers, which MessagePack cannot hold.
        signature = (
            status.st_size,
            status.st_mtime_ns,
            status.st_ctime_ns,
            status.st_ino & 0xFFFFFFFFFFFFFFFF,
        )
        if record is not None and record[:4] == signature:
            self._current[key] = record
            return record[0], record[4]
        size, digest = _read(path)
        if size == status.st_size and max(status.st_mtime_ns, status.st_ctime_ns) < self._settled_before:
            self._current[key] = (*signature, digest)
        return size, digest

    def save(self) -> None:
        """A cache that cannot be written costs only time."""
        if self._current == self._known:
            return
        draft = self._path.with_suffix(f".{os.urandom(8).hex()}")
        with contextlib.suppress(OSError, OverflowError):
            body = msgspec.msgpack.encode(self._current)
            draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                draft.write_bytes(_checksum(body) + body)
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)
            if not self._known:
                self._remove_unused()

    def _load(self) -> dict[str, _Record]:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            content = self._path.read_bytes()
            if content[:4] == _checksum(content[4:]):
                return msgspec.msgpack.decode(content[4:], type=dict[str, _Record])
        return {}

    def _remove_unused(self) -> None:
        for path in self._path.parent.iterdir():
            if path.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                path.unlink()


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)


def _read(path: str) -> tuple[int, str]:
    size, digest = 0, hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            size += len(chunk)
            digest.update(chunk)
    return size, digest.hexdigest()
