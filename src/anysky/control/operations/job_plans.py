"""Plans the tasks of a job together."""

import asyncio
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from anysky.api.calls import Caller
from anysky.api.managed import TaskWish, check_size
from anysky.api.plans import Plan, TaskPlan
from anysky.control.operations.intake import Intake
from anysky.control.operations.launching import affordable
from anysky.control.planning.marketplace import Marketplace
from anysky.errors import InvalidInputError
from anysky.planner.dags.handovers import handovers
from anysky.planner.dags.placing import place
from anysky.spec.task import GroupHeader

MAX_EDGES = 10_000
_PLACED_AT_ONCE = 8  # tasks that pass no data on take a few milliseconds, and need no thread


async def plan_job(
    intake: Intake,
    marketplace: Marketplace,
    caller: Caller,
    wishes: Sequence[TaskWish],
    header: GroupHeader,
    *,
    all_clouds: bool = False,
    may_wait: bool = False,
) -> Plan:
    """Each task is planned with its own config, and under its ceiling."""
    check_size(len(wishes), num_jobs=1)
    _check_edges(wishes)
    tasks, edges = handovers([wish.task for wish in wishes], [wish.depends_on for wish in wishes])
    by_config: dict[bytes, list[int]] = {}
    for position, wish in enumerate(wishes):
        by_config.setdefault(msgspec.json.encode(wish.config, order="sorted"), []).append(position)
    plans, notes = dict[int, TaskPlan](), list[str]()
    for positions in by_config.values():
        account = intake.account(replace(caller, config=wishes[positions[0]].config))
        alike = [tasks[position] for position in positions]
        part = await marketplace.plan(account, alike, all_clouds=all_clouds, may_wait=may_wait)
        plans.update(zip(positions, part.tasks, strict=True))
        notes += part.notes
    plan = Plan(tasks=[plans[at] for at in sorted(plans)], total_cost=None, notes=list(dict.fromkeys(notes)))
    for wish, each in zip(wishes, plan.tasks, strict=True):
        if wish.ceiling is not None:
            each.offers = affordable(replace(plan, tasks=[each]), wish.ceiling)
    if len(tasks) > _PLACED_AT_ONCE or header.minimize == "time" or any(edge.gigabytes for edge in edges):
        await asyncio.to_thread(place, plan, tasks, edges, header)
    else:
        place(plan, tasks, edges, header)
    return plan


def _check_edges(wishes: Sequence[TaskWish]) -> None:
    if (count := sum(len(wish.depends_on) for wish in wishes)) > MAX_EDGES:
        raise InvalidInputError(
            f"A job has up to {MAX_EDGES:,} dependencies, not {count:,}.",
            "Where many tasks wait for many, put one small task between them.",
        )
