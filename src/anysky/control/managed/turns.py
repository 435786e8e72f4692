"""Gives waiting tasks their turn to look for machines, by priority and then by age.

Tasks that want the same machines form a line. While there is no room, only the first of them keeps looking.
"""

import hashlib
from collections.abc import Callable

from msgspec.structs import replace

from anysky.api.plans import Offer
from anysky.control.managed import attempts
from anysky.state import clusters, managed, waiting_lines
from anysky.state.database import Transaction
from anysky.state.leases import Lease
from anysky.state.managed_rows import ManagedTask, key_of

# How many tasks of one line may be looking at once. Each that finds machines makes way for two more.
# After a shortage it starts again from one.
FIRST_WIDTH, WIDEST = 64, 1024
_OWN_CLUSTERS = "offers:"


def line_for(offers: list[Offer], num_nodes: int, workspace: str) -> str:
    kinds = sorted(
        {(o.cloud, o.region or "", o.instance_type or "", o.accelerator_label, o.use_spot) for o in offers}
    )
    return _OWN_CLUSTERS + hashlib.sha256(repr((kinds, num_nodes, workspace)).encode()).hexdigest()[:16]


class Turns:
    def __init__(
        self, lease: Lease, wake_job: Callable[[str], None], wake_cluster: Callable[[str], None]
    ) -> None:
        self._lease = lease
        self._wake_job = wake_job
        self._wake_cluster = wake_cluster
        self._widths: dict[str, tuple[int, int]] = {}  # by line: how many may be looking, and how many were
        self.has_room_news = False  # machines have been given back since the last step

    async def step(self) -> float | None:
        has_news, self.has_room_news = self.has_room_news, False
        job_ids, cluster_ids = await self._lease.run(lambda tx: self._hand_out(tx, has_news))
        for job_id in job_ids:
            self._wake_job(key_of(job_id))
        for cluster_id in cluster_ids:
            self._wake_cluster(cluster_id)
        return None

    async def report_fault(self, error: Exception) -> None:
        """It is in the server's log."""

    def close(self) -> None:
        """It holds nothing."""

    def _hand_out(self, tx: Transaction, has_room_news: bool) -> tuple[list[int], list[str]]:
        job_ids: list[int] = []
        cluster_ids: list[str] = []
        in_use = {*waiting_lines.those_with(tx, "waiting"), *waiting_lines.those_with(tx, "starved")}
        self._widths = {line: width for line, width in self._widths.items() if line in in_use}
        for line in sorted(line for line in in_use if line.startswith(_OWN_CLUSTERS)):
            for task in self._overtaken(tx, line):
                if cluster_id := attempts.withdraw(tx, task):
                    job_ids.append(task.job_id)
                    cluster_ids.append(cluster_id)
            for task in waiting_lines.first(tx, line, "starved", 1) if has_room_news else ():
                cluster_ids += _hurry(tx, task)
            for task in self._next_up(tx, line):
                managed.change_task(tx, task, None, stage="launching")
                job_ids.append(task.job_id)
        return job_ids, cluster_ids

    def _overtaken(self, tx: Transaction, line: str) -> list[ManagedTask]:
        starved = waiting_lines.first(tx, line, "starved")
        if not starved:
            return []
        self._widths[line] = 1, 0
        first = waiting_lines.first(tx, line, "waiting", 1)
        return starved if first and _place(first[0]) < _place(starved[0]) else starved[1:]

    def _next_up(self, tx: Transaction, line: str) -> list[ManagedTask]:
        if waiting_lines.first(tx, line, "starved", 1):
            return []
        width, before = self._widths.get(line, (FIRST_WIDTH, 0))
        launching = waiting_lines.length(tx, line, "launching")
        width = min(WIDEST, width + max(0, before - launching))
        waiting = waiting_lines.first(tx, line, "waiting", max(0, width - launching))
        # A lower priority must not race a higher one for the last machine.
        ahead = waiting_lines.highest_priority(tx, line, "launching")
        highest = max([each.priority for each in waiting[:1]] + ([] if ahead is None else [ahead]), default=0)
        admitted = [each for each in waiting if each.priority == highest]
        self._widths[line] = width, launching + len(admitted)
        return admitted


def _place(task: ManagedTask) -> tuple[int, int, int]:
    return -task.priority, task.job_id, task.id


def _hurry(tx: Transaction, task: ManagedTask) -> list[str]:
    """Only where a try is cheap, and what we gave back is likely to be what it waits for: on hosts."""
    attempt = [each for each in managed.attempts_of(tx, task.job_id) if each.task_id == task.id][-1]
    cluster = clusters.get(tx, attempt.cluster_id)
    search = cluster.search
    if search is None or search.resume_at <= tx.now or all(offer.instance_type for offer in search.offers):
        return []
    return [clusters.change(tx, cluster, None, search=replace(search, resume_at=0)).id]
