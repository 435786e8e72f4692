"""When a cluster runs out of money. Its nodes are told the moment, so it holds with the server off."""

from anysky.agent.protocol.messages import Deadline
from anysky.api.plans import Offer, dollars
from anysky.control.machines import can_stop
from anysky.control.money.budget import Budget
from anysky.control.world import World
from anysky.providers.contract import Provider
from anysky.spec.resources import Autostop
from anysky.state import usage
from anysky.state.database import Transaction
from anysky.state.rows import Allowance, Cluster


def allowance_from_now(tx: Transaction, cluster_id: str | None, max_cost: float) -> Allowance:
    spent = usage.cost(usage.spans_of(tx, cluster_id), 0, tx.now) if cluster_id else 0
    return Allowance(max_cost=max_cost, spent_before=spent)


def ends_in_deletion(world: World, cluster: Cluster, offer: Offer) -> bool:
    return bool(cluster.autostop and cluster.autostop.down) or not can_stop(world, offer)


def deadline_of(tx: Transaction, world: World, cluster: Cluster, offer: Offer) -> Deadline | None:
    moments = []
    if allowance := cluster.allowance:
        limit = allowance.spent_before + allowance.max_cost
        if (moment := usage.moment_of_reaching(usage.spans_of(tx, cluster.id), limit)) is not None:
            moments.append((moment, f"it reached its max_cost of {dollars(allowance.max_cost)}"))
    if cluster.budget_ends_at is not None:
        moments.append((cluster.budget_ends_at, "the monthly budget is spent"))
    if not moments:
        return None
    moment, cause = min(moments)
    return {"at": round(moment, 3), "down": ends_in_deletion(world, cluster, offer), "cause": cause}


def need_of_server(
    provider: Provider, offer: Offer, autostop: Autostop | None, has_max_cost: bool
) -> list[str]:
    """A note for the plan, where a node that reaches its deadline could not act on it."""
    caps = Budget.of(provider.account.config)
    may_end = (
        caps.delete_unstoppable
        or bool(autostop and autostop.down)
        or (offer.is_stoppable and provider.capabilities.can_stop(offer.use_spot))
    )
    has_budget = caps.on_limit == "stop" and caps.monthly is not None and may_end
    limits = ["`max_cost`"] * has_max_cost + ["the monthly budget"] * has_budget
    if not (limits and offer.hourly_cost and (why := provider.why_server_is_needed(autostop))):
        return []
    return [
        f"{why}, so only the server can enforce {' or '.join(limits)}. "
        "While it is off, the nodes end their jobs at the limit, and go on billing."
    ]
