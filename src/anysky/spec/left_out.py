"""What SkyPilot has and anysky leaves out: for each, the reason and the way out.

Config keys are in `config_effects`, and the keys of a task in `support`.
"""

import os
from typing import TYPE_CHECKING, NoReturn

from anysky.errors import NotSupportedError

_RESIZE = (
    "a cluster's nodes are rented, and given back, as one",
    "Take the cluster down, and launch it again with the size that you want.",
)
_JOB_GROUP = (
    "a group is placed, and its hosts are named, when it is submitted",
    "Add the task to the group's file, or launch it as a job of its own.",
)
_LOG_PATH = (
    "the server gives out no files by path",
    "Name a request, or use `anysky api logs --server-logs`.",
)
_BACKEND = (
    "there is one way to run tasks",
    "Leave it out. For your own Docker engine, use the infra `docker`.",
)
_LEFT_OUT = {
    "status-kubernetes": (
        "it reads the records of SkyPilot's controllers",
        "`anysky status -u` lists everyone's clusters, and `--orphans` the pods that have no record.",
    ),
    "recipes:": ("the server keeps no task files", "Save the recipe's YAML to a file, and give its path."),
    **dict.fromkeys(("--resize", "resize"), _RESIZE),
    **dict.fromkeys(("--job-group", "job_group"), _JOB_GROUP),
    **dict.fromkeys(("--log-path", "log_path"), _LOG_PATH),
    **dict.fromkeys(("--docker", "backend", "backends"), _BACKEND),
    "blocked_resources": (
        "places that refuse are remembered and passed over anyway",
        "List the resources to allow, or set `allowed_clouds`.",
    ),
    "stop(purge=True)": (
        "a cluster that may still be running is never shown as stopped",
        "A stop is tried until it works. To give the cluster up, use down(purge=True).",
    ),
    "tail_offset": ("logs are read by bytes, not by lines", "Use `tail`, or download_logs."),
    "sync_on_reconstruction=False": (
        "a bucket's source is sent at each launch, as far as it has changed",
        "To send nothing, leave out `source`.",
    ),
    "api_start with options": (
        "they set up a server for others, which is an administrator's step",
        "Use `anysky api start`, which has them as flags.",
    ),
    "batch": (
        "it would send pickled functions to the nodes",
        "Split the work by SKYPILOT_JOB_RANK, with `jobs launch --pool POOL --num-jobs N`.",
    ),
    "CLOUD_REGISTRY": ("a cloud is named by its text", 'Write Resources(infra="aws").'),
    "Resources.get_cost": ("the server has the prices", "Use optimize, whose offers have `hourly_cost`."),
    "Storage.delete": ("a Storage only describes a bucket", "Use storage_delete(name)."),
    "Dag.get_graph": ("networkx is not a dependency", "Use `tasks` and `edges`."),
}
_VARIABLES = {
    "SKYPILOT_DEBUG": "`anysky events` and `anysky api logs --server-logs` always have the details",
    "SKYPILOT_API_SERVER_LOCAL_PORT": "this computer's server needs no port. See `anysky api start --port`",
    "SKY_RUNTIME_DIR": "all state is in the folder that ANYSKY_HOME names",
}


def refusal(name: str) -> NotSupportedError:
    reason, way_out = _LEFT_OUT[name]
    return NotSupportedError(f"anysky has no `{name}`, since {reason}.", way_out)


def refuse(**arguments: object) -> None:
    """Raises for the first of them that has a value."""
    for name, value in arguments.items():
        if value:
            raise refusal(name)


def absence(name: str) -> AttributeError:
    if name in _LEFT_OUT:
        return AttributeError(refusal(name).one_line)
    return AttributeError(f"anysky has no `{name}`. If SkyPilot has it, it is one of its internals.")


def notes_on_variables() -> list[str]:
    return [f"{name} has no effect: {why}." for name, why in _VARIABLES.items() if os.environ.get(name)]


class ExplainsAbsence:
    """For the SDK's classes, which lack some of the methods that SkyPilot's have."""

    if not TYPE_CHECKING:  # or a type checker would allow any attribute

        def __getattr__(self, name: str) -> NoReturn:
            raise absence(f"{type(self).__name__}.{name}")
