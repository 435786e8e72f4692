"""Workspaces: their settings, and the credentials that they were given."""

from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from anysky.api.team import DEFAULT_WORKSPACE
from anysky.state import usage
from anysky.state.database import Transaction
from anysky.state.tables import workspaces
from anysky.state.team.users import ACCESS

_BY_NAME = sa.select(workspaces).where(workspaces.c.name == sa.bindparam("name"))
_ALL = sa.select(workspaces).order_by(workspaces.c.name)


class Workspace(Struct, frozen=True, kw_only=True):
    name: str
    settings: dict[str, Any] = {}  # as an entry of the config's `workspaces`
    is_declared: bool = False  # they come from there
    sealed_credentials: bytes | None = None

    def admits(self, user: str) -> bool:
        return not self.settings.get("private") or user in (self.settings.get("allowed_users") or ())


def find(tx: Transaction, name: str) -> Workspace | None:
    """The default one is always there."""
    stored = tx.row(Workspace, _BY_NAME, name=name)
    return stored or (Workspace(name=name) if name == DEFAULT_WORKSPACE else None)


def every(tx: Transaction) -> dict[str, Workspace]:
    stored = {each.name: each for each in tx.rows(Workspace, _ALL)}
    return {DEFAULT_WORKSPACE: Workspace(name=DEFAULT_WORKSPACE)} | stored


def put(tx: Transaction, workspace: Workspace) -> None:
    tx.replace(workspaces, workspace)
    tx.touched.update((ACCESS, usage.CHANGES))


def remove(tx: Transaction, name: str) -> None:
    tx.connection.execute(workspaces.delete().where(workspaces.c.name == name))
    tx.touched.add(ACCESS)
