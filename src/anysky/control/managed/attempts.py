"""Beginning an attempt, on a cluster of its own or on one that is there already, and withdrawing one."""

import re

from msgspec.structs import replace

from anysky.agent.protocol.messages import with_aliases
from anysky.api.calls import LaunchWish
from anysky.api.managed import ManagedJobStatus
from anysky.api.plans import Offer, dollars
from anysky.api.statuses import JobStatus
from anysky.control import outcomes
from anysky.control.clusters import job_submission
from anysky.control.clusters.creation import found_cluster, unused_name
from anysky.control.managed.variables import job_variables
from anysky.control.money import budget
from anysky.control.world import World
from anysky.errors import AnyskyError
from anysky.providers.contract import Account
from anysky.spec.config import Config
from anysky.spec.resources import Autostop
from anysky.state import clusters, jobs, managed, usage
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.managed_rows import Attempt, Blueprint, ManagedJob, ManagedTask
from anysky.state.rows import Cluster

# The server gives a cluster back as soon as its job ends. This is for when the server is off.
SELF_RELEASE = Autostop(idle_seconds=60, down=True, wait_for="jobs")
_SHORTEST_WORTHWHILE_HOURS = 2 / 60
_NAME_LENGTH = 24


class LimitReached(AnyskyError):
    """Earlier attempts have used up the task's `max_duration` or `max_cost`."""


class Attempts:
    """Of one task, within one transaction."""

    def __init__(self, tx: Transaction, world: World, job: ManagedJob, task: ManagedTask) -> None:
        self._tx = tx
        self._world = world
        self._job = job
        self._task = task
        self.blueprint = world.vault.unseal(managed.sealed_blueprint(tx, job), Blueprint)
        self.earlier = [each for each in managed.attempts_of(tx, job.id) if each.task_id == task.id]

    @property
    def offers(self) -> list[Offer]:
        return self.blueprint.offers[self._task.id]

    def found(self, offers: list[Offer], caps: budget.Budget, *, retry_until_up: bool) -> Cluster:
        """A cluster for the next attempt, with no job yet. Raises LimitReached and BudgetExceededError."""
        tx, wish = self._tx, self._wish(cheapest=min(offer.full_hourly_cost for offer in offers))
        demand = budget.Demand(self._job.workspace, wish.task.num_nodes)
        offers, name = budget.admitted(tx, caps, offers, demand), self._cluster_name()
        wish = replace(wish, retry_until_up=retry_until_up)
        return found_cluster(
            tx, self._world, name, wish, self._account, offers, autostop=SELF_RELEASE, keeper=self._job.key
        )

    def begin_on(self, cluster_id: str, *, owns_cluster: bool) -> Attempt:
        """A task that names no accelerators gets all of the cluster's. Raises LimitReached."""
        cluster, wish = clusters.get(self._tx, cluster_id), self._wish(cheapest=0)
        group = clusters.group_in_use(self._tx, cluster_id)
        offer = group.offer if group and cluster.up_generation else None
        return self._add(cluster, wish, offer, owns_cluster)

    @property
    def _account(self) -> Account:
        return Account(self.blueprint.variables, Config(self.blueprint.tasks[self._task.id].config))

    def _add(self, cluster: Cluster, wish: LaunchWish, offer: Offer | None, owns_cluster: bool) -> Attempt:
        """Its job is withheld, until the reconciler knows that no earlier attempt can still be running."""
        tx, names_cards = self._tx, any(each.accelerators for each in wish.task.resources)
        shared = offer if names_cards and not owns_cluster else None
        _, (cluster_job_id,) = job_submission.add_job(
            tx, self._world, cluster, wish, self._account, shared, with_setup=True, is_withheld=True
        )
        attempt = Attempt(
            job_id=self._job.id,
            task_id=self._task.id,
            number=len(self.earlier) + 1,
            cluster_id=cluster.id,
            cluster_job_id=cluster_job_id,
            owns_cluster=owns_cluster,
            offer=offer,
            infra=offer.infra if offer else None,
            created_at=cluster.launched_at if owns_cluster and not cluster.last_job_id else tx.now,
        )
        managed.add_attempt(tx, attempt)
        return attempt

    def _wish(self, cheapest: float) -> LaunchWish:
        asked, now = self.blueprint.tasks[self._task.id], self._tx.now
        task = replace(asked.task, run=asked.task.run or ":", envs={**self._variables(), **asked.task.envs})
        if task.max_duration is not None:
            left = task.max_duration - sum(each.seconds_run(now) for each in self.earlier)
            if left < 1:
                raise LimitReached(f"it reached its max_duration of {task.max_duration:g} s")
            task = replace(task, max_duration=round(left, 3))
        if task.max_cost is not None:
            left = task.max_cost - sum(costs_of(self._tx, self.earlier))
            if self.earlier and left <= cheapest * _SHORTEST_WORTHWHILE_HOURS:
                raise LimitReached(f"it reached its max_cost of {dollars(task.max_cost)}")
            task = replace(task, max_cost=left)
        return LaunchWish(
            caller=self.blueprint.caller,
            request_id="",
            task=task,
            uploads=asked.uploads,
            buckets=asked.buckets,
        )

    def _variables(self) -> dict[str, str]:
        names, number = [each.task.name for each in self.blueprint.tasks], len(self.earlier) + 1
        return job_variables(self._job, names, self._task.id) | with_aliases({"ATTEMPT": str(number)})

    def _cluster_name(self) -> str:
        words = re.sub("[^a-z0-9]+", "-", (self._task.name or self._job.name or "").lower())
        stem = words[:_NAME_LENGTH].strip("-").lstrip("0123456789-") or "job"
        number = f"-{len(self.earlier) + 1}" if self.earlier else ""
        return unused_name(self._tx, self._world, f"{stem}-{self._job.id}{number}")


def withdraw(tx: Transaction, task: ManagedTask) -> str | None:
    """Sends a starved task back into its line. Returns the cluster to wake; None if that has found room."""
    attempt = [each for each in managed.attempts_of(tx, task.job_id) if each.task_id == task.id][-1]
    cluster = clusters.get(tx, attempt.cluster_id)
    job = jobs.get(tx, cluster.id, attempt.cluster_job_id)
    assert job is not None
    if job.status != JobStatus.INIT or cluster.up_generation or clusters.group_in_use(tx, cluster.id):
        return None
    outcomes.take_down(tx, cluster, "another job is looking for the same machines")
    managed.forget_attempt(tx, attempt)
    status = ManagedJobStatus.RECOVERING if task.started_at else ManagedJobStatus.PENDING
    event: Event = ("step", "No place has room; waiting behind other jobs")
    managed.change_task(tx, task, event, stage="waiting", status=status)
    return cluster.id


def costs_of(tx: Transaction, attempts: list[Attempt]) -> list[float]:
    """Of one task's attempts, in order. On a pool's worker, only the time for which the script ran."""
    costs = []
    for index, attempt in enumerate(attempts):
        spans = usage.spans_of(tx, attempt.cluster_id)
        heirs = [each.created_at for each in attempts[index + 1 :] if each.cluster_id == attempt.cluster_id]
        if attempt.owns_cluster:
            costs.append(usage.cost(spans, attempt.created_at, min(heirs, default=tx.now)))
        else:
            costs.append(usage.cost(spans, attempt.started_at or tx.now, attempt.ended_at or tx.now))
    return costs
