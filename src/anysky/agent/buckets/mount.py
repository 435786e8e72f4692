"""One mounted bucket. Its rclone is detached, so that it outlives a restart or an upgrade of the agent."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import time
from typing import Any, Callable, TypeVar

from anysky.agent import folder
from anysky.agent.buckets import fuse, lost_writes, rclone, write_cache
from anysky.agent.buckets.rclone import Rclone
from anysky.agent.protocol.link import Refusal
from anysky.agent.protocol.messages import BucketOrder, Grant

RECORD = "mount.json"
_LOCK = "rclone.lock"
_LOG = "rclone.log"
_CACHE = "cache"
_MOUNT_SECONDS = 30
_PROBE_SECONDS = 20
_MISSED_ANSWERS = 3
_MAX_LOG_BYTES = 10 * 1024 * 1024
_MOST_LOSSES = 1000
# S3 takes 10,000 parts, and a stream's size is not known ahead: rclone's own 5 MiB would end it at 48 GiB.
_STREAMING = {"s3": {"chunk_size": "32M"}}
_S3_KEYS = ("access_key_id", "secret_access_key", "session_token")

_FLAGS = {
    # A new file goes straight to the bucket, and `close` waits for it. Only edits pass through the disk.
    "MOUNT": {"vfs_cache_mode": "minimal", "dir_cache_time": "1s"},
    "MOUNT_CACHED": {"vfs_cache_mode": "full", "dir_cache_time": "10s", "vfs_cache_min_free_space": "2G"},
}
_COMMON_FLAGS = {"vfs_write_back": "1s", "vfs_cache_poll_interval": "10s", "file_perms": "0777"}

T = TypeVar("T")


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(None, work, *arguments)


class Mount:
    """Its record has the `order`, the `point` that rclone covers, and the paths that tasks see it `at`.

    It also has the files that were `lost`, each with when and why.
    """

    def __init__(self, place: str, record: dict[str, Any]) -> None:
        self.place = place
        self.record = record
        self._process: subprocess.Popen[bytes] | None = None
        self._missed_answers = 0
        self._log_offset: int = record.get("log_offset", 0)

    @property
    def order(self) -> BucketOrder:
        order: BucketOrder = self.record["order"]
        return order

    @property
    def is_running(self) -> bool:
        if self._process is not None:
            self._process.poll()
        return folder.is_locked(self._path(_LOCK))

    def store(self, **changes: object) -> None:
        self.record = {**self.record, **changes}
        os.makedirs(self.place, mode=0o700, exist_ok=True)
        folder.write_json(self._path(RECORD), self.record)

    async def start(self, program: str, route: fuse.Route) -> None:
        runner = Rclone(program, self.place, self._grant)
        await self.stop()
        await self._look_for_losses()
        self._log_offset = 0
        self.store(awaits_remount=False, log_offset=0)
        # A job that is running writes to the bare folder meanwhile, and the new mount would hide that.
        bare = os.open(self.record["point"], os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._spawn(runner, route)
            await self._await_mounted()
        finally:
            await self._clear_bare_folder(bare)

    def _spawn(self, runner: Rclone, route: fuse.Route) -> None:
        lock = folder.wait_for_lock(self._path(_LOCK))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(rclone.CONTROL_SOCKET))
        try:
            with open(self._path(_LOG), "ab") as log:
                log.truncate(0)
                self._process = subprocess.Popen(
                    runner.command("mount", *self._flags(route), runner.source, self.record["point"]),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.place,
                    env={
                        **runner.environment,
                        "PATH": f"{route.programs}:{os.environ.get('PATH', os.defpath)}",
                    },
                    pass_fds=[lock],
                    start_new_session=True,
                )
            os.ftruncate(lock, 0)
            os.write(lock, str(self._process.pid).encode())
        finally:
            os.close(lock)

    async def _clear_bare_folder(self, bare: int) -> None:
        try:
            if (since := self.record.get("first_mounted_at")) is None:
                self.store(first_mounted_at=time.time())
            elif not fuse.is_in_a_bucket(self.record["point"]):
                shelter = f"{self.record['point']}.unsaved"
                self._note_lost(await in_thread(lost_writes.set_aside, bare, since, shelter))
        finally:
            os.close(bare)

    @property
    def _grant(self) -> Grant:
        """Without a last slash rclone asks if the path is a file, which a key for that path may not ask."""
        grant = self.order["grant"]
        tuning = _STREAMING.get(grant["backend"]["type"], {}) if self.order["mode"] == "MOUNT" else {}
        return {**grant, "root": f"{grant['root']}/", "backend": {**tuning, **grant["backend"]}}

    async def check_access(self, program: str) -> None:
        """A mount is lazy, and would come up with any credentials. A long listing is not waited for."""
        runner = Rclone(program, self.place, self._grant)
        records = runner.run(
            "lsf", "--retries", "1", "--low-level-retries", "2", "--contimeout", "5s", runner.source
        )

        async def first_name() -> None:
            async for record in records:
                if "line" in record:
                    return

        try:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(first_name(), _PROBE_SECONDS)
        finally:
            await records.aclose()

    async def stop(self) -> None:
        """What is unsaved stays in the cache, and the next start sends it."""
        await self._unmount()
        for number, patience in ((signal.SIGTERM, 200), (signal.SIGKILL, 500)):
            if self.is_running:
                with open(self._path(_LOCK)) as lock, contextlib.suppress(ProcessLookupError, ValueError):
                    os.kill(int(lock.read()), number)
            for _ in range(patience):
                if not self.is_running:
                    return
                await asyncio.sleep(0.01)

    async def remove(self) -> None:
        await self.stop()
        await in_thread(shutil.rmtree, self.place, True)

    async def renew(self, grant: Grant) -> None:
        before = self.order["grant"]["backend"]
        changed = {
            name for name in {*before, *grant["backend"]} if before.get(name) != grant["backend"].get(name)
        }
        self.store(order={**self.order, "grant": grant})
        rclone.store_grant(self.place, self._grant)
        if not self.is_running or changed <= {"token"}:  # rclone reads an expired token from its file again
            return
        if changed <= set(_S3_KEYS):
            keys = {name: grant["backend"].get(name, "") for name in _S3_KEYS}
            with contextlib.suppress(OSError):
                source = f"{rclone.REMOTE}:{self._grant['root']}"
                await rclone.control(self.place, "backend/command", command="set", fs=source, opt=keys)
                return
        if not self.record["awaits_remount"]:
            self.store(awaits_remount=True)

    async def fault(self) -> str | None:
        """Why it must be mounted again."""
        if not self.is_running:
            return f"its rclone ended{self.last_error()}"
        if not fuse.is_mounted(self.record["point"]):
            return "it was unmounted"
        await self._look_for_losses()
        if os.path.getsize(self._path(_LOG)) > _MAX_LOG_BYTES:
            os.truncate(self._path(_LOG), 0)
            self._log_offset = 0
            self.store(log_offset=0)
        try:
            await rclone.control(self.place, "rc/noop")
        except OSError:
            self._missed_answers += 1
        else:
            self._missed_answers = 0
        return "its rclone stopped answering" if self._missed_answers >= _MISSED_ANSWERS else None

    async def unsaved(self) -> set[str]:
        if self.order["read_only"]:
            return set()
        root = self.order["grant"]["root"]
        names = await in_thread(write_cache.unsaved_files, self._path(_CACHE), root)
        with contextlib.suppress(OSError):
            moving = (await rclone.control(self.place, "core/stats")).get("transferring", [])
            names |= {each["name"] for each in moving if each.get("dstFs", "").startswith(rclone.REMOTE)}
        return names

    async def lost_since(self, moment: float) -> dict[str, str]:
        """By name, why each is not in the bucket and never will be."""
        await self._look_for_losses()
        return {name: cause for name, (at, cause) in self.record.get("lost", {}).items() if at >= moment}

    async def _look_for_losses(self) -> None:
        failed, self._log_offset = lost_writes.failed_streams(self._path(_LOG), self._log_offset)
        self._note_lost(failed)
        if self.record.get("lost") and self.is_running:
            with contextlib.suppress(OSError):
                done = (await rclone.control(self.place, "core/transferred")).get("transferred") or []
                if again := lost_writes.arrived(done) & self.record["lost"].keys():
                    self.store(
                        lost={name: each for name, each in self.record["lost"].items() if name not in again}
                    )

    def _note_lost(self, causes: dict[str, str]) -> None:
        if causes:
            lost = {
                **self.record.get("lost", {}),
                **{name: (time.time(), why) for name, why in causes.items()},
            }
            self.store(lost=dict(list(lost.items())[-_MOST_LOSSES:]), log_offset=self._log_offset)

    async def open_files(self) -> dict[str, set[int]]:
        return await in_thread(write_cache.open_files, self.record["at"])

    async def hurry(self) -> None:
        """Sends what is queued now, whatever delay it was given."""
        with contextlib.suppress(OSError):
            for item in (await rclone.control(self.place, "vfs/queue")).get("queue") or []:
                if (
                    not item["uploading"]
                    and item["expiry"] > 0
                    and (not item["tries"] or item["expiry"] > 10)
                ):
                    await rclone.control(self.place, "vfs/queue-set-expiry", id=item["id"], expiry=-1)

    def last_error(self) -> str:
        """In brackets, or nothing."""
        with contextlib.suppress(OSError), open(self._path(_LOG), "rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - 65536))
            for line in reversed(log.readlines()):
                if cause := rclone.cause_in(rclone.parse(line)):
                    return f" ({cause})"
        return ""

    async def _await_mounted(self) -> None:
        self._missed_answers = 0
        for _ in range(_MOUNT_SECONDS * 100):
            if fuse.is_mounted(self.record["point"]):
                return
            if not self.is_running:
                break
            await asyncio.sleep(0.01)
        raise Refusal("failed", f"rclone did not mount it{self.last_error()}")

    async def _unmount(self) -> None:
        if fuse.is_mounted(self.record["point"]):
            await in_thread(fuse.unmount, self.record["point"])

    def _flags(self, route: fuse.Route) -> list[str]:
        order = self.order
        values = {**_COMMON_FLAGS, **_FLAGS[order["mode"]], **order["cache"], "cache_dir": _CACHE}
        values.pop("read_only", None)
        return [
            *(f"--{name.replace('_', '-')}={value}" for name, value in values.items()),
            *("--rc", "--rc-no-auth", f"--rc-addr=unix://{rclone.CONTROL_SOCKET}"),
            *("--allow-non-empty", "--vfs-fast-fingerprint"),
            *["--read-only"] * order["read_only"],
            *["--allow-other"] * route.admits_others,
        ]

    def _path(self, name: str) -> str:
        return os.path.join(self.place, name)
