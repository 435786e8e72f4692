"""The driver for the user's own engine. That is no place to fail over to, so it is used only when named."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from anysky.agent.containers.engine import (
    Blueprint,
    Engine,
    EngineError,
    EngineSilent,
    chosen_engine,
    current_context,
)
from anysky.agent.jobs import placement
from anysky.agent.protocol.messages import Ending
from anysky.api.plans import Offer
from anysky.nodes.containers import container_site
from anysky.nodes.transport import ChildTransport, Site
from anysky.planner.accelerators import canonical_name
from anysky.planner.markets import Capabilities, Card, Host, HostMarket, Market
from anysky.providers.containers import blueprints, registry_logins
from anysky.providers.contract import GroupSpec, Node, Offers, Placement, Provider, TaggedGroup
from anysky.providers.errors import (
    BadRequest,
    LostRace,
    NoCapacity,
    NotReached,
    NotReady,
    NotSetUp,
    ProviderError,
    UnknownOutcome,
)
from anysky.providers.own_machines.docker.listing import Container, Mark, containers, tagged_groups
from anysky.providers.own_machines.docker.threads import Pull, in_thread
from anysky.providers.own_machines.docker.volumes import EngineFolders
from anysky.providers.own_machines.local import Local
from anysky.providers.own_machines.shared_hosts import HostCard, unchecked_notes
from anysky.providers.volumes import Volumes
from anysky.spec.containers import image_or_default
from anysky.spec.ports import each_port
from anysky.spec.resources import Autostop, ResourceSpec

T = TypeVar("T")

_DEFAULT_SOCKET = "unix:///var/run/docker.sock"
_INFO_SECONDS = 10
_PULL_PATIENCE_SECONDS = 1.5
_MOST_PORTS = 100  # the engine runs a process for each


class Docker(Provider):
    name = "docker"
    runs_on_server = True
    capabilities = Capabilities(stop=True, ports=True, docker_images=True, only_when_named=True)
    honours_token = True
    listing_lag = 0
    boot_seconds = 60

    async def identify(self) -> str:
        """A group's placement names its engine, so a switch of context hides nothing."""
        variables = self.account.variables
        if shutil.which("docker", path=variables.get("PATH", os.defpath)) is None:
            raise NotSetUp("there is no `docker` on your PATH", "Install Docker.")
        return "own engines"

    async def check(self) -> None:
        await self.identify()
        await self._describe()

    async def offers(self, listed: Market | None) -> Offers:
        info = await self._describe()
        cards = await self._cards(info)
        free = _free(cards, await self._ask(None, containers) if cards else [])
        host = Host(
            name=info["Name"],
            region=None,
            cpus=info["NCPU"],
            memory_gb=round(info["MemTotal"] / 1024**3, 1),
            arch={"aarch64": "arm64"}.get(info["Architecture"], info["Architecture"]),
            cards=tuple(Card(model=c.model, memory_gb=c.memory_gb, free=free[c.index]) for c in cards),
            holds_many_nodes=True,
        )
        return Offers(HostMarket(self.name, self.capabilities, [host]))

    async def place(self, group: GroupSpec) -> Placement:
        if len(_ports(group)) > _MOST_PORTS:
            raise BadRequest(
                f"docker publishes at most {_MOST_PORTS} ports", "Use `anysky forward` for more."
            )
        info = await self._describe()
        wanted, count = next(iter((group.offer.accelerators or {}).items()), (None, 0))
        cards = await self._cards(info) if wanted else []
        fitting = [card for card in cards if canonical_name(card.model, card.memory_gb) == wanted]
        free = _free(fitting, await self._ask(None, containers) if wanted else [])
        claims: list[placement.Cards] = []
        for _ in range(group.count):
            if (taken := placement.take_cards(free, count)) is None:
                raise NoCapacity(f"there are cards for {len(claims)} of {group.count} nodes", scope="offer")
            free = placement.without(free, taken)
            claims.append(taken)
        return {
            "engine": chosen_engine(self.account.variables),
            "cards": claims,
            "shared_memory": info["MemTotal"] // 2,
            "options": blueprints.run_options(self.account.config),
            "ports": _ports(group),
        }

    async def create(self, group: GroupSpec) -> list[Node]:
        plans = [_blueprint(group, rank) for rank in range(group.count)]
        await self._await_image(group, plans[0])

        def make(engine: Engine) -> None:
            begun = {each.name for each in containers(engine, group.name) if each.has_run}
            try:
                if _has_own_network(group) and not _networks(engine, group):
                    engine.run("network", "create", f"--label={Mark.GROUP}={group.name}", _network(group))
                for plan in plans:
                    if plan["name"] not in begun:
                        engine.make(plan)
            except EngineSilent:
                raise
            except EngineError:
                _remove(engine, group)
                raise

        async with self._claiming(group):
            await self._ask(group, make, UnknownOutcome)
        return await self.nodes(group)

    async def nodes(self, group: GroupSpec) -> list[Node]:
        found = await self._ask(group, lambda engine: containers(engine, group.name))
        return [each.as_node() for each in found]

    async def delete(self, group: GroupSpec) -> bool:
        if pull := self._pulls.pop(group.name, None):
            pull.is_wanted = False
        await self._ask(group, lambda engine: _remove(engine, group), UnknownOutcome)
        return True

    async def stop(self, group: GroupSpec) -> None:
        await self._ask(group, lambda engine: engine.stop(*_names(group)), UnknownOutcome)

    async def start(self, group: GroupSpec) -> None:
        async with self._claiming(group):
            await self._ask(group, lambda engine: engine.run("start", *_names(group)), UnknownOutcome)

    async def start_head(self, group: GroupSpec) -> None:
        await self._ask(group, lambda engine: engine.run("start", _names(group)[0]), UnknownOutcome)

    async def open_ports(self, group: GroupSpec) -> None:
        if set(_ports(group)) - set(group.placement["ports"]):
            hint = f"Use `anysky forward {group.cluster_name} PORT`, or launch a new cluster."
            raise BadRequest("Docker cannot publish more ports of a container that exists", hint)

    async def find_tagged(self) -> tuple[list[TaggedGroup], list[str]]:
        if self._missing_socket():
            return [], []
        return tagged_groups(await self._ask(None, containers), chosen_engine(self.account.variables)), []

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return f"docker:{image_or_default(resources, offer.region)}"

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        return super().launch_notes(offer, resources, autostop) + unchecked_notes(self.name, resources)

    def why_cut_off(self, num_nodes: int) -> str | None:
        return "on docker, a task of several nodes has a network of its own" if num_nodes > 1 else None

    async def site(self, group: GroupSpec, node: Node) -> Site:
        return container_site(ChildTransport(self._environment(group)), ["docker"], node.id)

    def volumes(self) -> Volumes:
        async def engine_is_here() -> bool:
            return _is_here(await self._describe())

        return EngineFolders(Local(self.account, self.context), engine_is_here)

    def ending(self, group: GroupSpec) -> Ending:
        return {"kind": "exit", "grace_seconds": 0}

    def _environment(self, group: GroupSpec | None) -> dict[str, str]:
        given = self.account.variables
        engine: dict[str, str] = group.placement["engine"] if group else chosen_engine(given)
        return {name: given[name] for name in ("HOME", "PATH", "SSH_AUTH_SOCK") if name in given} | engine

    async def _ask(
        self, group: GroupSpec | None, call: Callable[[Engine], T], silence: type[ProviderError] = NotReached
    ) -> T:
        try:
            return await in_thread(lambda: call(Engine(self._environment(group))))
        except EngineSilent as error:
            raise silence(str(error), error.hint) from None
        except EngineError as error:
            raise blueprints.as_provider_error(error, "account") from None

    def _missing_socket(self) -> str | None:
        variables = self.account.variables
        address = variables.get("DOCKER_HOST") or _DEFAULT_SOCKET
        is_socket = current_context(variables) == "default" and address.startswith("unix://")
        return address if is_socket and not os.path.lexists(address.removeprefix("unix://")) else None

    async def _describe(self) -> dict[str, Any]:
        if address := self._missing_socket():
            raise NotSetUp(f"no engine runs at {address}", "Start Docker, or set DOCKER_HOST.")
        text = await self._ask(None, lambda e: e.run("info", "--format={{json .}}", seconds=_INFO_SECONDS))
        info: dict[str, Any] = json.loads(text)
        if info.get("ServerErrors"):
            raise NotReached(info["ServerErrors"][0].rstrip("."))
        if info["OSType"] != "linux":
            raise BadRequest("the engine does not run Linux containers", scope="account")
        return info

    async def _cards(self, info: dict[str, Any]) -> list[HostCard]:
        """An engine does not list its cards, so only those of this computer are known."""
        if not _is_here(info) or shutil.which("nvidia-smi", path=self.account.variables.get("PATH")) is None:
            return []
        here = Local(self.account, self.context)
        surveys, _ = await here.survey(await here.hosts_in(None), seconds=None)
        return surveys[0].hardware.cards if surveys else []

    @contextlib.asynccontextmanager
    async def _claiming(self, group: GroupSpec) -> AsyncIterator[None]:
        """A running container's label is its claim. Its cards were fixed when it was made."""
        if not any(group.placement["cards"]):
            yield
            return
        async with self.context.cache.setdefault("docker-claims", asyncio.Lock()):
            others = [each for each in await self._ask(group, containers) if each.mark.group != group.name]
            for index in {index for claim in group.placement["cards"] for index in claim}:
                holders = [each for each in others if each.is_running and index in each.mark.cards]
                claims = [*group.placement["cards"], *(each.mark.cards for each in holders)]
                if round(sum(claim.get(index, 0) for claim in claims), 6) > 1:
                    raise LostRace(f"its card {index} is taken by the cluster {holders[0].mark.cluster}")
            yield

    @property
    def _pulls(self) -> dict[str, Pull]:
        kept: dict[str, Pull] = self.context.cache.setdefault("docker-pulls", {})
        return kept

    async def _await_image(self, group: GroupSpec, plan: Blueprint) -> None:
        if group.name not in self._pulls:
            self._pulls[group.name] = Pull(
                Engine(self._environment(group)), plan, registry_logins.login_of(group)
            )
        pull = self._pulls[group.name]
        if not (await asyncio.wait([pull.outcome], timeout=_PULL_PATIENCE_SECONDS))[0]:
            raise NotReady(pull.news, retry_after=0.01)
        if warning := pull.take_warning():
            raise NotReady(warning, retry_after=0.01)
        self._pulls.pop(group.name, None)
        if error := pull.outcome.result():
            raise blueprints.as_provider_error(error, "account")


