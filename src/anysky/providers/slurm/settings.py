"""The `slurm` section of the config, as it applies to one cluster or one partition."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from anysky.providers.errors import BadRequest
from anysky.spec.config import Config
from anysky.spec.config_merge import merge

_SHORT_NAMES = {"A": "account", "C": "constraint", "q": "qos", "t": "time", "w": "nodelist", "x": "exclude"}
# Options that anysky sets or cannot live with, under what to do instead.
_OURS = {
    "Name the partition in `infra`, as in slurm/CLUSTER/PARTITION.": "partition",
    "Name the cluster in `infra`, as in slurm/CLUSTER.": "clusters cluster-constraint",
    "Use `num_nodes`.": "nodes ntasks ntasks-per-node ntasks-per-gpu ntasks-per-core ntasks-per-socket",
    "Use `resources.cpus`.": "cpus-per-task cpus-per-gpu tres-per-task",
    "Use `resources.memory`.": "mem mem-per-cpu mem-per-gpu",
    "Use `resources.accelerators`.": "gres gpus gpus-per-node gpus-per-socket gpus-per-task",
    "Use `resources.image_id`.": "container container-image container-name container-mounts",
    "Use `envs`.": "export export-file get-user-env",
    "A job must not run twice: remove it.": "requeue array",
    "Remove it.": "job-name chdir input output error open-mode wrap wait test-only parsable quiet signal "
    "no-kill uid gid help usage version",
}
_INSTEAD = {name: hint for hint, names in _OURS.items() for name in names.split()}
_UNSAFE_TO_IGNORE = ("submit_as_user", "username_map")


class Quota(Struct, forbid_unknown_fields=True):
    queue: str | None = None
    account: str | None = None


class _SbatchKeys(Struct):
    sbatch_options: dict[str, Any] | None = None
    quota: Quota | None = None

    def by_long_name(self) -> dict[str, Any]:
        """`quota` is another way to write two of the options."""
        options = {_long_name(name): value for name, value in (self.sbatch_options or {}).items()}
        quota = self.quota or Quota()
        for name, value in (("qos", quota.queue), ("account", quota.account)):
            if value and str(options.setdefault(name, value)) != value:
                problem = f"`slurm.quota` sets the {name} {value}, and `sbatch_options` sets {options[name]}"
                raise BadRequest(problem, "Use the same key in the config and in the task.", scope="region")
        return options


class Pricing(Struct, forbid_unknown_fields=True):
    cpu: float = 0
    memory: float = 0
    accelerators: dict[str, float] = {}


class Mount(Struct, forbid_unknown_fields=True):
    host_path: str
    mode: Literal["ro", "rw"] = "ro"


class Settings(Struct):
    sbatch_options: dict[str, Any] = {}
    cpu_partition: str | None = None
    gpu_partition_map: dict[str, str | list[str]] = {}
    container_mounts: dict[str, str | Mount] = {}
    provision_timeout: float | None = None
    pricing: Pricing = msgspec.field(default_factory=Pricing)
    workdir: str | None = None
    tmpdir: str | None = None

    def options(self) -> dict[str, str | None]:
        """By sbatch's long names. None is the value of a switch."""
        wanted = self.sbatch_options.items()
        given = {name: value for name, value in wanted if value is not None and value is not False}
        for name in given:
            _check_option_name(name)
        return {name: None if value is True else _option_value(name, value) for name, value in given.items()}

    def mounts(self) -> list[str]:
        """As SOURCE:TARGET:MODE, which both Pyxis and Apptainer read."""
        found = []
        for target, given in self.container_mounts.items():
            mount = Mount(given) if isinstance(given, str) else given
            for path in (mount.host_path, target):
                if not re.fullmatch(r"[/$][^:,\x00-\x1f]+", path):
                    hint = "Give an absolute path other than /, with no comma or colon."
                    raise BadRequest(f"`slurm.container_mounts` cannot mount {path!r}", hint, scope="region")
            found.append(f"{mount.host_path}:{target}:{mount.mode}")
        return found


def settings_for(config: Config, cluster: str, partition: str | None = None) -> Settings:
    data: dict[str, Any] = {}
    try:
        for layer in _layers(config, cluster, partition):
            options = msgspec.convert(layer, _SbatchKeys).by_long_name()
            data = merge(data, layer | {"sbatch_options": options})
        given = {key: value for key, value in data.items() if value is not None}
        settings = msgspec.convert(given, Settings, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        raise BadRequest(f"the `slurm` config for {cluster} is wrong: {problem}", scope="region") from error
    if unsafe := [key for key in _UNSAFE_TO_IGNORE if data.get(key)]:
        problem = f"`{unsafe[0]}` is not supported, and if it were ignored jobs would run as another user"
        raise BadRequest(problem, "Remove it from the config.", scope="region")
    return settings


def keys_without_effect(config: Config, cluster: str, partition: str | None) -> list[str]:
    """Those below `cluster_configs`, which the config's own checks do not look into."""
    known = {*Settings.__struct_fields__, *_UNSAFE_TO_IGNORE, "quota", "partition_configs"}
    return [key for layer in _layers(config, cluster, partition)[1:] for key in layer if key not in known]


def _layers(config: Config, cluster: str, partition: str | None) -> list[dict[str, Any]]:
    layers = [config.get("slurm", {})]
    for section, name in (("cluster_configs", cluster), ("partition_configs", partition)):
        by_name = layers[-1].get(section) or {}
        layer = (by_name.get(name) or {}) if isinstance(by_name, dict) else None
        if not isinstance(layer, dict):
            raise BadRequest(f"`{section}` must map each name to its settings", scope="region")
        layers.append(layer)
    return layers


def _long_name(name: str) -> str:
    name = name.lstrip("-")
    return _SHORT_NAMES.get(name, name) if len(name) == 1 else name.lower().replace("_", "-")


def _check_option_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        hint = "Use sbatch's long name for it, such as `account`."
        raise BadRequest(f"{name!r} in `slurm.sbatch_options` is not an option", hint, scope="region")
    # sbatch takes the start of an option's name for the whole.
    if ours := name if name in _INSTEAD else next((each for each in _INSTEAD if each.startswith(name)), None):
        raise BadRequest(f"`slurm.sbatch_options` cannot set `{ours}`", _INSTEAD[ours], scope="region")


def _option_value(name: str, value: object) -> str:
    parts = value if isinstance(value, list) else [value]
    text = ",".join(map(str, parts))
    if any(isinstance(part, dict | list) for part in parts) or re.search(r"[\x00-\x1f]", text):
        raise BadRequest(f"`slurm.sbatch_options.{name}` must be one line of text", scope="region")
    return text
