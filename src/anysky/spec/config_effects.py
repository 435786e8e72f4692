"""Which config keys work, which get a note, and which are refused."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from anysky.errors import NotSupportedError
from anysky.spec.cloud import declared_clouds
from anysky.spec.infra import PROVIDER_NAMES

EFFECTIVE_KEYS = (
    "allowed_clouds",
    *("admin_policy", "admin_policy_scope", "active_workspace", "workspace", "workspaces", "auth", "db"),
    *("api_server.idle_exit_seconds", "api_server.endpoint", "api_server.service_account_token"),
    *("api_server.logs_retention_hours", "api_server.requests_retention_hours"),
    *("api_server.cluster_event_retention_hours", "api_server.audit_retention_hours"),
    *("api_server.public_url", "api_server.bucket", "api_server.lease_seconds", "api_server.log_format"),
    *("api_server.requests_per_second", "api_server.max_upload_gb"),
    *("logs", "telemetry", "rbac.default_role", "serve.host", "serve.public_host"),
    *(f"{cloud.name}.{key}" for cloud in declared_clouds().values() for key in cloud.config_keys),
    *("budget.hourly", "budget.monthly", "budget.warn_at_percent", "budget.on_limit"),
    "budget.delete_unstoppable",
    *("azure.storage_account", "data.mount_cached", "jobs.bucket"),
    *("storage.aws_role", "storage.endpoints", "storage.send_keys"),
    "catalog.url",
    "data.flush_timeout",
    "docker.run_options",
    "hooks",
    "infra",
    *("jobs.callback_timeout", "jobs.unreachable_timeout", "jobs.webhook"),
    *("kubernetes.allowed_contexts", "kubernetes.context_configs", "kubernetes.namespace"),
    *("kubernetes.allowed_nodes", "kubernetes.autoscaler", "kubernetes.pricing", "kubernetes.ports"),
    *("kubernetes.pod_config", "kubernetes.custom_metadata", "kubernetes.set_pod_resource_limits"),
    *("kubernetes.provision_timeout", "kubernetes.kueue", "kubernetes.quota"),
    *("kubernetes.remote_identity", "kubernetes.enable_docker", "kubernetes.python_image"),
    "provision.autodown_grace",
    "provision.lost_node_timeout",
    "provision.ssh_timeout",
    *("serve.data_plane", "serve.private_network"),
    "shell.strict",
    *("slurm.allowed_clusters", "slurm.cluster_configs", "slurm.container_mounts", "slurm.cpu_partition"),
    *("slurm.gpu_partition_map", "slurm.pricing", "slurm.provision_timeout", "slurm.quota"),
    "slurm.sbatch_options",
    "ssh.allowed_node_pools",
    *("tools.mirror", "tools.pins"),
)

# The keys that get a note, by reason. `*` stands for any provider.
_NEEDLESS = {
    "there is no controller machine, since the server looks after jobs and services itself": (
        *("jobs.controller", "jobs.force_disable_cloud_bucket", "kubernetes.high_availability"),
        *("serve.controller", "serve.bucket", "serve.force_disable_cloud_bucket"),
    ),
    "nodes and providers report on jobs, so nothing is polled": ("jobs.status_check",),
    "the server is one process, with one log": ("daemons", "api_server.daemon_log_max_bytes"),
    "`api_server.cluster_event_retention_hours` holds for all events": (
        *("api_server.cluster_debug_event_retention_hours", "api_server.launch_attempt_retention_hours"),
        "api_server.cluster_terminal_event_retention_hours",
    ),
    "only its members ever see a private workspace": ("workspace_config.read_access",),
    "only administrators ever see the config": ("rbac.restrict_config_to_admins",),
    "the dashboard links to no other site": ("dashboard.external_links",),
    "nodes report their own load, which `anysky top` shows": ("metrics.prometheus", "slurm.prometheus"),
    "plugins are written against SkyPilot's internals": ("plugins",),
    "conda is supplied when a script first calls it": ("provision.install_conda",),
    "it needs a reboot, so use an image that has ECC off": ("nvidia_gpus.disable_ecc",),
    "everything is tagged by the call that creates it": ("aws.enforce_tags",),
    "pods are reached through the API server": ("kubernetes.networking",),
    "say it with `kubernetes.pod_config` or `kubernetes.kueue`": ("kubernetes.dws", "kubernetes.rdma"),
    "say it with the task's `volumes` or `setup`": (
        *("kubernetes.auto_mounts", "kubernetes.apt_mirrors", "kubernetes.post_provision_runcmd"),
    ),
    "scripts are sent as files": ("*.max_inline_command_length",),
    "a pool's hosts are used directly, with no Kubernetes": (
        *("ssh.pod_config", "ssh.custom_metadata", "ssh.provision_timeout", "ssh.context_configs"),
    ),
    "none of your credentials for that provider go to its nodes": ("*.remote_identity",),
}
_WHY_NEEDLESS = {key: why for why, keys in _NEEDLESS.items() for key in keys}

# What would go wrong if the key were ignored. `*` stands for any provider that the launch uses.
UNSAFE_TO_IGNORE = {
    "rbac.roles": "users could do more than those roles allow",
    **dict.fromkeys(
        (
            *("*.vpc_name", "*.vpc_names", "*.subnet_names", "*.security_group_name"),
            *("*.use_internal_ips", "*.use_ssm", "*.ssh_proxy_command"),
        ),
        "machines would be on the wrong network",
    ),
    **dict.fromkeys(("slurm.submit_as_user", "slurm.username_map"), "jobs would run as another user"),
    "*.disk_encrypted": "disks would not be encrypted",
    **dict.fromkeys(("*.prioritize_reservations", "*.specific_reservations"), "reservations would go unused"),
}


def ineffective_keys(config_data: Mapping[str, Any], providers: Collection[str] = ()) -> list[str]:
    """Notes for a launch on `providers`. Raises NotSupportedError for keys that are unsafe to ignore."""
    refuse_unsafe_keys(config_data, providers)
    by_reason: dict[str, list[str]] = {}
    for key in _keys_without_effect(config_data, providers):
        why = _look_up(key, _WHY_NEEDLESS, providers) or "that provider has no such setting"
        by_reason.setdefault(why, []).append(f"`{key}`")
    return [
        f"Config: {', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect: {why}."
        for why, keys in by_reason.items()
    ]


def refuse_unsafe_keys(config_data: Mapping[str, Any], providers: Collection[str] = ()) -> None:
    faults = []
    for key in _keys_without_effect(config_data, providers):
        if harm := _look_up(key, UNSAFE_TO_IGNORE, providers):
            faults.append(f"Config: `{key}` is not supported, and if it were ignored {harm}.")
    if faults:
        hint = "Remove it. To keep ~/.sky/config.yaml as it is, create config.yaml in anysky's own folder."
        raise NotSupportedError("\n".join(faults), hint)


def _look_up(key: str, table: Mapping[str, str], providers: Collection[str]) -> str | None:
    section, _, name = key.partition(".")
    patterns = (key, section, f"*.{name}" if section in providers else key)
    return next(filter(None, map(table.get, patterns)), None)


def _keys_without_effect(config_data: Mapping[str, Any], providers: Collection[str]) -> Iterator[str]:
    for section, value in config_data.items():
        # `docker` is about containers on any provider.
        unused = section in PROVIDER_NAMES and section != "docker" and section not in providers
        if unused or section in EFFECTIVE_KEYS:
            continue
        if isinstance(value, Mapping):
            settings = {f"{section}.{name}": setting for name, setting in value.items()}
        else:
            settings = {section: value}
        for key, setting in settings.items():
            if key not in EFFECTIVE_KEYS and setting is not None and setting is not False:
                yield key
