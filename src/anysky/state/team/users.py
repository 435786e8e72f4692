"""Who may sign in, and the tokens that they have been given."""

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from anysky.api.team import Role
from anysky.state.database import Transaction
from anysky.state.tables import tokens, users

ACCESS = "access"  # announced when someone may have lost some

_BY_NAME = sa.select(users).where(users.c.name == sa.bindparam("name"))
_TOKEN = sa.select(tokens).where(tokens.c.digest == sa.bindparam("digest"))


class User(Struct, frozen=True, kw_only=True):
    """Never deleted, so that nobody else comes to own what was made under the name."""

    name: str
    role: Role
    is_service_account: bool = False
    password_hash: str | None = None
    is_disabled: bool = False
    created_at: float


class Token(Struct, frozen=True, kw_only=True):
    id: str
    digest: str  # of the token, which is itself never stored
    user_name: str
    purpose: str
    created_by: str
    created_at: float
    expires_at: float
    last_used_at: float | None = None


def find(tx: Transaction, name: str) -> User | None:
    return tx.row(User, _BY_NAME, name=name)


def every(tx: Transaction) -> list[User]:
    return tx.rows(User, sa.select(users).order_by(users.c.name))


def add(tx: Transaction, user: User) -> None:
    tx.insert(users, user)


def change(tx: Transaction, user: User, **changes: object) -> User:
    tx.update(users, users.c.name == user.name, **changes)
    tx.touched.add(ACCESS)
    return replace(user, **changes)


def token_with(tx: Transaction, digest: str) -> Token | None:
    return tx.row(Token, _TOKEN, digest=digest)


def tokens_of(tx: Transaction, user_name: str | None) -> list[Token]:
    """Those that have not expired. With None, everyone's."""
    query = sa.select(tokens).where(tokens.c.expires_at > tx.now).order_by(tokens.c.created_at)
    return tx.rows(Token, query if user_name is None else query.where(tokens.c.user_name == user_name))


def add_token(tx: Transaction, token: Token) -> None:
    tx.connection.execute(tokens.delete().where(tokens.c.expires_at < tx.now))
    tx.insert(tokens, token)


def note_use(tx: Transaction, token: Token) -> None:
    tx.connection.execute(tokens.update().where(tokens.c.id == token.id), {"last_used_at": tx.now})


def revoke(tx: Transaction, ids: list[str]) -> None:
    tx.connection.execute(tokens.delete().where(tokens.c.id.in_(ids)))
    tx.touched.add(ACCESS)
