"""Reading managed jobs, their tasks and attempts, and the transitions that change them."""

import re
from collections.abc import Collection, Iterator, Sequence

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from anysky.api.managed import JobsQuery, ManagedJobStatus
from anysky.state import events, notices, requests
from anysky.state.clusters import IS_LIVING
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.managed_rows import Attempt, ManagedJob, ManagedTask, key_of
from anysky.state.tables import attempts, blueprints, clusters, managed_jobs, managed_tasks

LINES = "lines"  # followed by whoever hands out turns
_MAX_ID = 2**31 - 1

_JOB = sa.select(managed_jobs).where(managed_jobs.c.id == sa.bindparam("id"))
_UNFINISHED = managed_jobs.c.ended_at.is_(None)
_IDS = sa.bindparam("ids", expanding=True, type_=sa.Integer)
_TASKS = (
    sa.select(managed_tasks)
    .where(managed_tasks.c.job_id.in_(_IDS))
    .order_by(managed_tasks.c.job_id, managed_tasks.c.id)
)
_ATTEMPTS = sa.select(attempts).where(attempts.c.job_id.in_(_IDS)).order_by(attempts.c.number)
_TASKS_OF_ONE = (
    sa.select(managed_tasks).where(managed_tasks.c.job_id == sa.bindparam("id")).order_by(managed_tasks.c.id)
)
_ATTEMPTS_OF_ONE = (
    sa.select(attempts).where(attempts.c.job_id == sa.bindparam("id")).order_by(attempts.c.number)
)


def get(tx: Transaction, job_id: int) -> ManagedJob | None:
    return tx.scope.seen(tx.row(ManagedJob, _JOB, id=job_id)) if 0 < job_id <= _MAX_ID else None


def tasks_of(tx: Transaction, *job_ids: int) -> list[ManagedTask]:
    if len(job_ids) == 1:
        return tx.rows(ManagedTask, _TASKS_OF_ONE, id=job_ids[0])
    return tx.rows(ManagedTask, _TASKS, ids=job_ids)


def attempts_of(tx: Transaction, *job_ids: int) -> list[Attempt]:
    if len(job_ids) == 1:
        return tx.rows(Attempt, _ATTEMPTS_OF_ONE, id=job_ids[0])
    return tx.rows(Attempt, _ATTEMPTS, ids=job_ids)


def any_unfinished(tx: Transaction) -> bool:
    return tx.connection.execute(sa.select(managed_jobs.c.id).where(_UNFINISHED).limit(1)).first() is not None


def unfinished(tx: Transaction) -> list[ManagedJob]:
    return tx.scope.among(tx.rows(ManagedJob, sa.select(managed_jobs).where(_UNFINISHED)))


def ids_of_request(tx: Transaction, request_id: str) -> list[int]:
    job = managed_jobs.c
    found = tx.connection.execute(sa.select(job.id, job.owner).where(job.request_id == request_id)).all()
    if found and not tx.scope.owns(found[0]):
        raise requests.id_in_use(request_id)
    return sorted(each.id for each in found)


def search(tx: Transaction, query: JobsQuery) -> list[ManagedJob]:
    """Newest first."""
    chosen = sa.select(managed_jobs).where(*_conditions(tx, query))
    return tx.rows(ManagedJob, chosen.order_by(managed_jobs.c.id.desc()).limit(query.limit))


def count(tx: Transaction, query: JobsQuery) -> int:
    """Whatever its limit."""
    counting = sa.select(sa.func.count()).select_from(managed_jobs).where(*_conditions(tx, query))
    return tx.connection.execute(counting).scalar_one()


def count_tasks(tx: Transaction, query: JobsQuery) -> dict[ManagedJobStatus, int]:
    task = managed_tasks.alias().c
    chosen = task.job_id.in_(sa.select(managed_jobs.c.id).where(*_conditions(tx, query)))
    rows = tx.connection.execute(sa.select(task.status, sa.func.count()).where(chosen).group_by(task.status))
    return {ManagedJobStatus(status): number for status, number in rows}


def _conditions(tx: Transaction, query: JobsQuery) -> Iterator[sa.ColumnElement[bool]]:
    if tx.scope.visible is not None:
        yield managed_jobs.c.workspace.in_(sorted(tx.scope.visible))
    if tx.scope.user is not None and not (query.all_users or query.job_ids):
        yield managed_jobs.c.owner == tx.scope.user
    yield from _filters(query)


def _filters(query: JobsQuery) -> Iterator[sa.ColumnElement[bool]]:
    job, task = managed_jobs.c, managed_tasks.c
    if query.job_ids:
        yield job.id.in_([each for each in query.job_ids if 0 < each <= _MAX_ID])
    if query.name:
        yield job.name == query.name
    if query.pool:
        yield job.pool == query.pool
    if query.skip_finished:
        yield _UNFINISHED & sa.exists().where(task.job_id == job.id, task.ended_at.is_(None))
    if query.submitted_after is not None:
        yield job.submitted_at >= query.submitted_after
    if query.submitted_before is not None:
        yield job.submitted_at < query.submitted_before
    if query.statuses:
        yield sa.exists().where(task.job_id == job.id, task.status.in_(query.statuses))
    if query.infra:
        pattern = re.sub("[%_!]", r"!\g<0>", query.infra.lower()).replace("*", "%") + "/%"
        place = sa.func.lower(attempts.c.infra, type_=sa.Text) + "/"
        yield sa.exists().where(attempts.c.job_id == job.id, place.like(pattern, escape="!"))


