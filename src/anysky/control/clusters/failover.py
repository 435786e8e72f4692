"""A cluster's walk through its offers, until one of them has been stored as an intent."""

from msgspec.structs import replace

from anysky.api.phrases import counted
from anysky.api.plans import Offer, dollars
from anysky.api.statuses import ClusterStatus
from anysky.control import outcomes
from anysky.control.coordination.workqueue import AT_ONCE
from anysky.control.machines import SealedPlacement, can_stop, latest_account
from anysky.control.volumes import fitting
from anysky.control.world import World
from anysky.errors import ResourcesUnavailableError
from anysky.nodes.keys import ClusterKeys
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import (
    BadRequest,
    NoCapacity,
    ProviderError,
    QuotaExceeded,
    RateLimited,
    TryDifferently,
)
from anysky.spec.fittings import Fittings
from anysky.spec.names import tag_safe
from anysky.state import clusters, shortages
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.leases import Lease
from anysky.state.rows import Attempt, Cluster, Group, Search

RETRY_SECONDS = 30.0
_MAX_RACES = 20
_BROKEN_ROUNDS = 3
# No more is rented while the machines of this many failed tries may still be billing.
_MOST_LEFTOVERS = 2
_LEFTOVER_SECONDS = 600.0


async def choose_place(
    world: World, lease: Lease, cluster: Cluster, earlier: list[Group]
) -> tuple[float, str | None]:
    """Seconds until the next step, and the name of the group that this step stored, if it did."""
    search = cluster.search
    assert search is not None
    leftovers = [group for group in earlier if group.state == "deleting" and group.creation == "accepted"]
    if len(leftovers) >= _MOST_LEFTOVERS:
        return await lease.run(lambda tx: _await_leftovers(tx, cluster, search, leftovers)), None
    if 0 < search.resume_at - world.now() < 2 * RETRY_SECONDS:  # or the clock was set back
        return search.resume_at - world.now(), None
    if search.position >= len(search.offers):
        await lease.run(lambda tx: _end_round(tx, cluster, search))
        return AT_ONCE, None
    offer, account, identity = search.offers[search.position], latest_account(world, cluster), ""
    spec = GroupSpec(
        name=f"{tag_safe(cluster.name)}-{world.token(10)}",
        cluster_name=cluster.name,
        owner=cluster.owner,
        count=cluster.num_nodes,
        offer=offer,
        resources=cluster.resources[offer.alternative],
        autostop=cluster.autostop,
        keys=world.vault.unseal(cluster.sealed_keys, ClusterKeys),
        placement={},
        fittings=world.vault.unseal(cluster.sealed_fittings, Fittings),
    )
    try:
        if cluster.autostop and not cluster.autostop.down and not can_stop(world, offer):
            raise BadRequest("it cannot be stopped, as the autostop asks", scope="offer")
        provider = world.providers.open(offer.cloud, account)
        identity = await provider.identify()
        if await lease.run(lambda tx: _skip_shortage(tx, cluster, search, identity)):
            return AT_ONCE, None
        fitted = await fitting.fit(world, lease, cluster, provider, spec)
        placement = await provider.place(fitted.group)
    except RateLimited as error:
        reason = f"{offer.infra}: {error.message}"
        await lease.run(lambda tx: outcomes.say_why(tx, cluster, cluster.status, reason, "step"))
        return error.retry_after, None
    except ProviderError as error:
        failure = error
        await lease.run(lambda tx: record_failure(tx, cluster, identity, failure))
        return AT_ONCE, None
    sealed = world.vault.seal(SealedPlacement(account.variables, placement))
    await lease.run(lambda tx: _store_intent(tx, cluster, fitted, identity, sealed))
    return AT_ONCE, spec.name


def record_failure(tx: Transaction, cluster: Cluster, identity: str, error: ProviderError) -> None:
    """Moves past the present offer, and past all that its failure rules out."""
    search = cluster.search
    assert search is not None
    if error.spares_offer and search.races_lost < _MAX_RACES:
        told: Event | None = (
            ("step", outcomes.sentence(error.message)) if isinstance(error, TryDifferently) else None
        )
        clusters.change(tx, cluster, told, search=replace(search, races_lost=search.races_lost + 1))
        return
    offer = search.offers[search.position]
    if error.scope != "offer" and isinstance(error, NoCapacity | QuotaExceeded):
        place = shortages.places(offer, identity, cluster.num_nodes)[error.scope]
        shortages.remember(tx, place, f"{error.kind}: {error.message}")
    place_here = shortages.places(offer, "", cluster.num_nodes).get(error.scope)
    cause = f"{error.message.rstrip('.')}. {error.hint}" if error.hint else error.message
    attempt = Attempt(offer, error.kind, " ".join(cause.split()), place_here)
    event: Event = ("warning", f"{offer.infra}: {error.kind}: {error.message}")
    clusters.change(tx, cluster, event, search=_advanced(search, attempt, cluster.num_nodes))


def describe(offer: Offer, num_nodes: int) -> str:
    machine = ", ".join(filter(None, (offer.instance_type, offer.accelerator_label, "spot" * offer.use_spot)))
    price = f"{dollars(offer.hourly_cost)}/h" if offer.hourly_cost else ""
    details = ", ".join(filter(None, (machine, price)))
    return f"{counted(num_nodes, 'node')} on {offer.infra}" + (f" ({details})" if details else "")


