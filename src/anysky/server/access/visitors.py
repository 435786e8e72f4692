"""Who is calling, and what each route asks of them."""

from dataclasses import dataclass
from enum import IntEnum

from anysky.api.team import Role
from anysky.errors import PermissionDeniedError
from anysky.state.scope import Scope
from anysky.state.team.users import Token
from anysky.state.team.workspaces import Workspace


class Need(IntEnum):
    """The least that a route's caller must be. Every route names one."""

    ANYONE = 0
    VIEWER = 1
    USER = 2
    ADMIN = 3
    OPERATOR = 4  # the user whom the server runs as, on its own machine


@dataclass(frozen=True)
class Visitor:
    name: str
    role: Role
    is_remote: bool
    workspace: Workspace  # the one that they are in
    workspaces: tuple[str, ...]  # all that they may enter
    address: str = ""
    token: Token | None = None

    @property
    def rank(self) -> Need:
        return Need[self.role.upper()] if self.is_remote else Need.OPERATOR

    def require(self, need: Need) -> None:
        if self.rank >= need:
            return
        if need == Need.OPERATOR:
            raise PermissionDeniedError("That can be done only on the server's own machine.")
        raise PermissionDeniedError(
            f"That needs the role {need.name.lower()}, and {self.name} has {self.role}.",
            "An administrator changes roles with `anysky users set`.",
        )

    def scope(self, is_team: bool) -> Scope:
        """On a personal server everything is its one user's, under whichever name it was made."""
        is_admin = self.role == "admin"
        return Scope(
            workspace=self.workspace.name,
            visible=None if is_admin else frozenset(self.workspaces),
            user=self.name if is_team else None,
            is_admin=is_admin,
            is_remote=self.is_remote,
        )
