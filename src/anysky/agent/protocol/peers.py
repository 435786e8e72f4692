"""The head's links to the nodes of its cluster: mutual TLS to workers, a socket pair to itself."""

from __future__ import annotations

import asyncio
import socket
import ssl
from typing import Mapping

from anysky.agent.changes import Changes, spawn
from anysky.agent.protocol.link import Handler, Link
from anysky.agent.protocol.messages import Member, Notice

TLS_FILE = "cluster.pem"
# A job that runs through `ssh` dies with the connection, so that outlasts five minutes of silence.
VISIT_MISSED_HEARTBEATS = 150
_DIAL_SECONDS = 5


def tls_context(protocol: ssl._SSLMethod) -> ssl.SSLContext:
    """Both sides show the cluster's one certificate, and trust nothing else."""
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(TLS_FILE)
    context.load_verify_locations(TLS_FILE)
    return context


class Peer:
    """Keeps one link open. `changes` announces each time it comes or goes."""

    def __init__(self, member: Member, changes: Changes, own_handlers: Mapping[str, Handler] | None) -> None:
        self.member = member
        self.link: Link | None = None
        self.lost: str | None = None  # what the provider says became of it
        self.notice: Notice | None = None
        self.trouble = "not connected yet"
        self._silent_since = asyncio.get_running_loop().time()
        self._changes = changes
        self._own_handlers = own_handlers
        spawn(self._keep_linked())

    @property
    def silent_seconds(self) -> float:
        return 0.0 if self.link else asyncio.get_running_loop().time() - self._silent_since

    @property
    def preemption(self) -> str | None:
        return f"{self.member['name']} is preempted: {self.notice['cause']}" if self.notice else None

    def become(self, member: Member, lost: str | None) -> None:
        """At another address, it is a machine that has replaced the one before, or was started again."""
        has_moved = (member["address"], member["port"]) != (self.member["address"], self.member["port"])
        if has_moved:
            self.notice, self._silent_since = None, asyncio.get_running_loop().time()
        # Whoever waits on a lost node's link must hear of the loss before a replacement takes its place.
        if (has_moved or lost) and self.link is not None and self._own_handlers is None:
            self.link.close()
        self.member, self.lost = member, lost

    def describe_silence(self) -> str:
        return f"{self.member['name']} ({self.member['address']}) does not answer the head: {self.trouble}"

    async def _keep_linked(self) -> None:
        pause = 0.05
        while True:
            try:
                link = await asyncio.wait_for(self._dial(), _DIAL_SECONDS)
            except Exception as error:  # noqa: BLE001 - whatever it was, it is reported and tried again
                self.trouble = f"port {self.member['port']}: {str(error) or 'timed out'}"
                pause = min(2 * pause, 1)
            else:
                await self._hold(link)
                pause = 0.05
            await asyncio.sleep(pause)

    async def _hold(self, link: Link) -> None:
        self.link = link
        self._changes.announce()
        try:
            await link.wait_closed()
        finally:
            link.close()
            self.link, self.trouble = None, str(link.failure)
            self._silent_since = asyncio.get_running_loop().time()
            self._changes.announce()

    async def _dial(self) -> Link:
        if self._own_handlers is not None:
            near, far = socket.socketpair()
            Link(*await asyncio.open_connection(sock=far), self._own_handlers)
            return Link(*await asyncio.open_connection(sock=near))
        context = tls_context(ssl.PROTOCOL_TLS_CLIENT)
        link = Link(*await asyncio.open_connection(self.member["address"], self.member["port"], ssl=context))
        return await link.greeted()
