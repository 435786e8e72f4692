"""Asking the server to change a cluster. Each call returns as soon as the wish is stored."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, get_args

from msgspec.structs import replace

from anysky.api import calls
from anysky.api.records import RequestInfo
from anysky.client.calls import buckets
from anysky.client.transport.connection import (
    caller,
    caller_without_config,
    new_request_id,
    path,
    post,
    user_name,
)
from anysky.errors import InvalidInputError
from anysky.spec import left_out
from anysky.spec.resources import Autostop, WaitFor
from anysky.spec.support import check_launchable
from anysky.spec.task import Objective, TaskSpec
from anysky.spec.units import parse_choice, parse_time_limit

if TYPE_CHECKING:
    from anysky.api.managed import TaskWish
    from anysky.client.files.snapshot import Snapshot

Say = Callable[[str], None]


def new_cluster_name() -> str:
    user = "".join(letter for letter in user_name().lower() if letter.isascii() and letter.isalnum())
    return f"sky-{os.urandom(2).hex()}-{user or 'user'}"


def autostop_from(
    idle_minutes: float | None,
    down: bool,
    wait_for: WaitFor | None,
    down_after: float | str | None = None,
    task: TaskSpec | None = None,
) -> Autostop | None:
    """What the flags ask for, over what the task does. `down` alone means as soon as the jobs have ended."""
    if down and down_after is not None:
        raise InvalidInputError(
            "--down deletes the cluster at once, so --down-after would never apply.", "Keep one."
        )
    given: dict[str, object] = {"wait_for": parse_choice(wait_for, get_args(WaitFor))} if wait_for else {}
    if idle_minutes is not None:
        given |= {"idle_seconds": idle_minutes * 60, "down": False}
    if down:
        given |= {"down": True, "down_after": None}
    if down_after is not None:
        given |= {"down": False, "down_after": parse_time_limit(str(down_after))}
    own = next((spec.autostop for spec in task.resources if spec.autostop), None) if task else None
    own = own if own and own.idle_seconds >= 0 else None
    if given and own is None and idle_minutes is None and not down:
        raise InvalidInputError("--wait-for and --down-after go with an autostop.", "Add -i MINUTES.")
    return replace(own or Autostop(0), **given) if given else None


def start_autostop(
    idle_minutes: float | None, down: bool, wait_for: WaitFor | None, down_after: float | str | None
) -> Autostop | None:
    if down and idle_minutes is None:
        raise InvalidInputError(
            "--down alone would take the cluster down as soon as it starts.", "Add -i MINUTES."
        )
    return autostop_from(idle_minutes, down, wait_for, down_after)


class Submission:
    """A task on its way to a cluster, or with None to those of a managed job.

    Making one checks its files and buckets, ahead of any prompt.
    """

    def __init__(self, task: TaskSpec, cluster: str | None, config_flags: Sequence[str] = ()) -> None:
        check_launchable(task)
        self._task = task
        self._cluster = cluster
        self._caller = caller(config_flags, task.config)
        self._snapshots: dict[str, Snapshot] = {}
        if task.workdir is not None or task.file_mounts:
            from anysky.client.calls.uploading import snapshots_of

            self._snapshots = snapshots_of(task)
        buckets.check_sources(task)
        self._bucket_notes = buckets.review(task, cluster, self._caller)
        self.upload_notes: list[str] = []  # known once it is launched

    @property
    def notes(self) -> list[str]:
        on_files = [note for snapshot in self._snapshots.values() for note in snapshot.notes]
        return on_files + self._bucket_notes + left_out.notes_on_variables()

    def launch(
        self,
        say: Say,
        *,
        autostop: Autostop | None,
        ceiling: float | None = None,
        retry_until_up: bool = False,
        no_setup: bool = False,
        fast: bool = False,
        clone_disk_from: str | None = None,
        minimize: Objective = "cost",
    ) -> RequestInfo:
        mounts, self.upload_notes = buckets.prepare(self._task, self._cluster, self._caller, say)
        wish = calls.LaunchWish(
            caller=self._caller,
            request_id=new_request_id(),
            task=self._task,
            uploads=self._upload(say),
            buckets=mounts,
            autostop=autostop,
            ceiling=ceiling,
            retry_until_up=retry_until_up,
            no_setup=no_setup,
            fast=fast,
            clone_disk_from=clone_disk_from,
            minimize=minimize,
        )
        return _wish(self._cluster, "launch", wish)

    def for_later(self, say: Say, *, ceiling: float | None, depends_on: tuple[int, ...] = ()) -> "TaskWish":
        """For clusters that the server will make by itself."""
        from anysky.api.managed import TaskWish

        mounts, self.upload_notes = buckets.prepare(self._task, self._cluster, self._caller, say)
        return TaskWish(self._task, self._caller.config, self._upload(say), mounts, depends_on, ceiling)

    def exec(self, say: Say) -> RequestInfo:
        wish = calls.ExecWish(
            caller=self._caller, request_id=new_request_id(), task=self._task, uploads=self._upload(say)
        )
        return _wish(self._cluster, "exec", wish)

    def _upload(self, say: Say) -> list[calls.Upload]:
        if not self._snapshots:
            return []
        from anysky.client.calls.uploading import upload

        return upload(self._snapshots, say)


def for_exec(task: TaskSpec) -> tuple[TaskSpec, list[str]]:
    """The task without what only a launch applies, and the names of those parts."""
    parts = {
        "setup": task.setup,
        "file_mounts": task.file_mounts or task.storage_mounts,
        "volumes": task.volumes,
        "ports": any(spec.ports for spec in task.resources),
        "hooks": task.hooks,
        "max_cost": task.max_cost is not None,
        "autostop": any(spec.autostop for spec in task.resources),
    }
    bare = replace(task, setup=None, file_mounts={}, storage_mounts={}, volumes={}, hooks=())
    return bare, [name for name, value in parts.items() if value]


def preview(
    task: TaskSpec,
    cluster: str,
    config_flags: Sequence[str] = (),
    *,
    autostop: Autostop | None,
    all_clouds: bool = False,
    retry_until_up: bool = False,
    clone_disk_from: str | None = None,
    minimize: Objective = "cost",
) -> calls.Preview:
    who = caller(config_flags, task.config)
    call = calls.PreviewCall(
        caller=who,
        task=task,
        autostop=autostop,
        all_clouds=all_clouds,
        retry_until_up=retry_until_up,
        clone_disk_from=clone_disk_from,
        minimize=minimize,
    )
    return post(path("clusters", cluster, "preview"), call, calls.Preview)


def start(cluster: str, autostop: Autostop | None, retry_until_up: bool, force: bool) -> RequestInfo:
    wish = calls.StartWish(
        caller=caller_without_config(),
        request_id=new_request_id(),
        autostop=autostop,
        retry_until_up=retry_until_up,
        force=force,
    )
    return _wish(cluster, "start", wish)


def stop(cluster: str, flush_seconds: float | None = None) -> RequestInfo:
    wish = calls.StopWish(
        caller=caller_without_config(), request_id=new_request_id(), flush_seconds=flush_seconds
    )
    return _wish(cluster, "stop", wish)


def down(cluster: str, purge: bool, flush_seconds: float | None = None) -> RequestInfo:
    wish = calls.DownWish(
        caller=caller_without_config(), request_id=new_request_id(), purge=purge, flush_seconds=flush_seconds
    )
    return _wish(cluster, "down", wish)


def adopt(name: str, down: bool) -> RequestInfo:
    wish = calls.AdoptWish(caller=caller(), request_id=new_request_id(), down=down)
    return post(path("orphans", name, "adopt"), wish, RequestInfo)


def set_autostop(cluster: str, autostop: Autostop) -> RequestInfo:
    wish = calls.AutostopWish(caller=caller_without_config(), request_id=new_request_id(), autostop=autostop)
    return _wish(cluster, "autostop", wish)


def cancel(cluster: str, job_ids: Sequence[int], everything: bool) -> RequestInfo:
    wish = calls.CancelWish(
        caller=caller_without_config(), request_id=new_request_id(), job_ids=list(job_ids), all=everything
    )
    return _wish(cluster, "cancel", wish)


def _wish(cluster: str | None, verb: str, wish: calls.Wish) -> RequestInfo:
    assert cluster is not None
    return post(path("clusters", cluster, verb), wish, RequestInfo)
