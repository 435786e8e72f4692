"""Requests: listing, following and cancelling them."""

import contextlib
from typing import Annotated

import msgspec
from aiohttp import web

from anysky.api.calls import Call
from anysky.api.records import RequestInfo
from anysky.control import streams, views
from anysky.control.operations import lifecycle
from anysky.errors import InvalidInputError, NotFoundError
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.state import events, requests
from anysky.state.database import Transaction
from anysky.state.rows import Request

routes = Routes()
_MOST_IDS = 500
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


@routes("GET", "/requests", Need.VIEWER)
async def list_requests(
    services: Services,
    ids: str = "",
    finished: bool = False,
    cluster: str | None = None,
    limit: Count = 0,
    all_users: bool = False,
) -> list[RequestInfo]:
    """Newest first. `ids` are prefixes, separated by commas. A limit of 0 is none."""
    prefixes = [prefix for prefix in ids.split(",") if prefix]

    def search(tx: Transaction) -> list[Request]:
        owner = None if all_users or prefixes else tx.scope.user
        return requests.search(
            tx,
            prefixes[:_MOST_IDS],
            running_only=not finished,
            cluster=cluster,
            limit=limit or None,
            owner=owner,
        )

    return [views.request_info(request) for request in await services.world.database.view(search)]


@routes("GET", "/requests/{prefix}/updates", Need.VIEWER)
async def request_updates(
    services: Services,
    request: web.Request,
    prefix: str,
    after: Count = 0,
    tail: Count = 0,
    follow: bool = True,
) -> web.StreamResponse:
    """A line of JSON for each event after the given one, `{}` as a heartbeat, and last the request."""
    found = await services.world.database.run(lambda tx: _one(tx, prefix))
    if tail:
        last = found.last_event or await services.world.database.run(
            lambda tx: events.last_sequence(tx, found.cluster_id)
        )
        after = last - tail
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson", "X-Accel-Buffering": "no"})
    await response.prepare(request)
    async with contextlib.aclosing(streams.request_updates(services.world, found, after, follow)) as news:
        async for update in news:
            await response.write(msgspec.json.encode(update) + b"\n")
    return response


@routes("POST", "/requests/{prefix}/cancel", Need.USER, does="api.cancel")
async def cancel_request(services: Services, prefix: str, body: Call) -> RequestInfo:
    """Cancels a launch, exec or start, and gives back the machines that it alone asked for."""
    found = await services.world.database.run(lambda tx: _one(tx, prefix))
    return await lifecycle.cancel_request(services.intake, found.id, body.caller.user)


def _one(tx: Transaction, prefix: str) -> Request:
    if exact := requests.get(tx, prefix):
        return exact
    found = requests.search(tx, [prefix], running_only=False, cluster=None, limit=2)
    if not found:
        raise NotFoundError(f"There is no request {prefix}.", "`anysky api status -a` lists the recent ones.")
    if len(found) > 1:
        raise InvalidInputError(f"Several requests start with {prefix}.", "Give more of the id.")
    return found[0]
