"""Signing in and out, and what anyone may load."""

import functools
from importlib import resources
from urllib.parse import parse_qsl

from aiohttp import web

from anysky.api.calls import DashboardPage
from anysky.api.team import PasswordLogin
from anysky.errors import NotAuthenticatedError, NotFoundError
from anysky.server.access import browsers
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard.rendering import PageRoutes
from anysky.server.routes.signing_in import log_in_with_password
from anysky.state.team import users

routes = PageRoutes()

_TYPES = {"css": "text/css; charset=utf-8", "js": "text/javascript; charset=utf-8", "svg": "image/svg+xml"}


@routes("GET", "/", Need.ANYONE, prefix="")
@routes("GET", "", Need.ANYONE)
async def to_dashboard(services: Services) -> web.Response:
    return web.Response(status=302, headers={"Location": f"{browsers.root(services)}/"})


@routes("GET", "/enter", Need.ANYONE)
async def enter(
    services: Services, request: web.Request, ticket: str = "", page: DashboardPage = ""
) -> web.Response:
    return browsers.admit(services, request, browsers.redeem(services, ticket), page)


@routes("POST", "/sign-in", Need.ANYONE)
async def sign_in(services: Services, request: web.Request) -> web.Response:
    if not services.process_state.is_team:
        raise NotAuthenticatedError("This server takes no password.")
    form = dict(parse_qsl((await request.read()).decode(errors="replace")))
    login = PasswordLogin(form.get("user", "")[:200].replace("\0", ""), form.get("password", ""))
    return browsers.admit(
        services, request, browsers.session_with(await log_in_with_password(services, request, login))
    )


@routes("POST", "/do/sign-out", Need.VIEWER, does="logout")
async def sign_out(services: Services, request: web.Request) -> web.Response:
    session, response = browsers.session_of(services, request), web.json_response(None)
    if session and session.owns_token:
        await services.world.database.run(lambda tx: users.revoke(tx, [session.id]))
    browsers.dismiss(services, request, response)
    return response


@routes("GET", "/static/{name}", Need.ANYONE)
async def static_file(services: Services, name: str) -> web.Response:
    if name not in (files := _files()):
        raise NotFoundError("There is no such file.")
    headers = {"Content-Type": _TYPES[name.rpartition(".")[2]], "Cache-Control": "max-age=600"}
    return web.Response(body=files[name], headers=headers)


@functools.cache
def _files() -> dict[str, bytes]:
    folder = resources.files("anysky.server.dashboard") / "static"
    return {
        each.name: each.read_bytes() for each in folder.iterdir() if each.name.rpartition(".")[2] in _TYPES
    }
