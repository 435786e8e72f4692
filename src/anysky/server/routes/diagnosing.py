"""Finding out what is going on: how busy nodes are, and a dump for whoever is asked to help."""

from fnmatch import fnmatchcase
from typing import Any

from anysky.api.calls import DumpCall, StatusCall
from anysky.api.readings import NodeReading
from anysky.control.monitoring import readings
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.diagnostics.dump import gather
from anysky.server.routing import Routes
from anysky.state import clusters

routes = Routes()


@routes("POST", "/readings", Need.VIEWER)
async def node_readings(services: Services, body: StatusCall) -> list[NodeReading]:
    """Asks each running node. Those of jobs, pools and services too."""
    await services.plane.caught_up()
    living, user = await services.world.database.view(lambda tx: (clusters.living(tx), tx.scope.user))
    if body.names:
        living = [each for each in living if any(fnmatchcase(each.name, name) for name in body.names)]
    elif user and not body.all_users:
        living = [each for each in living if each.owner == user]
    return await readings.of_clusters(services.plane, living)


@routes("POST", "/debug-dump", Need.VIEWER, does="debug_dump")
async def debug_dump(services: Services, body: DumpCall) -> dict[str, Any]:
    """By file name, what the caller may see of the named things. No script, variable or job's log."""
    await services.plane.caught_up()
    return await gather(services, body)
