"""Fleets on the simulated cloud: the real reconcilers, on virtual time, in this process."""

import asyncio
import functools
import gc
import time
from collections import Counter
from unittest import mock

from anysky.api.managed import TaskWish
from anysky.spec.service import PoolSpec, ReplicaPolicy
from benchmarks.measuring import MeasurementError
from tests.simulation.driver import ALPHA
from tests.simulation.harness import HOUR, MINUTE, Simulation
from tests.simulation.user import service, task, worker


def _case(scenario):
    """A scenario leaves no machine behind."""

    async def whole(sim, size):
        await scenario(sim, size)
        await sim.until(lambda: not sim.existing)

    @functools.wraps(scenario)
    def cpu_seconds(_folder, size):
        sim = Simulation(flavours=(ALPHA,), is_watched=False)
        gc.collect()
        began = time.process_time()
        sim.run(lambda sim: whole(sim, size))
        return time.process_time() - began

    return cpu_seconds


@_case
async def clusters(sim, count):
    user, names = sim.user, [f"c{number}" for number in range(count)]
    await asyncio.gather(*(user.succeeds(user.launch(name)) for name in names))
    await sim.sleep(MINUTE)
    await asyncio.gather(*(user.succeeds(user.down(name)) for name in names))


@_case
async def nodes(sim, count):
    await sim.user.succeeds(sim.user.launch("c", task(nodes=count)))
    await sim.sleep(MINUTE)
    await sim.user.succeeds(sim.user.down("c"))


@_case
async def managed_jobs(sim, count):
    await _run_jobs(sim, count, task(MINUTE), num_jobs=count)


@_case
async def pipeline(sim, count):
    wishes = [TaskWish(task(), depends_on=(at - 1,) if at else ()) for at in range(count)]
    # Virtual time has no threads, and the server places a long pipeline in one.
    with mock.patch("anysky.control.operations.job_plans._PLACED_AT_ONCE", count):
        await _run_jobs(sim, count, *wishes)


@_case
async def pool_workers(sim, count):
    await sim.user.apply_pool("p", worker(size=PoolSpec(min_workers=count)))
    await sim.until(lambda: len(sim.existing) == count)
    await sim.sleep(5 * MINUTE)
    await sim.user.pool_down("p")


@_case
async def pool_jobs(sim, count):
    await sim.user.apply_pool("p", worker(size=PoolSpec(min_workers=5)))
    await _run_jobs(sim, count, task(), num_jobs=count, pool="p")
    await sim.user.pool_down("p")


@_case
async def replicas(sim, count):
    await sim.user.serve_up("s", service(policy=ReplicaPolicy(min_replicas=count)))
    await sim.sleep(5 * MINUTE)
    if (found := Counter(each.status for each in (await sim.user.services())["s"].replicas))[
        "READY"
    ] != count:
        raise MeasurementError(f"Not all of {count} replicas are ready: {found}")
    await sim.user.serve_down("s")


async def _run_jobs(sim, count, *tasks, **options):
    ended = []
    sim.stage.listen("job ended", ended.append)
    await sim.user.launch_jobs(*tasks, **options)
    await sim.until(lambda: len(ended) >= count, 100 * HOUR)
    await sim.sleep(MINUTE)
    if (found := Counter(each.status for each in await sim.user.jobs()))["SUCCEEDED"] != count:
        raise MeasurementError(f"Not all of {count} tasks succeeded: {found}")
