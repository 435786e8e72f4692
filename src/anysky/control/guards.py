"""Finds the cluster that a user names, and refuses what they may not do with it, or not now."""

from collections.abc import Sequence

from anysky.api.plans import Offer
from anysky.control.world import World
from anysky.errors import ClusterDoesNotExist, ClusterNotUpError, PermissionDeniedError
from anysky.spec.problems import did_you_mean
from anysky.state import clusters
from anysky.state.database import Transaction
from anysky.state.rows import Cluster


def is_winding_down(cluster: Cluster) -> bool:
    return cluster.wanted != "up" and cluster.status != "STOPPED"


def existing(tx: Transaction, name: str) -> Cluster:
    cluster = clusters.find(tx, name)
    if cluster is None:
        raise no_such_cluster(tx, name)
    return cluster


def require_access(tx: Transaction, world: World, cluster: Cluster) -> None:
    """To change it, or to run anything on it."""
    tx.scope.require_own(cluster, f"Cluster {cluster.name}")
    if tx.scope.is_remote:
        group = clusters.group_in_use(tx, cluster.id)
        offers = [group.offer] if group else cluster.search.offers if cluster.search else []
        refuse_if_on_server(world, offers, f"Cluster {cluster.name}")


def refuse_if_on_server(world: World, offers: Sequence[Offer], what: str) -> None:
    if any(world.providers.driver(cloud).runs_on_server for cloud in {offer.cloud for offer in offers}):
        raise PermissionDeniedError(
            f"{what} runs on the server's own machine, so it can be used only from there."
        )


def no_such_cluster(tx: Transaction, name: str) -> ClusterDoesNotExist:
    hint = did_you_mean(name, clusters.living_names(tx))
    return ClusterDoesNotExist(
        f"There is no cluster named {name}.", hint or "`anysky status` lists the clusters."
    )


def refuse_if_winding_down(cluster: Cluster) -> None:
    if is_winding_down(cluster):
        raise ClusterNotUpError(
            f"Cluster {cluster.name} is busy: {cluster.reason}.", "Try again when that is done."
        )


def require_running(cluster: Cluster) -> None:
    refuse_if_winding_down(cluster)
    if cluster.wanted != "up":
        raise ClusterNotUpError(
            f"Cluster {cluster.name} is stopped.", f"Run `anysky start {cluster.name}` first."
        )
