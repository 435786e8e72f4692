"""A task, once read and checked, with its variables filled in. This is what the server receives."""

from typing import Any, Literal

from msgspec import Struct

from anysky.spec.resources import ResourceSpec
from anysky.spec.service import PoolSpec, ServiceSpec
from anysky.spec.storage import StorageSpec, VolumeMount
from anysky.spec.text import HIDDEN

MAX_NODES = 10_000

HookEvent = Literal["stop", "preemption", "down"]
Objective = Literal["cost", "time"]


class GitSource(Struct, frozen=True, omit_defaults=True):
    url: str
    ref: str | None = None


class Hook(Struct, frozen=True):
    run: str
    events: tuple[HookEvent, ...] = ("stop", "preemption", "down")
    timeout: float = 3600


class ManagedSecret(Struct, frozen=True, omit_defaults=True):
    """A secret that the server holds. It becomes a variable, or the file at `mount_path`."""

    name: str
    mount_path: str | None = None


class Deadline(Struct, frozen=True, omit_defaults=True):
    """Either a moment, `at`, or the seconds from submission, `within`."""

    at: float | None = None
    within: float | None = None
    cold_start: float = 360
    margin: float = 900


class TaskSpec(Struct, frozen=True, omit_defaults=True):
    name: str | None = None
    num_nodes: int = 1
    resources: tuple[ResourceSpec, ...] = (ResourceSpec(),)
    resources_ordered: bool = False  # the first alternative that works, not the cheapest
    setup: str | None = None
    run: str | None = None
    envs: dict[str, str] = {}
    secrets: dict[str, str] = {}
    managed_secrets: tuple[ManagedSecret, ...] = ()
    secret_files: dict[str, str] = {}  # by path on the node, once the server has filled those in
    workdir: str | GitSource | None = None
    file_mounts: dict[str, str] = {}  # path on the node: a local path or a bucket URL
    storage_mounts: dict[str, StorageSpec] = {}
    volumes: dict[str, VolumeMount] = {}
    service: ServiceSpec | None = None
    pool: PoolSpec | None = None
    hooks: tuple[Hook, ...] = ()
    max_duration: float | None = None  # seconds
    max_cost: float | None = None  # dollars that its cluster may cost, from its launch on
    estimated_duration: float | None = None  # seconds, undisturbed
    deadline: Deadline | None = None
    config: dict[str, Any] = {}  # the task's own config layer, without hooks
    event_callback: str | None = None
    api_server_access: bool = False  # no job gets a token, and one that asks is told so
    inputs: dict[str, float] = {}
    outputs: dict[str, float] = {}
    depends_on: tuple[str, ...] | None = None  # by name. With none in a whole job, its tasks are a chain.

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        hidden = {name: dict.fromkeys(getattr(self, name), HIDDEN) for name in ("secrets", "secret_files")}
        return [(name, hidden.get(name, getattr(self, name))) for name in self.__struct_fields__]

    def __repr__(self) -> str:
        return f"TaskSpec({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"


class GroupHeader(Struct, frozen=True, omit_defaults=True):
    """The first document of a file with several tasks. `serial` is a pipeline, `parallel` a job group."""

    name: str | None = None
    execution: Literal["serial", "parallel"] = "serial"
    primary_tasks: tuple[str, ...] = ()
    termination_delay: dict[str, float] = {}  # seconds by task name, or for all others by "default"
    inter_connection: bool | None = None
    minimize: Objective = "cost"

    @property
    def keeps_together(self) -> bool:
        return self.execution == "parallel" and self.inter_connection is not False
