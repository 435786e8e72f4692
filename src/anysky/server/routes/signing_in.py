"""Signing in and out. What a sign-in needs between its steps travels sealed, so any server can take each."""

import html
import os
import secrets
import time
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web
from yarl import URL

from anysky.api.protocol import PREFIX
from anysky.api.team import (
    AuditEntry,
    CodeLogin,
    Identity,
    IssuedToken,
    LoginMethods,
    PasswordChange,
    PasswordLogin,
)
from anysky.errors import AnyskyError, NotAuthenticatedError, NotSupportedError, PermissionDeniedError
from anysky.server.access import browsers, identifying, sealed_state, tokens
from anysky.server.access.oidc import OpenId, challenge_of
from anysky.server.access.sealed_state import SealedState
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.state.database import Transaction
from anysky.state.team import audit, users
from anysky.state.team.users import User

routes = Routes()
Port = Annotated[int, msgspec.Meta(ge=1024, le=65535)]
Challenge = Annotated[str, msgspec.Meta(pattern="^[A-Za-z0-9_-]{43}$")]

_SESSION_DAYS = 30
_STEP_SECONDS = 600
_FAILURES_PER_SECOND = 1 / 30
_FAILURES_OF_A_USER, _FAILURES_OF_AN_ADDRESS = 10, 100
_COOKIE = "anysky_sign_in"


class _Departure(SealedState):
    """To the OpenID provider, as its `state`."""

    challenge: str | None  # None for the dashboard
    port: int | None
    nonce: str
    verifier: str


class _Grant(SealedState):
    """Back to the command, which alone has the verifier that makes a token of it."""

    challenge: str
    user: str


Step = TypeVar("Step", _Departure, _Grant)


@routes("GET", "/auth/methods", Need.ANYONE)
async def login_methods(services: Services) -> LoginMethods:
    """Whether there is a sign-in in the browser. Passwords and tokens are always taken."""
    config = services.process_state.settings.last_good()
    return LoginMethods(browser=bool(config.get("auth.oidc") or config.get("auth.proxy_header")))


@routes("POST", "/auth/password", Need.ANYONE)
async def log_in_with_password(services: Services, request: web.Request, body: PasswordLogin) -> IssuedToken:
    """A token for the session."""
    address = identifying.address_of(request, services.process_state.settings.last_good())
    user = await _user_with(services, body.user.strip().lower(), body.password, address)
    return await services.world.database.run(
        lambda tx: _session(services, tx, user.name, "password", address)
    )


@routes("GET", "/auth/browser", Need.ANYONE)
async def log_in_with_browser(
    services: Services, request: web.Request, challenge: Challenge | None = None, port: Port | None = None
) -> web.Response:
    """Ends with a code for /auth/code: sent to `port` on the browser's loopback, or else shown.

    With no `challenge` it ends in the dashboard.
    """
    config, until = services.process_state.settings.last_good(), time.time() + _STEP_SECONDS
    if (name := identifying.vouched_for(request, config)) and challenge is None:
        return web.Response(status=302, headers={"Location": f"{browsers.root(services)}/"})
    if name:
        return await _granted(services, request, name, challenge, port)
    step = _Departure(until, challenge, port, secrets.token_urlsafe(16), secrets.token_urlsafe(48))
    target = await _open_id(services).authorization_url(
        sealed_state.sealed(services.world.vault, step), step.nonce, step.verifier
    )
    response = web.Response(status=302, headers={"Location": str(target)})
    response.set_cookie(_COOKIE, step.nonce, max_age=_STEP_SECONDS, httponly=True, samesite="Lax")
    return response


@routes("GET", "/auth/callback", Need.ANYONE)
async def provider_callback(
    services: Services, request: web.Request, state: str, code: str = "", error: str = ""
) -> web.Response:
    """Where the OpenID provider sends the browser back to."""
    try:
        step = _unsealed(services, state, _Departure)
        if request.cookies.get(_COOKIE) != step.nonce:
            raise PermissionDeniedError("This sign-in was begun in another browser, or at another address.")
        if not code:
            raise PermissionDeniedError(f"The OpenID provider refuses: {error[:100]}.")
        name = await _open_id(services).user_behind(code, step.nonce, step.verifier)
        return await _granted(services, request, name, step.challenge, step.port)
    except AnyskyError as refusal:
        return _page("You are not signed in", refusal.one_line, status=403)


@routes("POST", "/auth/code", Need.ANYONE)
async def log_in_with_code(services: Services, request: web.Request, body: CodeLogin) -> IssuedToken:
    """A token for the session."""
    config, grant = services.process_state.settings.last_good(), _unsealed(services, body.code, _Grant)
    if grant.challenge != challenge_of(body.verifier):
        raise NotAuthenticatedError("The code is from another sign-in.", "Run `anysky api login` again.")

    def sign_in(tx: Transaction) -> IssuedToken:
        user = identifying.welcome(tx, grant.user, config)
        return _session(services, tx, user.name, "browser", identifying.address_of(request, config))

    return await services.world.database.run(sign_in)


