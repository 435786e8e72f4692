"""The `aws:` section of the config, as it applies to one cluster."""

import re
import shlex

from anysky.providers.cloud_settings import CloudSettings
from anysky.providers.errors import BadRequest
from anysky.spec.config import Config

# The instance profile that SkyPilot sets up for `SERVICE_ACCOUNT`. anysky makes no IAM objects.
_SERVICE_ACCOUNT = "skypilot-v1"


class Settings(CloudSettings):
    def __init__(self, config: Config) -> None:
        super().__init__(config, "aws")
        self.vpc_names = self._list("vpc_names") or self._list("vpc_name")
        self.subnet_names = self._list("subnet_names")
        self.ssm = bool(self._section.get("use_ssm"))
        self.encrypted = bool(self._section.get("disk_encrypted"))
        self.any_reservation = bool(self._section.get("prioritize_reservations"))
        self.reservations = self._list("specific_reservations")

    @property
    def user(self) -> str | None:
        user: str | None = self._section.get("ssh_user")
        if user is not None and not re.fullmatch(r"[A-Za-z_][\w.-]{0,31}", user, re.ASCII):
            raise BadRequest(f"`aws.ssh_user` is not a user's name: {user!r}", scope="account")
        return user

    @property
    def boot_commands(self) -> list[str]:
        commands = self._list("post_provision_runcmd")
        return [shlex.join(each) if isinstance(each, list) else each for each in commands]

    def proxy_command(self, region: str) -> str | None:
        commands = self._section.get("ssh_proxy_command")
        return commands.get(region) if isinstance(commands, dict) else commands

    def security_group(self, cluster_name: str) -> str | None:
        return self._for_cluster("security_group_name", cluster_name)

    def sends_credentials(self, cluster_name: str) -> bool:
        return self._for_cluster("remote_identity", cluster_name) == "LOCAL_CREDENTIALS"

    def instance_profile(self, cluster_name: str) -> str | None:
        identity = self._for_cluster("remote_identity", cluster_name)
        return None if identity in (None, "LOCAL_CREDENTIALS", "NO_UPLOAD") else self.profile_named(identity)

    @staticmethod
    def profile_named(identity: str | None) -> str | None:
        return _SERVICE_ACCOUNT if identity == "SERVICE_ACCOUNT" else identity
