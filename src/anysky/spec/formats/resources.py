"""A task's `resources`."""

from typing import Any

from anysky.errors import InvalidInputError
from anysky.spec.accelerators import parse_accelerator
from anysky.spec.alternatives import DISK_TIERS, NETWORK_TIERS
from anysky.spec.formats.values import INFRA, LABELS, SCRIPT, SIZE, TIME_LIMIT, WORD
from anysky.spec.infra import PROVIDER_NAMES, parse_cloud
from anysky.spec.records import Field, Record
from anysky.spec.shapes import (
    ANY_SCALAR,
    BOOL,
    TEXT,
    Either,
    ListOf,
    MapOf,
    Scalar,
    Shorthand,
    choice,
    integer,
    number,
    one_or_many,
    spelled,
)
from anysky.spec.units import (
    parse_cpus,
    parse_idle_time,
    parse_local_disk,
    parse_memory,
    parse_number,
    parse_port_ranges,
    parse_size,
)


def _count(text: str) -> float:
    if (count := parse_number(text)) <= 0:
        raise InvalidInputError("A count must be above 0.", "For no accelerators, remove the key.")
    return count


def _idle_time(text: str) -> str:
    parse_idle_time(text)
    return text


def _recovery_map(value: Any) -> Any:
    return {"strategy": value} if isinstance(value, str) else value


_ONE_ACCELERATOR = spelled(parse_accelerator, "H100:8", "T4:0.5", "80GB+:4", "tpu-v4-8")
_COUNT = Scalar("a count", {"type": "number", "exclusiveMinimum": 0}, _count)
_ACCELERATOR_SET = MapOf(_COUNT, key=parse_accelerator, nullable=True)
_ACCELERATORS = Either(_ONE_ACCELERATOR, ListOf(Either(_ONE_ACCELERATOR, _ACCELERATOR_SET)), _ACCELERATOR_SET)

_ACCELERATOR_ARGS = Record(
    {
        "runtime_version": Field(WORD, "The TPU software version. Default: Google's for that generation."),
        "tf_version": Field(WORD, same_as="runtime_version", outdated=True),
        "tpu_name": Field(WORD, "Not supported: anysky names TPUs itself."),
        "tpu_vm": Field(BOOL, "Only `true` is supported: a TPU VM, and not a TPU node. Default: true."),
        "gcp_queued_resource": Field(BOOL, "Wait for the TPU in Google's queue. Default: false."),
    }
)

_IDLE_TIME = Scalar("minutes, a duration, true or false", ANY_SCALAR, _idle_time)
AUTOSTOP = Either(
    _IDLE_TIME,
    Record(
        {
            "idle_minutes": Field(
                _IDLE_TIME, "How long the cluster must be idle: minutes, or a duration. Default: 0."
            ),
            "down": Field(BOOL, "Delete the cluster instead of stopping it. Default: false."),
            "wait_for": Field(
                choice("jobs_and_ssh", "jobs", "gpus", "none"),
                "What counts as activity. Default: jobs_and_ssh.",
            ),
            "down_after": Field(TIME_LIMIT, "Delete the cluster once it has been stopped this long."),
            "hook": Field(SCRIPT, "A script to run before the cluster stops or is deleted."),
            "hook_timeout": Field(TIME_LIMIT, "How long `hook` may run. Default: 1h."),
        }
    ),
)

_STRATEGY = choice("EAGER_NEXT_REGION", "FAILOVER")
_RECOVERY_MAP = Record(
    {
        "strategy": Field(
            _STRATEGY,
            "After a preemption, try the same region last (`EAGER_NEXT_REGION`) or first (`FAILOVER`). "
            "Default: EAGER_NEXT_REGION.",
        ),
        "max_restarts_on_errors": Field(integer(0), "How often to run a failed script again. Default: 0."),
        "recover_on_exit_codes": Field(
            one_or_many(integer(0, 255)), "Exit codes after which the script is always run again."
        ),
    }
)
_JOB_RECOVERY = Shorthand(Either(_STRATEGY, _RECOVERY_MAP), _recovery_map)

DISK_FIELDS = {
    "disk_size": SIZE,
    "disk_tier": choice(*DISK_TIERS),
    "storage_type": WORD,
    "attach_mode": WORD,
}
_DISK = Record({"name": WORD, "path": WORD, **DISK_FIELDS, "auto_delete": BOOL})

