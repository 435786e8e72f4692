"""Finds tagged machines that have no record here, and takes them on: to use them, or to delete them."""

import asyncio
from dataclasses import dataclass

from msgspec.structs import replace

from anysky.api.calls import AdoptWish
from anysky.api.money import Orphan, Orphans
from anysky.api.plans import Offer
from anysky.api.records import RequestInfo
from anysky.api.statuses import ClusterStatus
from anysky.control import outcomes
from anysky.control.machines import Machines, SealedPlacement, storable_config
from anysky.control.operations.intake import Intake
from anysky.control.planning.marketplace import Marketplace
from anysky.errors import AnyskyError, ClusterDoesNotExist, InvalidInputError, NotSupportedError
from anysky.planner.markets import NOT_OFFERED, Machine, Market, PricedMarket
from anysky.providers.contract import Account, Provider, TaggedGroup
from anysky.spec.fittings import Fittings
from anysky.spec.resources import ResourceSpec
from anysky.state import clusters
from anysky.state.database import Transaction
from anysky.state.rows import UNKNOWN_JOB_ID, Cluster, Ending, Group, GroupState, StoredNode


@dataclass(frozen=True)
class _Found:
    provider: Provider
    identity: str
    tagged: TaggedGroup
    offer: Offer  # for all of the ranks that it was launched with, as far as they can be told
    is_priced: bool

    @property
    def size(self) -> int:
        return _size(self.tagged)

    @property
    def is_stopped(self) -> bool:
        return all(node.state == "stopped" for node in self.tagged.nodes)


class OrphanOperations:
    def __init__(self, intake: Intake, marketplace: Marketplace) -> None:
        self._intake = intake
        self._world = intake.world
        self._marketplace = marketplace

    async def search(self, account: Account) -> Orphans:
        found, unsearched = await self._find(account)
        return Orphans(orphans=[_view(each) for each in found], unsearched=unsearched)

    async def adopt(self, name: str, wish: AdoptWish) -> RequestInfo:
        return await self._intake.once(
            "down" if wish.down else "adopt", wish, lambda: self._adopt(name, wish)
        )

    async def _adopt(self, name: str, wish: AdoptWish) -> RequestInfo:
        account = self._intake.account(wish.caller)
        found = _the_one(name, *await self._find(account), wish)
        machines = self._records(found, account, wish)
        if not wish.down:
            await found.provider.readmit(machines.spec)

        def store(tx: Transaction) -> tuple[Cluster, list[int]]:
            if clusters.are_on_record(tx, [found.tagged.name]):
                raise InvalidInputError(f"{name} has just been adopted.")
            cluster = machines.cluster
            if clusters.find(tx, cluster.name):
                cluster = replace(cluster, name=found.tagged.name, live_name=found.tagged.name)
            clusters.add(
                tx, cluster, ("done", f"Found {found.tagged.name} on {found.offer.infra}, as {cluster.name}")
            )
            clusters.add_group(tx, machines.group, ("note", f"{wish.caller.user} adopted it"))
            if wish.down:
                ending = Ending(f"{wish.caller.user} took the orphan down", nodes_told=True)
                cluster = outcomes.want(tx, cluster, "down", ending)
            return cluster, []

        return await self._intake.accept("down" if wish.down else "adopt", found.tagged.name, wish, store)

    async def _find(self, account: Account) -> tuple[list[_Found], list[str]]:
        providers, unsearched = await self._marketplace.searchable(account)

        async def search(provider: Provider) -> list[_Found]:
            try:
                identity, (tagged, notes) = await provider.identify(), await provider.find_tagged()
            except AnyskyError as error:
                unsearched.append(f"Cannot look on {provider.name}: {error.message}.")
                return []
            unsearched.extend(notes)
            # The records are read after the listing, so that a launch under way never looks orphaned.
            known = await self._world.database.run(
                lambda tx: clusters.are_on_record(tx, [t.name for t in tagged])
            )
            strays = [each for each in tagged if each.name not in known]
            market = await self._marketplace.market_of(provider) if strays else None
            return [_Found(provider, identity, each, *_offer(provider, each, market)) for each in strays]

        return [each for found in await asyncio.gather(*map(search, providers)) for each in found], unsearched

    def _records(self, found: _Found, account: Account, wish: AdoptWish) -> Machines:
        world, tagged, now = self._world, found.tagged, self._world.now()
        # A running head keeps its jobs only if its generation does not rise, and a stopped one forgets
        # its last release only if it does.
        generation = int(now / 60) if found.is_stopped else 1
        cluster = Cluster(
            id=world.token(32),
            name=tagged.cluster_name,
            live_name=tagged.cluster_name,
            owner=tagged.owner or wish.caller.user,
            workspace=wish.caller.workspace,
            status=ClusterStatus.STOPPED if found.is_stopped else ClusterStatus.INIT,
            reason="adopted",
            wanted="stopped" if found.is_stopped else "up",
            ending=Ending("adopted", nodes_told=True) if found.is_stopped else None,
            num_nodes=found.size // found.offer.hosts,
            resources=(_resources(tagged),),
            config=storable_config(account),
            search=None,
            generation=generation,
            up_generation=generation,
            applied_version=1 if found.is_stopped else 0,
            last_job_id=UNKNOWN_JOB_ID,
            sealed_hooks=world.vault.seal([]),
            sealed_fittings=world.vault.seal(Fittings()),
            sealed_keys=world.vault.seal(world.new_keys()),
            sealed_variables=world.vault.seal(account.variables),
            last_use="anysky adopt",
            launched_at=tagged.launched_at,
        )
        state: GroupState = "stopped" if found.is_stopped else "running"
        group = Group(
            name=tagged.name,
            cluster_id=cluster.id,
            state=state,
            provider=found.provider.name,
            identity=found.identity,
            offer=found.offer,
            sealed_placement=world.vault.seal(SealedPlacement(account.variables, tagged.placement)),
            generation=generation,
            creation="accepted",
            created_at=now,
            powered_at=tagged.launched_at,
            changed_at=now,
        )
        machines = Machines(world, cluster, group)
        seen = {node.rank: node for node in machines.interpret(tagged.nodes, now).nodes}
        nodes = [
            seen.get(rank) or StoredNode(id=f"{tagged.name}-{rank}", rank=rank, state="gone")
            for rank in range(found.size)
        ]
        # Whoever launched it may have set a power-off to delete it.
        is_settable = found.provider.chooses_power_off(machines.spec)
        return Machines(
            world, cluster, replace(group, nodes=nodes, power_off="unknown" if is_settable else "stops")
        )


