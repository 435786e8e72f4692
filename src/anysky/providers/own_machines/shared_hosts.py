"""Nodes on machines that anysky did not create. The host itself keeps the claims, under its own lock."""

import asyncio
import contextlib
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from anysky.agent.jobs import placement
from anysky.agent.protocol.messages import Ending
from anysky.api.plans import Offer
from anysky.nodes.bootstrap import ask_agent
from anysky.nodes.transport import Site, Unreachable
from anysky.planner.accelerators import canonical_name
from anysky.planner.fit import size_shortfall
from anysky.planner.markets import Card, Host
from anysky.providers.contract import GroupSpec, Node, Placement, Provider, TaggedGroup
from anysky.providers.errors import BadRequest, LostRace, NoCapacity, NotReached, UnknownOutcome
from anysky.providers.fuse import FuseTrouble
from anysky.spec.containers import container_image
from anysky.spec.resources import Autostop, ResourceSpec

# A host that takes longer than this to describe itself is left out of a plan.
SURVEY_SECONDS = 4


class HostCard(msgspec.Struct):
    index: str
    uuid: str
    model: str
    memory_gb: float


class Hardware(msgspec.Struct):
    cpus: int
    memory_gb: float
    arch: str
    address: str
    cards: list[HostCard]
    trouble: str | None
    has_docker: bool


class Tags(msgspec.Struct):
    group: str
    rank: int
    cluster: str
    owner: str
    accelerators: dict[str, int | float] | None
    launched_at: float
    image: str | None


class HostedNode(msgspec.Struct):
    name: str
    running: bool
    claims: dict[str, float]
    cards: dict[str, float]
    address: str
    models: list[str]
    count: float
    tags: Tags


class HostState(msgspec.Struct):
    """What a host answers to any request."""

    nodes: list[HostedNode]
    hardware: Hardware | None
    refusal: str | None
    leftovers: dict[str, str]


class Survey(msgspec.Struct):
    """A host that answered. `key` is what `site_of` needs to reach it again."""

    name: str
    key: dict[str, Any]
    hardware: Hardware
    nodes: list[HostedNode]

    def free_cards(self, models: Iterable[str] | None = None) -> placement.Cards:
        free = {card.uuid: 1.0 for card in self.hardware.cards if models is None or card.model in models}
        for node in self.nodes:
            if node.running:
                free = placement.without(free, node.claims)
        return free

    def as_host(self, region: str | None, holds_many_nodes: bool) -> Host:
        hardware, free = self.hardware, self.free_cards()
        cards = [
            Card(model=c.model, memory_gb=c.memory_gb, free=max(0, free[c.uuid])) for c in hardware.cards
        ]
        return Host(
            name=self.name,
            region=region,
            cpus=hardware.cpus,
            memory_gb=hardware.memory_gb,
            arch=hardware.arch,
            cards=tuple(cards),
            holds_many_nodes=holds_many_nodes,
        )


