"""Clusters, their jobs, and downloads of logs."""

from urllib.parse import quote

from aiohttp import web

from anysky.control import views
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard.details import MOST_EVENTS, details
from anysky.server.dashboard.rendering import Page, PageRoutes
from anysky.server.routes.clusters import ever_named, existing_job
from anysky.state import clusters, events, paging, pools, samples, task_files, usage
from anysky.state import services as stored_services
from anysky.state.database import Transaction
from anysky.state.files.blobs import job_log_key
from anysky.state.paging import Sift

routes = PageRoutes()

_FRESH_SECONDS = 300


@routes("GET", "/clusters", Need.VIEWER)
async def clusters_page(services: Services, query: Sift) -> Page:
    def read(tx: Transaction) -> Page:
        found = paging.clusters(tx, query)
        return Page("clusters", "Clusters", found=found, infos=views.cluster_infos(tx, found.rows))

    await services.plane.caught_up()
    return await services.world.database.view(read)


@routes("GET", "/clusters/{name}", Need.VIEWER)
async def cluster_page(services: Services, name: str, query: Sift) -> Page:
    def read(tx: Transaction) -> Page:
        cluster = ever_named(tx, name)
        group, told = clusters.group_in_use(tx, cluster.id), events.latest(tx, cluster.id, MOST_EVENTS)
        tasks = task_files.find(tx, services.world.vault, f"{cluster.id}/{cluster.last_job_id}")
        return Page(
            "cluster",
            cluster.name,
            cluster=cluster,
            info=views.cluster_info(tx, cluster),
            keeper=_page_of(tx, cluster.keeper) if cluster.keeper else None,
            cost=usage.cost(usage.spans_of(tx, cluster.id), 0, tx.now),
            nodes=group.nodes if group else [],
            use=samples.latest_by_rank(tx, cluster.id, tx.now - _FRESH_SECONDS),
            found=paging.cluster_jobs(tx, cluster.id, query),
            **details(tx, cluster, tasks, [event for _, event in told], [cluster.id], end=cluster.ended_at),
        )

    await services.plane.caught_up()
    return await services.world.database.view(read)


@routes("GET", "/clusters/{name}/jobs/{job_id}", Need.VIEWER)
async def cluster_job_page(services: Services, name: str, job_id: int) -> Page:
    def read(tx: Transaction) -> Page:
        cluster, job = ever_named(tx, name), existing_job(tx, name, job_id)
        key, during = f"{cluster.id}/{job.id}", {"start": job.submitted_at, "end": job.ended_at or tx.now}
        tasks = task_files.find(tx, services.world.vault, key)
        facts = details(tx, cluster, tasks, events.after(tx, key, 0), [cluster.id], **during)
        return Page("cluster_job", job.name or f"Job {job.id}", cluster=cluster, job=job, **facts)

    await services.plane.caught_up()
    return await services.world.database.view(read)


@routes("GET", "/clusters/{name}/jobs/{job_id}/log", Need.VIEWER)
async def download_log(
    services: Services, request: web.Request, name: str, job_id: int
) -> web.StreamResponse:
    world = services.world
    cluster, job = await world.database.view(
        lambda tx: (ever_named(tx, name), existing_job(tx, name, job_id))
    )
    key, file = job_log_key(cluster.id, job.id), quote(f"{cluster.name}-{job.id}.log", safe="")
    headers = {
        "Content-Type": "text/plain; charset=utf-8",
        "Content-Disposition": f'attachment; filename="{file}"',
    }
    await (response := web.StreamResponse(headers=headers)).prepare(request)
    async for data in world.blobs.read(key, 0, await world.blobs.size(key) or 0):
        await response.write(data)
    return response


def _page_of(tx: Transaction, keeper: str) -> tuple[str, str]:
    kind, _, number = keeper.partition("-")
    if kind == "pool":
        return "pools", pools.get(tx, keeper).name
    return ("services", stored_services.get(tx, keeper).name) if kind == "service" else ("jobs", number)
