"""Tokens are random, and only their digests are stored."""

import hashlib
import secrets

from anysky.api.team import TOKEN_PREFIX, IssuedToken
from anysky.errors import InvalidInputError
from anysky.state.database import Transaction
from anysky.state.team import users
from anysky.state.team.users import Token, User

FIRST_ADMIN = "admin"
_FIRST_TOKEN_DAYS = 30
_SHORTEST = 32
_MOST_FOR_A_USER = 1000


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def issue(
    tx: Transaction, user: str, purpose: str, days: float, *, by: str, given: str | None = None
) -> IssuedToken:
    if len(users.tokens_of(tx, user)) >= _MOST_FOR_A_USER:
        raise InvalidInputError(f"{user} has {_MOST_FOR_A_USER:,} tokens.", "Revoke some first.")
    text = given or TOKEN_PREFIX + secrets.token_urlsafe(32)
    token = Token(
        id=secrets.token_hex(6),
        digest=digest_of(text),
        user_name=user,
        purpose=purpose,
        created_by=by,
        created_at=tx.now,
        expires_at=tx.now + days * 86400,
    )
    users.add_token(tx, token)
    return IssuedToken(token=text, id=token.id, user_name=user, expires_at=token.expires_at)


def first_token(tx: Transaction, given: str | None = None) -> IssuedToken | None:
    """Makes the first administrator, on a server that has no user yet."""
    if users.every(tx):
        return None
    if given is not None and len(given) < _SHORTEST:
        raise InvalidInputError(f"ANYSKY_FIRST_TOKEN must have at least {_SHORTEST} characters.")
    users.add(tx, User(name=FIRST_ADMIN, role="admin", created_at=tx.now))
    return issue(tx, FIRST_ADMIN, "the first token", _FIRST_TOKEN_DAYS, by=FIRST_ADMIN, given=given)
