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

from anysky.client import connection, jobs_sdk, pool_sdk, sdk, serve_sdk, volume_sdk
from anysky.client.results import RequestId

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
        return sdk.get(function(*args, **kwargs))

    return _awaitable(call)


adopt = _resolving(sdk.adopt)
api_cancel = _resolving(sdk.api_cancel)
autostop = _resolving(sdk.autostop)
cancel = _resolving(sdk.cancel)
check = _resolving(sdk.check)
cost_report = _resolving(sdk.cost_report)
down = _resolving(sdk.down)
endpoints = _resolving(sdk.endpoints)
events = _resolving(sdk.events)
exec = _resolving(sdk.exec)
job_status = _resolving(sdk.job_status)
launch = _resolving(sdk.launch)
optimize = _resolving(sdk.optimize)
orphans = _resolving(sdk.orphans)
queue = _resolving(sdk.queue)
start = _resolving(sdk.start)
status = _resolving(sdk.status)
stop = _resolving(sdk.stop)
storage_delete = _resolving(sdk.storage_delete)
storage_ls = _resolving(sdk.storage_ls)

api_info = _awaitable(sdk.api_info)
api_start = _awaitable(sdk.api_start)
api_status = _awaitable(sdk.api_status)
api_stop = _awaitable(sdk.api_stop)
download_logs = _awaitable(sdk.download_logs)
get = _awaitable(sdk.get)
list_accelerators = _awaitable(sdk.list_accelerators)
stream_and_get = _awaitable(sdk.stream_and_get)
tail_logs = _awaitable(sdk.tail_logs)


class _Jobs:
    cancel = staticmethod(_resolving(jobs_sdk.cancel))
    launch = staticmethod(_resolving(jobs_sdk.launch))
    pool_apply = staticmethod(_resolving(pool_sdk.pool_apply))
    pool_down = staticmethod(_resolving(pool_sdk.pool_down))
    pool_status = staticmethod(_resolving(pool_sdk.pool_status))
    queue = staticmethod(_resolving(jobs_sdk.queue))
    queue_v2 = staticmethod(_resolving(jobs_sdk.queue_v2))
    wait = staticmethod(_resolving(jobs_sdk.wait))

    download_logs = staticmethod(_awaitable(jobs_sdk.download_logs))
    pool_sync_down_logs = staticmethod(_awaitable(pool_sdk.pool_sync_down_logs))
    pool_tail_logs = staticmethod(_awaitable(pool_sdk.pool_tail_logs))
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
