"""The way of every call to its route: who is it, may they, and is it on record."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from aiohttp import web

from anysky.api import protocol
from anysky.api.calls import Call
from anysky.api.team import AuditEntry
from anysky.control.operations.workspaces import declare
from anysky.errors import (
    AnyskyError,
    APIVersionMismatchError,
    DatabaseUnavailableError,
    PermissionDeniedError,
    TooManyRequestsError,
)
from anysky.server.access import admission, identifying
from anysky.server.access.identifying import Claim
from anysky.server.access.visitors import Need, Visitor
from anysky.server.assembly import Services
from anysky.server.routing import Route, json_response
from anysky.server.turnstile import Turnstile
from anysky.state.team import audit, users
from anysky.version import __version__

VISITOR = web.RequestKey("visitor", Visitor)
_CALLS_PER_SECOND = 100
_BURST_SECONDS = 5
_MOST_ANONYMOUS_BYTES = 16 * 1024
_NOTE_USE_SECONDS = 600


class RequestGate:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._process_state = services.process_state
        self._database = services.world.database
        self._build = protocol.build()
        self._turnstile = Turnstile()

    async def receive(
        self, route: Route, request: web.Request, claim_of: Callable[[web.Request], Claim]
    ) -> object:
        """Gives what the route does."""
        _check_version(request)
        if route.needs == Need.ANYONE:
            arguments = await route.arguments_in(request.clone(client_max_size=_MOST_ANONYMOUS_BYTES))
            return await route.function(self._services, **arguments)
        process_state, claim = self._process_state, claim_of(request)
        if route.needs == Need.OPERATOR and claim.operator is not None:
            # Known without the database, so that a server whose database is damaged can be stopped.
            return await route.function(self._services, **await route.arguments_in(request))
        visitor = request[VISITOR] = await self._identify(claim)
        is_outdated = protocol.is_newer(request.headers.get(protocol.BUILD_HEADER, ""), self._build)
        if is_outdated and not (visitor.is_remote or process_state.is_team):
            return json_response({"code": protocol.OUTDATED_SERVER, "message": "The server is too old."}, 409)
        if visitor.is_remote:
            rate = process_state.settings.last_good().get("api_server.requests_per_second", _CALLS_PER_SECOND)
            process_state.calls.take(visitor.name, rate, max(1, rate * _BURST_SECONDS))
        async with self._on_record(route, request, visitor) as note_target:
            visitor.require(route.needs)
            arguments = await route.arguments_in(request)
            await note_target(_target_of(request, arguments.get("body")))
            async with self._turn(route, claim, visitor):
                return await self._answer(route, visitor, arguments)

    async def _answer(self, route: Route, visitor: Visitor, arguments: dict[str, Any]) -> object:
        services = self._services.as_seen_by(visitor)
        if isinstance(body := arguments.get("body"), Call):
            name = arguments.get("name") or getattr(body, "cluster", None)
            occasion = admission.Occasion(route.does or route.plans or "", name, route.does is None)
            arguments["body"] = await admission.admit(services, body, occasion)
        return await route.function(services, **arguments)

    async def _identify(self, claim: Claim) -> Visitor:
        process_state, config = self._process_state, self._process_state.settings.last_good()
        await declare_workspaces(self._services)
        if claim.vouched_for is not None:
            await self._database.run(lambda tx: identifying.welcome(tx, claim.vouched_for or "", config))
        visitor = await self._database.view(lambda tx: identifying.visitor_for(tx, claim))
        process_state.homes.write_out(visitor.workspace)
        if (token := visitor.token) and (token.last_used_at or 0) < time.time() - _NOTE_USE_SECONDS:
            await self._database.apart(lambda tx: users.note_use(tx, token))
        return visitor

    @contextlib.asynccontextmanager
    async def _on_record(self, route: Route, request: web.Request, visitor: Visitor) -> AsyncIterator[Any]:
        """What changes something is on record before it is done, and so is whatever is denied."""
        is_kept, entry_id = self._process_state.is_team or route.needs == Need.ADMIN, None
        action = route.does or route.function.__name__

        async def record(target: str, outcome: str) -> int:
            facts = {"user_name": visitor.name, "workspace": visitor.workspace.name, "action": action}
            entry = AuditEntry(
                time=time.time(), target=target, outcome=outcome, address=visitor.address, **facts
            )
            return await self._database.apart(functools.partial(audit.record, entry=entry))

        async def note_target(target: str) -> None:
            nonlocal entry_id
            entry_id = await record(target, audit.ACCEPTED) if is_kept and route.does else None

        outcome = audit.ACCEPTED
        try:
            yield note_target
        except AnyskyError as error:
            outcome = error.code
            with contextlib.suppress(DatabaseUnavailableError):
                if entry_id is not None:
                    await self._database.apart(
                        functools.partial(audit.amend, entry_id=entry_id, outcome=outcome)
                    )
                elif is_kept and isinstance(error, PermissionDeniedError):
                    await record(_target_of(request, None), outcome)
            raise
        finally:
            if route.does:
                whose = {"user": visitor.name, "workspace": visitor.workspace.name}
                self._process_state.telemetry.note(action, outcome=outcome, **whose)

    @contextlib.asynccontextmanager
    async def _turn(self, route: Route, claim: Claim, visitor: Visitor) -> AsyncIterator[None]:
        process_state, traffic = self._process_state, self._process_state.traffic
        if not route.is_stream:
            async with (
                self._turnstile.turn() if route.does or route.plans else contextlib.nullcontext(),
                process_state.turns if visitor.is_remote else contextlib.nullcontext(),
            ):
                yield
            return
        if visitor.is_remote and traffic.open_streams >= process_state.capacity.streams:
            raise TooManyRequestsError("The server has as many streams open as its memory allows.")
        traffic.open_streams += 1
        try:
            with (
                self._while_allowed(route, claim, visitor) if visitor.is_remote else contextlib.nullcontext()
            ):
                yield
        finally:
            traffic.open_streams -= 1

    @contextlib.contextmanager
    def _while_allowed(self, route: Route, claim: Claim, visitor: Visitor) -> Iterator[None]:
        """A shell or a followed log is cut once its token is revoked or expires, or a workspace is closed."""
        serving = asyncio.current_task()

        async def watch() -> None:
            while True:
                expires_in = visitor.token.expires_at - time.time() if visitor.token else None
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), expires_in and max(expires_in, 1))
                changed.clear()
                with contextlib.suppress(DatabaseUnavailableError):
                    if not await self._database.view(is_still_allowed) and serving:
                        serving.cancel()

        def is_still_allowed(tx: Any) -> bool:
            try:
                now = identifying.visitor_for(tx, claim)
            except AnyskyError:
                return False
            return now.rank >= visitor.rank and set(now.workspaces) >= set(visitor.workspaces)

        with self._database.following(users.ACCESS) as changed:
            watching = asyncio.create_task(watch())
            try:
                yield
            finally:
                watching.cancel()


async def declare_workspaces(services: Services) -> None:
    """Those of the config file are stored too, since reconcilers go by the database."""
    process_state = services.process_state
    declared = process_state.settings.last_good().get("workspaces", {})
    if declared != process_state.declared_workspaces:
        await services.world.database.run(lambda tx: declare(tx, declared))
        process_state.declared_workspaces = declared


def _check_version(request: web.Request) -> None:
    """A client says which versions it can speak, as `OLDEST-NEWEST`. One that says nothing takes this one."""
    oldest, _, newest = request.headers.get(protocol.API_HEADER, "").partition("-")
    if not all(each.isascii() and each.isdecimal() and len(each) < 6 for each in (oldest, newest)):
        return
    if int(newest) < protocol.OLDEST_API_VERSION:
        hint = f"Upgrade the client: pip install 'anysky=={__version__}'"
        raise APIVersionMismatchError(f"This client is too old for the server, which is {__version__}.", hint)
    if int(oldest) > protocol.API_VERSION:
        hint = f"Upgrade the server, or use its version here: pip install 'anysky=={__version__}'"
        raise APIVersionMismatchError(
            f"The server, which is {__version__}, is too old for this client.", hint
        )


def _target_of(request: web.Request, body: object) -> str:
    named = (getattr(body, field, None) for field in ("name", "user", "job_ids", "pool"))
    parts = [
        *request.match_info.values(),
        *filter(None, (*named, getattr(getattr(body, "volume", None), "name", ""))),
    ]
    return " ".join(map(str, parts)).encode(errors="replace").decode()[:300]
