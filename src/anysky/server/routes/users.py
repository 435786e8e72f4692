"""Users, their tokens, and the audit log."""

from typing import Annotated

import msgspec

from anysky.api.team import AuditEntry, IssuedToken, NewToken, NewUser, TokenInfo, UserChange, UserInfo
from anysky.errors import InvalidInputError, NotFoundError
from anysky.server.access import tokens
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.spec.problems import did_you_mean
from anysky.spec.workspaces import user_name
from anysky.state.database import Transaction
from anysky.state.team import audit, users
from anysky.state.team.users import User

routes = Routes()
Limit = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Moment = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


@routes("GET", "/users", Need.ADMIN)
async def list_users(services: Services) -> list[UserInfo]:
    """By name, with the service accounts."""
    return list(map(_info, await services.world.database.view(users.every)))


@routes("POST", "/users", Need.ADMIN, does="users.add")
async def add_user(services: Services, body: NewUser) -> UserInfo:
    """One with no password signs in with a token, the OpenID provider or the proxy."""
    name = user_name(body.name)
    hashed = None if body.password is None else await services.process_state.passwords.hash(body.password)

    def add(tx: Transaction) -> User:
        if users.find(tx, name) is not None:
            raise InvalidInputError(
                f"There is a user {name} already.", f"Change them with `anysky users set {name}`."
            )
        kind = {"role": body.role, "is_service_account": body.is_service_account}
        user = _checked(
            msgspec.convert({"name": name, "password_hash": hashed, "created_at": tx.now, **kind}, User)
        )
        users.add(tx, user)
        return user

    return _info(await services.world.database.run(add))


@routes("PATCH", "/users/{name}", Need.ADMIN, does="users.change")
async def change_user(services: Services, name: str, body: UserChange) -> UserInfo:
    """Disabling a user, or giving them a new password, revokes their tokens. What they launched runs on."""
    changes: dict[str, object] = {"role": body.role, "is_disabled": body.is_disabled}
    if body.password is not None:
        changes["password_hash"] = await services.process_state.passwords.hash(body.password)

    def change(tx: Transaction) -> User:
        before, given = (
            _existing(tx, name),
            {key: value for key, value in changes.items() if value is not None},
        )
        user = _checked(users.change(tx, before, **given)) if given else before
        if _is_admin(before) and not any(map(_is_admin, users.every(tx))):
            raise InvalidInputError(f"{user.name} is the last administrator.", "Make another first.")
        if body.is_disabled or body.password is not None:
            users.revoke(tx, [each.id for each in users.tokens_of(tx, user.name)])
        return user

    return _info(await services.world.database.run(change))


@routes("GET", "/tokens", Need.VIEWER)
async def list_tokens(services: Services) -> list[TokenInfo]:
    """The caller's own. An administrator sees everyone's."""
    visitor = services.visitor
    whose = None if visitor.role == "admin" else visitor.name
    found = await services.world.database.view(lambda tx: users.tokens_of(tx, whose))
    return [msgspec.convert(each, TokenInfo, from_attributes=True) for each in found]


@routes("POST", "/tokens", Need.VIEWER, does="tokens.create")
async def create_token(services: Services, body: NewToken) -> IssuedToken:
    """Only an administrator makes one for someone else, or for a service account."""
    visitor = services.visitor

    def create(tx: Transaction) -> IssuedToken:
        name = visitor.name if body.user is None else body.user.lower()
        if name != visitor.name:
            visitor.require(Need.ADMIN)
        if (user := _existing(tx, name)).is_service_account:
            visitor.require(Need.ADMIN)  # or its token could be made to last for ever
        if user.is_disabled:
            raise InvalidInputError(f"{name} is disabled.", f"First run `anysky users set {name} --enable`.")
        return tokens.issue(tx, name, body.purpose, body.days, by=visitor.name)

    return await services.world.database.run(create)


@routes("DELETE", "/tokens/{token_id}", Need.VIEWER, does="tokens.revoke")
async def revoke_token(services: Services, token_id: str) -> None:
    """At once, on every server. Shells and logs that were opened with it are cut."""
    whose = None if services.visitor.role == "admin" else services.visitor.name

    def revoke(tx: Transaction) -> None:
        if all(each.id != token_id for each in users.tokens_of(tx, whose)):
            raise NotFoundError(f"There is no token {token_id[:20]}.", "`anysky tokens ls` lists their ids.")
        users.revoke(tx, [token_id])

    await services.world.database.run(revoke)


@routes("POST", "/tokens/first", Need.OPERATOR)
async def first_token(services: Services) -> IssuedToken | None:
    """Makes the first administrator. Null on a server that has users."""
    return await services.world.database.run(tokens.first_token)


@routes("GET", "/audit", Need.ADMIN)
async def audit_log(
    services: Services, user: str | None = None, since: Moment = 0, limit: Limit = 100
) -> list[AuditEntry]:
    """The latest entries, oldest first. A limit of 0 is none."""
    return await services.world.database.view(lambda tx: audit.latest(tx, user, since, limit or None))


def _existing(tx: Transaction, name: str) -> User:
    if (user := users.find(tx, name.lower())) is None:
        hint = did_you_mean(name, [each.name for each in users.every(tx)]) or "`anysky users add` makes one."
        raise NotFoundError(f"There is no user {name}.", hint)
    return user


def _checked(user: User) -> User:
    if user.is_service_account and user.password_hash:
        raise InvalidInputError("A service account has no password.", "Give it a token.")
    return user


def _is_admin(user: User) -> bool:
    return user.role == "admin" and not user.is_disabled


def _info(user: User) -> UserInfo:
    return UserInfo(
        name=user.name,
        role=user.role,
        is_service_account=user.is_service_account,
        has_password=user.password_hash is not None,
        is_disabled=user.is_disabled,
        created_at=user.created_at,
    )
