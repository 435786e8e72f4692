"""How a browser is signed in to the dashboard.

Its cookie lets it look, and is good for nothing outside the dashboard. Browsers send a cookie to every port
of a host, so a change also needs a key, which the page's script keeps where only our port can read it.
"""

import ipaddress
import secrets
import time

from aiohttp import web
from yarl import URL

from anysky.api import protocol
from anysky.api.team import IssuedToken
from anysky.errors import NotAuthenticatedError, PermissionDeniedError
from anysky.server.access import identifying, sealed_state
from anysky.server.access.identifying import Claim
from anysky.server.access.sealed_state import SealedState
from anysky.server.access.tokens import digest_of
from anysky.server.assembly import Services

KEY_HEADER = "Anysky-Key"
_TICKET_SECONDS = 600
_OPERATOR_SECONDS = 30 * 86400
_AGAIN = "Run `anysky dashboard`."


class Session(SealedState):
    """It ends with the token whose digest it has. Or it is the operator's, and ends with the server."""

    id: str
    digest: str | None = None
    operator: str | None = None
    server_id: str | None = None
    owns_token: bool = False  # the token was made for it


class _Ticket(SealedState):
    session: Session


class _Key(SealedState):
    session_id: str


def root(services: Services) -> str:
    """The dashboard's path, as browsers reach it."""
    public_url = services.process_state.settings.last_good().get("api_server.public_url", "")
    return URL(public_url).raw_path.rstrip("/") + protocol.DASHBOARD


def ticket_for(services: Services) -> str | None:
    """Signs a browser in as the caller, once. None if a proxy does that."""
    visitor, now, new_id = services.visitor, time.time(), secrets.token_urlsafe(16)
    if not visitor.is_remote:
        session = Session(now + _OPERATOR_SECONDS, new_id, None, visitor.name, services.world.server_id)
    elif visitor.token is not None:
        session = Session(visitor.token.expires_at, new_id, visitor.token.digest)
    else:
        return None
    return sealed_state.sealed(services.world.vault, _Ticket(now + _TICKET_SECONDS, session))


def session_with(issued: IssuedToken) -> Session:
    return Session(issued.expires_at, issued.id, digest_of(issued.token), owns_token=True)


def redeem(services: Services, text: str) -> Session:
    ticket, used = (
        sealed_state.unsealed(services.world.vault, text, _Ticket),
        services.process_state.used_tickets,
    )
    for key in [key for key, until in used.items() if until < time.time()]:
        del used[key]
    if ticket is None or ticket.session.id in used:
        raise NotAuthenticatedError("This link has been used, or has expired.", _AGAIN)
    used[ticket.session.id] = ticket.until
    return ticket.session


def admit(services: Services, request: web.Request, session: Session, page: str = "") -> web.Response:
    key = sealed_state.sealed(services.world.vault, _Key(session.until, session.id))
    response = web.Response(status=303, headers={"Location": f"{root(services)}/{page}#key={key}"})
    public_url = services.process_state.settings.last_good().get("api_server.public_url", "")
    response.set_cookie(
        _cookie_name(request),
        sealed_state.sealed(services.world.vault, session),
        max_age=int(session.until - time.time()),
        path=root(services),
        secure=request.secure or (public_url.startswith("https:") and session.operator is None),
        httponly=True,
        samesite="Lax",
    )
    return response


def dismiss(services: Services, request: web.Request, response: web.StreamResponse) -> None:
    response.del_cookie(_cookie_name(request), path=root(services))


def session_of(services: Services, request: web.Request) -> Session | None:
    session = sealed_state.unsealed(
        services.world.vault, request.cookies.get(_cookie_name(request), ""), Session
    )
    return session if session and session.server_id in (None, services.world.server_id) else None


def claim_of(services: Services, request: web.Request) -> Claim:
    process_state, config = services.process_state, services.process_state.settings.last_good()
    place = request.query.get("workspace") or None, identifying.address_of(request, config)
    is_change, given_key = request.method != "GET", request.headers.get(KEY_HEADER)
    if is_change and given_key is None:  # no other site can add a header
        raise PermissionDeniedError("A change must come from the dashboard's own pages.")
    if process_state.is_team and (name := identifying.vouched_for(request, config)):
        return Claim(None, None, name, *place)
    if (session := session_of(services, request)) is None:
        raise NotAuthenticatedError("You are not signed in.", _AGAIN)
    key = sealed_state.unsealed(services.world.vault, given_key or "", _Key) if is_change else None
    if is_change and (key is None or key.session_id != session.id):
        raise NotAuthenticatedError("This browser has to sign in again before it changes anything.", _AGAIN)
    return Claim(session.operator, session.digest, None, *place)


def check_origin(services: Services, request: web.Request) -> None:
    """Refuses a name that someone else's DNS has pointed here, and any change that another site sends."""
    config, host = services.process_state.settings.last_good(), _host_in(f"//{request.host}")
    public = URL(config.get("api_server.public_url", ""))
    # There a foreign name gains nothing, since only the cookie signs in, and it is bound to the true name.
    takes_any_name = services.process_state.is_team and not (public.host or config.get("auth.proxy_header"))
    if not (takes_any_name or _is_address(host) or host in ("localhost", public.host)):
        hint = "If that is its true name, put its URL in `api_server.public_url`."
        raise PermissionDeniedError(f"This server does not answer to the name {host[:100]}.", hint)
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    is_foreign = (
        site not in ("same-origin", "none")
        if site
        else origin and _host_in(origin) not in (host, public.host)
    )
    if request.method != "GET" and is_foreign:
        raise PermissionDeniedError("A change must come from the dashboard's own pages.")


def _host_in(url: str) -> str:
    try:
        return URL(url).host or ""
    except ValueError:
        return ""


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def _cookie_name(request: web.Request) -> str:
    """By port, so that two servers on one computer do not sign each other's browsers out."""
    port = request.host.rpartition(":")[2]
    return f"anysky_{port}" if port.isascii() and port.isdecimal() else "anysky"
