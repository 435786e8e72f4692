"""Services and their replicas."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace
from yarl import URL

from anysky.api.records import EventInfo
from anysky.api.services import (
    GatewayLog,
    ReplicaInfo,
    RollbackCall,
    ServeDownCall,
    ServeUpCall,
    ServeUpdateCall,
    ServiceInfo,
)
from anysky.control.services import views
from anysky.errors import PermissionDeniedError
from anysky.gateway.listening import FIRST_PORT
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.state import events

routes = Routes()
Position = Annotated[int, Meta(ge=0, lt=2**31)]


@routes("GET", "/services", Need.VIEWER)
async def list_services(services: Services) -> list[ServiceInfo]:
    """Oldest first."""
    return [as_reached(services, each) for each in await services.serving.listing()]


@routes("POST", "/services/{name}/up", Need.USER, does="serve.up")
async def serve_up(services: Services, name: str, body: ServeUpCall) -> ServiceInfo:
    """Answers once the endpoint listens. It holds requests until a replica is ready."""
    if services.visitor.is_remote:
        if body.host != "127.0.0.1" or (body.port or FIRST_PORT) < FIRST_PORT:
            hint = f"Leave out --host, and choose a --port from {FIRST_PORT} on, or none."
            raise PermissionDeniedError("Where the server listens is not a remote user's to choose.", hint)
        body = replace(body, host=services.process_state.settings.last_good().get("serve.host", "0.0.0.0"))
    return as_reached(services, await services.serving.up(name, body))


@routes("POST", "/services/{name}/update", Need.USER, does="serve.update")
async def serve_update(services: Services, name: str, body: ServeUpdateCall) -> ServiceInfo:
    """Adds a version. Replicas are replaced only if what they are made from has changed."""
    return as_reached(services, await services.serving.update(name, body))


@routes("POST", "/services/{name}/rollback", Need.USER, does="serve.rollback")
async def serve_rollback(services: Services, name: str, body: RollbackCall) -> ServiceInfo:
    """Adds a version that is a copy of an earlier one."""
    return as_reached(services, await services.serving.roll_back(name, body))


@routes("POST", "/services/{name}/down", Need.USER, does="serve.down")
async def serve_down(services: Services, name: str, body: ServeDownCall) -> None:
    """The service stays listed until its replicas are confirmed gone."""
    await services.serving.down(name, body)


@routes("GET", "/services/{name}/replicas/{replica_id}", Need.VIEWER)
async def replica(services: Services, name: str, replica_id: Position) -> ReplicaInfo:
    """Also one that is gone."""
    return await services.world.database.view(
        lambda tx: views.replica_info(tx, views.existing_replica(tx, name, replica_id))
    )


@routes("GET", "/services/{name}/events", Need.VIEWER)
async def service_events(services: Services, name: str, after: Position = 0) -> list[EventInfo]:
    """Oldest first."""
    return await services.world.database.view(
        lambda tx: events.after(tx, views.existing_service(tx, name).id, after)
    )


@routes("GET", "/services/{name}/gateway-log", Need.VIEWER)
async def gateway_log(services: Services, name: str, offset: Position = 0) -> GatewayLog:
    """What the gateway has noted about the service since `offset`."""
    service = await services.world.database.view(lambda tx: views.existing_service(tx, name))
    content = services.world.gateway.log(service.id)
    start = offset if offset <= len(content) else 0  # it has been cut short
    return GatewayLog(content[start:].decode(errors="replace"), len(content))


def as_reached(services: Services, info: ServiceInfo) -> ServiceInfo:
    """From elsewhere, a gateway that listens on all addresses has the name that the config gives it."""
    config = services.process_state.settings.last_good()
    host = config.get("serve.public_host") or URL(config.get("api_server.public_url", "")).host
    if not (host and info.endpoint and info.listens_on in ("0.0.0.0", "::")):
        return info
    return replace(info, endpoint=str(URL(info.endpoint).with_host(host)))
