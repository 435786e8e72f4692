"""One page of a long list, filtered and sorted by the database."""

from collections.abc import Mapping
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa
from msgspec import Meta, Struct

from anysky.api.team import AuditEntry
from anysky.state import tables
from anysky.state.clusters import IS_LIVING
from anysky.state.database import Transaction
from anysky.state.managed_rows import ManagedJob
from anysky.state.rows import Cluster, Job

PAGE_SIZE = 50
ENDED, ACTIVE = "ENDED", "ACTIVE"

Row = TypeVar("Row")
Stored = TypeVar("Stored", bound=Struct)
Word = Annotated[str, Meta(max_length=200, pattern="^[^\0]*$")]
Condition = sa.ColumnElement[bool]


class Sift(Struct, frozen=True, omit_defaults=True):
    q: Word = ""  # a part of a name, in any case
    status: Word = ""
    sort: Word = ""  # a column's key, with a minus before it for the largest first
    page: Annotated[int, Meta(ge=1, le=10**9)] = 1


class Paged(NamedTuple, Generic[Row]):
    rows: list[Row]
    total: int
    number: int  # the last page stands in for any beyond it


def page_number(sift: Sift, total: int) -> int:
    return max(1, min(sift.page, -(-total // PAGE_SIZE)))


def clusters(tx: Transaction, sift: Sift) -> Paged[Cluster]:
    """Users' own. Those of jobs, pools and services are listed with what keeps them."""
    own, spans = tables.clusters.c, tables.usage.c
    rate = sa.select(sa.func.coalesce(sa.func.sum(spans.node_rate + spans.disk_rate), 0))
    rate = rate.where(spans.cluster_id == own.id, spans.ended_at.is_(None))
    conditions = [
        own.keeper.is_(None),
        own.ended_at.is_not(None) if sift.status == ENDED else IS_LIVING,
    ]
    conditions += [own.status == sift.status] if sift.status not in ("", ENDED) else []
    conditions += _mentions(sift, own.name, own.owner, own.workspace)
    sorts = {"age": own.launched_at, "name": own.name, "status": own.status, "user": own.owner}
    return _page(tx, Cluster, tables.clusters, sift, conditions, sorts | {"cost": rate.scalar_subquery()})


def cluster_jobs(tx: Transaction, cluster_id: str, sift: Sift) -> Paged[Job]:
    own = tables.jobs.c
    conditions = [own.cluster_id == cluster_id, *_mentions(sift, own.name, own.owner)]
    conditions += [own.status.startswith(sift.status, autoescape=True)] if sift.status else []
    sorts = {"id": own.id, "name": own.name, "status": own.status, "user": own.owner}
    return _page(tx, Job, tables.jobs, sift, conditions, sorts)


def managed_jobs(tx: Transaction, sift: Sift) -> Paged[ManagedJob]:
    own, task = tables.managed_jobs.c, tables.managed_tasks.c
    conditions = _mentions(sift, own.name, own.owner, own.workspace, own.pool, sa.cast(own.id, sa.Text))
    if sift.status == ACTIVE:
        conditions.append(own.ended_at.is_(None))
    elif sift.status:
        has_it = task.status.startswith(sift.status, autoescape=True)
        conditions.append(sa.exists().where(task.job_id == own.id, has_it))
    recoveries = sa.select(sa.func.sum(task.recovery_count)).where(task.job_id == own.id).scalar_subquery()
    sorts = {"id": own.id, "name": own.name, "user": own.owner, "recoveries": recoveries}
    return _page(tx, ManagedJob, tables.managed_jobs, sift, conditions, sorts)


def audit(tx: Transaction, sift: Sift) -> Paged[AuditEntry]:
    own = tables.audit.c
    conditions = _mentions(sift, own.user_name, own.action, own.target, own.workspace, own.address)
    if sift.status:
        conditions.append(
            (own.outcome == "accepted") if sift.status == "ACCEPTED" else own.outcome != "accepted"
        )
    sorts = {"time": own.id, "user": own.user_name, "action": own.action}
    return _page(tx, AuditEntry, tables.audit, sift, conditions, sorts)


def _mentions(sift: Sift, *columns: sa.ColumnElement[Any]) -> list[Condition]:
    """Each word must be in one of the columns."""
    return [sa.or_(*(each.icontains(word, autoescape=True) for each in columns)) for word in sift.q.split()]


def _page(
    tx: Transaction,
    kind: type[Stored],
    table: sa.Table,
    sift: Sift,
    conditions: list[Condition],
    sorts: Mapping[str, sa.ColumnElement[Any]],
) -> Paged[Stored]:
    """The first of `sorts`, from the largest down, is the default and breaks ties."""
    chosen = sa.select(table).where(*conditions)
    if "workspace" in table.c:
        chosen = (
            chosen.where(table.c.workspace.in_(tx.scope.visible)) if tx.scope.visible is not None else chosen
        )
    total = tx.value(chosen.with_only_columns(sa.func.count(), maintain_column_froms=True))
    order, number = [next(iter(sorts.values())).desc(), *table.primary_key], page_number(sift, total)
    if (column := sorts.get(sift.sort.removeprefix("-"))) is not None:
        order.insert(0, (column.desc() if sift.sort.startswith("-") else column.asc()).nulls_last())
    rows = tx.rows(kind, chosen.order_by(*order).offset((number - 1) * PAGE_SIZE).limit(PAGE_SIZE))
    return Paged(rows, total, number)
