"""Backups, and the move from SQLite to PostgreSQL.

A backup is a tar file: the key, the rows as an SQLite file whichever database they came from, then the blobs.
"""

import contextlib
import os
import re
import tarfile
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from anysky.errors import AnyskyError, InvalidInputError
from anysky.server import stores
from anysky.server.stores import Stores
from anysky.spec.config import Config, load_user_config
from anysky.state import leases
from anysky.state.backends import copying, opening
from anysky.state.backends.opening import DATABASE_FILE
from anysky.state.backends.sqlite import sqlite_engine
from anysky.state.database import Transaction
from anysky.state.files.blobs import CHUNK_BYTES, Blobs
from anysky.state.vault import key_path

_KEY = "secret.key"
_BLOB_FOLDERS = ("logs", "uploads")
_BLOB_NAME = re.compile(r"(logs|uploads)(/\w[\w.-]*)+")


async def back_up(home: Path, file: Path) -> str:
    """The server may be running. Blobs come after the rows, so that none which they name is missing."""
    if file.exists():
        raise InvalidInputError(f"{file} exists.", "Name a new file.")
    async with stores.opened(home, load_user_config()) as source:
        with (
            tempfile.TemporaryDirectory(dir=file.parent) as scratch,
            open(os.open(draft := Path(scratch, "draft"), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as output,
        ):
            snapshot = Path(scratch, DATABASE_FILE)
            opening.open_file(snapshot).close()
            rows = await source.database.view(lambda tx: _copy(tx, snapshot, is_outward=True))
            with tarfile.open(fileobj=output, mode="w", dereference=True) as archive:
                archive.add(key_path(home), _KEY)
                archive.add(snapshot, DATABASE_FILE)
                for key in (keys := await _keys(source.blobs)):
                    await _add_blob(archive, source.blobs, key, Path(scratch, "blob"))
            output.flush()
            os.fsync(output.fileno())
            draft.replace(file)
    return f"{file} has {rows:,} rows and {len(keys):,} files, and the key to all secrets. Keep it safe."


async def restore(home: Path, file: Path) -> str:
    config = load_user_config()
    try:
        with tarfile.open(file) as archive, tempfile.TemporaryDirectory(dir=home) as scratch:
            members = {each.name: each for each in archive if each.isfile()}
            if not {_KEY, DATABASE_FILE} <= members.keys():
                raise tarfile.TarError("it lacks the database or its key")
            snapshot = Path(scratch, DATABASE_FILE)
            with snapshot.open("wb") as copy:
                async for data in _chunks(archive.extractfile(members[DATABASE_FILE])):
                    copy.write(data)
            opening.open_file(snapshot).close()  # which migrates it
            _put_key(
                home, config, b"".join([part async for part in _chunks(archive.extractfile(members[_KEY]))])
            )
            async with stores.opened(home, config) as target:
                await target.database.view(_require_unused)
                for name in (names := list(filter(_BLOB_NAME.fullmatch, members))):
                    await target.blobs.put(name, _chunks(archive.extractfile(members[name])))
                rows = await _fill(home, target, snapshot)
    except (tarfile.TarError, EOFError) as error:
        raise InvalidInputError(
            f"{file} is not a whole backup of anysky: {str(error).splitlines()[0]}"
        ) from error
    return f"Restored {rows:,} rows and {len(names):,} files. `anysky status --orphans` shows newer machines."


async def move(home: Path) -> str:
    config, file = load_user_config(), home / DATABASE_FILE
    if (url := opening.shared_url(config)) is None:
        raise InvalidInputError(
            "There is nowhere to move to.", "Set `db` and `api_server.bucket` in config.yaml."
        )
    if not file.exists():
        raise InvalidInputError(f"There is no {file} to move.")
    async with stores.shared(home, config, url) as target:
        await target.database.view(_require_unused)
        async with stores.in_folder(home) as source:
            for key in (keys := await _keys(source.blobs)):
                await target.blobs.put(key, source.blobs.read(key))
        rows = await _fill(home, target, file)
    file.replace(kept := file.with_name(f"{DATABASE_FILE}.moved"))
    return f"Moved {rows:,} rows and {len(keys):,} files. {kept}, logs/ and uploads/ are no longer used."


def refuse_if_left_behind(home: Path, config: Config) -> None:
    """A server on an empty database would know nothing of the machines in the file."""
    if opening.shared_url(config) is not None and _is_used(home / DATABASE_FILE):
        raise AnyskyError(
            f"The config has a `db`, but the state is still in {home / DATABASE_FILE}.",
            "Run `anysky api move`.",
        )


def _is_used(file: Path) -> bool:
    if not file.exists():
        return False
    opening.open_file(file).close()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback((engine := sqlite_engine(str(file), "DEFERRED")).dispose)
        return not copying.is_empty(cleanup.enter_context(engine.begin()))


def _put_key(home: Path, config: Config, key: bytes) -> None:
    path = key_path(home)
    if path.exists() and path.read_bytes().strip() == key.strip():
        return
    if _is_used(home / DATABASE_FILE) or (path.exists() and opening.shared_url(config)):
        hint = "Restore into a new state folder, with ANYSKY_HOME, and an empty database."
        raise InvalidInputError(f"{path} is another server's key, and is not replaced.", hint)
    for ending in ("-shm", "-wal", ""):  # an unused database, which knows only the other key
        (home / f"{DATABASE_FILE}{ending}").unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(key)


def _require_unused(tx: Transaction) -> None:
    if not copying.is_empty(tx.connection):
        raise InvalidInputError("The database is in use, and nothing was changed.", "Name an empty one.")
    if tx.connection.dialect.name != "sqlite" and leases.living_servers(tx):
        raise InvalidInputError("A server is running on that database.", "Stop all of them first.")


async def _fill(home: Path, target: Stores, file: Path) -> int:
    def fill(tx: Transaction) -> int:
        _require_unused(tx)
        rows = _copy(tx, file, is_outward=False)
        opening.open_vault(tx, key_path(home))
        return rows

    return await target.database.run(fill)


def _copy(tx: Transaction, file: Path, *, is_outward: bool) -> int:
    if tx.connection.dialect.name != "sqlite":
        tx.connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback((engine := sqlite_engine(str(file))).dispose)
        other = cleanup.enter_context(engine.begin())
        return (
            copying.copy_rows(tx.connection, other) if is_outward else copying.copy_rows(other, tx.connection)
        )


async def _keys(blobs: Blobs) -> list[str]:
    return sorted([key for folder in _BLOB_FOLDERS for key in await blobs.written_at(folder)])


async def _add_blob(archive: tarfile.TarFile, blobs: Blobs, key: str, draft: Path) -> None:
    """By way of a file, since a log may grow meanwhile and a tar file has each size ahead of the content."""
    with draft.open("wb") as file:
        async for data in blobs.read(key, 0, await blobs.size(key) or 0):
            file.write(data)
    archive.add(draft, key)


async def _chunks(file: IO[bytes] | None) -> AsyncIterator[bytes]:
    while file and (data := file.read(CHUNK_BYTES)):
        yield data
