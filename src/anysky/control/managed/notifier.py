"""Gives each stored notice at least once, beside the jobs' reconcilers and never in their way."""

import asyncio
import logging
from collections.abc import Callable
from typing import get_args

from msgspec import Struct

from anysky.api.managed import JobsQuery, JobWish
from anysky.control.coordination.workqueue import backoff
from anysky.control.managed import callbacks, webhooks
from anysky.control.managed.callbacks import Callback
from anysky.control.managed.variables import job_variables
from anysky.control.managed.views import job_infos
from anysky.control.world import World
from anysky.spec.config import Config
from anysky.state import events, managed, notices
from anysky.state.database import Transaction
from anysky.state.leases import Lease, LeaseLost
from anysky.state.managed_rows import key_of
from anysky.state.notices import Kind, Notice

log = logging.getLogger(__name__)

_AT_ONCE = 16  # of each kind
_MOST_POSTS = 35  # over about a day
_LONGEST_PAUSE_SECONDS = 3600
_FAULT_PAUSE_SECONDS = 30


class Addressees(Struct, frozen=True):
    variables: dict[str, str]  # the submitter's
    callbacks: dict[int, Callback]  # by task
    webhook: str | None


def register(tx: Transaction, world: World, wish: JobWish, configs: list[Config]) -> None:
    """Just before the jobs are stored, in the same transaction. `configs` are those of the tasks."""
    scripts = {
        position: Callback(task.event_callback, task.envs, task.secrets, config.get("jobs.callback_timeout"))
        for position, (config, task) in enumerate(zip(configs, (w.task for w in wish.tasks), strict=True))
        if task.event_callback
    }
    webhook = next(filter(None, (config.get("jobs.webhook") for config in configs)), None)
    if (scripts or webhook) and not managed.ids_of_request(tx, wish.request_id):
        sealed = world.vault.seal(Addressees(wish.caller.variables, scripts, webhook))
        notices.add_listeners(tx, notices.Listeners(wish.request_id, list(scripts), bool(webhook), sealed))


class Notifier:
    def __init__(self, world: World, lease: Lease, wake: Callable[[], None]) -> None:
        self._world = world
        self._lease = lease
        self._wake = wake
        self._giving: dict[Kind, dict[int, asyncio.Task[None]]] = {kind: {} for kind in get_args(Kind)}

    async def step(self) -> float | None:
        busy = {kind: list(tasks) for kind, tasks in self._giving.items()}

        def read(tx: Transaction) -> list[Notice]:
            return [
                notice
                for kind, job_ids in (busy.items() if notices.any_left(tx) else ())
                for notice in notices.next_of(tx, kind, job_ids, _AT_ONCE - len(job_ids))
            ]

        waits = []
        for notice in await self._lease.run(read):
            if (wait := notice.due_at - self._world.now()) > 0:
                waits.append(wait)
            else:
                self._giving[notice.kind][notice.job_id] = asyncio.create_task(self._give(notice))
        return min(waits, default=None)

    async def report_fault(self, error: Exception) -> None:
        """It is in the server's log."""

    def close(self) -> None:
        for tasks in self._giving.values():
            for task in tasks.values():
                task.cancel()

    async def _give(self, notice: Notice) -> None:
        try:
            await (self._call_back if notice.kind == "callback" else self._post)(notice)
        except LeaseLost:
            pass  # the next step finds that out too
        except Exception:
            log.exception("cannot give a notice of job %s", notice.job_id)
            await asyncio.sleep(_FAULT_PAUSE_SECONDS)
        del self._giving[notice.kind][notice.job_id]
        self._wake()

    def _addressees(self, tx: Transaction, notice: Notice) -> Addressees:
        listeners = notices.listeners_of(tx, notice.job_id)
        assert listeners is not None
        return self._world.vault.unseal(listeners.sealed, Addressees)

    async def _call_back(self, notice: Notice) -> None:
        def read(tx: Transaction) -> tuple[Callback, dict[str, str]]:
            to, job = self._addressees(tx, notice), managed.get(tx, notice.job_id)
            assert job is not None
            names, callback = (
                [task.name for task in managed.tasks_of(tx, job.id)],
                to.callbacks[notice.task_id],
            )
            about = {
                "JOB_ID": str(job.id),
                "JOB_STATUS": str(notice.status),
                "TASK_ID": str(notice.task_id),
                "TASK_NAME": names[notice.task_id] or "",
                "CLUSTER_NAME": notice.cluster_name or "",
                "EVENT_TYPE": "Spot",  # SkyPilot's word for any managed job
            }
            own = job_variables(job, names, notice.task_id)
            return callback, to.variables | own | callback.envs | callback.secrets | about

        fault, printed = await callbacks.run(*await self._lease.run(read))
        told = f"The event_callback for {notice.status} {fault or 'has run'}" + (
            f":\n{printed}" * bool(printed)
        )
        await self._finish(notice, "warning" if fault else "note", told, notice.task_id)

    async def _post(self, notice: Notice) -> None:
        to, tasks = await self._lease.run(
            lambda tx: (self._addressees(tx, notice), job_infos(tx, JobsQuery(job_ids=[notice.job_id])))
        )
        assert to.webhook is not None
        message = webhooks.message(f"{notice.request_id}-{notice.job_id}", tasks)
        failure = await webhooks.post(to.webhook, message, to.variables)
        if failure is None:
            return await self._finish(notice, "note", "The webhook was told")
        if failure.is_final or notice.failures + 1 >= _MOST_POSTS:
            return await self._finish(notice, "warning", f"The webhook was not told: {failure.cause}")

        def postpone(tx: Transaction) -> None:
            notices.postpone(
                tx, notice, backoff(notice.failures + 1, first=1, longest=_LONGEST_PAUSE_SECONDS)
            )
            if not notice.failures:
                news = f"The webhook is tried again, for a day: {failure.cause}"
                events.record(tx, key_of(notice.job_id), "warning", news)

        return await self._lease.run(postpone)

    async def _finish(self, notice: Notice, kind: events.Kind, news: str, task_id: int | None = None) -> None:
        def finish(tx: Transaction) -> None:
            notices.remove(tx, notice)
            events.record(tx, key_of(notice.job_id), kind, news, task_id)

        await self._lease.run(finish)
