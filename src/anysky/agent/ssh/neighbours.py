"""Lets the nodes of a cluster run commands on each other, with no sshd.

Each node listens for visits, and hands each connection to a `guest` process. The head collects the
nodes' ports and host names, and tells them all.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import shlex
import socket
import subprocess
from typing import Any

from anysky.agent import folder
from anysky.agent.changes import Changes, spawn
from anysky.agent.environment import roster
from anysky.agent.environment.shell import home_of
from anysky.agent.protocol.link import Arguments, Link, LinkBroken, Refusal, Stream
from anysky.agent.protocol.messages import Settings
from anysky.agent.protocol.peers import Peer

# Anyone who can reach the port can start a guest, so only this many may be waiting for a certificate.
_MAX_STRANGERS = 16
_BACKLOG = 1024
# Each telling goes to every node, so a larger cluster gathers its news for longer.
_PAUSE_SECONDS_PER_NODE = 0.005

log = logging.getLogger(__name__)


class Neighbours:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._port = 0
        self._is_open = False
        self._introduced = 0
        self._entries: list[Any] = []
        self._strangers = asyncio.Semaphore(_MAX_STRANGERS)
        self._guests: list[subprocess.Popen[bytes]] = []
        self.handlers = {"introduce": self._introduce, "meet": self._meet}

    @property
    def has_guests(self) -> bool:
        return any(guest.poll() is None for guest in self._guests)

    def open(self, settings: Settings) -> None:
        """A full disk must not keep the agent from starting, so a failure waits for the next call."""
        try:
            if not self._port and settings["tls_pem"]:
                listener = _tcp_listener(settings["listen_address"])
                self._port = listener.getsockname()[1]
                spawn(self._admit(listener))
            if not self._is_open:
                _write_programs(home_of(settings))
                spawn(self._admit(_own_listener()))
                self._is_open = True
        except OSError as error:
            log.warning("cannot offer ssh between nodes: %s", error)

    def introduce(self, peers: list[Peer]) -> None:
        """On the head, whenever it may have more peers."""
        if len(peers) > max(self._introduced, 1):
            known = self._entries or folder.read_json(roster.FILE, [])
            self._entries = [*known, *[None] * len(peers)][: len(peers)]
            for node in range(self._introduced, len(peers)):
                spawn(self._keep_told(node, peers[node]))
            self._introduced = len(peers)

    async def _keep_told(self, node: int, peer: Peer) -> None:
        while True:
            link = peer.link
            if link is None or link.failure is not None:
                await self._changes.wait()
                continue
            with contextlib.suppress(LinkBroken, Refusal):
                await self._tell(node, link)
            await asyncio.sleep(0.5)

    async def _tell(self, node: int, link: Link) -> None:
        entry, told = await link.call("introduce"), None
        self._entries = [*self._entries[:node], entry, *self._entries[node + 1 :]]
        self._changes.announce()
        while link.failure is None:
            if told is self._entries:
                await self._changes.wait()
                continue
            await asyncio.sleep(_PAUSE_SECONDS_PER_NODE * len(self._entries))
            told = self._entries
            await link.call("meet", entries=told)

    async def _introduce(self, _stream: Stream, _arguments: Arguments) -> dict[str, object]:
        return {"hostname": socket.gethostname(), "port": self._port}

    async def _meet(self, _stream: Stream, arguments: Arguments) -> None:
        folder.write_json(roster.FILE, arguments["entries"])

    async def _admit(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            await self._strangers.acquire()
            try:
                with (await asyncio.get_running_loop().sock_accept(listener))[0] as connection:
                    self._start_guest(connection)
            except OSError as error:
                log.warning("cannot admit a visit: %s", error)
                self._strangers.release()
                await asyncio.sleep(0.1)

    def _start_guest(self, connection: socket.socket) -> None:
        """Detached, so that a visit outlives this agent. It closes its output once it knows the caller."""
        guest = subprocess.Popen(
            folder.agent_command("guest"),
            stdin=connection.fileno(),
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._guests = [guest, *(each for each in self._guests if each.poll() is None)]
        loop, output = asyncio.get_running_loop(), guest.stdout
        assert output is not None

        def on_known() -> None:
            loop.remove_reader(output)
            output.close()
            self._strangers.release()

        loop.add_reader(output, on_known)


def _tcp_listener(address: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, 0), family=family, backlog=_BACKLOG)


def _own_listener() -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(roster.OWN_SOCKET)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(roster.OWN_SOCKET)
    os.chmod(roster.OWN_SOCKET, 0o600)
    listener.listen(_BACKLOG)
    return listener


def _write_programs(home: str) -> None:
    def script(start: str, verb: str, *arguments: str) -> str:
        command = shlex.join(folder.agent_command(verb, os.getcwd(), *arguments))
        return f'#!/bin/sh\n{roster.SCRIPT_MARK}\n{start}{command} "$@"\n'

    for name in ("ssh", "scp"):
        _write_script(os.path.join(folder.PROGRAMS, name), script("exec ", name))
    for action in ("start", "stop"):
        path = os.path.join(home, "sky_templates", "ray", f"{action}_cluster")
        if not os.path.exists(path) or roster.is_ours(path):
            _write_script(path, script("", "ray", action))  # no `exec`, so that it can be sourced


def _write_script(path: str, text: str) -> None:
    """Not flushed to the disk, which would slow a launch: each new agent writes these again."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    draft = f"{path}.{os.urandom(4).hex()}.draft"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755), "wb") as file:
        file.write(os.fsencode(text))
    os.replace(draft, path)
