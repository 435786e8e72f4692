"""A client sends a call again when it gets no answer. It must not be told no about work that goes ahead."""

import asyncio

import pytest

from anysky.api.calls import LaunchWish
from anysky.api.managed import JobWish, TaskWish
from anysky.api.pools import PoolApplyCall
from anysky.api.records import RequestInfo
from anysky.api.services import ServeUpCall, ServeUpdateCall
from anysky.control.planning.marketplace import Marketplace
from anysky.errors import ResourcesUnavailableError
from anysky.server.routes import clusters, jobs, pools, services
from tests.simulation.harness import HOUR, simulated
from tests.simulation.user import service, task, worker

CALLS = {
    "launch": lambda at, **ids: clusters.launch(at, "a", LaunchWish(**ids, task=task(HOUR))),
    "jobs launch": lambda at, **ids: jobs.launch_jobs(at, JobWish(**ids, tasks=[TaskWish(task(HOUR))])),
    "pool apply": lambda at, **ids: pools.apply_pool(
        at, "a", PoolApplyCall(**ids, worker=TaskWish(worker()))
    ),
    "serve up": lambda at, **ids: services.serve_up(at, "a", ServeUpCall(**ids, replica=TaskWish(service()))),
    "serve update": lambda at, **ids: services.serve_update(
        at, "old", ServeUpdateCall(**ids, replica=TaskWish(service(2)))
    ),
}


async def sender(sim, kind):
    if kind == "serve update":
        await sim.user.serve_up("old", service())
    return lambda: sim.user.call(lambda at: CALLS[kind](at, caller=sim.user.caller, request_id="the-same-id"))


def what_was_stored(answer):
    """Without the status, which moves on between two answers."""
    if isinstance(answer, list):
        return answer
    if isinstance(answer, RequestInfo):
        return answer.request_id, answer.cluster_hash
    return answer.name, answer.version


def spoil_next_plan(monkeypatch):
    """Returns a future. The plan waits for it, and then finds nothing."""
    go_on, plan = asyncio.Future(), Marketplace.plan

    async def spoilt(*_arguments, **_options):
        monkeypatch.setattr(Marketplace, "plan", plan)
        await go_on
        raise ResourcesUnavailableError("Nothing fits the task.")

    monkeypatch.setattr(Marketplace, "plan", spoilt)
    return go_on


@pytest.mark.parametrize("kind", CALLS)
@simulated
async def test_a_stored_call_is_not_refused_when_it_comes_again(sim, monkeypatch, kind):
    send = await sender(sim, kind)
    first = await send()
    spoil_next_plan(monkeypatch).set_result(None)
    again = await send()
    assert type(again) is type(first) and what_was_stored(again) == what_was_stored(first)


@pytest.mark.parametrize("kind", CALLS)
@simulated
async def test_a_call_is_not_refused_if_a_copy_is_stored_while_it_is_planned(sim, monkeypatch, kind):
    send = await sender(sim, kind)
    go_on = spoil_next_plan(monkeypatch)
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
    spoil_next_plan(monkeypatch).set_result(None)
    with pytest.raises(ResourcesUnavailableError):
        await send()
