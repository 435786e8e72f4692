"""Sockets on the node that lead back to the user: `ssh -R`, and the forwarded key agent of `ssh -A`."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import tempfile

from anysky.agent.protocol.link import Arguments, LinkBroken, Refusal, Stream
from anysky.agent.ssh import sessions


class Listeners:
    """Only the server opens streams. So it is told of each connection, and then asks for it."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._waiting: dict[int, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}
        self.handlers = {"listen": self._listen, "accept": self._accept}

    async def _listen(self, stream: Stream, arguments: Arguments) -> None:
        """On a loopback `port`, or with none on a private Unix socket. First says where."""
        own: set[int] = set()

        async def announce(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            number = next(self._numbers)
            self._waiting[number] = reader, writer
            own.intersection_update(self._waiting)
            own.add(number)
            with contextlib.suppress(LinkBroken, Refusal):
                await stream.send_json(number)

        with contextlib.ExitStack() as stack:
            if arguments["port"] is None:
                path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory(prefix="ssh-")), "agent")
                server = await asyncio.start_unix_server(announce, path)
            else:
                server = await asyncio.start_server(announce, "127.0.0.1", arguments["port"])
            try:
                name = server.sockets[0].getsockname()
                await stream.send_json(name if arguments["port"] is None else name[1])
                await stream.receive()
            finally:
                server.close()
                for number in own & self._waiting.keys():
                    self._waiting.pop(number)[1].close()

    async def _accept(self, stream: Stream, arguments: Arguments) -> None:
        if arguments["connection"] not in self._waiting:
            raise Refusal("no_connection", "that connection has been closed")
        await sessions.carry(stream, *self._waiting.pop(arguments["connection"]))
