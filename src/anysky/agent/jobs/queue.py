"""The cluster's job queue, on the head."""

from __future__ import annotations

import contextlib
import os
import shutil

from anysky.agent import folder
from anysky.agent.changes import Changes, spawn
from anysky.agent.jobs import placement, ports
from anysky.agent.jobs.gang import Gang
from anysky.agent.jobs.job import Job
from anysky.agent.protocol.link import Refusal
from anysky.agent.protocol.messages import JobOrder
from anysky.agent.protocol.peers import Peer

SLOTS_PER_CPU, FEWEST_SLOTS = 2, 8  # for jobs that run at once
_HIGHEST = "highest-job.json"


class Queue:
    """Jobs start in order. None passes a setup; one that needs no cards passes those waiting for some."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self.jobs = {job.id: job for job in Job.load_all(changes)}
        self.highest: int = max([folder.read_json(_HIGHEST, 0), *self.jobs])
        self.peers: list[Peer] = []
        self.paused = True
        self._acknowledged: set[int] = set()
        self._running: set[int] = set()
        self._slots = max(FEWEST_SLOTS, SLOTS_PER_CPU * (os.cpu_count() or 1))
        for port in filter(None, (job.order.get("port") for job in self.jobs.values())):
            ports.hold(port)
        spawn(self._schedule_forever())

    @property
    def busy(self) -> bool:
        return any(not job.has_ended for job in self.jobs.values())

    def submit(self, order: JobOrder, is_shared_host: bool) -> None:
        """Jobs arrive in the order of their ids, so an id that is not the highest yet is a repeat."""
        if order["accelerators"] is None:
            order["accelerators"] = sum(self.peers[0].member["cards"].values())
        if order["id"] > self.highest:
            if is_shared_host and (port := order.get("port")):
                order["port"] = ports.claim(port)
            self.jobs[order["id"]] = Job.create(order, self._changes)
            self.highest = order["id"]

    def cancel(self, job_id: int, reason: str, grace: float = 0) -> None:
        """A job that has not arrived is refused when it does."""
        if job_id > self.highest:
            folder.write_json(_HIGHEST, job_id)
            self.highest = job_id
            self._changes.announce()
        job = self.jobs.get(job_id)
        if job is None or job.has_ended:
            return
        if job.phase is None:
            job.end("CANCELLED", reason, None)
        else:
            job.condemn("CANCELLED", reason, grace=grace)

    def get(self, job_id: int) -> Job:
        if job_id not in self.jobs:
            raise Refusal("unknown_job", f"the head has no job {job_id}")
        return self.jobs[job_id]

    def acknowledge(self, job_id: int) -> None:
        """The server has this job's verdict and log, so the head may forget it."""
        if job_id in self.jobs and self.jobs[job_id].has_ended:
            self._acknowledged.add(job_id)
            self._changes.announce()

    async def _schedule_forever(self) -> None:
        while True:
            self._forget_acknowledged()
            if self.peers:
                self._schedule()
            await self._changes.wait(1 if self.busy else None)

    def _forget_acknowledged(self) -> None:
        for job_id in [each for each in self._acknowledged if self.jobs[each].phase is None]:
            self._acknowledged.discard(job_id)
            job = self.jobs.pop(job_id)
            with contextlib.suppress(
                OSError
            ):  # then its folder stays, and goes on proving that the id is used
                folder.write_json(_HIGHEST, self.highest)
                shutil.rmtree(job.folder)
            self._changes.announce()

    def _schedule(self) -> None:
        setting_up: int | None = None
        # Each names the one just ahead, or the start of one job would change the reasons of all the others.
        last_for_cards: int | None = None
        for job in list(self.jobs.values()):
            if job.phase is None and not job.has_ended and job.id not in self._running and not self.paused:
                if setting_up is not None:
                    job.wait_for(f"waiting for the setup of job {setting_up}")
                elif last_for_cards is not None and job.order["accelerators"] and not job.needs_setup:
                    job.wait_for(f"waiting for accelerators, behind job {last_for_cards}")
                    last_for_cards = job.id
                elif not self._try_to_begin(job) and job.order["accelerators"]:
                    last_for_cards = last_for_cards or job.id
            if job.phase is not None and job.id not in self._running:
                self._running.add(job.id)
                spawn(self._run(job))
            if not job.has_ended and (job.needs_setup or (job.phase is None and job.id in self._running)):
                setting_up = setting_up or job.id

    def _try_to_begin(self, job: Job) -> bool:
        order = job.order
        if not order["setup"] and not order["run"]:
            job.end("SUCCEEDED", None, 0)
            return True
        if (preemption := self.peers[0].preemption) is not None:
            job.update(interruption="preempted")
            job.end("FAILED_DRIVER", preemption, None)
            return True
        if len(self._running) >= self._slots:
            job.wait_for(f"waiting for one of the {self._slots} jobs that may run at once to end")
            return False
        phase, count, cards = "run", order["num_nodes"], order["accelerators"] or 0
        if job.needs_setup:
            phase, count, cards = "setup", len(self.peers), 0
        # Waiting a moment for a link beats moving the job off the head just because it has only just started.
        settled = all(peer.link or peer.lost or peer.silent_seconds > 1 for peer in self.peers)
        places = placement.place(self._free_cards(), count, cards) if settled else None
        if places is not None:
            job.begin(phase, places)
        elif settled:
            self._explain_wait(job, count)
        return places is not None

    def _free_cards(self) -> dict[int, placement.Cards]:
        free = {node: peer.member["cards"] for node, peer in enumerate(self.peers) if _is_usable(peer)}
        for job in self.jobs.values():
            for node, taken in job.places:
                if node in free:
                    free[node] = placement.without(free[node], taken)
        return free

    def _explain_wait(self, job: Job, count: int) -> None:
        absent = [peer for peer in self.peers if not _is_usable(peer)]
        timeout = job.order["lost_node_timeout"]
        hopeless = [peer for peer in absent if peer.lost or peer.notice or peer.silent_seconds > timeout]
        if len(self.peers) - len(hopeless) < count:
            peer = hopeless[0]
            cause = f"{peer.member['name']} is {peer.lost}" if peer.lost else peer.describe_silence()
            job.update(interruption="preempted" if peer.notice else "lost")
            job.end("FAILED_DRIVER", f"it needs {count} nodes, but {peer.preemption or cause}", None)
        elif len(self.peers) - len(absent) < count:
            job.wait_for(f"waiting: {absent[0].describe_silence()}")
        else:
            job.wait_for("waiting for accelerators")

    async def _run(self, job: Job) -> None:
        await Gang(job, self.peers, self._changes).run()
        self._running.discard(job.id)
        self._changes.announce()


def _is_usable(peer: Peer) -> bool:
    return peer.link is not None and not peer.lost and peer.notice is None
