"""Many message streams over one byte pipe, each with its own flow control, plus heartbeats.

The side that dials opens streams, naming a method; the other side runs a handler for each. The server
uses this module too, so both ends of a link are the same code.
"""

from __future__ import annotations

import asyncio
import json
import logging
import struct
from collections import deque
from typing import Any, Awaitable, Callable, Dict, Mapping, Protocol

from anysky.agent.protocol.messages import PROTOCOL_VERSION

CHUNK_BYTES = 64 * 1024
WINDOW_BYTES = 1024 * 1024
MAX_FRAME_BYTES = 16 * 1024 * 1024
MAX_MESSAGE_BYTES = 256 * 1024 * 1024
HEARTBEAT_SECONDS = 2.0
# Counted in beats, not seconds, so that waking from sleep does not look like silence.
MISSED_HEARTBEATS = 5
# Fewer would happen whenever one side's beat comes a moment late.
_QUIET_BEATS = 3

_HEADER = struct.Struct("!BII")  # kind, stream, length
_CREDIT = struct.Struct("!I")
# A sender may begin a chunk while it has any credit left, and needs none to finish.
_MOST_UNREAD_BYTES = WINDOW_BYTES + 2 * CHUNK_BYTES
_PING, _OPEN, _PART, _MESSAGE, _GRANT, _END, _RESET = range(7)

log = logging.getLogger(__name__)

Arguments = Dict[str, Any]
Handler = Callable[["Stream", Arguments], Awaitable[Any]]


class LinkBroken(Exception):
    """The other side cannot be heard. What it did with anything in flight is unknown."""


