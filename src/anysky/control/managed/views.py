"""Managed jobs as clients see them."""

from anysky.api.managed import AttemptInfo, JobsOverview, JobsQuery, ManagedJobInfo
from anysky.control.managed.attempts import costs_of
from anysky.control.views import resources_text
from anysky.state import clusters, jobs, managed, pools, services, usage
from anysky.state.database import Transaction
from anysky.state.managed_rows import Attempt, ManagedJob, ManagedTask
from anysky.state.rows import Cluster

_BATCH = 500
_IN_OVERVIEW = 5
_USUAL_END_SECONDS = 30


def job_infos(tx: Transaction, query: JobsQuery) -> list[ManagedJobInfo]:
    """The newest job first, and its tasks in order."""
    found, infos = managed.search(tx, query), []
    for start in range(0, len(found), _BATCH):
        by_id = {job.id: job for job in found[start : start + _BATCH]}
        attempts: dict[tuple[int, int], list[Attempt]] = {}
        for attempt in managed.attempts_of(tx, *by_id):
            attempts.setdefault((attempt.job_id, attempt.task_id), []).append(attempt)
        for task in sorted(managed.tasks_of(tx, *by_id), key=lambda task: -task.job_id):
            infos.append(_info(tx, by_id[task.job_id], task, attempts.get((task.job_id, task.id), [])))
    return infos


def overview(tx: Transaction) -> JobsOverview:
    in_progress = JobsQuery(limit=_IN_OVERVIEW, skip_finished=True)
    kept = managed.kept_clusters(tx)
    rate = sum(span.rate for span in usage.open_spans(tx) if span.cluster_id in kept) if kept else 0
    count = managed.count(tx, in_progress)
    keepers = len(pools.living(tx)), len(services.living(tx))
    return JobsOverview(job_infos(tx, in_progress), count, *keepers, len(kept), round(rate, 6))


def _info(tx: Transaction, job: ManagedJob, task: ManagedTask, attempts: list[Attempt]) -> ManagedJobInfo:
    used = [clusters.get(tx, each.cluster_id) for each in attempts]
    told = list(map(_attempt_info, attempts, used, costs_of(tx, attempts)))
    placed = next((each for each in reversed(attempts) if each.offer), None)
    offer, is_done = placed.offer if placed else None, task.stage == "done"
    return ManagedJobInfo(
        job_id=job.id,
        task_id=task.id,
        job_name=job.name,
        task_name=task.name,
        status=task.status,
        details=None if is_done else _waiting_for(tx, job, task, attempts, used),
        failure_reason=task.reason if is_done and task.status != "SUCCEEDED" else None,
        exit_code=task.exit_code,
        resources=task.resources,
        cluster_resources=told[placed.number - 1].resources if placed else None,
        infra=offer.infra if offer else None,
        cloud=offer.cloud if offer else None,
        region=offer.region if offer else None,
        zone=offer.zone if offer else None,
        current_cluster_name=used[-1].name if used and not is_done else None,
        submitted_at=job.submitted_at,
        start_at=task.started_at,
        end_at=task.ended_at,
        job_duration=round(sum(each.seconds_run(tx.now) for each in attempts), 3),
        recovery_count=task.recovery_count,
        last_recovered_at=task.last_recovered_at,
        priority=task.priority,
        pool=job.pool,
        depends_on=list(task.depends_on),
        is_job_group=job.is_group,
        is_primary_in_job_group=task.termination_delay is None,
        cost=round(sum(each.cost for each in told) + _cost_of_scouting(tx, job, task), 6),
        user_name=job.owner,
        workspace=job.workspace,
        attempts=told,
    )


def _cost_of_scouting(tx: Transaction, job: ManagedJob, task: ManagedTask) -> float:
    """Of the clusters that were rented to keep its deadline, and never given an attempt."""
    if task.course is None:
        return 0
    steered, cost = [each for each in managed.tasks_of(tx, job.id) if each.course], 0.0
    for cluster_id, launched_at in managed.clusters_without_attempt(tx, job).items():
        owner = next((each for each in steered if (each.ended_at or tx.now) >= launched_at), steered[-1])
        if owner.id == task.id:
            cost += usage.cost(usage.spans_of(tx, cluster_id), launched_at, tx.now)
    return cost


def _attempt_info(attempt: Attempt, cluster: Cluster, cost: float) -> AttemptInfo:
    return AttemptInfo(
        number=attempt.number,
        cluster_name=cluster.name,
        cluster_hash=cluster.id,
        cluster_job_id=attempt.cluster_job_id,
        infra=attempt.infra,
        resources=resources_text(attempt.offer, cluster.num_nodes) if attempt.offer else None,
        created_at=attempt.created_at,
        start_at=attempt.started_at,
        end_at=attempt.ended_at,
        outcome=attempt.outcome,
        reason=attempt.reason,
        cost=round(cost, 6),
    )


def _waiting_for(
    tx: Transaction, job: ManagedJob, task: ManagedTask, attempts: list[Attempt], used: list[Cluster]
) -> str | None:
    if task.stage == "blocked":
        return f"waiting for task {', '.join(map(str, task.depends_on))}"
    for attempt, cluster in zip(attempts, used, strict=True):
        if attempt.outcome and not attempt.is_over:
            if cluster.troubled_since is None and tx.now - (attempt.ended_at or 0) < _USUAL_END_SECONDS:
                return f"waiting for the processes of attempt {attempt.number} to end"
            return (
                f"waiting for proof that attempt {attempt.number} has ended: {cluster.reason or 'stopping'}"
                f" (to go on without: anysky down --purge {cluster.name})"
            )
    if task.stage == "waiting":
        return f"waiting for a worker of pool {job.pool}" if job.pool else "waiting behind other jobs"
    if not attempts or attempts[-1].outcome:
        return task.reason or (
            f"the next attempt begins in {task.not_before - tx.now:.0f} s"
            if task.not_before > tx.now
            else None
        )
    on_cluster = jobs.get(tx, used[-1].id, attempts[-1].cluster_job_id)
    assert on_cluster is not None
    if on_cluster.is_withheld and job.is_group and not used[-1].reason:
        return "waiting for the machines of the group's other tasks"
    return used[-1].reason or (None if on_cluster.status.is_terminal() else on_cluster.reason)
