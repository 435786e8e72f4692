import pytest
from msgspec.structs import replace

from anysky.control.money import costs
from anysky.errors import BudgetExceededError, ResourcesMismatchError, VolumeInUseError
from anysky.providers.errors import NotReached, QuotaExceeded
from anysky.spec.config import Config
from anysky.spec.resources import AcceleratorSpec
from anysky.spec.storage import VolumeMount
from tests.simulation.driver import ACCOUNT_VARIABLE
from tests.simulation.harness import HOUR, MINUTE, simulated
from tests.simulation.user import task
from tests.simulation.volumes import Disks, apply, delete, listed

OWN = {"/own": VolumeMount(size=10)}
DATA = {"/data": VolumeMount("data")}


def report(sim):
    return {row.name: row for row in sim.database.read(lambda tx: costs.cost_report(tx, "cluster", None))}


@pytest.mark.parametrize("infra", ["alpha/east/a", "beta/north/a"], ids=["token", "no token"])
@pytest.mark.parametrize("mishap", ["lost answer", "crash"])
@simulated
async def test_a_create_that_is_not_answered_makes_one_volume(sim, infra, mishap):
    disks = Disks(sim, infra.partition("/")[0])
    disks.lag, disks.faults["create"] = 30, ["lost"] * (mishap == "lost answer")
    request = await apply(sim.user, "data", infra)
    if mishap == "crash":
        await sim.until(lambda: disks.made)
        await sim.restart_server()
    assert (await sim.user.outcome(request)).status == "SUCCEEDED"
    assert disks.made == 1 and (await listed(sim.user))["data"].status == "READY"


@simulated
async def test_a_volume_that_appears_after_it_was_given_up_is_swept(sim):
    disks = Disks(sim, "beta")
    disks.lag, disks.faults["create"] = 20 * MINUTE, ["lost"]
    assert "does not list it" in (await sim.user.fails(apply(sim.user, "data", "beta/north/a"))).message
    assert len(disks.existing) == 1 and not await listed(sim.user)
    await sim.restart_server()
    await sim.until(lambda: not disks.existing)


@simulated
async def test_only_the_provider_ends_a_record_and_only_in_the_right_account(sim):
    disks = Disks(sim, "alpha")
    await sim.user.succeeds(apply(sim.user, "data", "alpha/east/a"))
    await sim.sleep(2 * HOUR)
    sim.user.variables[ACCOUNT_VARIABLE] = "other"
    assert (await listed(sim.user, refresh=True))["data"].status == "READY"
    assert (
        "it is in account main"
        in (await sim.user.fails(sim.user.launch("a", replace(task(), volumes=DATA)))).message
    )
    assert not sim.machines

    disks.faults["delete"] = [NotReached("no route")] * 1000
    assert "--purge data" in (await sim.user.fails(delete(sim.user, "data"))).hint
    assert (await listed(sim.user))["data"].error_message == "cannot be deleted: no route"
    await sim.user.succeeds(delete(sim.user, "data", purge=True))
    assert disks.existing and not await listed(sim.user)
    disks.faults["delete"] = []
    await sim.until(lambda: not disks.existing)
    assert report(sim)["data"].total_cost == pytest.approx(0.2, rel=0.02)


@simulated
async def test_a_clusters_own_volume_goes_with_each_try_and_counts_as_its_disk(sim):
    alpha, beta = Disks(sim, "alpha"), Disks(sim, "beta")
    sim.clouds["alpha"].trouble("no capacity")
    beta.faults["create"] = [QuotaExceeded("too many disks")]
    await sim.user.succeeds(sim.user.launch("a", replace(task(disk_size=0), volumes=OWN)))
    assert (await sim.user.status())["a"].region == "south" and len(sim.machines) == 1
    assert (alpha.made, len(alpha.existing), len(beta.existing)) == (3, 0, 1)

    await sim.user.succeeds(sim.user.stop("a"))
    await sim.sleep(2 * HOUR)
    beta.faults["delete"] = ["lost"]
    await sim.user.succeeds(sim.user.down("a"))
    assert not beta.existing and not await listed(sim.user)
    (row,) = report(sim).values()
    assert (row.disk_cost, row.stopped_duration / HOUR) == pytest.approx((0.02, 2), rel=0.05)


@pytest.mark.parametrize("seconds", [0.5, 1.5, 4])
@simulated
async def test_a_launch_that_is_cut_short_leaves_no_volume(sim, seconds):
    disks = Disks(sim, "alpha")
    await sim.user.launch("a", replace(task(cloud="alpha"), volumes=OWN))
    await sim.sleep(seconds)
    await sim.restart_server()
    await sim.user.succeeds(sim.user.down("a"))
    await sim.settle()
    assert not disks.existing and not await listed(sim.user)


@simulated
async def test_a_volume_pins_its_task_and_serves_one_cluster(sim):
    disks = Disks(sim, "alpha")
    await sim.user.succeeds(apply(sim.user, "data", "alpha/west/a"))
    with pytest.raises(ResourcesMismatchError, match="data is on alpha/west/a"):
        await sim.user.launch("a", replace(task(cloud="beta"), volumes=DATA))
    choices = [{"cloud": "beta", "disk_size": 1}, {"accelerators": AcceleratorSpec("L4"), "disk_size": 2}]
    work = replace(task(alternatives=choices), volumes=DATA)
    await sim.user.succeeds(sim.user.launch("a", work))
    assert [(each.spec.offer.infra, each.spec.resources.disk_size) for each in sim.machines] == [
        ("alpha/west/a", 2)
    ]
    for command in (sim.user.launch("b", work), delete(sim.user, "data", purge=True)):
        with pytest.raises(VolumeInUseError):
            await command
    await sim.user.succeeds(sim.user.down("a"))
    await sim.user.succeeds(sim.user.launch("b", work))
    assert len(disks.existing) == disks.made == 1


@simulated
async def test_volumes_count_against_the_budget(sim):
    Disks(sim, "alpha")
    sim.config = Config({"budget": {"hourly": 0.15}})
    await sim.user.succeeds(apply(sim.user, "first", "alpha/east/a"))
    with pytest.raises(BudgetExceededError):
        await apply(sim.user, "second", "alpha/east/a")
