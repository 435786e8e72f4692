"""What a user should know before they submit a managed job."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from anysky.api.managed import JobsPreview, JobsPreviewCall
from anysky.api.plans import Offer, TaskPlan, dollars
from anysky.control.machines import can_stop
from anysky.control.managed import peers
from anysky.control.managed.attempts import SELF_RELEASE
from anysky.control.money import budget, deadlines
from anysky.control.operations import launching
from anysky.control.operations.intake import Intake
from anysky.control.operations.job_plans import plan_job
from anysky.control.planning.marketplace import Marketplace
from anysky.control.pools.views import existing_pool
from anysky.errors import BudgetExceededError, ResourcesUnavailableError
from anysky.providers.contract import Account
from anysky.spec.config import ineffective_keys
from anysky.spec.support import job_notes
from anysky.spec.task import TaskSpec
from anysky.state.database import Transaction
from anysky.storage.grants import THIS_COMPUTER

_ASLEEP = "Recovery, and the start of tasks that are waiting, pause while this computer sleeps or is off."
_RUNS_ON = (
    "A task that has started runs on, its machines still release themselves when it ends, and its verdict"
    " and logs are fetched on waking."
)


async def preview(intake: Intake, marketplace: Marketplace, call: JobsPreviewCall) -> JobsPreview:
    """Raises what the submission would, so that nobody is asked to agree to it first."""
    accounts = [intake.account(replace(call.caller, config=each.config)) for each in call.tasks]
    notes = [note for each in call.tasks for note in job_notes(each.task)]
    is_personal = accounts[0].tenant is None
    if call.pool is not None:
        await intake.world.database.view(lambda tx: existing_pool(tx, call.pool or ""))
        notes += [
            note for each in accounts for note in (*each.config.notes, *ineffective_keys(each.config.data))
        ]
        return JobsPreview(None, [*dict.fromkeys(notes), *[_ASLEEP] * is_personal])
    tasks = [launching.with_autostop(each.task, SELF_RELEASE) for each in call.tasks]
    wishes = [replace(each, task=task) for each, task in zip(call.tasks, tasks, strict=True)]
    plan = await plan_job(intake, marketplace, call.caller, wishes, call.header, may_wait=True)
    for task, account, planned in zip(tasks, accounts, plan.tasks, strict=True):
        if not planned.offers:
            raise ResourcesUnavailableError(planned.explanation(), "\n".join(plan.notes) or None)
        notes += ineffective_keys(account.config.data, {offer.cloud for offer in planned.offers})
        notes += _on_places(intake, account, task, planned.offers)
    if call.header.keeps_together:
        notes += peers.notes(intake.world, call.header, accounts, plan.tasks)
    notes += _on_money(call, plan.tasks)
    caps = intake.budget()
    notes += await intake.world.database.view(lambda tx: _on_budget(tx, caps, call, plan.tasks))
    is_here = all(offer.cloud == THIS_COMPUTER for each in plan.tasks for offer in each.offers)
    notes += [_ASLEEP if is_here else f"{_ASLEEP} {_RUNS_ON}"] * is_personal
    return JobsPreview(plan, list(dict.fromkeys(notes)))


def _on_places(intake: Intake, account: Account, task: TaskSpec, offers: Sequence[Offer]) -> Iterator[str]:
    for offer in {(offer.cloud, offer.use_spot): offer for offer in reversed(offers)}.values():
        provider = intake.world.providers.open(offer.cloud, account)
        yield from provider.launch_notes(offer, task.resources[offer.alternative], SELF_RELEASE)
        yield from deadlines.need_of_server(provider, offer, SELF_RELEASE, task.max_cost is not None)
    if (url := account.config.get("jobs.bucket")) and not all(
        can_stop(intake.world, each) for each in offers
    ):
        yield (
            f"A head that cannot stop gets access to a folder of its own in {url}, limited as a mount's is,"
            " to leave its verdict and log in while the server is off."
        )
    if task.max_cost is not None and (rate := offers[0].full_hourly_cost):
        yield (
            f"{task.name or 'The task'} fails once its attempts have cost {dollars(task.max_cost)} in all,"
            f" in about {task.max_cost / rate:.3g} hours."
        )
    elif task.max_cost is not None:
        yield f"`max_cost` has no effect on {offers[0].cloud}, which costs nothing."


def _on_money(call: JobsPreviewCall, plans: Sequence[TaskPlan]) -> Iterator[str]:
    best = [plan.offers[0].hourly_cost for plan in plans]
    most = [max(offer.hourly_cost for offer in plan.offers) for plan in plans]
    for plan, dearest in zip(plans, most, strict=True):
        if dearest:
            subject = f" of {plan.name}" if len(plans) > 1 and plan.name else ""
            egress = max(offer.egress_cost for offer in plan.offers)
            more = f", and {dollars(egress)} of egress for each attempt" if egress else ""
            yield f"Failover and recovery{subject} may pay up to {dollars(dearest)} an hour{more}."
    is_chain = all(position - 1 in each.depends_on for position, each in enumerate(call.tasks) if position)
    at_once = max if is_chain else sum
    if call.num_jobs > 1 and any(most):
        low, high = (dollars(call.num_jobs * at_once(costs)) for costs in (best, most))
        yield f"All {call.num_jobs:,} jobs at once cost {low} an hour, and at most {high}."


def _on_budget(
    tx: Transaction, caps: budget.Budget, call: JobsPreviewCall, plans: Sequence[TaskPlan]
) -> list[str]:
    notes = []
    for wish, plan in zip(call.tasks, plans, strict=True):
        demand = budget.Demand(call.caller.workspace, wish.task.num_nodes)
        try:
            best = budget.admitted(tx, caps, plan.offers, demand)[0]
            notes += budget.warnings_for(tx, caps, best, demand.workspace)
        except BudgetExceededError as error:
            notes.append(f"{error.message} The job will wait until there is.")
    return notes
