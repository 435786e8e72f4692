"""Config, and the layers that it is merged from."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from anysky.errors import InvalidConfigError
from anysky.spec.config_effects import ineffective_keys, refuse_unsafe_keys
from anysky.spec.config_merge import merge
from anysky.spec.problems import Report, quoted_key
from anysky.spec.settings_files import find_settings_file, read_settings
from anysky.spec.text import HIDDEN, FilePath, TextError

if TYPE_CHECKING:
    from anysky.spec.shapes import Shape

__all__ = ["Config", "client_overrides", "ineffective_keys", "load_user_config", "server_config"]

DEFAULTS = {
    "data.flush_timeout": 1800,
    "jobs.callback_timeout": 60,
    "provision.autodown_grace": 900,
    "provision.lost_node_timeout": 60,
    "shell.strict": False,
}
PROJECT_FILES = (".anysky.yaml", ".sky.yaml")

# No cluster keeps a copy of these, and no policy is shown them.
ABOUT_THE_SERVER = (
    *("api_server", "db", "auth", "rbac", "workspaces", "workspace_config", "telemetry"),
    *("admin_policy", "admin_policy_scope"),
)
SERVER_ONLY_KEYS = (
    *ABOUT_THE_SERVER,
    *("allowed_clouds", "daemons", "metrics", "catalog", "budget", "tools", "logs"),
    *("serve.host", "serve.public_host"),
    *("jobs.controller.consolidation_mode", "serve.controller.consolidation_mode"),
    *("jobs.controller.controller_logs_gc_retention_hours", "jobs.controller.task_logs_gc_retention_hours"),
    *("slurm.cluster_configs", "slurm.submit_as_user", "slurm.username_map"),
)
_SCOPES = {"kubernetes": ("context_configs",), "slurm": ("cluster_configs", "partition_configs")}
_SECRET_KEYS = ("db", "auth.oidc.client_secret", "api_server.service_account_token")
_OF_THE_CLIENT = ("api_server.endpoint", "api_server.service_account_token", "telemetry.headers")


class Config:
    """Settings that were already checked. `notes` are for the user to see."""

    __slots__ = ("_data", "_notes")

    def __init__(self, data: Mapping[str, Any] | None = None, notes: Iterable[str] = ()) -> None:
        self._data: dict[str, Any] = _copy(dict(data or {}))
        self._notes = tuple(notes)

    @property
    def data(self) -> dict[str, Any]:
        """A copy, as plain data."""
        return dict(_copy(self._data))

    @property
    def notes(self) -> list[str]:
        return list(self._notes)

    def get(self, key: str, default: Any = None) -> Any:
        """The value at a dotted key; else `default`; else the built-in default, if the key has one."""
        value = _find(self._data, key)
        if value is None:
            return DEFAULTS.get(key) if default is None else default
        return _copy(value)

    def overlaid(self, other: Mapping[str, Any]) -> "Config":
        return Config(merge(self._data, other), self._notes)

    def without(self, *keys: str) -> "Config":
        data = self.data
        for key in keys:
            _remove(data, key)
        return Config(data, self._notes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self._data == other._data

    def __repr__(self) -> str:
        return f"Config({_without_secrets(self.without('jobs.webhook', 'telemetry').data)!r})"


def user_config_path() -> FilePath | None:
    return _path_from("CONFIG") or _path_from("GLOBAL_CONFIG") or find_settings_file("config.yaml")


def project_config_path() -> str | None:
    if _path_from("CONFIG"):
        return None
    return _path_from("PROJECT_CONFIG") or next(filter(os.path.lexists, PROJECT_FILES), None)


def load_user_config() -> Config:
    return _load_file(path) if (path := user_config_path()) else Config()


def load_client_config() -> Config:
    """The user's file, and over it the project's, which has no say in where the user's token goes."""
    config, project = load_user_config(), project_config_path()
    return config.overlaid(_load_file(project).without("api_server.endpoint").data) if project else config


def checked_workspace(settings: Mapping[str, Any]) -> dict[str, Any]:
    from anysky.spec.formats.config import WORKSPACE

    return _checked(settings, Report("workspace"), WORKSPACE)


def workspace_settings(words: Sequence[str]) -> dict[str, Any]:
    """Each is a file, or a dotted key and its value."""
    from anysky.spec.formats.config import WORKSPACE

    settings = Config()
    for word in words:
        settings = settings.overlaid(_read_flag(word, WORKSPACE, "workspace"))
    return settings.data


