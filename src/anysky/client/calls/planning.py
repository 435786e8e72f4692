"""Asking about providers, prices and plans."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from anysky.api import calls
from anysky.api.accelerators import AcceleratorListing, AcceleratorQuery
from anysky.api.plan_call import PlanCall
from anysky.api.plans import Plan
from anysky.api.records import HostInfo, ProviderCheck
from anysky.client.calls import buckets
from anysky.client.transport.connection import caller, path, post
from anysky.errors import InvalidInputError, ResourcesUnavailableError
from anysky.spec.task import GroupHeader, Objective, TaskSpec

if TYPE_CHECKING:
    from anysky.spec.sdk import Dag, OptimizeTarget, Task


def plan(
    tasks: Sequence[TaskSpec],
    all_clouds: bool = False,
    config_flags: Sequence[str] = (),
    *,
    may_wait: bool = False,
    header: GroupHeader | None = None,
) -> Plan:
    """With no `header`, several tasks are a pipeline."""
    who = caller(config_flags, tasks[0].config if len(tasks) == 1 else None)
    call = PlanCall(
        caller=who,
        tasks=list(tasks),
        header=header or GroupHeader(),
        configs={
            at: caller(config_flags, task.config).config for at, task in enumerate(tasks) if task.config
        },
        all_clouds=all_clouds,
        may_wait=may_wait,
    )
    found = post(path("plan"), call, Plan)
    if not all_clouds:
        found.notes += dict.fromkeys(note for task in tasks for note in buckets.plan_notes(task, None, who))
    return found


def objective_of(target: "OptimizeTarget") -> Objective:
    from anysky.spec.sdk import OptimizeTarget

    if not isinstance(target, OptimizeTarget):
        raise InvalidInputError(
            f"What to minimize is OptimizeTarget.COST or OptimizeTarget.TIME, not {target!r}."
        )
    return target._objective


def optimize(given: "Task | Dag", minimize: "OptimizeTarget | None", all_clouds: bool) -> Plan:
    """Also sets each task's `best_resources`. Raises if a task fits nowhere."""
    from anysky.spec.sdk import Dag

    dag = Dag._of(given)
    header = replace(dag._to_header(), minimize=objective_of(dag.minimize if minimize is None else minimize))
    specs = dag._to_specs()
    found = plan(specs, all_clouds, header=header)
    if lacking := next((each for each in found.tasks if not each.offers), None):
        raise ResourcesUnavailableError(lacking.explanation(), "\n".join(found.notes) or None)
    for task, spec, each in zip(dag._in_order(), specs, found.tasks, strict=True):
        offer = each.offers[0]
        task.best_resources = task._resources_behind(spec.resources[offer.alternative]).copy(
            cloud=offer.cloud,
            region=offer.region,
            zone=offer.zone,
            instance_type=offer.instance_type,
            accelerators=offer.accelerators,
            use_spot=offer.use_spot,
        )
    return found


def accelerator_listing(query: AcceleratorQuery, config_flags: Sequence[str] = ()) -> AcceleratorListing:
    call = calls.AcceleratorsCall(caller=caller(config_flags), query=query)
    return post(path("accelerators"), call, AcceleratorListing)


def check(names: Sequence[str] = (), config_flags: Sequence[str] = ()) -> list[ProviderCheck]:
    return post(
        path("check"), calls.CheckCall(caller=caller(config_flags), names=list(names)), list[ProviderCheck]
    )


def switch_pools(direction: str, pool: str | None, file: str | None = None) -> list[HostInfo]:
    call = calls.PoolsCall(
        caller=caller(), pool=pool, file=file and os.path.abspath(os.path.expanduser(file))
    )
    return post(path("providers", "ssh", "pools", direction), call, list[HostInfo])
