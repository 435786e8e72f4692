"""Connections to a port on a node, through a link of the gateway's own."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from anysky.agent.protocol import marks
from anysky.agent.protocol.link import WINDOW_BYTES, Link, LinkBroken, Refusal, Stream
from anysky.gateway.contract import Target, Ticket

OpenLink = Callable[[Ticket], Awaitable[Link]]  # raises ConnectionError
_RETRY_SECONDS = (0.2, 5.0)  # at first, and at most
_HIGH_WATER_BYTES = WINDOW_BYTES // 4


class Tunnel:
    def __init__(self, target: Target, open_link: OpenLink) -> None:
        self.ticket = target.ticket
        self.on_change: Callable[[], None] = lambda: None
        self._port = target.port
        self._open_link = open_link
        self._link: Link | None = None
        self._failure = ""
        self._has_tried = asyncio.Event()
        self._task = asyncio.create_task(self._keep_linked())

    async def connect(self, protocol: asyncio.Protocol) -> asyncio.Transport:
        """Returns once the replica has accepted. Raises OSError, and then nothing was sent."""
        await self._has_tried.wait()
        if self._link is None:
            raise ConnectionError(self._failure)
        with contextlib.ExitStack() as cleanup:
            try:
                stream = cleanup.enter_context(self._link.open("tunnel", host="localhost", port=self._port))
                await stream.receive()
            except LinkBroken as error:
                raise ConnectionError(f"the link to its node broke: {error}") from error
            except Refusal as error:
                is_refused = error.code == "no_listener"
                raise ConnectionError("Connection refused" if is_refused else str(error)) from error
            cleanup.pop_all()
        return _StreamTransport(stream, protocol)

    def close(self) -> None:
        self._task.cancel()
        if self._link is not None:
            self._link.close()

    async def _keep_linked(self) -> None:
        pause, longest = _RETRY_SECONDS
        while True:
            try:
                self._link = await self._open_link(self.ticket)
            except ConnectionError as error:
                self._failure, pause = f"its node cannot be reached: {error}", min(pause * 2, longest)
            else:
                self._has_tried.set()
                self._link.on_quiet = self.on_change
                self.on_change()
                await self._link.wait_closed()
                self._failure, self._link = f"the link to its node broke: {self._link.failure}", None
                pause = _RETRY_SECONDS[0]
            self._has_tried.set()
            self.on_change()
            await asyncio.sleep(pause)


class _StreamTransport(asyncio.Transport):
    """Makes one of the link's streams look like a socket, with back-pressure both ways."""

    def __init__(self, stream: Stream, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._stream = stream
        self._protocol = protocol
        self._outbox: list[bytes] = []
        self._unsent = 0
        self._is_congested = False
        self._has_output = asyncio.Event()
        self._may_read = asyncio.Event()
        self._may_read.set()
        protocol.connection_made(self)
        self._tasks = [asyncio.create_task(self._send()), asyncio.create_task(self._receive())]

    def write(self, data: Any) -> None:
        self._outbox.append(data)
        self._unsent += len(data)
        self._has_output.set()
        if self._unsent > _HIGH_WATER_BYTES and not self._is_congested:
            self._is_congested = True
            self._protocol.pause_writing()

    def pause_reading(self) -> None:
        self._may_read.clear()

    def resume_reading(self) -> None:
        self._may_read.set()

    def is_closing(self) -> bool:
        return not self._tasks

    def close(self) -> None:
        self._end(None)

    def abort(self) -> None:
        self._end(None)

    def _end(self, error: Exception | None) -> None:
        tasks, self._tasks = self._tasks, []
        if tasks:
            self._stream.close()
            for task in tasks:
                task.cancel()
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, error)

    async def _send(self) -> None:
        with contextlib.suppress(LinkBroken, Refusal):  # the reader learns of it, after what had arrived
            while await self._has_output.wait():
                self._has_output.clear()
                data, self._outbox = b"".join([marks.INPUT, *self._outbox]), []
                await self._stream.send(data)
                self._unsent -= len(data) - len(marks.INPUT)
                if self._is_congested and self._unsent <= _HIGH_WATER_BYTES:
                    self._is_congested = False
                    self._protocol.resume_writing()

    async def _receive(self) -> None:
        try:
            async for message in self._stream:
                if message[:1] != marks.OUTPUT or not self._tasks:
                    break
                self._protocol.data_received(message[1:])
                await self._may_read.wait()
        except (LinkBroken, Refusal) as error:
            self._end(ConnectionError(f"its tunnel broke: {error}"))
        if self._tasks:
            self._protocol.eof_received()
        self._end(None)
