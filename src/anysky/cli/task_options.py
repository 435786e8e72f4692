"""The flags that describe a task, and the task that a command line describes.

`anysky exec CLUSTER COMMAND` passes through here, so YAML and the formats load only when there is a file.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import click

from anysky.errors import InvalidInputError
from anysky.spec import left_out, units
from anysky.spec.accelerators import parse_accelerator
from anysky.spec.alternatives import DISK_TIERS, NETWORK_TIERS, Options
from anysky.spec.draft import TaskDraft
from anysky.spec.env_files import parse_assignment, read_env_file
from anysky.spec.git import check_git_ref, check_git_url
from anysky.spec.infra import parse_cloud, parse_infra
from anysky.spec.problems import Report, one_line
from anysky.spec.task import MAX_NODES, GroupHeader, TaskSpec
from anysky.spec.text import TextError, check_text, plain_line_ends, read_text

Command = TypeVar("Command", bound=Callable[..., Any])

COMMAND_TASK_NAME = "sky-cmd"  # what SkyPilot's queue shows, and scripts look for

_OPTIONS: list[tuple[str, dict[str, Any]]] = [
    ("--workdir", {"type": click.Path(readable=False), "help": "A folder to put in ~/sky_workdir."}),
    ("--git-url", {"metavar": "URL", "help": "A git repository to use as the workdir."}),
    ("--git-ref", {"metavar": "REF", "help": "The repository's branch, tag or commit."}),
    ("--infra", {"metavar": "PLACE", "help": "CLOUD[/REGION[/ZONE]], k8s/CONTEXT, ssh/POOL or local."}),
    ("--cloud", {"hidden": True}),
    ("--region", {"hidden": True}),
    ("--zone", {"hidden": True}),
    ("--num-nodes", {"type": click.IntRange(1, MAX_NODES), "metavar": "N", "help": "How many nodes."}),
    ("--gpus", {"metavar": "NAME[:N]", "help": "Accelerators per node, such as H100:8 or 80GB+:4."}),
    ("--cpus", {"metavar": "N[+]", "help": "vCPUs per node: exactly 4, or 4+."}),
    ("--memory", {"metavar": "GB[+]", "help": "Memory per node: 16, 16+, or 4x per vCPU."}),
    ("-t --instance-type", {"metavar": "TYPE", "help": "The provider's name for the machine."}),
    ("--use-spot/--no-use-spot", {"default": None, "help": "Use spot machines."}),
    ("--disk-size", {"metavar": "GB", "help": "The size of the system disk."}),
    (
        "--disk-tier",
        {"metavar": "TIER", "help": f"The system disk's speed: {', '.join(DISK_TIERS)} or none."},
    ),
    ("--network-tier", {"metavar": "TIER", "help": "The network between nodes: standard or best."}),
    ("--local-disk", {"metavar": "KIND:GB[+]", "help": "Scratch disks, such as nvme:1000+."}),
    ("--image-id", {"metavar": "IMAGE", "help": "A machine image, or docker:IMAGE."}),
    ("--ports", {"multiple": True, "metavar": "PORT[-PORT]", "help": "Ports to open. Repeatable."}),
    ("--max-duration", {"metavar": "TIME", "help": "End the job after this long, such as 90s or 2h."}),
    ("--max-cost", {"metavar": "DOLLARS", "help": "Stop the cluster once it has cost this much more."}),
    ("--env", {"multiple": True, "metavar": "NAME[=VALUE]", "help": "Set or copy a variable. Repeatable."}),
    ("--env-file", {"multiple": True, "type": click.Path(readable=False), "help": "A dotenv file."}),
    ("--secret", {"multiple": True, "metavar": "NAME[=VALUE]", "help": "As --env, but never shown."}),
    (
        "--secret-file",
        {"multiple": True, "type": click.Path(readable=False), "help": "A dotenv file of secrets."},
    ),
]

_RESOURCE_CHECKS: dict[str, Callable[[str], object]] = {
    "infra": parse_infra,
    "cloud": parse_cloud,
    "region": str,
    "zone": str,
    "gpus": parse_accelerator,
    "cpus": units.parse_cpus,
    "memory": units.parse_memory,
    "instance_type": str,
    "disk_size": units.parse_size,
    "local_disk": units.parse_local_disk,
    "image_id": str,
}
_TIERS = {"disk_tier": DISK_TIERS, "network_tier": NETWORK_TIERS}


class TakesCommand(click.Command):
    """For a command whose ENTRY may be the words of a shell command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = "If it is for your command, put the command in quotes, or after `--`."
            raise click.UsageError(f"{error.format_message()}\n{hint}", ctx) from error


