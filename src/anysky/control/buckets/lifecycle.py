"""Makes and deletes buckets. Each step is on record first, and is taken up again after a crash."""

import asyncio
import contextlib
import functools
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any, Literal

from anysky.api.buckets import BucketInfo
from anysky.control.buckets.choice import Named
from anysky.control.world import World
from anysky.errors import AnyskyError, DatabaseUnavailableError, NotFoundError
from anysky.providers.contract import Account
from anysky.spec.config import Config
from anysky.spec.problems import did_you_mean
from anysky.state import buckets
from anysky.state.buckets import BucketRecord
from anysky.state.database import Conflict, Transaction
from anysky.storage.access import Access
from anysky.storage.bucket import Bucket, Missing, Refused, prefix_of
from anysky.storage.opening import open_bucket
from anysky.storage.urls import url_of

log = logging.getLogger(__name__)

# A launch that never arrives, as when its upload is interrupted, keeps its buckets this long.
_HOLD_SECONDS = 3 * 86400
_LATE_CREATE_SECONDS = 3600
_RETRY_SECONDS = 60
_STATUSES: dict[str, Literal["INIT", "READY", "DELETING"]] = {
    "creating": "INIT",
    "ready": "READY",
    "deleting": "DELETING",
}


class BucketKeeper:
    def __init__(self, world: World, turns: defaultdict[str, asyncio.Lock] | None = None) -> None:
        self._world = world
        self._database = world.database
        self._turns = defaultdict(asyncio.Lock) if turns is None else turns

    def within(self, world: World) -> "BucketKeeper":
        return BucketKeeper(world, self._turns)

    async def listing(self) -> list[BucketInfo]:
        return await self._database.run(lambda tx: [_info(tx, record) for record in buckets.every(tx)])

    async def provide(self, named: Named, cluster: str, owner: str, account: Account) -> None:
        """Returns once the bucket is there, and is held for the cluster."""

        def note(tx: Transaction) -> BucketRecord:
            record, held = buckets.find(tx, named.name), {cluster: tx.now + _HOLD_SECONDS}
            use = {
                **self._credentials(account),
                "last_use": f"anysky launch -c {cluster}" if cluster else "anysky jobs launch",
            }
            if record is None:
                record = BucketRecord(
                    name=named.name,
                    owner=owner,
                    workspace=tx.scope.workspace,
                    state="creating" if named.is_new else "ready",
                    location=named.location,
                    url=url_of(named.location),
                    mark=self._world.token(24) if named.is_new else None,
                    persistent=named.persistent or not named.is_new,
                    holds=held,
                    created_at=tx.now,
                    **use,
                )
                buckets.add(tx, record, f"{owner} asked for it" if named.is_new else "it was there already")
                return record
            tx.scope.require_here(record, f"The bucket named {named.name}")
            if record.state == "deleting" or record.url != url_of(named.location):
                raise AnyskyError(f"The bucket named {named.name} changed meanwhile.", "Launch again.")
            persistent = record.persistent or named.persistent
            return buckets.change(tx, record, None, holds=record.holds | held, persistent=persistent, **use)

        async with self._turns[named.name]:
            was_tried = await self._database.run(lambda tx: buckets.find(tx, named.name))
            record = await self._database.run(note)
            if record.state == "creating":
                must_look = was_tried or record.location.path
                async with self._opened(record) as bucket:
                    if not (must_look and await self._settle_creation(record, bucket)):
                        await self._create(record, bucket)

    async def delete(self, name: str, account: Account) -> str:
        """Says what became of the bucket."""

        def doom(tx: Transaction) -> BucketRecord:
            if (record := buckets.find(tx, name)) is None:
                hint = did_you_mean(name, [each.name for each in buckets.every(tx)])
                raise NotFoundError(
                    f"There is no bucket named {name}.", hint or "`anysky storage ls` lists them."
                )
            tx.scope.require_own(record, f"The bucket {record.url}")
            tx.scope.require_here(record, f"The bucket {record.url}")
            if users := sorted(buckets.living_users(tx, record).values()):
                problem = f"The bucket {record.url} is in use by {', '.join(users)}."
                raise AnyskyError(problem, "First take those clusters down, or cancel those jobs.")
            return buckets.change(tx, record, None, **self._credentials(account))

        async with self._turns[name]:
            record = await self._database.run(doom)
            if record.state == "creating":
                async with self._opened(record) as bucket:
                    await self._settle_creation(record, bucket)
            record = await self._database.run(
                lambda tx: buckets.change(tx, doom(tx), "its deletion was asked for", state="deleting")
            )
            return await self._remove(record)

    async def run(self) -> None:
        """Finishes what a crash cut short, and deletes the buckets that were only for their clusters."""
        while True:
            with contextlib.ExitStack() as stack:
                changes = [stack.enter_context(self._database.following(buckets.CHANGES))]
                try:
                    records = await self._database.run(buckets.every)
                    users = {user for each in records if not each.persistent for user in each.users}
                    changes += (stack.enter_context(self._database.following(user)) for user in users)
                    await asyncio.gather(
                        *(self._review(each.name) for each in records if _is_unsettled(each))
                    )
                except (Conflict, DatabaseUnavailableError):
                    pass  # it is tried again
                except Exception:
                    log.exception("cannot review the buckets")
                waits = [asyncio.ensure_future(changed.wait()) for changed in changes]
                try:
                    await asyncio.wait(waits, timeout=_RETRY_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for wait in waits:
                        wait.cancel()

    async def _review(self, name: str) -> None:
        def doom_if_done(tx: Transaction) -> BucketRecord | None:
            record = buckets.find(tx, name)
            if record is None or record.state != "ready" or record.persistent:
                return record
            if buckets.living_users(tx, record) or any(until > tx.now for until in record.holds.values()):
                return record
            return buckets.change(tx, record, "its last cluster has ended", state="deleting")

        if self._turns[name].locked():
            return
        async with self._turns[name]:
            record = await self._database.run(doom_if_done)
            with contextlib.suppress(AnyskyError):  # it is on the record, and is tried again
                if record and record.state == "deleting":
                    await self._remove(record)
                elif record and record.state == "creating":
                    async with self._opened(record) as bucket:
                        is_there = await self._settle_creation(record, bucket)
                    watched = self._world.stopwatch.surely_since(record.created_at)
                    if not is_there and watched > _LATE_CREATE_SECONDS:
                        await self._database.run(
                            lambda tx: buckets.forget(tx, record, "it was never created")
                        )

    async def _create(self, record: BucketRecord, bucket: Bucket) -> None:
        try:
            await bucket.create(record.mark or "")
        except (Refused, Missing) as refusal:
            cause = refusal.message
            await self._database.run(lambda tx: buckets.forget(tx, record, cause))
            raise
        changes = {"state": "ready", "reason": None, "location": bucket.location}
        with contextlib.suppress(Conflict):  # another server has seen it there
            await self._database.run(lambda tx: buckets.change(tx, record, "created", **changes))

    async def _settle_creation(self, record: BucketRecord, bucket: Bucket) -> bool:
        """False while it is not there. A folder of a bucket needs no creating."""
        try:
            is_ours = record.location.path or await bucket.finish_creating(
                record.mark or "", record.created_at
            )
        except Missing:
            return False
        changes: dict[str, object] = {"state": "ready", "reason": None, "location": bucket.location}
        if not is_ours:
            changes |= {"mark": None, "persistent": True}
        cause = "created" if is_ours else "someone else created it first"
        await self._database.run(lambda tx: buckets.change(tx, record, cause, **changes))
        return True

    async def _remove(self, record: BucketRecord) -> str:
        outcome = f"Forgot {record.url}. It was not created by anysky, so it and its files are still there."
        if record.mark is not None:
            async with self._opened(record) as bucket:
                try:
                    if record.location.path:
                        await bucket.clear(prefix_of(record.location.path))
                        outcome = f"Deleted {record.url}."
                    elif await bucket.mark() == record.mark:
                        await bucket.remove()
                        outcome = f"Deleted {record.url}."
                    else:
                        outcome = (
                            f"Forgot {record.url}, and left it: it lacks the mark that anysky gave its own."
                        )
                except Missing:
                    outcome = f"Forgot {record.url}, which was gone already."
        await self._database.run(lambda tx: buckets.forget(tx, record, outcome))
        return outcome

    @contextlib.asynccontextmanager
    async def _opened(self, record: BucketRecord) -> AsyncIterator[Bucket]:
        """A failure within is put on the record."""

        def note(tx: Transaction, reason: str) -> None:
            if (now := buckets.find(tx, record.name)) and now.reason != reason:
                buckets.change(tx, now, None if now.reason else reason, reason=reason)
                tx.touched.discard(buckets.CHANGES)  # or it would be tried again at once

        try:
            variables = self._world.vault.unseal(record.sealed_variables, dict[str, str])
            async with Access(variables, Config(record.config)) as access:
                yield await open_bucket(record.location, access)
        except AnyskyError as error:
            await self._database.run(functools.partial(note, reason=error.message))
            raise

    def _credentials(self, account: Account) -> dict[str, Any]:
        config = {key: value for key, value in account.config.data.items() if key in ("storage", "azure")}
        return {"config": config, "sealed_variables": self._world.vault.seal(account.variables)}


def _is_unsettled(record: BucketRecord) -> bool:
    return record.state != "ready" or not record.persistent


def _info(tx: Transaction, record: BucketRecord) -> BucketInfo:
    return BucketInfo(
        name=record.name,
        store=[record.location.store.upper()],
        url=record.url,
        region=record.location.region,
        status=_STATUSES[record.state],
        reason=record.reason,
        created_by_anysky=record.mark is not None,
        persistent=record.persistent,
        clusters=sorted(buckets.living_users(tx, record).values()),
        launched_at=record.created_at,
        last_use=record.last_use,
    )
