"""A task, and the header of a pipeline or job group."""

import re
from typing import Any

from anysky.errors import InvalidInputError
from anysky.spec.draft import FIELDS_WITH_VARIABLES
from anysky.spec.formats.config import TASK_CONFIG
from anysky.spec.formats.resources import RESOURCES
from anysky.spec.formats.service import POOL, SERVICE
from anysky.spec.formats.storage import FILE_MOUNTS, VOLUME_MOUNTS
from anysky.spec.formats.values import DOLLARS, SCRIPT, SECONDS, TIME_LIMIT, WORD
from anysky.spec.git import check_git_ref, check_git_url
from anysky.spec.names import check_variable_name
from anysky.spec.problems import KeyPath
from anysky.spec.records import Faults, Field, Record
from anysky.spec.shapes import (
    ANY_SCALAR,
    BOOL,
    TEXT,
    Either,
    ListOf,
    MapOf,
    Reading,
    Scalar,
    Shorthand,
    Unquoted,
    choice,
    integer,
    number,
    one_or_many,
    spelled,
)
from anysky.spec.task import MAX_NODES
from anysky.spec.units import parse_bool, parse_deadline


class _VariableValue(Scalar):
    """Stays as typed, except that scripts written for SkyPilot expect booleans as `True` and `False`."""

    def _read(self, value: Any, path: KeyPath, reading: Reading) -> Any:
        if isinstance(value, Unquoted) and value in (value.lower(), value.title(), value.upper()):
            if value.lower() in ("yes", "no", "on", "off"):
                meaning = parse_bool(value)
                reading.report.warn(path, f"Unquoted, {value} becomes {meaning}. Quote it to keep the word.")
            if value.lower() in ("true", "false", "yes", "no", "on", "off"):
                value = parse_bool(value)
        return super()._read(value, path, reading)


def _check_held_secret(reference: str) -> None:
    if not re.fullmatch("(secrets:)?[A-Za-z_][A-Za-z0-9_.-]*", reference):
        hint = "To give a value, write the map form: `NAME: value`."
        raise InvalidInputError("This is not the name of a secret that the server holds.", hint)


def _check_secret_name(name: str) -> None:
    (_check_held_secret if name.startswith("secrets:") else check_variable_name)(name)


def _group_rule(header: dict[str, Any]) -> Faults:
    if header.get("execution") != "parallel":
        for key in sorted(header.keys() - {"name", "execution", "minimize"}):
            yield (key,), "This is for job groups. Add `execution: parallel`, or remove it."
    elif not re.fullmatch("[A-Za-z0-9_-]+", header.get("name", "")):
        yield ("name",), "A job group needs a name of letters, digits, '-' and '_'."


_VALUE = _VariableValue("a single value (quote text that starts with [ or {)", ANY_SCALAR)
_HELD_SECRET = spelled(_check_held_secret, "secrets:HF_TOKEN")
_MOUNTED_SECRET = MapOf(
    Record({"mount_path": Field(WORD, "Write the secret to this file, and not to a variable.")}),
    key=_check_held_secret,
    nullable=True,
)
_GIT = Record(
    {
        "url": Field(
            spelled(check_git_url, "https://example.com/repo.git"), "The repository.", required=True
        ),
        "ref": Field(
            spelled(check_git_ref, "main"),
            "A branch, tag or commit. Default: the repository's default branch.",
        ),
    }
)
_MOMENT = spelled(parse_deadline, "36h", "2030-01-31T09:00Z")
_DEADLINE = Either(
    Shorthand(_MOMENT, lambda moment: {"by": moment}),
    Record(
        {
            "by": Field(_MOMENT, "A time from submission, or a date and time.", required=True),
            "cold_start": Field(
                SECONDS, "From a launch until the job is back where it left off. Default: 6m."
            ),
            "margin": Field(SECONDS, "How late the server may be, asleep or refused. Default: 15m."),
        }
    ),
)
_FORMER_CONFIG = Shorthand(
    Record({"config_overrides": Field(TASK_CONFIG, required=True)}), lambda block: block["config_overrides"]
)

