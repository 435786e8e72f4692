"""The way into the dashboard."""

from msgspec.structs import replace
from yarl import URL

from anysky.api import protocol
from anysky.api.calls import DashboardCall
from anysky.server.access import browsers
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes

routes = Routes()


@routes("POST", "/dashboard-link", Need.VIEWER)
async def dashboard_link(services: Services, body: DashboardCall) -> str:
    """Signs a browser in as the caller, once, within ten minutes. A remote caller gets only the path."""
    process_state, ticket = services.process_state, browsers.ticket_for(services)
    entrance = URL(f"{protocol.DASHBOARD}/enter") % {"ticket": ticket or "", "page": body.page}
    path = str(entrance) if ticket else f"{protocol.DASHBOARD}/{body.page}"
    if services.visitor.is_remote:
        return path
    process_state.operator = replace(body.caller, config={})
    process_state.recall.forget()
    return f"http://127.0.0.1:{await process_state.open_loopback()}{path}"
