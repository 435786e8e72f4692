"""Ways in which brokers are known to lose machines, each played out on its own."""

import asyncio

import pytest

from anysky.api.statuses import RequestStatus
from anysky.errors import AnyskyError
from anysky.spec.resources import Autostop
from tests.simulation.driver import ACCOUNT_VARIABLE
from tests.simulation.harness import DAY, HOUR, MINUTE, Simulation, simulated
from tests.simulation.user import User, task

both_clouds = pytest.mark.parametrize("cloud", ["alpha", "beta"])  # alpha honours the token, beta does not


@both_clouds
@pytest.mark.parametrize("mishap", ["error after success", "lost reply", "crash"])
@simulated
async def test_a_create_that_worked_unheard_is_found_and_used(sim, cloud, mishap):
    await sim.user.succeeds(User(sim, "bob").launch("other", task(cloud=cloud)))
    (bystander,) = sim.existing
    if mishap == "crash":
        sim.stage.listen("machines created", lambda _: sim.server.crash())
    else:
        sim.clouds[cloud].trouble(mishap, on="create", times=1)
    request = await sim.user.launch("a", task(cloud=cloud))
    if mishap == "crash":
        await sim.until(lambda: sim.server.process.is_dead)
        sim.start_server()
    assert (await sim.user.outcome(request)).status == RequestStatus.SUCCEEDED
    assert len(sim.machines) == 2
    await sim.user.succeeds(sim.user.down("a"))
    assert sim.existing == [bystander]


@both_clouds
@simulated
async def test_a_create_that_lands_after_down_is_swept_up(sim, cloud):
    sim.stage.random.random = lambda: 0.99  # every delay at its longest
    sim.clouds[cloud].trouble("late call", on="create")
    await sim.user.launch("a", task(cloud=cloud))
    await sim.until(lambda: sim.calls("create"))
    await sim.user.succeeds(sim.user.down("a"))
    assert sim.machines == [] and await sim.user.status() == {}
    await sim.until(lambda: sim.machines)
    assert await sim.until(lambda: not sim.existing) < 10 * MINUTE


@both_clouds
@simulated
async def test_down_during_an_outage_fails_keeps_the_record_and_finishes_later(sim, cloud):
    await sim.user.succeeds(sim.user.launch("a", task(cloud=cloud)))
    sim.clouds[cloud].trouble("outage")
    error = await sim.user.fails(sim.user.down("a"))
    assert "connection refused" in error.message and sim.machines[0].id in error.message
    await sim.sleep(10 * MINUTE)
    assert "cannot delete" in (await sim.user.status())["a"].reason and sim.existing
    sim.calm()
    await sim.sleep(3 * MINUTE)
    assert sim.existing == [] and await sim.user.status() == {}


@both_clouds
@pytest.mark.parametrize("trouble", ["failed listing", "odd listing"])
@simulated
async def test_a_bad_listing_drops_no_record_and_rents_nothing_more(sim, cloud, trouble):
    await sim.user.succeeds(sim.user.launch("a", task(HOUR, cloud=cloud)))
    await sim.sleep(5 * MINUTE)
    sim.clouds[cloud].trouble(trouble)
    sim.machines[0].cut_off()
    await sim.sleep(20 * MINUTE)
    assert "cannot reach head" in (await sim.user.status(refresh=True))["a"].reason
    assert (await sim.user.queue("a"))[1].status == "RUNNING"
    await sim.settle()
    assert (await sim.user.queue("a"))[1].status == "SUCCEEDED" and len(sim.calls("create")) == 1


@simulated
async def test_a_launch_that_can_list_nothing_ends_with_that_cause_even_if_it_may_retry(sim):
    sim.clouds["beta"].trouble("failed listing")
    request = await sim.user.launch("a", task(cloud="beta"), retry_until_up=True)
    request = await sim.user.outcome(request, seconds=2 * HOUR)
    assert request.status == RequestStatus.FAILED
    assert "not a list of machines" in request.error.message
    assert len(sim.machines) <= len(sim.clouds["beta"].flavour.prices)
    await sim.settle()
    assert sim.existing == []


@both_clouds
@simulated
async def test_a_machine_stuck_pending_stays_visible_until_a_delete_works(sim, cloud):
    sim.clouds[cloud].trouble("stuck boot", times=1)
    sim.clouds[cloud].trouble("failed delete", times=8)
    await sim.user.succeeds(sim.user.launch("a", task(cloud=cloud)))
    stuck, used = sim.machines
    info = (await sim.user.status())["a"]
    assert stuck.state == "pending" and "still deleting" in info.reason
    assert info.hourly_cost >= stuck.spec.offer.hourly_cost + used.spec.offer.hourly_cost
    await sim.settle()
    assert sim.existing == [used]


