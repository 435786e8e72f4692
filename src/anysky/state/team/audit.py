"""Who asked for what."""

import sqlalchemy as sa

from anysky.api.team import AuditEntry
from anysky.state.database import Transaction
from anysky.state.tables import audit

ACCEPTED = "accepted"


def record(tx: Transaction, entry: AuditEntry) -> int:
    key = tx.connection.execute(audit.insert(), dict(entry.items())).inserted_primary_key
    assert key is not None
    return int(key[0])


def amend(tx: Transaction, entry_id: int, outcome: str) -> None:
    tx.connection.execute(audit.update().where(audit.c.id == entry_id), {"outcome": outcome})


def latest(tx: Transaction, user: str | None, since: float, limit: int | None) -> list[AuditEntry]:
    """Oldest first."""
    query = sa.select(audit).where(audit.c.time >= since).order_by(audit.c.id.desc()).limit(limit)
    return tx.rows(AuditEntry, query if user is None else query.where(audit.c.user_name == user))[::-1]


def forget_before(tx: Transaction, moment: float) -> None:
    tx.connection.execute(audit.delete().where(audit.c.time < moment))
