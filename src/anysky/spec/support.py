"""The parts of the task format that a launch or a managed job does not act on."""

import re
from collections.abc import Callable, Sequence

from anysky.errors import InvalidInputError
from anysky.spec.fittings import registry_login
from anysky.spec.resources import ResourceSpec
from anysky.spec.task import GroupHeader, TaskSpec
from anysky.spec.volumes import check_volumes

MAX_VARIABLE_BYTES = 131_000
MAX_TASK_NAME = 1000  # it is part of a variable, and of each of a sweep's rows

Uses = Callable[[TaskSpec], object]


def _in_resources(uses: Callable[[ResourceSpec], object]) -> Uses:
    return lambda task: any(map(uses, task.resources))


NO_EFFECT: dict[str, Uses] = {
    "`service` is for `anysky serve up`: this runs one copy, with no probe and no gateway.": lambda task: (
        task.service
    ),
    "`resources.job_recovery` is for managed jobs: a job on a cluster is not recovered.": _in_resources(
        lambda resources: resources.job_recovery
    ),
    "`resources.priority` and `priority_class` do not order the jobs within a cluster.": _in_resources(
        lambda resources: resources.priority or resources.priority_class
    ),
    "`event_callback` is for managed jobs, and is not run for a job on a cluster.": lambda task: (
        task.event_callback
    ),
}

NO_EFFECT_IN_JOBS: dict[str, Uses] = {
    "`service` is for `anysky serve up`, and has no effect on a managed job.": lambda task: task.service,
    "`resources.autostop` has no effect, nor has its hook: a managed job's machines go when it ends.": (
        _in_resources(lambda resources: resources.autostop)
    ),
    "`resources.priority_class` is for Kubernetes. Only `priority` orders managed jobs.": _in_resources(
        lambda resources: resources.priority_class
    ),
    "`api_server_access` has no effect: a job gets no token of its own. Make one with `anysky tokens "
    "create`, and pass it with --secret SKYPILOT_SERVICE_ACCOUNT_TOKEN.": lambda task: task.api_server_access,
    "`job_recovery` differs among the alternatives, and the first one holds for all.": lambda task: (
        len({resources.job_recovery for resources in task.resources} - {None}) > 1
    ),
}
_HOST_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


def check_launchable(task: TaskSpec) -> None:
    if len(task.name or "") > MAX_TASK_NAME:
        raise InvalidInputError(f"A task's name has at most {MAX_TASK_NAME:,} characters.", "Shorten it.")
    for name, value in (task.envs | task.secrets).items():
        if len(name) + len(value.encode(errors="replace")) > MAX_VARIABLE_BYTES:
            problem = f"The variable {name} is over {MAX_VARIABLE_BYTES:,} bytes, the most that Linux takes."
            raise InvalidInputError(problem, "Send it as a file, with `file_mounts`.")
    if any(not target.strip("/") for target in task.file_mounts):
        raise InvalidInputError("A file mount cannot replace a node's `/`.", "Name a path below it.")
    check_volumes(task)
    if task.pool:
        raise InvalidInputError(
            "The task has a `pool`, so it describes workers and cannot be launched.",
            "Use `anysky jobs pool apply`.",
        )


def launch_notes(task: TaskSpec) -> list[str]:
    return [note for note, uses in NO_EFFECT.items() if uses(task)] + _on_registry(task)


def _on_registry(task: TaskSpec) -> list[str]:
    note = "A VM or SSH host gets a 12-hour ECR token from your AWS credentials, to pull the image."
    return [note] if (login := registry_login(task)) and login.ecr_region else []


def check_job(tasks: Sequence[TaskSpec], header: GroupHeader) -> None:
    for task in tasks:
        check_launchable(task)
    if header.keeps_together:
        names = [task.name for task in tasks]
        for name in (header.name, *names):
            if not _HOST_NAME.fullmatch(name or ""):
                fault = f"{name!r} cannot be part of one" if name else "one of them has no name"
                raise InvalidInputError(
                    f"A job group and its tasks give their names to hosts, and {fault}.",
                    "Use letters, digits, - and _, or set `inter_connection: false`.",
                )
        if len({str(name).lower() for name in names}) < len(names):
            raise InvalidInputError("Two tasks of the group would have the same host name.", "Rename one.")


def job_notes(task: TaskSpec) -> list[str]:
    return [note for note, uses in NO_EFFECT_IN_JOBS.items() if uses(task)] + _on_registry(task)
