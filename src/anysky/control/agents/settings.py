"""What each node is told about its cluster."""

import asyncio
import json
from collections.abc import Callable

from msgspec.structs import replace

from anysky.agent.protocol.messages import AutostopSettings, Deadline, HookSettings, Member, Settings
from anysky.control.agents.links import Links, NodeLink
from anysky.control.machines import Machines, as_node, node_name
from anysky.control.money.deadlines import deadline_of
from anysky.spec.config import Config
from anysky.state import clusters
from anysky.state.leases import Lease

# A worker that hears from neither its head nor the server for this long ends its ranks.
ORPHAN_SECONDS = 600.0
_HOOK_SECONDS = 3600.0


async def configure_nodes(machines: Machines, links: Links, lease: Lease, awaited_job: int) -> bool:
    """Tells each linked node what it does not know yet. True if the head is up to date."""
    cluster, group = machines.cluster, machines.group
    deadline = None
    if cluster.has_deadline:
        deadline = await lease.run(lambda tx: deadline_of(tx, machines.world, cluster, group.offer))
    workers = [each for rank, each in links.by_rank.items() if rank and each.link]
    replies: list[int | None] = []
    if workers:
        settings_for = _settings(machines, 0, deadline, is_for_head=False)
        replies = await asyncio.gather(*(_send(each, settings_for, machines, lease) for each in workers))
    ports = {each.node.rank: port for each, port in zip(workers, replies, strict=True) if port}
    nodes = [replace(node, port=ports.get(node.rank, node.port)) for node in group.nodes]
    if nodes != group.nodes:
        changed = await lease.run(lambda tx: clusters.change_group(tx, group, None, nodes=nodes))
        machines = Machines(machines.world, machines.cluster, changed)
    if links.link(0) is None or any(not node.port for node in nodes[1:] if node.state != "gone"):
        return False
    await _send(
        links.by_rank[0], _settings(machines, awaited_job, deadline, is_for_head=True), machines, lease
    )
    return True


async def _send(
    node: NodeLink, settings_for: Callable[[NodeLink], Settings], machines: Machines, lease: Lease
) -> int | None:
    settings, link = settings_for(node), node.link
    if node.container is not None:
        settings = node.container.adapt(settings)
    if link is None or settings == node.settings_sent:
        return None
    reply = await link.call("configure", settings=settings, epoch=lease.epoch, now=machines.world.now())
    if node.link is link:
        node.settings_sent = settings
    port: int = reply["port"]
    return port


def _settings(
    machines: Machines, awaited_job: int, deadline: Deadline | None, *, is_for_head: bool
) -> Callable[[NodeLink], Settings]:
    """What the workers have in common grows with their number, so it is worked out once for all."""
    cluster, group, spec = machines.cluster, machines.group, machines.spec
    provider = machines.unverified_provider()
    members: list[Member] = [
        {
            "name": node_name(node.rank),
            "address": node.internal_address or node.address or "",
            "port": node.port if is_for_head else 0,
            "cards": node.cards,
        }
        for node in group.nodes
    ]
    hooks = machines.world.vault.unseal(cluster.sealed_hooks, list[HookSettings])
    autostop: AutostopSettings | None = None
    # While a power-off may delete it, a node must not be told to stop itself.
    if (timer := cluster.autostop) and (timer.down or group.power_off == "stops"):
        autostop = {"idle_seconds": timer.idle_seconds, "down": timer.down, "wait_for": timer.wait_for}
        if timer.hook:
            events, timeout = ["down" if timer.down else "stop"], timer.hook_timeout or _HOOK_SECONDS
            hooks.append({"run": timer.hook, "events": events, "timeout": timeout, "envs": {}})
    place = {"cloud": group.offer.cloud, "region": group.offer.region, "zone": group.offer.zone}
    gone = [node for node in group.nodes[1:] if node.state in ("gone", "stopped")]
    return lambda link: {
        "generation": group.generation,
        "rank": link.node.rank,
        "members": members,
        "shared_host": link.is_shared,
        "listen_address": provider.listen_address(),
        "tls_pem": spec.keys.tls_pem if len(members) > 1 else "",
        "environment": provider.task_environment(),
        "variables": {"CLUSTER_INFO": json.dumps({"cluster_name": cluster.name, **place})},
        "autostop": autostop,
        "deadline": deadline if deadline and (deadline["down"] or group.power_off == "stops") else None,
        "hooks": hooks,
        "ending": provider.ending(spec),
        "notice": provider.notice(spec, as_node(link.node)),
        "home_files": provider.home_files(spec),
        "awaited_job": awaited_job if autostop else 0,
        "lost_nodes": {node_name(node.rank): node.fate for node in gone},
        "host_names": cluster.peers.addresses if cluster.peers else {},
        "orphan_seconds": ORPHAN_SECONDS,
        "tools": provider.depot.settings,
        "flush_seconds": Config(cluster.config).get("data.flush_timeout"),
    }
