"""Pools and their workers: the rows, and the transitions that change them."""

from typing import Literal

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from anysky.api.pools import UpdateMode
from anysky.planner.scaling import Size
from anysky.spec.service import PoolSpec
from anysky.state import events, waiting_lines
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.managed_rows import Attempt
from anysky.state.scope import EVERYTHING, name_taken
from anysky.state.tables import attempts, pools, workers

# starting ─▶ ready ─▶ draining; any of those ─▶ leaving ─▶ gone
WorkerState = Literal["starting", "ready", "draining", "leaving", "gone"]

_BY_ID = sa.select(pools).where(pools.c.id == sa.bindparam("id"))
_ALL_WORKERS = sa.select(workers).where(workers.c.pool_id == sa.bindparam("id")).order_by(workers.c.id)
_WORKERS = _ALL_WORKERS.where(workers.c.state != "gone")
_GUESTS = (
    sa.select(attempts)
    .where(attempts.c.cluster_id.in_(_WORKERS.with_only_columns(workers.c.cluster_id).order_by(None)))
    .where(attempts.c.is_over == sa.false())
    .order_by(attempts.c.job_id)
)


class Pool(Struct, frozen=True, kw_only=True):
    id: str  # names its lease, its events, its line of tasks and the clusters that it keeps
    name: str
    live_name: str | None
    owner: str
    workspace: str = "default"
    wanted: Literal["up", "down", "purged"] = "up"
    spec: PoolSpec
    mode: UpdateMode
    version: int = 1
    digest: str  # of all that its workers are made from
    sealed_blueprint: bytes | None
    trees: list[str]
    size: Size
    failures: int = 0  # workers of this version, in a row, that never became ready
    reason: str | None = None  # what became of the last of those
    not_before: float = 0
    last_worker_id: int = 0
    created_at: float
    ended_at: float | None = None


class Worker(Struct, frozen=True, kw_only=True):
    pool_id: str
    id: int
    version: int
    cluster_id: str
    state: WorkerState = "starting"
    ending: Literal["retired", "failed", "lost"] | None = None
    reason: str | None = None


def get(tx: Transaction, pool_id: str) -> Pool:
    return tx.rows(Pool, _BY_ID, id=pool_id)[0]


def find(tx: Transaction, name: str) -> Pool | None:
    return tx.scope.seen(tx.row(Pool, sa.select(pools).where(pools.c.live_name == name)))


def living(tx: Transaction) -> list[Pool]:
    query = sa.select(pools).where(pools.c.live_name.is_not(None))
    return tx.scope.among(tx.rows(Pool, query.order_by(pools.c.created_at)))


def add(tx: Transaction, pool: Pool, event: Event) -> None:
    if tx.scope.visible is not None and find(tx.within(EVERYTHING), pool.name):
        raise name_taken(f"The pool name {pool.name}")
    tx.insert(pools, pool)
    events.record(tx, pool.id, *event)


def change(tx: Transaction, pool: Pool, event: Event | None, **changes: object) -> Pool:
    """Leaves the version and the wish that `pool` was read with, and no other."""
    changed = replace(pool, **changes)
    if changed != pool:
        as_read = (pools.c.id == pool.id, pools.c.version == pool.version, pools.c.wanted == pool.wanted)
        tx.update(pools, *as_read, **changes)
        tx.touched.add(pool.id)
        if event is not None:
            events.record(tx, pool.id, *event)
    return changed


def workers_of(tx: Transaction, pool_id: str, *, gone_too: bool = False) -> list[Worker]:
    return tx.rows(Worker, _ALL_WORKERS if gone_too else _WORKERS, id=pool_id)


def add_worker(tx: Transaction, worker: Worker, event: Event) -> None:
    tx.insert(workers, worker)
    events.record(tx, worker.pool_id, *event)


def change_worker(tx: Transaction, worker: Worker, event: Event, **changes: object) -> Worker:
    as_read = (
        workers.c.pool_id == worker.pool_id,
        workers.c.id == worker.id,
        workers.c.state == worker.state,
    )
    tx.update(workers, *as_read, **changes)
    events.record(tx, worker.pool_id, *event)
    return replace(worker, **changes)


def guests_of(tx: Transaction, pool_id: str) -> dict[str, list[Attempt]]:
    """By cluster: the attempts that may be running on the pool's workers."""
    found: dict[str, list[Attempt]] = {}
    for attempt in tx.rows(Attempt, _GUESTS, id=pool_id):
        found.setdefault(attempt.cluster_id, []).append(attempt)
    return found


def queue_length(tx: Transaction, pool_id: str) -> int:
    return waiting_lines.length(tx, pool_id, "waiting")
