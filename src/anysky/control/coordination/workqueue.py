"""Runs one reconciler for each object that needs attention: one step at a time, and none while it waits."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from anysky.agent.changes import Changes
from anysky.control.coordination.peer_servers import PeerServers
from anysky.control.world import World
from anysky.errors import DatabaseUnavailableError
from anysky.state import events, leases
from anysky.state.database import Conflict, Transaction
from anysky.state.leases import Lease, LeaseLost

log = logging.getLogger(__name__)

AT_ONCE = 0.0
_LONGEST_PAUSE_SECONDS = 30
_HANDOVER_SECONDS = 0.05
_OUTAGE_SECONDS = 2.0


class Finished(Exception):
    """Raised by a step whose object needs no more of them."""


class Reconciler(Protocol):
    async def step(self) -> float | None:
        """Seconds until the next step, or None to wait for a wake-up."""

    async def report_fault(self, error: Exception) -> None: ...

    def close(self) -> None: ...


R = TypeVar("R", bound=Reconciler)


class WorkQueue(Generic[R]):
    def __init__(
        self, name: str, world: World, peer_servers: PeerServers, make: Callable[[Lease], R]
    ) -> None:
        self._world = world
        self._peer_servers = peer_servers
        self._verb = f"wake-{name}"
        self._make = make
        self.reconcilers: dict[str, R] = {}
        self.stepped = Changes()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._woken: set[str] = set()
        self._faults: dict[str, int] = {}
        self._closed = False
        peer_servers.answer(self._verb, self._hear)

    def wake(self, key: str) -> None:
        if self.is_elsewhere(key):
            self._peer_servers.tell(self._verb, key)
        else:
            self._wake_here(key)

    def wake_unless_elsewhere(self, key: str) -> None:
        """For news that every server hears."""
        if not self.is_elsewhere(key):
            self._wake_here(key)

    def is_elsewhere(self, key: str) -> bool:
        return key in self._peer_servers.elsewhere and key not in self.reconcilers

    def has(self, key: str) -> bool:
        return key in self.reconcilers or key in self._tasks

    def _hear(self, key: str, is_given_to_us: bool) -> None:
        if is_given_to_us or self.has(key):
            self._wake_here(key)

    def _wake_here(self, key: str) -> None:
        if self._closed:
            return
        self._woken.add(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._work(key))

    def is_stepping(self, key: str) -> bool:
        return key in self._tasks

    async def close(self) -> None:
        self._closed = True
        tasks = list(self._tasks.values())
        for timer in self._timers.values():
            timer.cancel()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for key in list(self.reconcilers):
            self._drop(key)

    async def _work(self, key: str) -> None:
        delay = None
        try:
            while key in self._woken or delay == AT_ONCE:
                self._woken.discard(key)
                delay = await self._step(key)
        finally:
            del self._tasks[key]
            self.stepped.announce()
        if delay is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(max(delay, 0.01), self.wake, key)

    async def _step(self, key: str) -> float | None:
        try:
            if key not in self.reconcilers and not await self._take(key):
                return None  # the plane's next round tries again
            delay = await self.reconcilers[key].step()
        except Conflict:
            return AT_ONCE
        except Finished:
            self._drop(key)
            return None
        except LeaseLost:
            self._drop(key)
            return _HANDOVER_SECONDS if self._world.database.is_shared else None  # to pass the wake-up on
        except DatabaseUnavailableError:
            self._woken.discard(key)
            return _OUTAGE_SECONDS
        except Exception as error:
            log.exception("a step for %s failed", key)
            self._faults[key] = self._faults.get(key, 0) + 1
            if self._faults[key] == 1 and key in self.reconcilers:
                with contextlib.suppress(Exception):
                    await self.reconcilers[key].report_fault(error)
            self._woken.discard(key)
            return backoff(self._faults[key])
        self._faults.pop(key, None)
        return delay

    async def _take(self, key: str) -> bool:
        world, is_shared = self._world, self._world.database.is_shared

        def take(tx: Transaction) -> int | None:
            epoch = leases.acquire(tx, key, world.server_id, share=is_shared)
            if epoch is None and is_shared and (holder := leases.holder_of(tx, key)):
                tx.touched.add(self._peer_servers.message(self._verb, key, holder=holder))
            return epoch

        if (epoch := await world.database.run(take)) is not None:
            self._peer_servers.elsewhere.discard(key)
            self.reconcilers[key] = self._make(Lease(world.database, key, epoch))
        elif is_shared:
            self._peer_servers.elsewhere.add(key)
        return epoch is not None

    def _drop(self, key: str) -> None:
        self._faults.pop(key, None)
        if reconciler := self.reconcilers.pop(key, None):
            reconciler.close()


async def warn_of_fault(lease: Lease, error: Exception) -> None:
    """In the history of the object whose step has failed."""
    message = f"A step failed, and is tried again: {error}. See `anysky api logs --server-logs`."
    await lease.run(lambda tx: events.record(tx, lease.object_id, "warning", message))


def backoff(failures: int, first: float = 0.5, longest: float = _LONGEST_PAUSE_SECONDS) -> float:
    return min(first * 2.0 ** min(max(failures - 1, 0), 20), longest)
