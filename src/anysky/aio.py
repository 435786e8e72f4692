"""The SDK for asyncio. Each call is the synchronous one, awaited to its result.

Cancelling a call stops the waiting. What it asked for goes on, as after Ctrl-C on the command line.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from anysky.client.sdk import core, pools
from anysky.client.sdk import jobs as jobs_sdk
from anysky.client.sdk import serve as serve_sdk
from anysky.client.sdk import volumes as volume_sdk
from anysky.client.sdk.results import RequestId
from anysky.client.transport import connection

P = ParamSpec("P")
T = TypeVar("T")


def _awaitable(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """In a thread of its own, since waits are long and a pool would make them queue behind each other."""

    @functools.wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        interrupter = connection.Interrupter()
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            connection.interrupter.set(interrupter)
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:  # noqa: BLE001 - raised again in the awaiting task
                future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            interrupter.interrupt()
            raise

    return call


def _resolving(function: Callable[P, RequestId[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return core.get(function(*args, **kwargs))

    return _awaitable(call)


adopt = _resolving(core.adopt)
api_cancel = _resolving(core.api_cancel)
autostop = _resolving(core.autostop)
cancel = _resolving(core.cancel)
check = _resolving(core.check)
cost_report = _resolving(core.cost_report)
down = _resolving(core.down)
endpoints = _resolving(core.endpoints)
events = _resolving(core.events)
exec = _resolving(core.exec)
job_status = _resolving(core.job_status)
launch = _resolving(core.launch)
optimize = _resolving(core.optimize)
orphans = _resolving(core.orphans)
queue = _resolving(core.queue)
start = _resolving(core.start)
status = _resolving(core.status)
stop = _resolving(core.stop)
storage_delete = _resolving(core.storage_delete)
storage_ls = _resolving(core.storage_ls)

api_info = _awaitable(core.api_info)
api_start = _awaitable(core.api_start)
api_status = _awaitable(core.api_status)
api_stop = _awaitable(core.api_stop)
download_logs = _awaitable(core.download_logs)
get = _awaitable(core.get)
list_accelerators = _awaitable(core.list_accelerators)
stream_and_get = _awaitable(core.stream_and_get)
tail_logs = _awaitable(core.tail_logs)


class _Jobs:
    cancel = staticmethod(_resolving(jobs_sdk.cancel))
    launch = staticmethod(_resolving(jobs_sdk.launch))
    pool_apply = staticmethod(_resolving(pools.pool_apply))
    pool_down = staticmethod(_resolving(pools.pool_down))
    pool_status = staticmethod(_resolving(pools.pool_status))
    queue = staticmethod(_resolving(jobs_sdk.queue))
    queue_v2 = staticmethod(_resolving(jobs_sdk.queue_v2))
    wait = staticmethod(_resolving(jobs_sdk.wait))

    download_logs = staticmethod(_awaitable(jobs_sdk.download_logs))
    pool_sync_down_logs = staticmethod(_awaitable(pools.pool_sync_down_logs))
    pool_tail_logs = staticmethod(_awaitable(pools.pool_tail_logs))
    tail_logs = staticmethod(_awaitable(jobs_sdk.tail_logs))


class _Serve:
    down = staticmethod(_resolving(serve_sdk.down))
    rollback = staticmethod(_resolving(serve_sdk.rollback))
    status = staticmethod(_resolving(serve_sdk.status))
    terminate_replica = staticmethod(_resolving(serve_sdk.terminate_replica))
    up = staticmethod(_resolving(serve_sdk.up))
    update = staticmethod(_resolving(serve_sdk.update))

    sync_down_logs = staticmethod(_awaitable(serve_sdk.sync_down_logs))
    tail_logs = staticmethod(_awaitable(serve_sdk.tail_logs))


class _Volumes:
    apply = staticmethod(_resolving(volume_sdk.apply))
    delete = staticmethod(_resolving(volume_sdk.delete))
    ls = staticmethod(_resolving(volume_sdk.ls))


jobs = _Jobs()
serve = _Serve()
volumes = _Volumes()

__all__ = [
    "adopt",
    "api_cancel",
    "api_info",
    "api_start",
    "api_status",
    "api_stop",
    "autostop",
    "cancel",
    "check",
    "cost_report",
    "down",
    "download_logs",
    "endpoints",
    "events",
    "exec",
    "get",
    "job_status",
    "jobs",
    "launch",
    "list_accelerators",
    "optimize",
    "orphans",
    "queue",
    "serve",
    "start",
    "status",
    "stop",
    "storage_delete",
    "storage_ls",
    "stream_and_get",
    "tail_logs",
    "volumes",
]
