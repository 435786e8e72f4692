"""All that reconcilers and operations touch outside themselves, so that a simulation can replace it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random

from anysky.agent.protocol.link import Link
from anysky.gateway.contract import Gateway
from anysky.nodes.depot import Depot
from anysky.nodes.keys import ClusterKeys
from anysky.nodes.transport import Site
from anysky.providers.registry import Providers
from anysky.state.clock import Stopwatch
from anysky.state.database import Database
from anysky.state.files.blobs import Blobs
from anysky.state.files.uploads import Uploads
from anysky.state.vault import Vault


@dataclass(frozen=True, kw_only=True)
class World:
    """Waiting is done with asyncio's own timers, so virtual time needs only an event loop and `now`."""

    server_id: str
    database: Database
    vault: Vault
    blobs: Blobs
    uploads: Uploads
    providers: Providers
    now: Callable[[], float]
    stopwatch: Stopwatch
    random: Random
    open_link: Callable[[Site, str, Callable[[], Depot] | None], Awaitable[Link]]
    gateway: Gateway
    new_keys: Callable[[], ClusterKeys]
    lease_seconds: float | None = None  # in place of the usual

    def token(self, digits: int) -> str:
        return f"{self.random.getrandbits(4 * digits):0{digits}x}"
