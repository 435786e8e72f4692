"""Services, where SkyPilot's users look for them."""

from enum import StrEnum

from anysky.api.services import ReplicaStatus, ServiceStatus
from anysky.client.sdk.serve import (
    down,
    rollback,
    status,
    sync_down_logs,
    tail_logs,
    terminate_replica,
    up,
    update,
)


class UpdateMode(StrEnum):
    ROLLING = "rolling"
    BLUE_GREEN = "blue_green"


class ServiceComponent(StrEnum):
    CONTROLLER = "controller"
    LOAD_BALANCER = "load_balancer"
    REPLICA = "replica"


__all__ = [
    "ReplicaStatus",
    "ServiceComponent",
    "ServiceStatus",
    "UpdateMode",
    "down",
    "rollback",
    "status",
    "sync_down_logs",
    "tail_logs",
    "terminate_replica",
    "up",
    "update",
]
