"""Managed jobs."""

import heapq

from anysky.api.managed import JobsQuery, ManagedJobInfo, deciding_task
from anysky.control.managed.streams import tasks_of
from anysky.control.managed.views import job_infos
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.dashboard import charts
from anysky.server.dashboard.details import MOST_EVENTS, details
from anysky.server.dashboard.rendering import Page, PageRoutes
from anysky.state import events, managed, paging, task_files
from anysky.state.database import Transaction
from anysky.state.managed_rows import key_of
from anysky.state.paging import Sift

routes = PageRoutes()

_MOST_ATTEMPTS = 100


@routes("GET", "/jobs", Need.VIEWER)
async def jobs_page(services: Services, query: Sift) -> Page:
    def read(tx: Transaction) -> Page:
        found = paging.managed_jobs(tx, query)
        tasks: dict[int, list[ManagedJobInfo]] = {job.id: [] for job in found.rows}
        for task in job_infos(tx, JobsQuery(limit=None, job_ids=list(tasks))) if tasks else ():
            tasks[task.job_id].append(task)
        return Page(
            "jobs", "Jobs", found=found, jobs=[(deciding_task(each), each) for each in tasks.values()]
        )

    await services.plane.caught_up()
    return await services.world.database.view(read)


@routes("GET", "/jobs/{job_id}", Need.VIEWER)
async def job_page(services: Services, job_id: int, log: str = "") -> Page:
    """`log` is a task and an attempt, as `0.2`. By default it is the latest."""

    def read(tx: Transaction) -> Page:
        tasks, job = tasks_of(tx, job_id, None), managed.get(tx, job_id)
        assert job is not None
        attempts = sorted(
            ((t, each) for t in tasks for each in t.attempts), key=lambda pair: pair[1].created_at
        )
        attempts = attempts[-_MOST_ATTEMPTS:]
        chosen = [(task, each) for task, each in attempts if f"{task.task_id}.{each.number}" == log]
        rented = [each.cluster_hash for _, each in attempts]
        histories = [
            events.after(tx, key, 0) for key in (job.key, *([] if job.pool else dict.fromkeys(rented[-5:])))
        ]
        told = list(heapq.merge(*histories, key=lambda event: event.time))[-MOST_EVENTS:]
        asked = task_files.find(tx, services.world.vault, key_of(job.id - job.rank))
        return Page(
            "job",
            job.name or f"Job {job.id}",
            job=job,
            deciding=deciding_task(tasks),
            tasks=tasks,
            attempts=attempts,
            logged=next(
                reversed(chosen or [pair for pair in attempts if pair[1].start_at] or attempts), None
            ),
            boxes=charts.graph(tasks),
            **details(tx, job, asked, told, rented, start=job.submitted_at, end=job.ended_at),
        )

    await services.plane.caught_up()
    return await services.world.database.view(read)
