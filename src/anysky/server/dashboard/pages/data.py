"""Volumes and buckets."""

from anysky.api.volumes import HOURS_A_MONTH, VolumesCall
from anysky.control.operations.volume_listing import volume_infos
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard.lists import paged
from anysky.server.dashboard.rendering import Page, PageRoutes
from anysky.state.paging import Sift

routes = PageRoutes()


@routes("GET", "/volumes", Need.VIEWER)
async def volumes_page(services: Services, query: Sift) -> Page:
    volumes = await volume_infos(services.intake, VolumesCall())
    columns = {"name": "name", "status": "status", "infra": "cloud", "size": "size", "cost": "hourly_cost"}
    return Page(
        "volumes",
        "Volumes",
        hours_a_month=HOURS_A_MONTH,
        found=paged(volumes[::-1], query, user="user_name", age="launched_at", **columns),
    )


@routes("GET", "/buckets", Need.VIEWER)
async def buckets_page(services: Services, query: Sift) -> Page:
    buckets = await services.buckets.keeper.listing()
    return Page(
        "buckets",
        "Buckets",
        found=paged(buckets, query, name="name", status="status", url="url", age="launched_at"),
    )
