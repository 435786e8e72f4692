"""The browser's way to the routes: to the pages, and to the few of the API's that their buttons call."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Sequence

from aiohttp import web

from anysky.api import protocol
from anysky.api.records import Problem
from anysky.server.access import browsers
from anysky.server.access.identifying import Claim
from anysky.server.assembly import Services
from anysky.server.dashboard import pages
from anysky.server.dashboard.rendering import Page, render
from anysky.server.request_gate import VISITOR
from anysky.server.routing import Route, as_response, json_response

_CALLS = f"{protocol.DASHBOARD}/do"
_BORROWED = (
    *("start", "stop", "down", "cancel", "job_log", "cancel_jobs", "pool_down", "serve_down"),
    *("add_user", "change_user", "create_token", "revoke_token"),
)


def dashboard_routes(api: Sequence[Route]) -> list[Route]:
    modules = (
        importlib.import_module(f"{pages.__name__}.{each.name}")
        for each in pkgutil.iter_modules(pages.__path__)
    )
    borrowed = [
        dataclasses.replace(route, path=route.path.replace(protocol.PREFIX, _CALLS))
        for route in api
        if route.function.__name__ in _BORROWED
    ]
    return [*borrowed, *(route for module in modules for route in module.routes)]


class BrowserGate:
    def __init__(self, services: Services) -> None:
        self._services = services

    def check(self, request: web.Request) -> None:
        browsers.check_origin(self._services, request)

    def claim_of(self, request: web.Request) -> Claim:
        return browsers.claim_of(self._services, request)

    def present(self, request: web.Request, reply: object) -> web.StreamResponse:
        if isinstance(reply, Page):
            return render(self._services, request, request.get(VISITOR), reply)
        return as_response(reply)

    def refuse(self, request: web.Request, problem: Problem, status: int) -> web.Response:
        if request.path.startswith(f"{_CALLS}/"):
            return json_response(problem, status)
        page = Page("sign_in", "Sign in") if status == 401 else Page("problem", "That did not work")
        page.facts["problem"] = problem
        return render(self._services, request, request.get(VISITOR), page, status)
