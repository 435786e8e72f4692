"""`Resources`: what one node needs."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import msgspec

from anysky.errors import InvalidInputError
from anysky.spec import left_out
from anysky.spec.alternatives import Options, build_resources, expand, lay_over
from anysky.spec.formats.config import HOOKS
from anysky.spec.formats.resources import ALTERNATIVE, RESOURCES
from anysky.spec.resources import Autostop, ResourceSpec
from anysky.spec.sdk.checking import checked
from anysky.spec.sdk.clouds import Cloud, cloud_named
from anysky.spec.units import whole_if_exact


class Resources(left_out.ExplainsAbsence):
    """What one node needs. Arguments are as in a task file. It is immutable: `copy` makes a variant."""

    def __init__(
        self,
        cloud: Cloud | str | None = None,
        instance_type: str | None = None,
        cpus: float | str | None = None,
        memory: float | str | None = None,
        accelerators: str | Mapping[str, float] | None = None,
        accelerator_args: Mapping[str, Any] | None = None,
        infra: str | None = None,
        use_spot: bool | None = None,
        job_recovery: str | Mapping[str, Any] | None = None,
        region: str | None = None,
        zone: str | None = None,
        image_id: str | Mapping[str | None, str] | None = None,
        disk_size: int | str | None = None,
        disk_tier: str | None = None,
        network_tier: str | None = None,
        local_disk: str | None = None,
        max_hourly_cost: float | None = None,
        ports: int | str | Sequence[int | str] | None = None,
        labels: Mapping[str, str] | None = None,
        autostop: bool | int | str | Mapping[str, Any] | None = None,
        hooks: Sequence[Mapping[str, Any]] | None = None,
        priority: int | None = None,
        priority_class: str | None = None,
        volumes: Sequence[Mapping[str, Any]] | None = None,
        ephemeral_storage: int | str | None = None,
        estimated_duration: float | str | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name != "self" and value is not None}
        self._hooks: list[dict[str, Any]] = checked(HOOKS, given.pop("hooks", []), "Resources hooks")
        alternatives, _ = expand(_read(given))
        if len(alternatives) > 1:
            hint = "Pass a list or a set of Resources to the task."
            raise InvalidInputError("One Resources holds one kind of accelerator.", hint)
        self._options = alternatives[0][1]
        self._spec = build_resources(self._options)

    @classmethod
    def from_yaml_config(cls, config: Mapping[str, Any] | None) -> "set[Resources] | list[Resources]":
        """Reads a task's `resources`: a list if they are in order of preference, and else a set."""
        alternatives, ordered = expand(checked(RESOURCES, config or {}, "resources"))
        resources = [cls(**options) for _, options in alternatives]
        return resources if ordered else set(resources)

    def to_yaml_config(self) -> dict[str, Any]:
        """Returns the data of a task file's `resources`."""
        return deepcopy(self._options)

    def _to_spec(self) -> ResourceSpec:
        return self._spec

    def copy(self, **override: Any) -> "Resources":
        """Returns a variant with these arguments changed. None unsets one."""
        hooks = override.pop("hooks", self._hooks)
        top = _read(override)
        base = {key: value for key, value in self._options.items() if key not in override}
        return Resources(hooks=hooks, **lay_over(base, top))

    @property
    def cloud(self) -> Cloud | None:
        return cloud_named(self._spec.cloud) if self._spec.cloud else None

    @property
    def region(self) -> str | None:
        return self._spec.region

    @property
    def zone(self) -> str | None:
        return self._spec.zone

    @property
    def infra(self) -> str | None:
        parts = (self._spec.cloud, self.region, self.zone)
        return (
            "/".join(part or "*" for part in parts).removesuffix("/*").removesuffix("/*")
            if any(parts)
            else None
        )

    @property
    def instance_type(self) -> str | None:
        return self._spec.instance_type

    @property
    def cpus(self) -> str | None:
        return None if self._spec.cpus is None else str(self._spec.cpus)

    @property
    def memory(self) -> str | None:
        return None if self._spec.memory is None else str(self._spec.memory)

    @property
    def accelerators(self) -> dict[str, float] | None:
        wanted = self._spec.accelerators
        return None if wanted is None else {wanted.label: whole_if_exact(wanted.count)}

    @property
    def accelerator_args(self) -> dict[str, Any] | None:
        return dict(self._spec.accelerator_args) or None

    @property
    def use_spot(self) -> bool:
        return self._spec.use_spot

    @property
    def use_spot_specified(self) -> bool:
        return "use_spot" in self._options

    @property
    def job_recovery(self) -> dict[str, Any] | None:
        return self.to_yaml_config().get("job_recovery")

    @property
    def image_id(self) -> dict[str | None, str] | None:
        """By region. The key None stands for every region."""
        images = self._options.get("image_id", {})
        images = {"*": images} if isinstance(images, str) else images
        return {None if region == "*" else region: image for region, image in images.items()} or None

    @property
    def disk_size(self) -> int:
        return self._spec.disk_size

    @property
    def disk_tier(self) -> str | None:
        return self._spec.disk_tier

    @property
    def network_tier(self) -> str | None:
        return self._spec.network_tier

    @property
    def local_disk(self) -> str | None:
        disk = self._spec.local_disk
        return None if disk is None else f"{disk.kind}:{disk.size}"

    @property
    def ephemeral_storage(self) -> int | None:
        return self._spec.ephemeral_storage

    @property
    def max_hourly_cost(self) -> float | None:
        return self._spec.max_hourly_cost

    @property
    def estimated_duration(self) -> float | None:
        return self._spec.estimated_duration

    @property
    def ports(self) -> list[str] | None:
        return list(self._spec.ports) or None

    @property
    def labels(self) -> dict[str, str] | None:
        return dict(self._spec.labels) or None

    @property
    def autostop_config(self) -> Autostop | None:
        return self._spec.autostop

    @property
    def hooks(self) -> list[dict[str, Any]] | None:
        return deepcopy(self._hooks) or None

    @property
    def priority(self) -> int | None:
        return self._spec.priority

    @property
    def priority_class(self) -> str | None:
        return self._spec.priority_class

    @property
    def volumes(self) -> list[dict[str, Any]] | None:
        return deepcopy(list(self._spec.volumes)) or None

    def _identity(self) -> bytes:
        return msgspec.json.encode((self._spec, self._hooks), order="sorted")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resources) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"Resources({', '.join(f'{key}={value!r}' for key, value in self._options.items())})"


def _read(arguments: dict[str, Any]) -> Options:
    arguments = dict(arguments)
    if isinstance(cloud := arguments.get("cloud"), Cloud):
        arguments["cloud"] = cloud.canonical_name()
    if isinstance(images := arguments.get("image_id"), Mapping):
        arguments["image_id"] = {region or "*": image for region, image in images.items()}
    options: Options = checked(ALTERNATIVE, arguments, "Resources")
    return options
