"""What every wish has in common: it is stored once, with its request, and then the reconciler is woken."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

from anysky.api.calls import Caller, Wish
from anysky.api.records import RequestInfo
from anysky.control import outcomes, views
from anysky.control.credentials import renewed
from anysky.control.guards import is_winding_down, require_access
from anysky.control.money.budget import Budget
from anysky.control.operations import repeats
from anysky.control.plane import ControlPlane
from anysky.control.world import World
from anysky.errors import InvalidInputError
from anysky.providers.contract import Account
from anysky.spec.config import Config, server_config
from anysky.spec.workspaces import in_workspace
from anysky.state import clusters, events, requests
from anysky.state.database import Transaction
from anysky.state.rows import Cluster, Request
from anysky.state.team.workspaces import Workspace

# How long a wish waits for a stop or a removal that is under way, before it is refused.
_PATIENCE_SECONDS = 30

# Stores the wish. Returns the cluster as changed, and the jobs that the request is about.
Store = Callable[[Transaction], tuple[Cluster, Sequence[int]]]


class Intake:
    """`world` has the scope of whoever is being served, and `workspace` is the one that they are in."""

    def __init__(
        self, plane: ControlPlane, world: World, own_config: Callable[[], Config], workspace: Workspace
    ) -> None:
        self.plane = plane
        self.world = world
        self._own_config = own_config
        self._workspace = workspace

    def account(self, caller: Caller) -> Account:
        config = server_config(self._own_config(), caller.config)
        return Account(caller.variables, in_workspace(config, self._workspace.settings))

    def budget(self) -> Budget:
        return Budget.of(self._own_config())

    async def accept(self, name: str, cluster_name: str, wish: Wish, store: Store) -> RequestInfo:
        def record(tx: Transaction) -> tuple[Request, list[str]]:
            if earlier := requests.repeated(tx, wish.request_id, name):
                return earlier, []
            if before := clusters.find(tx, cluster_name):
                require_access(tx, self.world, before)
            first_event = events.last_sequence(tx, before.id) if before else 0
            cluster, job_ids = store(tx)
            sealed = renewed(self.world.vault, cluster.sealed_variables, wish.caller.variables)
            cluster = clusters.change(tx, cluster, None, sealed_variables=sealed, last_use=f"anysky {name}")
            request = Request(
                id=wish.request_id,
                name=name,
                owner=wish.caller.user,
                workspace=cluster.workspace,
                cluster_id=cluster.id,
                cluster_name=cluster.name,
                job_ids=list(job_ids),
                settings_version=cluster.settings_version,
                first_event=first_event,
                created_at=tx.now,
            )
            requests.add(tx, request)
            outcomes.answer_requests(tx, cluster)
            doomed = clusters.groups_of(tx, cluster.id) if name == "down" else []
            return request, [group.name for group in doomed if group.state == "deleting"]

        check_request_id(wish.request_id)
        await self.plane.caught_up()
        request, doomed = await self.world.database.run(record)
        self.plane.hurry(request.cluster_id, doomed)
        if name != "exec":
            self.plane.review_spending()
        return views.request_info(request)

    async def once(self, name: str, wish: Wish, attempt: Callable[[], Awaitable[RequestInfo]]) -> RequestInfo:
        """For a wish that may be refused before it comes to be stored."""

        def stored(tx: Transaction) -> RequestInfo | None:
            earlier = requests.repeated(tx, wish.request_id, name)
            return views.request_info(earlier) if earlier else None

        return await repeats.once(self.world.database, stored, attempt)

    async def at_rest(self, name: str) -> Cluster | None:
        """The cluster of that name, once a stop or removal that is under way has had time to finish."""
        await self.plane.caught_up()
        database = self.world.database
        cluster = await database.run(lambda tx: clusters.find(tx, name))
        if cluster is None or not is_winding_down(cluster) or (cluster.reason or "").startswith("cannot"):
            return cluster
        with contextlib.suppress(TimeoutError), database.following(cluster.id) as changed:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while (cluster := await database.run(lambda tx: clusters.find(tx, name))) and is_winding_down(
                    cluster
                ):
                    await changed.wait()
                    changed.clear()
        return cluster


def check_request_id(request_id: str) -> None:
    if not (request_id.replace("-", "").isalnum() and request_id.isascii() and 8 <= len(request_id) <= 64):
        raise InvalidInputError("A request's id is 8 to 64 letters, digits and dashes, such as a UUID.")
