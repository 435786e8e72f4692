"""Sends the server what it lacks of a task's workdir and local mounts."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from anysky.api.calls import MissingContent, Upload
from anysky.api.protocol import UPLOAD_FRAME
from anysky.client.files.snapshot import Snapshot, take_snapshot
from anysky.client.transport.connection import get, path, send
from anysky.errors import InvalidInputError
from anysky.home import ensure_home
from anysky.spec.storage import url_scheme
from anysky.spec.task import GitSource, TaskSpec

WORKDIR = "~/sky_workdir"
_CHUNK_BYTES = 256 * 1024


def snapshots_of(task: TaskSpec) -> dict[str, Snapshot]:
    """By their place on the node. Outer ones come first, so that a mount inside the workdir wins."""
    cache, found = ensure_home() / "cache", {}
    if isinstance(task.workdir, GitSource):
        from anysky.client.files.git_source import checkout

        found[WORKDIR] = take_snapshot(checkout(task.workdir, cache), cache, keep_git=True)
    elif task.workdir is not None:
        folder = Path(os.path.expanduser(task.workdir))
        if folder.exists() and not folder.is_dir():
            raise InvalidInputError(
                f"The workdir {folder} is not a folder.", "Send a single file with `file_mounts`."
            )
        found[WORKDIR] = take_snapshot(folder, cache)
    local = {target: source for target, source in task.file_mounts.items() if not url_scheme(source)}
    for target, source in sorted(local.items(), key=lambda mount: _depth(mount[0])):
        if target.endswith("/") and os.path.isfile(os.path.expanduser(source)):
            target += os.path.basename(source)
        if target in found:
            raise InvalidInputError(f"The workdir and a file mount both go to {target}.", "Keep one.")
        found[target] = take_snapshot(Path(os.path.expanduser(source)), cache)
    return found


def upload(snapshots: dict[str, Snapshot], say: Callable[[str], None]) -> list[Upload]:
    for target, snapshot in snapshots.items():
        route = path("uploads", snapshot.id)
        missing = get(route, MissingContent)
        if missing.manifest:
            missing = send("PUT", route, snapshot.manifest, MissingContent)
        if missing.digests:
            count = len(missing.digests)
            say(f"Uploading {count:,} {'file' if count == 1 else 'files'} for {target}")
            _send_files(snapshot, missing.digests)
    return [Upload(target, snapshot.id, snapshot.is_one_file) for target, snapshot in snapshots.items()]


def _depth(target: str) -> int:
    full = target if target.startswith(("/", "~")) else f"{WORKDIR}/{target}"
    return full.rstrip("/").count("/")


def _send_files(snapshot: Snapshot, digests: list[str]) -> None:
    def body() -> Iterator[bytes]:
        batch = bytearray()
        for digest in digests:
            for data in _framed(digest, snapshot.sources[digest]):
                batch += data
                if len(batch) >= _CHUNK_BYTES:
                    yield bytes(batch)
                    batch.clear()
        yield bytes(batch)

    send("POST", path("uploads"), body, type(None))


def _framed(digest: str, source: Path) -> Iterator[bytes]:
    import hashlib

    seen = hashlib.sha256()
    try:
        with source.open("rb") as file:
            left = os.fstat(file.fileno()).st_size
            yield UPLOAD_FRAME.pack(bytes.fromhex(digest), left)
            while data := file.read(min(left, _CHUNK_BYTES)):
                left -= len(data)
                seen.update(data)
                yield data
    except OSError as error:
        raise InvalidInputError(
            f"Cannot read {source}: {error.strerror}.", "Run the command again."
        ) from error
    if seen.hexdigest() != digest:
        hint = "Run the command again, or leave the file out with a line in .skyignore."
        raise InvalidInputError(f"{source} changed while it was being sent.", hint)
