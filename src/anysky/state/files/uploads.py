"""Users' files on the server, stored once under their SHA-256, and the manifests that make trees of them."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterable, AsyncIterator

import msgspec

from anysky.api.calls import MissingContent
from anysky.api.trees import TreeEntry
from anysky.errors import InvalidInputError
from anysky.state.files.blobs import Blobs, put_whole, read_whole

MAX_MANIFEST_BYTES = 200 * 1024 * 1024
_DIGEST = re.compile(r"[0-9a-f]{64}")
_OWN, _SHELVES = "uploads", "uploads/shelves"


class Uploads:
    def __init__(self, blobs: Blobs, shelf: str = "", not_sweeping: asyncio.Lock | None = None) -> None:
        self._blobs = blobs
        self._not_sweeping = not_sweeping or asyncio.Lock()
        root = f"{_SHELVES}/{shelf}" if shelf else _OWN
        self._files, self._manifests, self._complete = (
            f"{root}/{name}" for name in ("files", "manifests", "complete")
        )

    def on(self, shelf: str) -> "Uploads":
        """Each remote user has a shelf, or knowing a file's digest would be enough to be sent the file."""
        return Uploads(self._blobs, shelf, self._not_sweeping)

    async def missing(self, tree: str) -> MissingContent:
        async with self._not_sweeping:
            if await self._blobs.size(_key(self._manifests, tree)) is None:
                return MissingContent(manifest=True, digests=[])
            await self._blobs.touch(_key(self._manifests, tree))
            if await self._blobs.size(_key(self._complete, tree)) is not None:
                return MissingContent(manifest=False, digests=[])
            lacking = await self._blobs.lacking(await self._file_keys(tree))
            if not lacking:
                await put_whole(self._blobs, _key(self._complete, tree), b"")
            return MissingContent(manifest=False, digests=[key.rpartition("/")[2] for key in lacking])

    async def put_manifest(self, tree: str, manifest: bytes) -> int:
        """Returns the size of its files."""
        if hashlib.sha256(manifest).hexdigest() != tree:
            raise InvalidInputError("The manifest does not have the SHA-256 that it was sent under.")
        size = sum(entry.size for entry in _entries(manifest))
        await put_whole(self._blobs, _key(self._manifests, tree), manifest)
        return size

    async def put_file(self, digest: str, content: AsyncIterable[bytes]) -> None:
        async def checked() -> AsyncIterator[bytes]:
            seen = hashlib.sha256()
            async for data in content:
                seen.update(data)
                yield data
            if seen.hexdigest() != digest:
                raise InvalidInputError("A file changed while it was being sent.", "Run the command again.")

        await self._blobs.put(_key(self._files, digest), checked())

    async def manifest(self, tree: str) -> bytes:
        return await read_whole(self._blobs, _key(self._manifests, tree))

    def content(self, digest: str) -> AsyncIterator[bytes]:
        return self._blobs.read(_key(self._files, digest))

    async def discard(self, tree: str) -> None:
        """After a node found it damaged, as a power cut can leave it: the next command sends it afresh."""
        await self._blobs.delete(
            [_key(self._complete, tree), *await self._file_keys(tree), _key(self._manifests, tree)]
        )
        await self._blobs.delete(list(await self._blobs.written_at(self._complete)))

    async def sweep(self, *, keep: set[str], unused_since: float) -> None:
        for shelf in {"", *(key.split("/")[2] for key in await self._blobs.written_at(_SHELVES))}:
            await self.on(shelf)._sweep(keep, unused_since)

    async def _sweep(self, keep: set[str], unused_since: float) -> None:
        async with self._not_sweeping:
            needed: set[str] = set()
            for key, used_at in (await self._blobs.written_at(self._manifests)).items():
                tree = key.rpartition("/")[2]
                if not _DIGEST.fullmatch(tree):
                    continue
                if tree in keep or used_at >= unused_since:
                    needed.update(await self._file_keys(tree))
                else:
                    await self._blobs.delete([_key(self._complete, tree), key])
            files = await self._blobs.written_at(self._files)
            await self._blobs.delete(
                [key for key, at in files.items() if key not in needed and at < unused_since]
            )

    async def _file_keys(self, tree: str) -> list[str]:
        manifest = await self.manifest(tree)
        entries = _entries(manifest) if hashlib.sha256(manifest).hexdigest() == tree else []
        return list(
            dict.fromkeys(_key(self._files, entry.content) for entry in entries if entry.kind == "file")
        )


def _key(folder: str, digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise InvalidInputError(f"{digest[:80]!r} is not a SHA-256 in lower-case hex.")
    return f"{folder}/{digest[:2]}/{digest}"


def _entries(manifest: bytes) -> list[TreeEntry]:
    try:
        return msgspec.json.decode(manifest, type=list[TreeEntry])
    except msgspec.DecodeError as error:
        raise InvalidInputError(f"The manifest is malformed: {error}.") from error
