"""The secrets that tasks name in `managed_secrets`."""

import sqlalchemy as sa
from msgspec import Struct

from anysky.state.database import Transaction
from anysky.state.tables import secrets

EVERYONE = ""  # the reader of a secret that a whole workspace shares


class Secret(Struct, frozen=True, kw_only=True):
    workspace: str
    reader: str
    name: str
    sealed_value: bytes
    set_by: str
    updated_at: float


def readable_by(tx: Transaction, workspace: str, user: str) -> list[Secret]:
    """By name, and of two with one name the shared one first."""
    query = sa.select(secrets).where(secrets.c.workspace == workspace, secrets.c.reader.in_((user, EVERYONE)))
    return tx.rows(Secret, query.order_by(secrets.c.name, secrets.c.reader))


def put(tx: Transaction, secret: Secret) -> None:
    tx.replace(secrets, secret)


def remove(tx: Transaction, secret: Secret) -> None:
    same = (column == getattr(secret, column.name) for column in secrets.primary_key)
    tx.connection.execute(secrets.delete().where(*same))


def remove_all(tx: Transaction, workspace: str) -> None:
    tx.connection.execute(secrets.delete().where(secrets.c.workspace == workspace))