def _advanced(search: Search, attempt: Attempt, num_nodes: int) -> Search:
    failures = [*search.failures, attempt]
    ruled_out = {failure.rules_out for failure in failures}
    position = search.position + 1
    while position < len(search.offers) and ruled_out.intersection(
        shortages.places(search.offers[position], "", num_nodes).values()
    ):
        position += 1
    return replace(search, position=position, races_lost=0, failures=failures)


def _skip_shortage(tx: Transaction, cluster: Cluster, search: Search, identity: str) -> bool:
    # A launch that keeps retrying believes only what was learnt since its last round.
    known = shortages.younger_than(tx, RETRY_SECONDS if search.rounds else shortages.MEMORY_SECONDS)
    offer = search.offers[search.position]
    for scope, place in shortages.places(offer, identity, cluster.num_nodes).items():
        if place in known:
            kind, _, cause = known[place].partition(": ")
            place_here = shortages.places(offer, "", cluster.num_nodes)[scope]
            attempt = Attempt(offer, kind, f"skipped, as a launch just found: {cause}", place_here)
            clusters.change(tx, cluster, None, search=_advanced(search, attempt, cluster.num_nodes))
            return True
    return False


def _store_intent(
    tx: Transaction, cluster: Cluster, fitted: fitting.Fitted, identity: str, sealed: bytes
) -> None:
    spec = fitted.group
    group = Group(
        name=spec.name,
        cluster_id=cluster.id,
        provider=spec.offer.cloud,
        identity=identity,
        offer=spec.offer,
        sealed_placement=sealed,
        generation=cluster.generation,
        ports=spec.resources.ports,
        created_at=tx.now,
        powered_at=tx.now,
        changed_at=tx.now,
    )
    clusters.add_group(tx, group, ("note", f"Asking {spec.offer.cloud} for the group {spec.name}"))
    reason = f"launching {describe(spec.offer, spec.count)}"
    clusters.change(
        tx, cluster, ("step", outcomes.sentence(reason)), status=ClusterStatus.INIT, reason=reason
    )
    fitted.store(tx, clusters.get(tx, cluster.id))


def _await_leftovers(tx: Transaction, cluster: Cluster, search: Search, leftovers: list[Group]) -> float:
    left = max(group.changed_at for group in leftovers) + _LEFTOVER_SECONDS - tx.now
    if left > 0 or cluster.keeper is not None:  # nobody is there to launch a kept one again
        reason = "waiting for the machines of failed tries to be deleted, before renting more"
        outcomes.say_why(tx, cluster, ClusterStatus.INIT, reason, "step")
        return left if left > 0 else _LEFTOVER_SECONDS
    message = f"Gave up launching {cluster.name}: the machines of failed tries are not confirmed deleted."
    hint = "anysky goes on deleting them. `anysky status` shows what may still be billing."
    outcomes.give_up_launch(
        tx, cluster, ResourcesUnavailableError(f"{message}\n{_table(search.failures)}", hint)
    )
    return AT_ONCE


def _end_round(tx: Transaction, cluster: Cluster, search: Search) -> None:
    # Machines that keep failing to start are paid for each time.
    hopeless = ["bad request", *[ProviderError.kind] * (search.broken_rounds >= _BROKEN_ROUNDS)]
    # A kept cluster's credentials worked when its job was submitted, and the job waits for their renewal.
    hopeless += ["credentials"] * (cluster.keeper is None)
    may_pass = any(attempt.kind not in hopeless for attempt in search.failures)
    # Another round would rent another machine, only to meet the same fault.
    is_hopeless = any(attempt.rules_out == shortages.EVERYWHERE for attempt in search.failures)
    if cluster.retry_until_up and may_pass and not is_hopeless:
        kinds = list(dict.fromkeys(attempt.kind for attempt in search.failures))
        lack = "has room" if kinds == [NoCapacity.kind] else f"worked ({', '.join(kinds)})"
        reason = f"no place {lack}; trying again every {RETRY_SECONDS:g} s"
        counts = {
            "rounds": search.rounds + 1,
            "broken_rounds": search.broken_rounds + (ProviderError.kind in kinds),
        }
        again = replace(Search(search.offers, resume_at=tx.now + RETRY_SECONDS), **counts)
        event: Event = ("step", outcomes.sentence(reason))
        clusters.change(tx, cluster, event, status=ClusterStatus.PENDING, reason=reason, search=again)
        return
    lacks_capacity = any(attempt.kind == NoCapacity.kind for attempt in search.failures)
    hint = "Allow more places or machine types, or wait for room with --retry-until-up."
    message = f"Could not launch {cluster.name} anywhere.\n{_table(search.failures)}"
    outcomes.give_up_launch(tx, cluster, ResourcesUnavailableError(message, hint if lacks_capacity else None))


def _table(failures: list[Attempt]) -> str:
    rows = [("PLACE", "MACHINE", "PROBLEM", "CAUSE")]
    for attempt in failures:
        offer = attempt.offer
        rows.append(
            (offer.infra, offer.instance_type or offer.accelerator_label or "-", attempt.kind, attempt.cause)
        )
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return "\n".join("  " + "  ".join([*map(str.ljust, row, widths), row[3]]) for row in rows)
