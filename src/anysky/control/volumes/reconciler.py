"""Sees a volume made, or deleted. Its record ends only when the provider confirms that it is gone."""

from collections.abc import Callable

from anysky.api.records import Problem
from anysky.control.coordination.workqueue import AT_ONCE, Finished, backoff
from anysky.control.provider_waits import (
    LATE_CREATE_SECONDS,
    PATIENT_TRIES,
    SLOWEST_POLL_SECONDS,
    UNKNOWN_CREATE_SECONDS,
    sweep_pause,
)
from anysky.control.volumes import answers
from anysky.control.volumes.stored import Stored, facts_of
from anysky.control.world import World
from anysky.errors import AnyskyError
from anysky.providers.errors import ProviderError, RateLimited, UnknownOutcome
from anysky.state import events, volumes
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.leases import Lease
from anysky.state.volumes import Volume

READY_SECONDS = 300.0
# How long a deletion may be under way, before whoever waits for it is told.
DELETE_SECONDS = 300.0
_PURGE_SECONDS = 20.0


class VolumeReconciler:
    def __init__(self, world: World, lease: Lease, wake_cluster: Callable[[str], None]) -> None:
        self._world = world
        self._lease = lease
        self._wake_cluster = wake_cluster
        self._is_unsent = lease.epoch == 1  # no server has had it before, so none has sent its create
        self._state = ""
        self._tries = 0
        self._failures = 0

    async def step(self) -> float | None:
        volume = await self._lease.run(lambda tx: volumes.get(tx, self._lease.object_id))
        if volume.state in ("ready", "gone"):
            raise Finished
        if volume.state != self._state:
            self._state, self._tries, self._failures = volume.state, 0, 0
        stored = Stored(self._world, volume)
        return await (self._create(stored) if volume.state == "intended" else self._delete(stored))

    async def report_fault(self, error: Exception) -> None:
        def report(tx: Transaction) -> None:
            volume = volumes.get(tx, self._lease.object_id)
            message = f"A step for volume {volume.name} failed, and is tried again: {error!r}."
            events.record(tx, volume.cluster_id or volume.id, "warning", message)
            answers.fail(tx, volume, AnyskyError(message, "See `anysky api logs --server-logs`."))

        await self._lease.run(report)

    def close(self) -> None:
        """It holds nothing."""

    async def _create(self, stored: Stored) -> float:
        volume, is_first = stored.volume, self._is_unsent
        waited, is_made = self._world.now() - volume.created_at, volume.creation == "accepted"
        try:
            driver = await stored.driver()
            seen = None if is_first else await driver.look(stored.order)
            if seen is None and not is_made and (is_first or driver.honours_token):
                self._is_unsent = False
                seen = await driver.create(stored.order)
            if seen is None:
                raise UnknownOutcome("the provider does not list it")
        except ProviderError as error:
            if is_first and isinstance(error, RateLimited):
                self._is_unsent = True
            # Only the refusal of the one create ever sent proves that nothing was made.
            is_refused = is_first and not isinstance(error, UnknownOutcome | RateLimited)
            if is_refused or waited > (READY_SECONDS if is_made else UNKNOWN_CREATE_SECONDS):
                return await self._give_up(
                    volume, error, creation="refused" if is_refused else volume.creation
                )
            await self._say(volume, f"finding out whether it was made: {error.message}")
            return self._pause(error)
        if seen.state == "ready":
            event: Event = ("done", f"Volume {volume.name} is ready")
            return await self._change(volume, event, state="ready", trouble=None, **facts_of(seen))
        if seen.state != "pending" or waited > READY_SECONDS:
            cause = f"it did not become ready: {seen.reason or seen.state}"
            return await self._give_up(volume, ProviderError(cause), **facts_of(seen))
        await self._say(volume, seen.reason or "being made", **facts_of(seen))
        return self._pause()

    async def _give_up(self, volume: Volume, error: ProviderError, **changes: object) -> float:
        cause = AnyskyError(error.message, error.hint)
        event: Event = ("note", f"Giving up on volume {volume.name}: {error.message}")
        failure = Problem.of(cause)
        return await self._change(volume, event, state="deleting", trouble=None, failure=failure, **changes)

    async def _delete(self, stored: Stored) -> float:
        volume = stored.volume
        if volume.creation == "refused":
            return await self._change(volume, ("note", f"Volume {volume.name} was never made"), state="gone")
        try:
            driver = await stored.driver()
            await driver.delete(stored.order)
            seen = await driver.look(stored.order)
        except RateLimited as error:
            return max(await self._await_deletion(volume, error.message), error.retry_after)
        except ProviderError as error:
            return await self._delete_failed(volume, error)
        self._failures = 0
        if seen is not None:
            return await self._await_deletion(volume, seen.reason or "being deleted", **facts_of(seen))
        watched = self._world.stopwatch.surely_since(volume.changed_at) if volume.state == "tombstone" else 0
        may_appear = watched < LATE_CREATE_SECONDS if volume.creation == "unknown" else stored.lag_left > 0
        if not may_appear or volume.state == "deleting":
            kind: events.Kind = "done" if volume.state == "deleting" and not volume.failure else "note"
            event = (kind, f"Volume {volume.name} is deleted")
            return await self._change(volume, event, state="tombstone" if may_appear else "gone")
        return sweep_pause(watched)

    async def _await_deletion(self, volume: Volume, reason: str, **facts: object) -> float:
        waited = self._world.now() - volume.changed_at
        if volume.state == "tombstone":
            return sweep_pause(waited)
        if waited > (_PURGE_SECONDS if volume.purge else DELETE_SECONDS):
            self._failures = PATIENT_TRIES
            return await self._delete_failed(volume, ProviderError(f"it is still there: {reason}"))
        await self._say(volume, reason, **facts)
        return self._pause()

    async def _delete_failed(self, volume: Volume, error: ProviderError) -> float:
        if volume.state == "tombstone":
            return sweep_pause(self._world.now() - volume.changed_at)
        self._failures += 1
        if volume.purge:
            left = f"Volume {volume.name} may be left on {volume.pin} as {volume.id_at_provider or volume.id}"
            warning = f"{left} ({error.message}). anysky deletes it if it can."
            return await self._change(volume, ("warning", warning), state="tombstone")
        await self._say(volume, f"cannot be deleted: {error.message}")
        if self._failures >= PATIENT_TRIES:
            await self._lease.run(lambda tx: answers.fail_deletion(tx, volume, error))
        return backoff(self._failures)

    async def _say(self, volume: Volume, trouble: str, **changes: object) -> None:
        changes["trouble"] = trouble
        if any(getattr(volume, name) != value for name, value in changes.items()):
            await self._change(volume, ("step", f"Volume {volume.name}: {trouble}"), **changes)

    async def _change(self, volume: Volume, event: Event, **changes: object) -> float:
        await self._lease.run(lambda tx: answers.answer(tx, volumes.change(tx, volume, event, **changes)))
        if volume.cluster_id:
            self._wake_cluster(volume.cluster_id)
        return AT_ONCE

    def _pause(self, error: ProviderError | None = None) -> float:
        self._tries += 1
        least = error.retry_after if isinstance(error, RateLimited) else 0
        return max(backoff(self._tries, first=0.2, longest=SLOWEST_POLL_SECONDS), least)
