"""Puts a simulation together. A scenario is `async def scenario(sim)`; `simulated` makes a test of one."""

import asyncio
import contextlib
import functools
import inspect
import logging
import sys
from random import Random
from unittest import mock

from anysky.spec.config import Config
from anysky.state import clusters, leases
from anysky.state.clock import SteadyClock
from anysky.state.vault import Vault
from tests.simulation.cloud import Cloud
from tests.simulation.driver import ALPHA, BETA, GAMMA, driver_for
from tests.simulation.gateway import Gateway
from tests.simulation.invariants import WATCHERS
from tests.simulation.loop import Violation, VirtualLoop
from tests.simulation.machine import BILLED
from tests.simulation.network import QuietLink
from tests.simulation.server import Server
from tests.simulation.stage import Stage
from tests.simulation.storage import MemoryBlobs, SimulatedDatabase
from tests.simulation.user import User

MINUTE, HOUR, DAY = 60, 3600, 86400
_SETTLE_SECONDS = 3 * HOUR


def simulated(test, **options):
    """Runs `async def test(sim, ...)` as a test, with every safety invariant checked all along."""

    @functools.wraps(test)
    def run(**arguments):
        sim = Simulation(**options)
        try:
            sim.run(lambda sim: test(sim, **arguments))
        except BaseException:
            print(sim.stage.story())
            raise

    run.__signature__ = inspect.signature(functools.partial(test, None))
    return run


class Simulation:
    def __init__(
        self,
        seed=0,
        flavours=(ALPHA, BETA, GAMMA),
        lease_seconds=leases.LEASE_SECONDS,
        is_watched=True,
        database_path=":memory:",
    ):
        """One that is not watched checks no invariant, keeps no trace and may take any number of steps."""
        loop = VirtualLoop() if is_watched else VirtualLoop(most_steps=sys.maxsize)
        self.stage = Stage(loop, Random(seed), QuietLink, is_traced=is_watched)
        self.clouds = {flavour.name: Cloud(self.stage, flavour) for flavour in flavours}
        self.drivers = {name: driver_for(cloud) for name, cloud in self.clouds.items()}
        self.config = Config()  # the server's config file, read at each use
        self.lease_seconds = lease_seconds
        self.database = SimulatedDatabase(self.stage, database_path)
        self.blobs = MemoryBlobs(self.stage.now)
        self.vault = Vault(bytes(32))
        self.gateway = Gateway(self)
        self.wishes = {}  # all that users have sent, by request id
        self.calls_made = []  # cancels of jobs, and calls about pools and services with their names
        self.pools_wanted = {}  # by name, the last of those calls that the server stored
        self.user = User(self, "ada")
        self.clock_error = 0  # how far ahead of the true time the server's computer is
        self.server = None  # the one that users talk to
        self.watchers = [watcher(self) for watcher in WATCHERS if is_watched]
        self._servers_started = 0
        self._server_started = asyncio.Event()

    def run(self, scenario):
        async def main():
            self.start_server()
            return await scenario(self)

        with (
            contextlib.closing(self.database),
            mock.patch("anysky.server.assembly.load_user_config", lambda: self.config),
            mock.patch("anysky.spec.infra._plugin_names", lambda: set(self.clouds)),
            mock.patch.object(leases, "LEASE_SECONDS", self.lease_seconds),
            _errors_logged_to(self._logged),
        ):
            return self.stage.loop.run(main())

    @property
    def machines(self):
        """All that there have ever been."""
        return [machine for cloud in self.clouds.values() for machine in cloud.machines]

    @property
    def existing(self):
        return [machine for machine in self.machines if machine.state != "gone"]

    @property
    def billing(self):
        return [machine for machine in self.machines if machine.state in BILLED]

    def calls(self, method):
        made = (call for cloud in self.clouds.values() for call in cloud.calls if call.method == method)
        return sorted(made, key=lambda call: call.at)

    def start_server(self, is_alone=True):
        self._servers_started += 1
        self.database.clock = SteadyClock(lambda: self.stage.now() + self.clock_error, self.stage.now)
        self.database.clock.resume_after(self.database.read(clusters.last_moment_of_groups))
        self.server = Server(self, f"server-{self._servers_started}", is_alone)
        self._server_started.set()
        return self.server

    async def living_server(self):
        while self.server.process.is_dead:
            self._server_started.clear()
            await self._server_started.wait()
        return self.server

    async def restart_server(self, after=1):
        self.server.crash()
        await asyncio.sleep(after)
        self.start_server()

    async def sleep(self, seconds):
        """Quick even for weeks: leases are stretched meanwhile, so that heartbeats are few."""
        loop = self.stage.loop
        end = loop.time() + seconds
        while (left := end - loop.time()) > 2 * self.lease_seconds:
            leases.LEASE_SECONDS = left / 2
            await asyncio.sleep(left / 2)
        leases.LEASE_SECONDS = self.lease_seconds
        await asyncio.sleep(left)

    async def until(self, condition, seconds=HOUR):
        """Returns how long it took."""
        loop = self.stage.loop
        start = loop.time()
        while not condition():
            assert loop.time() - start < seconds, f"it did not happen within {seconds} s"
            await asyncio.sleep(max(0.05, (loop.time() - start) / 100))
        return loop.time() - start

    def calm(self):
        self.server.hang_ups = 0
        self.gateway.can_start = True
        for cloud in self.clouds.values():
            cloud.calm()
        for machine in self.machines:
            if machine.is_cut_off:
                machine.cut_off(False)
            machine.sicken(False)

    async def settle(self):
        """Ends all trouble, and waits until every promise about the end is kept."""
        self.calm()
        self.stage.note("simulation", "faults stop")
        waited, pause = 0, 30
        while unrest := next((each for watcher in self.watchers for each in watcher.unrest()), None):
            if waited > _SETTLE_SECONDS:
                raise unrest
            await self.sleep(pause)
            waited, pause = waited + pause, pause * 2
        for watcher in self.watchers:
            watcher.audit()

    def _logged(self, record):
        error = record.exc_info[1] if record.exc_info else None
        violation = Violation("no unexpected exception", f"{record.getMessage()}: {error!r}")
        violation.__cause__ = error
        self.stage.loop.abort(violation)


@contextlib.contextmanager
def _errors_logged_to(listener):
    logger, handler = logging.getLogger("anysky"), logging.Handler(logging.ERROR)
    handler.emit = listener
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
