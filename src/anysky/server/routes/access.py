"""Reaching into a node: shells, copies, tunnels and SSH, each over a WebSocket."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from aiohttp import WSCloseCode, WSMsgType, web

from anysky.agent.protocol import marks
from anysky.agent.protocol.link import Link, LinkBroken, Refusal, Stream
from anysky.api.calls import SessionOrder
from anysky.api.protocol import HEARTBEAT_SECONDS
from anysky.api.records import SshAccess
from anysky.control.guards import existing, no_such_cluster, require_access, require_running
from anysky.control.machines import node_name
from anysky.errors import ClusterNotUpError, NotFoundError
from anysky.server import ssh_gateway
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.state import clusters
from anysky.state.database import Transaction
from anysky.state.rows import Cluster

routes = Routes()
Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]
_LINK_SECONDS = 20


@routes("GET", "/ssh-access", Need.VIEWER)
async def ssh_access(services: Services) -> SshAccess:
    """What a client needs to write its SSH config."""
    key = await ssh_gateway.host_key(services.notebook)
    sizes = await services.world.database.view(lambda tx: clusters.hosts_by_name(tx, tx.scope.user))
    return SshAccess(key.export_public_key().decode().strip(), sizes)


@routes("GET", "/nodes/{node}/session", Need.USER, does="shell")
async def session(services: Services, request: web.Request, node: str) -> web.WebSocketResponse:
    """A WebSocket to a program on `CLUSTER` or `CLUSTER-workerN`.

    The first message is JSON: `command`, `archive`, `terminal`. The others start with a channel byte.
    """
    async with _link_to(services, node) as link:
        socket = await _accept(request)
        try:
            order = msgspec.json.decode(await socket.receive_bytes(), type=SessionOrder)
        except (TypeError, msgspec.DecodeError):
            await socket.close(code=WSCloseCode.UNSUPPORTED_DATA)
            return socket
        with link.open("session", **msgspec.to_builtins(order)) as stream:
            return await _relay(socket, stream)


@routes("GET", "/nodes/{node}/tunnel", Need.USER, does="forward")
async def tunnel(services: Services, request: web.Request, node: str, port: Port) -> web.WebSocketResponse:
    """A WebSocket to a TCP port on the node's loopback. Messages start with a channel byte."""
    async with _link_to(services, node) as link:
        socket = await _accept(request)
        with link.open("tunnel", host="localhost", port=port) as stream:
            return await _relay(socket, stream)


@routes("GET", "/nodes/{node}/ssh", Need.USER, does="ssh")
async def ssh(services: Services, request: web.Request, node: str) -> web.WebSocketResponse:
    """A WebSocket that carries the SSH protocol. The server speaks it, so the node needs no sshd."""
    async with _link_to(services, node) as link:
        socket = await _accept(request)
        await ssh_gateway.serve(socket, link, await ssh_gateway.host_key(services.notebook))
        return socket


async def _accept(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(compress=False, timeout=HEARTBEAT_SECONDS)
    await socket.prepare(request)
    return socket


@contextlib.asynccontextmanager
async def _link_to(services: Services, node: str) -> AsyncIterator[Link]:
    def locate(tx: Transaction) -> tuple[Cluster, int]:
        cluster, rank = _locate(tx, node)
        require_access(tx, services.world, cluster)
        return cluster, rank

    await services.plane.caught_up()
    cluster, rank = await services.world.database.run(locate)
    require_running(cluster)
    async with services.plane.linked(cluster.id, rank, _LINK_SECONDS) as link:
        if link is None:
            reason = (await services.world.database.run(lambda tx: existing(tx, cluster.name))).reason
            raise ClusterNotUpError(
                f"The {node_name(rank)} of {cluster.name} cannot be reached: {reason or 'no answer'}."
            )
        yield link


def _locate(tx: Transaction, node: str) -> tuple[Cluster, int]:
    if cluster := clusters.find(tx, node):
        return cluster, 0
    name, _, number = node.rpartition("-worker")
    if not number.isdecimal() or (cluster := clusters.find(tx, name)) is None:
        raise no_such_cluster(tx, node)
    if not 0 < int(number) < (hosts := clusters.hosts_of(tx, cluster.id)):
        raise NotFoundError(f"Cluster {name} has {hosts - 1} workers, so there is no {node}.")
    return cluster, int(number)


async def _relay(socket: web.WebSocketResponse, stream: Stream) -> web.WebSocketResponse:
    async def inward() -> None:
        with contextlib.suppress(LinkBroken, Refusal):
            async for message in socket:
                if message.type == WSMsgType.BINARY:
                    await stream.send(message.data)
            stream.close()

    task = asyncio.create_task(inward())
    try:
        async for data in stream:
            await socket.send_bytes(data)
    except (LinkBroken, Refusal) as error:
        cause = f"the link to the node broke: {error}" if isinstance(error, LinkBroken) else str(error)
        await socket.send_bytes(marks.FAILURE + cause.encode())
    finally:
        task.cancel()
        await asyncio.wait([task])
    await socket.close()
    return socket
