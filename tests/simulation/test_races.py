"""Interleavings that seeds reach only now and then, each pinned down."""

import asyncio
import functools

import pytest

from anysky.api.statuses import RequestStatus
from anysky.errors import ApiServerConnectionError
from anysky.spec.resources import Autostop
from anysky.state.files.blobs import job_log_key
from tests.simulation.harness import HOUR, MINUTE, Simulation, simulated
from tests.simulation.user import service, task


@simulated
async def test_a_wish_whose_client_hung_up_is_carried_out(sim):
    await sim.user.succeeds(sim.user.launch("a"))
    await sim.sleep(MINUTE)
    sim.stage.random.random = lambda: 0  # it hangs up just after the commit
    sim.server.hang_ups = 1
    with pytest.raises(ApiServerConnectionError):
        await sim.user.down("a")
    await sim.sleep(MINUTE)
    assert sim.existing == []


@simulated
async def test_a_replica_is_purged_though_its_client_hung_up(sim):
    await sim.user.serve_up("s", service())
    await sim.sleep(5 * MINUTE)
    (machine,) = sim.existing
    sim.stage.random.random = lambda: 0
    sim.server.hang_ups = 1
    with pytest.raises(ApiServerConnectionError):
        await sim.user.serve_down("s", replica_id=1, purge=True)
    await sim.sleep(2 * MINUTE)
    assert machine not in sim.existing


@simulated
async def test_a_server_takes_up_the_clusters_of_one_that_has_died(sim):
    first = sim.server
    second = sim.start_server(is_alone=False)
    await sim.sleep(1)
    sim.server = first
    await sim.user.succeeds(sim.user.launch("a", task(MINUTE)))
    first.crash()
    sim.server = second
    await sim.sleep(2 * MINUTE)
    assert (await sim.user.queue("a"))[1].status == "SUCCEEDED"


@simulated
async def test_a_server_that_thaws_does_not_write_a_log_twice(sim):
    request = await sim.user.succeeds(sim.user.launch("a", task(10)))
    await sim.sleep(2)
    sleeper = sim.server
    sleeper.freeze()
    await asyncio.sleep(MINUTE)
    sim.start_server(is_alone=False)
    await asyncio.sleep(MINUTE)
    sleeper.thaw()
    await asyncio.sleep(MINUTE)
    log = sim.blobs.content[job_log_key(request.cluster_id, 1)]
    assert log == b"job 1 starts on alpha-1\nhalf way\ndone\n"


@simulated
async def test_a_node_refuses_a_job_from_a_server_that_has_lost_the_lease(sim):
    sim.stage.random.random = lambda: 0.99  # the files take over a minute
    request = await sim.user.launch("a", with_files=True)
    await sim.until(lambda: "Syncing" in sim.stage.story())
    sim.server.stall()
    await asyncio.sleep(sim.lease_seconds)
    sim.start_server(is_alone=False)
    assert (await sim.user.outcome(request)).status == RequestStatus.SUCCEEDED
    assert sim.stage.tally["seen: an old epoch refused"] == 1
    await sim.settle()


def test_a_server_that_thaws_starts_no_machine_that_has_been_stopped_since():
    async def scenario(sim, step):
        await sim.user.succeeds(sim.user.launch("a"))
        await sim.user.succeeds(sim.user.stop("a"))
        await sim.user.start("a")
        sleeper = sim.server
        sleeper.process.after_steps(step, sleeper.freeze)
        await asyncio.sleep(MINUTE)
        sim.start_server(is_alone=False)
        await asyncio.sleep(MINUTE)
        await sim.user.succeeds(sim.user.stop("a"))
        sleeper.thaw()
        await asyncio.sleep(MINUTE)
        assert sim.billing == [], step

    for step in range(20):
        Simulation().run(functools.partial(scenario, step=step))


@simulated
async def test_a_start_that_lands_after_it_was_given_up_is_undone(sim):
    await sim.user.succeeds(sim.user.launch("a", task(cloud="beta")))
    await sim.user.succeeds(sim.user.stop("a"))
    sim.stage.random.random = lambda: 0.99  # every delay at its longest
    sim.clouds["beta"].trouble("late call", on="start", times=2)
    await sim.user.fails(sim.user.start("a"))
    await sim.until(lambda: sim.billing)
    await sim.sleep(15 * MINUTE)
    assert sim.billing == [] and (await sim.user.status())["a"].status == "STOPPED"


@simulated
async def test_machines_started_from_outside_are_noticed_and_kept(sim):
    await sim.user.succeeds(sim.user.launch("a"))
    await sim.user.succeeds(sim.user.stop("a"))
    sim.machines[0].boot(5)
    await sim.sleep(15 * MINUTE)
    assert (await sim.user.status())["a"].status == "UP"


@simulated
async def test_a_forced_start_leaves_machines_that_cannot_stop_running(sim):
    await sim.user.succeeds(sim.user.launch("a", task(cloud="gamma")))
    await sim.user.succeeds(sim.user.start("a", force=True))
    await sim.user.cancel_request(await sim.user.start("a", force=True))
    await sim.settle()
    assert (await sim.user.status())["a"].status == "UP"


@simulated
async def test_an_autostop_set_during_a_launch_rules_out_machines_that_cannot_stop(sim):
    sim.clouds["alpha"].trouble("no capacity")
    sim.clouds["beta"].trouble("no capacity")
    launch = await sim.user.launch("a")
    await sim.user.autostop("a", Autostop(MINUTE))
    assert "it cannot be stopped" in (await sim.user.outcome(launch)).error.message
    assert sim.machines == []


@simulated
async def test_a_cluster_without_a_head_keeps_no_job_waiting_and_no_worker_idle(sim):
    await sim.user.succeeds(sim.user.launch("a", task(nodes=2, cloud="beta")))
    await sim.sleep(2 * MINUTE)
    sim.machines[0].delete()
    await sim.user.succeeds(sim.user.stop("a"))
    await sim.user.fails(sim.user.launch("a", task(cloud="beta"), autostop=Autostop(MINUTE)))
    await sim.settle()
    assert sim.billing == []


@simulated
async def test_no_job_is_handed_to_a_group_that_may_yet_be_given_up(sim):
    """The worker is lost after it was set up, and before the cluster is up."""

    def cut_the_worker_off():
        if sim.machines[1:] and sim.machines[1].agent.settings and not sim.machines[0].agent.settings:
            sim.server.crash()
            sim.machines[1].cut_off()
            sim.start_server()

    sim.stage.listen(
        "commit", lambda: sim.server.name == "server-1" and sim.stage.later(0, cut_the_worker_off)
    )
    request = await sim.user.launch("a", task(5, nodes=2))
    assert (await sim.user.outcome(request)).status == RequestStatus.SUCCEEDED
    await sim.settle()
    assert len(sim.machines) == 4 and sim.machines[0].agent.queue.highest == 0
    assert (await sim.user.queue("a"))[1].status == "SUCCEEDED"


@simulated
async def test_a_job_on_a_silent_node_is_not_written_off(sim):
    await sim.user.succeeds(sim.user.launch("a", task(HOUR)))
    sim.machines[0].cut_off()
    await sim.sleep(20 * MINUTE)
    assert (await sim.user.queue("a"))[1].status == "RUNNING"
    await sim.user.succeeds(sim.user.down("a"))
    job = (await sim.user.queue("a"))[1]
    assert (job.status, job.reason) == ("CANCELLED", "outcome unknown: ada took the cluster down")
