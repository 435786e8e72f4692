"""Gives a service the replicas that its load and its version call for."""

from anysky.agent.protocol.messages import with_aliases
from anysky.api.plans import Offer
from anysky.control.clusters.creation import demand_of, found_kept_cluster
from anysky.control.clusters.keepers import BUDGET_PAUSE_SECONDS
from anysky.control.money import budget
from anysky.control.services.fleet import Fleet
from anysky.control.world import World
from anysky.errors import BudgetExceededError
from anysky.gateway.contract import Report
from anysky.planner.replicas import autoscaling, hedging
from anysky.planner.replicas.turnover import Seen, turnover
from anysky.state.events import Event
from anysky.state.managed_rows import Blueprint
from anysky.state.services import Replica

_SLOW_DELETE_SECONDS = 300.0


class Scaling:
    def __init__(self, fleet: Fleet, world: World, caps: budget.Budget) -> None:
        self._fleet = fleet
        self._world = world
        self._caps = caps
        self._version = fleet.in_force
        self._spec = fleet.front(self._version.number).spec

    def adjust(self, report: Report | None) -> None:
        fleet, number = self._fleet, self._version.number
        for replica in fleet.having("starting", "ready"):
            if self._is_as_good_as_new(replica):
                fleet.change_replica(replica, None, version=number)
            elif replica.state == "starting":
                fleet.drain(replica, f"version {number} replaces it")
        self._resize(report)
        missing = {each.id for each in fleet.missing}
        counted = [each for each in fleet.having("starting", "ready") if each.id not in missing]
        old = [each.version for each in counted if each.version != number]
        start, drain = turnover(
            self._spec.replica_policy,
            fleet.service.size.target,
            [self._seen(each) for each in counted],
            at_once=fleet.service.mode == "blue_green",
            proven=old.count(min(old, default=0)),
        )
        if not start and not fleet.having("starting"):
            drain += sorted(missing)
        for replica in (fleet.replicas[each] for each in drain):
            is_current = replica.version == number
            fleet.drain(replica, "it is no longer needed" if is_current else f"version {number} replaces it")
        hindrance = self._hire(start) if start else None
        fleet.change(("warning", hindrance) if hindrance else None, hindrance=hindrance)

    def _is_as_good_as_new(self, replica: Replica) -> bool:
        is_unwanted_fallback = replica.market == "on_demand" and not self._spec.replica_policy.falls_back
        return (
            self._fleet.versions[replica.version].digest == self._version.digest and not is_unwanted_fallback
        )

    def _seen(self, replica: Replica) -> Seen:
        search, offer = self._fleet.clusters[replica.id].search, self._fleet.offer_of(replica)
        group = self._fleet.groups[replica.id]
        is_spot, market = bool(offer and offer.use_spot), replica.market
        if not self._spec.replica_policy.falls_back:
            market = "any"
        elif market == "any":  # from before the policy changed
            market = "spot" if is_spot else "on_demand"
        return Seen(
            replica.id,
            market,
            is_current=replica.version == self._version.number,
            is_ready=replica.state == "ready" and replica.silent_since is None,
            is_spot=is_spot,
            is_starved=bool(search and search.rounds) and not (group and group.creation == "accepted"),
        )

    def _offers(self) -> list[Offer]:
        return list(filter(None, map(self._fleet.offer_of, self._fleet.having("starting", "ready"))))

    def _resize(self, report: Report | None) -> None:
        fleet, policy = self._fleet, self._spec.replica_policy
        load = (
            autoscaling.Load(report.requests_per_second, report.in_flight, report.waiting) if report else None
        )
        capacities = [autoscaling.capacity(policy, each) for each in self._offers()]
        following = fleet.front(self._version.number).capacity
        size, due = autoscaling.resize(policy, fleet.service.size, load, capacities, following, fleet.tx.now)
        news = f"Scaling from {fleet.service.size.target} to {size.target} replicas"
        news += (
            f" ({load.requests_per_second:.3g} requests a second, {load.in_flight:.3g} in flight)"
            if load
            else ""
        )
        fleet.change(("step", news) if size.target != fleet.service.size.target else None, size=size)
        fleet.effects.due += filter(None, [due])

    def _hire(self, markets: list[hedging.Market]) -> str | None:
        """Returns what keeps it from that, if the user should know."""
        fleet, version = self._fleet, self._fleet.versions[self._version.number]
        if version.is_hopeless:
            return None
        if fleet.tx.now < version.not_before:
            fleet.effects.due.append(version.not_before)
            return None
        # A provider that cannot delete or list machines must not be asked for ever more of them.
        slow = fleet.tx.now - _SLOW_DELETE_SECONDS
        lingering = sum(each.ending is not None or each.since <= slow for each in fleet.having("leaving"))
        if lingering >= 2 * (len(markets) + len(fleet.having("starting", "ready"))):
            return "No replica is started until the machines of earlier ones are confirmed gone."
        blueprint = self._world.vault.unseal(version.sealed_blueprint, Blueprint)
        try:
            for market in markets:
                self._start(blueprint, market)
        except BudgetExceededError as error:
            fleet.effects.due.append(fleet.tx.now + BUDGET_PAUSE_SECONDS)
            return error.message
        return None

    def _start(self, blueprint: Blueprint, market: hedging.Market) -> None:
        fleet, tx, service = self._fleet, self._fleet.tx, self._fleet.service
        ranked = hedging.ranked(blueprint.offers[0], market, self._offers(), service.preemptions, tx.now)
        offers = budget.admitted(tx, self._caps, ranked, demand_of(blueprint))
        number = service.last_replica_id + 1
        cluster = found_kept_cluster(
            tx,
            self._world,
            f"{service.name}-{number}",
            blueprint,
            offers,
            keeper=service.id,
            variables=with_aliases({"SERVE_REPLICA_ID": str(number)}),
            port=self._spec.ports,
        )
        version = self._version.number
        replica = Replica(
            service_id=service.id,
            id=number,
            version=version,
            cluster_id=cluster.id,
            market=market,
            since=tx.now,
        )
        kind = {"any": "", "spot": ", on spot", "on_demand": ", on demand"}[market]
        event: Event = ("step", f"Starting replica {number} of version {version}{kind}")
        fleet.add(replica, cluster, event)