def kept_clusters(tx: Transaction) -> set[str]:
    """The living clusters of all jobs and pools. Found by name: the keepers' index has all that ever were."""
    living = sa.select(clusters.c.id, clusters.c.keeper).where(IS_LIVING)
    return {row.id for row in tx.connection.execute(tx.scope.narrowed(living, clusters)) if row.keeper}


def clusters_without_attempt(tx: Transaction, job: ManagedJob) -> dict[str, float]:
    """When each was launched, by id."""
    is_used = sa.exists().where(attempts.c.cluster_id == clusters.c.id)
    query = sa.select(clusters.c.id, clusters.c.launched_at).where(clusters.c.keeper == job.key, ~is_used)
    return {row.id: row.launched_at for row in tx.connection.execute(query)}


def next_id(tx: Transaction) -> int:
    return (tx.connection.execute(sa.select(sa.func.max(managed_jobs.c.id))).scalar() or 0) + 1


def add(tx: Transaction, jobs: Sequence[ManagedJob], tasks: Sequence[ManagedTask]) -> None:
    for table, rows in ((managed_jobs, jobs), (managed_tasks, tasks)):
        tx.connection.execute(table.insert(), [msgspec.structs.asdict(row) for row in rows])
    tx.touched.add(LINES)


def add_blueprint(tx: Transaction, request_id: str, sealed: bytes, trees: Collection[str]) -> None:
    row = {"request_id": request_id, "sealed": sealed, "trees": sorted(trees)}
    tx.connection.execute(blueprints.insert(), row)


def sealed_blueprint(tx: Transaction, job: ManagedJob) -> bytes:
    query = sa.select(blueprints.c.sealed).where(blueprints.c.request_id == job.request_id)
    sealed: bytes = tx.connection.execute(query).scalar_one()
    return sealed


def replace_blueprint(tx: Transaction, job: ManagedJob, sealed: bytes) -> None:
    tx.update(blueprints, blueprints.c.request_id == job.request_id, sealed=sealed)


def trees_in_use(tx: Transaction) -> set[str]:
    return {
        tree for trees in tx.connection.execute(sa.select(blueprints.c.trees)).scalars() for tree in trees
    }


def end(tx: Transaction, job: ManagedJob) -> None:
    """Its scripts and secrets go with the last job of its submission."""
    tx.update(managed_jobs, managed_jobs.c.id == job.id, _UNFINISHED, ended_at=tx.now)
    sibling = sa.exists().where(managed_jobs.c.request_id == job.request_id, _UNFINISHED)
    tx.connection.execute(blueprints.delete().where(blueprints.c.request_id == job.request_id, ~sibling))
    notices.forget_listeners_if_done(tx, job.request_id)
    tx.touched.add(job.key)


def change_task(tx: Transaction, task: ManagedTask, event: Event | None, **changes: object) -> ManagedTask:
    """Leaves the state that `task` was read in, and no other. A change of status must give its cause.

    An event's `job_id` is the task's position.
    """
    changed = replace(task, **changes)
    assert event is not None or changed.status == task.status
    row = managed_tasks.c
    as_read = (
        row.job_id == task.job_id,
        row.id == task.id,
        row.status == task.status,
        row.stage == task.stage,
    )
    tx.update(managed_tasks, *as_read, **changes)
    if event is not None:
        events.record(tx, key_of(task.job_id), *event, task.id)
    tx.touched.add(key_of(task.job_id))
    if changed.status != task.status:
        notices.note_status(tx, changed)
    if changed.stage != task.stage:
        tx.touched.add(LINES)
    return changed


def add_attempt(tx: Transaction, attempt: Attempt) -> None:
    tx.insert(attempts, attempt)
    tx.touched.add(key_of(attempt.job_id))


def change_attempt(tx: Transaction, attempt: Attempt, **changes: object) -> Attempt:
    changed = replace(attempt, **changes)
    if changed != attempt:
        tx.update(attempts, *_is(attempt), **changes)
        tx.touched.add(key_of(attempt.job_id))
        if changed.is_over and not changed.owns_cluster:
            tx.touched.add(LINES)
    return changed


def forget_attempt(tx: Transaction, attempt: Attempt) -> None:
    """For one that never had a machine."""
    tx.connection.execute(attempts.delete().where(*_is(attempt)))


def _is(attempt: Attempt) -> tuple[sa.ColumnElement[bool], ...]:
    row = attempts.c
    return row.job_id == attempt.job_id, row.task_id == attempt.task_id, row.number == attempt.number
