"""Pools of workers for managed jobs."""

from anysky.api.pools import PoolApplyCall, PoolDownCall, PoolInfo
from anysky.api.records import EventInfo
from anysky.control.pools import views
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.state import events, pools

routes = Routes()


@routes("GET", "/job-pools", Need.VIEWER)
async def list_pools(services: Services) -> list[PoolInfo]:
    """Oldest first."""
    await services.plane.caught_up()
    return await services.world.database.view(
        lambda tx: [views.pool_info(tx, each) for each in pools.living(tx)]
    )


@routes("POST", "/job-pools/{name}/apply", Need.USER, does="jobs.pool_apply")
async def apply_pool(services: Services, name: str, body: PoolApplyCall) -> PoolInfo:
    """Makes the pool, or changes it."""
    return await services.pools.apply(name, body)


@routes("POST", "/job-pools/{name}/down", Need.USER, does="jobs.pool_down")
async def pool_down(services: Services, name: str, body: PoolDownCall) -> None:
    """The pool stays listed until its workers are confirmed gone."""
    await services.pools.down(name, body)


@routes("GET", "/job-pools/{name}/events", Need.VIEWER)
async def pool_events(services: Services, name: str) -> list[EventInfo]:
    """Oldest first."""
    return await services.world.database.run(lambda tx: events.after(tx, views.existing_pool(tx, name).id, 0))
