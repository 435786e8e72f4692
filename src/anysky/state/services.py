"""Services, their versions and their replicas: the rows, and the transitions that change them."""

from typing import Literal

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from anysky.api.services import Certificate, ReplicaStatus, UpdateMode
from anysky.planner.replicas.hedging import Market, Record
from anysky.planner.scaling import Size
from anysky.spec.service import ServiceSpec
from anysky.state import events
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.scope import EVERYTHING, name_taken
from anysky.state.tables import replicas, service_versions, services

# A version whose replicas fail this often before any was ready gets no more.
MOST_FAILURES = 3

# starting ─▶ ready ─▶ draining; any of those ─▶ leaving ─▶ gone
ReplicaState = Literal["starting", "ready", "draining", "leaving", "gone"]


class Service(Struct, frozen=True, kw_only=True):
    id: str  # names its lease, its events, its route and the clusters that it keeps
    name: str
    live_name: str | None
    owner: str
    workspace: str = "default"
    wanted: Literal["up", "down", "purged"] = "up"
    mode: UpdateMode = "rolling"
    version: int = 1
    size: Size
    host: str
    port: int | None  # None until the gateway has chosen one
    revision: int = 0  # of its route
    route_digest: str = ""
    trouble: str | None = None  # why the gateway does not listen
    hindrance: str | None = None  # why a replica that it lacks is not started
    preemptions: Record = {}
    last_replica_id: int = 0
    created_at: float
    ended_at: float | None = None


class Front(Struct, frozen=True):
    """What the reconciler needs of a version at every step. It holds secrets."""

    spec: ServiceSpec
    certificate: Certificate | None
    data_plane: str
    is_direct: bool  # replicas are reached at their private addresses
    capacity: float  # of a replica in its best place


class Version(Struct, frozen=True, kw_only=True):
    service_id: str
    number: int
    digest: str  # of all that its replicas are made from
    sealed_front: bytes
    sealed_blueprint: bytes
    trees: list[str]
    has_served: bool = False
    failures: int = 0  # of its replicas, in a row
    reason: str | None = None  # what became of the last of those
    not_before: float = 0

    @property
    def is_hopeless(self) -> bool:
        return self.failures >= MOST_FAILURES and not self.has_served


class Replica(Struct, frozen=True, kw_only=True):
    service_id: str
    id: int
    version: int
    cluster_id: str
    market: Market
    state: ReplicaState = "starting"
    since: float  # when it entered that state
    port: int | None = None  # known once its script runs
    silent_since: float | None = None  # its probes have failed from then on
    last_revision: int = 0  # of the last route in which it took requests
    ending: ReplicaStatus | None = None  # unless it was merely given back
    reason: str | None = None


def get(tx: Transaction, service_id: str) -> Service:
    return tx.rows(Service, sa.select(services).where(services.c.id == service_id))[0]


def find(tx: Transaction, name: str) -> Service | None:
    return tx.scope.seen(tx.row(Service, sa.select(services).where(services.c.live_name == name)))


def living(tx: Transaction) -> list[Service]:
    query = sa.select(services).where(services.c.live_name.is_not(None))
    return tx.scope.among(tx.rows(Service, query.order_by(services.c.created_at)))


def add(tx: Transaction, service: Service, event: Event) -> None:
    if tx.scope.visible is not None and find(tx.within(EVERYTHING), service.name):
        raise name_taken(f"The service name {service.name}")
    tx.insert(services, service)
    events.record(tx, service.id, *event)


def change(tx: Transaction, service: Service, event: Event | None, **changes: object) -> Service:
    """Leaves the version and the wish that `service` was read with, and no other."""
    changed = replace(service, **changes)
    if changed != service:
        own = services.c
        as_read = (own.id == service.id, own.version == service.version, own.wanted == service.wanted)
        tx.update(services, *as_read, **changes)
        if event is not None:
            events.record(tx, service.id, *event)
    return changed


def versions_of(tx: Transaction, service_id: str) -> dict[int, Version]:
    """Oldest first."""
    query = sa.select(service_versions).where(service_versions.c.service_id == service_id)
    return {each.number: each for each in tx.rows(Version, query.order_by(service_versions.c.number))}


def every_version(tx: Transaction) -> list[Version]:
    return tx.rows(Version, sa.select(service_versions))


def add_version(tx: Transaction, version: Version) -> None:
    tx.insert(service_versions, version)


def change_version(tx: Transaction, version: Version, **changes: object) -> Version:
    changed = replace(version, **changes)
    if changed != version:
        own = service_versions.c
        tx.update(
            service_versions, own.service_id == version.service_id, own.number == version.number, **changes
        )
    return changed


def forget_versions(tx: Transaction, service_id: str, numbers: list[int]) -> None:
    own = service_versions.c
    tx.connection.execute(
        service_versions.delete().where(own.service_id == service_id, own.number.in_(numbers))
    )


def replicas_of(tx: Transaction, service_id: str) -> list[Replica]:
    query = sa.select(replicas).where(replicas.c.service_id == service_id, replicas.c.state != "gone")
    return tx.rows(Replica, query.order_by(replicas.c.id))


def last_mishaps(tx: Transaction, service_id: str, count: int) -> list[Replica]:
    own = replicas.c
    query = sa.select(replicas).where(
        own.service_id == service_id, own.state == "gone", own.ending.is_not(None)
    )
    return tx.rows(Replica, query.order_by(own.id.desc()).limit(count))


def get_replica(tx: Transaction, service_id: str, replica_id: int) -> Replica | None:
    own = replicas.c
    return tx.row(Replica, sa.select(replicas).where(own.service_id == service_id, own.id == replica_id))


def add_replica(tx: Transaction, replica: Replica, event: Event) -> None:
    tx.insert(replicas, replica)
    events.record(tx, replica.service_id, *event)


def change_replica(tx: Transaction, replica: Replica, event: Event | None, **changes: object) -> Replica:
    """A change of state must give its cause."""
    if "state" in changes:
        assert event is not None
        changes["since"] = tx.now
    changed, own = replace(replica, **changes), replicas.c
    if changed != replica:
        as_read = (own.service_id == replica.service_id, own.id == replica.id, own.state == replica.state)
        tx.update(replicas, *as_read, **changes)
        if event is not None:
            events.record(tx, replica.service_id, *event)
    return changed
