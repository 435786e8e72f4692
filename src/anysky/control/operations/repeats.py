"""A client that gets no answer sends its call again, perhaps to another server, while the first goes on."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from anysky.errors import AnyskyError
from anysky.state.database import Database, Transaction

T = TypeVar("T")


async def once(
    database: Database, stored: Callable[[Transaction], T | None], attempt: Callable[[], Awaitable[T]]
) -> T:
    """What a copy has stored is the answer, though the call would be refused by now: that work goes ahead.

    `attempt` must look for a copy too, in the transaction in which it stores.
    """
    if earlier := await database.view(stored):
        return earlier
    try:
        return await attempt()
    except AnyskyError:
        if earlier := await database.run(stored):  # as a writer, to wait for a copy that is being stored
            return earlier
        raise
