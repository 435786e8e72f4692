"""Puts buckets on a cluster's nodes, and keeps their access fresh for as long as they are mounted."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import msgspec

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.api.buckets import BucketMount, Grant
from anysky.control.agents.links import Links
from anysky.control.coordination.workqueue import backoff
from anysky.control.machines import Machines, latest_account, node_name
from anysky.errors import AnyskyError
from anysky.state import events
from anysky.state.leases import Lease, LeaseLost

# Timers do not run while this computer sleeps, so the clock is looked at this often.
_LOOK_SECONDS = 60.0

Progress = Callable[[int, int], Awaitable[None]]


async def grant_to(machines: Machines, mount: BucketMount) -> Grant:
    from anysky.storage.grants import grant_for

    account = latest_account(machines.world, machines.cluster)
    has_identity = machines.unverified_provider().gives_identity(machines.cluster.name)
    cloud = machines.group.provider if has_identity else None
    return await grant_for(mount, account.variables, account.config, own_identity_on=cloud)


async def attach(
    link: Link, mount: BucketMount, grant: Grant, epoch: int, progress: Progress | None = None
) -> str | None:
    """Returns the node's warning, if it has one."""
    order = {**msgspec.structs.asdict(mount), "grant": msgspec.structs.asdict(grant)}
    del order["location"]
    with link.open("attach_bucket", order=order, epoch=epoch) as stream:
        while "progress" in (message := await stream.receive_json()):
            if progress is not None:
                await progress(*message["progress"])
    warning: str | None = message["warning"]
    return warning


class MountKeeper:
    """For the mounts that a job has made. A node mounts them again by itself; this brings their grants."""

    def __init__(self, lease: Lease, links: Links, wake: Callable[[], None]) -> None:
        self._lease = lease
        self._links = links
        self._wake = wake
        self._kept: tuple[list[BucketMount], dict[int, Link]] = ([], {})
        self._tasks: list[asyncio.Task[None]] = []
        self._machines: Machines | None = None
        self.has_tried = True  # each linked node has been offered fresh grants

    def keep(self, machines: Machines) -> None:
        self._machines, mounts = machines, machines.cluster.buckets
        links = {
            rank: each.link for rank, each in self._links.by_rank.items() if each.link and each.settings_sent
        }
        if (mounts, links) == self._kept:
            return
        self.close()
        self._kept = (mounts, links)
        if mounts and links:
            self.has_tried = False
            work = [self._renew_all(mounts, links), *map(self._pass_on_news, links, links.values())]
            self._tasks = list(map(asyncio.create_task, work))

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._tasks, self._kept, self.has_tried = [], ([], {}), True

    async def _renew_all(self, mounts: list[BucketMount], links: dict[int, Link]) -> None:
        assert self._machines is not None
        now, due, failures = (
            self._machines.world.now,
            dict.fromkeys(range(len(mounts)), 0.0),
            [0] * len(mounts),
        )
        with contextlib.suppress(LinkBroken, LeaseLost):
            while due:
                for index in [index for index, moment in due.items() if moment <= now()]:
                    try:
                        expires_at = await self._renew(mounts[index], links)
                    except (AnyskyError, Refusal) as error:
                        failures[index] += 1
                        due[index] = now() + backoff(failures[index], first=5, longest=300)
                        if failures[index] == 1:
                            await self._warn(f"Cannot renew the access to {mounts[index].url}: {error}")
                        continue
                    failures[index] = 0
                    del due[index]
                    if expires_at is not None:
                        due[index] = now() + max(1.0, (expires_at - time.time()) / 3)
                if not self.has_tried:
                    self.has_tried = True
                    self._wake()
                await asyncio.sleep(min([_LOOK_SECONDS, *(moment - now() for moment in due.values())]))

    async def _renew(self, mount: BucketMount, links: dict[int, Link]) -> float | None:
        assert self._machines is not None
        grant = await grant_to(self._machines, mount)
        await asyncio.gather(*(attach(link, mount, grant, self._lease.epoch) for link in links.values()))
        return grant.expires_at

    async def _pass_on_news(self, rank: int, link: Link) -> None:
        with contextlib.suppress(LinkBroken, LeaseLost, Refusal), link.open("bucket_news") as stream:
            while True:
                await self._warn(f"{await stream.receive_json()} ({node_name(rank)})")

    async def _warn(self, text: str) -> None:
        await self._lease.run(lambda tx: events.record(tx, self._lease.object_id, "warning", text))
