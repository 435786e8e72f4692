"""What a driver must do. A cloud's declaration names it, or an entry point in `anysky.providers`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, runtime_checkable

from anysky.agent.protocol.messages import Ending, NoticeSource
from anysky.api.caller_variables import SHARES_SERVER, tenant_of
from anysky.api.plans import Offer
from anysky.api.records import HostInfo
from anysky.nodes.depot import Depot
from anysky.nodes.keys import ClusterKeys
from anysky.nodes.ssh import SshConnections
from anysky.nodes.ssh_dial import Notebook
from anysky.nodes.transport import Site
from anysky.planner.markets import Capabilities, Market
from anysky.planner.script_needs import Provisions
from anysky.providers.errors import BadRequest, ProviderError
from anysky.spec.config import Config
from anysky.spec.fittings import Fittings
from anysky.spec.resources import Autostop, ResourceSpec

# `pending` and `stopping` still bill. `unknown` is never taken for `gone`.
NodeState = Literal["pending", "running", "stopping", "stopped", "gone", "unknown"]
Placement = dict[str, Any]


@dataclass(frozen=True)
class Account:
    """All that a driver may know of its user. It never reads the process's environment."""

    variables: dict[str, str] = field(repr=False)
    config: Config

    @property
    def is_offline(self) -> bool:
        return self.variables.get("ANYSKY_OFFLINE", "").lower() not in ("", "0", "false", "no")

    @property
    def tenant(self) -> str | None:
        """The workspace whose credentials these are. None for the server's own user."""
        return tenant_of(self.variables)

    @property
    def shares_server(self) -> bool:
        """Whether it may use what the server's machine is and has."""
        return self.tenant is None or SHARES_SERVER in self.variables


