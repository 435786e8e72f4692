"""Pools and services."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from anysky.api.pools import PoolInfo, WorkerInfo
from anysky.api.services import ReplicaInfo, ServiceInfo
from anysky.control.pools.views import existing_pool, pool_info
from anysky.control.services.views import existing_service, service_info
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard.details import MOST_EVENTS, details
from anysky.server.dashboard.lists import paged
from anysky.server.dashboard.rendering import Page, PageRoutes
from anysky.server.routes.pools import list_pools
from anysky.server.routes.services import as_reached, list_services
from anysky.spec.hiding import without_secrets
from anysky.spec.task import TaskSpec
from anysky.state import events
from anysky.state.database import Transaction
from anysky.state.managed_rows import Blueprint
from anysky.state.paging import Paged, Sift
from anysky.state.pools import Pool
from anysky.state.services import Front, Service, versions_of

routes = PageRoutes()


@routes("GET", "/pools", Need.VIEWER)
async def pools_page(services: Services, query: Sift) -> Page:
    return Page("pools", "Pools", found=_listed(await list_pools(services), query))


@routes("GET", "/services", Need.VIEWER)
async def services_page(services: Services, query: Sift) -> Page:
    return Page("services", "Services", found=_listed(await list_services(services), query))


@routes("GET", "/pools/{name}", Need.VIEWER)
async def pool_page(services: Services, name: str, query: Sift, log: str = "") -> Page:
    def read(tx: Transaction) -> Page:
        info = pool_info(tx, pool := existing_pool(tx, name))
        facts = _facts(
            tx, pool, _tasks(services, pool.sealed_blueprint, pool=pool.spec), info.replica_info, query, log
        )
        return Page("pool", name, pool=info, **facts)

    return await services.world.database.view(read)


@routes("GET", "/services/{name}", Need.VIEWER)
async def service_page(services: Services, name: str, query: Sift, log: str = "") -> Page:
    def read(tx: Transaction) -> Page:
        service = existing_service(tx, name)
        info, version = (
            service_info(tx, services.world, service.id),
            versions_of(tx, service.id)[service.version],
        )
        front = services.world.vault.unseal(version.sealed_front, Front)
        tasks = _tasks(services, version.sealed_blueprint, service=front.spec)
        facts = _facts(tx, service, tasks, info.replicas, query, log)
        return Page("service", name, service=as_reached(services, info), **facts)

    return await services.world.database.view(read)


def _listed(fleets: Sequence[PoolInfo | ServiceInfo], sift: Sift) -> Paged[PoolInfo | ServiceInfo]:
    return paged(
        fleets[::-1],
        sift,
        name="name",
        status="status",
        user="user_name",
        cost="hourly_cost",
        age="created_at",
    )


def _tasks(services: Services, sealed: bytes | None, **section: object) -> list[TaskSpec]:
    """Their `pool` or `service` is stored apart, since a change to it replaces no machine."""
    wishes = services.world.vault.unseal(sealed, Blueprint).tasks if sealed else []
    return [without_secrets(replace(each.task, **section)) for each in wishes]


def _facts(
    tx: Transaction,
    fleet: Pool | Service,
    tasks: list[TaskSpec],
    members: Sequence[WorkerInfo | ReplicaInfo],
    sift: Sift,
    log: str,
) -> dict[str, Any]:
    told = [event for _, event in events.latest(tx, fleet.id, MOST_EVENTS)]
    chosen = [each for each in members if str(each.replica_id) == log] or [
        m for m in members if m.status == "READY"
    ]
    return {
        "found": paged(members, sift, id="replica_id", status="status", infra="infra", cost="hourly_cost"),
        "logged": next(iter(chosen or members[-1:]), None),
        **details(tx, fleet, tasks, told, [each.cluster_hash for each in members]),
    }
