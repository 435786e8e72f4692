"""Benchmarks: their records, and their figures, which come from the last report in each candidate's log."""

import contextlib

import msgspec

from anysky.api.benches import BenchInfo, BenchWish, CandidateInfo
from anysky.api.managed import JobsQuery, ManagedJobInfo
from anysky.callback import MARK
from anysky.control.managed.views import job_infos
from anysky.control.operations.managed_jobs import JobOperations
from anysky.control.world import World
from anysky.errors import InvalidInputError, NotFoundError
from anysky.spec.names import check_cluster_name
from anysky.spec.problems import did_you_mean
from anysky.state import benches, managed
from anysky.state.benches import Bench
from anysky.state.database import Transaction
from anysky.state.files.blobs import CHUNK_BYTES, job_log_key

_SEARCHED_BYTES = 64 * 1024 * 1024
_LONGEST_REPORT = 1024
_HOUR = 3600


class _Report(msgspec.Struct):
    steps: int
    total_steps: int | None
    seconds_per_step: float | None
    at: float


async def launch(world: World, jobs: JobOperations, wish: BenchWish) -> int:
    """Its name is taken first, so that no job runs without a record."""
    name = wish.name or ""
    check_cluster_name(name)

    def take_name(tx: Transaction) -> None:
        if (held := benches.every(tx).get(name)) is not None:
            if held.request_id == wish.request_id:
                return
            if managed.ids_of_request(tx, held.request_id):
                hint = f"Choose another name, or run `anysky bench delete {name}`."
                raise InvalidInputError(f"There is a benchmark named {name} already.", hint)
            benches.forget(tx, name)
        owner, workspace = wish.caller.user, wish.caller.workspace
        bench = Bench(
            name=name, owner=owner, workspace=workspace, request_id=wish.request_id, created_at=tx.now
        )
        benches.add(tx, bench)

    await world.database.run(take_name)
    return (await jobs.launch(wish))[0]


async def listing(world: World, name: str | None = None) -> list[BenchInfo]:
    def read(tx: Transaction) -> list[tuple[str, list[ManagedJobInfo], list[float | None]]]:
        found = []
        for each, job_id in _job_ids(tx, name).items():
            rates = {a.task_id: a.offer.full_hourly_cost for a in managed.attempts_of(tx, job_id) if a.offer}
            tasks = job_infos(tx, JobsQuery(job_ids=[job_id]))
            found.append((each, tasks, [rates.get(task.task_id) for task in tasks]))
        return found

    return [
        BenchInfo(
            name=each,
            job_id=tasks[0].job_id,
            launched_at=tasks[0].submitted_at,
            candidates=[await _candidate(world, task, rate) for task, rate in zip(tasks, rates, strict=True)],
        )
        for each, tasks, rates in await world.database.run(read)
    ]


def delete(tx: Transaction, name: str) -> None:
    job = managed.get(tx, _job_ids(tx, name)[name])
    tx.scope.require_own(benches.every(tx)[name], f"Benchmark {name}")
    if job is not None and any(task.stage != "done" for task in managed.tasks_of(tx, job.id)):
        raise InvalidInputError(
            f"Benchmark {name} is still running.", f"First run `anysky bench down {name}`."
        )
    benches.forget(tx, name)


def _job_ids(tx: Transaction, name: str | None) -> dict[str, int]:
    known = {
        each: ids[0]
        for each, bench in benches.every(tx).items()
        if (ids := managed.ids_of_request(tx, bench.request_id))
    }
    if name is None:
        return known
    if name not in known:
        hint = did_you_mean(name, known) or "`anysky bench ls` lists them."
        raise NotFoundError(f"There is no benchmark named {name}.", hint)
    return {name: known[name]}


async def _candidate(world: World, task: ManagedJobInfo, rate: float | None) -> CandidateInfo:
    attempt = next((each for each in reversed(task.attempts) if each.start_at), None)
    report = attempt and await _last_report(world, job_log_key(attempt.cluster_hash, attempt.cluster_job_id))
    pace, projected = report.seconds_per_step if report else None, None
    if attempt and attempt.start_at and report and report.total_steps and pace is not None:
        # What came before the first step, such as `setup`, is paid once in the whole run too.
        projected = max(0.0, report.at - attempt.start_at) + (report.total_steps - report.steps) * pace

    def cost_of(seconds: float | None) -> float | None:
        return None if seconds is None or rate is None else rate * seconds / _HOUR

    return CandidateInfo(
        candidate=task.task_id,
        resources=task.cluster_resources or task.resources,
        infra=task.infra,
        status=task.status,
        details=task.details or task.failure_reason,
        duration=task.job_duration,
        cost=task.cost,
        hourly_cost=rate,
        steps=report.steps if report else None,
        total_steps=report.total_steps if report else None,
        seconds_per_step=pace,
        cost_per_step=cost_of(pace),
        projected_duration=projected,
        projected_cost=cost_of(projected),
    )


async def _last_report(world: World, key: str) -> _Report | None:
    size = await world.blobs.size(key) or 0
    for end in range(size, max(0, size - _SEARCHED_BYTES), -CHUNK_BYTES):
        parts = world.blobs.read(key, max(0, end - CHUNK_BYTES), end + _LONGEST_REPORT)
        for text in reversed(b"".join([part async for part in parts]).split(MARK.encode())[1:]):
            with contextlib.suppress(msgspec.DecodeError):
                return msgspec.json.decode(text.partition(b"\n")[0], type=_Report)
    return None
