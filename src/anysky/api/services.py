"""Services and their replicas, as client and server speak of them."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from anysky.api.calls import Call
from anysky.api.managed import TaskWish
from anysky.api.records import Record

REPLICA_JOB = 1  # on each replica's cluster

UpdateMode = Literal["rolling", "blue_green"]


class ServiceStatus(StrEnum):
    REPLICA_INIT = "REPLICA_INIT"
    READY = "READY"
    NO_REPLICA = "NO_REPLICA"
    FAILED = "FAILED"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    CONTROLLER_FAILED = "CONTROLLER_FAILED"  # the gateway does not listen
    # These are never given, and are here for SkyPilot's scripts that name them.
    CONTROLLER_INIT = "CONTROLLER_INIT"
    FAILED_CLEANUP = "FAILED_CLEANUP"


class ReplicaStatus(StrEnum):
    PENDING = "PENDING"
    PROVISIONING = "PROVISIONING"
    STARTING = "STARTING"
    READY = "READY"
    NOT_READY = "NOT_READY"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    PREEMPTED = "PREEMPTED"
    FAILED = "FAILED"
    FAILED_INITIAL_DELAY = "FAILED_INITIAL_DELAY"
    FAILED_PROBING = "FAILED_PROBING"
    FAILED_PROVISION = "FAILED_PROVISION"
    # Nor are these ever given.
    FAILED_CLEANUP = "FAILED_CLEANUP"
    UNKNOWN = "UNKNOWN"


class Certificate(Struct, frozen=True):
    """In PEM."""

    chain: str
    key: str


class ServeCall(Call, kw_only=True):
    request_id: str  # a call that is sent again changes nothing
    replica: TaskWish  # its task has the `service`
    certificate: Certificate | None = None


class ServeUpCall(ServeCall, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None


class ServeUpdateCall(ServeCall, kw_only=True):
    mode: UpdateMode = "rolling"


class RollbackCall(Call, kw_only=True):
    request_id: str
    version: int | None = None  # None: the latest earlier one that has served
    mode: UpdateMode = "rolling"


class ServeDownCall(Call, kw_only=True):
    request_id: str
    replica_id: int | None = None  # only this one, which is then replaced
    purge: bool = False  # forget machines that cannot be confirmed gone


class ReplicaInfo(Record, kw_only=True):
    replica_id: int
    version: int
    status: ReplicaStatus
    reason: str | None
    cluster_name: str
    cluster_hash: str
    infra: str | None
    resources_str: str
    is_spot: bool
    port: int | None
    in_flight: int
    hourly_cost: float
    launched_at: float


class ServiceInfo(Record, kw_only=True):
    name: str
    status: ServiceStatus
    reason: str | None
    endpoint: str | None
    listens_on: str  # the gateway's address
    version: int  # the latest
    active_versions: list[int]  # those whose replicas take requests
    min_replicas: int
    max_replicas: int
    target_num_replicas: int
    load_balancing_policy: str
    requests_per_second: float
    latency_p50: float | None  # seconds to the first byte, over the last minute
    latency_p99: float | None
    hourly_cost: float
    created_at: float
    user_name: str
    replicas: list[ReplicaInfo]


class GatewayLog(Struct):
    text: str
    offset: int  # to ask from next
