"""Faults that users of other brokers have met, and that no other scenario plays out."""

import asyncio
import collections
import functools
import gc
import weakref

import pytest
from msgspec.structs import replace

from anysky.api.managed import JobsPreviewCall, TaskWish
from anysky.server.routes import jobs as job_routes
from anysky.spec.service import PoolSpec, ReplicaPolicy
from tests.simulation.driver import ALPHA
from tests.simulation.harness import HOUR, MINUTE, simulated
from tests.simulation.jobs import NEVER_READY, script
from tests.simulation.user import service, task, worker


async def serve(sim, replicas):
    await sim.user.serve_up("s", service(1, ReplicaPolicy(replicas), cloud="beta"))
    await sim.sleep(5 * MINUTE)
    assert (await sim.user.services())["s"].status == "READY"


def break_links(machines):
    for connection in [each for machine in machines for each in machine.connections]:
        connection.drop()


@pytest.mark.parametrize("trouble", ["failed listing", "odd listing"])
@simulated
async def test_a_service_whose_listings_are_bad_keeps_its_replicas_and_rents_no_more(sim, trouble):
    await serve(sim, 2)
    sim.clouds["beta"].trouble(trouble)
    for _ in range(3):
        break_links(sim.machines)
        await sim.user.status(refresh=True)
        await sim.sleep(5 * MINUTE)
    assert any(call.trouble == trouble for call in sim.calls("nodes"))
    replicas = (await sim.user.services())["s"].replicas
    assert [(each.replica_id, each.status) for each in replicas] == [(1, "READY"), (2, "READY")]
    assert len(sim.calls("create")) == 2


@simulated
async def test_a_managed_job_rents_only_the_machine_that_its_preview_prices(sim):
    work = task(MINUTE, use_spot=True)
    call = JobsPreviewCall(caller=sim.user.caller, tasks=[TaskWish(work)])
    preview = await sim.user.call(lambda services: job_routes.preview_jobs(services, call))
    await sim.user.launch_jobs(work)
    await sim.settle()
    assert [each.status for each in await sim.user.jobs()] == ["SUCCEEDED"]
    assert [machine.spec.offer.hourly_cost for machine in sim.machines] == [preview.plan.total_cost]


@pytest.mark.parametrize("kind", ["service", "pool"])
@simulated
async def test_a_service_or_pool_that_cannot_be_reached_has_a_way_out_that_names_what_is_left(sim, kind):
    if kind == "service":
        await serve(sim, 1)
    else:
        await sim.user.apply_pool("s", worker(size=PoolSpec(1), cloud="beta"))
        await sim.sleep(5 * MINUTE)
    (machine,) = sim.existing
    down = sim.user.serve_down if kind == "service" else sim.user.pool_down
    machine.cut_off()
    sim.clouds["beta"].trouble("outage")
    await down("s")
    await sim.sleep(2 * MINUTE)
    assert sim.database.select(f"SELECT count(*) FROM {kind}s WHERE ended_at IS NULL") == [(1,)]
    await down("s", purge=True)
    await sim.sleep(2 * MINUTE)
    assert sim.database.select(f"SELECT count(*) FROM {kind}s WHERE ended_at IS NULL") == [(0,)]
    assert f"These may be left, running: {machine.id}" in sim.stage.story()
    await sim.settle()
    assert sim.existing == []


@pytest.mark.long
@functools.partial(simulated, flavours=(ALPHA,), is_watched=False)
async def test_a_hundred_jobs_each_run_once_through_killed_servers_and_broken_links(sim):
    starts = collections.Counter()
    sim.stage.listen("job started", lambda job: starts.update([job.order["envs"]["ANYSKY_TASK_ID"]]))
    await sim.user.launch_jobs(task(10 * MINUTE, use_spot=True), num_jobs=100)
    await sim.until(lambda: len(starts) >= 30)
    assert len(starts) < 100
    await sim.restart_server(after=30)
    await sim.until(lambda: len(starts) == 100)
    break_links(sim.existing[::3])
    await sim.restart_server(after=30)
    await sim.until(lambda: not sim.existing)
    assert [each.status for each in await sim.user.jobs()] == ["SUCCEEDED"] * 100
    assert set(starts.values()) == {1}


