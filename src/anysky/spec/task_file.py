"""Reading a file of tasks: one task, a pipeline or job group with its header, or a volume."""

from collections.abc import Mapping
from graphlib import CycleError
from typing import Any

import msgspec
from msgspec import Struct

from anysky.errors import InvalidInputError, NotSupportedError
from anysky.spec.dependencies import running_order
from anysky.spec.draft import TaskDraft
from anysky.spec.formats.storage import VOLUME
from anysky.spec.formats.task import HEADER, TASK
from anysky.spec.problems import Report, did_you_mean, quoted
from anysky.spec.records import Record
from anysky.spec.shapes import DROPPED, Reading
from anysky.spec.storage import VolumeSpec
from anysky.spec.task import GroupHeader
from anysky.spec.text import FilePath, TextError, read_text
from anysky.spec.variables import uses_in
from anysky.spec.yaml_documents import parse_documents


class TaskFile(Struct):
    """What could be read. It is whole only if the report has no errors. Tasks follow their `depends_on`."""

    tasks: list[TaskDraft] = []
    header: GroupHeader | None = None
    volume: VolumeSpec | None = None

    def all_tasks(self, source: str) -> list[TaskDraft]:
        if self.volume:
            raise InvalidInputError(f"{source} describes a volume, not a task.")
        return self.tasks

    def only_task(self, source: str) -> TaskDraft:
        if self.header or len(self.tasks) > 1:
            raise NotSupportedError(
                f"{source} holds a pipeline or job group, and a cluster runs one task at a time.",
                "Put each task in a file of its own.",
            )
        return self.all_tasks(source)[0]


def read_task_file(path: FilePath, report: Report) -> TaskFile:
    with report.catching():
        return parse_task_file(read_text(path), report)
    return TaskFile()


def parse_task_file(text: str, report: Report) -> TaskFile:
    with report.catching():
        return _read_documents(parse_documents(text, report), report)
    return TaskFile()


def read_task(document: Any, report: Report) -> TaskDraft:
    fields = _read(TASK, document, report) or {}
    resources = fields.get("resources", {})
    for path, name in uses_in(resources, ("resources",)):
        # OCI's flexible shapes are spelled `VM.Standard.E4.Flex$_2_16`, and a hook is a script.
        if not name.startswith("_") and path[-1] != "hook":
            report.warn(path, f"${name} stays as it is: variables are not filled in under `resources`.")
    listed = resources.get("accelerators")
    if "any_of" in resources and isinstance(listed, list) and len(listed) > 1:
        report.warn(("resources", "accelerators"), "With `any_of` the cheapest wins, whatever this order.")
    for key in ("setup", "run"):
        if "\xa0" in fields.get(key, ""):
            hint = "The shell takes it for a letter, so type a plain one unless it is meant."
            report.warn((key,), f"The script holds a no-break space, as copied text may. {hint}")
    return TaskDraft(fields, document)


def _read(record: Record, document: Any, report: Report) -> dict[str, Any] | None:
    report.document = document
    if isinstance(document, str):
        hint = "A task is a map, such as `run: echo hello`, with a space after each colon."
        report.error_at((1, 1), f"The file holds only text. {hint}")
        return None
    fields = record.read(document, (), Reading(report))
    return None if fields is DROPPED else fields


def _read_documents(documents: list[Any], report: Report) -> TaskFile:
    if not documents:
        raise TextError("The file holds no task.", "Start with a line such as `run: echo hello`.", (1, 1))
    first = documents[0]
    keys = {key.lower() for key in first} if isinstance(first, Mapping) else set()
    if len(documents) == 1 and _is_rather(VOLUME, keys):
        volume = _read(VOLUME, first, report)
        return TaskFile(volume=None if volume is None else msgspec.convert(volume, VolumeSpec))
    if not _is_rather(HEADER, keys) and not (keys == {"name"} and len(documents) > 1):
        return TaskFile(_in_order([read_task(document, report) for document in documents], documents, report))
    header = msgspec.convert(_read(HEADER, first, report) or {}, GroupHeader)
    if len(documents) == 1:
        report.error((), "No task follows this header. Add `---` on a line of its own, then a task.")
    tasks = [read_task(document, report) for document in documents[1:]]
    if header.execution == "parallel":
        _check_group(header, [task.fields.get("name") for task in tasks], documents, report)
        for task, document in zip(tasks, documents[1:], strict=True):
            if "depends_on" in task.fields:
                report.document = document
                hint = "Remove this, or `execution: parallel`."
                report.error(("depends_on",), f"The tasks of a job group all start at once. {hint}")
        return TaskFile(tasks, header)
    return TaskFile(_in_order(tasks, documents[1:], report), header)


def _is_rather(record: Record, keys: set[str]) -> bool:
    """Whether a document has keys of this record, and none that only a task has."""
    own, tasks = record.fields.keys(), TASK.fields.keys()
    return bool(keys & (own - tasks - {"infra", "labels"})) and not keys & (tasks - own)


def _check_group(header: GroupHeader, names: list[str | None], documents: list[Any], report: Report) -> None:
    for name, document in zip(names, documents[1:], strict=True):
        if name is None:
            report.document = document
            report.error((), "Each task of a job group needs a name. Add `name`.")
    known = _positions(names, documents[1:], "group", report)
    report.document = documents[0]
    references: list[tuple[tuple[str, str | int], str]] = [
        *((("primary_tasks", index), name) for index, name in enumerate(header.primary_tasks)),
        *((("termination_delay", name), name) for name in header.termination_delay if name != "default"),
    ]
    for path, name in references:
        if name not in known and not report.full:
            hint = did_you_mean(name, known) or "Use the `name` of one of the tasks below."
            report.error(path, f"No task is called {quoted(name)}. {hint}")


def _positions(names: list[str | None], documents: list[Any], whole: str, report: Report) -> dict[str, int]:
    known: dict[str, int] = {}
    for position, name in enumerate(names):
        if name is not None and known.setdefault(name, position) != position:
            report.document = documents[position]
            report.error(("name",), f"Another task of this {whole} is called {quoted(name)}. Rename one.")
    return known


def _in_order(tasks: list[TaskDraft], documents: list[Any], report: Report) -> list[TaskDraft]:
    if not any("depends_on" in task.fields for task in tasks):
        return tasks
    names = [task.fields.get("name") for task in tasks]
    known = _positions(names, documents, "file", report)
    wanted: list[list[str]] = [task.fields.get("depends_on", []) for task in tasks]
    for position, parents in enumerate(wanted):
        report.document = documents[position]
        for index, name in enumerate(parents):
            if name not in known and not report.full:
                others = (other for other in known if other != names[position])
                hint = did_you_mean(name, others) or "Use the `name` of another task in this file."
                report.error(("depends_on", index), f"No task is called {quoted(name)}. {hint}")
    try:
        order = running_order([[known[name] for name in parents if name in known] for parents in wanted])
    except CycleError as error:
        waiting, *awaited = reversed(error.args[1])
        report.document = documents[waiting]
        steps = [quoted(names[each] or "") for each in awaited]
        path = ", which waits for ".join(steps if len(steps) <= 8 else [*steps[:6], "others", steps[-1]])
        report.error(
            ("depends_on", wanted[waiting].index(names[awaited[0]] or "")),
            f"{steps[-1]} waits for {path}, so it could never start. Remove a dependency.",
        )
        return tasks
    return [tasks[position] for position in order]
