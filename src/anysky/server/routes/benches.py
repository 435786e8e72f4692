"""Benchmarks of one task on several candidates."""

from anysky.api.benches import BenchInfo, BenchWish
from anysky.api.calls import Call
from anysky.control.operations import benches
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes

routes = Routes()


@routes("POST", "/benches", Need.USER, does="bench.launch")
async def launch_bench(services: Services, body: BenchWish) -> int:
    """Returns the id of the managed job that runs it."""
    return await benches.launch(services.world, services.jobs, body)


@routes("GET", "/benches", Need.VIEWER)
async def list_benches(services: Services, name: str | None = None) -> list[BenchInfo]:
    """Oldest first, or only the named one."""
    await services.plane.caught_up()
    return await benches.listing(services.world, name)


@routes("POST", "/benches/{name}/delete", Need.USER, does="bench.delete")
async def delete_bench(services: Services, name: str, body: Call) -> None:
    """Forgets one that has ended. Its managed job and logs stay."""
    await services.world.database.run(lambda tx: benches.delete(tx, name))
