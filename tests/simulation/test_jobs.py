"""Managed jobs under single faults. The invariants watch throughout, and `settle` audits the verdicts."""

from unittest import mock

import pytest
from msgspec.structs import replace

from anysky.api.managed import TaskWish
from anysky.control.managed import turns
from anysky.spec.config import Config
from anysky.spec.service import PoolSpec
from anysky.spec.task import Deadline
from anysky.state import clusters, waiting_lines
from tests.simulation.harness import DAY, HOUR, MINUTE, simulated
from tests.simulation.user import task, worker


def hosts(sim):
    """The machines on which a rank is running."""
    return [machine for machine in sim.machines if machine.agent.queue.hosted]


async def running(sim, *tasks, **options):
    await sim.user.launch_jobs(*tasks, **options)
    await sim.until(lambda: any(run.order["run"] for each in hosts(sim) for run in each.agent.queue.hosted))
    await sim.sleep(1)
    return hosts(sim)


async def endings(sim):
    await sim.settle()
    return [(info.status, [each.outcome for each in info.attempts]) for info in await sim.user.jobs()]


@simulated
async def test_a_worker_that_outlives_its_head_holds_the_next_attempt_back(sim):
    head, survivor = await running(sim, task(HOUR, nodes=2, cloud="beta", use_spot=True))
    sim.clouds["beta"].trouble("failed delete", seconds=5 * MINUTE)
    survivor.cut_off(from_peers=True)
    head.delete()
    await sim.sleep(4 * MINUTE)
    assert (hosts(sim), len(sim.billing)) == ([survivor], 3)
    assert await endings(sim) == [("SUCCEEDED", ["lost", "succeeded"])]


@simulated
async def test_an_error_while_the_server_is_off_is_not_taken_for_a_lost_node(sim):
    await running(sim, task(MINUTE, exit_code=3, nodes=2, cloud="alpha"))
    await sim.restart_server(after=HOUR)
    assert await endings(sim) == [("FAILED", ["failed"])]


@simulated
async def test_a_verdict_is_fetched_from_a_stopped_head_where_the_cloud_does_not_say_who_stopped_it(sim):
    (head,) = await running(sim, task(MINUTE, cloud="beta"))
    await sim.restart_server(after=HOUR)
    assert await endings(sim) == [("SUCCEEDED", ["succeeded"])]
    assert head.left_by_itself


@pytest.mark.parametrize("cloud", ["alpha", "beta"])
@pytest.mark.parametrize("blow", ["delete", "isolate"])
@pytest.mark.parametrize(("struck_after", "attempts"), [(10, ["lost", "succeeded"]), (70, ["succeeded"])])
@simulated
async def test_a_stopped_head_is_asked_for_its_verdict_whatever_became_of_its_worker(
    sim, cloud, blow, struck_after, attempts
):
    head, other = await running(sim, task(MINUTE, nodes=2, cloud=cloud))
    sim.stage.later(
        struck_after, other.delete if blow == "delete" else lambda: other.cut_off(from_peers=True)
    )
    await sim.restart_server(after=8 * MINUTE)
    assert head.left_by_itself
    assert await endings(sim) == [("SUCCEEDED", attempts)]


@simulated
async def test_a_job_whose_commit_nobody_heard_of_is_started(sim):
    await sim.user.jobs()
    await sim.sleep(MINUTE)
    with mock.patch.object(sim.database, "announce"):  # as when a server stores it, and dies unseen
        await sim.user.launch_jobs(task(MINUTE))
    assert await endings(sim) == [("SUCCEEDED", ["succeeded"])]


@pytest.mark.parametrize(("rank", "notice_seconds"), [(0, 0), (1, 0), (0, 120), (1, 120)])
@simulated
async def test_only_the_preempted_node_is_replaced(sim, rank, notice_seconds):
    nodes = await running(sim, task(10 * MINUTE, nodes=2, cloud="alpha", use_spot=True))
    await sim.sleep(2 * MINUTE)
    nodes[rank].preempt(notice_seconds)
    assert await endings(sim) == [("SUCCEEDED", ["preempted", "succeeded"])]
    assert [machine.rank for machine in sim.machines] == [0, 1, rank]


@simulated
async def test_a_notice_rents_the_next_machine_before_the_old_one_goes(sim):
    (head,) = await running(sim, task(HOUR, use_spot=True))
    head.preempt(notice_seconds=120)
    assert await sim.until(lambda: len(sim.machines) == 2) < 10
    assert await endings(sim) == [("SUCCEEDED", ["preempted", "succeeded"])]


@pytest.mark.parametrize("cloud", ["alpha", "beta", "gamma"])
@simulated
async def test_a_job_that_ends_while_its_head_is_cut_off_is_not_run_again(sim, cloud):
    sim.config = Config({"provision": {"autodown_grace": 300}})
    (head,) = await running(sim, task(MINUTE, cloud=cloud))
    head.cut_off()
    await sim.sleep(20 * MINUTE)
    assert head.left_by_itself
    ((_, attempts),) = await endings(sim)
    assert len(attempts) == 1


@simulated
async def test_a_pipeline_waits_for_credentials_that_expire_between_its_tasks(sim):
    first = task(MINUTE, cloud="alpha")
    await running(sim, first, TaskWish(first, depends_on=(0,)))
    sim.clouds["alpha"].trouble("expired credentials", on="create")
    await sim.sleep(5 * MINUTE)
    assert (await sim.user.jobs())[1].status == "STARTING"
    assert await endings(sim) == [("SUCCEEDED", ["succeeded"])] * 2


