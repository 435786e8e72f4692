"""One life of a server process, wired as the real one is."""

import asyncio
import functools
from pathlib import Path
from random import Random

from anysky.catalog.catalog import Catalog
from anysky.control.world import World
from anysky.errors import ApiServerConnectionError
from anysky.nodes.keys import ClusterKeys
from anysky.providers.contract import Context
from anysky.providers.registry import Providers
from anysky.server.assembly import assemble
from anysky.state import leases
from anysky.state.clock import Stopwatch
from anysky.state.files.uploads import Uploads
from anysky.state.sealed_values import StoredNotebook
from tests.simulation.gateway import Handle
from tests.simulation.loop import Process
from tests.simulation.network import open_quiet_link

_NOWHERE = Path("/nonexistent")
_CLIENT_PATIENCE_SECONDS = 120


class NoAnswer(Exception):
    """The server may or may not have stored the wish."""


class Server:
    def __init__(self, sim, name, is_alone):
        """A server that `is_alone` holds the state folder's lock, and need not wait for leases to lapse."""
        self._stage = stage = sim.stage
        self.name = name
        self.hang_ups = 0  # how many of the next clients do not wait for their answers
        self.process = Process(stage.loop)
        notebook = StoredNotebook(sim.database, sim.vault)
        loaders = {name: (lambda driver=driver: driver) for name, driver in sim.drivers.items()}
        world = World(
            server_id=name,
            database=sim.database,
            vault=sim.vault,
            blobs=sim.blobs,
            uploads=Uploads(sim.blobs),
            providers=Providers(Context(_NOWHERE, notebook, None), loaders),
            now=sim.database.clock,
            stopwatch=Stopwatch(sim.database.clock, stage.now),
            random=Random(stage.random.getrandbits(64)),
            open_link=open_quiet_link,
            gateway=Handle(sim.gateway, self.process),
            new_keys=lambda: ClusterKeys("certificate", "private key", "public key"),
        )
        self.services = self.process.new_context().run(assemble, world, _empty_catalog(), notebook, _NOWHERE)
        self._death = stage.loop.create_future()
        self._started = self.process.spawn(self._start(is_alone))
        stage.note(name, "starts")

    async def serve(self, handler):
        """Runs `handler(services)` inside the server, as a route does."""

        async def handle():
            await asyncio.shield(self._started)
            return await handler(self.services)

        task = self.process.spawn(handle())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        if self.hang_ups:
            await self._hang_up(task)
        await asyncio.wait(
            (task, self._death), timeout=_CLIENT_PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
        if not task.done():
            raise NoAnswer
        return task.result()

    def crash(self, silently=False):
        """As by `kill -9`, or `silently` as when its computer loses power."""
        if self.process.is_dead:
            return
        self._stage.note(self.name, "dies")
        self.process.kill()
        self._death.set_result(None)
        for connection in self._connections():
            if silently:
                connection.vanish()
            else:
                connection.server_end.close()
                connection.reconsider()

    def freeze(self):
        self._stage.note(self.name, "freezes")
        self.process.freeze()
        for connection in self._connections():
            connection.reconsider()

    async def sleep(self, seconds):
        """As when a laptop's lid is shut."""
        self.freeze()
        self.process.sleep(seconds)
        await asyncio.sleep(seconds)
        self.thaw()

    def thaw(self):
        self._stage.note(self.name, "thaws")
        self.process.thaw()
        for connection in self._connections():
            connection.reconsider()

    def stall(self):
        """It cannot reach the database, while its links and its calls to clouds go on."""
        self._stage.note(self.name, "loses the database")
        self.services.world.database.stalls[self.process] = asyncio.Event()

    def resume(self):
        self._stage.note(self.name, "has the database again")
        self.services.world.database.stalls.pop(self.process).set()

    async def _hang_up(self, task):
        """The web server cancels the handler of a client that has gone."""
        await asyncio.sleep(self._stage.about(0.001, 0.01))
        if self.hang_ups and task.cancel():
            self.hang_ups -= 1
            self._stage.count("fault: client hangs up")
            raise ApiServerConnectionError("The user pressed Ctrl-C.")

    def _connections(self):
        return [each for each in self._stage.connections if each.process is self.process]

    async def _start(self, is_alone):
        if is_alone:
            await self.services.world.database.run(leases.declare_all_servers_dead)
        await self.services.plane.start()


@functools.cache
def _empty_catalog():
    """The simulated drivers bring their own prices."""
    return Catalog(_NOWHERE)
