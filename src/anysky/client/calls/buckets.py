"""Asking the server about buckets, and getting a launch's buckets ready."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from msgspec.structs import replace

from anysky.api import calls
from anysky.api.buckets import BucketInfo, BucketMount, PreparedBuckets
from anysky.api.trees import TreeEntry
from anysky.client.transport import endpoint
from anysky.client.transport.connection import caller, get, path, post
from anysky.errors import StorageSourceError
from anysky.home import ensure_home
from anysky.spec.task import TaskSpec
from anysky.storage.mounts import bucket_specs, local_source


def listing() -> list[BucketInfo]:
    return get(path("buckets"), list[BucketInfo])


def matching(patterns: list[str]) -> list[str]:
    """A name with no wildcard is kept as it is, for the server to say if there is none."""
    known = [each.name for each in listing()]
    found = (
        [name for name in known if fnmatchcase(name, pattern)] if {*"*?["} & {*pattern} else [pattern]
        for pattern in patterns
    )
    return list(dict.fromkeys(name for names in found for name in names))


def delete(name: str, config_flags: tuple[str, ...] = ()) -> str:
    return post(path("buckets", name, "delete"), calls.Call(caller=caller(config_flags)), str)


def review(task: TaskSpec, cluster: str | None, who: calls.Caller) -> list[str]:
    """Notes on the task's buckets. Raises what its launch would. With no cluster, for a managed job."""
    return _notes("review", task, cluster, who)


def plan_notes(task: TaskSpec, cluster: str | None, who: calls.Caller) -> list[str]:
    return _notes("notes", task, cluster, who)


def _notes(route: str, task: TaskSpec, cluster: str | None, who: calls.Caller) -> list[str]:
    call = calls.BucketsCall(caller=who, task=task, cluster=cluster)
    return post(path("buckets", route), call, list[str]) if bucket_specs(task) else []


def check_sources(task: TaskSpec) -> None:
    for target, spec in bucket_specs(task).items():
        source = local_source(spec) or ()
        paths = [
            os.path.abspath(os.path.expanduser(each))
            for each in ([source] if isinstance(source, str) else source)
        ]
        for each in paths:
            if not (os.path.isfile(each) or os.path.isdir(each)):
                hint = "Check the path. A relative one starts at the current folder."
                raise StorageSourceError(f"Cannot upload {each} for {target}: it does not exist.", hint)
        if len({os.path.basename(each) for each in paths}) < len(paths):
            problem = f"Two sources of {target} have the same last name, so they would overwrite each other."
            raise StorageSourceError(problem, "Give each a mount of its own.")


def prepare(
    task: TaskSpec, cluster: str | None, who: calls.Caller, say: Callable[[str], None]
) -> tuple[list[BucketMount], list[str]]:
    """Makes the task's buckets, and uploads into them from here. Also returns notes on what was left out."""
    if not bucket_specs(task):
        return [], []
    call = calls.BucketsCall(caller=who, task=task, cluster=cluster)
    prepared = post(path("buckets", "prepare"), call, PreparedBuckets)
    if not prepared.fillings:
        return prepared.mounts, []
    if endpoint.remote() is not None:
        return prepared.mounts, _fill_through_server(prepared, who, say)
    from anysky.client.files import bucket_copies

    return prepared.mounts, bucket_copies.fill(prepared.fillings, who, say)


def _fill_through_server(
    prepared: PreparedBuckets, who: calls.Caller, say: Callable[[str], None]
) -> list[str]:
    from anysky.client.calls.uploading import upload
    from anysky.client.files.snapshot import take_snapshot

    notes = []
    for filling in prepared.fillings:
        mount = next(each for each in prepared.mounts if each.location == filling.location)
        is_one = isinstance(filling.source, str)
        for given in [filling.source] if isinstance(filling.source, str) else filling.source:
            source = Path(os.path.abspath(os.path.expanduser(given)))
            snapshot = take_snapshot(source, ensure_home() / "cache")
            (sent,) = upload({filling.url: snapshot}, say)
            below = replace(sent, target="" if is_one and source.is_dir() else source.name)
            post(path("buckets", "fill"), calls.FillCall(caller=who, mount=mount, upload=below), type(None))
            if any(
                each.kind == "link" for each in msgspec.json.decode(snapshot.manifest, type=list[TreeEntry])
            ):
                notes.append(f"The links in {source} are left out, as a bucket holds none.")
    return notes
