"""Lets a head that cannot stop leave its verdicts and logs in `jobs.bucket`, and fetches them from there."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import msgspec

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.agent.protocol.messages import JobReport, result_names
from anysky.api.buckets import BucketMount
from anysky.control.agents.bucket_mounts import grant_to
from anysky.control.agents.head_follower import update_job
from anysky.control.coordination.workqueue import backoff
from anysky.control.machines import Machines, latest_account
from anysky.control.world import World
from anysky.errors import AnyskyError
from anysky.spec.config import Config
from anysky.state import events, jobs
from anysky.state.database import Transaction
from anysky.state.files.blobs import job_log_key
from anysky.state.leases import Lease, LeaseLost
from anysky.state.rows import Cluster, Job

if TYPE_CHECKING:
    from anysky.storage.bucket import Bucket

FOLDER = "anysky-results"
RETRY_SECONDS = 10.0
_PATIENCE_SECONDS = 600.0
_BRIEF_SECONDS = 5.0
_LOOK_SECONDS = 60.0  # timers do not run while this computer sleeps
_CHUNK_BYTES = 8 * 1024 * 1024


def _bucket_url(cluster: Cluster) -> str | None:
    url: str | None = Config(cluster.config).get("jobs.bucket")
    return url if cluster.keeper and cluster.may_release_itself else None


def _is_needed(machines: Machines) -> bool:
    """A head that powers off to a stop keeps them on its disk."""
    if not _bucket_url(machines.cluster):
        return False
    return machines.unverified_provider().ending(machines.spec)["grace_seconds"] > 0


@contextlib.asynccontextmanager
async def _opened(world: World, cluster: Cluster) -> AsyncIterator["Bucket"]:
    """Its location is the cluster's own folder."""
    from anysky.storage import opening, urls
    from anysky.storage.access import Access

    account = latest_account(world, cluster)
    location = urls.below(urls.parse_url(_bucket_url(cluster) or ""), f"{FOLDER}/{cluster.id}")
    async with Access(account.variables, account.config) as access:
        yield (await opening.find(location, access, only_reading=False)).bucket


class Results:
    def __init__(self, world: World, lease: Lease) -> None:
        self._world = world
        self._lease = lease
        self._head: Link | None = None
        self._task: asyncio.Task[None] | None = None
        self._failing_since: float | None = None

    def keep_granted(self, machines: Machines, head: Link) -> None:
        if head is not self._head:
            self.close()
            self._head = head
            if _is_needed(machines):
                self._task = asyncio.create_task(self._renew(machines, head))

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._task = self._head = None

    async def fetch(self, machines: Machines, open_jobs: list[Job], was_watched: bool) -> bool:
        """For a head that is gone. False if the store has not answered, and is worth waiting for."""
        handed_over = [job for job in open_jobs if not job.is_withheld]
        if not handed_over or not _is_needed(machines):
            return True
        try:
            async with asyncio.timeout(_BRIEF_SECONDS if was_watched else _PATIENCE_SECONDS):
                async with _opened(self._world, machines.cluster) as bucket:
                    for job in handed_over:
                        await self._fetch_job(bucket, job)
        except (AnyskyError, OSError, msgspec.DecodeError) as error:
            now = self._world.now()
            if self._failing_since is None:
                self._failing_since = now
                await self._warn(f"Cannot read `jobs.bucket`, where the head may have left results: {error}")
            return was_watched or now - self._failing_since > _PATIENCE_SECONDS
        return True

    async def remove(self, cluster: Cluster) -> None:
        """Unless they could not be read."""
        if _bucket_url(cluster) and cluster.up_generation and self._failing_since is None:
            with contextlib.suppress(AnyskyError, OSError):
                async with asyncio.timeout(_BRIEF_SECONDS), _opened(self._world, cluster) as bucket:
                    await bucket.clear(f"{bucket.location.path}/")

    async def _renew(self, machines: Machines, head: Link) -> None:
        now, failures = self._world.now, 0
        with contextlib.suppress(LinkBroken, LeaseLost):
            while True:
                try:
                    expires_at, failures = await self._grant(machines, head), 0
                    if expires_at is None:
                        return
                    due = now() + max(1.0, (expires_at - time.time()) / 3)
                except (AnyskyError, Refusal) as error:
                    failures += 1
                    due = now() + backoff(failures, first=5, longest=600)
                    if failures == 1:
                        await self._warn(f"The head cannot be given access to `jobs.bucket`: {error}")
                while now() < due:
                    await asyncio.sleep(min(_LOOK_SECONDS, due - now()))

    async def _grant(self, machines: Machines, head: Link) -> float | None:
        async with _opened(self._world, machines.cluster) as bucket:
            place = bucket.location
            mount = BucketMount(target="", url=bucket.url(place.path), location=place, mode="MOUNT")
        grant = await grant_to(machines, mount)
        await head.call("keep_results_in", grant=msgspec.structs.asdict(grant), epoch=self._lease.epoch)
        return grant.expires_at

    async def _fetch_job(self, bucket: "Bucket", job: Job) -> None:
        blobs, key = self._world.blobs, job_log_key(job.cluster_id, job.id)
        log_name, verdict_name = (f"{bucket.location.path}/{name}" for name in result_names(job.id))
        if (verdict := await bucket.entry(verdict_name)) is None:
            return
        told = msgspec.json.decode(await bucket.read(verdict, 0, verdict.size), type=JobReport)
        if (whole := await bucket.entry(log_name)) is not None:
            for start in range(await blobs.size(key) or 0, whole.size, _CHUNK_BYTES):
                length = min(_CHUNK_BYTES, whole.size - start)
                await blobs.append(key, start, bytes(await bucket.read(whole, start, length)))
            await blobs.make_durable(key)
            self._world.database.announce(key)
        await self._lease.run(functools.partial(_record, job=job, told=told))

    async def _warn(self, text: str) -> None:
        await self._lease.run(lambda tx: events.record(tx, self._lease.object_id, "warning", text))


def _record(tx: Transaction, job: Job, told: JobReport) -> None:
    if (stored := jobs.get(tx, job.cluster_id, job.id)) and stored.is_open:
        jobs.change(tx, update_job(tx, stored, told), is_open=False)
        events.record(tx, job.cluster_id, "note", f"The result of job {job.id} was read from `jobs.bucket`")
