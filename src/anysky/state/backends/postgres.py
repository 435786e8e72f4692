"""The database of several servers.

Writers take turns under one lock, as on SQLite, so that no transition is right on one and wrong on the other.
Commits are told to the other servers with NOTIFY.
"""

import asyncio
import contextlib
import functools
import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import set_json_dumps, set_json_loads

from anysky.errors import DatabaseUnavailableError, InvalidInputError
from anysky.state.database import ENGINE_OPTIONS, Database, Transaction, Work
from anysky.state.migrate import migrate

log = logging.getLogger(__name__)
T = TypeVar("T")

_CHANNEL = "anysky"
_WRITERS_TURN = "SELECT pg_advisory_xact_lock(107109119)"
_MOST_NOTICE_BYTES = 7000  # of 8,000
_SILENCE_SECONDS = 10
# PostgreSQL ends the transaction of a server that is frozen or cut off, which would hold up all the others.
_SESSION = "SET idle_in_transaction_session_timeout = '10s'; SET synchronous_commit = on; SET jit = off"
_DEFAULTS = {
    "application_name": "anysky",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}


class PostgresDatabase(Database):
    is_shared = True

    def __init__(self, url: str, clock: Callable[[], float], readers: int = 2) -> None:
        super().__init__(clock)
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            hint = "Write postgresql://USER:PASSWORD@HOST/NAME."
            raise InvalidInputError("The config's `db` is not a PostgreSQL URL.", hint) from None
        self._sender = uuid.uuid4().hex[:12]
        self._engine = sa.create_engine(
            "postgresql+psycopg://", creator=self._connect, pool_size=2 * readers + 1, **ENGINE_OPTIONS
        )
        self._writer = ThreadPoolExecutor(1, "database")
        self._readers = ThreadPoolExecutor(readers, "reader")
        self._bystanders = ThreadPoolExecutor(readers, "apart")
        self._untold: set[str] = set()
        self._has_news = asyncio.Event()

    def migrate(self) -> None:
        with self._reaching(), self._engine.connect() as connection, connection.begin():
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.exec_driver_sql(_WRITERS_TURN)
            migrate(connection)

    async def apart(self, work: Work[T]) -> T:
        return await self._in_thread(self._bystanders, work, "SELECT 1")

    async def converse(self) -> None:
        """Hears the other servers, and tells them what is broadcast, until it is cancelled."""
        await asyncio.gather(self._listen(), self._tell())

    def broadcast(self, object_id: str) -> None:
        self.announce(object_id)
        self._untold.add(object_id)
        self._has_news.set()

    def close(self) -> None:
        for threads in (self._writer, self._readers, self._bystanders):
            threads.shutdown(cancel_futures=True)
        self._engine.dispose()

    async def _write(self, work: Work[T]) -> T:
        return await self._in_thread(self._writer, work, _WRITERS_TURN)

    async def _read(self, work: Work[T]) -> T:
        opening = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
        return await self._in_thread(self._readers, work, opening)

    async def _in_thread(self, threads: ThreadPoolExecutor, work: Work[T], opening: str) -> T:
        loop = asyncio.get_running_loop()

        def transact() -> T:
            with self._reaching(), self._begun(opening) as connection:
                transaction = Transaction(connection, self.clock())
                result = work(transaction)
                self._notify(transaction, transaction.touched)
                connection.commit()
            for object_id in sorted(transaction.touched):
                loop.call_soon_threadsafe(self.announce, object_id)
            return result

        return await loop.run_in_executor(threads, transact)

    def _begun(self, opening: str, may_retry: bool = True) -> sa.Connection:
        """A connection that has died while idle is found out here, before any work is done on it."""
        connection = self._engine.connect()
        try:
            connection.exec_driver_sql(opening)
        except sa.exc.DBAPIError as error:
            connection.close()
            if not (may_retry and error.connection_invalidated):
                raise
            return self._begun(opening, may_retry=False)
        return connection

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(**self._parameters)
        set_json_dumps(msgspec.json.encode, connection)
        set_json_loads(msgspec.json.decode, connection)
        connection.execute(_SESSION)
        connection.commit()
        return connection

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            if not (error.connection_invalidated or isinstance(error.orig, psycopg.OperationalError)):
                raise
            cause = " ".join(str(error.orig).split())[:300]
            raise DatabaseUnavailableError(f"The database does not answer: {cause}") from error

    def _notices(self, object_ids: Iterable[str]) -> Iterator[str]:
        batch, size = [self._sender], 0
        for object_id in sorted(object_ids):
            if (size := size + len(object_id.encode()) + 1) > _MOST_NOTICE_BYTES:
                yield "\n".join(batch)
                batch, size = [self._sender], len(object_id.encode())
            batch.append(object_id)
        if len(batch) > 1:
            yield "\n".join(batch)

    async def _tell(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            news = set(self._untold)
            self._untold.clear()
            try:
                await self.apart(functools.partial(self._notify, object_ids=news))
            except DatabaseUnavailableError:
                self._untold |= news
                self._has_news.set()
                await asyncio.sleep(1)

    def _notify(self, tx: Transaction, object_ids: Iterable[str]) -> None:
        for notice in self._notices(object_ids):
            tx.connection.exec_driver_sql("SELECT pg_notify(%s, %s)", (_CHANNEL, notice))

    async def _listen(self) -> None:
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(**self._parameters, autocommit=True) as line:
                    await line.execute(f"LISTEN {_CHANNEL}")
                    for object_id in list(self._followers):  # any of them may have missed something
                        self.announce(object_id)
                    while True:
                        async for notice in line.notifies(timeout=_SILENCE_SECONDS):
                            sender, *object_ids = notice.payload.split("\n")
                            for object_id in object_ids if sender != self._sender else ():
                                self.announce(object_id)
            except psycopg.Error as error:
                log.warning("cannot hear the other servers: %s", " ".join(str(error).split()))
                await asyncio.sleep(1)
