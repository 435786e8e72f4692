"""Transitions that several parts of a cluster's life share, and how they answer its requests."""

from msgspec.structs import replace

from anysky.api.records import Problem
from anysky.api.statuses import ClusterStatus, JobStatus
from anysky.errors import AnyskyError, ClusterNotUpError, RequestCancelled, error_from_code
from anysky.state import clusters, events, jobs, requests
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.rows import UNKNOWN_JOB_ID, Cluster, Ending, Group, Interruption, Job, Request, Wanted

NEED_NODES = ("launch", "exec", "start", "adopt")
UNKNOWN = "outcome unknown: "


def say_why(
    tx: Transaction, cluster: Cluster, status: ClusterStatus, reason: str, kind: events.Kind
) -> Cluster:
    """Writes nothing if that is what the cluster says already."""
    if (cluster.status, cluster.reason) == (status, reason):
        return cluster
    return clusters.change(tx, cluster, (kind, sentence(reason)), status=status, reason=reason)


def sentence(clause: str) -> str:
    # Names of hosts and the like keep their case.
    first, space, rest = clause.partition(" ")
    return (first.capitalize() if first.isalpha() and first.islower() else first) + space + rest


def want(
    tx: Transaction, cluster: Cluster, wanted: Wanted, ending: Ending, automatic: bool = False
) -> Cluster:
    verb = "Stopping" if wanted == "stopped" else "Taking down"
    return clusters.change(
        tx,
        cluster,
        ("step", f"{verb} {cluster.name}: {ending.cause}"),
        wanted=wanted,
        ending=ending,
        status=ClusterStatus.AUTOSTOPPING if automatic else ClusterStatus.INIT,
        reason=f"{verb.lower()}: {ending.cause}",
    )


def take_down(
    tx: Transaction, cluster: Cluster, cause: str, purge: bool = False, flush_seconds: float | None = None
) -> Cluster:
    if cluster.wanted == "down" and cluster.ending is not None:
        ending = replace(
            cluster.ending, purge=purge or cluster.ending.purge, needs_salvage=False, may_salvage=False
        )
        return clusters.change(tx, cluster, None, ending=ending)
    nodes_told = cluster.ending is not None and cluster.ending.nodes_told
    return want(
        tx, cluster, "down", Ending(cause, purge=purge, nodes_told=nodes_told, flush_seconds=flush_seconds)
    )


def wake_up(tx: Transaction, cluster: Cluster, cause: str, **changes: object) -> Cluster:
    """Begins a new generation, for which the nodes are started again."""
    if cluster.wanted == "stopped":  # its limits have done their work, or would stop it again at once
        changes = {"down_after": None, "allowance": None, "budget_ends_at": None, **changes}
    return clusters.change(
        tx,
        cluster,
        ("note", f"Starting {cluster.name}: {cause}"),
        wanted="up",
        ending=None,
        status=ClusterStatus.INIT,
        reason="starting",
        generation=cluster.generation + 1,
        settings_version=cluster.settings_version + 1,
        **changes,
    )


def stored_for_later(cluster: Cluster, job_id: int) -> str:
    return (
        f"Job {job_id} is stored, and starts when the nodes answer. Or: anysky cancel {cluster.name} {job_id}"
    )


def give_up_launch(tx: Transaction, cluster: Cluster, error: AnyskyError) -> None:
    ending = Ending("its launch failed", error=Problem.of(error), nodes_told=True)
    event: Event = ("note", f"Giving up on {cluster.name}")
    changes = {"wanted": "down", "ending": ending, "status": ClusterStatus.INIT, "reason": ending.cause}
    clusters.change(tx, cluster, event, **changes)


def abandon(tx: Transaction, group: Group, **changes: object) -> None:
    """Hands a group to its own reconciler, which sees its machines deleted."""
    event: Event = ("step", f"Removing what was made on {group.offer.infra}")
    clusters.change_group(tx, group, event, state="deleting", **changes)


