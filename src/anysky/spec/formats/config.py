"""Config files, and the part of them that a task's `config` may set."""

import ipaddress
import re

from anysky.errors import InvalidInputError
from anysky.spec.formats.provider_config import PROVIDER_SECTIONS
from anysky.spec.formats.resources import AUTOSTOP, RESOURCES
from anysky.spec.formats.sections import NAMES, Fields, Section, each, section
from anysky.spec.formats.storage import MOUNT_CACHED, STORE
from anysky.spec.formats.values import DOLLARS, INFRA, LABELS, SCRIPT, SECONDS, TIME_LIMIT, WORD
from anysky.spec.infra import PROVIDER_NAMES, STORAGE_PROVIDER_NAMES, parse_cloud
from anysky.spec.records import Field, Record
from anysky.spec.shapes import (
    ANY_MAP,
    ANYTHING,
    BOOL,
    TEXT,
    ListOf,
    MapOf,
    Scalar,
    choice,
    integer,
    number,
    one_or_many,
    spelled,
)
from anysky.spec.workspaces import check_workspace_name, user_name


def _allowed_cloud(text: str) -> str:
    name = text.lower() if text.lower() in STORAGE_PROVIDER_NAMES else parse_cloud(text)
    if name is None:
        raise InvalidInputError("'*' is not a provider.", "To allow them all, remove `allowed_clouds`.")
    return name


def _check_url(text: str) -> None:
    if not text.lower().startswith(("http://", "https://")):
        raise InvalidInputError("This is not a URL.", "Start it with https:// or http://.")


def _check_sha256(text: str) -> None:
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise InvalidInputError("This is not a SHA-256.", "Give the 64 digits that `sha256sum FILE` prints.")


def _check_program(text: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,63}", text, re.ASCII):
        raise InvalidInputError(
            "This is not a program's name.", "Use letters, digits and `.+-_`, as in s5cmd."
        )


def _check_network(text: str) -> None:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise InvalidInputError(
            "This is not an address or a network.", "Write 10.0.0.5 or 10.0.0.0/8."
        ) from None


_URL = spelled(_check_url, "https://example.com")
_PINNED_FILE = Record(
    {
        "url": Field(_URL, "A program, or a zip or tar archive.", required=True),
        "sha256": Field(spelled(_check_sha256, "0" * 64), "The file's SHA-256.", required=True),
    }
)
_PIN = Record(
    {
        "x86_64": Field(_PINNED_FILE, "The release for x86 Linux."),
        "aarch64": Field(_PINNED_FILE, "The same, for Arm."),
        "x86_64-musl": Field(_PINNED_FILE, "The same, for x86 with musl, as on Alpine."),
        "aarch64-musl": Field(_PINNED_FILE, "The same, for Arm with musl."),
        "programs": Field(
            one_or_many(spelled(_check_program, "s5cmd")), "The programs in it. Default: the tool's name."
        ),
    }
)
_HOURS = number(minimum=None)  # a negative time keeps things for ever

