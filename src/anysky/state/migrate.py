"""Brings a database up to the current schema."""

from pathlib import Path

import sqlalchemy as sa

from anysky.errors import AnyskyError
from anysky.state.tables import metadata

_MIGRATIONS = Path(__file__).parent / "migrations"
# As alembic makes it.
_REVISION = sa.Table(
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32)),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def migrate(connection: sa.Connection) -> None:
    """Only an older database waits for alembic's import. A migration's file name starts with its revision."""
    known = sorted(path.name.partition("_")[0] for path in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
    if not sa.inspect(connection).has_table(_REVISION.name):
        _create_tables(connection)
        connection.execute(_REVISION.insert().values(version_num=known[-1]))
    elif (stored := connection.scalar(_REVISION.select())) != known[-1]:
        if stored is not None and stored not in known:
            raise AnyskyError(
                f"The database was written by a newer anysky (schema {stored}; this one knows {known[-1]}).",
                "Upgrade anysky. Nothing was changed.",
            )
        apply_migrations(connection)


def _create_tables(connection: sa.Connection) -> None:
    """Not by `create_all`, whose indexes come in any order: SQLite's choice between two depends on it."""
    for table in (*metadata.sorted_tables, _REVISION):
        connection.execute(sa.schema.CreateTable(table))
        for index in sorted(table.indexes, key=lambda index: str(index.name)):
            connection.execute(sa.schema.CreateIndex(index))


def apply_migrations(connection: sa.Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")
