"""Counts, for metrics."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from anysky.state import shortages
from anysky.state.clusters import IS_LIVING
from anysky.state.database import Transaction
from anysky.state.tables import clusters, groups, managed_jobs, managed_tasks, requests

Tally = dict[tuple[str, ...], int]


def clusters_by_status(tx: Transaction) -> Tally:
    return _count(tx, clusters, [clusters.c.status], IS_LIVING)


def tasks_by_status(tx: Transaction) -> Tally:
    task, job = managed_tasks.c, managed_jobs.c
    return _count(
        tx, managed_jobs, [task.status], task.job_id == job.id, job.ended_at.is_(None), task.stage != "done"
    )


def creates_by_answer(tx: Transaction) -> Tally:
    group = groups.c
    conditions = (group.cluster_id == clusters.c.id, group.creation != "unknown")
    return _count(tx, clusters, [group.provider, group.creation], *conditions)


def groups_by_state(tx: Transaction) -> Tally:
    group = groups.c
    return _count(
        tx, clusters, [group.provider, group.state], group.cluster_id == clusters.c.id, group.state != "gone"
    )


def shortages_by_provider(tx: Transaction) -> Tally:
    return Counter(
        (place.partition("|")[0],) for place in shortages.younger_than(tx, shortages.MEMORY_SECONDS)
    )


def launches_since(tx: Transaction, moment: float) -> list[tuple[str, float]]:
    """Each one's status, and how long it took."""
    own = requests.c
    query = sa.select(own.status, own.created_at, own.finished_at).where(
        own.name == "launch", own.created_at > moment
    )
    return [
        (status, (end or tx.now) - start)
        for status, start, end in tx.values(tx.scope.narrowed(query, requests))
    ]


def _count(tx: Transaction, owners: sa.Table, by: list[Any], *conditions: sa.ColumnElement[bool]) -> Tally:
    query = sa.select(*by, sa.func.count()).where(*conditions).group_by(*by)
    return {tuple(key): count for *key, count in tx.values(tx.scope.narrowed(query, owners))}
