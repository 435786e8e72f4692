"""The server itself."""

import os

from aiohttp import web

from anysky.api.protocol import API_VERSION
from anysky.api.records import ServerInfo
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.version import __version__

routes = Routes()


@routes("GET", "/healthz", Need.ANYONE, prefix="")
async def health(services: Services) -> str:
    """Answers once the database does."""
    return await services.world.database.view(lambda _: "ok")


@routes("GET", "/metrics", Need.VIEWER, prefix="")
async def metrics(services: Services) -> web.Response:
    """Prometheus's text format, of the workspaces that the caller may enter."""
    from anysky.server.diagnostics.metrics import render

    return web.Response(
        body=await render(services), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    )


@routes("GET", "/info", Need.VIEWER)
async def info(services: Services) -> ServerInfo:
    """The server's address and version."""
    return ServerInfo(
        url=services.process_state.url, pid=os.getpid(), version=__version__, api_version=API_VERSION
    )


@routes("POST", "/shutdown", Need.OPERATOR)
async def shutdown(services: Services) -> None:
    """Stops the server. Clusters and jobs run on."""
    services.process_state.stopping.set()