def _is_here(info: dict[str, Any]) -> bool:
    return info["Name"] in (socket.gethostname(), "docker-desktop")


def _blueprint(group: GroupSpec, rank: int) -> Blueprint:
    placed, name = group.placement, _names(group)[rank]
    cards, own = placed["cards"][rank], placed["options"]
    options = [
        *Mark.of(group, rank).labels(),
        f"--shm-size={placed['shared_memory']}",
        *blueprints.card_options(list(cards), own),
        *([f"--network={_network(group)}"] if _has_own_network(group) else []),
        *(f"--publish=127.0.0.1::{port}" for port in placed["ports"] if rank == 0),
    ]
    return blueprints.blueprint(group, rank, name, options, own)


def _names(group: GroupSpec) -> list[str]:
    return [blueprints.container_name(group.name, rank) for rank in range(group.count)]


def _network(group: GroupSpec) -> str:
    return f"anysky-{group.name}"


def _has_own_network(group: GroupSpec) -> bool:
    """An engine has addresses for only some thirty networks, so a single node does without."""
    return group.count > 1 and not blueprints.sets_option(group.placement["options"], "--net", "--network")


def _networks(engine: Engine, group: GroupSpec) -> list[str]:
    return engine.run("network", "ls", "--quiet", f"--filter=label={Mark.GROUP}={group.name}").split()


def _remove(engine: Engine, group: GroupSpec) -> None:
    engine.remove(*_names(group))
    if networks := _networks(engine, group):
        engine.remove_networks(*networks)


def _ports(group: GroupSpec) -> list[int]:
    return list(each_port(group.resources.ports))


def _free(cards: list[HostCard], found: list[Container]) -> placement.Cards:
    free = {card.index: 1.0 for card in cards}
    for each in found:
        if each.is_running:
            free = placement.without(free, each.mark.cards)
    return {index: max(0, share) for index, share in free.items()}
