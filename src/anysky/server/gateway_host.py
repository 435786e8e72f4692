"""A gateway that is deployed apart from the servers, on their database."""

import asyncio
import contextlib
import logging
import signal
from pathlib import Path

from anysky.errors import AnyskyError
from anysky.gateway.relay import Relay
from anysky.server.access.credential_homes import Homes
from anysky.server.background_tasks import keep_homes
from anysky.server.diagnostics.log_format import start_logging
from anysky.server.stores import own_variables
from anysky.spec.config import load_user_config
from anysky.state.backends import opening
from anysky.state.team import workspaces
from anysky.state.vault import key_path


async def run(home: Path) -> None:
    config = load_user_config()
    if (url := opening.shared_url(config)) is None:
        raise AnyskyError(
            "A gateway of its own needs the config's `db`. Without one, the server starts its gateway."
        )
    start_logging(config.get("api_server.log_format", "json"))
    with contextlib.closing(opening.open_shared(url)) as database:
        await asyncio.to_thread(database.migrate)
        vault = await database.run(lambda tx: opening.open_vault(tx, key_path(home)))
        homes = Homes(home, vault, own_variables())
        homes.write_all(await database.view(workspaces.every))
        relaying = asyncio.create_task(Relay(home, database, vault).run())
        others = asyncio.gather(database.converse(), keep_homes(database, homes))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, relaying.cancel)
        logging.getLogger("anysky.gateway").info("following the services' routes")
        for work in (relaying, others):
            with contextlib.suppress(asyncio.CancelledError):
                await work
            others.cancel()
