"""Everything about a batch job that is decided before it is submitted."""

import math
import posixpath
import re

from msgspec import Struct
from msgspec.structs import replace

from anysky.providers.containers.registry_logins import named_image
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.providers.slurm.inventory import Partition
from anysky.providers.slurm.logins import Facts
from anysky.providers.slurm.settings import Mount, Settings

# A job is ours if it works in a folder below this. Unlike its name, nobody changes that afterwards.
FOLDERS = "/.anysky/slurm/"
_WAIT_SECONDS = 120
_WAIT_SECONDS_IN_A_NAMED_PARTITION = 24 * 3600
_KILL_WAIT_SECONDS = 30  # Slurm's default, from SIGTERM to SIGKILL
_LIMIT_WARNING_SECONDS = 120
# Slurm may signal a minute early, which would leave a shorter job little time to run.
_SHORTEST_WARNED_MINUTES = 10


class Container(Struct, frozen=True):
    image: str
    mounts: list[str]
    uses_pyxis: bool


class JobPlan(Struct, frozen=True, kw_only=True):
    alias: str | None
    who: str
    folder: str
    arguments: list[str] = []  # for sbatch
    queue_seconds: float = -1  # negative: no limit
    notice_seconds: int = _KILL_WAIT_SECONDS  # after SIGTERM
    tmpdir: str | None = None
    container: Container | None = None


def plan_job(
    group: GroupSpec, alias: str | None, facts: Facts, partition: Partition, settings: Settings
) -> JobPlan:
    folder = workdir(settings, facts).rstrip("/") + FOLDERS + group.name
    wait = settings.provision_timeout
    if wait is None:
        wait = _WAIT_SECONDS_IN_A_NAMED_PARTITION if group.resources.zone else _WAIT_SECONDS
    options = settings.options()
    options |= _request(group, partition, settings, options.get("constraint"))
    options |= {"job-name": f"anysky-{group.name}", "chdir": folder, "output": "slurm.log", "export": "ALL"}
    if _minutes(options.get("time") or partition.time_limit) >= _SHORTEST_WARNED_MINUTES:
        # Some sites signal all of a job's processes, and those that do not expect this one ignore it.
        options.setdefault("signal", f"URG@{_LIMIT_WARNING_SECONDS}")
    options |= dict.fromkeys(("no-requeue", "parsable"))
    image = named_image(group)
    return JobPlan(
        alias=alias,
        who=facts.who,
        folder=folder,
        arguments=[f"--{name}" if value is None else f"--{name}={value}" for name, value in options.items()],
        queue_seconds=wait,
        notice_seconds=max(partition.grace_seconds, _KILL_WAIT_SECONDS),
        tmpdir=settings.tmpdir,
        container=_container(image, facts, _with_volumes(settings, group)) if image else None,
    )


def _minutes(limit: str | None) -> float:
    """Whole ones, of `M`, `M:S`, `H:M:S` or `D-H[:M[:S]]`. Any other is no limit, or for sbatch to refuse."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(:\d+)?", limit or "")
    if found is None:
        return math.inf
    days, first, second, seconds = found.groups()
    if days is None and seconds is None:
        return int(first)
    return (int(days or 0) * 24 + int(first)) * 60 + int(second or 0)


def _request(
    group: GroupSpec, partition: Partition, settings: Settings, constraint: str | None
) -> dict[str, str]:
    offer = group.offer
    request = {"partition": partition.name, "nodes": str(group.count), "ntasks-per-node": "1"}
    request["cpus-per-task"] = str(math.ceil(offer.cpus or 1))
    if offer.memory_gb and partition.counts_memory:
        request["mem"] = f"{max(int(offer.memory_gb * 1024), 1)}M"  # 0 would mean all of it
    for model, count in (offer.accelerators or {}).items():
        kind = partition.gpu_kind(model, int(count), settings)
        if kind is None:
            raise BadRequest(f"no node of {partition.name} has {model}:{count:g}", scope="offer")
        request["gres"] = ":".join(filter(None, ("gpu", kind.gres_type, str(int(count)))))
        if kind.feature:
            request["constraint"] = f"{constraint}&{kind.feature}" if constraint else kind.feature
    return request


def workdir(settings: Settings, facts: Facts) -> str:
    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if not facts.environment.get(name):
            raise BadRequest(f"`workdir` names ${name}, which is not set on the login node", scope="region")
        return facts.environment[name]

    given = re.sub(r"^~(?=/|$)", "$HOME", settings.workdir or "~")
    path = posixpath.normpath(re.sub(r"\$(?:\{(\w+)\}|(\w+))", value, given))
    # Slurm gives `%` and `\` a meaning in paths, and mounts are listed with `,` and `:`.
    if not re.fullmatch(r"/[^%\\,:\x00-\x1f]*", path):
        hint = "Set `workdir` in `slurm.cluster_configs` to an absolute path with none of % \\ , : in it."
        raise BadRequest(f"anysky cannot keep its files in {path!r}", hint, scope="region")
    return path


def _with_volumes(settings: Settings, group: GroupSpec) -> Settings:
    own = {
        each.in_container: Mount(each.on_host, "ro" if each.read_only else "rw")
        for each in group.fittings.volumes
    }
    return replace(settings, container_mounts={**settings.container_mounts, **own})


def _container(image: str, facts: Facts, settings: Settings) -> Container:
    uses_pyxis = facts.has_pyxis and not image.endswith(".sif")
    if image.startswith("/"):  # a file on the cluster
        return Container(image, settings.mounts(), uses_pyxis)
    if not uses_pyxis:
        return Container(f"docker://{image}", settings.mounts(), uses_pyxis)
    registry, slash, rest = image.removeprefix("docker.io/").partition("/")
    is_registry = slash and (re.search("[.:]", registry) or registry == "localhost")
    return Container(registry + ("#" if is_registry else slash) + rest, settings.mounts(), uses_pyxis)
