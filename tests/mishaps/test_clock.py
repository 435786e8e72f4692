"""The server's computer sleeps, or its clock is set, on virtual time."""

import asyncio

import pytest
from msgspec.structs import replace

from anysky.api.statuses import ClusterStatus, JobStatus, RequestStatus
from anysky.spec.resources import Autostop
from anysky.state.clock import SteadyClock
from anysky.state.clusters import HEARD_SECONDS
from tests.simulation.cloud import LISTING_LAG
from tests.simulation.harness import DAY, HOUR, MINUTE, simulated
from tests.simulation.test_money import FOUR_DOLLARS, really_billed, report
from tests.simulation.user import task


def test_a_clock_that_is_set_back_goes_on_and_in_time_agrees_again():
    error, uptime = 0, 0
    clock = SteadyClock(lambda: 10_000 + uptime + error, lambda: uptime)
    assert clock() == 10_000
    error, uptime = -60, 100
    assert clock() == pytest.approx(10_100, abs=1)
    uptime = 6_001
    assert clock() == 10_000 + uptime + error
    error = HOUR
    assert clock() == 10_000 + uptime + error


@pytest.mark.parametrize("is_server_off", [False, True])
@simulated
async def test_nothing_waits_for_a_clock_that_was_set_back(sim, is_server_off):
    """The first machine never boots, and only the time that has passed shows that."""
    sim.clouds["alpha"].trouble("stuck boot", times=1)
    request = await sim.user.launch("a", task(cloud="alpha"))
    await sim.sleep(30)
    sim.clock_error = -DAY
    if is_server_off:
        await sim.restart_server()
    assert (await sim.user.outcome(request, 10 * MINUTE)).status == RequestStatus.SUCCEEDED
    await sim.sleep(MINUTE)
    assert (await sim.user.queue("a"))[1].status == JobStatus.SUCCEEDED
    await sim.user.succeeds(sim.user.down("a"))
    await sim.settle()
    assert not sim.existing and len(sim.machines) == 2


@simulated
async def test_a_clock_that_was_set_back_lifts_no_limit_and_hides_no_cost(sim):
    await sim.user.succeeds(sim.user.launch("a", replace(task(DAY, **FOUR_DOLLARS), max_cost=4)))
    sim.clock_error = -DAY
    await sim.sleep(2 * HOUR)
    assert not sim.billing
    assert really_billed(sim) == pytest.approx(4, abs=0.3)
    assert (await report(sim))["a"].node_cost == pytest.approx(really_billed(sim), abs=0.1)


@simulated
async def test_a_clock_that_is_set_forward_costs_no_job_and_no_machine(sim):
    await sim.user.launch_jobs(task(HOUR))
    await sim.user.succeeds(sim.user.launch("a", task(HOUR), autostop=Autostop(30 * MINUTE, down=True)))
    await sim.sleep(10 * MINUTE)
    sim.clock_error = 30 * DAY
    await sim.sleep(10 * MINUTE)
    assert (await sim.user.queue("a"))[1].status == JobStatus.RUNNING
    await sim.sleep(2 * HOUR)
    assert [(job.status, job.recovery_count) for job in await sim.user.jobs()] == [("SUCCEEDED", 0)]
    assert not sim.existing and len(sim.machines) == 2


@simulated
async def test_the_first_command_after_a_sleep_tells_what_happened_meanwhile(sim):
    await sim.user.succeeds(sim.user.launch("idle", task(cloud="alpha"), autostop=Autostop(HOUR)))
    await sim.user.succeeds(sim.user.launch("busy", task(HOUR, cloud="alpha")))
    await sim.sleep(5 * MINUTE)
    await sim.server.sleep(8 * HOUR)
    statuses = {name: info.status for name, info in (await sim.user.status()).items()}
    assert statuses == {"idle": ClusterStatus.STOPPED, "busy": ClusterStatus.UP}
    assert (await sim.user.queue("busy"))[1].status == JobStatus.SUCCEEDED


@simulated
async def test_what_fell_due_during_a_sleep_is_done_on_waking(sim):
    await sim.user.succeeds(sim.user.launch("a", task(cloud="alpha"), autostop=Autostop(60, down_after=HOUR)))
    await sim.until(lambda: not sim.billing)
    await sim.sleep(MINUTE)
    await sim.server.sleep(8 * HOUR)
    assert await sim.until(lambda: not sim.existing) < 2 * MINUTE


@simulated
async def test_a_job_that_ended_unseen_is_not_run_again_if_the_sleep_began_before_a_write(sim):
    """That write says that the head answers. Gamma's machines delete themselves, with the verdict."""
    await sim.user.launch_jobs(task(10 * MINUTE, cloud="gamma"))
    await sim.sleep(2 * MINUTE)
    sim.server.stall()
    await asyncio.sleep(HEARD_SECONDS)
    await sim.server.sleep(8 * HOUR)
    sim.server.resume()
    await sim.settle()
    (job,) = await sim.user.jobs()
    assert "outcome unknown" in job.failure_reason and len(sim.machines) == 1


@simulated
async def test_a_clock_that_is_set_forward_does_not_make_a_lagging_listing_proof(sim):
    """The machine is new, so that listings may lack it, and it cannot speak for itself."""
    await sim.user.succeeds(sim.user.launch("a", task(HOUR, cloud="alpha")))
    (machine,) = sim.machines
    sim.clouds["alpha"].trouble("stale listing", seconds=LISTING_LAG)
    machine.cut_off()
    sim.clock_error = DAY
    await sim.user.status(refresh=True)
    await sim.sleep(2 * MINUTE)
    machine.cut_off(False)
    await sim.sleep(2 * HOUR)
    assert (await sim.user.queue("a"))[1].status == JobStatus.SUCCEEDED
