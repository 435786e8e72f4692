"""A stored group as its provider sees it, and what a listing of its machines proves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from anysky.api.plans import Offer
from anysky.control.world import World
from anysky.nodes.keys import ClusterKeys
from anysky.providers.contract import Account, GroupSpec, Node, NodeState, Provider
from anysky.providers.errors import CredentialsError, ProviderError
from anysky.spec.config import ABOUT_THE_SERVER, Config
from anysky.spec.fittings import Fittings
from anysky.state.leases import Lease
from anysky.state.rows import Cluster, Group, StoredNode

_FRESH_LEASE_SECONDS = 5.0


class SealedPlacement(Struct):
    variables: dict[str, str]  # the credentials that it was made with
    placement: dict[str, Any]


def node_name(rank: int) -> str:
    return f"worker{rank}" if rank else "head"


def latest_account(world: World, cluster: Cluster) -> Account:
    return Account(world.vault.unseal(cluster.sealed_variables, dict[str, str]), Config(cluster.config))


def storable_config(account: Account) -> dict[str, object]:
    return account.config.without(*ABOUT_THE_SERVER, "jobs.webhook").data


def can_stop(world: World, offer: Offer) -> bool:
    return offer.is_stoppable and world.providers.driver(offer.cloud).capabilities.can_stop(offer.use_spot)


async def provider_of_account(
    world: World, name: str, identity: str, latest: Account, earlier: Sequence[dict[str, str]], holding: str
) -> Provider:
    """With the latest credentials that lead to that account."""
    known = [latest.variables, *earlier]
    failure: ProviderError | None = None
    for variables in (each for index, each in enumerate(known) if each not in known[:index]):
        provider = world.providers.open(name, Account(variables, latest.config))
        try:
            found = await provider.identify()
        except CredentialsError as error:
            failure = failure or error
            continue
        if found == identity:
            return provider
        failure = failure or CredentialsError(
            f"the {holding} is in account {identity}, but the credentials are for {found}",
            "Switch to that account, and run the command again.",
        )
    assert failure is not None
    raise failure


@dataclass(frozen=True)
class Machines:
    world: World
    cluster: Cluster
    group: Group

    @property
    def driver(self) -> type[Provider]:
        return self.world.providers.driver(self.group.provider)

    @property
    def can_stop(self) -> bool:
        return can_stop(self.world, self.group.offer)

    @property
    def last_sighting(self) -> "Sighting":
        return Sighting(self.group.nodes, [], is_conclusive=True)

    @property
    def spec(self) -> GroupSpec:
        cluster, group, vault = self.cluster, self.group, self.world.vault
        return GroupSpec(
            name=group.name,
            cluster_name=cluster.name,
            owner=cluster.owner,
            count=cluster.num_nodes,
            offer=group.offer,
            resources=cluster.resources[group.offer.alternative],
            autostop=cluster.autostop,
            keys=vault.unseal(cluster.sealed_keys, ClusterKeys),
            placement=vault.unseal(group.sealed_placement, SealedPlacement).placement,
            fittings=replace(vault.unseal(cluster.sealed_fittings, Fittings), volumes=cluster.fitted_volumes),
            known_ids=tuple(node.id for node in group.machines),
            power_off_may_delete=group.power_off != "stops",
        )

    def unverified_provider(self) -> Provider:
        """For what needs no account at the provider, such as reaching a node."""
        return self.world.providers.open(self.group.provider, latest_account(self.world, self.cluster))

    async def provider(self) -> Provider:
        """Only ever for the account that holds the machines: in another, they would look deleted."""
        latest = latest_account(self.world, self.cluster)
        first = self.world.vault.unseal(self.group.sealed_placement, SealedPlacement).variables
        name, identity = self.group.provider, self.group.identity
        return await provider_of_account(self.world, name, identity, latest, [first], "cluster")

    async def provider_under(self, lease: Lease) -> Provider:
        """For a call that does harm when out of date. Providers know no epochs, so the check is made here."""
        provider = await self.provider()
        while True:
            confirmed_at = await lease.run(lambda tx: tx.now)
            if self.world.now() - confirmed_at < _FRESH_LEASE_SECONDS:  # or this process was frozen meanwhile
                return provider

    async def look(self) -> "Sighting":
        asked_at = self.world.now()
        return self.interpret(await (await self.provider()).nodes(self.spec), asked_at)

    def interpret(self, listed: Sequence[Node], asked_at: float) -> "Sighting":
        age = self.world.stopwatch.surely_since(self.group.powered_at) - (self.world.now() - asked_at)
        is_conclusive = max(age, 0) >= self.driver.listing_lag
        stored = {node.rank: node for node in self.group.nodes}
        # Not the machines that had a rank before, or that are to have it next.
        holders = [
            node for node in listed if node.rank not in stored or node.token == stored[node.rank].token
        ]
        for node in sorted(holders, key=lambda node: node.state != "gone"):
            stored[node.rank] = self.updated(stored.get(node.rank), node)
        for rank in stored.keys() - {node.rank for node in holders}:
            if stored[rank].state != "gone":
                stored[rank] = replace(stored[rank], state="gone" if is_conclusive else "unknown")
        return Sighting([stored[rank] for rank in sorted(stored)], list(listed), is_conclusive)

    def updated(self, before: StoredNode | None, node: Node) -> StoredNode:
        news: dict[str, Any] = {
            "since": node.since,
            "reason": node.reason,
            "is_preempted": node.is_preempted or bool(before and before.notice),
            "is_queued": node.is_queued,
        }
        if before is not None and (node.state != "running" or before.state == "gone"):
            return before if before.state == "gone" else replace(before, state=node.state, **news)
        count = sum((self.group.offer.accelerators or {}).values())
        all_cards = {str(index): min(1.0, count - index) for index in range(-int(-count // 1))}
        return StoredNode(
            id=node.id,
            rank=node.rank,
            state=node.state,
            address=node.address,
            internal_address=node.internal_address,
            cards=all_cards if node.cards is None else node.cards,
            port=before.port if before else 0,
            endpoints=node.endpoints,
            notice=before.notice if before else None,
            token=node.token,
            **news,
        )


@dataclass(frozen=True)
class Sighting:
    nodes: list[StoredNode]  # every node ever seen, as it is now
    listed: list[Node]
    is_conclusive: bool  # the listing can no longer lag behind the last create or start

    def ranks(self, *states: NodeState) -> list[int]:
        return [node.rank for node in self.nodes if node.state in states]

    def all_are(self, *states: NodeState) -> bool:
        return len(self.ranks(*states)) == len(self.nodes)

    @property
    def failure(self) -> ProviderError | None:
        return next((node.failure for node in self.listed if node.failure), None)

    def reason(self, *states: NodeState) -> str | None:
        return next((node.reason for node in self.listed if node.reason and node.state in states), None)


def as_node(stored: StoredNode) -> Node:
    return Node(
        id=stored.id,
        rank=stored.rank,
        state=cast(NodeState, stored.state),
        address=stored.address,
        internal_address=stored.internal_address,
        cards=stored.cards,
    )
