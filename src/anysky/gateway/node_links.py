"""Opens a link from a ticket. It is slow to import, so it is loaded with the first tunnel."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.gateway.contract import Ticket
from anysky.gateway.tickets import unpack
from anysky.nodes.linking import open_link
from anysky.nodes.ssh import SshConnections
from anysky.nodes.transport import Unreachable
from anysky.providers.containers.on_machine import task_site
from anysky.providers.contract import Context
from anysky.providers.errors import ProviderError
from anysky.providers.registry import Providers
from anysky.spec.config import load_user_config
from anysky.spec.live_config import Settings
from anysky.state.backends import opening
from anysky.state.backends.sqlite import SqliteDatabase, sqlite_engine
from anysky.state.database import Database
from anysky.state.sealed_values import StoredNotebook
from anysky.state.vault import Vault


class NodeLinks:
    """Its links carry tunnels alone. They name no epoch, so the server's hold on a cluster is untouched."""

    def __init__(self, home: Path, vault: Vault) -> None:
        # For the pins of host keys. Migrating the database is the server's job.
        notebook = StoredNotebook(_database(home), vault)
        self.providers = Providers(Context(home, notebook, SshConnections(notebook)))

    async def open(self, ticket: Ticket) -> Link:
        try:
            return await self._open(ticket)
        except (Unreachable, ProviderError, LinkBroken, Refusal) as error:
            raise ConnectionError(str(error)) from error

    async def _open(self, ticket: Ticket) -> Link:
        account, group, node = unpack(ticket)
        provider = self.providers.open(ticket.provider, account)
        link = await open_link(await task_site(provider, group, node), node.id)
        return await link.greeted()


def _database(home: Path) -> Database:
    if (url := opening.shared_url(Settings(load_user_config).last_good())) is not None:
        return opening.open_shared(url)
    engine = sqlite_engine(str(home / opening.DATABASE_FILE), "DEFERRED")
    return SqliteDatabase(engine, time.time, ThreadPoolExecutor(1, "database"))
