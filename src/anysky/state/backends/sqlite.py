"""The database of one server, in a file."""

import asyncio
import contextlib
import sqlite3
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

import sqlalchemy as sa

from anysky.errors import DatabaseUnavailableError
from anysky.state.backends import file_faults
from anysky.state.backends.file_faults import DiskFull
from anysky.state.backends.reserve import Reserve
from anysky.state.database import ENGINE_OPTIONS, Database, Transaction, Work
from anysky.state.migrate import migrate

T = TypeVar("T")
_ROOMY_LOG_PAGES = 128


class SqliteDatabase(Database):
    """Without an executor, transactions run on the event loop, which makes a simulation repeatable."""

    def __init__(self, engine: sa.Engine, clock: Callable[[], float], executor: Executor | None) -> None:
        super().__init__(clock)
        self._engine = engine
        self._connection = engine.connect()
        self._executor = executor
        self._reader: SqliteDatabase | None = None
        self._path = Path(engine.url.database or "")

    @classmethod
    def open(cls, path: Path, clock: Callable[[], float]) -> Self:
        if not path.exists():
            _create(path)
        file_faults.check(path)
        engine = sqlite_engine(str(path))
        with engine.begin() as connection:
            migrate(connection)
        database = cls(engine, clock, ThreadPoolExecutor(1, "database"))
        database._reader = cls(sqlite_engine(str(path), "DEFERRED"), clock, ThreadPoolExecutor(1, "reader"))
        return database

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
        if self._executor is not None:
            self._executor.shutdown()
        self._connection.close()
        self._engine.dispose()

    async def look_after_file(self) -> None:
        """Moves what is only in the write-ahead log to the file itself, and keeps room for a full disk."""
        await asyncio.to_thread(Reserve(self._path.parent).top_up)
        await asyncio.get_running_loop().run_in_executor(self._executor, self._empty_log)

    async def _read(self, work: Work[T]) -> T:
        return await (self._reader or self)._write(work)

    async def _write(self, work: Work[T]) -> T:
        if self._executor is None:
            await asyncio.sleep(0)
            return self._transact(work, self.announce)
        loop = asyncio.get_running_loop()

        def announce(object_id: str) -> None:
            # From the thread, so that followers hear of a commit even if its caller was cancelled.
            loop.call_soon_threadsafe(self.announce, object_id)

        return await loop.run_in_executor(self._executor, self._transact, work, announce)

    def _transact(self, work: Work[T], announce: Callable[[str], None]) -> T:
        try:
            with self._connection.begin():
                transaction = Transaction(self._connection, self.clock())
                result = work(transaction)
        except sa.exc.DBAPIError as error:
            if fault := self._explain(error.orig):
                raise fault from error
            raise
        for object_id in sorted(transaction.touched):
            announce(object_id)
        return result

    def _explain(self, error: BaseException | None) -> DatabaseUnavailableError | None:
        fault = file_faults.fault_in(self._path, error)
        is_full = isinstance(fault, DiskFull)
        if is_full and (self._empty_log() >= _ROOMY_LOG_PAGES or Reserve(self._path.parent).release()):
            return DatabaseUnavailableError(f"The disk that holds {self._path.parent} is full.")  # try again
        return fault

    def _empty_log(self) -> int:
        """Returns how many pages of it can be written again, which takes no room."""
        driver: Any = self._connection.connection.driver_connection
        with contextlib.suppress(sqlite3.Error):
            _, pages, moved = driver.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            return int(pages) if pages == moved else 0
        return 0


def _create(path: Path) -> None:
    """Whole or not at all, so that a file without tables is known to be damaged."""
    with (
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch,
        contextlib.ExitStack() as cleanup,
    ):
        cleanup.callback((engine := sqlite_engine(str(draft := Path(scratch, "new")))).dispose)
        with engine.begin() as connection:
            migrate(connection)
        cleanup.close()
        if Path(f"{draft}-wal").exists():  # the tables did not get from there to the file
            raise DiskFull(path)
        for ending in ("-wal", "-shm"):  # of a file that was moved away; they would be laid over this one
            with contextlib.suppress(FileNotFoundError):
                Path(f"{path}{ending}").replace(f"{path}.old{ending}")
        draft.replace(path)


def sqlite_engine(path: str, locking: str = "IMMEDIATE") -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=path),
        poolclass=sa.StaticPool,
        connect_args={"check_same_thread": False, "timeout": 30},
        **ENGINE_OPTIONS,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.isolation_level = (
            None  # sqlite3 would otherwise leave reads and DDL outside the transaction
        )
        # FULL: an intent must be on the disk before the machine that it announces is asked for.
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql(f"BEGIN {locking}")

    return engine