class Refusal(Exception):
    """The other side heard the request and turned it down."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Reader(Protocol):
    async def readexactly(self, n: int) -> bytes: ...


class Writer(Protocol):
    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Stream:
    def __init__(self, link: Link, number: int) -> None:
        self._link = link
        self._number = number
        self._inbox: deque[tuple[int, bytes]] = deque()
        self._parts = bytearray()
        self._credit = WINDOW_BYTES
        self._owed = 0
        self._unread = 0
        self._sending = asyncio.Lock()
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._failure: Exception | None = None
        self._handler: asyncio.Future[None] | None = None

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def send(self, message: bytes) -> None:
        async with self._sending:
            for start in range(0, len(message) or 1, CHUNK_BYTES):
                while self._credit <= 0 and self._failure is None:
                    self._writable.clear()
                    await self._writable.wait()
                if self._failure is not None:
                    raise self._failure
                part = message[start : start + CHUNK_BYTES]
                self._credit -= len(part) + _HEADER.size
                is_last = start + CHUNK_BYTES >= len(message)
                self._link._write(_MESSAGE if is_last else _PART, self._number, part)

    async def receive(self) -> bytes | None:
        """The next message, or None once the other side has finished."""
        while True:
            while not self._inbox:
                if self._failure is not None:
                    raise self._failure
                self._readable.clear()
                await self._readable.wait()
            if self._inbox[0][0] == _END:
                return None
            kind, part = self._inbox.popleft()
            self._grant(len(part) + _HEADER.size)
            if kind == _MESSAGE and not self._parts:
                return part
            self._parts += part
            if len(self._parts) > MAX_MESSAGE_BYTES:
                raise LinkBroken("a message was too large")
            if kind == _MESSAGE:
                message, self._parts = bytes(self._parts), bytearray()
                return message

    def __aiter__(self) -> Stream:
        return self

    async def __anext__(self) -> bytes:
        message = await self.receive()
        if message is None:
            raise StopAsyncIteration
        return message

    async def send_json(self, value: object) -> None:
        await self.send(json.dumps(value).encode())

    async def receive_json(self) -> Any:
        message = await self.receive()
        if message is None:
            raise LinkBroken("a stream ended early")
        return json.loads(message)

    def finish(self) -> None:
        """Say that nothing more will be sent."""
        if self._failure is None:
            self._link._write(_END, self._number)

    def close(self, refusal: Refusal | None = None) -> None:
        if self._link._streams.pop(self._number, None) is not None:
            detail = json.dumps([refusal.code, str(refusal)]).encode() if refusal else b""
            self._link._write(_RESET, self._number, detail)
        self._fail(Refusal("closed", "the stream was closed"))

    def _grant(self, size: int) -> None:
        self._unread -= size
        self._owed += size
        if self._owed >= WINDOW_BYTES // 4:
            self._link._write(_GRANT, self._number, _CREDIT.pack(self._owed))
            self._owed = 0

    def _deliver(self, kind: int, payload: bytes) -> None:
        if kind == _GRANT:
            self._credit += _CREDIT.unpack(payload)[0]
            self._writable.set()
            return
        self._unread += len(payload) + _HEADER.size
        if self._unread > _MOST_UNREAD_BYTES:
            raise ValueError("a stream was sent more than its window")
        self._inbox.append((kind, payload))
        self._readable.set()

    def _fail(self, failure: Exception) -> None:
        self._failure = self._failure or failure
        self._readable.set()
        self._writable.set()

    def _abort(self, failure: Exception) -> None:
        self._fail(failure)
        if self._handler is not None:
            self._handler.cancel()


class Link:
    def __init__(
        self,
        reader: Reader,
        writer: Writer,
        handlers: Mapping[str, Handler] | None = None,
        missed_heartbeats: int = MISSED_HEARTBEATS,
    ) -> None:
        self._missed_heartbeats = missed_heartbeats
        self._reader = reader
        self._writer = writer
        self._handlers = handlers or {}
        self._streams: dict[int, Stream] = {}
        self._last_number = 0
        self._silent_beats = 0
        self._closed = asyncio.Event()
        self.failure: LinkBroken | None = None
        self.on_quiet: Callable[[], None] = lambda: None  # called at each beat while it `is_quiet`
        self._tasks = [asyncio.ensure_future(self._read()), asyncio.ensure_future(self._beat())]

    @property
    def is_quiet(self) -> bool:
        """It has not been given up yet, but is no proof that the other side is there."""
        return self._silent_beats >= _QUIET_BEATS

    def open(self, method: str, **arguments: object) -> Stream:
        if self.failure is not None:
            raise self.failure
        self._last_number += 1
        stream = self._streams[self._last_number] = Stream(self, self._last_number)
        self._write(_OPEN, self._last_number, json.dumps([method, arguments]).encode())
        return stream

    async def greeted(self) -> Link:
        """Itself, once the other side has accepted our version. Otherwise it is closed."""
        try:
            await self.call("hello", version=PROTOCOL_VERSION)
        except BaseException:
            self.close()
            raise
        return self

    async def call(self, method: str, **arguments: object) -> Any:
        with self.open(method, **arguments) as stream:
            reply = await stream.receive()
            return None if reply is None else json.loads(reply)

    async def wait_closed(self) -> None:
        await self._closed.wait()

    def close(self, cause: str = "the link was closed") -> None:
        if self.failure is not None:
            return
        self.failure = LinkBroken(cause)
        streams, self._streams = self._streams, {}
        for stream in streams.values():
            stream._abort(self.failure)
        for task in self._tasks:
            task.cancel()
        self._writer.close()
        self._closed.set()

    def _write(self, kind: int, number: int, payload: bytes = b"") -> None:
        # No draining is needed: the windows bound what can pile up.
        if self.failure is None:
            try:
                self._writer.write(_HEADER.pack(kind, number, len(payload)) + payload)
            except (OSError, RuntimeError) as error:
                self.close(f"the connection broke ({error})")

    async def _beat(self) -> None:
        while self._silent_beats <= self._missed_heartbeats:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._silent_beats += 1
            self._write(_PING, 0)
            if self.is_quiet:
                self.on_quiet()
        self.close(f"no heartbeat for {self._missed_heartbeats * HEARTBEAT_SECONDS:g} s")

    async def _read(self) -> None:
        try:
            while self.failure is None:
                kind, number, length = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
                if kind > _RESET or length > MAX_FRAME_BYTES:
                    raise ValueError("a damaged frame arrived")
                payload = await self._reader.readexactly(length) if length else b""
                self._silent_beats = 0
                self._dispatch(kind, number, payload)
        except EOFError:
            self.close("the other side closed the connection")
        except Exception as error:  # noqa: BLE001 - each transport has errors of its own
            self.close(f"the connection broke ({error})")

    def _dispatch(self, kind: int, number: int, payload: bytes) -> None:
        if kind == _OPEN:
            if number in self._streams:
                raise ValueError("a stream was opened twice")
            method, arguments = json.loads(payload)
            stream = self._streams[number] = Stream(self, number)
            stream._handler = asyncio.ensure_future(self._serve(stream, method, arguments))
        elif kind == _PING or number not in self._streams:
            return
        elif kind == _RESET:
            code, message = json.loads(payload) if payload else ("closed", "the stream was closed")
            self._streams.pop(number)._abort(Refusal(code, message))
        else:
            self._streams[number]._deliver(kind, payload)

    async def _serve(self, stream: Stream, method: str, arguments: Arguments) -> None:
        try:
            if method not in self._handlers:
                raise Refusal("unknown_method", f"this agent cannot {method}")
            reply = await self._handlers[method](stream, arguments)
            if reply is not None:
                await stream.send_json(reply)
            stream.finish()
        except Refusal as refusal:
            stream.close(refusal)
        except (OSError, LinkBroken) as error:
            stream.close(Refusal("failed", str(error)))
        except Exception as error:
            log.exception("%s failed", method)
            stream.close(Refusal("failed", f"{type(error).__name__}: {error}"))
