"""The first page."""

import itertools
from typing import Any

from anysky.api.managed import JobsQuery, deciding_task
from anysky.control import views
from anysky.control.managed.views import job_infos
from anysky.control.money import costs
from anysky.control.money.budget import month_around
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard import attention, charts, provider_queries
from anysky.server.dashboard.rendering import Page, PageRoutes
from anysky.server.routes.money import spending
from anysky.server.routes.pools import list_pools
from anysky.server.routes.services import list_services
from anysky.state import clusters, managed
from anysky.state.database import Transaction

routes = PageRoutes()

_DAYS = 30
_SHOWN = 6


@routes("GET", "/", Need.VIEWER)
async def overview_page(services: Services) -> Page:
    pools, serving, money = (
        await list_pools(services),
        await list_services(services),
        await spending(services),
    )
    orphans = (await provider_queries.orphans(services)).value if services.visitor.role == "admin" else None

    def read(tx: Transaction) -> dict[str, Any]:
        living = [each for each in clusters.living(tx) if each.status != "STOPPED"]
        infos, kept = views.cluster_infos(tx, living), {each.id for each in living if each.keeper}
        own = sorted(
            (each for each in infos if each.cluster_hash not in kept), key=lambda each: -each.hourly_cost
        )
        in_progress = JobsQuery(limit=_SHOWN, skip_finished=True, all_users=True)
        by_job = itertools.groupby(job_infos(tx, in_progress), lambda task: task.job_id)
        concerns = [*attention.of_orphans(orphans), *attention.of_fleets(pools, serving)]
        concerns += [*attention.of_jobs(tx, own), *attention.of_clusters(tx, infos, kept)]
        up = [each for each in infos if each.status == "UP"]
        return {
            "clusters": own,
            "tasks": [deciding_task(list(tasks)) for _, tasks in by_job],
            "job_count": managed.count(tx, in_progress),
            "nodes": sum(each.nodes for each in up),
            "gpus": sum(each.nodes * sum((each.accelerators or {}).values()) for each in up),
            "concerns": sorted(concerns, key=lambda each: ("bad", "wait", "rest").index(each.tone)),
            "bars": charts.daily_bars(costs.daily(tx, "cloud", _DAYS), _DAYS, tx.now),
            "projected": money.month_cost + money.hourly_cost * (month_around(tx.now)[1] - tx.now) / 3600,
        }

    facts = await services.world.database.view(read)
    return Page("overview", "Overview", money=money, pools=pools, services=serving, shown=_SHOWN, **facts)
