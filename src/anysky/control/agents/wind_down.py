"""Tells a cluster's nodes that it is ending, and waits for their hooks, writes and last logs."""

import asyncio
import contextlib
from collections.abc import Callable

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.agent.protocol.messages import HookResult, Parting, Unsaved
from anysky.control.world import World
from anysky.state import clusters, events
from anysky.state.database import Transaction
from anysky.state.files.blobs import hook_log_key, put_whole
from anysky.state.leases import Lease
from anysky.state.rows import Cluster, Job

# After the head has done all it can, a job that still has not ended is not waited for any longer.
_STRAGGLER_SECONDS = 5.0


class WindDown:
    def __init__(
        self, world: World, lease: Lease, head: Link, cluster: Cluster, wake: Callable[[], None]
    ) -> None:
        self._world = world
        self._lease = lease
        self._done_at: float | None = None
        self.head = head
        self.unsaved: list[Unsaved] = []
        self._task = asyncio.create_task(self._release(cluster))
        self._task.add_done_callback(lambda _: wake())

    def is_over(self, open_jobs: list[Job]) -> bool:
        if self._task.done() and not self._task.cancelled():
            self._task.result()
        if self._done_at is None:
            return False
        handed_over = [job for job in open_jobs if job.sealed_order is None]
        is_copying = any(job.status.is_terminal() for job in handed_over)
        return not handed_over or (not is_copying and self._world.now() - self._done_at > _STRAGGLER_SECONDS)

    def close(self) -> None:
        self._task.cancel()

    async def _release(self, cluster: Cluster) -> None:
        assert cluster.ending is not None
        event = "down" if cluster.wanted == "down" else "stop"
        try:
            parting: Parting = await self.head.call(
                "release",
                generation=cluster.generation,
                down=cluster.wanted == "down",
                cause=cluster.ending.cause,
                flush_seconds=cluster.ending.flush_seconds,
                epoch=self._lease.epoch,
            )
        except LinkBroken:
            return
        except Refusal:
            parting = {"hooks": [], "unsaved": []}
        results, self.unsaved = parting["hooks"], parting["unsaved"]
        await keep_hook_results(self._world, self._lease, event, results)
        self._done_at = self._world.now()


async def keep_hook_results(world: World, lease: Lease, event: str, results: list[HookResult]) -> None:
    if results:
        with contextlib.suppress(OSError):  # a full disk must not keep the machines
            await put_whole(world.blobs, hook_log_key(lease.object_id, event), _transcript(results))
    troubles = [f"on {each['node']} {trouble}" for each in results if (trouble := _trouble(each))]

    def warn(tx: Transaction) -> None:
        command = f"anysky logs {clusters.get(tx, lease.object_id).name} --hook {event}"
        events.record(
            tx, lease.object_id, "warning", f"A {event} hook {', '.join(troubles)}; see `{command}`"
        )

    if troubles:
        await lease.run(warn)


def _trouble(result: HookResult) -> str | None:
    verdict = result["verdict"]
    if verdict["outcome"] == "exited":
        return f"exited with code {verdict['exit_code']}" if verdict["exit_code"] else None
    return "ran out of time" if verdict["outcome"] == "timed_out" else f"was {verdict['outcome']}"


def _transcript(results: list[HookResult]) -> bytes:
    several_nodes = len({result["node"] for result in results}) > 1
    lines = [
        f"({result['node']}) {line}\n" if several_nodes else f"{line}\n"
        for result in results
        for line in result["output"].splitlines()
    ]
    return "".join(lines).encode()