_FIELDS = {
    "infra": Field(
        INFRA,
        "Where to run: `CLOUD[/REGION[/ZONE]]`, with `*` for any part; `k8s/CONTEXT`, `ssh/POOL`, "
        "`slurm/CLUSTER`, `docker` or `local`. Default: the cheapest place.",
    ),
    "cloud": Field(
        spelled(parse_cloud, *PROVIDER_NAMES), "The first part of `infra`. Use one form or the other."
    ),
    "region": Field(TEXT, "The second part of `infra`."),
    "zone": Field(TEXT, "The third part of `infra`."),
    "accelerators": Field(
        _ACCELERATORS,
        "Per node: `H100`, `H100:8`, `{H100: 8}`, `T4:0.5` or `tpu-v4-8`; or by memory, `80GB+:4` or "
        "`nvidia:80GB`. A list is an order of preference, and a set takes the cheapest. "
        "A TPU with no cloud is on GCP.",
    ),
    "gpus": Field(_ACCELERATORS, same_as="accelerators"),
    "accelerator_args": Field(_ACCELERATOR_ARGS, "Settings for TPUs."),
    "cpus": Field(
        spelled(parse_cpus, "4", "4+"), "vCPUs per node: `4` is exactly four, and `4+` at least four."
    ),
    "memory": Field(
        spelled(parse_memory, "16", "16GB+", "4x"),
        "GiB per node: `16`, `16+`, or `4x` for at least 4 per vCPU.",
    ),
    "instance_type": Field(WORD, "The provider's name for the machine."),
    "use_spot": Field(BOOL, "Use spot machines, which cost less and can be preempted. Default: false."),
    "max_hourly_cost": Field(number(), "The most that one node may cost, in US dollars an hour."),
    "estimated_duration": Field(
        TIME_LIMIT, "How long the task takes on these resources. Default: the task's own estimate."
    ),
    "disk_size": Field(spelled(parse_size, "256", "1TB"), "The system disk, in GB. Default: 256."),
    "disk_tier": Field(choice(*DISK_TIERS), "The system disk's speed. Default: the provider's."),
    "network_tier": Field(
        choice(*NETWORK_TIERS), "`best` asks for the fastest links between nodes. Default: standard."
    ),
    "local_disk": Field(
        spelled(parse_local_disk, "nvme:1000+"),
        "Scratch disks in the machine: `nvme:1000+`, `ssd:500`, a kind alone (which means `100+`), "
        "or a size alone (which means `nvme`).",
    ),
    "ephemeral_storage": Field(spelled(parse_size, "50"), "A pod's scratch space, in GB."),
    "ports": Field(
        one_or_many(spelled(parse_port_ranges, "8080", "8000-8010")),
        "Ports to open: `8080`, `8000-8010`, or a list of these.",
    ),
    "image_id": Field(
        Either(WORD, MapOf(WORD)),
        "A machine image, `skypilot:TAG`, `docker:IMAGE`, or images by region. "
        "On Kubernetes and SSH hosts, an image is always a container image.",
    ),
    "labels": Field(LABELS, "Labels or tags for the machines. No effect on `local` and `ssh`."),
    "autostop": Field(
        AUTOSTOP,
        "Stop or delete the cluster once it is idle: minutes, a duration, `true` (at once), or a map. "
        "Default: false.",
    ),
    "job_recovery": Field(_JOB_RECOVERY, "How a managed job recovers: a strategy, or a map."),
    "spot_recovery": Field(_JOB_RECOVERY, same_as="job_recovery", outdated=True),
    "priority": Field(
        integer(-1000, 1000), "Among waiting managed jobs, the highest goes first. Default: 0."
    ),
    "priority_class": Field(WORD, "On Kubernetes, a PriorityClass, or with a queue a WorkloadPriorityClass."),
    "volumes": Field(ListOf(_DISK), "Not supported: use the task's `volumes`, with a `gcp-pd` volume."),
}
_PLACE_TWICE = [("infra", "cloud"), ("infra", "region"), ("infra", "zone")]
_TASK_KEYS = (
    "num_nodes",
    "setup",
    "run",
    "envs",
    "secrets",
    "workdir",
    "file_mounts",
    "max_duration",
    "max_cost",
)
_REFUSED = dict.fromkeys(_TASK_KEYS, "It belongs at the top level of the task: indent it less.")

ALTERNATIVE = Record(
    _FIELDS,
    apart=_PLACE_TWICE,
    refused=_REFUSED
    | dict.fromkeys(("any_of", "candidates", "ordered"), "Alternatives do not nest: use one list."),
    keeps_null=True,
)
_ALTERNATIVES = ListOf(ALTERNATIVE, non_empty=True)
RESOURCES = Record(
    {
        **_FIELDS,
        "any_of": Field(
            _ALTERNATIVES,
            "Alternatives, each with any of the keys above and laid over them. The cheapest wins.",
        ),
        "candidates": Field(_ALTERNATIVES, same_as="any_of"),
        "ordered": Field(_ALTERNATIVES, "Like `any_of`, but the first that works wins."),
    },
    apart=[*_PLACE_TWICE, ("any_of", "ordered")],
    refused=_REFUSED,
)
