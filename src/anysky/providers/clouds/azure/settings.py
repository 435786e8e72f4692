"""The `azure:` section of the config, as it applies to one cluster."""

import re

from anysky.providers.cloud_settings import CloudSettings
from anysky.providers.errors import BadRequest
from anysky.spec.config import Config

_MODES = ("SERVICE_ACCOUNT", "LOCAL_CREDENTIALS", "NO_UPLOAD")


class Settings(CloudSettings):
    def __init__(self, config: Config) -> None:
        super().__init__(config, "azure")
        self.network: str | None = self._section.get("vpc_name")

    @property
    def given_group(self) -> str | None:
        name: str | None = self._section.get("resource_group_vm")
        if name is not None and not re.fullmatch(r"[\w().-]{0,89}[\w()-]", name):
            message = f"`azure.resource_group_vm` is not a resource group's name: {name[:100]!r}"
            raise BadRequest(message, scope="account")
        return name

    def identity(self, cluster_name: str) -> str:
        return self._for_cluster("remote_identity", cluster_name) or "SERVICE_ACCOUNT"


def is_named(identity: str) -> bool:
    """Whether it is a managed identity of the user's own."""
    return identity not in _MODES