@simulated
async def test_a_machine_deleted_during_setup_fails_the_job_with_that_cause(sim):
    await sim.user.succeeds(sim.user.launch("a", replace(task(), setup=script(HOUR), run=None)))
    await sim.sleep(2 * MINUTE)
    (machine,) = sim.machines
    assert [job.order["setup"] for job in machine.agent.queue.hosted] == [script(HOUR)]
    machine.delete()
    await sim.user.status(refresh=True)
    await sim.sleep(MINUTE)
    job = (await sim.user.queue("a"))[1]
    assert (job.status, "from outside" in job.reason, await sim.user.status()) == ("FAILED_DRIVER", True, {})


@simulated
async def test_a_second_launch_asks_the_cloud_nothing_and_uses_the_link_that_is_open(sim):
    await sim.user.succeeds(sim.user.launch("a", task(cloud="alpha")))
    await sim.sleep(5 * MINUTE)
    (machine,) = sim.machines
    links, calls, commands = list(machine.connections), len(machine.cloud.calls), []
    handlers = machine.agent._handlers
    for name, handler in handlers.items():
        handlers[name] = lambda *given, name=name, handler=handler: commands.append(name) or handler(*given)
    await sim.user.succeeds(sim.user.launch("a", task(HOUR, cloud="alpha")))
    await sim.until(lambda: machine.agent.queue.hosted)
    assert commands[: commands.index("submit") + 1] == ["submit"]
    assert (machine.connections, [call.method for call in machine.cloud.calls[calls:]]) == (links, [])


@functools.partial(simulated, flavours=(ALPHA,), is_watched=False)
async def test_the_server_holds_no_more_objects_for_having_watched_jobs_longer(sim):
    async def objects_after(rounds):
        for _ in range(rounds):
            break_links(sim.machines[:2])
            await sim.user.status(refresh=True)
            await sim.user.jobs()
            await asyncio.sleep(2 * MINUTE)
        # What the simulation itself keeps.
        sim.clouds["alpha"].calls.clear()
        sim.stage.loop._forget_finished_tasks()
        gc.collect()
        # sqlite3 keeps up to 200 references to dead cursors.
        return collections.Counter(type(each) for each in gc.get_objects() if type(each) is not weakref.ref)

    await sim.user.launch_jobs(task(100 * HOUR), num_jobs=4)
    first, second, third = [await objects_after(rounds) for rounds in (5, 12, 12)]
    assert len(sim.billing) == 4
    steady_growth = (second - first) & (third - second)  # a cache fills only once
    assert [(kind, more) for kind, more in steady_growth.items() if more >= 12] == []


@simulated
async def test_no_request_fails_through_a_new_count_new_code_and_a_version_that_never_gets_ready(sim):
    async def traffic(minutes):
        for _ in range(6 * minutes):
            sim.gateway.request("s", 15)
            await asyncio.sleep(10)
        return [each.version for each in (await sim.user.services())["s"].replicas if each.status == "READY"]

    await serve(sim, 1)
    more = service(1, ReplicaPolicy(2), cloud="beta")
    newer = service(2, ReplicaPolicy(2), cloud="beta")
    for update, minutes, ready in [(more, 4, 2), (newer, 8, 3), (replace(more, run=NEVER_READY), 20, 3)]:
        await sim.user.serve_update("s", update)
        assert await traffic(minutes) == [ready] * 2
    assert "Version 4 does not start" in (await sim.user.services())["s"].reason
    await sim.sleep(20)
    assert {request.outcome for request in sim.gateway.requests} == {"answered"}
