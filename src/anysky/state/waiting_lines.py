"""The lines in which tasks wait. Each question takes a few looks in the index, however long they are."""

import sqlalchemy as sa

from anysky.state.database import Transaction
from anysky.state.managed_rows import ManagedTask, Stage
from anysky.state.tables import managed_tasks

_ALL = 2**31 - 1

_task = managed_tasks.c
_AT_STAGE = _task.stage == sa.bindparam("stage")
_IN_LINE = (_AT_STAGE, _task.line == sa.bindparam("line"))
_NEXT_LINE = sa.select(sa.func.min(_task.line)).where(_AT_STAGE, _task.line > sa.bindparam("after"))
_NEXT_PRIORITY = sa.select(sa.func.max(_task.priority)).where(
    *_IN_LINE, _task.priority < sa.bindparam("below")
)
_LENGTH = sa.select(sa.func.count()).where(*_IN_LINE)
_OF_PRIORITY = (
    sa.select(managed_tasks)
    .where(*_IN_LINE, _task.priority == sa.bindparam("priority"))
    .order_by(_task.job_id, _task.id)
    .limit(sa.bindparam("limit"))
)


def those_with(tx: Transaction, stage: Stage) -> list[str]:
    lines = [""]
    while line := tx.value(_NEXT_LINE, stage=stage, after=lines[-1]):
        lines.append(line)
    return lines[1:]


def length(tx: Transaction, line: str, stage: Stage) -> int:
    count: int = tx.value(_LENGTH, line=line, stage=stage)
    return count


def highest_priority(tx: Transaction, line: str, stage: Stage, below: int = _ALL) -> int | None:
    priority: int | None = tx.value(_NEXT_PRIORITY, line=line, stage=stage, below=below)
    return priority


def first(tx: Transaction, line: str, stage: Stage, limit: int = _ALL) -> list[ManagedTask]:
    """The most urgent, and then the oldest. One query in that mixed order would sort the whole line."""
    tasks: list[ManagedTask] = []
    below = _ALL
    while len(tasks) < limit and (priority := highest_priority(tx, line, stage, below)) is not None:
        left, below = limit - len(tasks), priority
        tasks += tx.rows(ManagedTask, _OF_PRIORITY, line=line, stage=stage, priority=priority, limit=left)
    return tasks
