"""Renews this server's leases, and takes up what no wake-up has told of.

Another server may have stored a wish or died, or a client may have hung up just after a commit.
"""

import asyncio
import contextlib
import logging
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from anysky.control.coordination.peer_servers import PeerServers
from anysky.control.coordination.workqueue import WorkQueue
from anysky.control.world import World
from anysky.errors import DatabaseUnavailableError
from anysky.state import leases, pending_work, volumes
from anysky.state.database import MISSED_NEWS, Transaction
from anysky.state.managed_rows import key_of

log = logging.getLogger(__name__)

# In case another server's message was lost, each object is stepped once in so many rounds.
_ROUNDS_A_LAP = 30


class Queues(NamedTuple):
    clusters: WorkQueue[Any]
    disposals: WorkQueue[Any]
    jobs: WorkQueue[Any]
    pools: WorkQueue[Any]
    services: WorkQueue[Any]
    volumes: WorkQueue[Any]
    of_one_object: dict[str, WorkQueue[Any]]


class Rounds:
    def __init__(self, world: World, peer_servers: PeerServers, queues: Queues) -> None:
        self._world = world
        self._peer_servers = peer_servers
        self._queues = queues
        self._last_at = world.now()
        self._count = 0
        self._company: set[str] = set()
        self._is_due = asyncio.Event()
        self._has_missed_news = False
        self.on_handover: list[Callable[[], None]] = []  # called when another server's leases are free
        self.before_each: list[Callable[[], None]] = []
        world.database.subscribe(leases.SERVERS, self._is_due.set)
        world.database.subscribe(MISSED_NEWS, self.catch_up)

    async def keep_making(self) -> None:
        beating = asyncio.create_task(self._beat())
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._pause):
                        await self._is_due.wait()
                for listener in self.before_each:
                    listener()
                self._is_due.clear()
                try:
                    await self.make_one()
                except DatabaseUnavailableError as error:
                    log.warning("cannot renew this server's leases: %s", error.message)
                except Exception:
                    log.exception("cannot renew this server's leases")
        finally:
            beating.cancel()

    async def make_one(self) -> list[str]:
        """Returns the living clusters."""
        found, wakes_all = await self._survey()
        queues, self._count = self._queues, self._count + 1
        for queue, objects in (
            (queues.clusters, found.clusters),
            (queues.disposals, dict.fromkeys(found.doomed_groups, False)),
            (queues.jobs, {key_of(job_id): has_news for job_id, has_news in found.jobs.items()}),
            (queues.pools, found.pools),
            (queues.services, found.services),
            *((queue, {key: found.has_new_jobs}) for key, queue in queues.of_one_object.items()),
        ):
            for key, has_news in objects.items():
                is_unsettled = key not in queue.reconcilers or key in found.elsewhere
                if has_news or wakes_all or is_unsettled or self._has_its_turn(key):
                    queue.wake_unless_elsewhere(key)
        await self._wake_volumes(also_those_under_way=False)
        return list(found.clusters)

    def catch_up(self) -> None:
        """Has every object stepped."""
        self._has_missed_news = True
        self._is_due.set()

    async def watch_volumes(self) -> None:
        with self._world.database.following(volumes.CHANGES) as changed:
            while True:
                with contextlib.suppress(SQLAlchemyError, DatabaseUnavailableError):
                    await self._wake_volumes(also_those_under_way=True)
                await changed.wait()
                changed.clear()

    @property
    def _pause(self) -> float:
        return (self._world.lease_seconds or leases.LEASE_SECONDS) / 3

    async def _survey(self) -> tuple[pending_work.Survey, bool]:
        """Also whether any object may have changed unheard."""
        world = self._world

        def look(tx: Transaction) -> tuple[pending_work.Survey, float]:
            return pending_work.survey(tx, world.server_id, self._last_at), tx.now

        def beat_and_look(tx: Transaction) -> tuple[pending_work.Survey, float]:
            self._note_life(tx)
            return look(tx)

        if not world.database.is_shared:
            found, self._last_at = await world.database.run(beat_and_look)
            is_unsure, self._has_missed_news = found.has_company or self._has_missed_news, False
            return found, is_unsure
        await world.database.apart(self._note_life)
        found, self._last_at = await world.database.view(look)
        self._peer_servers.elsewhere = found.elsewhere
        # A server that has died may have stored something, and told nobody.
        is_unsure = self._has_missed_news or not self._company <= found.living_servers
        self._company, self._has_missed_news = found.living_servers, False
        for listener in self.on_handover if is_unsure else ():
            listener()
        return found, is_unsure

    async def _beat(self) -> None:
        """Apart from the rounds, so that a busy server is not taken for a dead one."""
        while self._world.database.is_shared:
            await asyncio.sleep(self._pause / 2)
            with contextlib.suppress(SQLAlchemyError, DatabaseUnavailableError):
                await self._world.database.apart(self._note_life)

    def _note_life(self, tx: Transaction) -> None:
        leases.heartbeat(tx, self._world.server_id, self._world.lease_seconds)

    def _has_its_turn(self, key: str) -> bool:
        return len(self._company) > 1 and (zlib.crc32(key.encode()) + self._count) % _ROUNDS_A_LAP == 0

    async def _wake_volumes(self, also_those_under_way: bool) -> None:
        queue = self._queues.volumes
        for each in await self._world.database.run(volumes.unsettled):
            if (also_those_under_way and each.live_name) or each.id not in queue.reconcilers:
                queue.wake_unless_elsewhere(each.id)
