"""A client sends a call again when it gets no answer. It must not be told no about work that goes ahead."""

import asyncio

import pytest

from anysky.api.calls import ExecWish, LaunchWish
from anysky.api.managed import JobWish, TaskWish
from anysky.api.pools import PoolApplyCall
from anysky.api.records import RequestInfo
from anysky.api.services import ServeUpCall, ServeUpdateCall
from anysky.api.volumes import ApplyVolumeWish
from anysky.control.operations import launching
from anysky.control.planning.marketplace import Marketplace
from anysky.errors import ResourcesUnavailableError
from anysky.server.routes import clusters, jobs, pools, services, volumes
from anysky.spec.storage import VolumeSpec
from tests.simulation.driver import Simulated
from tests.simulation.harness import HOUR, simulated
from tests.simulation.user import service, task, worker
from tests.simulation.volumes import Disks

CALLS = {
    "launch": lambda at, **ids: clusters.launch(at, "a", LaunchWish(**ids, task=task(HOUR))),
    "exec": lambda at, **ids: clusters.exec_task(at, "old", ExecWish(**ids, task=task(HOUR))),
    "volumes apply": lambda at, **ids: volumes.apply_volume(
        at, ApplyVolumeWish(**ids, volume=VolumeSpec("a", "aws-ebs", "alpha/east/a", 100))
    ),
    "jobs launch": lambda at, **ids: jobs.launch_jobs(at, JobWish(**ids, tasks=[TaskWish(task(HOUR))])),
    "pool apply": lambda at, **ids: pools.apply_pool(
        at, "a", PoolApplyCall(**ids, worker=TaskWish(worker()))
    ),
    "serve up": lambda at, **ids: services.serve_up(at, "a", ServeUpCall(**ids, replica=TaskWish(service()))),
    "serve update": lambda at, **ids: services.serve_update(
        at, "old", ServeUpdateCall(**ids, replica=TaskWish(service(2)))
    ),
}
# What may refuse a call before it is stored, where that is not a plan.
CHECKS = {"exec": (launching, "check_supplies"), "volumes apply": (Simulated, "identify")}


async def sender(sim, kind):
    if kind == "serve update":
        await sim.user.serve_up("old", service())
    elif kind == "exec":
        await sim.user.succeeds(sim.user.launch("old"))
    elif kind == "volumes apply":
        Disks(sim, "alpha")
    return lambda: sim.user.call(lambda at: CALLS[kind](at, caller=sim.user.caller, request_id="the-same-id"))


def what_was_stored(answer):
    """Without the status, which moves on between two answers."""
    if isinstance(answer, list):
        return answer
    if isinstance(answer, RequestInfo):
        return answer.request_id, answer.cluster_hash
    return answer.name, answer.version


def spoil_next_check(monkeypatch, kind):
    """Returns a future. The next call waits for it, and then finds that nothing fits."""
    owner, name = CHECKS.get(kind, (Marketplace, "plan"))
    go_on, check = asyncio.Future(), getattr(owner, name)

    async def spoilt(*_arguments, **_options):
        monkeypatch.setattr(owner, name, check)
        await go_on
        raise ResourcesUnavailableError("Nothing fits the task.")

    monkeypatch.setattr(owner, name, spoilt)
    return go_on


@pytest.mark.parametrize("kind", CALLS)
@simulated
async def test_a_stored_call_is_not_refused_when_it_comes_again(sim, monkeypatch, kind):
    send = await sender(sim, kind)
    first = await send()
    spoil_next_check(monkeypatch, kind).set_result(None)
    again = await send()
    assert type(again) is type(first) and what_was_stored(again) == what_was_stored(first)


@pytest.mark.parametrize("kind", CALLS)
@simulated
async def test_a_call_is_not_refused_if_a_copy_is_stored_while_it_is_checked(sim, monkeypatch, kind):
    send = await sender(sim, kind)
    go_on = spoil_next_check(monkeypatch, kind)
    slow = asyncio.ensure_future(send())
    await sim.sleep(1)
    stored = await send()
    go_on.set_result(None)
    late = await slow
    assert type(late) is type(stored) and what_was_stored(late) == what_was_stored(stored)


@pytest.mark.parametrize("kind", CALLS)
@simulated
async def test_a_call_with_no_stored_copy_is_refused(sim, monkeypatch, kind):
    send = await sender(sim, kind)
    spoil_next_check(monkeypatch, kind).set_result(None)
    with pytest.raises(ResourcesUnavailableError):
        await send()