def at_every_step(scenario):
    """Runs the scenario for each step that the server takes to launch a cluster."""

    async def count_steps(sim):
        await sim.user.succeeds(sim.user.launch("a", task(cloud="beta")))
        return sim.server.process.steps

    async def interrupt(sim, step):
        moment = sim.stage.loop.create_future()
        launch = asyncio.ensure_future(sim.user.launch("a", task(cloud="beta")))
        await scenario(sim, step, moment, launch)
        await sim.settle()
        assert sim.existing == [] and await sim.user.status() == {}, step

    steps = Simulation().run(count_steps)
    assert steps > 50
    for step in range(steps):
        Simulation().run(lambda sim, step=step: interrupt(sim, step))


@pytest.mark.long
def test_a_launch_cancelled_at_any_step_leaves_nothing():
    async def cancel(sim, step, moment, launch):
        sim.server.process.after_steps(step, lambda: moment.set_result(None))
        await moment
        await sim.user.cancel_request(await launch)
        await sim.user.succeeds(sim.user.down("a"))

    at_every_step(cancel)


@pytest.mark.long
def test_a_server_killed_at_any_step_of_a_launch_leaves_nothing():
    async def kill(sim, step, moment, launch):
        sim.server.process.after_steps(step, lambda: (sim.server.crash(), moment.set_result(None)))
        await moment
        sim.start_server()
        await launch
        await sim.user.succeeds(sim.user.down("a"))

    at_every_step(kill)


@both_clouds
@simulated
async def test_autodown_with_expired_credentials_ends_the_billing_and_says_what_is_left(sim, cloud):
    await sim.user.succeeds(sim.user.launch("a", task(cloud=cloud), autostop=Autostop(10, down=True)))
    sim.clouds[cloud].trouble("expired credentials")
    await sim.sleep(MINUTE)
    assert sim.billing == []
    assert "the token has expired" in (await sim.user.status())["a"].reason
    await sim.settle()
    assert sim.existing == []


@simulated
async def test_another_account_never_makes_a_cluster_look_deleted(sim):
    await sim.user.succeeds(sim.user.launch("a"))
    sim.user.variables[ACCOUNT_VARIABLE] = "other"
    assert (await sim.user.status(refresh=True))["a"].status == "UP"
    await sim.user.succeeds(sim.user.down("a"))
    assert sim.existing == []


@simulated
async def test_thirty_launches_at_once_all_keep_their_autodown(sim):
    def blip(job):
        for connection in job.machine.connections:
            connection.drop()

    async def refresh():
        for _ in range(6):
            await sim.user.status(refresh=True)
            await asyncio.sleep(3)

    sim.stage.listen("job arrived", blip)
    launches = (sim.user.launch(f"c{n}", task(20), autostop=Autostop(0, down=True)) for n in range(30))
    await asyncio.gather(refresh(), *map(sim.user.succeeds, launches))
    await sim.sleep(5 * MINUTE)
    assert len(sim.machines) == 30 and sim.existing == [] and await sim.user.status() == {}
    assert [(await sim.user.queue(f"c{n}"))[1].status for n in range(30)] == ["SUCCEEDED"] * 30


@pytest.mark.parametrize("cloud", ["alpha", "beta", "gamma"])
@simulated
async def test_nodes_end_their_billing_with_the_server_off(sim, cloud):
    work = task(HOUR, nodes=2, cloud=cloud)
    await sim.user.succeeds(sim.user.launch("a", work, autostop=Autostop(MINUTE, down=True)))
    sim.server.crash(silently=True)
    await sim.sleep(HOUR - MINUTE)
    assert len(sim.billing) == 2
    await sim.sleep(DAY)
    assert sim.billing == []
    sim.start_server()
    await sim.settle()
    if cloud == "beta":  # it does not say who stopped a machine, and only autodown may delete one
        assert (await sim.user.status())["a"].status == "STOPPED"
    else:
        assert sim.existing == [] and await sim.user.status() == {}


@simulated
async def test_a_verdict_left_on_a_stopped_disk_is_unknown_until_the_next_start(sim):
    await sim.user.succeeds(sim.user.launch("a", task(HOUR, cloud="beta"), autostop=Autostop(MINUTE)))
    await sim.restart_server(after=9 * HOUR)
    await sim.settle()
    assert (await sim.user.queue("a"))[1].reason.startswith("outcome unknown")
    await sim.user.succeeds(sim.user.start("a"))
    await sim.sleep(MINUTE)
    await sim.settle()
    job = (await sim.user.queue("a"))[1]
    assert (job.status, job.reason) == ("SUCCEEDED", None)


