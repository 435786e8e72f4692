"""Costs, budgets and orphans, over days of virtual time."""

import asyncio

import pytest
from msgspec.structs import replace

from anysky.api.calls import AdoptWish, Call
from anysky.control.money.budget import month_around
from anysky.errors import BudgetExceededError
from anysky.server.routes import money as routes
from anysky.spec.config import Config
from anysky.spec.resources import AcceleratorSpec, Autostop
from tests.simulation.driver import DISK_DOLLARS_PER_GB_HOUR, price_of
from tests.simulation.harness import DAY, HOUR, MINUTE, simulated
from tests.simulation.machine import BILLED
from tests.simulation.user import User, task

FOUR_DOLLARS = {
    "cloud": "alpha",
    "zone": "a",
    "region": "east",
    "accelerators": AcceleratorSpec("L4"),
    "disk_size": 1,
}


async def report(sim, by="cluster", days=None):
    return {row.name: row for row in await sim.user.call(lambda s: routes.cost_report(s, by, days))}


async def history(sim, name):
    return [event.message for event in await sim.user.call(lambda s: routes.events(s, name))]


def really_billed(sim):
    return sum(
        price_of(each.cloud, each.spec) / each.spec.count * each.seconds_in(*BILLED) / HOUR
        for each in sim.machines
    )


async def skip_to_next_month(sim):
    await sim.sleep(month_around(sim.stage.now())[1] - sim.stage.now() + 1)


@simulated
async def test_a_stopped_cluster_is_charged_for_its_disk(sim):
    await sim.user.succeeds(sim.user.launch("a", task(disk_size=1000)))
    await sim.sleep(HOUR)
    await sim.user.succeeds(sim.user.stop("a"))
    sim.server.crash()
    await sim.sleep(30 * DAY)
    sim.start_server()
    row = (await report(sim))["a"]
    assert row.node_cost == pytest.approx(really_billed(sim), abs=0.01)
    assert row.disk_cost == pytest.approx(1000 * DISK_DOLLARS_PER_GB_HOUR * (30 * 24 + 1), abs=0.01)
    assert row.stopped_duration == pytest.approx(30 * DAY, abs=MINUTE)
    recent = (await report(sim, days=1))["a"]
    assert (recent.node_cost, recent.disk_cost) == (0, pytest.approx(2.4))


@simulated
async def test_every_grouping_adds_up_to_the_same_total(sim):
    await sim.user.succeeds(sim.user.launch("a", task(cloud="alpha", nodes=2)))
    bob = User(sim, "bob")
    await bob.succeeds(bob.launch("b", task(cloud="beta")))
    await sim.sleep(1.5 * DAY)
    await bob.succeeds(bob.down("b"))
    await sim.sleep(DAY)
    reports = {by: await report(sim, by) for by in ("cluster", "user", "cloud", "day")}
    assert [sorted(reports[by]) for by in ("user", "cloud")] == [["ada", "bob"], ["alpha", "beta"]]
    assert len(reports["day"]) in (3, 4)
    for rows in reports.values():
        assert sum(row.node_cost for row in rows.values()) == pytest.approx(really_billed(sim), abs=0.05)


@pytest.mark.parametrize("job_seconds", [1, 2 * HOUR])
@pytest.mark.parametrize("down", [False, True])
@simulated
async def test_a_night_with_the_server_off_is_not_charged_after_the_node_has_left(sim, job_seconds, down):
    await sim.user.succeeds(sim.user.launch("a", task(job_seconds), autostop=Autostop(HOUR, down)))
    await sim.sleep(30 * MINUTE)
    await sim.restart_server(after=12 * HOUR)
    await sim.settle()
    assert really_billed(sim) < 3.1
    assert (await report(sim))["a"].node_cost == pytest.approx(really_billed(sim), abs=0.6)
    assert (await report(sim))["a"].node_cost >= really_billed(sim) - 0.02


@pytest.mark.parametrize("on_limit", ["warn", "refuse", "stop"])
@simulated
async def test_the_monthly_budget_does_what_it_is_set_to(sim, on_limit):
    await skip_to_next_month(sim)
    sim.config = Config({"budget": {"monthly": 10, "on_limit": on_limit}})
    for name in "ab":
        await sim.user.succeeds(sim.user.launch(name, task(DAY, **FOUR_DOLLARS)))
    await sim.sleep(65 * MINUTE)
    assert (len(sim.billing), "nearly reached" in (await history(sim, "budget"))[0]) == (2, True)
    await sim.sleep(HOUR)
    assert sum("monthly budget of $10.00 is reached" in line for line in await history(sim, "budget")) == 1
    assert len(sim.billing) == (0 if on_limit == "stop" else 2)
    if on_limit == "stop":
        assert really_billed(sim) == pytest.approx(10, abs=0.2)
        assert (await sim.user.queue("a"))[1].reason == "the monthly budget is spent"
    if on_limit == "warn":
        await sim.user.succeeds(sim.user.launch("c"))
    else:
        with pytest.raises(BudgetExceededError, match="this month's"):
            await sim.user.launch("c")


@simulated
async def test_the_monthly_budget_holds_with_the_server_off_and_renews(sim):
    await skip_to_next_month(sim)
    sim.config = Config({"budget": {"monthly": 10, "on_limit": "stop"}})
    await sim.user.succeeds(sim.user.launch("a", task(DAY, **FOUR_DOLLARS)))
    await sim.sleep(MINUTE)
    sim.server.crash()
    await sim.sleep(DAY)
    assert (sim.billing, really_billed(sim)) == ([], pytest.approx(10, abs=0.2))
    await skip_to_next_month(sim)
    sim.start_server()
    await sim.settle()
    await sim.user.succeeds(sim.user.start("a"))
    await sim.sleep(HOUR)
    assert (await sim.user.status())["a"].status == "UP"


