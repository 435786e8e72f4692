"""An administrator's say in requests. The names, and the JSON for a policy at a URL, are SkyPilot's."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Self

import yaml

from anysky.spec.sdk.task import Task


class AdminPolicyRequestName(StrEnum):
    """What to compare a `request_name` with. Those after the gap are SkyPilot's, and are never given."""

    OPTIMIZE = "optimize"
    CLUSTER_LAUNCH = "launch"
    CLUSTER_EXEC = "exec"
    JOBS_LAUNCH = "jobs.launch"
    JOBS_POOL_APPLY = "jobs.pool_apply"
    SERVE_UP = "serve.up"
    SERVE_UPDATE = "serve.update"

    VALIDATE = "validate"
    JOBS_LAUNCH_CONTROLLER = "jobs.launch_controller"
    JOBS_LAUNCH_CLUSTER = "jobs.launch_cluster"
    SERVE_LAUNCH_CONTROLLER = "serve.launch_controller"
    SERVE_LAUNCH_REPLICA = "serve.launch_replica"


class PolicyConfig(dict[str, Any]):
    """The config of one request, as nested dicts."""

    def get_nested(self, keys: Sequence[str], default_value: Any = None) -> Any:
        """Returns a copy of the value below these keys, or else `default_value`."""
        found: Any = self
        for key in keys:
            if not isinstance(found, dict) or key not in found:
                return default_value
            found = found[key]
        return copy.deepcopy(found)

    def set_nested(self, keys: Sequence[str], value: Any) -> None:
        """Sets the value below these keys, creating the maps on the way."""
        holder: dict[str, Any] = self
        for key in keys[:-1]:
            holder = holder.setdefault(key, {})
        holder[keys[-1]] = value

    def pop_nested(self, keys: Sequence[str], default_value: Any = None) -> Any:
        """Removes and returns the value below these keys, or else returns `default_value`."""
        holder: Any = self
        for key in keys[:-1]:
            holder = holder.get(key) or {}
        return holder.pop(keys[-1], default_value)


@dataclass
class RequestOptions:
    cluster_name: str | None
    idle_minutes_to_autostop: float | None
    down: bool
    dryrun: bool


@dataclass
class User:
    id: str
    name: str


@dataclass
class UserRequest:
    """What a policy judges. `request_name` is `launch`, `exec`, `jobs.launch`, `serve.up` and so on."""

    task: Task
    skypilot_config: PolicyConfig
    request_name: str = "launch"
    request_options: RequestOptions | None = None
    at_client_side: bool = False
    user: User | None = None

    def encode(self) -> str:
        """Returns the JSON that a policy at a URL is sent."""
        return json.dumps(
            {
                **_encoded(self.task, self.skypilot_config),
                "request_name": self.request_name,
                "request_options": self.request_options and asdict(self.request_options),
                "at_client_side": self.at_client_side,
                "user": yaml.safe_dump(asdict(self.user)) if self.user else "",
            }
        )

    @classmethod
    def decode(cls, body: str) -> Self:
        """Reads that JSON."""
        fields = json.loads(body)
        options, user = fields.get("request_options"), yaml.safe_load(fields.get("user") or "")
        return cls(
            *_decoded(fields),
            request_name=fields["request_name"],
            request_options=options and RequestOptions(**options),
            at_client_side=fields.get("at_client_side", False),
            user=user and User(user["id"], user["name"]),
        )


@dataclass
class MutatedUserRequest:
    """A policy's answer: the task and the config to go on with."""

    task: Task
    skypilot_config: PolicyConfig

    def encode(self) -> str:
        """Returns the JSON that a policy at a URL answers with."""
        return json.dumps(_encoded(self.task, self.skypilot_config))

    @classmethod
    def decode(cls, body: str, original_request: UserRequest | None = None) -> Self:
        """Reads that JSON."""
        return cls(*_decoded(json.loads(body)))


class AdminPolicy(ABC):
    """Subclass it, and name the class in the server's `admin_policy`."""

    @classmethod
    @abstractmethod
    def validate_and_mutate(cls, user_request: UserRequest) -> MutatedUserRequest:
        """Returns the request, changed or not. Raise any exception to refuse it.

        One command calls it several times: for its plan, and then for the launch.
        """


def _encoded(task: Task, config: PolicyConfig) -> dict[str, str]:
    data = json.loads(json.dumps([task.to_yaml_config(include_secrets=True), config]))
    return dict(zip(("task", "skypilot_config"), map(yaml.safe_dump, data), strict=True))


def _decoded(fields: dict[str, Any]) -> tuple[Task, PolicyConfig]:
    task = yaml.safe_load(fields["task"]) or {}
    own = {
        key: value for key, value in task.items() if not key.startswith("_")
    }  # SkyPilot adds notes of its own
    return Task.from_yaml_config(own), PolicyConfig(yaml.safe_load(fields["skypilot_config"]) or {})