@simulated
async def test_a_job_that_ends_with_the_server_off_keeps_its_verdict_and_log(sim):
    await sim.user.succeeds(sim.user.launch("a", task(HOUR, 3, cloud="alpha"), autostop=Autostop(MINUTE)))
    sim.server.crash(silently=True)
    await sim.sleep(9 * HOUR)
    sim.start_server()
    await sim.settle()
    job = (await sim.user.queue("a"))[1]
    assert (job.status, job.exit_code, job.reason) == ("FAILED", 3, "it exited with code 3")
    assert (await sim.user.status())["a"].status == "STOPPED"


async def _pending(sim):
    sim.clouds["beta"].trouble("no capacity")
    await sim.user.launch("a", task(cloud="beta"), retry_until_up=True)


async def _booting(sim):
    sim.clouds["beta"].trouble("stuck boot")
    await sim.user.launch("a", task(cloud="beta"))


async def _up(sim, **options):
    await sim.user.succeeds(sim.user.launch("a", task(HOUR, cloud="beta"), **options))


async def _unhealthy(sim):
    await _up(sim)
    sim.machines[0].cut_off()


async def _stopping(sim):
    await _up(sim)
    sim.clouds["beta"].trouble("lost call", on="stop")
    await sim.user.stop("a")


async def _autostopping(sim):
    sim.clouds["beta"].trouble("lost call", on="stop")
    await _up(sim, autostop=Autostop(1, wait_for="none"))


async def _stopped(sim):
    await _up(sim)
    await sim.user.succeeds(sim.user.stop("a"))


async def _starting(sim):
    await _stopped(sim)
    sim.clouds["beta"].trouble("no capacity")
    await sim.user.start("a", retry_until_up=True)


@pytest.mark.parametrize("provider_answers", [True, False])
@pytest.mark.parametrize(
    ("reach", "status"),
    [
        *((_pending, "PENDING"), (_booting, "INIT"), (_up, "UP"), (_unhealthy, "INIT"), (_stopping, "INIT")),
        *((_autostopping, "AUTOSTOPPING"), (_stopped, "STOPPED"), (_starting, "INIT")),
    ],
)
@simulated
async def test_every_status_has_a_way_out(sim, reach, status, provider_answers):
    await reach(sim)
    await sim.sleep(25)
    assert (await sim.user.status())["a"].status == status
    for machine in sim.machines:
        machine.cut_off()
    if not provider_answers:
        sim.clouds["beta"].trouble("outage")
    request = await sim.user.outcome(await sim.user.down("a"), seconds=2 * MINUTE)
    if provider_answers or not sim.machines:
        assert request.status == RequestStatus.SUCCEEDED
    else:
        assert sim.machines[0].id in request.error.message and "down --purge a" in request.error.hint
        request = await sim.user.outcome(await sim.user.down("a", purge=True), seconds=2 * MINUTE)
        assert request.status == RequestStatus.SUCCEEDED
        assert f"These may be left, running: {sim.machines[0].id}" in sim.stage.story()
    assert await sim.user.status() == {}
    await sim.settle()
    assert sim.existing == []


@both_clouds
@pytest.mark.parametrize("state", ["pending", "running"])
@simulated
async def test_a_machine_deleted_before_it_is_used_is_replaced(sim, cloud, state):
    request = await sim.user.launch("a", task(cloud=cloud))
    await sim.until(lambda: sim.machines and sim.machines[0].state == state)
    sim.machines[0].delete()
    assert (await sim.user.outcome(request, seconds=2 * MINUTE)).status == RequestStatus.SUCCEEDED
    assert sim.existing == sim.machines[1:]


@both_clouds
@pytest.mark.parametrize("change", ["delete", "stop"])
@simulated
async def test_a_machine_removed_under_a_job_ends_the_job_with_that_cause(sim, cloud, change):
    await sim.user.succeeds(sim.user.launch("a", task(HOUR, cloud=cloud)))
    await sim.sleep(2 * MINUTE)
    getattr(sim.machines[0], change)()
    await sim.sleep(MINUTE)
    job = (await sim.user.queue("a"))[1]
    assert job.status == "FAILED_DRIVER" and "from outside" in job.reason
    statuses = [info.status for info in (await sim.user.status()).values()]
    assert statuses == ([] if change == "delete" else ["STOPPED"])
    with pytest.raises(AnyskyError):
        await sim.user.exec("a")


@simulated
async def test_a_create_sent_again_after_a_long_outage_is_watched_from_then_on(sim):
    sim.stage.random.random = lambda: 0.99  # every delay at its longest
    alpha = sim.clouds["alpha"]
    alpha.trouble("lost call", on="create", seconds=HOUR)
    await sim.user.launch("a")
    await sim.until(lambda: sim.calls("create"))
    sim.server.crash()
    await sim.sleep(30 * HOUR)
    alpha.trouble("late call", on="create", times=1)
    sim.start_server()
    await sim.sleep(HOUR)
    assert [machine.state for machine in alpha.machines if machine.spec.offer.zone == "a"] == ["gone"]