def client_overrides(task_config: Mapping[str, Any], config_flags: Sequence[str]) -> dict[str, Any]:
    """What a request carries: the user's file, the project's, the task's `config`, then `--config`."""
    config = load_client_config().overlaid(task_config)
    for flag in config_flags:
        config = config.overlaid(_read_flag(flag))
    return _without_secrets(config.without(*_OF_THE_CLIENT).data)


def server_config(server: Config, overrides: Mapping[str, Any]) -> Config:
    """The config of one request. What a client may not override is dropped, with a note if it differs."""
    accepted = _checked(overrides, Report("config")) if overrides else {}
    own = _without_secrets(server.data)
    notes = server.notes
    for key in SERVER_ONLY_KEYS:
        wanted = _find(accepted, key)
        if wanted is not None and merge({key: _find(own, key)}, {key: wanted})[key] != _find(own, key):
            refuse_unsafe_keys(_nested(key, wanted))
            notes.append(f"Config: `{key}` is ignored here. Only the server's own config.yaml can set it.")
        _remove(accepted, key)
    merged = merge(server.data, accepted)
    for section, scopes in _SCOPES.items():
        if asked := _changes(own.get(section) or {}, accepted.get(section) or {}):
            asked.pop(scopes[0], None)
            merged[section] = _in_every_scope(merged[section], asked, scopes)
    return Config(merged, notes)


def _changes(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    changed = {key: value for key, value in top.items() if key not in base or base[key] != value}
    return {
        key: _changes(base[key], value)
        if isinstance(base.get(key), dict) and isinstance(value, dict)
        else value
        for key, value in changed.items()
    }


def _in_every_scope(settings: dict[str, Any], asked: dict[str, Any], scopes: Sequence[str]) -> dict[str, Any]:
    """What a task or a flag asks for outranks what the config file says of one context or cluster."""
    places = settings.get(scopes[0]) if scopes else None
    if not isinstance(places, dict):
        return settings
    outranked = {
        name: _in_every_scope(merge(own, asked), asked, scopes[1:])
        for name, own in places.items()
        if isinstance(own, dict)
    }
    return settings | {scopes[0]: places | outranked}


def _path_from(variable: str) -> str | None:
    for name in (f"ANYSKY_{variable}", f"SKYPILOT_{variable}"):
        if path := os.environ.get(name):
            if not os.path.exists(os.path.expanduser(path)):
                raise InvalidConfigError(
                    f"{name} names {path}, which does not exist.", "Correct or unset it."
                )
            return path
    return None


def _load_file(path: FilePath, shape: "Shape | None" = None) -> Config:
    from anysky.spec.formats.config import CONFIG

    report = Report(os.fspath(path))
    data = read_settings(path, shape or CONFIG, report)
    report.raise_errors(InvalidConfigError)
    return Config(data, report.warning_lines())


def _read_flag(flag: str, shape: "Shape | None" = None, source: str = "--config") -> dict[str, Any]:
    key, equals, text = flag.partition("=")
    if not equals or os.path.exists(os.path.expanduser(flag)):
        return _load_file(flag, shape).data
    from anysky.spec.yaml_documents import parse_documents

    key = key.strip()
    if not all(key.split(".")) or key.count(".") > 20:
        hint = "Give a file, or a dotted key and its value, such as shell.strict=true."
        raise InvalidConfigError(f"{source}: {quoted_key(key)} is not a key.", hint)
    report = Report(source)
    try:
        values = parse_documents(text, report)
    except TextError as error:
        raise InvalidConfigError(f"{source} {key}: {error.message}", error.hint) from None
    return _checked(_nested(key, values[0] if values else None), report, shape)


def _checked(data: Mapping[str, Any], report: Report, shape: "Shape | None" = None) -> dict[str, Any]:
    from anysky.spec.formats.config import CONFIG
    from anysky.spec.shapes import Reading

    checked: dict[str, Any] = (shape or CONFIG).read(data, (), Reading(report))
    report.raise_errors(InvalidConfigError)
    return checked


def _copy(value: Any) -> Any:
    return msgspec.to_builtins(value)


def _find(data: Any, key: str) -> Any:
    for step in key.split("."):
        data = data.get(step) if isinstance(data, dict) else None
    return data


def _remove(data: dict[str, Any], key: str) -> None:
    first, _, rest = key.partition(".")
    if rest:
        if isinstance(inner := data.get(first), dict):
            _remove(inner, rest)
    else:
        data.pop(first, None)


def _nested(key: str, value: Any) -> dict[str, Any]:
    first, _, rest = key.partition(".")
    return {first: _nested(rest, value) if rest else value}


def _without_secrets(data: dict[str, Any]) -> dict[str, Any]:
    for key in _SECRET_KEYS:
        if _find(data, key):
            data = merge(data, _nested(key, HIDDEN))
    return data
