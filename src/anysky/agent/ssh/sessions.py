"""Shells, single commands and TCP tunnels, for a user at the other end of a stream."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import marshal
import os
import signal
import struct
import termios
from typing import Any, Callable

from anysky.agent import folder
from anysky.agent.environment.shell import Shell
from anysky.agent.protocol import marks
from anysky.agent.protocol.link import CHUNK_BYTES, Arguments, Refusal, Stream

# On a terminal, a job left in the background must not keep the session open.
_TRAILING_SECONDS = 0.2


async def run_session(stream: Stream, arguments: Arguments, shell: Shell) -> None:
    terminal = arguments.get("terminal")
    launch = shell.for_session(arguments.get("command"), terminal["term"] if terminal else None)
    if arguments.get("key_agent"):
        launch["env"]["SSH_AUTH_SOCK"] = arguments["key_agent"]
    await run_program(stream, arguments, launch)


async def run_program(
    stream: Stream,
    arguments: Arguments,
    launch: dict[str, Any],
    on_start: Callable[[int], None] | None = None,
) -> None:
    terminal = arguments.get("terminal")
    launch["argv"] = _program(arguments) or launch["argv"]
    if terminal:
        master, slave = os.openpty()
        _resize(master, terminal["rows"], terminal["columns"])
        theirs, keyboard, outputs = [slave] * 3, os.dup(master), {marks.OUTPUT: master}
    else:
        pipes = [os.pipe() for _ in range(3)]
        theirs, keyboard = [pipes[0][0], pipes[1][1], pipes[2][1]], pipes[0][1]
        outputs = {marks.OUTPUT: pipes[1][0], marks.ERRORS: pipes[2][0]}
    screens = [_Pump(stream, channel, descriptor) for channel, descriptor in outputs.items()]
    tasks = [asyncio.ensure_future(_type_into(stream, _Descriptor(keyboard), bool(terminal)))]
    tasks += [asyncio.ensure_future(screen.run()) for screen in screens]
    process = None
    try:
        process = await _spawn(launch, theirs)
        if on_start is not None:
            on_start(process.pid)
        code = await process.wait()
        while not all(task.done() for task in tasks[1:]):
            await asyncio.wait(tasks[1:], timeout=_TRAILING_SECONDS)
            if terminal and not screens[0].is_sending:
                break
        await stream.send(marks.EXIT + str(code if code >= 0 else 128 - code).encode())
    finally:
        for task in tasks:
            task.cancel()
        if process is not None and process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGHUP)


def _program(arguments: Arguments) -> list[str] | None:
    if arguments.get("archive"):
        return folder.agent_command("archive", *arguments["archive"])
    return folder.agent_command("sftp") if arguments.get("sftp") else None


async def _spawn(launch: dict[str, Any], descriptors: list[int]) -> asyncio.subprocess.Process:
    reader, writer = os.pipe()
    order = _Descriptor(writer)
    try:
        try:
            process = await asyncio.create_subprocess_exec(
                *folder.agent_command("enter", str(reader)),
                stdin=descriptors[0],
                stdout=descriptors[1],
                stderr=descriptors[2],
                pass_fds=[reader],
                start_new_session=True,
            )
        finally:
            for descriptor in {reader, *descriptors}:
                os.close(descriptor)
        await order.write(marshal.dumps(launch))
    finally:
        order.close()
    return process


class _Descriptor:
    """asyncio's pipe transports drop what a terminal had buffered when it hangs up, so this reads by hand."""

    def __init__(self, number: int) -> None:
        self.number = number
        os.set_blocking(number, False)

    async def read(self) -> bytes:
        loop = asyncio.get_running_loop()
        while True:
            try:
                return os.read(self.number, CHUNK_BYTES - 1)
            except BlockingIOError:
                await self._ready(loop.add_reader, loop.remove_reader)
            except OSError:
                return b""

    async def write(self, data: bytes) -> None:
        loop = asyncio.get_running_loop()
        while data:
            try:
                data = data[os.write(self.number, data) :]
            except BlockingIOError:
                await self._ready(loop.add_writer, loop.remove_writer)
            except OSError:
                return  # the program has stopped reading

    def close(self) -> None:
        if self.number >= 0:
            os.close(self.number)
            self.number = -1

    async def _ready(self, watch: Any, unwatch: Any) -> None:
        ready = asyncio.Event()
        watch(self.number, ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(self.number)


class _Pump:
    def __init__(self, stream: Stream, channel: bytes, number: int) -> None:
        self._stream = stream
        self._channel = channel
        self._source = _Descriptor(number)
        self.is_sending = False

    async def run(self) -> None:
        with contextlib.closing(self._source):
            while data := await self._source.read():
                self.is_sending = True
                await self._stream.send(self._channel + data)
                self.is_sending = False


async def _type_into(stream: Stream, keyboard: _Descriptor, is_terminal: bool) -> None:
    with contextlib.closing(keyboard):
        async for message in stream:
            channel, data = message[:1], message[1:]
            if channel == marks.INPUT:
                await keyboard.write(data)
            elif channel == marks.RESIZE and is_terminal:
                _resize(keyboard.number, *map(int, data.split()))
            elif channel == marks.END_OF_INPUT and not is_terminal:
                return


def _resize(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows & 0xFFFF, columns & 0xFFFF, 0, 0))


async def run_tunnel(stream: Stream, arguments: Arguments) -> None:
    host, port = arguments["host"], arguments["port"]
    try:
        reader, writer = await asyncio.open_connection(host, port)
    except OSError as error:
        raise Refusal("no_listener", f"nothing on the node accepts connections at {host}:{port}") from error
    await carry(stream, reader, writer)


async def carry(stream: Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def send_inward() -> None:
        with contextlib.suppress(OSError):
            async for message in stream:
                if message[:1] == marks.END_OF_INPUT:
                    return writer.write_eof()
                writer.write(message[1:])
                await writer.drain()
        return None

    inward = asyncio.ensure_future(send_inward())
    try:
        await stream.send(marks.CONNECTED)
        while data := await reader.read(CHUNK_BYTES - 1):
            await stream.send(marks.OUTPUT + data)
        await stream.send(marks.END_OF_OUTPUT)
        await inward
    finally:
        inward.cancel()
        writer.close()
