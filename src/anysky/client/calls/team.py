"""Users, tokens, workspaces, secrets and the audit log."""

from typing import TypeVar

import msgspec

from anysky.api import team
from anysky.client.transport import endpoint
from anysky.client.transport.connection import get, path, post, send
from anysky.errors import NotFoundError

T = TypeVar("T")


def identity() -> team.Identity:
    return get(path("auth", "identity"), team.Identity)


def users() -> list[team.UserInfo]:
    return get(path("users"), list[team.UserInfo])


def add_user(user: team.NewUser) -> team.UserInfo:
    return post(path("users"), user, team.UserInfo)


def change_user(name: str, change: team.UserChange) -> team.UserInfo:
    return _send("PATCH", path("users", name), change, team.UserInfo)


def change_password(old: str, new: str) -> None:
    _send("PUT", path("auth", "password"), team.PasswordChange(old, new), type(None))


def tokens() -> list[team.TokenInfo]:
    return get(path("tokens"), list[team.TokenInfo])


def create_token(wanted: team.NewToken) -> team.IssuedToken:
    return post(path("tokens"), wanted, team.IssuedToken)


def first_token() -> team.IssuedToken | None:
    return post(path("tokens", "first"), None, team.IssuedToken | None)  # type: ignore[arg-type]


def revoke_token(token_id: str) -> None:
    send("DELETE", path("tokens", token_id), None, type(None))


def workspaces() -> list[team.WorkspaceInfo]:
    """Whichever one is chosen, since that may be gone."""
    with endpoint.talking_to(endpoint.remote()):
        return get(path("workspaces"), list[team.WorkspaceInfo])


def workspace(name: str | None = None) -> team.WorkspaceInfo:
    known = {each.name: each for each in workspaces()}
    if (name := name or identity().workspace) not in known:
        raise NotFoundError(
            f"There is no workspace {name} that you may enter.", f"Yours are: {', '.join(known)}."
        )
    return known[name]


def use_workspace(name: str | None) -> None:
    endpoint.store(msgspec.structs.replace(endpoint.stored(), workspace=name and workspace(name).name))


def create_workspace(name: str, change: team.WorkspaceChange) -> team.WorkspaceInfo:
    return post(path("workspaces", name), change, team.WorkspaceInfo)


def change_workspace(name: str, change: team.WorkspaceChange) -> team.WorkspaceInfo:
    return _send("PATCH", path("workspaces", name), change, team.WorkspaceInfo)


def change_credentials(name: str, change: team.CredentialsChange) -> team.WorkspaceInfo:
    return _send("PATCH", path("workspaces", name, "credentials"), change, team.WorkspaceInfo)


def delete_workspace(name: str) -> None:
    send("DELETE", path("workspaces", name), None, type(None))
    if endpoint.stored().workspace == name:
        use_workspace(None)


def secrets() -> list[team.SecretInfo]:
    return get(path("secrets"), list[team.SecretInfo])


def set_secret(name: str, value: str, is_shared: bool) -> team.SecretInfo:
    return _send("PUT", path("secrets", name), team.SecretValue(value, is_shared), team.SecretInfo)


def delete_secret(name: str, is_shared: bool) -> None:
    send("DELETE", path("secrets", name, shared=is_shared), None, type(None))


def audit(user: str | None, since: float | None, limit: int) -> list[team.AuditEntry]:
    return get(path("audit", user=user, since=since, limit=limit), list[team.AuditEntry])


def _send(method: str, route: str, body: object, reply: type[T]) -> T:
    return send(method, route, msgspec.json.encode(body), reply)
