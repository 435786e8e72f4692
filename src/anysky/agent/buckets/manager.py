"""The buckets of this node: puts them in place, keeps them mounted, and sees their writes saved."""

from __future__ import annotations

import asyncio
import glob
import hashlib
import os
from typing import Any, Awaitable, Callable

from anysky.agent import folder, processes
from anysky.agent.buckets import copying, fuse
from anysky.agent.buckets.mount import RECORD, Mount, in_thread
from anysky.agent.changes import Changes, spawn
from anysky.agent.environment import destinations
from anysky.agent.environment.shell import home_of
from anysky.agent.protocol.link import Arguments, Refusal, Stream
from anysky.agent.protocol.messages import BucketOrder, Settings, Unsaved

_ROOT = "buckets"
_LOOK_SECONDS = 2.0
_RETRY_SECONDS = 15.0
_MOST_NAMES = 20
_MOST_NEWS = 20
_SHAPE = ("url", "mode", "read_only", "cache")

Progress = Callable[[int], Awaitable[None]]


class Buckets:
    def __init__(
        self,
        settings: Callable[[], Settings],
        find_rclone: Callable[[], Awaitable[str]],
        is_in_use: Callable[[], bool],
    ) -> None:
        self._is_in_use = is_in_use
        self._settings = settings
        self._find_rclone = find_rclone
        self._changes = Changes()
        self._changing = asyncio.Lock()
        self._news: list[str] = []
        self._faults: dict[str, str] = {}  # by target, while a mount cannot be brought back
        self._keeper: asyncio.Future[None] | None = None
        self._has_looked = False
        records = {os.path.dirname(path): folder.read_json(path) for path in glob.glob(f"{_ROOT}/*/{RECORD}")}
        mounts = [Mount(place, record) for place, record in records.items()]
        self._mounts = {mount.order["target"]: mount for mount in mounts}

    @property
    def points(self) -> list[str]:
        """The paths that lead into a bucket or a volume."""
        return [mount.record["point"] for mount in self._mounts.values()] + destinations.links()

    def keep_mounted(self) -> None:
        if self._keeper is None:
            self._has_looked = False
            self._keeper = spawn(self._keep())

    async def require_all(self) -> None:
        """Before a script starts, which would write to the bare disk where a mount is missing."""
        if self._mounts and self._keeper is not None:
            await self._look_at_all()
            for target, cause in self._faults.items():
                raise Refusal("no_mount", f"the bucket at {target} is not mounted: {cause}")

    async def attach(self, stream: Stream, arguments: Arguments) -> dict[str, str | None]:
        order: BucketOrder = arguments["order"]
        settings, is_folder = self._settings(), order["grant"]["backend"]["type"] == "local"
        if self._keeper is None:
            raise Refusal("released", "the cluster is shutting down")
        if is_folder and not os.path.exists(order["grant"]["root"]):
            raise Refusal("no_folder", "it is a folder that this node cannot see; name another `store`")
        async with self._changing:
            mount = self._mounts.get(order["target"])
            if mount is not None and _shape(mount.order) == _shape(order):
                await mount.renew(order["grant"])
                await self._revive(mount)
                if order["target"] in self._faults:
                    raise Refusal("failed", self._faults[order["target"]])
                return {"warning": None}
            if mount is not None:
                await self._remove(mount)
            destination = destinations.resolve(order["target"], home_of(settings), settings["shared_host"])
            if order["mode"] == "COPY":
                destination.refuse_within(self.points)
            elif is_folder:
                destination.link_to(order["grant"]["root"])
            else:
                await asyncio.shield(self._add(order, destination))
        if order["mode"] == "COPY" and is_folder:
            await copying.copy_folder(order, destination)
        elif order["mode"] == "COPY":
            await copying.copy_bucket(stream, order, destination, await self._find_rclone())
        destination.publish()
        return {"warning": destination.warning}

    async def send_news(self, stream: Stream, _arguments: Arguments) -> None:
        while True:
            await self._changes.until(lambda: self._news)
            await stream.send_json(self._news[0])
            del self._news[0]

    async def flush(
        self, seconds: float, *, everything: bool, progress: Progress | None = None
    ) -> list[Unsaved]:
        """Waits for the files written so far. Unless `everything` is asked for, not for those still open."""
        mounts = [mount for mount in self._mounts.values() if not mount.order["read_only"]]
        if not mounts:
            return []
        loop = asyncio.get_running_loop()
        started = loop.time()
        await asyncio.sleep(0.05)  # the kernel tells rclone of a closed file only after the process has gone
        waiting = {mount: await mount.unsaved() for mount in mounts}
        for mount in mounts if not everything else ():
            waiting[mount] -= set(await mount.open_files()) if waiting[mount] else set()
        while any(waiting.values()) and loop.time() - started < seconds and self._keeper is not None:
            if progress is not None and loop.time() - started > 1:
                await progress(sum(map(len, waiting.values())))
            await asyncio.gather(*(mount.hurry() for mount in mounts))
            await asyncio.sleep(min(0.05 + (loop.time() - started) / 10, 2))
            for mount in mounts:
                now = await mount.unsaved()
                waiting[mount] = now if everything else waiting[mount] & now
        return [_unsaved(mount, names, mount.last_error()) for mount, names in waiting.items() if names]

    async def lost_since(self, moment: float) -> list[Unsaved]:
        """The files that waiting cannot save."""
        await self._look_at_all()
        losses = {mount: await mount.lost_since(moment) for mount in list(self._mounts.values())}
        return [_unsaved(mount, set(lost), f" ({lost[min(lost)]})") for mount, lost in losses.items() if lost]

    async def close(self, seconds: float) -> list[Unsaved]:
        """Until the next `keep_mounted`."""
        await asyncio.gather(*map(_end_holders, self._mounts.values()))
        unsaved = await self.flush(seconds, everything=True)
        async with self._changing:
            if self._keeper is not None:
                self._keeper.cancel()
            self._keeper = None
            await asyncio.gather(*(mount.stop() for mount in self._mounts.values()))
        return unsaved

    async def _add(self, order: BucketOrder, destination: destinations.Destination) -> None:
        route = await in_thread(fuse.prepare, self._settings()["shared_host"])
        program = await self._find_rclone()
        name = hashlib.sha256(order["target"].encode(errors="replace")).hexdigest()[:12]
        if route.folders is None or destination.path in route.folders[1:]:
            destination.make_room(is_one_file=False)
            point = os.path.realpath(destination.path)
        else:
            point = os.path.join(route.folders[0], name)
            os.makedirs(point, exist_ok=True)
            destination.link_to(point)
        for other in self._mounts.values():
            if other.record["point"] == point:
                problem = f"{other.order['url']} is mounted there, as {other.order['target']}"
                raise Refusal("in_the_way", f"{problem}; spell the path that way to replace it")
        seen_at = list(filter(None, (point, destination.shown_at)))
        mount = Mount(os.path.join(_ROOT, name), {"order": order, "point": point, "at": seen_at})
        try:
            await mount.start(program, route)
            await mount.check_access(program)
        except (Refusal, OSError):
            await mount.remove()
            raise
        self._mounts[order["target"]] = mount
        self._changes.announce()

    async def _remove(self, mount: Mount) -> None:
        if names := await mount.unsaved():
            problem = f"{len(names)} files written there are not yet in {mount.order['url']}"
            raise Refusal("unsaved", f"{problem}, such as {min(names)}; try again once they are")
        await mount.remove()
        del self._mounts[mount.order["target"]]
        self._faults.pop(mount.order["target"], None)

    async def _keep(self) -> None:
        while True:
            await self._look_at_all()
            self._has_looked = True
            await self._changes.until(lambda: self._mounts)
            await asyncio.sleep(_RETRY_SECONDS if self._faults else _LOOK_SECONDS)

    async def _look_at_all(self) -> None:
        async with self._changing:
            if self._keeper is not None:
                await asyncio.gather(*map(self._revive, self._mounts.values()))

    async def _revive(self, mount: Mount) -> None:
        target, fault = mount.order["target"], None
        try:
            fault = await mount.fault()
            # Some stores take new credentials only by a remount, which would break what is running.
            if fault is None and (not mount.record["awaits_remount"] or self._is_in_use()):
                return
            route = await in_thread(fuse.prepare, self._settings()["shared_host"])
            await mount.start(await self._find_rclone(), route)
        except (Refusal, OSError) as error:
            if target not in self._faults:
                self._tell(f"The bucket at {target} cannot be mounted again: {error}")
            self._faults[target] = str(error)
            return
        # After a boot, nothing is expected to be mounted.
        if fault and (self._has_looked or target in self._faults):
            self._tell(f"The mount at {target} is back after {fault}; programs that were using it may fail")
        self._faults.pop(target, None)

    def _tell(self, news: str) -> None:
        self._news = [*self._news, news][-_MOST_NEWS:]
        self._changes.announce()


def _shape(order: BucketOrder) -> list[Any]:
    fields: dict[str, Any] = dict(order)
    return [fields[name] for name in _SHAPE] + [order["grant"]["root"]]


async def _end_holders(mount: Mount) -> None:
    """rclone sends no file that is open, even to a `tail` in a shell, and the node is ending anyway."""
    if names := await mount.unsaved():
        holders = {pid for name, pids in (await mount.open_files()).items() if name in names for pid in pids}
        if holders:
            await in_thread(
                processes.end,
                lambda: [pid for pid in processes.marked(folder.NODE_MARK, os.getcwd()) if pid in holders],
            )


def _unsaved(mount: Mount, names: set[str], cause: str) -> Unsaved:
    return {
        "url": mount.order["url"],
        "count": len(names),
        "names": sorted(names)[:_MOST_NAMES],
        "cause": cause,
    }
