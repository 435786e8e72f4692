"""The calling side of `ssh` between nodes.

The work is done in a child, which tells its parent the exit code. In a job, the child then stays for as
long as the command's daemons do. Cancelling the job reaches it, and through it those daemons.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import select
import signal
import socket
import ssl
import sys
import termios
import tty
from typing import Any, Iterator

from anysky.agent.environment.roster import FAILED, OWN_SOCKET, Roster
from anysky.agent.protocol import marks, peers
from anysky.agent.protocol.link import CHUNK_BYTES, Link, LinkBroken, Refusal, Stream

_STOP_SECONDS = 10
_DESCRIPTOR_OF = {marks.OUTPUT: 1, marks.ERRORS: 2}


class Visit:
    def __init__(
        self,
        roster: Roster,
        node: int,
        order: dict[str, Any],
        *,
        wants_terminal: bool,
        reads_input: bool,
        in_background: bool,
        connect_seconds: float,
    ) -> None:
        self._roster = roster
        self._node = node
        self._order = {**order, "terminal": _terminal() if wants_terminal else None}
        self._reads_input = reads_input
        self._in_background = in_background
        self._connect_seconds = connect_seconds
        self._link: Link | None = None
        self._parent: socket.socket

    def run(self) -> int:
        _keep_only_standard_descriptors()
        child, self._parent = socket.socketpair()
        if os.fork():
            self._parent.close()
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            return (child.recv(1) or [FAILED])[0]
        child.close()
        os.chdir(self._roster.folder)
        asyncio.run(self._run_until_stopped())
        return 0

    async def _run_until_stopped(self) -> None:
        loop, work = asyncio.get_running_loop(), asyncio.ensure_future(self._work())
        stop = asyncio.Event()
        work.add_done_callback(lambda _: stop.set())
        loop.add_reader(self._parent, self._on_parent_gone, stop)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, stop.set)
        await stop.wait()
        if not work.done() and self._link is not None and self._order["in_job"]:
            with contextlib.suppress(LinkBroken, Refusal, asyncio.TimeoutError):
                await asyncio.wait_for(self._link.call("stop"), _STOP_SECONDS)
        work.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await work
        os._exit(0)  # a thread may be stuck writing to a pipe that nobody reads

    def _on_parent_gone(self, stop: asyncio.Event) -> None:
        asyncio.get_running_loop().remove_reader(self._parent)
        stop.set()

    async def _work(self) -> None:
        try:
            self._link = await self._connect()
            stream = self._link.open("visit", **self._order)
            if self._in_background:
                self._release_parent(0)
            with _raw_terminal(self._order["terminal"] is not None):
                code = await self._relay(stream)
            for descriptor in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            self._release_parent(code)
            await stream.receive()
        except BrokenPipeError:
            return
        except (OSError, LinkBroken, Refusal) as error:
            name, address = self._roster.names[self._node], self._roster.addresses[self._node]
            print(f"ssh: {name} ({address}): {error}", file=sys.stderr)

    def _release_parent(self, code: int) -> None:
        if self._parent.fileno() >= 0:
            os.setsid()
            asyncio.get_running_loop().remove_reader(self._parent)
            with self._parent:
                self._parent.send(bytes([code & 0xFF]))

    async def _connect(self) -> Link:
        """Keeps trying, since the node may be new or its agent restarting, with another port."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._connect_seconds
        while True:
            try:
                reader, writer = await asyncio.wait_for(self._dial(), max(deadline - loop.time(), 1))
            except (OSError, asyncio.TimeoutError) as error:
                if loop.time() >= deadline:
                    cause = str(error) or "timed out"
                    raise LinkBroken(f"no answer in {self._connect_seconds:g} s: {cause}") from error
                await asyncio.sleep(0.05)
            else:
                return Link(reader, writer, None, peers.VISIT_MISSED_HEARTBEATS)

    async def _dial(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._node == self._roster.own_node:
            return await asyncio.open_unix_connection(OWN_SOCKET)
        port = self._roster.port_of(self._node)
        if not port:
            raise ConnectionError("the head has not reached it yet")
        context = peers.tls_context(ssl.PROTOCOL_TLS_CLIENT)
        return await asyncio.open_connection(self._roster.addresses[self._node], port, ssl=context)

    async def _relay(self, stream: Stream) -> int:
        loop, typing = asyncio.get_running_loop(), asyncio.ensure_future(self._send_input(stream))
        if self._order["terminal"]:
            loop.add_signal_handler(signal.SIGWINCH, lambda: asyncio.ensure_future(_send_size(stream)))
        try:
            async for message in stream:
                if message[:1] == marks.EXIT:
                    return int(message[1:])
                await loop.run_in_executor(None, _write, _DESCRIPTOR_OF[message[:1]], message[1:])
        finally:
            typing.cancel()
            await asyncio.wait([typing])
        raise LinkBroken("the command ended without an exit code")

    async def _send_input(self, stream: Stream) -> None:
        with contextlib.suppress(LinkBroken, Refusal):
            while self._reads_input and (data := await _read_input()):
                await stream.send(marks.INPUT + data)
            await stream.send(marks.END_OF_INPUT)


def _keep_only_standard_descriptors() -> None:
    """The child may stay for long, and must not hold the caller's locks and pipes meanwhile."""
    for number in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        if number > 2:
            with contextlib.suppress(OSError):
                os.close(number)
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        continue  # one that the caller closed
    os.close(number)


async def _read_input() -> bytes:
    """Standard input is shared with the caller, so it is not made non-blocking."""
    loop = asyncio.get_running_loop()
    while True:
        ready = asyncio.Event()
        with contextlib.suppress(OSError):  # a file cannot be watched, and is always ready
            loop.add_reader(0, ready.set)
            try:
                await ready.wait()
            finally:
                loop.remove_reader(0)
        try:
            return os.read(0, CHUNK_BYTES - 1)
        except BlockingIOError:
            continue
        except OSError:
            return b""


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def _terminal() -> dict[str, Any]:
    columns, rows = os.get_terminal_size(0) if os.isatty(0) else (80, 24)
    return {"term": os.environ.get("TERM", "xterm"), "rows": rows, "columns": columns}


async def _send_size(stream: Stream) -> None:
    with contextlib.suppress(LinkBroken, Refusal):
        await stream.send(marks.RESIZE + "{rows} {columns}".format(**_terminal()).encode())


@contextlib.contextmanager
def _raw_terminal(is_wanted: bool) -> Iterator[None]:
    saved = termios.tcgetattr(0) if is_wanted and os.isatty(0) else None
    if saved:
        tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        if saved:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, saved)
