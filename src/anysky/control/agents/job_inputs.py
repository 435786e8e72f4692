"""Puts a job's files, buckets and volumes on every node, before the job itself is handed over."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.api.buckets import BucketMount
from anysky.api.calls import Upload
from anysky.api.statuses import JobStatus
from anysky.control import outcomes
from anysky.control.agents import bucket_mounts
from anysky.control.agents.links import Links
from anysky.control.machines import Machines, node_name
from anysky.errors import AnyskyError
from anysky.nodes.sync import sync_tree
from anysky.spec.containers import container_image
from anysky.state import clusters, events, jobs
from anysky.state.database import Transaction
from anysky.state.leases import Lease
from anysky.state.rows import Job, VolumeUse

_FIRST_PROGRESS_SECONDS = 2.0


class Supplies:
    """Raises Refusal if the job can never have them."""

    def __init__(self, machines: Machines, lease: Lease, links: Links, job: Job) -> None:
        self._machines = machines
        self._world = machines.world
        self._lease = lease
        self._links = links
        self._job = job

    async def put_in_place(self) -> bool:
        """False if the job turns out to have been handed over already.

        Mounts come first, so that the workdir's sync knows to leave them alone.
        """
        job = self._job
        for use in self._machines.cluster.volumes:
            await self._everywhere(f"mount the volume at {use.target}", functools.partial(self._show, use))
        mounted = [each for each in job.buckets if each.mode != "COPY"]
        steps: list[tuple[str, Callable[[], Awaitable[None]]]] = [
            (f"mounting {each.url} at {each.target}", functools.partial(self._mount, each))
            for each in mounted
        ]
        if job.uploads:
            steps.append((f"syncing {', '.join(each.target for each in job.uploads)}", self._sync))
        for each in (each for each in job.buckets if each.mode == "COPY"):
            steps.append((_copying(each), functools.partial(self._copy, each)))
        for doing, step in steps:
            if not await self._say(doing):
                return False
            await step()
        return True

    async def _show(self, use: VolumeUse, link: Link, _rank: int) -> str | None:
        """For every job, so that none runs on a node that has lost one."""
        fitting = use.fitting
        assert fitting is not None
        cluster, offer = self._machines.cluster, self._machines.group.offer
        image = container_image(cluster.resources[offer.alternative], offer.region)
        is_built_in = image is not None or fitting.source.kind == "provided"
        order = {
            "target": fitting.target,
            "source": fitting.in_container if is_built_in else fitting.on_host,
            "has_variables": use.mount.host_path is not None and not is_built_in,
            "is_ours": fitting.is_ours,
            "read_only": fitting.read_only,
        }
        warning: str | None = (await link.call("show_volume", order=order, epoch=self._lease.epoch))[
            "warning"
        ]
        return warning

    async def _sync(self) -> None:
        async def sync(upload: Upload, link: Link, _rank: int) -> str | None:
            store, epoch = self._world.uploads.on(upload.shelf), self._lease.epoch
            try:
                return await sync_tree(link, store, target=upload.target, tree=upload.tree, epoch=epoch)
            except Refusal as refusal:
                if refusal.code == "damaged":
                    await store.discard(upload.tree)
                raise

        for upload in self._job.uploads:
            await self._everywhere(f"put files in {upload.target}", functools.partial(sync, upload))

    async def _mount(self, mount: BucketMount) -> None:
        await self._attach(f"mount {mount.url} at {mount.target}", mount)
        await self._lease.run(lambda tx: _record_mount(tx, self._job.cluster_id, mount))

    async def _copy(self, mount: BucketMount) -> None:
        started = self._world.now()
        due = started + _FIRST_PROGRESS_SECONDS

        async def progress(done: int, total: int) -> None:
            nonlocal due
            if (now := self._world.now()) >= due:
                due = now + max(_FIRST_PROGRESS_SECONDS, (now - started) / 4)
                await self._say(f"{_copying(mount)}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB")

        await self._attach(f"copy {mount.url} to {mount.target}", mount, progress)
        await self._lease.run(lambda tx: _record_mount(tx, self._job.cluster_id, mount))

    async def _attach(
        self, what: str, mount: BucketMount, progress: bucket_mounts.Progress | None = None
    ) -> None:
        try:
            grant = await bucket_mounts.grant_to(self._machines, mount)
        except AnyskyError as error:
            raise Refusal("no_grant", f"cannot {what}: {error.one_line.rstrip('.')}") from error
        granted_at = time.time()  # the store's clock judges a grant, and the server's may be ahead
        try:
            await self._everywhere(
                what,
                lambda link, rank: bucket_mounts.attach(
                    link, mount, grant, self._lease.epoch, None if rank else progress
                ),
            )
        except Refusal:
            if not granted_at < (grant.expires_at or 0) <= time.time():
                raise
            await self._attach(
                what, mount, progress
            )  # a copy that outlasted its grant goes on with a new one

    async def _everywhere(self, what: str, work: Callable[[Link, int], Awaitable[str | None]]) -> None:
        job = self._job

        async def on_node(rank: int) -> None:
            link = self._links.link(rank)
            if link is None:
                raise LinkBroken(f"{node_name(rank)} is not linked")
            try:
                warning = await work(link, rank)
            except LinkBroken as error:
                if link.failure is not None:
                    raise
                raise Refusal("failed", f"cannot {what}: {error}") from error
            except Refusal as refusal:
                raise Refusal(refusal.code, f"cannot {what} on {node_name(rank)}: {refusal}") from refusal
            if warning and rank == 0:
                await self._lease.run(
                    lambda tx: events.record(tx, job.cluster_id, "warning", warning, job.id)
                )

        try:
            async with asyncio.TaskGroup() as group:
                for rank in self._links.by_rank:
                    group.create_task(on_node(rank))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _say(self, doing: str) -> bool:
        def announce(tx: Transaction) -> bool:
            stored = still_waiting(tx, self._job)
            if stored is not None and stored.reason != doing:
                jobs.change(tx, stored, reason=doing)
                events.record(tx, stored.cluster_id, "step", outcomes.sentence(doing), stored.id)
            return stored is not None

        return await self._lease.run(announce)


def still_waiting(tx: Transaction, job: Job) -> Job | None:
    stored = jobs.get(tx, job.cluster_id, job.id)
    return stored if stored and stored.status == JobStatus.INIT else None


def _copying(mount: BucketMount) -> str:
    return f"copying {mount.url} to {mount.target}"


def _record_mount(tx: Transaction, cluster_id: str, mount: BucketMount) -> None:
    """It takes the place of whatever was mounted at its target."""
    cluster = clusters.get(tx, cluster_id)
    kept = [each for each in cluster.buckets if each.target != mount.target or each == mount]
    buckets = kept if mount in kept or mount.mode == "COPY" else [*kept, mount]
    if buckets != cluster.buckets:
        clusters.change(tx, cluster, None, buckets=buckets)
