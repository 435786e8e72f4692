"""Opens the database that the config names, and the key to what is sealed in it."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from anysky.errors import AnyskyError
from anysky.spec.config import Config
from anysky.state.backends import file_faults
from anysky.state.backends.reserve import Reserve
from anysky.state.backends.sqlite import SqliteDatabase
from anysky.state.database import Transaction
from anysky.state.tables import notes
from anysky.state.vault import Vault

if TYPE_CHECKING:
    from anysky.state.backends.postgres import PostgresDatabase

DATABASE_FILE = "state.db"
_KEY_NOTE = {"topic": "vault", "key": "proof"}


def shared_url(config: Config) -> str | None:
    """None for a server that keeps its state in its own folder."""
    given = (os.environ.get(f"{prefix}_DB_CONNECTION_URI") for prefix in ("ANYSKY", "SKYPILOT"))
    url: str | None = next(filter(None, given), config.get("db"))
    return url


def open_file(path: Path, clock: Callable[[], float] = time.time) -> SqliteDatabase:
    Reserve(path.parent).release_if_tight()
    try:
        return SqliteDatabase.open(path, clock)
    except sa.exc.DBAPIError as error:
        fault = file_faults.fault_in(path, error.orig)
        raise fault or AnyskyError(f"Cannot open the database {path}: {error.orig}.") from error


def open_shared(url: str, readers: int = 2) -> "PostgresDatabase":
    """It is not migrated yet."""
    try:
        from anysky.state.backends.postgres import PostgresDatabase
    except ImportError as error:
        hint = "Run: pip install 'anysky[postgres]'"
        raise AnyskyError("The config has a `db`, and PostgreSQL's driver is not installed.", hint) from error
    return PostgresDatabase(url, time.time, readers)


def open_vault(tx: Transaction, path: Path) -> Vault:
    """The first server makes the key. One that has another is refused before it has sealed anything."""
    of_proof = sa.select(notes.c.sealed_value).where(*(notes.c[name] == it for name, it in _KEY_NOTE.items()))
    proof = tx.value(of_proof)
    if proof is None:
        vault = Vault.open(path, may_create=True)
        tx.connection.execute(notes.insert(), {**_KEY_NOTE, "sealed_value": vault.seal("")})
        return vault
    hint = "Copy secret.key from another server, or name it in ANYSKY_SECRET_KEY_FILE."
    if tx.connection.dialect.name == "sqlite":
        way_back = file_faults.way_back(f"{DATABASE_FILE}*", path.name)
        hint = f"Put it back; a backup has it too. Without it, the database is of no use.\n{way_back}"
    if not path.exists():
        raise AnyskyError(f"There is no {path}, and this database was made with a key.", hint)
    try:
        vault = Vault.open(path, may_create=False)
        vault.unseal(proof, str)
    except AnyskyError as error:
        raise AnyskyError(f"{path} does not match the key that this database was made with.", hint) from error
    return vault