def task_options(command: Command) -> Command:
    """Add the task flags to a click command. Pass its keyword arguments on as `flags`."""
    return click.option("-n", "--name", metavar="NAME", help="The task's name.")(
        nameless_task_options(command)
    )


def nameless_task_options(command: Command) -> Command:
    """For a command whose -n names something else."""
    for names, settings in reversed(_OPTIONS):
        command = click.option(*names.split(), **settings)(command)
    return command


def task_from_command_line(entry: Sequence[str], flags: Mapping[str, Any]) -> TaskSpec:
    """The one task to run. `entry` is a task file's path, the words of a shell command, or empty."""
    (task,), _ = _tasks(entry, flags, for_plan=False, only_one=True)
    return task


def job_from_command_line(
    entry: Sequence[str], flags: Mapping[str, Any], *, for_plan: bool = False
) -> tuple[list[TaskSpec], GroupHeader]:
    """The tasks of a managed job, and how they go together. In a plan, variables may still lack values."""
    return _tasks(entry, flags, for_plan)


def _tasks(
    entry: Sequence[str], flags: Mapping[str, Any], for_plan: bool, only_one: bool = False
) -> tuple[list[TaskSpec], GroupHeader]:
    path, header = _task_file_in(entry), GroupHeader()
    report = Report(path)
    if path is None:
        command = plain_line_ends(check_text(" ".join(entry)))
        drafts = [TaskDraft({"name": COMMAND_TASK_NAME, "run": command} if command.strip() else {})]
    else:
        from anysky.spec.task_file import read_task_file

        file = read_task_file(path, report)
        drafts = file.tasks  # even with errors, since finishing them may find more
        if not report.errors:
            drafts = [file.only_task(path)] if only_one else file.all_tasks(path)
            header = file.header or header
    _apply_flags(drafts, flags)
    tasks = [draft.finish(report, variables_may_wait=for_plan) for draft in drafts]
    _conclude(report)
    return tasks, header


def _conclude(report: Report) -> None:
    for line in report.warning_lines():
        click.echo(f"Warning: {line}", err=True)
    report.raise_errors()


def _task_file_in(entry: Sequence[str]) -> str | None:
    """The path that `entry` names, even if it is missing, or None for a shell command."""
    if not entry:
        return None
    first, whole = entry[0].strip(), " ".join(entry).strip()
    if first.lower().startswith("recipes:"):
        raise left_out.refusal("recipes:")
    if _has_yaml_suffix(whole) and os.path.lexists(os.path.expanduser(whole)):
        return whole
    if len(entry) > 1 and _has_yaml_suffix(first) and not _reads_as_command(first):
        hint = "Give one task file, and write each flag with its dashes, such as --env NAME=VALUE."
        raise InvalidInputError(f"More words follow the task file {first}.", hint)
    if len(entry) > 1:
        return None
    if _has_yaml_suffix(first):
        return None if _reads_as_command(first) else first
    return first if _holds_task(first) else None


def _has_yaml_suffix(text: str) -> bool:
    return text.lower().endswith((".yaml", ".yml"))


def _reads_as_command(text: str) -> bool:
    """Tell a quoted `python train.py cfg.yaml` from the missing file `my task.yaml`."""
    *before, _ = text.split()
    if not before:
        return False
    if re.search(r"[|&;<>$=\n]|\s--?[A-Za-z]|\.(py|sh)\s", text):
        return True
    import shutil

    return shutil.which(before[0]) is not None


def _holds_task(word: str) -> bool:
    """A task file need not end in .yaml: it may be JSON, or a pipe such as /dev/stdin."""
    path = os.path.expanduser(word)
    if not os.path.exists(path) or os.path.isdir(path) or word.endswith((".sh", ".py")):
        return False
    if not os.path.isfile(path):
        return True
    try:
        text = read_text(path)
    except TextError:
        return False
    key = r"""(^|\{)\s{0,20}["']?(name|run|setup|resources|envs|workdir|file_mounts|num_nodes)["']?:"""
    return not text.startswith("#!") and re.search(key, text, re.MULTILINE) is not None


