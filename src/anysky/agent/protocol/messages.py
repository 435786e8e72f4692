"""What the server and the agents say to each other, as JSON."""

from __future__ import annotations

from typing import Any, TypedDict

# Raised when an agent of one version could misread a peer of another.
PROTOCOL_VERSION = 1


class Member(TypedDict):
    """One node of the cluster. `cards` maps a device index to the share of it that the cluster holds."""

    name: str
    address: str
    port: int
    cards: dict[str, float]


class AutostopSettings(TypedDict):
    idle_seconds: float
    down: bool
    wait_for: str


class Deadline(TypedDict):
    """When the cluster's money runs out."""

    at: float
    down: bool
    cause: str


class HookSettings(TypedDict):
    run: str
    events: list[str]
    timeout: float
    envs: dict[str, str]


class Ending(TypedDict):
    """How a node ends its own billing, as its provider describes it.

    `exit` ends the node's holder, or gives a shared host's claims back; `poweroff` halts the machine; `call`
    is in `release_call`. Where that destroys the disk, the node first waits up to `grace_seconds` for the
    server to take its verdicts and logs.
    """

    kind: str
    grace_seconds: float


class NoticeToken(TypedDict):
    """Asked for with PUT, and again once it is refused."""

    url: str
    headers: dict[str, str]
    sent_as: str  # the header that carries it


class NoticePoll(TypedDict):
    url: str
    headers: dict[str, str]
    token: NoticeToken | None
    pattern: str  # an answer with status 200 in which this is found is a notice
    every_seconds: float


class NoticeSource(TypedDict):
    """How a node learns that it is about to be taken back, as its provider describes it."""

    poll: NoticePoll | None  # None: its holder gets SIGTERM
    cause: str
    seconds: float  # from the notice to the node's end


class ToolSettings(TypedDict):
    mirror: str | None
    pins: dict[str, dict[str, Any]]  # the config's `tools.pins`
    offline: bool


class Settings(TypedDict):
    """All that a node is told about its cluster. The server sends it whole, whenever any of it changes."""

    generation: int  # counts the cluster's starts; a release applies to one generation only
    rank: int
    members: list[Member]
    shared_host: bool
    listen_address: str
    tls_pem: str  # the cluster's key and certificate; empty on a cluster of one node
    environment: dict[str, str] | None  # None: take the login environment of the node's user
    variables: dict[str, str]  # set in hooks and shells
    autostop: AutostopSettings | None
    deadline: Deadline | None
    hooks: list[HookSettings]
    ending: Ending
    notice: NoticeSource | None
    home_files: dict[str, str]  # by path below the home
    awaited_job: int  # while this job is still on its way, the cluster is not idle
    lost_nodes: dict[str, str]  # by name: why each is lost, as the provider has confirmed
    host_names: dict[str, str]  # the addresses of a job group's nodes
    orphan_seconds: float
    tools: ToolSettings
    flush_seconds: float  # how long a job's end, or the node's, waits for writes to reach their buckets


class JobOrder(TypedDict):
    id: int
    setup: str | None
    run: str | None
    num_nodes: int
    accelerators: float | None  # per node; None for all that a node has
    envs: dict[str, str]  # with the secrets
    environment: dict[str, str] | None  # in place of the cluster's, for this job
    strict: bool
    max_duration: float | None
    lost_node_timeout: float
    port: int | None  # of the service that it is a replica of
    secret_files: dict[str, str]  # by path


class JobReport(TypedDict):
    id: int
    status: str
    reason: str | None
    exit_code: int | None
    started_at: float | None
    ended_at: float | None
    interruption: str | None  # `preempted` or `lost`, if it ends through no doing of its own
    may_linger: bool  # it has ended, but a silent node may still be running its rank
    port: int | None  # the one that this replica was given


class RankOrder(TypedDict):
    script: str
    envs: dict[str, str]
    environment: dict[str, str] | None
    strict: bool
    time_limit: float | None
    drains: bool  # it is finishing requests, so a notice of preemption reaches it last
    secret_files: dict[str, str]


class Verdict(TypedDict):
    """How a rank ended: `exited`, `stopped`, `warned`, `timed_out`, `unstartable` or `lost`."""

    outcome: str
    exit_code: int | None
    detail: str | None


class Grant(TypedDict):
    backend: dict[str, str]  # the options of an rclone remote; of type `local`, a plain folder
    root: str
    files: list[str]  # all that is below `root`, for a remote that cannot list


class BucketOrder(TypedDict):
    target: str
    url: str
    mode: str
    is_one_file: bool
    read_only: bool
    cache: dict[str, Any]
    grant: Grant


class Unsaved(TypedDict):
    """Files written to a mount that did not reach its bucket in time."""

    url: str
    count: int
    names: list[str]  # the first few
    cause: str  # rclone's last error in brackets, or nothing


class ReleaseReport(TypedDict):
    generation: int
    down: bool
    cause: str
    flush_seconds: float | None  # in place of the cluster's
    done: bool
    at: float  # when it began, and later when it was done


class Report(TypedDict):
    """What changed on the head. The first report of a link has every job not yet acknowledged."""

    jobs: list[JobReport]
    highest_job: int
    release: ReleaseReport | None
    notices: list[Notice | None]  # by rank


class HookResult(TypedDict):
    node: str
    verdict: Verdict
    output: str


class Notice(TypedDict):
    """A node is about to be taken back."""

    address: str
    cause: str
    grace: float  # the seconds that scripts had left when this was sent
    hooks: list[HookResult] | None  # once they have run
    done: bool  # its scripts have ended and its mounts are flushed


class Parting(TypedDict):
    """What came of releasing a node, and on the head of releasing all."""

    hooks: list[HookResult]
    unsaved: list[Unsaved]


def result_names(job_id: int) -> tuple[str, str]:
    """Of a job's log and of its JobReport, in the folder of a bucket where the head leaves them."""
    return f"{job_id}.log", f"{job_id}.json"


def describe_unsaved(unsaved: list[Unsaved]) -> str:
    def describe(each: Unsaved) -> str:
        more = each["count"] - len(each["names"])
        names = ", ".join(each["names"]) + (f" and {more} more" if more else "")
        return f"these files did not reach {each['url']} in time: {names}{each['cause']}"

    return "; ".join(map(describe, unsaved))


def with_aliases(variables: dict[str, str]) -> dict[str, str]:
    """Each variable under SkyPilot's prefix and under ours."""
    return {prefix + name: value for name, value in variables.items() for prefix in ("SKYPILOT_", "ANYSKY_")}
