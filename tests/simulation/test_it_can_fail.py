"""Each safeguard is taken out in turn, and the simulation must notice."""

import asyncio
import contextlib
import functools

import pytest
from msgspec.structs import replace

from anysky.api.managed import ManagedJobStatus, TaskWish
from anysky.control.clusters.disposal import Disposal
from anysky.control.managed import attempts, reconciler, verdicts
from anysky.control.managed.task_step import TaskStep
from anysky.control.pools.reconciler import _Step as PoolStep
from anysky.providers.errors import ProviderError
from anysky.spec.task import Deadline
from anysky.state.leases import Lease
from anysky.state.vault import Vault
from tests.simulation import invariants
from tests.simulation.agent import Agent
from tests.simulation.driver import Simulated
from tests.simulation.harness import HOUR, MINUTE, Simulation
from tests.simulation.loop import Violation
from tests.simulation.seeds import run_seed
from tests.simulation.test_jobs import running
from tests.simulation.user import task, worker


def first_broken_promise():
    for seed in range(300):
        if (failure := run_seed(seed, ["clusters"]).failure) is not None:
            assert isinstance(failure, Violation), seed
            return failure.invariant
    return None


@pytest.fixture
def without_stored_intent(monkeypatch):
    """Machines are created first and recorded afterwards. The token makes the later create change nothing."""
    place = Simulated.place

    async def place_and_create(self, group):
        if self.honours_token:
            await self.create(group)
        return await place(self, group)

    monkeypatch.setattr(Simulated, "place", place_and_create)


@pytest.fixture
def without_delete_confirmation(monkeypatch):
    async def delete_and_trust(_self, machines):
        with contextlib.suppress(ProviderError):
            await (await machines.provider()).delete(machines.spec)
        return True, machines.last_sighting

    monkeypatch.setattr(Disposal, "_delete", delete_and_trust)


@pytest.fixture
def without_fencing(monkeypatch):
    monkeypatch.setattr(Lease, "run", lambda self, work: self._database.run(work))
    monkeypatch.setattr(Agent, "check_epoch", lambda _self, _epoch: None)


@pytest.mark.parametrize("mutation", ["without_stored_intent", "without_delete_confirmation"])
def test_a_machine_without_a_record_is_caught_at_once(request, mutation):
    request.getfixturevalue(mutation)
    assert first_broken_promise() == "every machine has a record"


@pytest.mark.long
@pytest.mark.parametrize("mutation", ["without_stored_intent", "without_delete_confirmation"])
def test_such_a_machine_really_leaks(request, monkeypatch, mutation):
    request.getfixturevalue(mutation)
    monkeypatch.setattr(invariants.Records, "_check", lambda _self: None)
    assert first_broken_promise() == "nothing unwanted runs"


def broken_by_a_server_frozen_in_a_launch():
    """Few seeds freeze a server at just the wrong moment, so this tries each of a launch's first steps."""

    async def scenario(sim, step):
        sleeper = sim.server
        sleeper.process.after_steps(step, sleeper.freeze)
        launch = asyncio.ensure_future(sim.user.launch("a", task(cloud="beta")))
        await asyncio.sleep(2 * sim.lease_seconds)
        sim.start_server(is_alone=False)
        await asyncio.sleep(3)
        sleeper.thaw()
        await sim.user.succeeds(launch)
        await sim.settle()

    broken = set()
    for step in range(80):
        try:
            Simulation().run(functools.partial(scenario, step=step))
        except Violation as violation:
            broken.add(violation.invariant)
    return broken


@pytest.mark.long
def test_a_frozen_server_does_harm_only_without_fencing(request):
    assert broken_by_a_server_frozen_in_a_launch() == set()
    request.getfixturevalue("without_fencing")
    assert "a cluster is in one place" in broken_by_a_server_frozen_in_a_launch()


async def lose_a_head(sim):
    head, survivor = await running(sim, task(HOUR, nodes=2, cloud="beta"))
    sim.clouds["beta"].trouble("failed delete", seconds=5 * MINUTE)
    survivor.cut_off(from_peers=True)
    head.delete()
    await sim.sleep(5 * MINUTE)


