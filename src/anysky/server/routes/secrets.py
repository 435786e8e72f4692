"""The secret store. No route gives a value back."""

import re

from anysky.api.team import SecretInfo, SecretValue
from anysky.errors import InvalidInputError, NotFoundError
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.spec.support import MAX_VARIABLE_BYTES
from anysky.state.database import Transaction
from anysky.state.team import secrets
from anysky.state.team.secrets import Secret

routes = Routes()
_MOST_BYTES = MAX_VARIABLE_BYTES - 1000
_MOST_FOR_A_USER = 1000


@routes("GET", "/secrets", Need.USER)
async def list_secrets(services: Services) -> list[SecretInfo]:
    """The caller's own in this workspace, and those that it shares."""
    visitor = services.visitor
    found = await services.world.database.view(
        lambda tx: secrets.readable_by(tx, visitor.workspace.name, visitor.name)
    )
    return list(map(_info, found))


@routes("PUT", "/secrets/{name}", Need.USER, does="secrets.set")
async def set_secret(services: Services, name: str, body: SecretValue) -> SecretInfo:
    """Only an administrator shares one. Tasks that were submitted before keep the old value."""
    visitor, reader = services.visitor, _reader(services, body.is_shared)
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_.-]{0,199}", name):
        hint = "Use letters, digits and _, as for a variable."
        raise InvalidInputError(f"{name[:80]!r} cannot be a secret's name.", hint)
    if len(body.value.encode()) > _MOST_BYTES or "\0" in body.value:
        raise InvalidInputError(
            f"A secret is text of at most {_MOST_BYTES:,} bytes.", "Encode a file in base64."
        )

    def store(tx: Transaction) -> SecretInfo:
        where = visitor.workspace.name
        if sum(each.name != name for each in secrets.readable_by(tx, where, reader)) >= _MOST_FOR_A_USER:
            raise InvalidInputError(f"You have {_MOST_FOR_A_USER:,} secrets here.", "Delete some first.")
        sealed = services.world.vault.seal(body.value)
        secret = Secret(
            workspace=where,
            reader=reader,
            name=name,
            sealed_value=sealed,
            set_by=visitor.name,
            updated_at=tx.now,
        )
        secrets.put(tx, secret)
        return _info(secret)

    return await services.world.database.run(store)


@routes("DELETE", "/secrets/{name}", Need.USER, does="secrets.delete")
async def delete_secret(services: Services, name: str, shared: bool = False) -> None:
    """The caller's own, or with `shared` the workspace's."""
    reader = _reader(services, shared)

    def delete(tx: Transaction) -> None:
        found = secrets.readable_by(tx, services.visitor.workspace.name, reader)
        if (
            secret := next((each for each in found if (each.name, each.reader) == (name, reader)), None)
        ) is None:
            kind = "shared secret" if shared else "secret of your own named"
            raise NotFoundError(f"There is no {kind} {name}.", "`anysky secrets ls` lists them.")
        secrets.remove(tx, secret)

    await services.world.database.run(delete)


def _reader(services: Services, is_shared: bool) -> str:
    if is_shared:
        services.visitor.require(Need.ADMIN)
    return secrets.EVERYONE if is_shared else services.visitor.name


def _info(secret: Secret) -> SecretInfo:
    return SecretInfo(
        name=secret.name,
        workspace=secret.workspace,
        is_shared=secret.reader == secrets.EVERYONE,
        user_name=secret.set_by,
        updated_at=secret.updated_at,
    )
