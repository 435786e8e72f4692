"""`Task`: what to run, and what it needs."""

import os
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, Self

from msgspec.structs import replace

from anysky.errors import InvalidInputError
from anysky.spec import left_out
from anysky.spec.draft import TaskDraft
from anysky.spec.formats.task import TASK
from anysky.spec.problems import Report
from anysky.spec.resources import ResourceSpec
from anysky.spec.sdk.checking import checked, conclude
from anysky.spec.sdk.dag import current_dag
from anysky.spec.sdk.resources import Resources
from anysky.spec.sdk.storage import Storage
from anysky.spec.task import TaskSpec
from anysky.spec.task_file import TaskFile, parse_task_file, read_task, read_task_file
from anysky.spec.text import HIDDEN, FilePath

Variables = Mapping[str, Any] | Iterable[tuple[str, Any]]
Alternatives = Resources | list[Resources] | set[Resources]

# Attributes that hold a field of the task file as it is.
_PLAIN_FIELDS = (
    *("name", "workdir", "num_nodes", "setup", "run", "managed_secrets", "volumes"),
    *("max_duration", "max_cost", "estimated_duration", "deadline"),
    *("service", "pool", "config", "event_callback", "api_server_access"),
)


class Secret:
    """A value that printing does not show."""

    def __init__(self, value: str) -> None:
        self._value = value

    def get_secret_value(self) -> str:
        return self._value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self._value == other._value

    def __repr__(self) -> str:
        return HIDDEN


