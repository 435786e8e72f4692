"""Passes this node's requests for pinned files to the server, on a stream that the server holds open."""

from __future__ import annotations

import asyncio
import contextlib
import json

from anysky.agent import folder
from anysky.agent.changes import Changes
from anysky.agent.protocol.link import Arguments, LinkBroken, Refusal, Stream

# Long enough for a server to restart, or to link again.
_SERVER_SECONDS = 20
_TRIES = 3


class Relay:
    def __init__(self) -> None:
        self._streams: list[Stream] = []
        self._changes = Changes()
        self._turn = asyncio.Lock()

    async def listen(self) -> None:
        await asyncio.start_unix_server(self._answer, folder.TOOLS_SOCKET)

    async def hold(self, stream: Stream, _arguments: Arguments) -> None:
        self._streams.append(stream)
        self._changes.announce()
        try:
            await asyncio.Event().wait()
        finally:
            self._streams.remove(stream)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One line of JSON each way, and then the file."""
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, LinkBroken, Refusal):
            request = await reader.readline()
            async with self._turn:
                stream, reply = await self._ask(request)
                writer.write(json.dumps(reply).encode() + b"\n")
                # To the end even if the asker has gone, or the next would get the rest.
                while stream is not None and reply["error"] is None and (data := await stream.receive()):
                    if not writer.is_closing():
                        writer.write(data)
                        with contextlib.suppress(ConnectionError):
                            await writer.drain()

    async def _ask(self, request: bytes) -> tuple[Stream | None, Arguments]:
        for _ in range(_TRIES):
            if not request or not await self._changes.until(lambda: self._streams, _SERVER_SECONDS):
                break
            stream = self._streams[-1]
            try:
                await stream.send(request)
                return stream, await stream.receive_json()
            except (LinkBroken, Refusal):
                await self._changes.until(lambda: stream not in self._streams, 0.1)  # noqa: B023
        return None, {"error": "no server is connected"}
