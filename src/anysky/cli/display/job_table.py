"""Shows managed jobs: a row for each task, below one for the job where it has several."""

import collections
import itertools
import time
from collections.abc import Sequence

import click

from anysky.api.managed import ManagedJobInfo, deciding_task
from anysky.api.phrases import ago, duration
from anysky.api.plans import dollars
from anysky.cli.display.output import print_table

_USUAL = ("ID", "NAME", "RESOURCES", "INFRA", "SUBMITTED", "DURATION", "RECOVERIES", "COST", "STATUS")
_FEWEST_TO_TALLY = 6


def print_jobs(tasks: Sequence[ManagedJobInfo], verbose: bool = False) -> None:
    rows = []
    for _, of_job in itertools.groupby(tasks, lambda task: task.job_id):
        own = list(of_job)
        rows.append(_job_row(own))
        rows += [_task_row(task) for task in own] if len(own) > 1 else []
    wanted = (*_USUAL, "POOL", *(("PRIORITY", "CLUSTER", "USER") if verbose else ()), "DETAILS")
    headers = [name for name in wanted if name in _USUAL or any(row.get(name) for row in rows)]
    print_table(headers, ([row.get(name) or "-" * (name != "DETAILS") for name in headers] for row in rows))
    if verbose and any(task.attempts for task in tasks):
        click.echo()
        _print_attempts(tasks)


def print_tally(tasks: Sequence[ManagedJobInfo]) -> None:
    """How a sweep stands, without reading each row."""
    jobs = [list(of_job) for _, of_job in itertools.groupby(tasks, lambda task: task.job_id)]
    if len(jobs) < _FEWEST_TO_TALLY:
        return
    counts = collections.Counter(deciding_task(job).status for job in jobs)
    statuses = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    cost = sum(task.cost for task in tasks)
    click.echo(f"\n{len(jobs)} jobs: {statuses}." + f" They have cost {dollars(cost)}." * bool(cost))


def _job_row(tasks: list[ManagedJobInfo]) -> dict[str, str | None]:
    task = deciding_task(tasks)
    row = _task_row(task) if len(tasks) == 1 else {"STATUS": task.status}
    return row | {
        "ID": str(task.job_id),
        "NAME": task.job_name,
        "SUBMITTED": ago(task.submitted_at),
        "POOL": task.pool,
        "USER": task.user_name,
        **_totals(tasks),
    }


def _task_row(task: ManagedJobInfo) -> dict[str, str | None]:
    return {
        "ID": f"  {task.job_id}/{task.task_id}",
        "NAME": f"  {task.task_name or '-'}",
        "RESOURCES": task.resources,
        "INFRA": "/".join(filter(None, (task.cloud, task.region))),
        "STATUS": task.status,
        "PRIORITY": str(task.priority),
        "CLUSTER": task.current_cluster_name,
        "DETAILS": task.details or task.failure_reason,
        **_totals([task]),
    }


def _totals(tasks: list[ManagedJobInfo]) -> dict[str, str | None]:
    seconds = (max if tasks[0].is_job_group else sum)([task.job_duration for task in tasks])
    cost = sum(task.cost for task in tasks)
    return {
        "DURATION": duration(seconds) if any(task.start_at for task in tasks) else None,
        "RECOVERIES": str(sum(task.recovery_count for task in tasks)),
        "COST": dollars(cost) if cost else None,
    }


def _print_attempts(tasks: Sequence[ManagedJobInfo]) -> None:
    print_table(
        [
            "ID",
            "ATTEMPT",
            "CLUSTER",
            "INFRA",
            "MACHINES",
            "STARTED",
            "DURATION",
            "COST",
            "OUTCOME",
            "DETAILS",
        ],
        (
            [
                f"{task.job_id}/{task.task_id}",
                *(each.number, each.cluster_name, each.infra or "-", each.resources or "-"),
                ago(each.start_at),
                duration((each.end_at or time.time()) - each.start_at) if each.start_at else "-",
                dollars(each.cost) if each.cost else "-",
                *(each.outcome or "-", each.reason or ""),
            ]
            for task in tasks
            for each in task.attempts
        ),
    )
