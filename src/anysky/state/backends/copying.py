"""Copies all rows from one database to another, of either kind: for backups, and for moving."""

import sqlalchemy as sa

from anysky.state import tables

# What is in them is of the servers that are running, or is copied as blobs.
_LEFT_OUT = (tables.servers, tables.gateways, tables.blob_parts, tables.routes)
_COPIED = [table for table in tables.metadata.sorted_tables if table not in _LEFT_OUT]
_NUMBERED = (tables.usage, tables.notices, tables.audit)
_ROWS_AT_ONCE = 2000


def is_empty(connection: sa.Connection) -> bool:
    """A server that has only been started has left nothing that counts."""
    used = (
        tables.clusters,
        tables.managed_jobs,
        tables.volumes,
        tables.buckets,
        tables.users,
        tables.secrets,
    )
    return not any(connection.execute(sa.select(table).limit(1)).first() for table in used)


def copy_rows(source: sa.Connection, target: sa.Connection) -> int:
    """In place of all that the target holds. Both are in a transaction. Returns how many."""
    for table in reversed(_COPIED):
        target.execute(table.delete())
    count = 0
    for table in _COPIED:
        with source.execute(sa.select(table).execution_options(yield_per=_ROWS_AT_ONCE)) as result:
            for rows in result.mappings().partitions():
                target.execute(table.insert(), [dict(row) for row in rows])
                count += len(rows)
    for table in _NUMBERED if target.dialect.name == "postgresql" else ():
        sequence = sa.func.pg_get_serial_sequence(table.name, "id")
        target.execute(sa.select(sa.func.setval(sequence, sa.func.coalesce(sa.func.max(table.c.id), 0) + 1)))
    return count
