"""Each object's history, in a sequence of its own."""

from collections.abc import Collection
from typing import Any, Literal

import sqlalchemy as sa

from anysky.api.records import EventInfo
from anysky.state.database import Transaction
from anysky.state.managed_rows import KEY_PREFIX
from anysky.state.tables import clusters, events, managed_jobs, pools, services, volumes

Kind = Literal["step", "done", "note", "warning"]
Event = tuple[Kind, str]

_WITH_AN_END = (clusters, pools, services, managed_jobs)
_OF_OBJECT = events.c.object_id == sa.bindparam("object_id")
_LAST = sa.select(sa.func.max(events.c.sequence)).where(_OF_OBJECT)
_AFTER = (
    sa.select(events).where(_OF_OBJECT, events.c.sequence > sa.bindparam("after")).order_by(events.c.sequence)
)


def record(tx: Transaction, object_id: str, kind: Kind, message: str, job_id: int | None = None) -> None:
    row = {"object_id": object_id, "time": tx.now, "kind": kind, "message": message, "job_id": job_id}
    tx.connection.execute(events.insert(), {**row, "sequence": last_sequence(tx, object_id) + 1})
    tx.touched.add(object_id)


def last_sequence(tx: Transaction, object_id: str) -> int:
    return tx.value(_LAST, object_id=object_id) or 0


def latest(tx: Transaction, object_id: str | None, limit: int | None = None) -> list[tuple[str, EventInfo]]:
    """Oldest first, with their objects' ids: of an object and its parts (`id/part`), or of everything."""
    query = sa.select(events).order_by(
        events.c.time.desc(), events.c.object_id.desc(), events.c.sequence.desc()
    )
    if object_id is not None:
        query = query.where(events.c.object_id.between(object_id, f"{object_id}/~"))
    elif tx.scope.visible is not None:
        query = query.where(_whole(events.c.object_id).in_(_objects_in(tx.scope.visible)))
    return [
        (
            row.object_id,
            EventInfo(
                sequence=row.sequence, time=row.time, kind=row.kind, message=row.message, job_id=row.job_id
            ),
        )
        for row in reversed(tx.connection.execute(query.limit(limit)).all())
    ]


def after(tx: Transaction, object_id: str, sequence: int) -> list[EventInfo]:
    return tx.rows(EventInfo, _AFTER, object_id=object_id, after=sequence)


def forget_those_of_what_ended_before(tx: Transaction, moment: float) -> None:
    tx.connection.execute(
        events.delete().where(events.c.time < moment, ended_before(events.c.object_id, moment))
    )


def ended_before(object_id: sa.ColumnElement[str], moment: float) -> sa.ColumnElement[bool]:
    ended = (sa.select(_id_in(table)).where(table.c.ended_at < moment) for table in _WITH_AN_END)
    gone = sa.select(volumes.c.id).where(volumes.c.state == "gone", volumes.c.changed_at < moment)
    return _whole(object_id).in_(sa.union_all(gone, *ended))


def _objects_in(workspaces: Collection[str]) -> sa.CompoundSelect[Any]:
    tables = (*_WITH_AN_END, volumes)
    return sa.union_all(*(sa.select(_id_in(t)).where(t.c.workspace.in_(sorted(workspaces))) for t in tables))


def _id_in(table: sa.Table) -> sa.ColumnElement[str]:
    return (
        sa.literal(KEY_PREFIX).concat(sa.cast(table.c.id, sa.Text)) if table is managed_jobs else table.c.id
    )


def _whole(object_id: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    """Only clusters have parts, and their ids are 32 characters long."""
    is_part = sa.func.substr(object_id, 33, 1) == "/"
    return sa.case((is_part, sa.func.substr(object_id, 1, 32)), else_=object_id)
