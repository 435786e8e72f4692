"""A simulated cloud on real time, inside a real server, which loads `Driver` as a provider's entry point."""

import asyncio
import time
from random import Random

from anysky.agent.protocol.link import Link
from tests.simulation.cloud import Cloud, Flavour
from tests.simulation.driver import driver_for
from tests.simulation.stage import Stage

_loop = asyncio.get_running_loop()
_stage = Stage(_loop, Random(0), Link, epoch=time.time() - _loop.time())
_flavour = Flavour(name="simulated", prices={"east/a": 1.0, "east/b": 1.1}, honours_token=True)

Driver = driver_for(Cloud(_stage, _flavour))
