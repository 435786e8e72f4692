"""Puts the server's parts together."""

import asyncio
import contextlib
import dataclasses
import random
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

from anysky.api.team import DEFAULT_WORKSPACE
from anysky.catalog.catalog import Catalog
from anysky.control.buckets.lifecycle import BucketKeeper
from anysky.control.operations.buckets import BucketOperations
from anysky.control.operations.intake import Intake
from anysky.control.operations.launching import Launcher
from anysky.control.operations.managed_jobs import JobOperations
from anysky.control.operations.orphans import OrphanOperations
from anysky.control.operations.pools import PoolOperations
from anysky.control.operations.services import ServiceOperations
from anysky.control.plane import ControlPlane
from anysky.control.planning.marketplace import Marketplace
from anysky.control.world import World
from anysky.gateway.contract import Gateway
from anysky.gateway.handle import LocalGateway
from anysky.gateway.shared import SharedGateway
from anysky.nodes.keys import new_cluster_keys
from anysky.nodes.linking import open_link
from anysky.nodes.ssh import SshConnections
from anysky.nodes.ssh_dial import Notebook
from anysky.providers.contract import Context
from anysky.providers.registry import Providers
from anysky.server import stores
from anysky.server.access.credential_homes import Homes
from anysky.server.access.visitors import Visitor
from anysky.server.process_state import ProcessState
from anysky.spec.config import load_user_config
from anysky.spec.live_config import Settings
from anysky.state import leases
from anysky.state.clock import Stopwatch
from anysky.state.files.uploads import Uploads
from anysky.state.sealed_values import StoredNotebook
from anysky.state.team import workspaces
from anysky.state.team.workspaces import Workspace

_SERVER_ITSELF = Visitor("anysky", "admin", False, Workspace(name=DEFAULT_WORKSPACE), (DEFAULT_WORKSPACE,))


class Services:
    """As one visitor sees them: `world.database` finds only what they may see."""

    def __init__(
        self,
        process_state: ProcessState,
        visitor: Visitor,
        world: World,
        plane: ControlPlane,
        marketplace: Marketplace,
        keeper: BucketKeeper,
        notebook: Notebook,
    ) -> None:
        self.process_state = process_state
        self.visitor = visitor
        self.world = world
        self.plane = plane
        self.marketplace = marketplace
        self.notebook = notebook
        self.intake = intake = Intake(plane, world, process_state.settings.load, visitor.workspace)
        self.launcher = Launcher(intake, marketplace)
        self.orphans = OrphanOperations(intake, marketplace)
        self.buckets = BucketOperations(intake, marketplace, keeper)
        self.jobs = JobOperations(intake, marketplace)
        self.pools = PoolOperations(intake, marketplace)
        self.serving = ServiceOperations(intake, marketplace)

    def as_seen_by(self, visitor: Visitor) -> "Services":
        database = self.world.database.within(visitor.scope(self.process_state.is_team))
        world = dataclasses.replace(self.world, database=database)
        marketplace, keeper = self.marketplace.within(database), self.buckets.keeper.within(world)
        return Services(self.process_state, visitor, world, self.plane, marketplace, keeper, self.notebook)


def assemble(
    world: World, catalog: Catalog, notebook: Notebook, home: Path, is_team: bool = False
) -> Services:
    settings = Settings(load_user_config)
    process_state = ProcessState(home, settings, Homes(home, world.vault, stores.own_variables()), is_team)
    plane, marketplace = (
        ControlPlane(world, settings.load),
        Marketplace(world.providers, catalog, world.database),
    )
    return Services(process_state, _SERVER_ITSELF, world, plane, marketplace, BucketKeeper(world), notebook)


@contextlib.asynccontextmanager
async def running_services(home: Path, is_team: bool) -> AsyncIterator[Services]:
    """The caller holds the state folder's lock."""
    # A team's server never starts on a guess at its rules. A personal one must, so that `down` always works.
    config = load_user_config() if is_team else Settings(load_user_config).last_good()
    async with contextlib.AsyncExitStack() as cleanup:
        database, vault, blobs = await cleanup.enter_async_context(stores.opened(home, config))
        if not database.is_shared:
            await database.run(leases.declare_all_servers_dead)
        notebook = StoredNotebook(database, vault)
        ssh, catalog = SshConnections(notebook), Catalog(home / "catalog")
        cleanup.callback(ssh.close)
        cleanup.push_async_callback(catalog.close)
        gateway: Gateway
        if database.is_shared:
            gateway = shared = SharedGateway(database, vault)
            cleanup.callback(asyncio.create_task(shared.listen()).cancel)
        else:
            gateway = local = LocalGateway(home)
            cleanup.push_async_callback(local.close)
        world = World(
            server_id=uuid.uuid4().hex,
            database=database,
            vault=vault,
            blobs=blobs,
            uploads=Uploads(blobs),
            providers=Providers(Context(home, notebook, ssh)),
            now=database.clock,
            stopwatch=Stopwatch(database.clock),
            random=random.SystemRandom(),
            open_link=open_link,
            gateway=gateway,
            new_keys=new_cluster_keys,
            lease_seconds=config.get("api_server.lease_seconds"),
        )
        services = assemble(world, catalog, notebook, home, is_team)
        services.process_state.homes.write_all(await database.view(workspaces.every))
        await services.plane.start()
        cleanup.push_async_callback(services.plane.close)
        yield services
