"""Asks the server that holds an object's lease to do what only it can."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from anysky.control.world import World
from anysky.state.database import ASKED

_NOBODY = "-"
Handler = Callable[[str, bool], Awaitable[None] | None]


class PeerServers:
    """A message may be lost, so none is the only way in which something comes about."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._handlers: dict[str, Handler] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self.elsewhere: set[str] = set()  # objects that others were last known to hold
        world.database.on_asked.append(self._hear)

    def answer(self, verb: str, handler: Handler) -> None:
        """It is given the object, and whether this server has just been made its holder."""
        self._handlers[verb] = handler

    def message(self, verb: str, key: str, *, holder: str = _NOBODY, reply_to: str = _NOBODY) -> str:
        return f"{ASKED}{self._world.server_id} {holder} {reply_to} {verb} {key}"

    def tell(self, verb: str, key: str) -> None:
        self._world.database.broadcast(self.message(verb, key))

    async def ask(self, verb: str, key: str, seconds: float) -> None:
        """Returns when it is done, or the time is up."""
        reply_to, database = f"answered/{self._world.token(16)}", self._world.database
        with database.following(reply_to) as answered, contextlib.suppress(TimeoutError):
            database.broadcast(self.message(verb, key, reply_to=reply_to))
            async with asyncio.timeout(seconds):
                await answered.wait()

    def close(self) -> None:
        self._world.database.on_asked.remove(self._hear)
        for task in self._answering:
            task.cancel()

    def _hear(self, message: str) -> None:
        sender, holder, reply_to, verb, key = message.split(" ", 4)
        if sender == self._world.server_id or verb not in self._handlers:
            return
        if (work := self._handlers[verb](key, holder == self._world.server_id)) is not None:
            task = asyncio.create_task(self._reply_after(work, reply_to))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    async def _reply_after(self, work: Awaitable[None], reply_to: str) -> None:
        await work
        self._world.database.broadcast(reply_to)
