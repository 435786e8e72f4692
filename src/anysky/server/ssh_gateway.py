"""Speaks SSH to the user's own `ssh`, and passes its sessions and forwarded ports on to a node's agent.

The connection arrives through the API, which has already checked the caller, so SSH asks for no login.
"""

import asyncio
import contextlib
import json
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import asyncssh
from aiohttp import WSMsgType, web

from anysky.agent.protocol import marks
from anysky.agent.protocol.link import CHUNK_BYTES, Link, LinkBroken, Refusal, Stream
from anysky.nodes.ssh_dial import Notebook

_TOPIC, _NAME = "server", "ssh-host-key"
_making_key = asyncio.Lock()


async def host_key(notebook: Notebook) -> asyncssh.SSHKey:
    async with _making_key:
        text = await notebook.get(_TOPIC, _NAME)
        if text is None:
            text = asyncssh.generate_private_key("ssh-ed25519").export_private_key().decode()
            await notebook.put(_TOPIC, _NAME, text)
    return asyncssh.import_private_key(text)


async def serve(websocket: web.WebSocketResponse, link: Link, key: asyncssh.SSHKey) -> None:
    near, far = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=near)

    async def inward() -> None:
        async for message in websocket:
            if message.type == WSMsgType.BINARY:
                writer.write(message.data)
                await writer.drain()

    async def outward() -> None:
        while data := await reader.read(CHUNK_BYTES):
            await websocket.send_bytes(data)

    async def speak() -> None:
        options: dict[str, Any] = {
            "encoding": None,
            "line_editor": False,
            "agent_forwarding": True,
            "gss_host": None,
        }
        async with asyncssh.run_server(
            far, server_factory=lambda: _Server(link), server_host_keys=[key], **options
        ):
            await link.wait_closed()

    tasks = [asyncio.create_task(work()) for work in (inward, outward, speak)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        writer.close()
        await asyncio.gather(*tasks, return_exceptions=True)
    await websocket.close()


class _Server(asyncssh.SSHServer):
    def __init__(self, link: Link) -> None:
        self._link = link

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> "_Session":
        return _Session(self._link, self._connection)

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> Any:
        return _Tunnel.connect(self._link, "tunnel", host=dest_host, port=dest_port)

    async def server_requested(self, listen_host: str, listen_port: int) -> "_Listener | bool":
        def open_channel(tunnel: _Tunnel) -> Awaitable[object]:
            return self._connection.create_connection(lambda: tunnel, listen_host, listener.get_port())

        listener = _Listener(self._link, open_channel)
        try:
            await listener.open(listen_port)
        except (LinkBroken, Refusal):
            return False
        return listener


class _Listener(asyncssh.SSHListener):
    """A socket on the node. Each connection to it becomes a channel to the user's `ssh`."""

    def __init__(self, link: Link, open_channel: Callable[["_Tunnel"], Awaitable[object]]) -> None:
        super().__init__()
        self._link = link
        self._open_channel = open_channel
        self._stream: Stream | None = None
        self._task: asyncio.Task[None] | None = None
        self.place: Any = None

    async def open(self, port: int | None) -> None:
        self._stream = self._link.open("listen", port=port)
        self.place = await self._stream.receive_json()
        self._task = asyncio.create_task(self._accept_all(self._stream))

    def get_port(self) -> int:
        return int(self.place)

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    async def _accept_all(self, stream: Stream) -> None:
        async with asyncio.TaskGroup() as accepting:
            with contextlib.suppress(LinkBroken, Refusal):
                async for message in stream:
                    accepting.create_task(self._accept(json.loads(message)))

    async def _accept(self, number: int) -> None:
        with contextlib.suppress(asyncssh.Error):
            tunnel = await _Tunnel.connect(self._link, "accept", connection=number)
            try:
                await self._open_channel(tunnel)
            except (asyncssh.Error, OSError):
                tunnel.connection_lost(None)


class _Bridge:
    """Joins an SSH channel to a stream. Each side waits for the other, so nothing piles up here."""

    def __init__(self) -> None:
        self._channel: Any = None
        self._inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._may_write = asyncio.Event()
        self._may_write.set()
        self._tasks: list[asyncio.Task[None]] = []
        self._stream: Stream | None = None
        self._output_has_ended = False

    def connection_made(self, chan: Any) -> None:
        self._channel = chan

    def connection_lost(self, exc: Exception | None) -> None:
        if exc is None and self._output_has_ended:
            # `ssh` closes a tunnel once it has sent its last bytes, which may not have reached the node yet.
            self._inbox.put_nowait(marks.END_OF_INPUT)
            self._tasks[-1].add_done_callback(lambda _: self._let_go())
        else:
            self._let_go()

    def _let_go(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._stream is not None:
            self._stream.close()

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._inbox.put_nowait(marks.INPUT + data)
        self._channel.pause_reading()

    def eof_received(self) -> bool:
        self._inbox.put_nowait(marks.END_OF_INPUT)
        return True

    def pause_writing(self) -> None:
        self._may_write.clear()

    def resume_writing(self) -> None:
        self._may_write.set()

    def _join(self, stream: Stream) -> None:
        self._stream = stream
        self._tasks += [asyncio.create_task(self._inward(stream)), asyncio.create_task(self._outward(stream))]

    async def _inward(self, stream: Stream) -> None:
        with contextlib.suppress(LinkBroken, Refusal):
            while True:
                await stream.send(await self._inbox.get())
                self._channel.resume_reading()

    async def _outward(self, stream: Stream) -> None:
        with contextlib.suppress(OSError), contextlib.closing(self._channel):
            try:
                async for message in stream:
                    await self._may_write.wait()
                    self._write(message[:1], message[1:])
            except (LinkBroken, Refusal) as error:
                self._fail(str(error))

    def _write(self, channel: bytes, data: bytes) -> None:
        if channel == marks.OUTPUT:
            self._channel.write(data)
        elif channel == marks.ERRORS:
            self._channel.write_stderr(data)
        elif channel == marks.END_OF_OUTPUT:
            self._output_has_ended = True
            self._channel.write_eof()
        elif channel == marks.EXIT:
            self._channel.exit(int(data))

    def _fail(self, cause: str) -> None:
        """A tunnel has no way to say why."""


class _Session(_Bridge, asyncssh.SSHServerSession[bytes]):
    def __init__(self, link: Link, connection: asyncssh.SSHServerConnection) -> None:
        super().__init__()
        self._link = link
        self._order: dict[str, object] = {}
        self._key_agent = _Listener(link, lambda tunnel: connection.create_agent_connection(lambda: tunnel))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._key_agent.close()

    def pty_requested(
        self, term_type: str, term_size: tuple[int, int, int, int], term_modes: Mapping[int, int]
    ) -> bool:
        self._order["terminal"] = {
            "term": term_type or "xterm",
            "rows": term_size[1],
            "columns": term_size[0],
        }
        return True

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        self._inbox.put_nowait(marks.RESIZE + f"{height} {width}".encode())

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        self._order["command"] = command
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        self._order["sftp"] = True
        return subsystem == "sftp"

    def session_started(self) -> None:
        self._tasks.append(asyncio.create_task(self._start()))

    async def _start(self) -> None:
        try:
            if self._channel.get_agent_path():
                await self._key_agent.open(None)
            self._join(self._link.open("session", **self._order, key_agent=self._key_agent.place))
        except (LinkBroken, Refusal) as error:
            self._fail(str(error))

    def _fail(self, cause: str) -> None:
        self._channel.write_stderr(f"anysky: {cause}\r\n".encode())
        self._channel.exit(255)


class _Tunnel(_Bridge, asyncssh.SSHTCPSession[bytes], asyncssh.SSHUNIXSession[bytes]):
    @classmethod
    async def connect(cls, link: Link, method: str, **arguments: object) -> "_Tunnel":
        tunnel = cls()
        try:
            tunnel._stream = link.open(method, **arguments)
            await tunnel._stream.receive()
        except (LinkBroken, Refusal) as error:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(error)) from error
        return tunnel

    def session_started(self) -> None:
        assert self._stream is not None
        self._join(self._stream)
