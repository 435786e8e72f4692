"""What can be wrong with the database's file or its disk, and what the user can do about it."""

import contextlib
import sqlite3
from pathlib import Path

from anysky.errors import DatabaseUnavailableError
from anysky.state.backends.reserve import Reserve

# Reading a larger file through would hold up each start. Its damage shows when it is met.
_LARGEST_CHECKED_BYTES = 64 * 1024 * 1024
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_UNWRITABLE = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


class FileFault(DatabaseUnavailableError):
    """It lasts until someone acts, so a client does not wait for it to pass."""


class DiskFull(FileFault):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"The disk that holds {path.parent} is full, so nothing can be stored.",
            "Free some space, and run the command again. Machines and their jobs go on meanwhile.",
        )


class Damaged(FileFault):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"The database {path} is damaged: {cause}.", way_back(f"{path.name}*"))


def way_back(*names: str) -> str:
    return (
        f"Machines may still be billing. Run `anysky api stop`, and move {' and '.join(names)} elsewhere.\n"
        "Then `anysky api restore FILE` brings back a backup, and `anysky status --orphans` finds the\n"
        "machines, for `anysky adopt` or `anysky down`."
    )


def fault_in(path: Path, error: BaseException | None) -> FileFault | None:
    """None for an error that is not the file's."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _DAMAGED:
        return Damaged(path, str(error))
    if code == sqlite3.SQLITE_FULL or (code in _UNWRITABLE and _is_disk_full(path)):
        return DiskFull(path)
    if code in _UNWRITABLE:
        hint = f"Check that the disk is sound, and that you may write to the folder and to {path.name}*."
        return FileFault(f"Cannot use the database {path}: {error}.", hint)
    return None


def _is_disk_full(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return Reserve(path.parent).is_tight()
    return False


def check(path: Path) -> None:
    """Changes nothing. SQLite itself would take an emptied file for a new one, and not miss a lost log."""
    size, log, index = path.stat().st_size, Path(f"{path}-wal"), Path(f"{path}-shm")
    if not size:
        raise Damaged(path, "it is empty")
    if index.exists() and not log.exists():  # SQLite itself deletes the index first
        raise FileFault(
            f"{log} is missing, and the last minute's changes were in it.",
            f"Put it back. Or delete {index.name} to go on without, and run `anysky status --orphans`.",
        )
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as file:
            if not file.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
                raise Damaged(path, "it lacks anysky's tables")
            if size <= _LARGEST_CHECKED_BYTES:
                (finding,) = file.execute("PRAGMA quick_check(1)").fetchone()
                if finding != "ok":
                    raise Damaged(path, finding.splitlines()[-1])
    except sqlite3.Error as error:
        raise fault_in(path, error) or Damaged(path, str(error)) from error
