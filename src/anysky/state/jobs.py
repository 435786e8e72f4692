"""Reading a cluster's jobs, and the transition that changes one."""

import sqlalchemy as sa
from msgspec.structs import replace

from anysky.api.statuses import JobStatus
from anysky.state import events
from anysky.state.clusters import IS_LIVING
from anysky.state.database import Transaction
from anysky.state.rows import Job
from anysky.state.tables import clusters, jobs

TO_SHIP = "logs to ship"

_OF_CLUSTER = sa.select(jobs).where(jobs.c.cluster_id == sa.bindparam("cluster_id"))
_NEWEST_FIRST = _OF_CLUSTER.order_by(jobs.c.id.desc())
_ONE = _OF_CLUSTER.where(jobs.c.id == sa.bindparam("id"))
_OPEN = _OF_CLUSTER.where(jobs.c.is_open == sa.true()).order_by(jobs.c.id)
_FIRST_UNDELIVERED = _OPEN.where(jobs.c.status == JobStatus.INIT).limit(1)
_LATEST_SETUP = _OF_CLUSTER.where(jobs.c.setup_digest.is_not(None)).order_by(jobs.c.id.desc()).limit(1)


def get(tx: Transaction, cluster_id: str, job_id: int) -> Job | None:
    return tx.row(Job, _ONE, cluster_id=cluster_id, id=job_id) if 0 < job_id < 2**31 else None


def newest_first(tx: Transaction, cluster_id: str) -> list[Job]:
    return tx.rows(Job, _NEWEST_FIRST, cluster_id=cluster_id)


def still_open(tx: Transaction, cluster_id: str) -> list[Job]:
    return tx.rows(Job, _OPEN, cluster_id=cluster_id)


def first_undelivered(tx: Transaction, cluster_id: str) -> Job | None:
    return tx.row(Job, _FIRST_UNDELIVERED, cluster_id=cluster_id)


def latest_with_setup(tx: Transaction, cluster_id: str) -> Job | None:
    return tx.row(Job, _LATEST_SETUP, cluster_id=cluster_id)


def trees_awaiting_delivery(tx: Transaction) -> set[str]:
    waiting = tx.rows(Job, sa.select(jobs).where(jobs.c.status == JobStatus.INIT))
    return {upload.tree for job in waiting for upload in job.uploads}


def add(tx: Transaction, job: Job, cause: str) -> None:
    tx.insert(jobs, job)
    events.record(tx, f"{job.cluster_id}/{job.id}", "note", f"Job {job.id} {cause}", job.id)
    tx.touched.update([job.cluster_id] if job.shipped is None else [job.cluster_id, TO_SHIP])


def change(tx: Transaction, job: Job, **changes: object) -> Job:
    """Leaves the status that `job` was read in, and no other."""
    changed = replace(job, **changes)
    if changed.status != JobStatus.INIT:
        changes["sealed_order"] = None
    mine = (jobs.c.cluster_id == job.cluster_id, jobs.c.id == job.id)
    tx.update(jobs, *mine, jobs.c.status == job.status, **changes)
    if changed.status != job.status:
        cause = f": {changed.reason}" if changed.reason else ""
        events.record(
            tx, f"{job.cluster_id}/{job.id}", "note", f"Job {job.id} is {changed.status}{cause}", job.id
        )
    tx.touched.add(job.cluster_id)
    return changed


def close(tx: Transaction, job: Job, status: JobStatus, reason: str, **details: object) -> None:
    """For a job that its head will tell no more about. A verdict that it has already is kept."""
    if job.status.is_terminal():
        remark = "the end of its log could not be copied from the node"
        change(tx, job, is_open=False, reason=f"{job.reason}; {remark}" if job.reason else remark)
    else:
        change(tx, job, is_open=False, status=status, reason=reason, ended_at=tx.now, **details)


def to_be_shipped(tx: Transaction) -> list[Job]:
    return tx.rows(Job, sa.select(jobs).where(jobs.c.shipped >= 0))


def note_shipped(tx: Transaction, job: Job, offset: int | None) -> None:
    """None once there is no more to send."""
    tx.update(jobs, jobs.c.cluster_id == job.cluster_id, jobs.c.id == job.id, shipped=offset)


def clusters_at_work(tx: Transaction) -> set[str]:
    query = sa.select(clusters.c.id).where(IS_LIVING, clusters.c.status == "UP")
    at_work = sa.exists().where(jobs.c.cluster_id == clusters.c.id, jobs.c.is_open == sa.true())
    return set(tx.connection.execute(query.where(at_work)).scalars())


def last_ones_that_failed(tx: Transaction, since: float) -> list[Job]:
    """Of the living clusters, in every workspace."""
    is_last = (jobs.c.cluster_id == clusters.c.id) & (jobs.c.id == clusters.c.last_job_id)
    failed = IS_LIVING, jobs.c.status.startswith("FAILED"), jobs.c.ended_at > since
    return tx.rows(Job, sa.select(jobs).join(clusters, is_last).where(*failed))
