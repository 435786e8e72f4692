"""How many clusters, nodes and accelerators a workspace may have at once."""

from collections import Counter
from collections.abc import Sequence

from anysky.api.plans import Offer
from anysky.api.statuses import ClusterStatus
from anysky.errors import QuotaExceededError
from anysky.state import clusters
from anysky.state.database import Transaction
from anysky.state.rows import IN_USE
from anysky.state.scope import Scope
from anysky.state.team.workspaces import Workspace


def limits_of(workspace: Workspace) -> dict[str, float]:
    return {name: most for name, most in (workspace.settings.get("quota") or {}).items() if most is not None}


def used(tx: Transaction, workspace: str, leaving_out: str | None = None) -> dict[str, float]:
    """A cluster that is looking for a place counts at the most that it may come to have."""
    tx, total = tx.within(Scope(visible=frozenset([workspace]))), Counter[str]()
    counted = [
        each
        for each in clusters.living(tx)
        if each.id != leaving_out and (each.wanted == "up" or each.status != ClusterStatus.STOPPED)
    ]
    placed = {group.cluster_id: group.offer for group in clusters.groups_in(tx, *IN_USE, "deleting")}
    for cluster in counted:
        offers = cluster.search.offers if cluster.search else filter(None, [placed.get(cluster.id)])
        takes = [_taken_by(offer, cluster.num_nodes) for offer in offers]
        total.update(max(takes, key=lambda each: each["gpus"], default={}))
    return {name: total[name] for name in ("clusters", "nodes", "gpus")}


def admitted(
    tx: Transaction, workspace: Workspace, offers: Sequence[Offer], num_nodes: int, restarting: str | None
) -> list[Offer]:
    """Those that stay within the quota. Raises if there is none."""
    limits = limits_of(workspace)
    if not (limits and offers and num_nodes):
        return list(offers)
    taken = used(tx, workspace.name, restarting)

    def exceeded(offer: Offer) -> str | None:
        takes = _taken_by(offer, num_nodes)
        over = (name for name, most in limits.items() if takes[name] and taken[name] + takes[name] > most)
        return next(over, None)

    fitting = [offer for offer in offers if exceeded(offer) is None]
    if not fitting and (name := exceeded(offers[0])):
        raise QuotaExceededError(
            f"The quota of workspace {workspace.name} is {limits[name]:g} {name}, "
            f"{taken[name]:g} are taken, and this needs {_taken_by(offers[0], num_nodes)[name]:g}.",
            "Stop or delete other clusters, or ask an administrator to raise it.",
        )
    return fitting


def _taken_by(offer: Offer, num_nodes: int) -> dict[str, float]:
    cards = sum((offer.accelerators or {}).values()) * num_nodes
    return {"clusters": 1, "nodes": num_nodes * offer.hosts, "gpus": cards}
