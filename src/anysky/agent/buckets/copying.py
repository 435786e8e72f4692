"""Copies from a bucket to this node. What is here already is not fetched again."""

from __future__ import annotations

import asyncio
import os
import shutil
import tempfile

from anysky.agent import folder
from anysky.agent.buckets.rclone import Rclone
from anysky.agent.environment.destinations import Destination
from anysky.agent.protocol.link import Stream
from anysky.agent.protocol.messages import BucketOrder

_PROGRESS = ("--stats", "2s", "--stats-log-level", "NOTICE")
_TUNING = ("--transfers", "32", "--checkers", "32", "--multi-thread-streams", "8", "--buffer-size", "4M")
_PATIENCE = ("--retries", "2", "--low-level-retries", "5", "--contimeout", "15s")


async def copy_bucket(stream: Stream, order: BucketOrder, destination: Destination, program: str) -> None:
    """Sends `{"progress": [bytes done, bytes in all]}` now and then."""
    destination.make_room(order["is_one_file"])
    place = tempfile.mkdtemp(prefix="copy-", dir=".")
    rclone = Rclone(program, place, order["grant"])
    verb = "copyto" if order["is_one_file"] else "copy"
    # The folder of a single file may be another user's, with no room for a draft beside it.
    in_place = (
        () if os.access(os.path.dirname(destination.path), os.W_OK) or verb == "copy" else ("--inplace",)
    )
    flags = [*_PROGRESS, *_TUNING, *_PATIENCE, *in_place]
    if order["grant"]["files"] and verb == "copy":
        listing = os.path.join(place, "files")
        folder.write_file(listing, "\n".join(order["grant"]["files"]).encode())
        flags += ["--files-from-raw", listing, "--no-traverse"]
    records = rclone.run(verb, *flags, rclone.source, destination.path)
    try:
        async for record in records:
            if stats := record.get("stats"):
                await stream.send_json({"progress": [stats["bytes"], stats["totalBytes"]]})
    finally:
        await records.aclose()
        shutil.rmtree(place, ignore_errors=True)


async def copy_folder(order: BucketOrder, destination: Destination) -> None:
    def work() -> None:
        source = order["grant"]["root"]
        destination.make_room(order["is_one_file"])
        if order["is_one_file"]:
            _copy_if_changed(source, destination.path)
        else:
            shutil.copytree(source, destination.path, copy_function=_copy_if_changed, dirs_exist_ok=True)

    await asyncio.get_running_loop().run_in_executor(None, work)


def _copy_if_changed(source: str, target: str) -> None:
    def signature(path: str) -> tuple[int, int]:
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns

    if not os.path.exists(target) or signature(source) != signature(target):
        shutil.copy2(source, target)
