"""Hands jobs to the head, one at a time and in order: first their files to every node, then the job whole."""

import asyncio
import logging
from collections.abc import Callable

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.agent.protocol.messages import JobOrder
from anysky.api.statuses import JobStatus
from anysky.control import outcomes
from anysky.control.agents.job_inputs import Supplies, still_waiting
from anysky.control.agents.links import Links
from anysky.control.machines import Machines
from anysky.control.world import World
from anysky.errors import AnyskyError, ClusterNotUpError, RequestCancelled
from anysky.state import clusters, jobs
from anysky.state.database import Transaction
from anysky.state.leases import Lease, LeaseLost
from anysky.state.rows import Job

log = logging.getLogger(__name__)


class Delivery:
    def __init__(self, world: World, lease: Lease, links: Links, wake: Callable[[], None]) -> None:
        self._world = world
        self._lease = lease
        self._links = links
        self._wake = wake
        self._task: asyncio.Task[None] | None = None
        self._job_id = 0
        self._cancels_sent: dict[int, Link] = {}

    async def advance(self, head: Link, machines: Machines, open_jobs: list[Job], may_deliver: bool) -> None:
        """`head` must have reported once, so that a job still INIT is one that it did not have then."""
        waiting = [job for job in open_jobs if job.status == JobStatus.INIT]
        doomed = [job for job in open_jobs if job.cancel_reason and not job.status.is_terminal()]
        self._cancels_sent = {job.id: head for job in doomed if self._cancels_sent.get(job.id) is head}
        for job in doomed:
            # Cancelling an id that the head has not seen makes it refuse all lower ones too.
            if job.id not in self._cancels_sent and job not in waiting[1:]:
                await self._cancel(head, job)
        if not waiting or not may_deliver or not (self._task is None or self._task.done()):
            return
        job = waiting[0]
        if not (job.cancel_reason or job.is_withheld) and (
            self._links.all_up or not (job.uploads or job.buckets or machines.cluster.volumes)
        ):
            self._job_id = job.id
            self._task = asyncio.create_task(self._deliver(head, machines, job))
            self._task.add_done_callback(lambda _: self._wake())

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _cancel(self, head: Link, job: Job) -> None:
        if job.id == self._job_id:
            self.close()
        wish = {"job": job.id, "reason": job.cancel_reason, "grace": job.cancel_grace}
        has_arrived = await head.call("cancel", **wish, epoch=self._lease.epoch)
        self._cancels_sent[job.id] = head
        if not has_arrived:
            await self._fail(job, JobStatus.CANCELLED, RequestCancelled(job.cancel_reason or ""))
            self._wake()

    async def _deliver(self, head: Link, machines: Machines, job: Job) -> None:
        try:
            await self._hand_over(head, machines, job)
        except (LinkBroken, LeaseLost):
            return
        except Exception:
            log.exception("delivering job %s of %s failed", job.id, job.cluster_id)
            await asyncio.sleep(5)

    async def _hand_over(self, head: Link, machines: Machines, job: Job) -> None:
        assert job.sealed_order is not None
        order = self._world.vault.unseal(job.sealed_order, JobOrder)
        order["num_nodes"] *= machines.group.offer.hosts
        try:
            if not await Supplies(machines, self._lease, self._links, job).put_in_place():
                return None
            has_arrived = await head.call("submit", order=order, epoch=self._lease.epoch)
        except Refusal as refusal:
            if refusal.code in ("old_epoch", "closed"):
                return head.close(str(refusal))
            if refusal.code == "released":
                error: AnyskyError = ClusterNotUpError(
                    f"The job was not started: {refusal}.", "Launch it again."
                )
                return await self._fail(job, JobStatus.CANCELLED, error)
            return await self._fail(
                job, JobStatus.FAILED_SETUP, AnyskyError(f"{outcomes.sentence(str(refusal))}.")
            )
        if has_arrived:
            return await self._lease.run(lambda tx: _record_arrival(tx, job))
        error = AnyskyError(f"The cluster has already had a job {job.id}.", "Submit it again.")
        return await self._fail(job, JobStatus.FAILED_DRIVER, error)

    async def _fail(self, job: Job, status: JobStatus, error: AnyskyError) -> None:
        def fail(tx: Transaction) -> None:
            if stored := still_waiting(tx, job):
                outcomes.fail_job(tx, stored, status, error)
                outcomes.answer_requests(tx, clusters.get(tx, job.cluster_id))

        await self._lease.run(fail)


def _record_arrival(tx: Transaction, job: Job) -> None:
    if stored := still_waiting(tx, job):
        jobs.change(tx, stored, status=JobStatus.PENDING, reason=None)
        outcomes.answer_requests(tx, clusters.get(tx, job.cluster_id))
