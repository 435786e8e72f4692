"""Pools as clients see them."""

from anysky.api.pools import PoolInfo, PoolStatus, WorkerInfo, WorkerStatus
from anysky.api.statuses import ClusterStatus
from anysky.control.guards import refuse_if_on_server
from anysky.control.pools.reconciler import MOST_FAILURES
from anysky.control.views import cluster_info
from anysky.control.world import World
from anysky.errors import PoolDoesNotExistError
from anysky.spec.problems import did_you_mean
from anysky.state import clusters, pools
from anysky.state.database import Transaction
from anysky.state.managed_rows import Blueprint
from anysky.state.pools import Pool, Worker
from anysky.state.rows import Cluster

_GONE_SHOWN = 5


def existing_pool(tx: Transaction, name: str) -> Pool:
    pool = pools.find(tx, name)
    if pool is None:
        hint = did_you_mean(name, [each.name for each in pools.living(tx)])
        raise PoolDoesNotExistError(
            f"There is no pool named {name}.", hint or "`anysky jobs pool status` lists the pools."
        )
    return pool


def pool_info(tx: Transaction, pool: Pool) -> PoolInfo:
    """With its workers, and the last few that failed or were lost."""
    workers, guests = pools.workers_of(tx, pool.id, gone_too=True), pools.guests_of(tx, pool.id)
    mishaps = [each for each in workers if each.state == "gone" and each.ending != "retired"][-_GONE_SHOWN:]
    infos = [
        _worker_info(tx, each, [guest.job_id for guest in guests.get(each.cluster_id, [])])
        for each in workers
        if each.state != "gone" or each in mishaps
    ]
    return PoolInfo(
        name=pool.name,
        status=_status(pool, {each.status for each in infos}),
        reason=pool.reason,
        version=pool.version,
        min_workers=pool.spec.min_workers,
        max_workers=max(pool.spec.min_workers, pool.spec.max_workers or 0),
        target_num_replicas=pool.size.target,
        waiting_jobs=pools.queue_length(tx, pool.id),
        hourly_cost=round(sum(each.hourly_cost for each in infos), 6),
        created_at=pool.created_at,
        user_name=pool.owner,
        replica_info=infos,
    )


def _status(pool: Pool, of_workers: set[WorkerStatus]) -> PoolStatus:
    if pool.wanted != "up":
        return "SHUTTING_DOWN"
    if "READY" in of_workers:
        return "READY"
    if pool.failures >= MOST_FAILURES:
        return "FAILED"
    return "REPLICA_INIT" if pool.size.target else "NO_REPLICA"


def _worker_info(tx: Transaction, worker: Worker, job_ids: list[int]) -> WorkerInfo:
    cluster = clusters.get(tx, worker.cluster_id)
    told = cluster_info(tx, cluster)
    return WorkerInfo(
        replica_id=worker.id,
        version=worker.version,
        status=_worker_status(worker, cluster),
        reason=worker.reason or told.reason,
        cluster_name=cluster.name,
        cluster_hash=cluster.id,
        infra="/".join(filter(None, (told.cloud, told.region, told.zone))) or None,
        resources_str=told.resources_str,
        hourly_cost=told.hourly_cost + told.disk_hourly_cost,
        launched_at=cluster.launched_at,
        used_by=job_ids,
    )


def _worker_status(worker: Worker, cluster: Cluster) -> WorkerStatus:
    if worker.state == "starting":
        return "STARTING" if cluster.up_generation else "PROVISIONING"
    if worker.state == "ready":
        return "READY" if cluster.status == ClusterStatus.UP else "NOT_READY"
    return (
        "FAILED" if worker.ending == "failed" else "PREEMPTED" if worker.ending == "lost" else "SHUTTING_DOWN"
    )


def require_pool_access(tx: Transaction, world: World, pool: Pool) -> None:
    """Its jobs share its workers' homes, and so each other's secrets."""
    tx.scope.require_own(pool, f"Pool {pool.name}")
    if tx.scope.is_remote and pool.sealed_blueprint:
        offers = world.vault.unseal(pool.sealed_blueprint, Blueprint).offers[0]
        refuse_if_on_server(world, offers, f"Pool {pool.name}")