def fail_job(tx: Transaction, job: Job, status: JobStatus, error: AnyskyError) -> None:
    """For a job that never reached the head."""
    jobs.close(tx, job, status, error.message)
    for request in requests.running_for(tx, job.cluster_id):
        if request.name in NEED_NODES and job.id in request.job_ids:
            requests.finish(tx, request, error)


def cancel_job(tx: Transaction, cluster: Cluster, job: Job, reason: str, grace: float = 0) -> None:
    # Jobs are handed over in order, and only to a cluster that has come up: no other can be on its way.
    is_first = job.status == JobStatus.INIT and job == jobs.first_undelivered(tx, cluster.id)
    is_on_its_way = is_first and cluster.applied_version and not job.is_withheld
    job = jobs.change(tx, job, cancel_reason=reason, cancel_grace=grace)
    if job.status == JobStatus.INIT and not is_on_its_way:
        fail_job(tx, job, JobStatus.CANCELLED, RequestCancelled(reason))


def close_jobs(
    tx: Transaction,
    cluster: Cluster,
    status: JobStatus,
    reason: str,
    how: Interruption = "lost",
    *,
    may_linger: bool = False,
) -> None:
    """Only once the provider has confirmed that the head is stopped or gone, or the user has forced it."""
    cause = reason.removeprefix(UNKNOWN)
    fail_waiting(tx, cluster, interruption(cluster, cause))
    open_jobs = jobs.still_open(tx, cluster.id)
    waiting = [job for job in open_jobs if job.status == JobStatus.INIT]
    # Jobs are handed over one at a time, and only once the cluster has come up.
    never_sent = waiting[1:] if cluster.up_generation else waiting
    for job in open_jobs:
        if job in never_sent or job.is_withheld:
            jobs.close(tx, job, status, cause, interruption="lost")
        else:
            told = job.interruption or how
            jobs.close(tx, job, status, UNKNOWN + cause, interruption=told, may_linger=may_linger)
    answer_requests(tx, cluster)


def fail_waiting(tx: Transaction, cluster: Cluster, error: AnyskyError) -> None:
    answer_requests(tx, cluster)
    requests.finish_all(tx, cluster.id, NEED_NODES, error)


def interruption(cluster: Cluster, reason: str) -> AnyskyError:
    if cluster.ending and (stored := cluster.ending.error):
        return error_from_code(stored.code, stored.message, stored.hint)
    return ClusterNotUpError(f"Cluster {cluster.name} cannot take the work: {reason}.")


def answer_requests(tx: Transaction, cluster: Cluster) -> None:
    for request in requests.running_for(tx, cluster.id):
        if _has_come_true(tx, cluster, request):
            if request.name == "cancel":
                _tell_verdicts(tx, cluster, request)
            requests.finish(tx, request)


def _tell_verdicts(tx: Transaction, cluster: Cluster, request: Request) -> None:
    for job in filter(None, (jobs.get(tx, cluster.id, job_id) for job_id in request.job_ids)):
        verdict = "is cancelled" if job.status == JobStatus.CANCELLED else f"had already ended: {job.status}"
        events.record(tx, cluster.id, "done", f"Job {job.id} {verdict}", job.id)


def _has_come_true(tx: Transaction, cluster: Cluster, request: Request) -> bool:
    # The last first: of many that are cancelled, it is the last to end.
    found = filter(None, (jobs.get(tx, cluster.id, job_id) for job_id in reversed(request.job_ids)))
    is_applied = cluster.applied_version >= request.settings_version
    if request.name == "cancel":
        return all(job.status.is_terminal() for job in found)
    if request.name == "autostop":
        return is_applied or cluster.wanted != "up"
    if request.name == "stop":
        return cluster.status == ClusterStatus.STOPPED or cluster.ended_at is not None
    if request.name == "adopt" and cluster.status == ClusterStatus.STOPPED:
        return True
    if request.name == "down":
        return cluster.ended_at is not None
    if statuses := [job.status for job in found]:
        return JobStatus.INIT not in statuses  # a job that never reached the head fails its request itself
    return is_applied and cluster.status == ClusterStatus.UP and cluster.last_job_id != UNKNOWN_JOB_ID
