"""The SDK's calls for pools, under SkyPilot's names and arguments."""

import codecs
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import IO, get_args

from anysky.api.pools import PoolInfo, UpdateMode
from anysky.client.calls import pools, services
from anysky.client.calls.names import as_list
from anysky.client.sdk.results import RequestId
from anysky.errors import InvalidInputError
from anysky.spec.sdk import Task
from anysky.spec.units import parse_choice

_TARGETS = ("controller", "worker", "replica")  # SkyPilot calls a worker a replica


def pool_apply(
    task: Task | None, pool_name: str, mode: UpdateMode = "rolling", workers: int | None = None
) -> RequestId[PoolInfo]:
    """Makes or changes a pool. With no task, only the number of workers changes."""
    if task is None:
        if workers is None:
            raise InvalidInputError("Give a task, a number of workers, or both.")
        return RequestId._resolved(pools.resize(pool_name, workers))
    parse_choice(mode, get_args(UpdateMode))
    made_from = pools.Workers(task._to_spec())
    for note in made_from.notes:
        warnings.warn(note, stacklevel=2)
    return RequestId._resolved(made_from.apply(pool_name, workers, mode, lambda _: None))


def pool_status(pool_names: str | Sequence[str] | None = None) -> RequestId[list[PoolInfo]]:
    """Lists pools with their workers, by default all."""
    return RequestId._resolved(pools.listing(as_list(pool_names)))


def pool_down(
    pool_names: str | Sequence[str] | None = None, all: bool = False, purge: bool = False
) -> RequestId[None]:
    """Deletes pools, and returns once their workers are confirmed gone. `purge` cancels their jobs."""
    if bool(pool_names) == all:
        raise InvalidInputError("Give the names of pools, or all=True.")
    names = [each.name for each in pools.listing(as_list(pool_names))]
    for name in names:
        pools.down(name, purge)
    for name in names:
        pools.await_gone(name, lambda _: None)
    return RequestId._resolved(None)


def pool_tail_logs(
    pool_name: str,
    target: str = "worker",
    worker_id: int | None = None,
    follow: bool = True,
    output_stream: IO[str] | None = None,
    tail: int | None = None,
) -> None:
    """Prints what the setup of a worker printed, or of each. `controller` is the pool's history."""
    logs = _logs(pool_name, [target], [] if worker_id is None else [worker_id], follow, tail or 0)
    for log in logs.values():
        for text in codecs.iterdecode(log, "utf-8", "replace"):
            (output_stream or sys.stdout).write(text)


def pool_sync_down_logs(
    pool_name: str,
    local_dir: str,
    *,
    targets: str | Sequence[str] | None = None,
    worker_ids: Sequence[int] | None = None,
    tail: int | None = None,
) -> None:
    """Writes a file for each log into `local_dir`. By default, all of them."""
    logs = _logs(pool_name, as_list(targets) or _TARGETS, worker_ids or (), False, tail or 0)
    services.save_logs(pool_name, logs, local_dir)


def _logs(
    name: str, targets: Sequence[str], worker_ids: Sequence[int], follow: bool, tail: int
) -> dict[str, Iterator[bytes]]:
    wanted = {parse_choice(target, _TARGETS) for target in targets}
    workers = pools.workers_of(name, worker_ids) if wanted - {"controller"} else []
    return pools.logs(name, "controller" in wanted, workers, follow, tail)
