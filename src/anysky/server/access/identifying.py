"""From a request to its visitor: by the socket that it came over, its token, or a trusted proxy's word."""

import hmac
import ipaddress
import socket
from typing import NamedTuple
from urllib.parse import unquote

from aiohttp import web

from anysky.api import protocol
from anysky.api.team import DEFAULT_WORKSPACE
from anysky.errors import InvalidInputError, NotAuthenticatedError, NotFoundError, PermissionDeniedError
from anysky.server.access.tokens import digest_of
from anysky.server.access.visitors import Visitor
from anysky.spec.config import Config
from anysky.spec.problems import did_you_mean
from anysky.spec.workspaces import user_name
from anysky.state.database import Transaction
from anysky.state.team import users, workspaces
from anysky.state.team.users import Token, User

_SIGN_IN = "Run `anysky api login`."


class Claim(NamedTuple):
    """What a request says of its sender. At most one of the first three is set."""

    operator: str | None
    digest: str | None
    vouched_for: str | None
    workspace: str | None
    address: str


def claim_of(request: web.Request, own_token: str, config: Config, is_team: bool) -> Claim:
    headers, address = request.headers, address_of(request, config)
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    token = token.strip() if scheme.lower() == "bearer" else ""
    workspace = unquote(headers.get(protocol.WORKSPACE_HEADER, "")) or None
    if _is_over_own_socket(request) or hmac.compare_digest(digest_of(token), digest_of(own_token)):
        return Claim(unquote(headers.get(protocol.USER_HEADER, "")) or "user", None, None, workspace, address)
    if not is_team:
        raise NotAuthenticatedError("This call needs the server's token.")
    if token:
        return Claim(None, digest_of(token), None, workspace, address)
    if (name := vouched_for(request, config)) is None:
        raise NotAuthenticatedError("This server answers only those who have signed in.", _SIGN_IN)
    # A browser sends the proxy's cookie for any site that asks it to. None can add a header of ours.
    if protocol.API_HEADER not in headers:
        raise PermissionDeniedError(
            f"A call that is signed in by the proxy needs the header {protocol.API_HEADER}."
        )
    return Claim(None, None, name, workspace, address)


def vouched_for(request: web.Request, config: Config) -> str | None:
    """The user whom a trusted proxy has signed in."""
    given = request.headers.getall(config.get("auth.proxy_header", ""), [])
    return given[0] if len(given) == 1 and given[0] and _is_trusted(request.remote, config) else None


def address_of(request: web.Request, config: Config) -> str:
    """The last one that no trusted proxy has."""
    hops = [hop.strip() for line in request.headers.getall("X-Forwarded-For", []) for hop in line.split(",")]
    address = request.remote or "local"
    while hops and _is_trusted(address, config):
        address = hops.pop()
    return address.encode(errors="replace").decode()[:64]


def visitor_for(tx: Transaction, claim: Claim) -> Visitor:
    known, token = workspaces.every(tx), None
    if claim.operator is not None:
        user = User(name=claim.operator, role="admin", created_at=0)
    elif claim.digest is not None:
        token = _valid_token(tx, claim.digest)
        user = _active(users.find(tx, token.user_name), token.user_name)
    else:
        user = _active(users.find(tx, (claim.vouched_for or "").lower()), claim.vouched_for or "")
    open_to = [name for name, each in known.items() if user.role == "admin" or each.admits(user.name)]
    if not open_to:
        raise PermissionDeniedError(
            f"{user.name} is in no workspace.", "Ask an administrator to add you to one."
        )
    wanted = claim.workspace or (DEFAULT_WORKSPACE if DEFAULT_WORKSPACE in open_to else open_to[0])
    if wanted not in open_to:
        hint = did_you_mean(wanted, open_to) or f"Yours are: {', '.join(open_to)}."
        raise NotFoundError(f"There is no workspace {wanted[:80]} that you may enter.", hint)
    return Visitor(
        user.name, user.role, claim.operator is None, known[wanted], tuple(open_to), claim.address, token
    )


def welcome(tx: Transaction, typed: str, config: Config) -> User:
    """Someone whom the proxy or the OpenID provider has named. A stranger gets `rbac.default_role`."""
    try:
        name = user_name(typed)
    except InvalidInputError as error:
        raise PermissionDeniedError(error.message) from None
    user, domains = users.find(tx, name), [each.lower() for each in config.get("auth.allowed_domains", [])]
    is_invited = not domains or ("@" in name and name.rpartition("@")[2] in domains)
    if user is None and is_invited and (role := config.get("rbac.default_role")):
        users.add(tx, user := User(name=name, role=role, created_at=tx.now))
    if user is not None and user.is_service_account:
        raise PermissionDeniedError(f"{name} is a service account, which signs in only with a token.")
    return _active(user, name)


def _valid_token(tx: Transaction, digest: str) -> Token:
    token = users.token_with(tx, digest)
    if token is None or token.expires_at <= tx.now:
        raise NotAuthenticatedError("The token is unknown, revoked or expired.", _SIGN_IN)
    return token


def _active(user: User | None, name: str) -> User:
    if user is None or user.is_disabled:
        why = "is disabled" if user else "has no account"
        raise PermissionDeniedError(f"{name} {why} on this server.", "Ask an administrator.")
    return user


def _is_over_own_socket(request: web.Request) -> bool:
    """Only its own user can open the Unix socket. Anyone on this computer can reach loopback."""
    connection = request.transport.get_extra_info("socket") if request.transport else None
    return connection is not None and connection.family == getattr(socket, "AF_UNIX", None)


def _is_trusted(address: str | None, config: Config) -> bool:
    try:
        peer = ipaddress.ip_address(address or "")
    except ValueError:
        return False
    peer = getattr(peer, "ipv4_mapped", None) or peer
    return any(
        peer in ipaddress.ip_network(each, strict=False) for each in config.get("auth.trusted_proxies", [])
    )