_FIELDS = {
    "name": Field(TEXT, "The task's name in queues."),
    "depends_on": Field(one_or_many(WORD), "The names of the tasks in this file that must succeed first."),
    "workdir": Field(
        Either(WORD, _GIT),
        "A folder, relative to where you run anysky, or a git repository. "
        "It is copied to `~/sky_workdir` on each node.",
    ),
    "num_nodes": Field(integer(1, MAX_NODES), "The number of nodes. Default: 1."),
    "resources": Field(RESOURCES, "What each node needs."),
    "setup": Field(SCRIPT, "Bash, run on each node at every launch, before `run`."),
    "run": Field(SCRIPT, "Bash, run on each node. Its exit status is the job's."),
    "max_duration": Field(TIME_LIMIT, "End the job after this long."),
    "max_cost": Field(DOLLARS, "Stop the cluster once it has cost this many US dollars since the launch."),
    "estimated_duration": Field(
        TIME_LIMIT, "How long the job takes if nothing interrupts it. Plans and deadlines use it."
    ),
    "deadline": Field(
        _DEADLINE, "When a managed job must have ended. It then chooses spot or on-demand itself."
    ),
    "envs": Field(
        MapOf(_VALUE, key=check_variable_name, nullable=True),
        "Environment variables. One with no value must be given with `--env`.",
    ),
    "secrets": Field(
        Either(MapOf(_VALUE, key=_check_secret_name, nullable=True), ListOf(_HELD_SECRET)),
        "Variables that are never shown. One with no value must be given with `--secret`.",
    ),
    "managed_secrets": Field(
        ListOf(Either(_HELD_SECRET, _MOUNTED_SECRET)),
        "Secrets from `anysky secrets set`, by name. Each becomes a variable.",
    ),
    "file_mounts": Field(
        FILE_MOUNTS, "For each path on the node: a local path, a bucket's URL, or a bucket."
    ),
    "volumes": Field(VOLUME_MOUNTS, "For each path on the node: a volume's name, or a map."),
    "service": Field(SERVICE, "Run the task as replicas behind a load balancer."),
    "pool": Field(POOL, "Run the task as workers that take managed jobs."),
    "config": Field(TASK_CONFIG, "Settings for this task alone, and its hooks."),
    "experimental": Field(_FORMER_CONFIG, same_as="config", outdated=True),
    "event_callback": Field(SCRIPT, "Bash, run on the server whenever a managed job's status changes."),
    "api_server_access": Field(BOOL, "Has no effect: no job gets a token for the server."),
    "inputs": Field(MapOf(number()), "GB read from each URL or earlier task's output, to estimate egress."),
    "outputs": Field(MapOf(number()), "GB written to each URL, or left under a name for later tasks."),
}
_HEADER_FIELDS = {
    "name": Field(TEXT, "The name of the pipeline or job group."),
    "execution": Field(
        choice("serial", "parallel"),
        "`serial` for a pipeline or DAG, `parallel` for a job group. Default: serial.",
    ),
    "minimize": Field(choice("cost", "time"), "What the placement of the tasks minimizes. Default: cost."),
    "primary_tasks": Field(ListOf(WORD), "The tasks whose end ends the group. Default: all."),
    "termination_delay": Field(
        Either(Shorthand(SECONDS, lambda delay: {"default": delay}), MapOf(SECONDS)),
        "How long the other tasks may then go on: a duration, or durations by task name, with `default`.",
    ),
    "inter_connection": Field(
        BOOL,
        "Give the group's tasks host names and open ports to each other. "
        "Default: where the providers allow it.",
    ),
}

TASK = Record(
    {
        name: Field(field.shape, field.doc, takes_variables=True) if name in FIELDS_WITH_VARIABLES else field
        for name, field in _FIELDS.items()
    },
    apart=[("service", "pool")],
    refused={
        **dict.fromkeys(("storage", "storage_mounts"), "Describe each bucket under `file_mounts`."),
        **dict.fromkeys(
            ("volume_mounts", "file_mounts_mapping", "_metadata"), "It is SkyPilot's own record. Remove it."
        ),
        **dict.fromkeys(
            _HEADER_FIELDS.keys() - {"name"}, "It belongs in a header: a first document, ended by `---`."
        ),
    },
)
HEADER = Record(_HEADER_FIELDS, rule=_group_rule)
