"""The HTTP application: its routes, and how errors are answered."""

import functools
import importlib
import logging
import pkgutil
import time
from typing import Protocol

import sqlalchemy.exc
from aiohttp import web

from anysky import errors
from anysky.api import protocol
from anysky.api.records import Problem
from anysky.server import openapi, routes
from anysky.server.access import identifying
from anysky.server.access.identifying import Claim
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard.browser_routes import BrowserGate, dashboard_routes
from anysky.server.diagnostics.log_format import is_lack_of_room
from anysky.server.process_state import ProcessState
from anysky.server.request_gate import VISITOR, RequestGate
from anysky.server.routing import Route, Routes, as_response, json_response
from anysky.state.backends.file_faults import FileFault
from anysky.state.database import Conflict
from anysky.version import __version__

log = logging.getLogger(__name__)
calls_log = logging.getLogger("anysky.calls")

MAX_BODY_BYTES = 16 * 1024 * 1024
_SOON = {"Retry-After": "1"}
_HEADERS = {
    "Server": "anysky",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
}
_STATUSES = (
    (errors.NotAuthenticatedError, 401),
    (errors.PermissionDeniedError, 403),
    (errors.NotFoundError, 404),
    (errors.InvalidInputError, 400),
    (errors.TooManyRequestsError, 429),
    (FileFault, 507),
    (errors.DatabaseUnavailableError, 503),
)
ROUTES = Routes(
    route
    for module in pkgutil.iter_modules(routes.__path__)
    for route in importlib.import_module(f"{routes.__name__}.{module.name}").routes
)


@ROUTES("GET", "/openapi.json", Need.VIEWER)
async def openapi_document(services: Services) -> web.Response:
    """This document."""
    return json_response(openapi.describe(ROUTES))


class Door(Protocol):
    """A way to the routes: it knows who its callers are, and in what form they take an answer."""

    def check(self, request: web.Request) -> None: ...

    def claim_of(self, request: web.Request) -> Claim: ...

    def present(self, request: web.Request, reply: object) -> web.StreamResponse: ...

    def refuse(self, request: web.Request, problem: Problem, status: int) -> web.Response: ...


class _ApiDoor:
    def __init__(self, process_state: ProcessState) -> None:
        self._process_state = process_state

    def check(self, request: web.Request) -> None:
        pass

    def claim_of(self, request: web.Request) -> Claim:
        process_state = self._process_state
        return identifying.claim_of(
            request, process_state.own_token, process_state.settings.last_good(), process_state.is_team
        )

    def present(self, request: web.Request, reply: object) -> web.StreamResponse:
        return as_response(reply)

    def refuse(self, request: web.Request, problem: Problem, status: int) -> web.Response:
        response = json_response(problem, status)
        response.headers.update({401: {"WWW-Authenticate": "Bearer"}, 429: _SOON, 503: _SOON}.get(status, {}))
        return response


def make_app(services: Services) -> web.Application:
    gate, process_state = RequestGate(services), services.process_state

    async def handle(door: Door, route: Route, request: web.Request) -> web.StreamResponse:
        traffic, began, status = process_state.traffic, time.monotonic(), 499
        traffic.open_calls += 1
        try:
            response = await _answer(gate, process_state, door, route, request)
            status = response.status
            return response
        finally:
            traffic.open_calls -= 1
            seconds = (traffic_ended := time.monotonic()) - began
            traffic.last_call_at = traffic_ended
            traffic.note(route.function.__name__, status, None if route.is_stream else seconds)
            if process_state.is_team and (route.does or route.path.startswith(protocol.PREFIX)):
                _log_call(route, request, status, seconds)

    async def add_headers(_request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update({protocol.API_HEADER: protocol.API_VERSIONS, **_HEADERS})
        response.headers.setdefault("Cache-Control", "no-store")

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(add_headers)
    doors: dict[Door, list[Route]] = {
        _ApiDoor(process_state): ROUTES,
        BrowserGate(services): dashboard_routes(ROUTES),
    }
    for door, behind_it in doors.items():
        for route in behind_it:
            app.router.add_route(route.method, route.path, functools.partial(handle, door, route))
    app.router.add_route("*", "/{rest:.*}", _no_such_route)
    return app


async def _no_such_route(request: web.Request) -> web.Response:
    hint = f"The server is anysky {__version__}. If the client is newer, upgrade the server."
    return json_response(
        Problem("http", f"The server has no {request.method} {request.rel_url.raw_path[:200]}.", hint), 404
    )


async def _answer(
    gate: RequestGate, process_state: ProcessState, door: Door, route: Route, request: web.Request
) -> web.StreamResponse:
    try:
        door.check(request)
        return door.present(request, await gate.receive(route, request, door.claim_of))
    except errors.AnyskyError as error:
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 409)
        problem = Problem(error.code, error.message, error.hint)
    except Conflict:
        problem, status = (
            Problem(errors.AnyskyError.code, "Something else changed that meanwhile.", "Try again."),
            409,
        )
    except web.HTTPException as error:
        problem, status = Problem("http", error.text or error.reason), error.status
    except ConnectionError:
        return web.Response(status=499)  # the caller has left
    except Exception as error:
        log.exception("%s %s failed", request.method, route.path)
        problem, status = _fault(error, process_state, request), 507 if is_lack_of_room(error) else 500
    return _cut_off(request) or door.refuse(request, problem, status)


def _fault(error: Exception, process_state: ProcessState, request: web.Request) -> Problem:
    if (visitor := request.get(VISITOR)) is None or visitor.is_remote:
        return Problem("server_fault", "The server failed.", "Its log, which an administrator has, says why.")
    if is_lack_of_room(error):
        hint = "Free some space, and run the command again."
        return Problem("server_fault", f"The disk that holds {process_state.home} is full, or nearly.", hint)
    cause = error.orig if isinstance(error, sqlalchemy.exc.DBAPIError) else error
    hint = "`anysky api logs --server-logs` has the details."
    return Problem("server_fault", f"The server failed: {cause}.", hint)


def _cut_off(request: web.Request) -> web.Response | None:
    """A reply that has begun can only be cut, and the client then takes it up again."""
    if not request.writer.output_size:
        return None
    if request.transport is not None:
        request.transport.close()
    return web.Response(status=499)


def _log_call(route: Route, request: web.Request, status: int, seconds: float) -> None:
    """Never the query or a header, which may hold a secret."""
    visitor = request.get(VISITOR)
    facts = {"route": route.function.__name__, "status": status, "seconds": round(seconds, 4)}
    facts |= (
        {"user": visitor.name, "workspace": visitor.workspace.name, "address": visitor.address}
        if visitor
        else {}
    )
    calls_log.info("%s %s %d", request.method, request.rel_url.raw_path[:200], status, extra={"facts": facts})
