"""Any other address. The router takes the longest fixed start of a path first, so this comes last."""

from anysky.errors import NotFoundError
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard.rendering import Page, PageRoutes

routes = PageRoutes()


@routes("GET", "/{rest:.+}", Need.VIEWER)
async def no_such_page(services: Services) -> Page:
    raise NotFoundError("There is no such page.")
