"""A virtual machine as Azure describes it, and what that says of its node."""

from datetime import datetime

from anysky.providers.clouds.azure import failures
from anysky.providers.clouds.azure.arm import Camel
from anysky.providers.clouds.azure.node_release import STOPPED_BY_TAG
from anysky.providers.contract import Node, NodeState
from anysky.providers.errors import ProviderError

RANK_TAG, TOKEN_TAG = "anysky-rank", "anysky-token"
GRID_EXTENSION = "NvidiaGpuDriverLinux"
_POWER: dict[str, NodeState] = {
    "creating": "pending",
    "starting": "pending",
    "running": "running",
    "stopping": "stopping",
    "stopped": "stopping",  # halted, but it keeps its host and is billed
    "deallocating": "stopping",
    "deallocated": "stopped",
}


class _Status(Camel):
    code: str = ""
    message: str = ""
    time: datetime | None = None


class _View(Camel):
    name: str = ""
    statuses: list[_Status] = []
    extensions: "list[_View]" = []

    def status(self, kind: str) -> tuple[list[str], _Status]:
        """The parts after `kind`, as in ProvisioningState/failed/AllocationFailed."""
        found = next((each for each in self.statuses if each.code.startswith(f"{kind}/")), _Status())
        return found.code.split("/")[1:] or [""], found


class _Reference(Camel):
    id: str


class _Interfaces(Camel):
    network_interfaces: list[_Reference] = []


class _Hardware(Camel):
    vm_size: str | None = None


class _Disk(Camel, rename={"size": "diskSizeGB"}):
    size: int = 0


class _Storage(Camel):
    os_disk: _Disk | None = None


class _Properties(Camel):
    provisioning_state: str = ""
    priority: str = ""
    time_created: datetime | None = None
    instance_view: _View | None = None
    network_profile: _Interfaces | None = None
    hardware_profile: _Hardware | None = None
    storage_profile: _Storage | None = None
    availability_set: _Reference | None = None
    proximity_placement_group: _Reference | None = None


class _Identity(Camel):
    principal_id: str | None = None


class Machine(Camel):
    id: str
    name: str
    location: str
    properties: _Properties
    tags: dict[str, str] | None = None
    identity: _Identity | None = None

    def tag(self, name: str) -> str | None:
        return (self.tags or {}).get(name)

    @property
    def view(self) -> _View:
        return self.properties.instance_view or _View()

    @property
    def power(self) -> str:
        return self.view.status("PowerState")[0][0]

    @property
    def progress(self) -> str:
        return self.properties.provisioning_state

    @property
    def is_halted(self) -> bool:
        """It is also `stopped` for a moment while it is made or started."""
        return self.power == "stopped" and self.progress in ("Succeeded", "Failed")

    @property
    def is_spot(self) -> bool:
        return self.properties.priority == "Spot"

    @property
    def principal(self) -> str | None:
        return self.identity.principal_id if self.identity else None

    @property
    def interface(self) -> str | None:
        listed = self.properties.network_profile.network_interfaces if self.properties.network_profile else []
        return listed[0].id if listed else None

    @property
    def rank(self) -> int:
        """By its name if its tags were removed: anysky-GROUP-RANK, then `r` and more if a replacement."""
        told = self.tag(RANK_TAG) or self.name.rpartition("-")[2].partition("r")[0]
        return int(told) if told.isdecimal() else 0


def as_node(machine: Machine, needs_grid: bool = False) -> Node:
    state, reason, failure = _state(machine)
    if state == "running" and needs_grid:
        state, reason, failure = _state_of_driver(machine)
    is_off = (
        machine.power in ("deallocating", "deallocated") and state in ("stopping", "stopped") and not failure
    )
    by = machine.tag(STOPPED_BY_TAG) if is_off else None
    is_preempted = is_off and machine.is_spot and by is None and machine.progress != "Deleting"
    if is_off and by != "server" and not reason:
        outside = "Azure took the spot machine back" if is_preempted else "it was stopped from outside"
        reason = "it powered itself off" if by else outside
    changed = machine.view.status("ProvisioningState")[1].time
    return Node(
        id=machine.name,
        rank=machine.rank,
        state=state,
        reason=reason,
        failure=failure,
        since=changed.timestamp() if changed and state == "stopped" else None,
        powered_itself_off=by == "node",
        is_preempted=is_preempted,
        token=machine.tag(TOKEN_TAG),
    )


def _state(machine: Machine) -> tuple[NodeState, str | None, ProviderError | None]:
    power, progress = machine.power, machine.progress
    if progress == "Deleting":
        return "stopping", "it is being deleted", None
    if progress == "Failed" and power != "running":
        parts, status = machine.view.status("ProvisioningState")
        said = (
            " ".join(status.message.split())[:400].rstrip(".") or f"Azure says {status.code or 'it failed'}"
        )
        failure = failures.by_code(parts[-1], said) or ProviderError(said)
        return _POWER.get(power, "stopped" if not power else "unknown"), failure.message, failure
    if progress in ("Creating", "Updating") and power in ("", "stopped"):
        return "pending", None, None
    if progress == "Updating" and power == "deallocated":  # a start has begun, or a tag is being changed
        return "pending", None, None
    if power not in _POWER:
        return "unknown", f"Azure gives its power state as {power or 'nothing'}", None
    return (
        _POWER[power],
        "it halted, and Azure bills it until it is deallocated" if machine.is_halted else None,
        None,
    )


def _state_of_driver(machine: Machine) -> tuple[NodeState, str | None, ProviderError | None]:
    """The extension may reboot the machine, so no job may start before it is done."""
    view = next((each for each in machine.view.extensions if each.name == GRID_EXTENSION), _View())
    parts, status = view.status("ProvisioningState")
    if parts[0] == "failed":
        failure = ProviderError(f"Azure could not install the GPU's driver: {status.message[:300]}")
        return "pending", failure.message, failure
    if parts[0] == "succeeded":
        return "running", None, None
    return "pending", "Azure is installing the GPU's driver", None