def _apply_flags(drafts: list[TaskDraft], flags: Mapping[str, Any]) -> None:
    given = {name: value for name, value in flags.items() if value is not None and value != ()}
    overrides = _resource_overrides(given)
    envs, secrets = _variables(given, "env"), _variables(given, "secret")
    for draft in drafts:
        draft.resource_overrides = overrides
        draft.give(envs, secrets)
        if "name" in given and len(drafts) == 1:
            draft.fields["name"] = _parsed("name", given["name"], str)
        if "num_nodes" in given:
            draft.fields["num_nodes"] = given["num_nodes"]
        for limit, parse in (("max_duration", units.parse_time_limit), ("max_cost", units.parse_dollars)):
            if limit in given:
                draft.fields[limit] = _parsed(limit, given[limit], parse)
        if given.keys() & {"workdir", "git_url", "git_ref"}:
            draft.fields["workdir"] = _workdir(given, draft.fields.get("workdir"))


def _parsed(flag: str, value: object, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(check_text(str(value)))
    except InvalidInputError as error:
        raise InvalidInputError(f"--{flag.replace('_', '-')}: {one_line(error)}") from None


def _resource_overrides(given: Mapping[str, Any]) -> Options:
    """`none` unsets what the file says."""
    if "infra" in given and given.keys() & {"cloud", "region", "zone"}:
        hint = "Write the whole place as --infra CLOUD/REGION/ZONE."
        raise InvalidInputError("--infra cannot be used with --cloud, --region or --zone.", hint)
    overrides: Options = {}
    for flag in (flag for flag in (*_RESOURCE_CHECKS, *_TIERS) if flag in given):
        value: str | None = str(given[flag]).strip()
        if not value:  # most likely an unset shell variable, which must not widen the search
            raise InvalidInputError(f"--{flag.replace('_', '-')} is empty.", "To unset it, write `none`.")
        if value.lower() == "none":
            value = None
        elif flag in _TIERS:
            value = _parsed(flag, value, partial(units.parse_choice, choices=_TIERS[flag]))
        else:
            _parsed(flag, value, _RESOURCE_CHECKS[flag])
        overrides["accelerators" if flag == "gpus" else flag] = value
    if "use_spot" in given:
        overrides["use_spot"] = given["use_spot"]
    if "priority" in given:
        overrides |= _parsed("priority", given["priority"], _priority)
    if "ports" in given:
        overrides["ports"] = [str(ports) for ports in given["ports"] if str(ports).lower() != "none"]
        for ports in overrides["ports"]:
            _parsed("ports", ports, units.parse_port_ranges)
    return overrides


def _priority(text: str) -> Options:
    if (word := text.strip()).lower() == "none":
        return {"priority": None, "priority_class": None}
    if word[:1].isalpha():
        return {"priority_class": word}
    return {"priority": units.parse_integer(word, -1000, 1000)}


def _variables(given: Mapping[str, Any], flag: str) -> dict[str, str]:
    variables: dict[str, str] = {}
    for path in given.get(f"{flag}_file", ()):
        report = Report(path)
        variables |= read_env_file(path, report)
        _conclude(report)
    return variables | dict(_parsed(flag, text, parse_assignment) for text in given.get(flag, ()))


def _workdir(given: Mapping[str, Any], in_file: object) -> str | dict[str, str]:
    if "workdir" in given:
        if given.keys() & {"git_url", "git_ref"}:
            raise InvalidInputError("--workdir cannot be used with --git-url or --git-ref.", "Keep one.")
        if not given["workdir"].strip():
            raise InvalidInputError("--workdir is empty.", "Give a folder, such as `.`.")
        return str(_parsed("workdir", given["workdir"], str))
    source = dict(in_file) if isinstance(in_file, dict) else {}
    for key, check in (("url", check_git_url), ("ref", check_git_ref)):
        if f"git_{key}" in given:
            source[key] = given[f"git_{key}"]
            _parsed(f"git_{key}", source[key], check)
    if "url" not in source:
        raise InvalidInputError("--git-ref needs a repository.", "Add --git-url, or a git `workdir`.")
    return source
