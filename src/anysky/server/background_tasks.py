"""What the server does in the background, besides reconciling."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Coroutine
from typing import Any

from anysky.control.coordination.leader import lead
from anysky.control.machines import latest_account
from anysky.control.monitoring.log_shipping import keep_shipping
from anysky.control.monitoring.sampling import keep_sampling
from anysky.control.retention import tidy
from anysky.errors import DatabaseUnavailableError
from anysky.providers.contract import Account
from anysky.server.access.credential_homes import Homes
from anysky.server.assembly import Services
from anysky.server.request_gate import declare_workspaces
from anysky.state.backends.sqlite import SqliteDatabase
from anysky.state.database import Database
from anysky.state.rows import Cluster
from anysky.state.team import users, workspaces

log = logging.getLogger(__name__)

_TIDY_SECONDS = 3600
_CONFIG_SECONDS = 5
_FILE_SECONDS = 60


def chores_of(services: Services) -> list[Coroutine[Any, Any, None]]:
    world, process_state = services.world, services.process_state
    return [
        lead(world, "tidy", functools.partial(_tidy_hourly, services)),
        lead(world, "buckets", services.buckets.keeper.run),
        lead(world, "logs", lambda: keep_shipping(world, functools.partial(_shipping_account, services))),
        _notice_new_config(services),
        *([_look_after(world.database)] if isinstance(world.database, SqliteDatabase) else []),
        keep_homes(world.database, process_state.homes),
        keep_sampling(services.plane),
        process_state.telemetry.run(),
    ]


async def keep_homes(database: Database, homes: Homes) -> None:
    with database.following(users.ACCESS) as changed:
        while True:
            await changed.wait()
            changed.clear()
            try:
                homes.write_all(await database.view(workspaces.every))
            except (DatabaseUnavailableError, OSError) as error:
                log.warning("cannot write out the workspaces' credentials: %s", error)
                await asyncio.sleep(_CONFIG_SECONDS)
                changed.set()


async def _look_after(database: SqliteDatabase) -> None:
    while True:
        await database.look_after_file()
        await asyncio.sleep(_FILE_SECONDS)


def _shipping_account(services: Services, cluster: Cluster) -> Account:
    """A personal server has no credentials but those that its user's commands bring."""
    process_state = services.process_state
    variables = (
        process_state.homes.own_variables
        if process_state.is_team
        else latest_account(services.world, cluster).variables
    )
    return Account(variables, process_state.settings.last_good())


async def _notice_new_config(services: Services) -> None:
    settings = services.process_state.settings
    known = settings.last_good().get("budget")
    while True:
        await asyncio.sleep(_CONFIG_SECONDS)
        with contextlib.suppress(DatabaseUnavailableError):
            await declare_workspaces(services)
        if (budget := settings.last_good().get("budget")) != known:
            known = budget
            services.plane.review_spending()


async def _tidy_hourly(services: Services) -> None:
    await services.plane.caught_up()
    while True:
        try:
            await tidy(services.world, services.process_state.settings.load())
        except DatabaseUnavailableError:
            pass
        except Exception:
            log.exception("cannot delete old logs and uploads")
        await asyncio.sleep(_TIDY_SECONDS)
