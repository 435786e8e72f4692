"""The connections between servers and agents, under the real `Link`."""

import asyncio

from anysky.agent.protocol.link import HEARTBEAT_SECONDS, MISSED_HEARTBEATS, Link
from anysky.agent.protocol.marks import GREETING
from anysky.nodes.transport import Unreachable
from tests.simulation.loop import current_process

_SILENCE_SECONDS = HEARTBEAT_SECONDS * (MISSED_HEARTBEATS + 1)
_CONNECT_SECONDS = 10


class QuietLink(Link):
    """Heartbeats would be nearly all of a run's work, so its connection works out when they would stop."""

    async def _beat(self):
        return


async def open_quiet_link(site, _node_name, _depot):
    end = await site.transport.start(())
    if await end.output.read(len(GREETING)) != GREETING:
        raise Unreachable("the connection broke while the agent was starting")
    return QuietLink(end.output, end)


class Transport:
    def __init__(self, stage, machine, address):
        self._stage, self._machine, self._address = stage, machine, address

    async def start(self, _argv):
        stage, machine = self._stage, self._machine
        await asyncio.sleep(stage.about(0.05, 1))
        if machine.state != "running" or machine.is_cut_off or machine.node.address != self._address:
            await asyncio.sleep(_CONNECT_SECONDS)
            raise Unreachable(f"no answer from {self._address}")
        return Connection(stage, machine, current_process()).server_end


class Connection:
    def __init__(self, stage, machine, process):
        self.stage, self.machine, self.process = stage, machine, process
        self.latency = stage.about(0.005, 0.3)
        self.is_dead = False  # one side vanished without a word
        self.server_end, self.agent_end = End(self), End(self)
        self.server_end.peer, self.agent_end.peer = self.agent_end, self.server_end
        self._silence = None
        stage.connections[self] = None
        machine.connections.append(self)
        self.agent_end.write(GREETING)
        stage.later(0, machine.agent.attach, self.agent_end)

    @property
    def carries(self):
        return not self.is_dead and not self.machine.is_cut_off

    def reconsider(self):
        """After a change to the network or to either side."""
        if self.carries:
            self.server_end.deliver()
            self.agent_end.deliver()
        is_silent = not self.carries or not (self.process is None or self.process.is_running)
        if is_silent and self._silence is None:
            self._silence = self.stage.later(_SILENCE_SECONDS, self.drop)
        elif not is_silent and self._silence is not None:
            self._silence.cancel()
            self._silence = None

    def vanish(self):
        self.is_dead = True
        self.reconsider()

    def drop(self):
        """Each side still reads what had reached it."""
        self.is_dead = True
        for end in (self.server_end, self.agent_end):
            end.output.feed_eof()
        if self in self.stage.connections:
            del self.stage.connections[self]
            self.machine.connections.remove(self)


class End:
    def __init__(self, connection):
        self._connection = connection
        self._in_flight = []
        self._is_closed = False
        self.output = asyncio.StreamReader(loop=connection.stage.loop)
        self.peer = None

    def write(self, data):
        if not self._is_closed:
            if not self._in_flight:
                self._connection.stage.later(self._connection.latency, self.deliver)
            self._in_flight.append(data)

    def close(self):
        self.write(b"")
        self._is_closed = True

    def deliver(self):
        if self._connection.carries and self._in_flight:
            self.peer.output.feed_data(b"".join(self._in_flight))
            self._in_flight.clear()
            if self._is_closed:
                self._connection.drop()