@routes("GET", "/auth/identity", Need.VIEWER)
async def identity(services: Services) -> Identity:
    """Who the server takes the caller for."""
    visitor = services.visitor
    return Identity(
        user_name=visitor.name,
        role=visitor.role,
        workspace=visitor.workspace.name,
        workspaces=list(visitor.workspaces),
    )


@routes("POST", "/auth/logout", Need.VIEWER, does="logout")
async def log_out(services: Services) -> None:
    """Revokes the caller's token if a sign-in made it. Any other may be in use elsewhere."""
    if (token := services.visitor.token) and token.purpose.startswith("sign-in"):
        await services.world.database.run(lambda tx: users.revoke(tx, [token.id]))


@routes("PUT", "/auth/password", Need.VIEWER, does="users.password")
async def change_password(services: Services, body: PasswordChange) -> None:
    """The caller's own. Their other tokens are revoked."""
    visitor = services.visitor
    user = await _user_with(services, visitor.name, body.old, visitor.address)
    hashed = await services.process_state.passwords.hash(body.new)

    def store(tx: Transaction) -> None:
        users.change(tx, user, password_hash=hashed)
        own = visitor.token and visitor.token.id
        users.revoke(tx, [each.id for each in users.tokens_of(tx, user.name) if each.id != own])

    await services.world.database.run(store)


async def _user_with(services: Services, name: str, password: str, address: str) -> User:
    process_state, database = services.process_state, services.world.database
    counted = {f"from {address}": _FAILURES_OF_AN_ADDRESS, f"as {name}": _FAILURES_OF_A_USER}
    for key, burst in counted.items():
        process_state.sign_ins.take(key, _FAILURES_PER_SECOND, burst)
    user = await database.view(lambda tx: users.find(tx, name))
    is_right = await process_state.passwords.match(password, user.password_hash if user else None)
    if user is None or user.is_disabled or not is_right:
        who = user.name if user else "?"  # an unknown name may be a password in the wrong field
        await database.apart(lambda tx: _record(tx, who, "password", NotAuthenticatedError.code, address))
        raise NotAuthenticatedError("The name or the password is wrong.")
    for key in counted:
        process_state.sign_ins.give_back(key, _FAILURES_PER_SECOND)
    return user


def _session(services: Services, tx: Transaction, user: str, method: str, address: str) -> IssuedToken:
    _record(tx, user, method, audit.ACCEPTED, address)
    days = services.process_state.settings.last_good().get("auth.session_days", _SESSION_DAYS)
    return tokens.issue(tx, user, f"sign-in by {method}", days, by=user)


def _record(tx: Transaction, user: str, method: str, outcome: str, address: str) -> None:
    facts = {"action": "login", "target": method, "outcome": outcome, "address": address}
    audit.record(tx, AuditEntry(time=tx.now, user_name=user, workspace="", **facts))


async def _granted(
    services: Services, request: web.Request, name: str, challenge: str | None, port: int | None
) -> web.Response:
    config = services.process_state.settings.last_good()
    user = await services.world.database.run(lambda tx: identifying.welcome(tx, name, config))
    if challenge is None:
        address = identifying.address_of(request, config)
        issued = await services.world.database.run(
            lambda tx: _session(services, tx, user.name, "browser", address)
        )
        return browsers.admit(services, request, browsers.session_with(issued))
    code = sealed_state.sealed(
        services.world.vault, _Grant(time.time() + _STEP_SECONDS, challenge, user.name)
    )
    if port is not None:
        return web.Response(
            status=302, headers={"Location": str(URL(f"http://127.0.0.1:{port}/") % {"code": code})}
        )
    advice = "Paste this code into `anysky api login`. Give it to nobody else: it signs in as you."
    return _page(f"Signing in as {user.name}", advice, code)


def _open_id(services: Services) -> OpenId:
    config = services.process_state.settings.last_good()
    if not (settings := config.get("auth.oidc")):
        raise NotSupportedError("This server has no sign-in in the browser.", "Use a password or a token.")
    base = config.get("api_server.public_url", services.process_state.url).rstrip("/")
    secret = os.environ.get("ANYSKY_OIDC_CLIENT_SECRET") or settings.get("client_secret")
    return OpenId(settings, secret, f"{base}{PREFIX}/auth/callback")


def _unsealed(services: Services, text: str, kind: type[Step]) -> Step:
    if (step := sealed_state.unsealed(services.world.vault, text, kind)) is None:
        raise NotAuthenticatedError("This sign-in is not valid, or has expired.", "Begin it again.")
    return step


def _page(title: str, text: str, code: str = "", status: int = 200) -> web.Response:
    body = f"<h1>{html.escape(title)}</h1><p>{html.escape(text)}</p>"
    body += f'<textarea readonly rows="6" cols="60" aria-label="Code">{code}</textarea>' if code else ""
    page = f'<!doctype html><html lang="en"><title>anysky</title>{body}</html>'
    return web.Response(text=page, content_type="text/html", status=status)
