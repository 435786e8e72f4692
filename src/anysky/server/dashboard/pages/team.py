"""Users, tokens, workspaces and the audit log."""

from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard.lists import paged
from anysky.server.dashboard.rendering import Page, PageRoutes
from anysky.server.routes.users import list_tokens, list_users
from anysky.server.routes.workspaces import list_workspaces
from anysky.state import paging
from anysky.state.paging import Sift

routes = PageRoutes()


@routes("GET", "/users", Need.ADMIN)
async def users_page(services: Services, query: Sift) -> Page:
    return Page(
        "users",
        "Users",
        found=paged(await list_users(services), query, name="name", role="role", age="created_at"),
    )


@routes("GET", "/tokens", Need.VIEWER)
async def tokens_page(services: Services, query: Sift) -> Page:
    columns = {
        "id": "id",
        "user": "user_name",
        "purpose": "purpose",
        "used": "last_used_at",
        "expires": "expires_at",
    }
    return Page("tokens", "Tokens", found=paged(await list_tokens(services), query, **columns))


@routes("GET", "/workspaces", Need.VIEWER)
async def workspaces_page(services: Services, query: Sift) -> Page:
    found = paged(
        await list_workspaces(services), query, name="name", hourly="hourly_cost", month="month_cost"
    )
    return Page("workspaces", "Workspaces", found=found)


@routes("GET", "/audit", Need.ADMIN)
async def audit_page(services: Services, query: Sift) -> Page:
    return Page(
        "audit", "Audit log", found=await services.world.database.view(lambda tx: paging.audit(tx, query))
    )