@dataclass(frozen=True)
class Context:
    """What drivers share. A driver is built anew for each use, so what should last goes in `cache`."""

    home: Path
    notebook: Notebook
    ssh: SshConnections
    cache: dict[Hashable, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class GroupSpec:
    """The machines of one cluster. `name` is never reused: it is their tag and the idempotency token."""

    name: str
    cluster_name: str
    owner: str
    count: int
    offer: Offer
    resources: ResourceSpec
    autostop: Autostop | None
    keys: ClusterKeys = field(repr=False)
    placement: Placement = field(repr=False)  # empty until `place` has chosen it
    fittings: Fittings = field(default_factory=Fittings)
    known_ids: tuple[str, ...] = ()  # of the nodes seen so far
    power_off_may_delete: bool = False  # by `set_power_off`


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str
    rank: int
    state: NodeState
    address: str | None = None  # for the server and the user
    internal_address: str | None = None  # for the other nodes
    cards: dict[str, float] | None = None  # by device index; None for all that the offer has
    reason: str | None = None  # why it is queued, unknown, stopped or gone
    is_queued: bool = False  # pending in a scheduler's queue, which may take any time
    leftover: str | None = None  # what a deleted node left that costs nothing, for the user to remove
    since: float | None = None  # when it stopped or went, if the provider says
    powered_itself_off: bool = False  # stopped or gone by its own doing
    is_preempted: bool = False  # its provider took it back: an eviction, a time limit, a spot reclaim
    failure: ProviderError | None = None  # it will never come up, and this decides where to try next
    endpoints: dict[int, str] | None = None  # by the task's port; None where they are open at `address`
    token: str | None = None  # if `create_replacement` made it


@dataclass(frozen=True, kw_only=True)
class TaggedGroup:
    """Machines found by their tags alone. With `placement`, a GroupSpec made from this reaches them."""

    name: str
    cluster_name: str
    owner: str | None
    made_by: Literal["anysky", "skypilot"]
    region: str | None
    zone: str | None
    instance_type: str | None
    use_spot: bool
    disk_size: int  # GB for each node
    launched_at: float
    nodes: list[Node]
    placement: Placement
    accelerators: dict[str, int | float] | None = None  # where no instance type tells them
    container_image: str | None = None  # if its nodes are containers on these machines


@dataclass(frozen=True)
class Offers:
    market: Market
    notes: list[str] = field(default_factory=list)
    read_at: float | None = None  # if the provider's own API gave prices
    live_part: str | None = None  # which of them, if the rest are the catalog's


class Provider(ABC):
    """Every call is bounded in time and safe to repeat, and raises only the errors in `errors`."""

    name: ClassVar[str]
    capabilities: ClassVar[Capabilities]
    # Whether creating a group a second time makes no more machines.
    honours_token: ClassVar[bool] = False
    # How long a listing may lag behind a change. Within it, a machine's absence proves nothing.
    listing_lag: ClassVar[float] = 300
    # How long a new machine may take to accept its agent.
    boot_seconds: ClassVar[float] = 600
    # False where tasks run in the user's account on machines that others own or share.
    creates_machines: ClassVar[bool] = True
    # True where a task would get the server's own machine, which no remote user may.
    runs_on_server: ClassVar[bool] = False
    # Whether it has `changes`.
    tells_of_changes: ClassVar[bool] = False
    # Whether it has `create_replacement` and `delete_node`.
    replaces_nodes: ClassVar[bool] = False

    def __init__(self, account: Account, context: Context) -> None:
        self.account = account
        self.context = context

    @property
    def depot(self) -> Depot:
        """Where this account's nodes get tools, and a Python for the agent, that they cannot download."""
        return Depot.of(self.context.home, self.account.config, self.account.variables)

    @abstractmethod
    async def identify(self) -> str:
        """The account that the credentials belong to. Asked before each use, so cache it by credential."""

    async def check(self) -> None:
        """Raises unless the account can launch. For `anysky check`, so it may take its time."""
        await self.identify()

    async def offers(self, listed: Market | None) -> Offers:
        """`listed` is the catalog's market under this provider's name."""
        if listed is None:
            raise BadRequest("there are no prices for it")
        return Offers(listed.with_capabilities(self.capabilities))

    def shaped(self, offer: Offer, resources: ResourceSpec, count: int) -> Offer:
        """With its `hosts` and `is_stoppable`, if they are unusual. Each host is listed as a Node."""
        return offer

    @abstractmethod
    async def place(self, group: GroupSpec) -> Placement:
        """Decides all that `create` needs, as JSON, and creates nothing. It is stored, encrypted, first."""

    @abstractmethod
    async def create(self, group: GroupSpec) -> list[Node]:
        """All of the nodes or none. Whatever a failed call leaves behind, `delete` removes."""

    @abstractmethod
    async def nodes(self, group: GroupSpec) -> list[Node]:
        """The group's machines. A listing that fails or looks odd must raise, never come back empty."""

    def changes(self, group: GroupSpec) -> AsyncIterator[None]:
        """Yields once it is listening, and then whenever `nodes` may answer differently. Not time-bounded."""
        raise BadRequest(f"{self.name} does not tell of changes")

    @abstractmethod
    async def delete(self, group: GroupSpec) -> bool:
        """Removes all that was made for the group. False: some of it remains, so call again."""

    async def create_replacement(self, group: GroupSpec, rank: int, token: str) -> Node:
        """One more machine like the others, and only one for each token. `nodes` and `delete` cover it."""
        raise BadRequest(f"{self.name} cannot replace a node")

    async def delete_node(self, group: GroupSpec, node_id: str) -> None:
        """Only `nodes` tells when it is gone."""
        raise BadRequest(f"{self.name} cannot delete one node of a group")

    async def stop(self, group: GroupSpec) -> None:
        raise BadRequest(f"{self.name} cannot stop machines")

    async def start(self, group: GroupSpec) -> None:
        raise BadRequest(f"{self.name} cannot start machines")

    async def start_head(self, group: GroupSpec) -> None:
        """For fetching logs from a group that powered itself off. Starting the others would be a waste."""
        await self.start(group)

    async def open_ports(self, group: GroupSpec) -> None:
        """Opens `group.resources.ports`, which have grown since `create`."""
        return

    async def admit(self, group: GroupSpec, addresses: list[str]) -> None:
        """Lets these internal addresses of the same region, and no earlier ones, reach all of its ports."""
        return

    def why_cut_off(self, num_nodes: int) -> str | None:
        """Why other clusters in the same region could not reach one of this size, even if admitted."""
        return None

    def clone_disk(self, source: GroupSpec) -> str:
        """An `image_id` that has `create` copy this stopped head's disk. `delete` removes the copy."""
        raise BadRequest(f"{self.name} cannot clone disks")

    async def find_tagged(self) -> tuple[list[TaggedGroup], list[str]]:
        """All that is not gone and carries our tags or SkyPilot's, and notes on where it could not look."""
        return [], []

    async def readmit(self, group: GroupSpec) -> None:
        """Makes an adopted group accept `group.keys`, since the keys that it was made with are lost."""
        return

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str | None:
        """What a node starts from if the task names nothing, as `image_id` would spell it. For the plan."""
        return None

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        """For one node. It is billed while the node is stopped, too."""
        return 0

    def provisions(self, resources: ResourceSpec) -> Provisions:
        """What its nodes give a script. The plan warns of what a script needs beyond that."""
        is_ours = self.creates_machines or resources.docker_image is not None
        return Provisions(root="given" if is_ours else "hosts")

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        """What the user should know before agreeing, such as each credential that will leave this machine."""
        return [f"`resources.labels` has no effect on {self.name}."] if resources.labels else []

    @abstractmethod
    async def site(self, group: GroupSpec, node: Node) -> Site:
        """How to reach a running node."""

    @abstractmethod
    def ending(self, group: GroupSpec) -> Ending:
        """How a node ends its own billing."""

    def why_server_is_needed(self, autostop: Autostop | None) -> str | None:
        """Why its nodes could not end their own billing, as the start of a sentence. For the plan."""
        return None

    def notice(self, group: GroupSpec, node: Node) -> NoticeSource | None:
        """How a node learns that it is about to be taken back. None if it never is, or is not told."""
        return None

    @property
    def grace_seconds(self) -> float:
        """For an `ending` that destroys the disk."""
        return float(self.account.config.get("provision.autodown_grace"))

    def chooses_power_off(self, group: GroupSpec) -> bool:
        """Whether `set_power_off` works for the group. If so, a power-off stops its nodes at first."""
        return False

    async def set_power_off(self, group: GroupSpec, deletes: bool) -> None:
        """Sets whether a node that powers itself off is deleted or stopped."""
        raise BadRequest(f"{self.name} cannot change what a power-off does")

    def gives_identity(self, cluster_name: str) -> bool:
        """Whether its nodes have an identity of their own in this cloud, with which to reach its buckets."""
        return False

    def home_files(self, group: GroupSpec) -> dict[str, str]:
        """Files for each node's home, by path: credentials that the user asked to have there."""
        return {}

    def task_environment(self) -> dict[str, str] | None:
        """The environment that tasks start from. None: the login environment of the node's user."""
        return None

    def listen_address(self) -> str:
        """Where a worker's agent listens for its head."""
        return "0.0.0.0"


@runtime_checkable
class HasPools(Protocol):
    """A provider whose machines the user lists, and switches on and off as pools."""

    async def pools_up(self, pool: str | None, file: str | None) -> list[HostInfo]: ...

    async def pools_down(self, pool: str | None, in_use: dict[str, list[str]]) -> list[HostInfo]:
        """`in_use` names the clusters in each pool."""
