"""Reaching into a node through the server: programs, copies and tunnels."""

import contextlib
import io
import socket
import tarfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from anysky.agent.protocol import marks
from anysky.agent.ssh import archive
from anysky.api.calls import SessionOrder
from anysky.client.transport.connection import Breaks, Cut, dial, path, refusal
from anysky.errors import AnyskyError

CHUNK_BYTES = 64 * 1024 - 1


def open_socket(node: str, kind: str, **query: object) -> ClientConnection:
    breaks = Breaks()
    while True:
        with breaks.tolerated():
            line = dial(breaks.happened)
            try:
                return connect(
                    f"ws://{line.host}{line.prefix}{path('nodes', node, kind, **query)}",
                    sock=line.connection,
                    unix=line.connection.family not in (socket.AF_INET, socket.AF_INET6),
                    additional_headers=line.headers,
                    compression=None,
                    open_timeout=60,
                    ping_interval=20 if line.is_remote else None,  # or a proxy ends a quiet shell
                    ping_timeout=None,
                    close_timeout=1,
                )
            except InvalidStatus as error:
                raise refusal(error.response.status_code, bytes(error.response.body)) from None
            except (OSError, EOFError, WebSocketException) as error:
                raise Cut(str(error)) from error


def messages(websocket: ClientConnection) -> Iterator[bytes]:
    with contextlib.suppress(ConnectionClosed):
        yield from (message for message in websocket if isinstance(message, bytes))


def feed(websocket: ClientConnection, read: Callable[[], bytes]) -> None:
    """In the background, sends what `read` gives as input, until it gives nothing."""

    def run() -> None:
        with contextlib.suppress(ConnectionClosed):
            with contextlib.suppress(OSError):
                while data := read():
                    websocket.send(marks.INPUT + data)
            websocket.send(marks.END_OF_INPUT)

    threading.Thread(target=run, daemon=True).start()


class Session:
    """A program on a node."""

    def __init__(self, node: str, order: SessionOrder) -> None:
        self._node = node
        self.websocket = open_socket(node, "session")
        self.websocket.send(msgspec.json.encode(order))
        self.exit_code = 0

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.websocket.close()

    def output(self, on_errors: Callable[[bytes], object]) -> Iterator[bytes]:
        for message in messages(self.websocket):
            channel, data = message[:1], message[1:]
            if channel == marks.OUTPUT:
                yield data
            elif channel == marks.ERRORS:
                on_errors(data)
            elif channel == marks.EXIT:
                self.exit_code = int(data)
                return
            elif channel == marks.FAILURE:
                raise AnyskyError(f"The session on {self._node} ended: {data.decode(errors='replace')}.")
        raise AnyskyError(f"The connection to {self._node} was lost.")


def copy_from(node: str, source: str, destination: str) -> None:
    errors = bytearray()
    with Session(node, SessionOrder(archive=("pack", source))) as session:
        chunks = session.output(errors.extend)
        try:
            archive.unpack(io.BufferedReader(_Reader(chunks)), destination, archive.top_name(source))
        except OSError as error:
            raise AnyskyError(f"Cannot copy to {destination}: {archive.describe(error)}.") from error
        except tarfile.TarError as error:
            if not errors:
                raise AnyskyError(f"Cannot copy from {node}: {error}.") from error
        _finish(session, chunks, errors, f"from {node}")


def copy_to(node: str, source: str, destination: str) -> None:
    errors = bytearray()
    with Session(node, SessionOrder(archive=("unpack", destination))) as session:
        try:
            archive.pack(source, io.BufferedWriter(_Writer(session.websocket)))
            session.websocket.send(marks.END_OF_INPUT)
        except ConnectionClosed:
            pass  # the node gave up first, and has said why
        except OSError as error:
            raise AnyskyError(f"Cannot copy {archive.describe(error)}.") from error
        _finish(session, session.output(errors.extend), errors, f"to {node}")


def _finish(session: Session, chunks: Iterator[bytes], errors: bytearray, where: str) -> None:
    for _ in chunks:
        continue
    if session.exit_code:
        raise AnyskyError(f"Cannot copy {where}: {errors.decode(errors='replace').strip()}.")


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._left = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._left or next(self._chunks, b"")
        size = min(len(buffer), len(data))
        buffer[:size], self._left = data[:size], data[size:]
        return size


class _Writer(io.RawIOBase):
    def __init__(self, websocket: ClientConnection) -> None:
        self._websocket = websocket

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        part = bytes(data[:CHUNK_BYTES])
        self._websocket.send(marks.INPUT + part)
        return len(part)


def tunnel(node: str, port: int, local: socket.socket) -> None:
    """Carries one TCP connection until both directions have ended."""
    with local, open_socket(node, "tunnel", port=port) as websocket, contextlib.suppress(ConnectionError):
        feed(websocket, lambda: local.recv(CHUNK_BYTES))
        try:
            for message in messages(websocket):
                if message[:1] == marks.OUTPUT:
                    local.sendall(message[1:])
                elif message[:1] == marks.END_OF_OUTPUT:
                    _shut(local, socket.SHUT_WR)
                elif message[:1] == marks.FAILURE:
                    raise AnyskyError(f"A connection was dropped: {message[1:].decode(errors='replace')}.")
        finally:
            _shut(local, socket.SHUT_RDWR)  # closing alone would not wake the thread that reads it


def _shut(connection: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(how)
