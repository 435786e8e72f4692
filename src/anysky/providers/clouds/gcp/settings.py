"""The `gcp:` section of the config, as it applies to one cluster."""

from anysky.providers.cloud_settings import CloudSettings
from anysky.providers.errors import BadRequest
from anysky.spec.config import Config

# The service account that SkyPilot sets up. anysky makes no IAM objects.
_SERVICE_ACCOUNT = "skypilot-v1"
_FLEX_WAIT_SECONDS = 600


class Settings(CloudSettings):
    def __init__(self, config: Config) -> None:
        super().__init__(config, "gcp")
        self.vpc_name: str | None = self._section.get("vpc_name")
        self.is_vpc_shared = "/" in (self.vpc_name or "")  # so its firewall is its administrators'
        self.subnet_names = self._list("subnet_names")
        self.gpu_subnet_names = self._list("gpu_subnet_names")
        self.public = not self.internal or bool(self._section.get("force_enable_external_ips"))
        self.gvnic = bool(self._section.get("enable_gvnic"))
        self.gpu_direct = bool(self._section.get("enable_gpu_direct"))
        self.any_reservation = bool(self._section.get("prioritize_reservations"))
        self.reservations = self._list("specific_reservations")
        self._flex: dict[str, float] = self._section.get("managed_instance_group") or {}
        self.queue_seconds = self._flex.get("provision_timeout")

    @property
    def run_seconds(self) -> int | None:
        """How long flex-start machines run. None if they are not asked for."""
        if self._flex and "run_duration" not in self._flex:
            raise BadRequest("`gcp.managed_instance_group` needs `run_duration`", scope="account")
        return int(self._flex["run_duration"]) if self._flex else None

    @property
    def asks_for_flex(self) -> bool:
        return bool(self._flex)

    @property
    def flex_wait_seconds(self) -> int:
        return int(self.queue_seconds or _FLEX_WAIT_SECONDS)

    @property
    def compact(self) -> bool:
        policy = self._section.get("placement_policy")
        if policy and policy.lower() != "compact":
            raise BadRequest(f"`gcp.placement_policy` can only be `compact`, not {policy!r}", scope="account")
        return bool(policy)

    def identity(self, cluster_name: str) -> str | None:
        return self._for_cluster("remote_identity", cluster_name)


def account_named(identity: str | None) -> str | None:
    """The service account that a `remote_identity` stands for, if it stands for one."""
    if identity in (None, "LOCAL_CREDENTIALS", "NO_UPLOAD"):
        return None
    return _SERVICE_ACCOUNT if identity == "SERVICE_ACCOUNT" else identity


def email_of(account: str, project: str) -> str:
    domain = ".".join(reversed(project.split(":")))  # an old project's id is DOMAIN:NAME
    return (
        account if "@" in account or account == "default" else f"{account}@{domain}.iam.gserviceaccount.com"
    )