class Task(left_out.ExplainsAbsence):
    """What to run, and what it needs. Arguments are as in a task file, and are attributes too.

    Variables are filled in at launch, so later changes to them count.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        setup: str | None = None,
        run: str | None = None,
        envs: Variables | None = None,
        secrets: Variables | None = None,
        workdir: FilePath | Mapping[str, str] | None = None,
        num_nodes: int | None = None,
        file_mounts: Mapping[str, FilePath] | None = None,
        storage_mounts: Mapping[str, Storage] | None = None,
        volumes: Mapping[str, Any] | None = None,
        resources: Alternatives | None = None,
        docker_image: str | None = None,
        event_callback: str | None = None,
        blocked_resources: Iterable[Resources] | None = None,
        api_server_access: bool | None = None,
        max_duration: float | str | None = None,
        max_cost: float | None = None,
        estimated_duration: float | str | None = None,
        deadline: float | str | Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        left_out.refuse(blocked_resources=blocked_resources)
        self.name = name
        self.setup = setup
        self.run = run
        self.workdir = workdir
        self.num_nodes = 1 if num_nodes is None else num_nodes
        self.max_duration = max_duration
        self.max_cost = max_cost
        self.estimated_duration = estimated_duration
        self.deadline = deadline
        self.volumes = dict(volumes or {})
        self.config = dict(config or {})
        self.event_callback = event_callback
        self.api_server_access = api_server_access
        self.managed_secrets: list[Any] = []
        self.service: Mapping[str, Any] | None = None
        self.pool: Mapping[str, Any] | None = None
        self.envs: dict[str, str | None] = {}
        self.secrets: dict[str, Secret | None] = {}
        self.file_mounts = dict(file_mounts or {})
        self.storage_mounts = dict(storage_mounts or {})
        self.resources: list[Resources] | set[Resources] = set()
        self._transfers: dict[str, dict[str, float]] = {"inputs": {}, "outputs": {}}
        self.time_estimator_func: Callable[[Resources], float] | None = None
        self.best_resources: Resources | None = None  # where `Optimizer.optimize` has placed it
        self.update_envs(envs).update_secrets(secrets)
        self.set_resources(Resources() if resources is None else resources)
        if docker_image:
            self.set_resources_override({"image_id": f"docker:{docker_image.removeprefix('docker:')}"})
        self.to_yaml_config()
        if (dag := current_dag()) is not None:
            dag.add(self)

    @classmethod
    def from_yaml(cls, yaml_path: FilePath) -> Self:
        """Reads a task file."""
        report = Report(os.fspath(yaml_path))
        return cls._from_file(read_task_file(yaml_path, report), report)

    @classmethod
    def from_yaml_str(cls, yaml_str: str) -> Self:
        """Reads a task file's text."""
        report = Report("<string>")
        return cls._from_file(parse_task_file(yaml_str, report), report)

    @classmethod
    def from_yaml_config(
        cls,
        config: Mapping[str, Any],
        env_overrides: Variables | None = None,
        secrets_overrides: Variables | None = None,
    ) -> Self:
        """Reads a task file's data. The overrides win over its `envs` and `secrets`."""
        report = Report("Task")
        draft = read_task(config, report)
        if draft.fields.get("depends_on"):
            report.error(
                ("depends_on",), "One task has none to wait for. Join tasks in a Dag, with `a >> b`."
            )
        conclude(report)
        return cls._from_draft(draft).update_envs(env_overrides).update_secrets(secrets_overrides)

    @classmethod
    def _from_file(cls, file: TaskFile, report: Report) -> Self:
        conclude(report)
        return cls._from_draft(file.only_task(str(report.source)))

    @classmethod
    def _from_draft(cls, draft: TaskDraft) -> Self:
        fields = draft.fields
        resources = Resources.from_yaml_config(fields.get("resources"))
        task = cls(envs=draft.envs, secrets=draft.secrets, resources=resources)
        for name in fields.keys() & _PLAIN_FIELDS:
            setattr(task, name, fields[name])
        for path, source in fields.get("file_mounts", {}).items():
            if isinstance(source, str):
                task.file_mounts[path] = source
            else:
                task.storage_mounts[path] = Storage.from_yaml_config(source)
        task._transfers = {key: fields.get(key, {}) for key in task._transfers}
        return task

    def to_yaml_config(self, *, include_secrets: bool = False) -> dict[str, Any]:
        """The task as a file's data. Secrets come out with no value, to be given again, unless included."""
        if twice := self.file_mounts.keys() & self.storage_mounts.keys():
            raise InvalidInputError(f"{min(twice)} is in both file_mounts and storage_mounts.", "Keep one.")
        buckets = {path: storage.to_yaml_config() for path, storage in self.storage_mounts.items()}
        fields = {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "resources": self.get_resource_config(),
            "envs": self.envs,
            "secrets": {
                name: _revealed(value) if include_secrets else None for name, value in self.secrets.items()
            },
            "file_mounts": {**self.file_mounts, **buckets},
            "config": self._config_with_hooks(),
            **self._transfers,
        }
        # An empty `service` or `pool` is one with all its defaults.
        given = {
            key: value for key, value in fields.items() if value not in ({}, []) or key in ("service", "pool")
        }
        return dict(checked(TASK, given, "Task"))

    def _to_spec(self) -> TaskSpec:
        """The task as it stands, with its variables filled in."""
        report = Report("Task")
        spec = read_task(self.to_yaml_config(include_secrets=True), report).finish(report)
        conclude(report)
        return spec

    def get_resource_config(self) -> dict[str, Any]:
        """Returns the data of a task file's `resources`."""
        ordered = isinstance(self.resources, list)
        # A set has no order of its own, and equal prices should give the same plan each time.
        alternatives = self.resources if ordered else sorted(self.resources, key=repr)
        if estimate := self.time_estimator_func:
            alternatives = [each.copy(estimated_duration=estimate(each)) for each in alternatives]
        configs = [resources.to_yaml_config() for resources in alternatives]
        return configs[0] if len(configs) == 1 else {"ordered" if ordered else "any_of": configs}

    def _resources_behind(self, spec: ResourceSpec) -> Resources:
        """Those that became this alternative of `_to_spec()`, which may have changed market and estimate."""
        changed = {"use_spot": spec.use_spot, "estimated_duration": spec.estimated_duration}
        return next(each for each in self.resources if replace(each._to_spec(), **changed) == spec)

    def _config_with_hooks(self) -> dict[str, Any]:
        hooks = [resources.hooks or [] for resources in self.resources]
        if any(other != hooks[0] for other in hooks):
            raise InvalidInputError("The task's Resources have different hooks.", "Give them all the same.")
        if not any(hooks):
            return self.config
        return self.config | {"hooks": [*self.config.get("hooks", ()), *hooks[0]]}

    def set_resources(self, resources: Alternatives) -> Self:
        """Replaces the resources. A list is an order of preference, and of a set the cheapest wins."""
        given = {resources} if isinstance(resources, Resources) else resources
        if not isinstance(given, list | set) or not given or not all(isinstance(r, Resources) for r in given):
            raise InvalidInputError("set_resources takes a Resources, or a list or set of them.")
        self.resources = given.copy()
        return self

    def set_resources_override(self, override_params: Mapping[str, Any]) -> Self:
        """Changes these arguments in every alternative."""
        changed = [resources.copy(**override_params) for resources in self.resources]
        return self.set_resources(changed if isinstance(self.resources, list) else set(changed))

    @property
    def use_spot(self) -> bool:
        return any(resources.use_spot for resources in self.resources)

    def update_envs(self, envs: Variables | None) -> Self:
        """Adds or replaces variables. A name that is already a secret stays one."""
        for name, value in checked(TASK, {"envs": dict(envs or {})}, "Task")["envs"].items():
            if name in self.secrets:
                self.update_secrets({name: value})
            else:
                self.envs[name] = value
        return self

    def update_secrets(self, secrets: Variables | None) -> Self:
        """Adds or replaces secrets. A variable of the same name becomes one."""
        values = {name: _revealed(value) for name, value in dict(secrets or {}).items()}
        for name, value in checked(TASK, {"secrets": values}, "Task")["secrets"].items():
            plain = self.envs.pop(name, None)
            value = plain if value is None else value
            self.secrets[name] = None if value is None else Secret(value)
        return self

    def update_workdir(self, workdir: FilePath | Mapping[str, str] | None) -> Self:
        """Replaces the workdir: a folder, or `{"url": ..., "ref": ...}` for git."""
        self.workdir = workdir
        return self

    def set_file_mounts(self, file_mounts: Mapping[str, FilePath] | None) -> Self:
        """Replaces the files to copy: for each path on the node, a local path or a bucket's URL."""
        self.file_mounts = {}
        return self.update_file_mounts(file_mounts or {})

    def update_file_mounts(self, file_mounts: Mapping[str, FilePath]) -> Self:
        """Adds to the files to copy."""
        self.file_mounts |= checked(TASK, {"file_mounts": file_mounts}, "Task")["file_mounts"]
        return self

    def set_storage_mounts(self, storage_mounts: Mapping[str, Storage] | None) -> Self:
        """Replaces the buckets, by their path on the node."""
        self.storage_mounts = dict(storage_mounts or {})
        return self

    def update_storage_mounts(self, storage_mounts: Mapping[str, Storage]) -> Self:
        """Adds to the buckets."""
        self.storage_mounts |= storage_mounts
        return self

    def set_volumes(self, volumes: Mapping[str, Any]) -> Self:
        """Replaces the volumes, by their path on the node."""
        self.volumes = deepcopy(dict(volumes))
        return self

    def update_volumes(self, volumes: Mapping[str, Any]) -> Self:
        """Adds to the volumes."""
        return self.set_volumes({**self.volumes, **volumes})

    def set_service(self, service: Mapping[str, Any] | None) -> Self:
        """Replaces the `service`, which is as in a task file."""
        self.service = None if service is None else checked(TASK, {"service": service}, "Task")["service"]
        return self

    def set_time_estimator(self, func: Callable[[Resources], float]) -> Self:
        """`func` is given each of the task's Resources, and says how many seconds the task takes on it."""
        self.time_estimator_func = func
        return self

    def set_inputs(self, inputs: str, estimated_size_gigabytes: float) -> Self:
        """Says what the task reads, so that the plan can count egress."""
        self._transfers["inputs"] = {inputs: estimated_size_gigabytes}
        return self

    def set_outputs(self, outputs: str, estimated_size_gigabytes: float) -> Self:
        """Says what the task writes, so that the plan can count egress."""
        self._transfers["outputs"] = {outputs: estimated_size_gigabytes}
        return self

    def get_inputs(self) -> str | None:
        """Returns the URL or name of the first input."""
        return next(iter(self._transfers["inputs"]), None)

    def get_outputs(self) -> str | None:
        """Returns the URL or name of the first output."""
        return next(iter(self._transfers["outputs"]), None)

    def get_estimated_inputs_size_gigabytes(self) -> float | None:
        """Returns the size of the first input."""
        return next(iter(self._transfers["inputs"].values()), None)

    def get_estimated_outputs_size_gigabytes(self) -> float | None:
        """Returns the size of the first output."""
        return next(iter(self._transfers["outputs"].values()), None)

    def __rshift__(self, other: "Task") -> "Task":
        dag = current_dag()
        if dag is None:
            raise InvalidInputError("`>>` joins tasks of a Dag.", "Use it inside `with Dag() as dag:`.")
        dag.add_edge(self, other)
        return other

    def __repr__(self) -> str:
        return f"Task(name={self.name!r}, num_nodes={self.num_nodes}, resources={self.resources!r})"


def _revealed(value: Any) -> Any:
    """Takes our Secret, pydantic's SecretStr, or plain text."""
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value
