"""A link to a node whose cluster another server looks after. It names no epoch, so it changes nothing."""

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.control.machines import Machines, as_node
from anysky.control.world import World
from anysky.nodes.transport import Unreachable
from anysky.providers.containers.on_machine import task_site
from anysky.providers.errors import ProviderError
from anysky.state import clusters
from anysky.state.database import Transaction


async def visit(world: World, cluster_id: str, rank: int) -> Link | None:
    """None if the node is not there, or does not answer. The caller closes it."""

    def running(tx: Transaction) -> Machines | None:
        cluster, group = clusters.get(tx, cluster_id), clusters.group_in_use(tx, cluster_id)
        is_ready = group and group.state == "running" and cluster.applied_version and rank < len(group.nodes)
        return Machines(world, cluster, group) if group and is_ready else None

    if (machines := await world.database.view(running)) is None:
        return None
    try:
        return await _open(machines, rank)
    except (Unreachable, ProviderError, LinkBroken, Refusal):
        return None


async def _open(machines: Machines, rank: int) -> Link:
    node = as_node(machines.group.nodes[rank])
    site = await task_site(machines.unverified_provider(), machines.spec, node)
    link = await machines.world.open_link(site, node.id, None)
    return await link.greeted()
