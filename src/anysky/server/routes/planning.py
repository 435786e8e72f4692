"""Providers, their prices, and plans."""

from anysky.api.accelerators import AcceleratorListing
from anysky.api.calls import AcceleratorsCall, CheckCall, PoolsCall
from anysky.api.managed import TaskWish
from anysky.api.plan_call import PlanCall
from anysky.api.plans import Plan
from anysky.api.records import HostInfo, ProviderCheck
from anysky.control import views
from anysky.control.operations.job_plans import plan_job
from anysky.errors import NotSupportedError
from anysky.providers.contract import HasPools
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.spec.dependencies import parents_of
from anysky.state import clusters
from anysky.state.database import Transaction

routes = Routes()


@routes("POST", "/plan", Need.VIEWER, plans="optimize")
async def plan(services: Services, body: PlanCall) -> Plan:
    """Ranks the offers for each task, and places the tasks together. Creates nothing."""
    parents = parents_of(body.tasks, body.header)
    wishes = [
        TaskWish(task, body.configs.get(position, body.caller.config), depends_on=parents[position])
        for position, task in enumerate(body.tasks)
    ]
    return await plan_job(
        services.intake,
        services.marketplace,
        body.caller,
        wishes,
        body.header,
        all_clouds=body.all_clouds,
        may_wait=body.may_wait,
    )


@routes("POST", "/accelerators", Need.VIEWER)
async def accelerators(services: Services, body: AcceleratorsCall) -> AcceleratorListing:
    """Accelerators and their prices, on clouds with or without credentials."""
    return await services.marketplace.accelerators(services.intake.account(body.caller), body.query)


@routes("POST", "/check", Need.VIEWER)
async def check(services: Services, body: CheckCall) -> list[ProviderCheck]:
    """Which providers the caller can use, and why not the others."""
    return await services.marketplace.check(services.intake.account(body.caller), body.names)


@routes("POST", "/providers/{provider}/pools/up", Need.ADMIN, does="ssh.up")
async def pools_up(services: Services, provider: str, body: PoolsCall) -> list[HostInfo]:
    """Reaches each host of the pools, pins its key and detects its hardware."""
    if body.file is not None:
        services.visitor.require(Need.OPERATOR)  # it is a path on the server
    return await _with_pools(services, provider, body).pools_up(body.pool, body.file)


@routes("POST", "/providers/{provider}/pools/down", Need.ADMIN, does="ssh.down")
async def pools_down(services: Services, provider: str, body: PoolsCall) -> list[HostInfo]:
    """Stops using the pools, and removes anysky's files from their hosts."""

    def clusters_by_pool(tx: Transaction) -> dict[str, list[str]]:
        in_use: dict[str, list[str]] = {}
        for info in (views.cluster_info(tx, cluster) for cluster in clusters.living(tx)):
            if info.cloud == provider and info.region:
                in_use.setdefault(info.region, []).append(info.name)
        return in_use

    await services.plane.caught_up()
    in_use = await services.world.database.run(clusters_by_pool)
    return await _with_pools(services, provider, body).pools_down(body.pool, in_use)


def _with_pools(services: Services, name: str, call: PoolsCall) -> HasPools:
    provider = services.world.providers.open(name, services.intake.account(call.caller))
    if not isinstance(provider, HasPools):
        raise NotSupportedError(f"{name} has no node pools.")
    return provider
