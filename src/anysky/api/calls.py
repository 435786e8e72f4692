"""What a client sends."""

from typing import Any, Literal

from msgspec import Struct

from anysky.api.accelerators import AcceleratorQuery
from anysky.api.buckets import BucketMount
from anysky.api.plans import Plan
from anysky.api.records import ClusterInfo
from anysky.api.team import DEFAULT_WORKSPACE
from anysky.spec.resources import Autostop
from anysky.spec.task import Objective, TaskSpec


class Caller(Struct, frozen=True):
    """Sent with each call, so that the server never depends on the environment that it was started in.

    Of a remote caller only `config` is read. The rest comes from the token and the workspace.
    """

    user: str = ""
    variables: dict[str, str] = {}  # the caller's search path and credential variables
    config: dict[str, Any] = {}  # the caller's config layers, merged
    workspace: str = DEFAULT_WORKSPACE  # set by the server


class Call(Struct, kw_only=True, omit_defaults=True):
    caller: Caller = Caller()


class Wish(Call, kw_only=True):
    """A call that changes something. The client picks the id, so that sending it again is harmless."""

    request_id: str


class Upload(Struct, frozen=True):
    target: str  # the path on the node
    tree: str  # the snapshot's id
    is_one_file: bool = False
    shelf: str = ""  # set by the server: whose snapshot it is


class AcceleratorsCall(Call, kw_only=True):
    query: AcceleratorQuery


class PreviewCall(Call, kw_only=True):
    task: TaskSpec
    autostop: Autostop | None = None
    all_clouds: bool = False
    retry_until_up: bool = False
    clone_disk_from: str | None = None
    minimize: Objective = "cost"


class Preview(Struct):
    """What a launch would do: reuse `cluster`, or make one by `plan`."""

    cluster: ClusterInfo | None
    plan: Plan | None
    notes: list[str]
    can_stop: bool  # wherever it ends up


class BucketsCall(Call, kw_only=True):
    task: TaskSpec
    cluster: str | None = None


class FillCall(Call, kw_only=True):
    mount: BucketMount
    upload: Upload


class ExecWish(Wish, kw_only=True):
    task: TaskSpec
    uploads: list[Upload] = []
    buckets: list[BucketMount] = []


class LaunchWish(ExecWish, kw_only=True):
    autostop: Autostop | None = None
    ceiling: float | None = None  # the highest hourly cost that the user was shown; none dearer is tried
    retry_until_up: bool = False
    no_setup: bool = False
    fast: bool = False
    clone_disk_from: str | None = None
    minimize: Objective = "cost"


class StartWish(Wish, kw_only=True):
    autostop: Autostop | None = None
    retry_until_up: bool = False
    force: bool = False


class StopWish(Wish, kw_only=True):
    flush_seconds: float | None = None  # how long to wait for writes to buckets, in place of the config's


class DownWish(StopWish, kw_only=True):
    purge: bool = False


class AdoptWish(Wish, kw_only=True):
    down: bool = False


class AutostopWish(Wish, kw_only=True):
    autostop: Autostop


class CancelWish(Wish, kw_only=True):
    job_ids: list[int] = []  # none, and not `all`: the latest job that has not ended
    all: bool = False


class StatusCall(Call, kw_only=True):
    names: list[str] = []  # may hold wildcards
    refresh: bool = False
    all_users: bool = False  # those that are named are always shown


DashboardPage = Literal["", "clusters", "jobs", "services"]


class DashboardCall(Call, kw_only=True):
    page: DashboardPage = ""


class DumpCall(Call, kw_only=True):
    request_ids: list[str] = []
    cluster_names: list[str] = []
    job_ids: list[int] = []
    recent_minutes: float | None = None


class CheckCall(Call, kw_only=True):
    names: list[str] = []


class PoolsCall(Call, kw_only=True):
    pool: str | None = None
    file: str | None = None


class MissingContent(Struct):
    """What the server lacks of a snapshot: its manifest, or else the files with these digests."""

    manifest: bool
    digests: list[str]


class Terminal(Struct):
    term: str
    rows: int
    columns: int


class SessionOrder(Struct, omit_defaults=True):
    """The first message of a session: a command, one end of a copy, or with neither a shell."""

    command: str | None = None
    archive: tuple[Literal["pack", "unpack"], str] | None = None
    terminal: Terminal | None = None
