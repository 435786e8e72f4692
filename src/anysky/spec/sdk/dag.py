"""`Dag`: tasks, and which must finish before which."""

import os
from collections import Counter
from contextvars import Context, ContextVar
from enum import Enum, StrEnum
from graphlib import CycleError
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import msgspec
import yaml

from anysky.errors import InvalidInputError
from anysky.spec import left_out
from anysky.spec.dependencies import parents_of, running_order
from anysky.spec.formats.task import HEADER
from anysky.spec.problems import Report
from anysky.spec.sdk.checking import checked, conclude
from anysky.spec.task import GroupHeader, Objective, TaskSpec
from anysky.spec.task_file import TaskFile, parse_task_file, read_task_file
from anysky.spec.text import FilePath

if TYPE_CHECKING:
    from anysky.spec.sdk.task import Task

_OPEN_DAGS: ContextVar[tuple["Dag", ...]] = ContextVar("open_dags", default=())


class OptimizeTarget(Enum):
    COST = 0
    TIME = 1

    @property
    def _objective(self) -> Objective:
        return "time" if self is OptimizeTarget.TIME else "cost"


class DagExecution(StrEnum):
    SERIAL = "serial"
    PARALLEL = "parallel"


class Dag(left_out.ExplainsAbsence):
    """Several tasks. Those made inside `with Dag() as dag:` join it, and `a >> b` runs `b` after `a`.

    The keys of a file's header are its attributes, as are `tasks` and `edges`.
    """

    def __init__(self) -> None:
        self.name: str | None = None
        self.execution = DagExecution.SERIAL
        self.tasks: list[Task] = []
        self.edges: list[tuple[Task, Task]] = []
        self.minimize = OptimizeTarget.COST
        self.primary_tasks: list[str] | None = None
        self.termination_delay: float | str | dict[str, Any] | None = None
        self.inter_connection: bool | None = None

    @classmethod
    def _of(cls, given: "Task | Dag") -> "Dag":
        """A Dag itself, or one that holds only this task."""
        from anysky.spec.sdk.task import Task

        if isinstance(given, Dag):
            return given
        if not isinstance(given, Task):
            raise InvalidInputError(
                f"A Task or Dag is needed, not {type(given).__name__}.", "Write Task(run=...)."
            )
        dag = cls()
        dag.add(given)
        return dag

    @classmethod
    def from_yaml(cls, yaml_path: FilePath) -> Self:
        """Reads a file of one or more tasks."""
        report = Report(os.fspath(yaml_path))
        return cls._from_file(read_task_file(yaml_path, report), report)

    @classmethod
    def from_yaml_str(cls, yaml_str: str) -> Self:
        """Reads the text of such a file."""
        report = Report("<string>")
        return cls._from_file(parse_task_file(yaml_str, report), report)

    @classmethod
    def _from_file(cls, file: TaskFile, report: Report) -> Self:
        from anysky.spec.sdk.task import Task

        conclude(report)
        dag, header, drafts = cls(), file.header or GroupHeader(), file.all_tasks(str(report.source))
        dag.name, dag.execution = header.name, DagExecution(header.execution)
        dag.minimize, dag.inter_connection = OptimizeTarget[header.minimize.upper()], header.inter_connection
        dag.primary_tasks = list(header.primary_tasks) or None
        dag.termination_delay = header.termination_delay or None
        # In an empty context, so that they join no Dag that is open.
        dag.tasks = [Context().run(Task._from_draft, draft) for draft in drafts]
        outlines = [
            TaskSpec(each.fields.get("name"), depends_on=each.fields.get("depends_on")) for each in drafts
        ]
        for task, parents in zip(dag.tasks, parents_of(outlines, header), strict=True):
            dag.edges += ((dag.tasks[parent], task) for parent in parents)
        return dag

    def add(self, task: "Task") -> None:
        """Adds a task, unless it is there already."""
        if task not in self.tasks:
            self.tasks.append(task)

    def remove(self, task: "Task") -> None:
        """Removes a task and its edges."""
        self.tasks.remove(task)
        self.edges = [edge for edge in self.edges if task not in edge]

    def add_edge(self, first: "Task", second: "Task") -> None:
        """Runs `second` after `first`, and adds both."""
        self.add(first)
        self.add(second)
        if (first, second) not in self.edges:
            self.edges.append((first, second))

    def set_execution(self, execution: DagExecution | str) -> None:
        """`parallel` makes it a job group, and `serial` a pipeline or DAG."""
        self.execution = DagExecution(execution)

    def is_job_group(self) -> bool:
        """Whether its tasks all start together."""
        return self.execution == DagExecution.PARALLEL

    def is_chain(self) -> bool:
        """Whether each task waits for just the one before it."""
        order = self._in_order()
        return set(self.edges) == set(pairwise(order))

    def _to_specs(self) -> list[TaskSpec]:
        """Each task comes after those that it waits for."""
        return [msgspec.structs.replace(task._to_spec(), **links) for task, links in self._links().items()]

    def _to_header(self) -> GroupHeader:
        return msgspec.convert(self._header_fields(), GroupHeader)

    def to_yaml_str(self) -> str:
        """A file that `from_yaml` and the command line read. Secrets come out with no value."""
        tasks = [links | task.to_yaml_config() | links for task, links in self._links().items()]
        # A document with nothing in it would be skipped, and a first one with only a name is a header.
        documents = [self._header_fields(), *(fields or {"num_nodes": 1} for fields in tasks)]
        return yaml.safe_dump_all(msgspec.json.decode(msgspec.json.encode(documents)), sort_keys=False)

    def _header_fields(self) -> dict[str, Any]:
        fields = {
            "name": self.name,
            "execution": str(self.execution),
            "minimize": self.minimize._objective,
            "primary_tasks": self.primary_tasks,
            "termination_delay": self.termination_delay,
            "inter_connection": self.inter_connection,
        }
        return dict(checked(HEADER, fields, "Dag"))

    def _links(self) -> dict["Task", dict[str, Any]]:
        """The tasks in order, each with the fields that tie it to the others. A chain needs none."""
        order = self._in_order()
        if self.is_job_group() and self.edges:
            raise InvalidInputError(
                "The tasks of a job group all start at once.", "Remove the `>>` between them."
            )
        if not self.is_job_group() and self.is_chain():
            return {task: {} for task in order}
        uses, names = Counter(task.name for task in order), dict["Task", str]()
        for position, task in enumerate(order):
            name = task.name or "task"
            while uses[name] > (name == task.name) or (name == "task" and not task.name):
                name = f"{name}-{position}"
            names[task] = name
            uses[name] += name != task.name
        if self.is_job_group():
            return {task: {"name": name} for task, name in names.items()}
        parents: dict[Task, list[str]] = {task: [] for task in order}
        for first, second in self.edges:
            parents[second].append(names[first])
        return {task: {"name": names[task], "depends_on": tuple(parents[task])} for task in order}

    def _in_order(self) -> list["Task"]:
        """The tasks as plans and queues list them: each after those that it waits for."""
        positions = {task: position for position, task in enumerate(self.tasks)}
        parents: list[list[int]] = [[] for _ in self.tasks]
        for first, second in self.edges:
            parents[positions[second]].append(positions[first])
        try:
            return [self.tasks[position] for position in running_order(parents)]
        except CycleError as error:
            cycle = " >> ".join(self.tasks[position].name or "(no name)" for position in error.args[1])
            raise InvalidInputError(f"Tasks wait for each other: {cycle}.", "Remove an edge.") from None

    def __enter__(self) -> Self:
        _OPEN_DAGS.set((*_OPEN_DAGS.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _OPEN_DAGS.set(_OPEN_DAGS.get()[:-1])

    def __len__(self) -> int:
        return len(self.tasks)

    def __repr__(self) -> str:
        return f"Dag(name={self.name!r}, tasks={self.tasks!r})"


def current_dag() -> Dag | None:
    return _OPEN_DAGS.get()[-1] if _OPEN_DAGS.get() else None