@simulated
async def test_one_bad_boot_after_a_long_shortage_does_not_end_a_job(sim):
    sim.clouds["gamma"].trouble("no capacity", seconds=4 * MINUTE)
    sim.clouds["gamma"].trouble("stuck boot", times=1)
    await sim.user.launch_jobs(task(cloud="gamma"))
    await sim.sleep(10 * MINUTE)
    assert await endings(sim) == [("SUCCEEDED", ["succeeded"])]


@simulated
async def test_a_job_whose_machines_never_boot_fails_and_does_not_rent_for_ever(sim):
    sim.clouds["gamma"].trouble("stuck boot")
    await sim.user.launch_jobs(task(cloud="gamma"))
    await sim.sleep(HOUR)
    assert (len(sim.machines), sim.existing) == (4, [])
    assert await endings(sim) == [("FAILED_PRECHECKS", ["unstarted"])]
    assert "the machines did not start" in (await sim.user.jobs())[0].failure_reason


@simulated
async def test_a_job_rents_no_more_while_failed_tries_cannot_be_deleted_and_then_goes_on(sim):
    sim.clouds["alpha"].trouble("stuck boot", times=2)
    sim.clouds["alpha"].trouble("failed delete")
    await sim.user.launch_jobs(task(cloud="alpha"))
    await sim.sleep(20 * MINUTE)
    assert len(sim.machines) == 2
    assert await endings(sim) == [("SUCCEEDED", ["succeeded"])]


@simulated
async def test_a_cancel_is_carried_out_though_its_client_hung_up_just_after_the_commit(sim, monkeypatch):
    await running(sim, task(DAY))
    await sim.sleep(MINUTE)
    monkeypatch.setattr(sim.server.services.plane, "wake_jobs", lambda _job_ids: None)
    await sim.user.cancel_jobs(1)
    await sim.until(lambda: not sim.existing, 2 * MINUTE)


async def about_to_move(sim, work):
    """A deadline job on an on-demand machine that is cut off, with a spot machine waiting to take over."""
    sim.clouds["alpha"].trouble("no capacity", on="create", only_spot=True)
    either = task(alternatives=[{"cloud": "alpha", "use_spot": spot} for spot in (True, False)]).resources
    work = replace(work, resources=either, estimated_duration=6 * HOUR, deadline=Deadline(within=7 * HOUR))
    (head,) = await running(sim, work)
    await sim.sleep(MINUTE)
    head.cut_off()
    sim.clouds["alpha"].calm()
    await sim.until(lambda: sim.database.select("SELECT 1 FROM attempts WHERE outcome = 'moved'"), 3 * HOUR)
    return head


@pytest.mark.parametrize(("exit_code", "status"), [(0, "SUCCEEDED"), (3, "FAILED")])
@simulated
async def test_a_job_that_ends_as_it_is_being_moved_keeps_its_verdict(sim, exit_code, status):
    head = await about_to_move(sim, task(DAY))
    head.agent.queue.exit(head.agent.queue.hosted[0], exit_code)
    await sim.sleep(5)
    ((told, attempts),) = await endings(sim)
    assert (told, attempts[0]) == (status, status.lower())


@simulated
async def test_a_cancel_deletes_the_silent_machine_that_a_job_is_moving_from(sim):
    await about_to_move(sim, task(DAY))
    await sim.user.cancel_jobs(1)
    await sim.until(lambda: not sim.existing, 5 * MINUTE)


@simulated
async def test_a_line_widens_as_its_tasks_find_machines(sim, monkeypatch):
    monkeypatch.setattr(turns, "FIRST_WIDTH", 1)
    await sim.user.launch_jobs(task(HOUR), num_jobs=7)
    await sim.until(lambda: len(sim.machines) == 3)
    assert len(hosts(sim)) <= 1
    await sim.until(lambda: len(hosts(sim)) == 7, 2 * MINUTE)


@pytest.mark.parametrize("cloud", ["alpha", "gamma"])
@simulated
async def test_a_job_recovers_when_its_pool_loses_a_worker_that_has_long_been_up(sim, cloud):
    await sim.user.apply_pool("p", worker(cloud=cloud))
    (host,) = await running(sim, task(20 * MINUTE), pool="p")
    await sim.sleep(10 * MINUTE)
    host.delete()
    assert await endings(sim) == [("SUCCEEDED", ["lost", "succeeded"])]


@pytest.mark.parametrize("mode", ["rolling", "blue_green"])
@simulated
async def test_an_update_lets_running_jobs_finish(sim, mode):
    await sim.user.apply_pool("p", worker(1))
    (old,) = await running(sim, task(10 * MINUTE), pool="p")
    await sim.user.apply_pool("p", worker(2), mode=mode)
    await sim.sleep(5 * MINUTE)
    assert (hosts(sim), len(sim.billing)) == ([old], 2)
    assert (await endings(sim), old.exists) == ([("SUCCEEDED", ["succeeded"])], False)


@simulated
async def test_what_is_asked_for_each_job_takes_no_longer_among_many(sim):
    def steps():
        ((cluster_id,), *_), raw = sim.database.select("SELECT id FROM clusters"), sim.database._raw
        ((line,), *_), taken = sim.database.select("SELECT id FROM pools"), []
        raw.set_progress_handler(lambda: taken.append(1), 1)
        sim.database.read(
            lambda tx: (clusters.note_heard(tx, [cluster_id]), waiting_lines.first(tx, line, "waiting", 1))
        )
        raw.set_progress_handler(None, 1)
        return len(taken)

    await sim.user.apply_pool("p", worker(size=PoolSpec(0)))
    counts = []
    for more in (2, 8):
        await sim.user.launch_jobs(task(HOUR), num_jobs=more)
        await sim.user.launch_jobs(task(), num_jobs=10 * more, pool="p")
        await sim.sleep(30)
        steps()  # the first run compiles
        counts.append(steps())
    assert counts[1] <= counts[0]