_SECTIONS: dict[str, Section] = {
    "shell": (
        {
            "strict": Field(
                BOOL,
                "Run scripts with `set -eo pipefail`, so that the first failing line fails the job. "
                "Default: false.",
            )
        },
        {},
    ),
    "provision": (
        {
            "lost_node_timeout": Field(
                SECONDS, "How long a node may be unreachable before its jobs fail. Default: 60s."
            ),
            "autodown_grace": Field(
                SECONDS,
                "How long a node that cannot stop waits for a server that is off, "
                "before it deletes itself and its logs. Default: 15m.",
            ),
        },
        {
            "ssh_timeout": Field(
                TIME_LIMIT, "How long to wait for an SSH connection. Default: 10s, or more through a proxy."
            ),
            "install_conda": BOOL,
        },
    ),
    "data": (
        {
            "flush_timeout": Field(
                TIME_LIMIT, "How long a job's or a node's end waits for writes to buckets. Default: 30m."
            )
        },
        {"mount_cached": Field(MOUNT_CACHED, "Defaults for a bucket's `config.mount_cached`.")},
    ),
    "budget": (
        {},
        {
            "hourly": Field(DOLLARS, "The most that all clusters together may cost an hour."),
            "monthly": Field(DOLLARS, "The most that they may cost in a calendar month, in UTC."),
            "warn_at_percent": Field(integer(0, 100), "Warn from this share of a cap on. Default: 80."),
            "on_limit": Field(choice("warn", "refuse", "stop"), "What happens at a cap. Default: refuse."),
            "delete_unstoppable": Field(
                BOOL, "With `stop`: delete the clusters that cannot be stopped. Default: false."
            ),
        },
    ),
    "tools": (
        {},
        {
            "mirror": Field(_URL, "The base URL of a mirror of the tools that nodes get on first use."),
            "pins": Field(
                MapOf(_PIN, key=_check_program), "By tool: a release that replaces anysky's, or adds a tool."
            ),
        },
    ),
    "catalog": ({}, {"url": Field(_URL, "The base URL of a mirror of the price catalog.")}),
    "api_server": (
        {},
        {
            "idle_exit_seconds": Field(
                SECONDS, "How long the local server stays up with nothing to watch. Default: 30m."
            ),
            "requests_retention_hours": Field(
                _HOURS, "How long finished requests are kept. A negative time means for ever. Default: 24."
            ),
            "logs_retention_hours": Field(
                _HOURS, "How long logs are kept after their cluster ends. Default: 720."
            ),
            "cluster_event_retention_hours": Field(
                _HOURS, "How long events are kept after their subject ends. Default: 2160."
            ),
            "audit_retention_hours": Field(_HOURS, "How long the audit log is kept. Default: 9600."),
            "endpoint": Field(
                _URL, "For a client: the team's server, unless `api login` or a variable names one."
            ),
            "service_account_token": Field(TEXT, "For a client: the token for that server."),
            "public_url": Field(_URL, "Where users' browsers reach this server."),
            "bucket": Field(WORD, "With `db`: the URL of a bucket for logs and uploads."),
            "lease_seconds": Field(
                number(2), "How long a server may be silent before the others take over. Default: 30."
            ),
            "requests_per_second": Field(number(0.1), "The most calls from one remote user. Default: 100."),
            "max_upload_gb": Field(number(), "The largest workdir or mount of a remote user. Default: 20."),
            "log_format": Field(
                choice("text", "json"),
                "The format of the server's own log. Default: json on a team's server, and otherwise text.",
            ),
            "cluster_debug_event_retention_hours": _HOURS,
            **each(_HOURS, "cluster_terminal_event_retention_hours launch_attempt_retention_hours"),
            "daemon_log_max_bytes": integer(0),
        },
    ),
    **PROVIDER_SECTIONS,
}

