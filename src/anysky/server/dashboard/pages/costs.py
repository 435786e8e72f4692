"""Costs over time."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from anysky.control.money import costs
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard import charts
from anysky.server.dashboard.lists import paged
from anysky.server.dashboard.rendering import Page, PageRoutes
from anysky.state.paging import Sift

routes = PageRoutes()


class Share(NamedTuple):
    name: str
    today: float
    total: float


@routes("GET", "/costs", Need.VIEWER)
async def costs_page(
    services: Services,
    query: Sift,
    by: Literal["user", "workspace", "cloud"] = "cloud",
    days: Annotated[int, Meta(ge=1, le=366)] = 30,
) -> Page:
    await services.plane.caught_up()
    daily, now = await services.world.database.view(lambda tx: (costs.daily(tx, by, days), tx.now))
    bars = charts.daily_bars(daily, days, now)
    shares = [Share(name, each.get(bars.days[-1], 0), sum(each.values())) for name, each in daily.items()]
    found = paged(shares, query, name="name", today="today", total="total")
    return Page(
        "costs", "Costs", by=by, days=days, bars=bars, total=sum(each.total for each in shares), found=found
    )
