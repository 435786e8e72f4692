"""Our containers as their engine lists them. Their labels alone tell whose they are."""

from datetime import datetime
from typing import Any, ClassVar, Self

import msgspec

from anysky.agent.containers.engine import Engine
from anysky.nodes.containers import CONTAINER_FOLDER
from anysky.nodes.holder import NO_FOLDER, RELEASED, TOLD_TO_END
from anysky.providers.containers.blueprints import as_seen_inside, container_name
from anysky.providers.contract import GroupSpec, Node, NodeState, TaggedGroup
from anysky.providers.errors import BadRequest

_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("running", "paused"), "running"),
    **dict.fromkeys(("created", "exited"), "stopped"),
    **dict.fromkeys(("removing", "dead"), "stopping"),
    "restarting": "pending",
}


class Mark(msgspec.Struct):
    GROUP: ClassVar[str] = "anysky.group"
    DETAILS: ClassVar[str] = "anysky.node"

    group: str
    rank: int
    cluster: str
    owner: str
    accelerators: dict[str, int | float] | None
    cards: dict[str, float]  # by the host's index
    cards_inside: dict[str, float]

    @classmethod
    def of(cls, group: GroupSpec, rank: int) -> Self:
        cards = group.placement["cards"][rank]
        inside = as_seen_inside(cards, group.placement["options"])
        return cls(group.name, rank, group.cluster_name, group.owner, group.offer.accelerators, cards, inside)

    def labels(self) -> list[str]:
        details = msgspec.json.encode(self).decode()
        return [f"--label={self.GROUP}={self.group}", f"--label={self.DETAILS}={details}"]


class Container:
    def __init__(self, described: dict[str, Any]) -> None:
        self.name: str = described["Name"].lstrip("/")
        self.mark = msgspec.json.decode(described["Config"]["Labels"][Mark.DETAILS], type=Mark)
        self.created_at = _seconds(described["Created"])
        self.ports = [int(port.partition("/")[0]) for port in described["HostConfig"]["PortBindings"] or {}]
        self._state = described["State"]
        self._network = described["NetworkSettings"]
        self._has_hosts_network = described["HostConfig"]["NetworkMode"] == "host"
        self.is_running: bool = self._state["Running"]
        self.has_run: bool = self._state["Status"] != "created"

    def as_node(self) -> Node:
        addresses = [each["IPAddress"] for each in self._network["Networks"].values()]
        address = next(filter(None, addresses), "127.0.0.1")
        code = self._state["ExitCode"] if self._state["Status"] == "exited" else None
        endpoints = {
            int(port.partition("/")[0]): f"{bound[0]['HostIp']}:{bound[0]['HostPort']}"
            for port, bound in (self._network["Ports"] or {}).items()
            if bound
        }
        unwritable = BadRequest(f"the image's user cannot write to {CONTAINER_FOLDER}", scope="everywhere")
        return Node(
            id=self.name,
            rank=self.mark.rank,
            state=_STATES.get(self._state["Status"], "unknown"),
            address=address,
            internal_address=address,
            cards=self.mark.cards_inside,
            reason=self._reason(code),
            since=None if code is None else _seconds(self._state["FinishedAt"]),
            powered_itself_off=code == RELEASED,
            failure=unwritable if code == NO_FOLDER else None,
            endpoints=None if self._has_hosts_network else endpoints,
        )

    def _reason(self, code: int | None) -> str | None:
        if code in (None, RELEASED, TOLD_TO_END):
            return None
        return "it ran out of memory" if self._state["OOMKilled"] else f"its container exited with {code}"


def containers(engine: Engine, group: str | None = None) -> list[Container]:
    label = f"{Mark.GROUP}={group}" if group else Mark.GROUP
    ids = engine.run("ps", "--all", "--quiet", f"--filter=label={label}").split()
    found = map(Container, engine.inspect("container", *ids) if ids else [])
    # An image that was committed from a node passes its labels on, to containers that are not ours.
    ours = [each for each in found if each.name == container_name(each.mark.group, each.mark.rank)]
    return sorted(ours, key=lambda each: each.mark.rank)


def tagged_groups(found: list[Container], engine: dict[str, str]) -> list[TaggedGroup]:
    groups: dict[str, list[Container]] = {}
    for each in found:
        groups.setdefault(each.mark.group, []).append(each)
    return [_tagged(members, engine) for members in groups.values()]


def _tagged(members: list[Container], engine: dict[str, str]) -> TaggedGroup:
    first = members[0]
    return TaggedGroup(
        name=first.mark.group,
        cluster_name=first.mark.cluster,
        owner=first.mark.owner,
        made_by="anysky",
        region=None,
        zone=None,
        instance_type=None,
        use_spot=False,
        disk_size=0,
        launched_at=first.created_at,
        nodes=[each.as_node() for each in members],
        placement={"engine": engine, "cards": [each.mark.cards for each in members], "ports": first.ports},
        accelerators=first.mark.accelerators,
    )


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
