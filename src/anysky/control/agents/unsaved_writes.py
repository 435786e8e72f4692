"""What becomes of an ending cluster whose nodes hold writes that are not in their buckets."""

from msgspec.structs import replace

from anysky.agent.protocol.messages import Unsaved, describe_unsaved
from anysky.control import outcomes
from anysky.control.machines import Machines
from anysky.errors import AnyskyError
from anysky.state import clusters, requests
from anysky.state.database import Transaction
from anysky.state.rows import Cluster


def keep_or_report(tx: Transaction, machines: Machines, unsaved: list[Unsaved]) -> None:
    """The nodes have been told. Their disks are kept if they can be."""
    cluster, what = machines.cluster, describe_unsaved(unsaved)
    assert cluster.ending is not None
    ending = replace(cluster.ending, nodes_told=True)
    if machines.can_stop:
        ending = replace(ending, unsaved=what, cause=f"{ending.cause}, but {what}")
        cluster = outcomes.want(tx, cluster, "stopped", ending)
        cluster = clusters.change(tx, cluster, None, down_after=None)
        error = refusal(cluster)
    else:
        error = AnyskyError(
            f"{outcomes.sentence(what)}.",
            f"They are lost with {cluster.name}, which cannot be stopped to keep its disks.",
        )
        clusters.change(tx, cluster, ("warning", error.one_line), ending=ending)
    requests.finish_all(tx, cluster.id, ("stop", "down"), error)


def refusal(cluster: Cluster) -> AnyskyError:
    assert cluster.ending is not None
    return AnyskyError(
        f"Cluster {cluster.name} is stopped and keeps its disks, since {cluster.ending.unsaved}.",
        f"`anysky start {cluster.name}` sends them. `anysky down --purge {cluster.name}` gives them up.",
    )