_CONTROLLER = {
    "bucket": WORD,
    "force_disable_cloud_bucket": BOOL,
    "controller": section(
        {
            "resources": RESOURCES,
            "autostop": AUTOSTOP,
            **each(BOOL, "high_availability consolidation_mode"),
            **each(_HOURS, "controller_logs_gc_retention_hours task_logs_gc_retention_hours"),
        }
    ),
}
_JOBS_BUCKET = Field(
    WORD,
    "The URL of a bucket that exists. An upload with no `store` becomes a folder below it, "
    "and managed jobs leave their results there while the server is off.",
)
_PROVIDER = Scalar("a provider's name", {"type": "string", "examples": list(PROVIDER_NAMES)}, _allowed_cloud)
_STATUS_CHECK = section({"min_elapsed_seconds": SECONDS, "min_retries": integer(0)})
_ENDPOINT = Record(
    {
        "url": Field(_URL, "Where it answers.", required=True),
        "region": Field(WORD, "The region to sign requests for."),
        "profile": Field(WORD, "The profile that has its keys. Default: the endpoint's name."),
        "credentials_file": Field(WORD, "The file that has the profile. Default: ~/.aws/credentials."),
        "virtual_hosts": Field(BOOL, "Name the bucket in the host, not in the path. Default: false."),
    }
)
_LOG_CREDENTIALS = Field(WORD, "A credentials file, in place of the usual credentials.")
_CLOUDWATCH = section(
    {
        "region": Field(WORD, "CloudWatch's region."),
        "log_group_name": Field(WORD, "The log group, which is created if it is missing."),
        "log_stream_prefix": Field(WORD, "The start of each log stream's name."),
        "credentials_file": _LOG_CREDENTIALS,
        "additional_tags": Field(LABELS, "More labels for each entry."),
    }
)
_CLOUD_LOGGING = section(
    {
        "project_id": Field(WORD, "The project that gets the logs."),
        "credentials_file": _LOG_CREDENTIALS,
        "additional_labels": Field(LABELS, "More labels for each entry."),
    }
)
_OPEN_ID = Record(
    {
        "issuer": Field(_URL, "The provider's URL.", required=True),
        "client_id": Field(WORD, "This server's name there.", required=True),
        "client_secret": Field(TEXT, "Its secret. Default: the variable `ANYSKY_OIDC_CLIENT_SECRET`."),
        "scopes": Field(NAMES, "The scopes to ask for. Default: openid, email and profile."),
        "username_claim": Field(WORD, "The claim that names the user. Default: email."),
    }
)
_FILE_ONLY: Fields = {
    "infra": Field(
        INFRA, "Where tasks run that name no place themselves, such as `local` or `aws/us-east-1`."
    ),
    "allowed_clouds": Field(
        one_or_many(_PROVIDER),
        "Use only these providers. `local` is used only when named, and listing it here names it.",
    ),
    "workspace": Field(WORD, "Another name for `active_workspace`."),
    "db": Field(WORD, "The URL of a PostgreSQL database, in place of the state folder's file."),
    "admin_policy": Field(WORD, "A Python class or a URL, which may change or refuse requests."),
    "admin_policy_scope": Field(
        choice("tasks", "all"), "With `all`, the policy also sees requests that have no task. Default: tasks."
    ),
    "auth": section(
        {
            "oidc": Field(_OPEN_ID, "Sign-in with an OpenID Connect provider."),
            "proxy_header": Field(WORD, "The header in which a trusted proxy names the user."),
            "trusted_proxies": Field(
                one_or_many(spelled(_check_network, "10.0.0.0/8")),
                "The proxies whose `proxy_header` and `X-Forwarded-For` are believed.",
            ),
            "allowed_domains": Field(NAMES, "Only email addresses in these domains get `rbac.default_role`."),
            "session_days": Field(number(0.001), "How long a sign-in lasts. Default: 30."),
        }
    ),
    "telemetry": section(
        {
            "endpoint": Field(_URL, "An OTLP/HTTP collector for usage events. Default: nothing is sent."),
            "headers": Field(MapOf(TEXT), "Headers for the collector."),
        }
    ),
    "jobs": section(
        {
            **_CONTROLLER,
            "bucket": _JOBS_BUCKET,
            "status_check": _STATUS_CHECK,
            "unreachable_timeout": Field(
                TIME_LIMIT,
                "Give up a job's unreachable machines after this long, and start the next attempt, "
                "although the old one may still be running. Default: never.",
            ),
            "webhook": Field(
                _URL, "Gets a POST whenever a managed job ends. It is read when the job is submitted."
            ),
            "callback_timeout": Field(
                TIME_LIMIT,
                "How long an `event_callback` may run before its process group is killed. Default: 60s.",
            ),
        }
    ),
    "serve": section(
        {
            **_CONTROLLER,
            "data_plane": Field(
                choice("builtin", "haproxy"), "The proxy that carries a service's requests. Default: builtin."
            ),
            "host": Field(WORD, "Where remote users' services listen. Default: all addresses."),
            "public_host": Field(
                WORD, "The host name in their endpoints. Default: that in `api_server.public_url`."
            ),
            "private_network": Field(
                BOOL,
                "Reach replicas at their private addresses, with no tunnel. "
                "The gateway must be on that network, and let in by its firewall. Default: false.",
            ),
        }
    ),
    "workspace_config": section({"read_access": choice("allowed_users", "all")}),
    "rbac": section(
        {
            "default_role": Field(
                choice("admin", "user", "viewer"),
                "The role of a new user who comes by single sign-on or a proxy. Default: they are refused.",
            ),
            "roles": ANY_MAP,
            "restrict_config_to_admins": BOOL,
        }
    ),
    "logs": section(
        {
            "store": Field(choice("gcp", "aws"), "Also copy jobs' logs to Cloud Logging or CloudWatch."),
            "gcp": Field(_CLOUD_LOGGING, "Settings for `store: gcp`."),
            "aws": Field(_CLOUDWATCH, "Settings for `store: aws`."),
        }
    ),
    "storage": section(
        {
            "endpoints": Field(
                MapOf(_ENDPOINT),
                "By name: S3-compatible servers, whose URLs are `s3+NAME://BUCKET`. "
                "One that is named after a built-in store changes that store.",
            ),
            "send_keys": Field(
                one_or_many(STORE), "Stores whose whole key may go to nodes when it cannot be limited."
            ),
            "aws_role": Field(
                WORD,
                "The ARN of a role to assume. Nodes' S3 keys are made from it, which SSO users need.",
            ),
        }
    ),
    "dashboard": section({"external_links": ListOf(ANY_MAP)}),
    "metrics": section({"prometheus": ANY_MAP}),
    "daemons": MapOf(ANY_MAP),
    "plugins": ANYTHING,
}

