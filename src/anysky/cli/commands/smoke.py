"""`anysky check --smoke`: proves a driver on a real account, with the cheapest machine that it has."""

import contextlib
import os
import re
from collections.abc import Sequence
from typing import Any

from anysky.api.accelerators import AcceleratorQuery
from anysky.api.plans import Offer, dollars
from anysky.cli.display import output, progress
from anysky.cli.display.plan_table import print_plan
from anysky.client.calls import cluster_changes, money, planning
from anysky.errors import AnyskyError, ClusterDoesNotExist, ResourcesUnavailableError
from anysky.spec.sdk import Resources, Task
from anysky.spec.task import TaskSpec

_COMMAND = "uname -a; nvidia-smi -L 2>/dev/null || true"
_IDLE_MINUTES = 10  # after which it is taken down even if this command has died
_MOST_TYPES_TRIED = 10


def try_out(infra: str, config_flags: Sequence[str], yes: bool) -> None:
    (status,) = planning.check([infra], config_flags)
    if not status.enabled:
        raise AnyskyError(f"{status.name} cannot be used: {status.reason}")
    task, name = _cheapest_task(infra, status.name, config_flags), f"smoke-{os.urandom(3).hex()}"
    autostop = cluster_changes.autostop_from(_IDLE_MINUTES, True, None)
    seen = cluster_changes.preview(task, name, config_flags, autostop=autostop)
    assert seen.plan is not None
    (plan,) = seen.plan.tasks
    if not plan.offers:
        raise ResourcesUnavailableError(plan.explanation())
    print_plan(seen.plan, err=True)
    for text in seen.notes:
        output.note(text)
    ceiling = max(offer.hourly_cost for offer in plan.offers)
    output.confirm(f"Rent it for a few minutes, at up to {dollars(ceiling)} an hour?", yes)
    request = cluster_changes.Submission(task, name, config_flags).launch(
        output.note, autostop=autostop, ceiling=ceiling
    )
    try:
        request = progress.await_request(request)
        job = progress.stream_job(request.cluster_hash, name, request.job_id)
    finally:
        _remove(name, status.name)
    if job.status != "SUCCEEDED":
        raise AnyskyError(f"The command on {status.name} ended as {job.status}. Nothing is left there.")
    output.success(f"{status.name} works: a machine was launched, ran a command, and is confirmed gone")


def _cheapest_task(infra: str, cloud: str, config_flags: Sequence[str]) -> TaskSpec:
    """The smallest plain machine, or where there is none, the cheapest with an accelerator."""

    def task_on(**resources: Any) -> TaskSpec:
        return Task(run=_COMMAND).set_resources(Resources(infra=infra, **resources))._to_spec()

    def best_for(task: TaskSpec) -> Offer | None:
        return next(iter(planning.plan([task], config_flags=config_flags).tasks[0].offers), None)

    plain = task_on(cpus="1+", memory="1+")
    if (offer := best_for(plain)) and not offer.is_short:
        return (
            task_on(instance_type=offer.instance_type) if offer.hourly_cost and offer.instance_type else plain
        )
    listed = planning.accelerator_listing(AcceleratorQuery(cloud=cloud, all_models=True), config_flags).offers
    listed.sort(key=lambda each: (each.caveat is not None, each.price or each.spot_price or 0))
    for each in listed[:_MOST_TYPES_TRIED]:
        task = task_on(instance_type=each.instance_type, use_spot=each.price is None)
        if best_for(task):
            return task
    return plain


def _remove(name: str, cloud: str) -> None:
    """The record ends only once the provider confirms the deletion. Then it is asked once more, by tags."""
    with contextlib.suppress(ClusterDoesNotExist):  # a launch that failed has cleaned up after itself
        progress.await_request(cluster_changes.down(name, purge=False))
    found = money.orphans()
    if left := [each.group for each in found.orphans if each.group.startswith(name)]:
        raise AnyskyError(f"{cloud} still has {', '.join(left)}.", f"Delete it with `anysky down {left[0]}`.")
    if doubts := [text for text in found.unsearched if re.search(rf"\b{cloud}\b", text)]:
        raise AnyskyError(f"Cannot confirm that nothing is left. {' '.join(doubts)}")
