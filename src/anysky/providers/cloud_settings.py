"""The config keys that mean the same in the sections of AWS, Azure and GCP."""

import fnmatch
from typing import Any

from anysky.spec.config import Config


class CloudSettings:
    def __init__(self, config: Config, cloud: str) -> None:
        self._section: dict[str, Any] = config.get(cloud) or {}
        self.internal = bool(self._section.get("use_internal_ips"))
        self.labels: dict[str, str] = self._section.get("labels") or {}
        self.computes = "compute" in (self._list("capabilities") or ["compute"])

    def allows(self, region: str) -> bool:
        """Proxy commands given by region also say which regions can be reached."""
        commands = self._section.get("ssh_proxy_command")
        return not isinstance(commands, dict) or region in commands

    @property
    def identities(self) -> list[tuple[str, str]]:
        return self.by_pattern("remote_identity")

    def by_pattern(self, key: str) -> list[tuple[str, str]]:
        """For a key that takes one name, or names by patterns for the cluster's name."""
        entries = ({"*": each} if isinstance(each, str) else each for each in self._list(key))
        return [pair for entry in entries for pair in entry.items()]

    def _for_cluster(self, key: str, cluster_name: str) -> str | None:
        fitting = (
            name for pattern, name in self.by_pattern(key) if fnmatch.fnmatchcase(cluster_name, pattern)
        )
        return next(fitting, None)

    def _list(self, key: str) -> list[Any]:
        value = self._section.get(key)
        return list(value) if isinstance(value, list | tuple) else [value] if value else []
