"""Costs, budgets, orphaned machines, and the history of any object."""

import contextlib
from typing import Annotated

import msgspec

from anysky.api import calls
from anysky.api.money import CostRow, Grouping, Orphans, Spending
from anysky.api.records import EventInfo, RequestInfo
from anysky.control.money import budget, costs
from anysky.control.monitoring import history
from anysky.errors import AnyskyError
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes

routes = Routes()
Days = Annotated[float, msgspec.Meta(gt=0, le=100_000)]
Limit = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


@routes("GET", "/costs", Need.VIEWER)
async def cost_report(
    services: Services, by: Grouping = "cluster", days: Days | None = None
) -> list[CostRow]:
    """From the prices stored at each launch, with disks. Without `days`, of all time."""
    await services.plane.caught_up()
    return await services.world.database.view(lambda tx: costs.cost_report(tx, by, days))


@routes("GET", "/spending", Need.VIEWER)
async def spending(services: Services) -> Spending:
    """This hour's rate and this month's total: the workspace's, or for an administrator the server's."""
    caps = budget.Budget()
    with contextlib.suppress(AnyskyError):  # a mistake in the config must not hide what is running
        caps = services.intake.budget()
    own = budget.Budget.of_workspace(services.visitor.workspace)
    shown = own if own.has_caps or services.visitor.role != "admin" else caps
    return await services.world.database.view(lambda tx: budget.spending(tx, shown))


@routes("POST", "/orphans", Need.ADMIN)
async def orphans(services: Services, body: calls.Call) -> Orphans:
    """Asks every provider for tagged machines that have no record here."""
    return await services.orphans.search(services.intake.account(body.caller))


@routes("POST", "/orphans/{name}/adopt", Need.ADMIN, does="adopt")
async def adopt(services: Services, name: str, body: calls.AdoptWish) -> RequestInfo:
    """Makes a cluster of an orphan, named by its group or its cluster's name. With `down`, deletes it."""
    return await services.orphans.adopt(name, body)


@routes("GET", "/events", Need.VIEWER)
async def events(
    services: Services, name: str | None = None, job: int | None = None, limit: Limit = 0
) -> list[EventInfo]:
    """Oldest first: of a cluster, one of its jobs, a request, `budget`, or all. A limit of 0 is none."""
    await services.plane.caught_up()
    return await services.world.database.run(lambda tx: history.history(tx, name, job, limit or None))
