"""What the reconcilers that keep clusters share: those of managed jobs, pools and services."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from anysky.control.coordination.workqueue import AT_ONCE
from anysky.control.money.budget import Budget
from anysky.control.world import World
from anysky.state.rows import Cluster, Group

BUDGET_PAUSE_SECONDS = 60.0  # before a cluster that the budget refused is asked for again
# A step reads every cluster that it follows, so a step for each change of each would be quadratic.
_FEW_FOLLOWED = 8
_REST_SECONDS_EACH = 0.005
_LONGEST_REST_SECONDS = 5.0


class ClusterHandles(NamedTuple):
    """What they may ask of the control plane."""

    wake: Callable[[str], None]
    refresh: Callable[[Sequence[str]], Awaitable[None]]
    budget: Callable[[], Budget]


@dataclass
class Effects:
    """What is to be done once a step's transaction is committed."""

    wake: set[str] = field(default_factory=set)  # clusters whose rows were changed
    follow: set[str] = field(default_factory=set)  # objects whose changes call for the next step
    look: set[str] = field(default_factory=set)  # clusters whose provider must be asked first
    due: list[float] = field(default_factory=list)


def why_lost(cluster: Cluster, group: Group | None) -> str | None:
    """Also where a node has only had its notice."""
    if cluster.ending is not None:
        return cluster.ending.cause
    going = [node for node in group.nodes if node.is_going] if group and cluster.up_generation else []
    return f"a node is {going[0].fate}" if going else None


class Follows:
    def __init__(self, world: World, handles: ClusterHandles, wake: Callable[[], None]) -> None:
        self._world = world
        self._handles = handles
        self._wake = wake
        self._subscriptions: dict[str, Callable[[], None]] = {}
        self._woken_at = -math.inf
        self._alarm: asyncio.TimerHandle | None = None
        self.looked_at: set[str] = set()

    def hear(self) -> None:
        """A change after a calm is acted on at once. Those that follow it wait for the end of a rest."""
        if self._alarm is not None:
            return
        loop = asyncio.get_running_loop()
        rest = min((len(self._subscriptions) - _FEW_FOLLOWED) * _REST_SECONDS_EACH, _LONGEST_REST_SECONDS)
        if loop.time() < self._woken_at + rest:
            self._alarm = loop.call_at(self._woken_at + rest, self._ring)
        else:
            self._ring()

    async def carry_out(self, effects: Effects) -> float | None:
        """Returns the seconds until the next step."""
        for cluster_id in sorted(effects.wake):
            self._handles.wake(cluster_id)
        # What is followed from now on may have changed since the step's transaction.
        is_new = bool(effects.follow - self._subscriptions.keys())
        self._follow(effects.follow)
        if effects.look:
            await self._handles.refresh(sorted(effects.look))
        self.looked_at = (self.looked_at | effects.look) if effects.look else set()
        if is_new or effects.look:
            return AT_ONCE
        return max(AT_ONCE, min(effects.due) - self._world.now()) if effects.due else None

    def close(self) -> None:
        self._follow(set())
        if self._alarm is not None:
            self._alarm.cancel()

    def _ring(self) -> None:
        self._alarm, self._woken_at = None, asyncio.get_running_loop().time()
        self._wake()

    def _follow(self, object_ids: set[str]) -> None:
        for object_id in self._subscriptions.keys() - object_ids:
            self._subscriptions.pop(object_id)()
        for object_id in sorted(object_ids - self._subscriptions.keys()):
            self._subscriptions[object_id] = self._world.database.subscribe(object_id, self.hear)