class SharedHosts(Provider):
    honours_token = True
    creates_machines = False
    listing_lag = 0
    boot_seconds = 30
    holds_many_nodes = False

    @abstractmethod
    async def regions(self) -> list[str | None]: ...

    @abstractmethod
    async def hosts_in(self, region: str | None) -> dict[str, dict[str, Any]]:
        """Each host's key, by its name."""

    @abstractmethod
    async def site_of(self, key: dict[str, Any]) -> Site: ...

    def ending(self, group: GroupSpec) -> Ending:
        return {"kind": "exit", "grace_seconds": 0}

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        return super().launch_notes(offer, resources, autostop) + unchecked_notes(self.name, resources)

    async def site(self, group: GroupSpec, node: Node) -> Site:
        return await self.site_of(group.placement["nodes"][node.rank]["key"])

    async def survey(
        self, hosts: dict[str, dict[str, Any]], seconds: float | None = SURVEY_SECONDS
    ) -> tuple[list[Survey], dict[str, str]]:
        """The hosts that answered, and why each of the others did not."""

        async def ask(name: str, key: dict[str, Any]) -> Survey | str:
            try:
                async with asyncio.timeout(seconds):
                    state = await self._ask(key, "inspect", [], hardware=True)
            except TimeoutError:
                return f"it did not answer within {seconds:g} s"
            except Unreachable as error:
                return str(error)
            assert state.hardware is not None
            return Survey(name, key, state.hardware, state.nodes)

        answers = dict(zip(hosts, await asyncio.gather(*map(ask, hosts, hosts.values())), strict=True))
        silent = {name: answer for name, answer in answers.items() if isinstance(answer, str)}
        return [answer for answer in answers.values() if isinstance(answer, Survey)], silent

    async def fuse_trouble(self, offer: Offer) -> FuseTrouble | None:
        async def ask(key: dict[str, Any]) -> str | None:
            with contextlib.suppress(TimeoutError, Unreachable):  # then it is left out of the plan anyway
                async with asyncio.timeout(SURVEY_SECONDS):
                    cause: str | None = await ask_agent(await self.site_of(key), "fuse", request=None)
                    return cause
            return None

        hosts = await self.hosts_in(offer.region)
        causes = dict(zip(hosts, await asyncio.gather(*map(ask, hosts.values())), strict=True))
        host = next((name for name, cause in causes.items() if cause), None)
        return FuseTrouble(f"on {host} {causes[host]}", all(causes.values())) if host else None

    async def place(self, group: GroupSpec) -> Placement:
        hosts, pinned = await self.hosts_in(group.offer.region), group.resources.host
        surveys, silent = await self.survey({name: hosts[name] for name in hosts if pinned in (None, name)})
        wanted, count = next(iter((group.offer.accelerators or {}).items()), (None, 0))
        needs_docker = container_image(group.resources, group.offer.region) is not None
        lacking = [each.name for each in surveys if needs_docker and not each.hardware.has_docker]
        chosen: list[dict[str, Any]] = []
        for survey in sorted(surveys, key=lambda each: _preference(each, count)):
            if survey.name in lacking or size_shortfall(
                group.resources, survey.hardware.cpus, survey.hardware.memory_gb
            ):
                continue
            cards = survey.hardware.cards
            models = sorted(
                {card.model for card in cards if canonical_name(card.model, card.memory_gb) == wanted}
            )
            free = survey.free_cards(models)
            for _ in range(group.count if self.holds_many_nodes else 1):
                if (taken := placement.take_cards(free, count)) is not None:
                    free = placement.without(free, taken)
                    chosen.append(_placed(survey, models, count))
        if len(chosen) >= group.count:
            return {"nodes": chosen[: group.count]}
        if silent:
            raise NotReached("; ".join(f"{name}: {cause}" for name, cause in silent.items()), scope="offer")
        if lacking:
            hint = "Install it there: anysky installs nothing on machines that it did not create."
            raise BadRequest(f"the image needs Docker, which {', '.join(lacking)} lacks", hint, scope="offer")
        raise NoCapacity(f"there is room for {len(chosen)} of {group.count} nodes", scope="offer")

    async def create(self, group: GroupSpec) -> list[Node]:
        return _nodes(group, await self._change(group, "claim"))

    async def start(self, group: GroupSpec) -> None:
        await self._change(group, "claim", only_existing=True)

    async def stop(self, group: GroupSpec) -> None:
        await self._change(group, "stop")

    async def delete(self, group: GroupSpec) -> bool:
        await self._change(group, "delete")
        return True

    async def nodes(self, group: GroupSpec) -> list[Node]:
        return _nodes(group, await self._on_each_host(group, "inspect"))

    async def find_tagged(self) -> tuple[list[TaggedGroup], list[str]]:
        groups: dict[str, tuple[str | None, dict[int, tuple[Survey, HostedNode]]]] = {}
        notes = []
        for region in await self.regions():
            surveys, silent = await self.survey(await self.hosts_in(region), seconds=None)
            notes += [f"Cannot look on {host}: {cause}." for host, cause in silent.items()]
            for survey in surveys:
                # Hosts that share a home folder each list the nodes of all.
                for node in (each for each in survey.nodes if each.address == survey.hardware.address):
                    groups.setdefault(node.tags.group, (region, {}))[1].setdefault(
                        node.tags.rank, (survey, node)
                    )
        return [_tagged(region, ranks) for region, ranks in groups.values()], notes

    async def _change(self, group: GroupSpec, verb: str, **details: object) -> dict[str, HostState | str]:
        answers = await self._on_each_host(group, verb, **details)
        for host, answer in answers.items():
            if isinstance(answer, str):
                raise UnknownOutcome(f"{host}: {answer}")
        for host, answer in answers.items():
            if isinstance(answer, HostState) and answer.refusal:
                raise (LostRace if verb == "claim" else UnknownOutcome)(f"{host}: {answer.refusal}")
        return answers

    async def _on_each_host(
        self, group: GroupSpec, verb: str, **details: object
    ) -> dict[str, HostState | str]:
        async def ask(host: str) -> HostState | str:
            mine = {rank: node for rank, node in enumerate(group.placement["nodes"]) if node["host"] == host}
            nodes = [_order(group, rank, node) | details for rank, node in mine.items()]
            try:
                return await self._ask(mine[min(mine)]["key"], verb, [] if verb == "inspect" else nodes)
            except Unreachable as error:
                return str(error)

        hosts = list(dict.fromkeys(node["host"] for node in group.placement["nodes"]))
        return dict(zip(hosts, await asyncio.gather(*map(ask, hosts)), strict=True))

    async def _ask(
        self, key: dict[str, Any], verb: str, nodes: Sequence[object], hardware: bool = False
    ) -> HostState:
        request = {"verb": verb, "nodes": nodes, "hardware": hardware}
        reply = await ask_agent(await self.site_of(key), "host", ".", request=request, depot=self.depot)
        return msgspec.convert(reply, HostState)


