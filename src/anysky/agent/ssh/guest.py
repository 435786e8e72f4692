"""Serves one visit from a node of the cluster. The connection is its standard input.

It is a subreaper, so that it can end all that a cancelled job started here.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import ssl
import sys

from anysky.agent import folder, processes
from anysky.agent.environment.shell import Shell
from anysky.agent.jobs import runner
from anysky.agent.protocol import peers
from anysky.agent.protocol.link import Arguments, Handler, Link, Stream
from anysky.agent.ssh import sessions

_HANDSHAKE_SECONDS = 20
_REAP_SECONDS = 0.5


def main() -> int:
    runner.become_subreaper()
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    with contextlib.suppress(OSError):  # the caller is not of this cluster, or has left
        asyncio.run(Guest().serve(connection))
    return 0


class Guest:
    def __init__(self) -> None:
        self._command: int | None = None
        self._is_awaited_by_job = False

    async def serve(self, connection: socket.socket) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        context = None if connection.family == socket.AF_UNIX else peers.tls_context(ssl.PROTOCOL_TLS_SERVER)
        transport, _ = await loop.connect_accepted_socket(
            lambda: asyncio.StreamReaderProtocol(reader),
            connection,
            ssl=context,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS if context else None,
        )
        os.dup2(0, 1)
        handlers: dict[str, Handler] = {"visit": self._visit, "stop": self._stop}
        link = Link(reader, transport, handlers, peers.VISIT_MISSED_HEARTBEATS)
        while link.failure is None:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(link.wait_closed(), _REAP_SECONDS)
            self._reap_orphans()
        if self._is_awaited_by_job:
            await self._stop()
        await asyncio.sleep(0)  # a session that was cut off hangs up on its command
        os._exit(0)

    async def _visit(self, stream: Stream, arguments: Arguments) -> None:
        terminal, shell = arguments["terminal"], Shell(folder.read_json(folder.SETTINGS))
        launch = shell.for_visit(arguments["command"], terminal and terminal["term"], arguments["envs"])
        self._is_awaited_by_job = arguments["in_job"]
        await sessions.run_program(stream, arguments, launch, self._note_command)
        self._is_awaited_by_job = False
        # The open stream keeps the caller's `ssh` alive, which ties what is left here to the job.
        while arguments["in_job"] and self._has_descendants():
            await asyncio.sleep(_REAP_SECONDS)

    async def _stop(self, *_: object) -> None:
        await asyncio.get_running_loop().run_in_executor(
            None, processes.end, lambda: processes.descendants([os.getpid()])
        )

    def _note_command(self, pid: int) -> None:
        self._command = pid

    def _has_descendants(self) -> bool:
        while True:
            try:
                if os.waitpid(-1, os.WNOHANG)[0] == 0:
                    return True
            except ChildProcessError:
                return False

    def _reap_orphans(self) -> None:
        """Not the command itself: asyncio waits for that."""
        if sys.platform == "linux" and self._command is not None:
            with contextlib.suppress(ChildProcessError):
                while True:
                    ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                    if ended is None or ended.si_pid == self._command:
                        return
                    os.waitpid(ended.si_pid, 0)
