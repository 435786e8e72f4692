"""Keeps a link open to each running node of a cluster."""

import asyncio
import logging
from collections.abc import Callable

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.agent.protocol.messages import PROTOCOL_VERSION, Settings
from anysky.control.coordination.workqueue import backoff
from anysky.control.machines import Machines, as_node
from anysky.control.volumes.fitting import mount_disks
from anysky.nodes.depot import Depot
from anysky.nodes.transport import Unreachable
from anysky.providers.containers.on_machine import Container, Unfit, needs_container, start_container
from anysky.providers.errors import ProviderError
from anysky.state.leases import Lease, LeaseLost
from anysky.state.rows import StoredNode

log = logging.getLogger(__name__)

_STEADY_SECONDS = 2
_LONGEST_FLAP_PAUSE_SECONDS = 5


class NodeLink:
    """With neither `link` nor `failure`, the first try since the start or since a break is under way."""

    def __init__(self, machines: Machines, node: StoredNode, lease: Lease, wake: Callable[[], None]) -> None:
        self.machines = machines
        self.node = node
        self.failure: Unreachable | None = None
        self.failures = 0
        self.is_shared = True
        self.container: Container | None = None
        self.progress: str | None = None  # what its machine is doing to become a node
        self.progressed_at = 0.0
        self.settings_sent: Settings | None = None
        self._link: Link | None = None
        self._lease = lease
        self._wake = wake
        self._hurry = asyncio.Event()
        self._task = asyncio.create_task(self._keep())

    @property
    def link(self) -> Link | None:
        return self._link if self._link is not None and self._link.failure is None else None

    def try_again_now(self) -> None:
        """Forgets the last failure, so that whoever waits gets a fresh answer."""
        if self.failure is not None and not self._task.done():
            self.failure = None
            self._hurry.set()

    def close(self) -> None:
        self._task.cancel()
        if self._link is not None:
            self._link.close()

    async def _keep(self) -> None:
        loop, flaps = asyncio.get_running_loop(), 0
        while True:
            try:
                self._link = await self._open()
            except LeaseLost:
                return self._wake()
            except Unfit as error:
                if not self.machines.cluster.up_generation:  # the machines are about to be given up
                    self.failure = error
                    return self._wake()
                await self._rest_after(error)
                continue
            except (Unreachable, ProviderError, LinkBroken, Refusal) as error:
                await self._rest_after(error if isinstance(error, Unreachable) else Unreachable(str(error)))
                continue
            except Exception as error:
                log.exception("cannot link to %s", self.node.id)
                await self._rest_after(Unreachable(repr(error)))
                continue
            self.failure, self.failures, self.settings_sent, self.progress = None, 0, None, None
            self._wake()
            opened_at = loop.time()
            await self._link.wait_closed()
            log.info("the link to %s broke: %s", self.node.id, self._link.failure)
            self._wake()
            flaps = flaps + 1 if loop.time() - opened_at < _STEADY_SECONDS else 0
            if flaps:  # as for as long as what it brings cannot be stored
                await asyncio.sleep(backoff(flaps, first=0.2, longest=_LONGEST_FLAP_PAUSE_SECONDS))

    async def _rest_after(self, failure: Unreachable) -> None:
        self.failure = failure
        self.failures += 1
        self._hurry.clear()
        self._wake()
        is_booting = self.machines.cluster.up_generation < self.machines.cluster.generation
        try:
            async with asyncio.timeout(backoff(self.failures, longest=2 if is_booting else 15)):
                await self._hurry.wait()
        except TimeoutError:
            return

    def _hear_progress(self, progress: str, is_at_work: bool) -> None:
        before, self.progress = (self.progress, self.failure), progress
        # Not for a container that runs, or an agent that cannot start in it would be waited for without end.
        if is_at_work:
            self.progressed_at, self.failure = self.machines.world.now(), None
        if (self.progress, self.failure) != before:
            self._wake()

    def _depot(self) -> Depot:
        return self.machines.unverified_provider().depot

    async def _open(self) -> Link:
        machines = self.machines
        provider, spec, node = machines.unverified_provider(), machines.spec, as_node(self.node)
        site = await provider.site(spec, node)
        await mount_disks(machines, self._lease, site.transport)
        if needs_container(spec, site):
            self.container = await start_container(provider, spec, node, site, self._hear_progress)
            site = self.container.site
        self.is_shared = site.is_shared
        link = await machines.world.open_link(site, self.node.id, self._depot)
        try:
            greeting = await link.call("hello", version=PROTOCOL_VERSION)
            if greeting["epoch"] > self._lease.epoch:
                await self._lease.rise_above(greeting["epoch"])
        except BaseException:
            link.close()
            raise
        return link


class Links:
    def __init__(self, lease: Lease, wake: Callable[[], None]) -> None:
        self._lease = lease
        self._wake = wake
        self.by_rank: dict[int, NodeLink] = {}

    def keep_to(self, machines: Machines) -> None:
        """To the nodes that may be running, and no others."""
        wanted = {node.rank: node for node in machines.group.nodes if node.state != "gone" and node.address}
        for rank, kept in list(self.by_rank.items()):
            node = wanted.get(rank)
            if node is None or (node.id, node.address) != (kept.node.id, kept.node.address):
                self.by_rank.pop(rank).close()
        for rank, node in wanted.items():
            if rank not in self.by_rank:
                self.by_rank[rank] = NodeLink(machines, node, self._lease, self._wake)
            self.by_rank[rank].machines = machines

    def link(self, rank: int) -> Link | None:
        return self.by_rank[rank].link if rank in self.by_rank else None

    @property
    def failing(self) -> list[NodeLink]:
        return [each for each in self.by_rank.values() if each.link is None and each.failure is not None]

    @property
    def refusal(self) -> ProviderError | None:
        """Why a machine that answers cannot become a node."""
        return next((each.failure.error for each in self.failing if isinstance(each.failure, Unfit)), None)

    @property
    def progress(self) -> str | None:
        return next((each.progress for _, each in sorted(self.by_rank.items()) if each.progress), None)

    @property
    def progressed_at(self) -> float:
        return max((each.progressed_at for each in self.by_rank.values()), default=0)

    @property
    def all_up(self) -> bool:
        return all(each.link for each in self.by_rank.values())

    @property
    def undecided(self) -> bool:
        return any(each.link is None and each.failure is None for each in self.by_rank.values())

    def close(self) -> None:
        for each in self.by_rank.values():
            each.close()
        self.by_rank.clear()
