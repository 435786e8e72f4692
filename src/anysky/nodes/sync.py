"""Sends a node what it lacks of a snapshot."""

import hashlib
from collections.abc import AsyncIterator
from typing import Protocol

from anysky.agent.protocol.link import CHUNK_BYTES, Link, Refusal


class Store(Protocol):
    async def manifest(self, tree: str) -> bytes: ...

    def content(self, digest: str) -> AsyncIterator[bytes]: ...


async def sync_tree(link: Link, store: Store, *, target: str, tree: str, epoch: int) -> str | None:
    """Returns the node's warning, if it has one."""
    with link.open("sync", target=target, tree=tree, epoch=epoch) as stream:
        if (await stream.receive_json())["manifest"]:
            manifest = await store.manifest(tree)
            if hashlib.sha256(manifest).hexdigest() != tree:
                raise Refusal("damaged", "the server's copy is damaged; run the command again")
            await stream.send(manifest)
            # Small files travel together: a message costs more than a kilobyte does.
            batch = bytearray()
            for digest in (await stream.receive_json())["need"]:
                async for data in store.content(digest):
                    batch += data
                    if len(batch) >= CHUNK_BYTES:
                        await stream.send(bytes(batch))
                        batch.clear()
            if batch:
                await stream.send(bytes(batch))
            stream.finish()
        warning: str | None = (await stream.receive_json())["warning"]
        return warning
