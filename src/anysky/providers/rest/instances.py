"""A simple cloud's machines, the names that lead back to their groups, and our notes on each."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from anysky.nodes.ssh_dial import Notebook
from anysky.providers.contract import GroupSpec, Node, NodeState
from anysky.providers.errors import ProviderError
from anysky.spec.containers import machine_image

_NAME = re.compile(r"anysky-(?P<group>[a-z0-9-]+-[0-9a-f]{10})-(?P<rank>\d{1,4})")


@dataclass(frozen=True, kw_only=True)
class Instance:
    id: str  # it also names a folder
    name: str  # what `create_instance` was given, from whichever field or tag carries it
    state: NodeState  # `unknown` for a status that the driver does not know
    address: str | None = None
    internal_address: str | None = None
    ssh_host: str | None = None  # if not `address`
    ssh_port: int = 22
    ssh_user: str | None = None  # if the cloud chooses it
    reason: str | None = None
    is_queued: bool = False
    is_preempted: bool = False
    powered_itself_off: bool = False
    failure: ProviderError | None = None
    endpoints: dict[int, str] | None = None
    # For reporting a machine that has no record.
    region: str | None = None
    zone: str | None = None
    instance_type: str | None = None
    use_spot: bool = False
    disk_size: int = 0
    created_at: float | None = None
    raw: Any = field(default=None, repr=False)  # for the driver's own use

    @property
    def seat(self) -> tuple[str, int] | None:
        """Its group's name and its rank, if it is ours."""
        found = _NAME.fullmatch(self.name)
        return (found["group"], int(found["rank"])) if found else None

    def as_node(self, rank: int) -> Node:
        return Node(
            id=self.id,
            rank=rank,
            state="pending" if self.state == "running" and not self.address else self.state,
            address=self.address,
            internal_address=self.internal_address or self.address,
            reason=self.reason,
            is_queued=self.is_queued,
            is_preempted=self.is_preempted,
            powered_itself_off=self.powered_itself_off,
            failure=self.failure,
            endpoints=self.endpoints,
        )


@dataclass(frozen=True, kw_only=True)
class Extra:
    """What a group needs beside its machines, such as a registered key. Name it `shared_name(group)`."""

    find: Callable[[], Awaitable[list[str]]]  # the ids of all that have that name
    create: Callable[[], Awaitable[str]]
    delete: Callable[[str], Awaitable[object]]  # raises NotReady while it is still in use
    is_needed: bool = True  # else it is only looked for, to be deleted


def shared_name(group: GroupSpec) -> str:
    return f"anysky-{group.name}"


def instance_name(group: GroupSpec, rank: int) -> str:
    """Lower-case letters, digits and hyphens, with a letter first."""
    return f"{shared_name(group)}-{rank}"


def own_image(group: GroupSpec) -> str | None:
    """The cloud's image that the task names. A `skypilot:` tag stands for the default one."""
    named = machine_image(group.resources, group.offer.region)
    return None if named is None or named.startswith("skypilot:") else named


def epoch_seconds(text: str | None) -> float | None:
    """From ISO 8601, in UTC unless it says. None if it is odd, which is no reason to fail a listing."""
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class Entry(msgspec.Struct, frozen=True):
    """Written before a machine is asked for, so that it is never asked for twice."""

    sent_at: float
    account: str
    id: str | None = None  # None while no answer has come
    was_seen: bool = False  # so that its absence means something
    login: tuple[str, int, str | None] | None = None  # host, port and user


class Ledger:
    def __init__(self, notebook: Notebook, group_name: str) -> None:
        self._notebook = notebook
        self._topic = f"launches/{group_name}"

    async def read(self) -> dict[int, Entry]:
        stored = await self._notebook.read(self._topic)
        return {int(rank): msgspec.json.decode(text, type=Entry) for rank, text in stored.items()}

    async def put(self, rank: int, entry: Entry | None) -> None:
        await self._notebook.put(
            self._topic, str(rank), msgspec.json.encode(entry).decode() if entry else None
        )