async def lose_a_machine(sim):
    (head,) = await running(sim, task(MINUTE))
    head.delete()


async def succeed(sim):
    await sim.user.launch_jobs(task())


async def fail(sim):
    await sim.user.launch_jobs(task(exit_code=3))


async def run_a_pipeline(sim):
    await sim.user.launch_jobs(task(MINUTE), TaskWish(task(), depends_on=(0,)))


async def update_a_busy_pool(sim):
    await sim.user.apply_pool("p", worker(1))
    await running(sim, task(5 * MINUTE), pool="p")
    await sim.user.apply_pool("p", worker(2))


async def make_a_pool(sim):
    await sim.user.apply_pool("p", worker())
    await sim.sleep(MINUTE)


async def take_a_pool_down(sim):
    await make_a_pool(sim)
    await sim.user.pool_down("p")


async def cancel_with_a_scout_out(sim):
    work = replace(task(cloud="gamma"), estimated_duration=HOUR, deadline=Deadline(within=HOUR + MINUTE))
    await sim.user.launch_jobs(work)
    await sim.until(lambda: sim.machines)
    await sim.user.cancel_jobs(1)


def misjudging(outcome, /, **changes):
    def judge(*rows, real=verdicts.judge):
        verdict = real(*rows)
        return verdict._replace(**changes) if verdict and verdict.outcome == outcome else verdict

    return [(verdicts, "judge", judge)]


def nothing(*_arguments):
    return None


def end_without_proof(self, attempt, real=TaskStep._wind_up):
    return replace(real(self, attempt), is_over=True)


def dismiss_though_busy(self, real=PoolStep.advance):
    real(self)
    for each in self._in("draining"):
        self._dismiss(each, "retired", "it is old")


def lose_when_ready(self, cluster):
    return "it is in the way" if any(each.cluster_id == cluster.id for each in self._in("ready")) else None


def start_at_once(step, _others):
    if step.task.stage == "blocked":
        step.unblock()


UNKNOWN = {"reason": "outcome unknown: it went", "status": ManagedJobStatus.FAILED}
SABOTAGE = [
    ("no task runs twice at once", lose_a_head, [(TaskStep, "_wind_up", end_without_proof)]),
    ("no task is lost", lose_a_machine, misjudging("lost", status=ManagedJobStatus.CANCELLED)),
    ("no task is lost", lose_a_machine, misjudging("lost", **UNKNOWN)),
    ("no task is lost", fail, misjudging("failed", status=ManagedJobStatus.SUCCEEDED, exit_code=0)),
    ("no task is lost", succeed, [(TaskStep, "_begin", nothing)]),
    ("a success is not run again", succeed, misjudging("succeeded", outcome="lost", status=None)),
    ("an error is not retried unasked", fail, misjudging("failed", status=None)),
    (
        "a task waits for those that it needs",
        run_a_pipeline,
        [(reconciler, "_heed_dependencies", start_at_once)],
    ),
    ("no running task is ended unasked", update_a_busy_pool, [(PoolStep, "advance", dismiss_though_busy)]),
    ("nothing is deleted unasked", make_a_pool, [(PoolStep, "_loss", lose_when_ready)]),
    ("a pool has the workers asked for", update_a_busy_pool, [(Vault, "fingerprint", lambda *_: "same")]),
    ("no machine is kept for nothing", take_a_pool_down, [(PoolStep, "_wind_down", nothing)]),
    (
        "no machine is kept for nothing",
        cancel_with_a_scout_out,
        [(TaskStep, "_dismiss_scout", nothing), (attempts, "SELF_RELEASE", None)],
    ),
]


@pytest.mark.parametrize(("invariant", "scenario", "patches"), SABOTAGE)
def test_a_sabotaged_reconciler_of_jobs_or_pools_is_caught(monkeypatch, invariant, scenario, patches):
    async def play(sim):
        await scenario(sim)
        await sim.settle()

    Simulation(lease_seconds=300).run(play)
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(Violation) as caught:
        Simulation(lease_seconds=300).run(play)
    assert caught.value.invariant == invariant
