"""Making pools, changing them, and asking about them."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from anysky.api.plans import Plan
from anysky.api.pools import SETUP_JOB, PoolApplyCall, PoolDownCall, PoolInfo, UpdateMode, WorkerInfo
from anysky.api.records import EventInfo
from anysky.client.calls import cluster_changes, planning, reading
from anysky.client.calls.names import matching
from anysky.client.transport.connection import caller, caller_without_config, get, new_request_id, path, post
from anysky.errors import NotFoundError, PoolDoesNotExistError, ResourcesUnavailableError
from anysky.spec.task import TaskSpec

_POLL_SECONDS = 0.2
_SLOWEST_POLL_SECONDS = 3.0


class Workers:
    """What a pool's workers are made from. Making one checks the task's files, and plans it."""

    def __init__(self, task: TaskSpec, config_flags: Sequence[str] = ()) -> None:
        self._spec = task.pool
        bare = replace(
            task, pool=None, resources=tuple(replace(each, autostop=None) for each in task.resources)
        )
        self._submission = cluster_changes.Submission(bare, None, config_flags)
        self.plan: Plan = planning.plan([bare], False, config_flags, may_wait=True)
        if not self.plan.tasks[0].offers:
            raise ResourcesUnavailableError(
                self.plan.tasks[0].explanation(), "\n".join(self.plan.notes) or None
            )
        self.ceiling = max(offer.hourly_cost for offer in self.plan.tasks[0].offers)
        self.notes = self._submission.notes
        if any(each.autostop for each in task.resources):
            self.notes.append(
                "`autostop` has no effect on a pool's workers. Set `pool.min_workers: 0` instead."
            )

    def apply(self, name: str, workers: int | None, mode: UpdateMode, say: cluster_changes.Say) -> PoolInfo:
        wish = self._submission.for_later(say, ceiling=self.ceiling)
        wish = replace(wish, task=replace(wish.task, pool=self._spec))
        return _apply(name, caller=caller(), worker=wish, workers=workers, mode=mode)


def resize(name: str, workers: int) -> PoolInfo:
    return _apply(name, caller=caller_without_config(), workers=workers)


def _apply(name: str, **fields: Any) -> PoolInfo:
    call = PoolApplyCall(request_id=new_request_id(), **fields)
    return post(path("job-pools", name, "apply"), call, PoolInfo)


def listing(patterns: Sequence[str] = ()) -> list[PoolInfo]:
    known = {each.name: each for each in get(path("job-pools"), list[PoolInfo])}
    names = matching(list(known), patterns, "pool", "anysky jobs pool status", PoolDoesNotExistError)
    return [known[name] for name in names]


def down(name: str, purge: bool) -> None:
    call = PoolDownCall(caller=caller_without_config(), request_id=new_request_id(), purge=purge)
    post(path("job-pools", name, "down"), call, type(None))


def await_gone(name: str, on_news: Callable[[PoolInfo], None]) -> None:
    pause = _POLL_SECONDS
    while pool := next(
        (each for each in listing() if each.name == name and each.status == "SHUTTING_DOWN"), None
    ):
        on_news(pool)
        time.sleep(pause)
        pause = min(pause * 1.3, _SLOWEST_POLL_SECONDS)


def new_name() -> str:
    return f"sky-pool-{os.urandom(2).hex()}"


def workers_of(name: str, worker_ids: Sequence[int]) -> list[WorkerInfo]:
    known = {each.replica_id: each for pool in listing([name])[:1] for each in pool.replica_info}
    if missing := [str(each) for each in worker_ids if each not in known]:
        hint = f"`anysky jobs pool status {name}` lists its workers."
        raise NotFoundError(f"Pool {name} has no worker {', '.join(missing)}.", hint)
    return [known[each] for each in worker_ids or known]


def setup_log(worker: WorkerInfo, follow: bool, tail: int) -> Iterator[bytes]:
    log = reading.follow_log(worker.cluster_hash, SETUP_JOB, follow, tail)
    return (item for item in log if isinstance(item, bytes))


def logs(
    name: str, with_history: bool, workers: Sequence[WorkerInfo], follow: bool, tail: int
) -> dict[str, Iterator[bytes]]:
    found: dict[str, Iterator[bytes]] = {}
    if with_history:
        found["controller"] = (
            f"{time.ctime(each.time)}  {each.message}\n".encode() for each in history(name)[-tail:]
        )
    return found | {f"worker-{each.replica_id}": setup_log(each, follow, tail) for each in workers}


def history(name: str) -> list[EventInfo]:
    return get(path("job-pools", name, "events"), list[EventInfo])