@pytest.mark.parametrize("may_delete", [False, True])
@simulated
async def test_a_budget_deletes_what_cannot_stop_only_if_allowed(sim, may_delete):
    await skip_to_next_month(sim)
    sim.config = Config({"budget": {"monthly": 1, "on_limit": "stop", "delete_unstoppable": may_delete}})
    await sim.user.succeeds(sim.user.launch("a", task(cloud="gamma")))
    await sim.sleep(2 * HOUR)
    assert len(sim.existing) == (0 if may_delete else 1)


@simulated
async def test_launches_at_once_and_failovers_never_pass_the_hourly_budget(sim):
    sim.config = Config({"budget": {"hourly": 2.5}})
    sim.clouds["alpha"].trouble("no capacity")
    asked = await asyncio.gather(*(sim.user.launch(name) for name in "abcd"), return_exceptions=True)
    await sim.settle()
    assert any(isinstance(each, BudgetExceededError) for each in asked)
    assert 0 < (await sim.user.call(routes.spending)).hourly_cost <= 2.5


@pytest.mark.parametrize("is_server_on", [True, False])
@pytest.mark.parametrize(("cloud", "left"), [("alpha", 2), ("gamma", 0)])
@simulated
async def test_max_cost_ends_the_billing(sim, is_server_on, cloud, left):
    await sim.user.succeeds(sim.user.launch("a", replace(task(DAY, cloud=cloud, nodes=2), max_cost=20)))
    if not is_server_on:
        sim.server.crash()
    await sim.sleep(DAY)
    assert (sim.billing, len(sim.existing)) == ([], left)
    # With the server off, a node that cannot stop waits its grace period with its logs.
    assert 19 < really_billed(sim) < (20.1 if is_server_on or left else 21.1)


@simulated
async def test_max_cost_counts_from_each_launch(sim):
    capped = replace(task(cloud="alpha"), max_cost=3)
    await sim.user.succeeds(sim.user.launch("a", capped))
    await sim.sleep(2 * HOUR)
    await sim.user.succeeds(sim.user.launch("a", capped))
    await sim.sleep(DAY)
    assert really_billed(sim) == pytest.approx(5, abs=0.15)


@pytest.mark.parametrize("second_thoughts", [None, "start", "cancel"])
@simulated
async def test_stop_after_an_hour_and_delete_a_week_later(sim, second_thoughts):
    await sim.user.succeeds(sim.user.launch("a", autostop=Autostop(HOUR, down_after=7 * DAY)))
    await sim.sleep(HOUR + 5 * MINUTE)
    assert (sim.billing, len(sim.existing)) == ([], 1)
    await sim.restart_server(after=7 * DAY - HOUR)
    await sim.sleep(MINUTE)
    assert len(sim.existing) == 1
    if second_thoughts == "start":
        await sim.user.succeeds(sim.user.start("a"))
        await sim.user.succeeds(sim.user.stop("a"))
    elif second_thoughts == "cancel":
        await sim.user.succeeds(sim.user.autostop("a", Autostop(-1)))
    await sim.restart_server(after=8 * DAY if second_thoughts else 1)
    await sim.sleep(HOUR + 5 * MINUTE)
    assert len(sim.existing) == bool(second_thoughts)
    assert ((await sim.user.call(routes.spending)).hourly_cost > 0) == bool(second_thoughts)


@simulated
async def test_a_launch_under_way_is_never_an_orphan_and_cannot_be_adopted(sim):
    sim.clouds["alpha"].trouble("lost reply", on="create", times=1)
    request = await sim.user.launch("a")
    for _ in range(60):
        found = await sim.user.call(lambda s: routes.orphans(s, Call(caller=sim.user.caller)))
        assert (found.orphans, found.unsearched) == ([], [])
        await asyncio.sleep(0.5)
    assert (await sim.user.outcome(request)).status == "SUCCEEDED"
    with pytest.raises(ValueError, match="no orphan named a"):
        await sim.user.call(
            lambda s: routes.adopt(s, "a", AdoptWish(caller=sim.user.caller, request_id="adopt-it"))
        )


@pytest.mark.parametrize("outage", [10, 20 * MINUTE])
@simulated
async def test_a_deadline_that_passed_unwatched_loses_no_result_and_invents_no_cost(sim, outage):
    work = replace(task(10 * MINUTE, cloud="alpha"), max_cost=5)
    await sim.user.succeeds(sim.user.launch("a", work, autostop=Autostop(0, down=True)))
    sim.server.crash()
    await sim.sleep(10 * HOUR)
    sim.clouds["alpha"].trouble("outage")
    sim.start_server()
    await sim.sleep(outage)
    await sim.settle()
    assert (sim.existing, (await sim.user.queue("a"))[1].status) == ([], "SUCCEEDED")
    assert (await report(sim))["a"].node_cost == pytest.approx(really_billed(sim), abs=0.05)


@simulated
async def test_what_a_failed_try_left_does_not_make_the_hourly_budget_shed_its_cluster(sim):
    sim.config = Config({"budget": {"hourly": 2.1, "on_limit": "stop"}})
    sim.clouds["alpha"].trouble("stuck boot", times=1)
    sim.clouds["alpha"].trouble("failed delete")
    await sim.user.succeeds(sim.user.launch("a", task(cloud="alpha")))
    await sim.sleep(10 * MINUTE)
    assert (len(sim.billing), (await sim.user.status())["a"].status) == (2, "UP")