_EVENT = choice("stop", "preemption", "down")
HOOKS = ListOf(
    Record(
        {
            "run": Field(SCRIPT, "The script to run.", required=True),
            "events": Field(one_or_many(_EVENT), "When to run it. Default: all three."),
            "timeout": Field(TIME_LIMIT, "How long it may run. Default: 1h."),
        }
    )
)

_ACCOUNT_CHOICES: dict[str, Fields] = {
    "aws": {"profile": Field(WORD, "The AWS profile to launch with.")},
    "gcp": {"project_id": Field(WORD, "The project to launch in.")},
}
_DISABLED = Field(BOOL, "Keep this workspace off the provider. Default: false.")
_QUOTA = section(
    {
        key: Field(number(), f"The most {name} at once.")
        for key, name in (("gpus", "GPUs"), ("nodes", "nodes"), ("clusters", "clusters"))
    }
)
_ACTIVE_WORKSPACE = Field(WORD, "The workspace for new things.")
_USER = Scalar("a user's name", {"type": "string"}, user_name)
WORKSPACE = Record(
    {
        "private": Field(
            BOOL, "Only `allowed_users` and administrators may see or enter it. Default: false."
        ),
        "allowed_users": Field(one_or_many(_USER), "Its members."),
        "quota": Field(
            _QUOTA, "A launch over the quota is refused, and a managed job, worker or replica waits."
        ),
        "budget": Field(
            section(_SECTIONS["budget"][1]),
            "The keys of the server's `budget`, for this workspace alone. Both hold.",
        ),
        "server_credentials": Field(
            BOOL,
            "Use the server's own credential files, variables and machine identity. Default: false.",
        ),
        "user_keys": Field(NAMES, "More config keys that its remote users may set."),
        **{name: _FILE_ONLY[name] for name in ("infra", "allowed_clouds", "storage")},
        "jobs": section({"bucket": _JOBS_BUCKET}),
        **{
            name: section({**anywhere, **file_only, "disabled": _DISABLED, **_ACCOUNT_CHOICES.get(name, {})})
            for name in (*PROVIDER_NAMES, *STORAGE_PROVIDER_NAMES)
            for anywhere, file_only in [_SECTIONS.get(name, ({}, {}))]
        },
    },
    keeps_null=True,
)

CONFIG = Record(
    {
        **_FILE_ONLY,
        "workspaces": Field(
            MapOf(WORKSPACE, key=check_workspace_name, nullable=True), "By name: a workspace's settings."
        ),
        "active_workspace": _ACTIVE_WORKSPACE,
        **{name: section({**anywhere, **file_only}) for name, (anywhere, file_only) in _SECTIONS.items()},
    },
    refused={"hooks": "Hooks belong to a task: put them under its `config`."},
    keeps_null=True,
)

_NOT_IN_TASK = "A task cannot set it. Put it in a config file, or pass it with --config."
TASK_CONFIG = Record(
    {
        "hooks": Field(HOOKS, "Scripts to run on each node before it is stopped, preempted or deleted."),
        "active_workspace": _ACTIVE_WORKSPACE,
        **{
            name: Record(anywhere, refused=dict.fromkeys(file_only, _NOT_IN_TASK), keeps_null=True)
            for name, (anywhere, file_only) in _SECTIONS.items()
            if anywhere
        },
    },
    refused=dict.fromkeys(CONFIG.fields, _NOT_IN_TASK),
)
