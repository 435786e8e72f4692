"""Notes how busy the nodes are that this server has links to."""

import asyncio
import contextlib
import functools
import statistics

import sqlalchemy.exc

from anysky.agent.protocol.link import Link
from anysky.api.readings import NodeReading
from anysky.control.monitoring import readings
from anysky.control.plane import ControlPlane
from anysky.errors import DatabaseUnavailableError
from anysky.state import samples
from anysky.state.samples import Sample

_TICK_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 60
_MOST_IN_A_TICK = 100


async def keep_sampling(plane: ControlPlane) -> None:
    """Often at first, so that a new cluster soon has a chart."""
    world, turns = plane.world, dict[str, tuple[float, float]]()  # when each is due, and was first seen
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        now, linked = world.now(), plane.open_links()
        turns = {key: turns.get(key, (now, now)) for key in linked}
        due = sorted((key for key in turns if turns[key][0] <= now), key=turns.__getitem__)[:_MOST_IN_A_TICK]
        for key in due:
            since = turns[key][1]
            turns[key] = now + min((now - since) / 10, _LONGEST_PAUSE_SECONDS), since
        answers = await asyncio.gather(
            *(_take(key, *node, now) for key in due for node in linked[key].items())
        )
        if taken := [each for each in answers if each]:
            with contextlib.suppress(DatabaseUnavailableError, sqlalchemy.exc.OperationalError):
                await world.database.apart(functools.partial(samples.add, taken=taken))


async def _take(cluster_id: str, rank: int, link: Link, now: float) -> Sample | None:
    node = await readings.take(link, NodeReading(cluster="", rank=rank, user_name="", workspace=""))
    if node is None:
        return None
    return Sample(
        cluster_id=cluster_id,
        rank=rank,
        time=now,
        cpu=_share(node.cpus_used, node.cpus),
        memory=_share(node.memory_used, node.memory),
        gpu=_mean([_share(card.percent, 100) for card in node.cards]),
        gpu_memory=_mean([_share(card.memory_used, card.memory) for card in node.cards]),
    )


def _share(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole else max(0, min(1, part / whole))


def _mean(shares: list[float | None]) -> float | None:
    known = [each for each in shares if each is not None]
    return statistics.fmean(known) if known else None
