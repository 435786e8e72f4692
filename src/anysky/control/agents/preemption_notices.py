"""Records what a head reports of its nodes' notices of preemption."""

from msgspec.structs import replace

from anysky.agent.protocol.messages import Notice
from anysky.control.machines import node_name
from anysky.state import clusters, events
from anysky.state.database import Transaction
from anysky.state.rows import Group, StoredNode


def as_noticed(group: Group, notices: list[Notice | None]) -> list[StoredNode]:
    """The head may still be telling of the node that had a rank before."""
    nodes = []
    for node, notice in zip(group.nodes, notices or [None] * len(group.nodes), strict=False):
        cause = (
            notice["cause"]
            if notice and notice["address"] == (node.internal_address or node.address)
            else None
        )
        is_news = node.notice != cause and (cause is not None or node.state == "running")
        nodes.append(replace(node, notice=cause, is_preempted=cause is not None) if is_news else node)
    return nodes + group.nodes[len(nodes) :]


def record(tx: Transaction, cluster_id: str, notices: list[Notice | None]) -> None:
    group = clusters.group_in_use(tx, cluster_id)
    if group is None or (nodes := as_noticed(group, notices)) == group.nodes:
        return
    clusters.change_group(tx, group, None, nodes=nodes)
    for before, node in zip(group.nodes, nodes, strict=True):
        if node.notice and not before.notice:
            news = f"A notice of preemption has reached {node_name(node.rank)}: {node.notice}"
            events.record(tx, cluster_id, "note", news)