def unchecked_notes(provider: str, resources: ResourceSpec) -> list[str]:
    fixed = ("disk_size", "disk_tier", "network_tier", "local_disk", "ephemeral_storage")
    given = [f"`{name}`" for name in fixed if getattr(resources, name) != getattr(ResourceSpec(), name)]
    return [f"Hosts on {provider} are not checked for {', '.join(given)}."] if given else []


def _node_name(group: GroupSpec, rank: int) -> str:
    return f"{group.name}-{rank}"


def _order(group: GroupSpec, rank: int, placed: dict[str, Any]) -> dict[str, object]:
    offer, image = group.offer, container_image(group.resources, group.offer.region)
    tags = Tags(group.name, rank, group.cluster_name, group.owner, offer.accelerators, time.time(), image)
    sizes = {"models": placed["models"], "count": placed["count"]}
    return {"name": _node_name(group, rank), "tags": msgspec.to_builtins(tags), **sizes}


def _tagged(region: str | None, ranks: dict[int, tuple[Survey, HostedNode]]) -> TaggedGroup:
    first = ranks[min(ranks)]
    # A rank that is gone is looked for on some host of the group, where it will not be found.
    placed = [ranks.get(rank, first) for rank in range(max(ranks) + 1)]
    tags = first[1].tags
    return TaggedGroup(
        name=tags.group,
        cluster_name=tags.cluster,
        owner=tags.owner,
        made_by="anysky",
        region=region,
        zone=None,
        instance_type=None,
        use_spot=False,
        disk_size=0,
        launched_at=tags.launched_at,
        nodes=[_node(hosted) for _, (_, hosted) in sorted(ranks.items())],
        placement={"nodes": [_placed(survey, node.models, node.count) for survey, node in placed]},
        accelerators=tags.accelerators,
        container_image=tags.image,
    )


def _placed(survey: Survey, models: list[str], count: float) -> dict[str, Any]:
    return {"host": survey.name, "key": survey.key, "models": models, "count": count}


def _node(hosted: HostedNode) -> Node:
    return Node(
        id=hosted.name,
        rank=hosted.tags.rank,
        state="running" if hosted.running else "stopped",
        address=hosted.address,
        internal_address=hosted.address,
        cards=hosted.cards,
    )


def _preference(survey: Survey, cards_wanted: float) -> tuple[float, int]:
    """Cards are packed, to keep hosts free. Nodes that need none are spread, on cardless hosts first."""
    load = sum(node.running for node in survey.nodes)
    return (sum(survey.free_cards().values()) if cards_wanted else bool(survey.hardware.cards), load)


def _nodes(group: GroupSpec, answers: dict[str, HostState | str]) -> list[Node]:
    nodes = []
    for rank, placed in enumerate(group.placement["nodes"]):
        name, answer = _node_name(group, rank), answers[placed["host"]]
        if isinstance(answer, str):
            nodes.append(Node(id=name, rank=rank, state="unknown", reason=answer))
            continue
        if path := answer.leftovers.get(name):
            left = f"{path} on {placed['host']} holds a mount or another user's files: remove it yourself"
            nodes.append(Node(id=name, rank=rank, state="gone", leftover=left))
        nodes += (_node(hosted) for hosted in answer.nodes if hosted.name == name)
    return nodes
