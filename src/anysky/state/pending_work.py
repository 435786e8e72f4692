"""What needs a reconciler, by id alone: each server asks at every heartbeat."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from anysky.state.clusters import IS_LIVING
from anysky.state.database import Transaction
from anysky.state.leases import living_servers
from anysky.state.tables import (
    clusters,
    events,
    groups,
    leases,
    managed_jobs,
    managed_tasks,
    pools,
    requests,
    servers,
    services,
)

_SINCE: sa.BindParameter[float] = sa.bindparam("since")
_LIVING = sa.select(clusters.c.id, clusters.c.keeper).where(IS_LIVING).order_by(clusters.c.launched_at)
_DOOMED = (
    sa.select(groups.c.name)
    .where((groups.c.state == "deleting") | (groups.c.state == "tombstone"))
    .order_by(groups.c.created_at)
)
_WISHED_FOR = sa.select(requests.c.cluster_id).where(
    (requests.c.created_at >= _SINCE)
    | ((requests.c.status == "CANCELLED") & (requests.c.finished_at >= _SINCE))
)
_task = managed_tasks.c
_HAS_BEGUN = (_task.status != "PENDING") | ((_task.stage != "waiting") & (_task.stage != "blocked"))
_JOBS: sa.Select[*tuple[Any, ...]] = (
    sa.select(
        managed_jobs.c.id, sa.exists().where(_task.job_id == managed_jobs.c.id, _task.status == "CANCELLING")
    )
    .where(
        managed_jobs.c.ended_at.is_(None), sa.exists().where(_task.job_id == managed_jobs.c.id, _HAS_BEGUN)
    )
    .order_by(managed_jobs.c.id)
)
_LAST_SUBMISSION = sa.select(managed_jobs.c.submitted_at).order_by(managed_jobs.c.id.desc()).limit(1)
_OTHERS = sa.select(servers.c.id).where(servers.c.id != sa.bindparam("own"), servers.c.alive_until > _SINCE)


def _with_news(table: sa.Table) -> sa.Select[*tuple[Any, ...]]:
    has_news = sa.exists().where(events.c.object_id == table.c.id, events.c.time >= _SINCE)
    return sa.select(table.c.id, has_news).where(table.c.live_name.is_not(None)).order_by(table.c.created_at)


_POOLS, _SERVICES = _with_news(pools), _with_news(services)


class Survey(NamedTuple):
    """Each object comes with whether a user may have changed it lately."""

    clusters: dict[str, bool]  # the living ones
    doomed_groups: list[str]
    jobs: dict[int, bool]  # those that have not ended, but for the ones that only wait for their first turn
    pools: dict[str, bool]
    services: dict[str, bool]
    has_new_jobs: bool
    has_company: bool  # another server has been alive meanwhile
    living_servers: set[str]
    elsewhere: set[str]  # the objects that other living servers hold


def survey(tx: Transaction, server_id: str, since: float) -> Survey:
    wished_for = {cluster_id for (cluster_id,) in tx.values(_WISHED_FOR, since=since)}
    has_new_jobs = any(moment >= since for (moment,) in tx.values(_LAST_SUBMISSION))
    has_company = bool(tx.values(_OTHERS, since=since, own=server_id))
    return Survey(
        clusters={each: each in wished_for or keeper in wished_for for each, keeper in tx.values(_LIVING)},
        doomed_groups=[name for (name,) in tx.values(_DOOMED)],
        jobs=dict(tx.values(_JOBS)),
        pools={key: has_news or has_new_jobs for key, has_news in tx.values(_POOLS, since=since)},
        services=dict(tx.values(_SERVICES, since=since)),
        has_new_jobs=has_new_jobs,
        has_company=has_company,
        living_servers=set(living_servers(tx)),
        elsewhere=_held_elsewhere(tx, server_id) if has_company else set(),
    )


def _held_elsewhere(tx: Transaction, server_id: str) -> set[str]:
    others = _OTHERS.params(own=server_id, since=tx.now)
    return {each for (each,) in tx.values(sa.select(leases.c.object_id).where(leases.c.holder.in_(others)))}