def _the_one(name: str, found: list[_Found], unsearched: list[str], wish: AdoptWish) -> _Found:
    matching = [each for each in found if each.tagged.name == name]
    is_by_group = bool(matching)
    matching = matching or [each for each in found if each.tagged.cluster_name == name]
    if not matching:
        raise ClusterDoesNotExist(f"There is no orphan named {name}.", "\n".join(unsearched) or None)
    ours = [each for each in matching if each.tagged.made_by == "anysky"]
    if not ours:
        raise NotSupportedError(
            f"SkyPilot launched {name}, so anysky only lists it.", "Use SkyPilot, or the cloud's console."
        )
    own = [each for each in ours if is_by_group or each.tagged.owner == wish.caller.user]
    if len(own) != 1:
        problem = f"Several orphans are named {name}" if own else f"The orphan {name} is another user's"
        raise InvalidInputError(
            f"{problem}.", f"Name its group: {', '.join(each.tagged.name for each in ours)}."
        )
    if not wish.down and any(node.state not in ("running", "stopped") for node in own[0].tagged.nodes):
        raise InvalidInputError(f"The machines of {name} are starting or stopping.", "Try again in a moment.")
    return own[0]


def _size(tagged: TaggedGroup) -> int:
    return max(node.rank for node in tagged.nodes) + 1


def _resources(tagged: TaggedGroup) -> ResourceSpec:
    return ResourceSpec(
        instance_type=tagged.instance_type,
        use_spot=tagged.use_spot,
        disk_size=tagged.disk_size,
        docker_image=tagged.container_image,
    )


def _offer(provider: Provider, tagged: TaggedGroup, market: Market | None) -> tuple[Offer, bool]:
    """At today's list price. False if there is none."""
    offer = Offer(
        cloud=provider.name,
        region=tagged.region,
        zone=tagged.zone,
        instance_type=tagged.instance_type,
        accelerators=tagged.accelerators,
        use_spot=tagged.use_spot,
        hourly_cost=0,
    )
    count = _size(tagged) // provider.shaped(offer, _resources(tagged), 1).hosts
    offer = provider.shaped(offer, _resources(tagged), count)
    offer = replace(offer, disk_hourly_cost=provider.disk_hourly_cost(offer, _resources(tagged)) * count)
    if not isinstance(market, PricedMarket):
        return offer, tagged.instance_type is None
    listed = [
        (market.places[place].zone != tagged.zone, price, machine)
        for machine in market.machines
        if machine.instance_type == tagged.instance_type and _has_its_cards(machine, tagged)
        for place, on_demand, spot in machine.prices()
        if market.places[place].region == tagged.region
        and (price := spot if tagged.use_spot else on_demand) < NOT_OFFERED
    ]
    if not listed:
        return offer, False
    _, price, machine = min(listed, key=lambda each: each[:2])
    cards = {machine.accelerator: machine.count} if machine.accelerator else None
    sizes = {"cpus": machine.cpus, "memory_gb": machine.memory_gb, "accelerators": cards}
    return replace(offer, hourly_cost=round(price * count, 6), **sizes), True


def _has_its_cards(machine: Machine, tagged: TaggedGroup) -> bool:
    """One instance type may be listed with several sets of them."""
    if tagged.accelerators:
        return tagged.accelerators == {machine.accelerator: machine.count}
    return not machine.attached


def _view(found: _Found) -> Orphan:
    tagged, offer = found.tagged, found.offer
    running = sum(node.state != "stopped" for node in tagged.nodes)
    return Orphan(
        name=tagged.cluster_name,
        group=tagged.name,
        made_by=tagged.made_by,
        user_name=tagged.owner,
        status=ClusterStatus.STOPPED if found.is_stopped else ClusterStatus.UP,
        cloud=offer.cloud,
        region=offer.region,
        zone=offer.zone,
        instance_type=offer.instance_type,
        use_spot=offer.use_spot,
        nodes=len(tagged.nodes),
        node_ids=[node.id for node in tagged.nodes],
        hourly_cost=round(offer.hourly_cost * running / found.size, 6)
        if found.is_priced or not running
        else None,
        disk_hourly_cost=round(offer.disk_hourly_cost * len(tagged.nodes) / found.size, 6),
        launched_at=int(tagged.launched_at),
    )
