"""A task's `service` and `pool`, once read and checked. Times are in seconds."""

from typing import Any

from msgspec import Struct

MAX_REPLICAS = 1000
POLICIES = ("least_load", "round_robin", "instance_aware_least_load", "session_affinity", "prefix_affinity")


class ReadinessProbe(Struct, frozen=True, omit_defaults=True):
    """`post_data` and `headers` may hold the task's secrets, filled in."""

    path: str = "/"
    initial_delay_seconds: float = 1200
    timeout_seconds: float = 15
    endpoint_probe_interval_seconds: float = 10
    consecutive_failure_threshold_timeout: float = 180
    post_data: str | dict[str, Any] | None = None
    headers: dict[str, str] = {}

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("path", self.path)]

    def __repr__(self) -> str:
        return f"ReadinessProbe(path={self.path!r}, ...)"


class ReplicaPolicy(Struct, frozen=True, omit_defaults=True):
    min_replicas: int = 1
    max_replicas: int | None = None  # None: as many as min_replicas
    target_qps_per_replica: float | dict[str, float] | None = None  # the map is by accelerator
    target_in_flight_per_replica: float | None = None
    upscale_delay_seconds: float = 300
    downscale_delay_seconds: float = 1200
    num_overprovision: int = 0
    base_ondemand_fallback_replicas: int = 0
    dynamic_ondemand_fallback: bool = False
    spot_placer: str | None = None  # spot replicas are always placed in this way

    @property
    def most(self) -> int:
        return max(self.min_replicas, self.max_replicas or 0)

    @property
    def falls_back(self) -> bool:
        return self.dynamic_ondemand_fallback or self.base_ondemand_fallback_replicas > 0

    def bounded(self, count: int) -> int:
        return min(max(count, self.min_replicas), self.most)


class RateLimit(Struct, frozen=True, omit_defaults=True):
    """For each API key, or where there are none for each client address."""

    requests_per_second: float
    burst: int | None = None  # None: one second's worth


class LoadBalancer(Struct, frozen=True, omit_defaults=True):
    stream_timeout_seconds: float = 120  # the longest silence of a replica within a response
    max_requests_per_replica: int | None = None  # more wait in the queue
    max_queued_requests: int = 1000
    queue_timeout_seconds: float | None = None  # None: 60, or with no replica its probe's initial delay
    drain_timeout_seconds: float = 600
    affinity_header: str = "X-Session-Id"
    rate_limit: RateLimit | None = None


class Tls(Struct, frozen=True):
    keyfile: str
    certfile: str


class ServiceSpec(Struct, frozen=True, omit_defaults=True):
    readiness_probe: ReadinessProbe = ReadinessProbe()
    replica_policy: ReplicaPolicy = ReplicaPolicy()
    ports: int | None = None  # None: the one port in the task's resources
    load_balancing_policy: str = "least_load"
    load_balancer: LoadBalancer = LoadBalancer()
    tls: Tls | None = None
    api_keys: tuple[str, ...] = ()

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("replica_policy", self.replica_policy)]

    def __repr__(self) -> str:
        return f"ServiceSpec(replica_policy={self.replica_policy!r}, ...)"


class PoolSpec(Struct, frozen=True, omit_defaults=True):
    min_workers: int = 1
    max_workers: int | None = None  # None: as many as min_workers
    queue_length_threshold: int = 1
    upscale_delay_seconds: float = 300
    downscale_delay_seconds: float = 1200
