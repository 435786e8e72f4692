"""Requests: a user's wish for a cluster, kept until it has come true or failed."""

import sqlalchemy as sa

from anysky.api.records import Problem
from anysky.api.statuses import RequestStatus
from anysky.errors import AnyskyError, InvalidInputError, RequestCancelled
from anysky.state import events
from anysky.state.database import Transaction
from anysky.state.pools import Pool
from anysky.state.rows import Request
from anysky.state.services import Service
from anysky.state.tables import requests

_BY_ID = sa.select(requests).where(requests.c.id == sa.bindparam("id"))
_NEWEST_FIRST = sa.select(requests).order_by(requests.c.created_at.desc())
_RUNNING = requests.c.status == RequestStatus.RUNNING
_RUNNING_FOR = (
    sa.select(requests)
    .where(requests.c.cluster_id == sa.bindparam("id"), _RUNNING)
    .order_by(requests.c.created_at)
)


def get(tx: Transaction, request_id: str) -> Request | None:
    return tx.scope.seen(tx.row(Request, _BY_ID, id=request_id))


def repeated(tx: Transaction, request_id: str, name: str) -> Request | None:
    """The request that an earlier copy of this call has made."""
    earlier = tx.row(Request, _BY_ID, id=request_id)
    if earlier and not (earlier.name == name and tx.scope.owns(earlier)):
        raise id_in_use(request_id)
    return earlier


def id_in_use(request_id: str) -> InvalidInputError:
    return InvalidInputError(
        f"Another request has the id {request_id}.", "Give each a new one, such as a UUID."
    )


def search(
    tx: Transaction,
    prefixes: list[str],
    *,
    running_only: bool,
    cluster: str | None,
    limit: int | None,
    owner: str | None = None,
) -> list[Request]:
    query = tx.scope.narrowed(_NEWEST_FIRST, requests).limit(limit)
    if owner is not None:
        query = query.where(requests.c.owner == owner)
    if prefixes:
        query = query.where(
            sa.or_(*(requests.c.id.startswith(prefix, autoescape=True) for prefix in prefixes))
        )
    if running_only:
        query = query.where(_RUNNING)
    if cluster is not None:
        query = query.where(requests.c.cluster_name == cluster)
    return tx.rows(Request, query)


def running_for(tx: Transaction, cluster_id: str) -> list[Request]:
    return tx.rows(Request, _RUNNING_FOR, id=cluster_id)


def add(tx: Transaction, request: Request) -> None:
    tx.insert(requests, request)
    tx.touched.add(request.cluster_id)


def add_done(tx: Transaction, request_id: str, name: str, owner: str, about: Pool | Service) -> None:
    """For a wish that is over once stored. A copy of it may arrive late, even after the next wish."""
    last_event = events.last_sequence(tx, about.id)
    request = Request(
        id=request_id,
        name=name,
        owner=owner,
        status=RequestStatus.SUCCEEDED,
        workspace=about.workspace,
        cluster_id=about.id,
        cluster_name=about.name,
        settings_version=0,
        first_event=max(0, last_event - 1),
        last_event=last_event,
        created_at=tx.now,
        finished_at=tx.now,
    )
    add(tx, request)


def finish(tx: Transaction, request: Request, error: AnyskyError | None = None) -> None:
    status = RequestStatus.CANCELLED if isinstance(error, RequestCancelled) else RequestStatus.FAILED
    tx.update(
        requests,
        requests.c.id == request.id,
        _RUNNING,
        status=RequestStatus.SUCCEEDED if error is None else status,
        error=None if error is None else Problem.of(error),
        last_event=events.last_sequence(tx, request.cluster_id),
        finished_at=tx.now,
    )
    tx.touched.add(request.cluster_id)


def finish_all(
    tx: Transaction, cluster_id: str, names: tuple[str, ...], error: AnyskyError | None = None
) -> None:
    for request in running_for(tx, cluster_id):
        if request.name in names:
            finish(tx, request, error)


def forget_finished_before(tx: Transaction, moment: float) -> None:
    tx.connection.execute(requests.delete().where(requests.c.finished_at < moment))
