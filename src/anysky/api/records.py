"""What the server tells about the things that it keeps."""

from typing import Any

from msgspec import Struct

from anysky.api.statuses import ClusterStatus, JobStatus, RequestStatus
from anysky.errors import AnyskyError


class Record(Struct, kw_only=True):
    """Reads as an object or, as SkyPilot's records do, as a mapping."""

    def __getitem__(self, key: str) -> Any:
        if key not in self.__struct_fields__:
            raise KeyError(key)
        return getattr(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self.__struct_fields__ else default

    def keys(self) -> tuple[str, ...]:
        return self.__struct_fields__

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self[key]) for key in self.keys()]

    def __contains__(self, key: str) -> bool:
        return key in self.__struct_fields__


class ClusterInfo(Record, kw_only=True):
    name: str
    status: ClusterStatus
    reason: str | None
    cluster_hash: str
    cloud: str | None
    region: str | None
    zone: str | None
    nodes: int
    instance_type: str | None
    accelerators: dict[str, int | float] | None
    cpus: float | None
    memory: float | None
    use_spot: bool
    resources_str: str
    hourly_cost: float  # of the nodes that are running
    disk_hourly_cost: float
    autostop: int | float  # idle minutes; -1 for none
    to_down: bool
    down_after: float | None  # seconds that it may stay stopped
    max_cost: float | None
    head_ip: str | None
    node_ips: list[str]
    endpoints: dict[int, str]
    launched_at: int
    last_use: str
    user_name: str
    workspace: str


class JobInfo(Record, kw_only=True):
    job_id: int
    job_name: str | None
    status: JobStatus
    exit_code: int | None
    reason: str | None
    username: str
    resources: str
    submitted_at: float
    start_at: float | None
    end_at: float | None


class Problem(Struct, omit_defaults=True):
    """An error, as it crosses the wire."""

    code: str
    message: str
    hint: str | None = None

    @classmethod
    def of(cls, error: AnyskyError) -> "Problem":
        return cls(error.code, error.message, error.hint)


class RequestInfo(Record, kw_only=True):
    request_id: str
    name: str
    status: RequestStatus
    user_name: str
    cluster_name: str
    cluster_hash: str
    job_id: int | None
    created_at: float
    finished_at: float | None
    error: Problem | None


class EventInfo(Record, kw_only=True):
    """`kind` is `step` for something under way, `done`, `note` or `warning`."""

    sequence: int
    time: float
    kind: str
    message: str
    job_id: int | None
    name: str | None = None  # of its cluster, or `budget`


class RequestUpdate(Struct, omit_defaults=True):
    """One line of a followed request. The last has `request`; one with neither field is a heartbeat."""

    event: EventInfo | None = None
    request: RequestInfo | None = None


class ProviderCheck(Record, kw_only=True):
    name: str
    enabled: bool
    reason: str | None


class ServerInfo(Record, kw_only=True):
    url: str
    pid: int
    version: str
    api_version: int


class HostInfo(Record, kw_only=True):
    pool: str
    host: str
    ok: bool
    detail: str


class SshAccess(Struct):
    """What the client needs to write its SSH config: the server's host key, and each cluster's node count."""

    host_key: str
    clusters: dict[str, int]


class LogStart(Struct):
    cluster_hash: str
    job_id: int
    offset: int
