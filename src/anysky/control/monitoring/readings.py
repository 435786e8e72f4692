"""Asks nodes how busy they are."""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.api.readings import NodeReading
from anysky.control.plane import ControlPlane
from anysky.state import clusters
from anysky.state.rows import Cluster

_ANSWER_SECONDS = 5
_AT_ONCE = 256


async def of_clusters(plane: ControlPlane, chosen: Sequence[Cluster]) -> list[NodeReading]:
    groups = await plane.world.database.view(lambda tx: clusters.groups_in(tx, "running"))
    nodes, turns = {group.cluster_id: group.nodes for group in groups}, asyncio.Semaphore(_AT_ONCE)

    async def read(cluster: Cluster, rank: int) -> NodeReading:
        node = NodeReading(
            cluster=cluster.name, rank=rank, user_name=cluster.owner, workspace=cluster.workspace
        )
        with contextlib.suppress(TimeoutError, LinkBroken, Refusal):
            linked = plane.linked(cluster.id, rank, _ANSWER_SECONDS)
            async with turns, asyncio.timeout(_ANSWER_SECONDS), linked as link:
                return (link and await take(link, node)) or node
        return node

    running = (each for each in chosen if each.wanted == "up" and each.up_generation)
    return await asyncio.gather(
        *(read(each, node.rank) for each in running for node in nodes.get(each.id, ()))
    )


async def take(link: Link, node: NodeReading) -> NodeReading | None:
    """`node` says whose it is, which its agent cannot. None unless that gives a sound answer."""
    whose = {name: getattr(node, name) for name in ("cluster", "rank", "user_name", "workspace")}
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            return msgspec.convert({**await link.call("readings"), **whose}, NodeReading)
    except (TimeoutError, LinkBroken, Refusal, TypeError, msgspec.ValidationError):
        return None
