"""The reconciler of services is sabotaged, at least once for each invariant about them."""

import pytest
from msgspec.structs import replace

from anysky.control.services import observing
from anysky.control.services import scaling as staffing
from anysky.control.services.fleet import Fleet
from anysky.control.services.scaling import Scaling
from anysky.state.services import Version
from tests.simulation import harness
from tests.simulation.gateway import Handle
from tests.simulation.harness import MINUTE, Simulation
from tests.simulation.jobs import script
from tests.simulation.loop import Violation
from tests.simulation.test_services import serving, up
from tests.simulation.user import service


async def update_under_a_long_request(sim):
    await up(sim)
    sim.gateway.request("s", 4 * MINUTE)
    await sim.user.serve_update("s", service(2))


async def update_to_what_fails(sim):
    await up(sim)
    await sim.user.serve_update("s", replace(service(), run=script(1, 3)))
    await sim.sleep(10 * MINUTE)


async def fail_on_a_cloud_that_cannot_delete(sim):
    await up(sim, service(cloud="beta"))
    sim.clouds["beta"].trouble("failed delete")
    for _ in range(6):
        for run in serving(sim):
            run.machine.agent.queue.exit(run, 1)
        await sim.sleep(MINUTE)


async def take_it_down(sim):
    await up(sim)
    await sim.user.serve_down("s")


def nothing(*_arguments):
    return None


async def do_nothing(*_arguments):
    return None


def without_draining(fleet, replica, _report):
    fleet.dismiss(replica, "it is old")


def old_ones_first(policy, target, replicas, real=staffing.turnover, **options):
    planned = real(policy, target, replicas, **options)
    return planned._replace(drain=[each.id for each in replicas if not each.is_current])


def overlooking_leftovers(fleet, *states, real=Fleet.having):
    return [] if states == ("leaving",) else real(fleet, *states)


SABOTAGE = [
    ("no request is cut off", update_under_a_long_request, (observing, "_finish_draining", without_draining)),
    ("the old version serves until", update_to_what_fails, (staffing, "turnover", old_ones_first)),
    ("a service rents a bounded", update_to_what_fails, (Version, "is_hopeless", False)),
    (
        "a service rents a bounded",
        fail_on_a_cloud_that_cannot_delete,
        (Fleet, "having", overlooking_leftovers),
    ),
    (
        "a service has the replicas",
        update_under_a_long_request,
        (Scaling, "_is_as_good_as_new", lambda *_: True),
    ),
    ("a service has the replicas", update_under_a_long_request, (observing, "_finish_draining", nothing)),
    ("nothing of a service outlives it", take_it_down, (Handle, "withdraw", do_nothing)),
]


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(harness, "_SETTLE_SECONDS", 6 * MINUTE)


def play(scenario):
    async def to_the_end(sim):
        await scenario(sim)
        await sim.settle()

    Simulation(lease_seconds=3000).run(to_the_end)


@pytest.mark.parametrize("scenario", dict.fromkeys(scenario for _, scenario, _ in SABOTAGE))
def test_without_sabotage_no_promise_is_broken(scenario):
    play(scenario)


@pytest.mark.parametrize(("invariant", "scenario", "patch"), SABOTAGE)
def test_a_sabotaged_reconciler_of_services_is_caught(monkeypatch, invariant, scenario, patch):
    monkeypatch.setattr(*patch)
    with pytest.raises(Violation) as caught:
        play(scenario)
    assert caught.value.invariant.startswith(invariant)
