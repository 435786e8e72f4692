"""Chores that one server does for all."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from anysky.control.world import World
from anysky.errors import DatabaseUnavailableError
from anysky.state import leases
from anysky.state.database import Transaction

_LOOK_SECONDS = 5.0


async def lead(world: World, name: str, chore: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs the chore while this server has its turn. Two may overlap for a moment, which it must bear."""
    if not world.database.is_shared:
        return await chore()
    key, running = f"chore/{name}", None

    def has_turn(tx: Transaction) -> bool:
        holder = leases.holder_of(tx, key)
        return holder == world.server_id if holder else leases.acquire(tx, key, world.server_id) is not None

    try:
        while not (running and running.done()):
            with contextlib.suppress(DatabaseUnavailableError):
                if await world.database.run(has_turn):
                    running = running or asyncio.create_task(chore())
                elif running:
                    running.cancel()
                    running = None
            await asyncio.sleep(_LOOK_SECONDS)
        return running.result()
    finally:
        if running:
            running.cancel()
