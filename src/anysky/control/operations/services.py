"""The wishes about services: starting one, giving it another version, and taking it down."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from anysky.api.services import (
    RollbackCall,
    ServeCall,
    ServeDownCall,
    ServeUpCall,
    ServeUpdateCall,
    ServiceInfo,
    ServiceStatus,
)
from anysky.control.credentials import renew_kept, renewed_blueprint
from anysky.control.operations import launching, repeats
from anysky.control.operations.intake import Intake
from anysky.control.planning.marketplace import Marketplace
from anysky.control.services import views
from anysky.control.services.fleet import Fleet
from anysky.errors import AnyskyError, InvalidInputError, NotFoundError, ResourcesUnavailableError
from anysky.planner.replicas import autoscaling, hedging
from anysky.planner.scaling import Size
from anysky.spec.config import Config
from anysky.spec.names import check_cluster_name
from anysky.spec.replicas import replica_task
from anysky.state import buckets, requests, services
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.managed_rows import Blueprint
from anysky.state.services import Front, Service, Version

KEPT_VERSIONS = 10
_ENDPOINT_SECONDS = 60.0


class ServiceOperations:
    def __init__(self, intake: Intake, marketplace: Marketplace) -> None:
        self._intake = intake
        self._world = intake.world
        self._marketplace = marketplace

    async def listing(self) -> list[ServiceInfo]:
        await self._intake.plane.caught_up()
        return await self._world.database.view(
            lambda tx: [views.service_info(tx, self._world, each.id) for each in services.living(tx)]
        )

    async def up(self, name: str, call: ServeUpCall) -> ServiceInfo:
        """Returns once the endpoint listens. If it cannot, nothing is rented and nothing is kept."""
        check_cluster_name(name)

        def store(tx: Transaction, front: Front, blueprint: Blueprint) -> Fleet:
            if services.find(tx, name) is not None:
                hint = f"Change it with `anysky serve update {name}`, or choose another name with -n."
                raise InvalidInputError(f"There is already a service named {name}.", hint)
            service = Service(
                id=f"service-{self._world.token(16)}",
                name=name,
                live_name=name,
                owner=call.caller.user,
                workspace=call.caller.workspace,
                size=Size(front.spec.replica_policy.min_replicas),
                host=call.host,
                port=call.port,
                created_at=tx.now,
            )
            services.add(tx, service, ("note", f"{call.caller.user} asked for service {name}"))
            services.add_version(tx, self._version(tx, service, front, blueprint))
            return Fleet(tx, self._world.vault, service.id)

        service = await self._accept_planned("up", call, store)
        await self._intake.plane.step_service(service.id, _ENDPOINT_SECONDS)
        stored = await self._world.database.run(lambda tx: services.get(tx, service.id))
        if stored.trouble is not None and not stored.last_replica_id:
            if (stored.wanted, stored.version) == ("up", 1):
                undo = ServeDownCall(caller=call.caller, request_id=self._world.token(32), purge=True)
                await self.down(name, undo)
                await self._intake.plane.step_service(service.id, _ENDPOINT_SECONDS)
            raise AnyskyError(f"Service {name} was not started. {stored.trouble}")
        return await self._settled(service)

    async def update(self, name: str, call: ServeUpdateCall) -> ServiceInfo:
        def store(tx: Transaction, front: Front, blueprint: Blueprint) -> Fleet:
            service = self._changeable(tx, name)
            tx.scope.require_here(service, f"Service {name}")
            version = self._version(tx, service, front, blueprint)
            return self._move_to(tx, service, version, call, f"{call.caller.user} updated the service")

        return await self._moved(await self._accept_planned("update", call, store))

    async def roll_back(self, name: str, call: RollbackCall) -> ServiceInfo:
        def store(tx: Transaction) -> Fleet:
            service, vault = self._changeable(tx, name), self._world.vault
            version = _earlier(service, services.versions_of(tx, service.id), call.version)
            renewed = renewed_blueprint(vault, version.sealed_blueprint, call.caller.variables)
            news = f"{call.caller.user} went back to what version {version.number} was"
            return self._move_to(tx, service, replace(version, sealed_blueprint=renewed), call, news)

        return await self._moved(await self._accept("rollback", call, store))

    async def down(self, name: str, call: ServeDownCall) -> None:
        def store(tx: Transaction) -> Fleet:
            fleet = Fleet(tx, self._world.vault, _own_service(tx, name).id)
            if call.replica_id is None:
                wanted = "purged" if call.purge or fleet.service.wanted == "purged" else "down"
                fleet.change(("step", f"{call.caller.user} took the service down"), wanted=wanted)
            elif (replica := views.existing_replica(tx, name, call.replica_id)).state != "gone":
                reason = f"{call.caller.user} took it down"
                if call.purge and replica.state != "leaving":
                    fleet.dismiss(replica, reason)
                if call.purge:
                    fleet.give_back(replica, reason, purge=True)
                else:
                    fleet.drain(replica, reason)
            return fleet

        await self._accept("down", call, store)

    async def _accept_planned(
        self, verb: str, call: ServeCall, store: Callable[[Transaction, Front, Blueprint], Fleet]
    ) -> Service:
        async def attempt() -> Service:
            front, blueprint = await self._plan(call)
            return await self._accept(verb, call, lambda tx: store(tx, front, blueprint))

        return await repeats.once(self._world.database, lambda tx: _told(tx, verb, call.request_id), attempt)

    async def _accept(
        self, verb: str, call: ServeCall | RollbackCall | ServeDownCall, store: Callable[[Transaction], Fleet]
    ) -> Service:
        def record(tx: Transaction) -> tuple[Service, set[str]]:
            if earlier := _told(tx, verb, call.request_id):
                return earlier, set()
            fleet = store(tx)
            service = fleet.service
            renew_kept(tx, self._world.vault, service.id, call.caller.variables)
            requests.add_done(tx, call.request_id, f"serve {verb}", call.caller.user, service)
            return service, fleet.effects.wake

        service, cluster_ids = await self._world.database.run(record)
        for cluster_id in sorted(cluster_ids):
            self._intake.plane.wake(cluster_id)
        self._intake.plane.wake_service(service.id)
        return service

    async def _moved(self, service: Service) -> ServiceInfo:
        info = await self._settled(service)
        if info.status == ServiceStatus.CONTROLLER_FAILED:
            raise AnyskyError(
                f"Service {info.name} has version {info.version}, but its endpoint does not: {info.reason}",
                f"It follows once that is put right. `anysky serve rollback {info.name}` goes back.",
            )
        return info

    async def _settled(self, service: Service) -> ServiceInfo:
        await self._intake.plane.step_service(service.id, _ENDPOINT_SECONDS)
        return await self._world.database.view(
            lambda tx: views.service_info(tx, self._world, views.existing_service(tx, service.name).id)
        )

    async def _plan(self, call: ServeCall) -> tuple[Front, Blueprint]:
        task, spec = replica_task(call.replica.task)
        if (spec.tls is None) != (call.certificate is None):
            raise InvalidInputError("A service with `tls` is sent with its certificate, and no other is.")
        caller, asked = call.caller, replace(call.replica, task=task)
        wish, offers = await launching.plan_ahead(self._intake, self._marketplace, caller, asked)
        for market in hedging.mix(spec.replica_policy, 1, 0):
            if not hedging.ranked(offers, market, (), {}, 0):
                problem = (
                    f"The service needs {market.replace('_', '-')} replicas too, and no place offers them."
                )
                raise ResourcesUnavailableError(
                    problem, "Allow more places, or remove the on-demand fallback."
                )
        config = Config(wish.config)
        front = Front(
            spec,
            call.certificate,
            config.get("serve.data_plane", "builtin"),
            config.get("serve.private_network", False),
            autoscaling.capacity(spec.replica_policy, offers[0]),
        )
        return front, Blueprint.of(caller, [wish], [offers])

    def _changeable(self, tx: Transaction, name: str) -> Service:
        service = _own_service(tx, name)
        if service.wanted != "up":
            raise InvalidInputError(f"Service {name} is being taken down.", "Start it again once it is gone.")
        return service

    def _version(self, tx: Transaction, service: Service, front: Front, blueprint: Blueprint) -> Version:
        wish, probe, vault = blueprint.tasks[0], front.spec.readiness_probe, self._world.vault
        buckets.attach_keeper(tx, service.id, wish.buckets)
        config = Config(wish.config).without("serve", "budget").data
        # A fallback adds on-demand twins to the resources, and must restart nothing.
        kinds = {msgspec.json.encode(replace(each, use_spot=False)) for each in wish.task.resources}
        task = replace(wish.task, config={}, resources=())
        made_from = replace(wish, task=task, config=config, ceiling=None)
        # A new probe may be wrong, so it is tried on new replicas.
        inputs = [made_from, sorted(kinds), any(each.use_spot for each in wish.task.resources)]
        inputs += [front.spec.ports, probe.path, probe.post_data, probe.headers]
        return Version(
            service_id=service.id,
            number=service.version,
            digest=vault.fingerprint(msgspec.json.encode(inputs, order="sorted")),
            sealed_front=vault.seal(front),
            sealed_blueprint=vault.seal(blueprint),
            trees=[each.tree for each in wish.uploads],
        )

    def _move_to(
        self,
        tx: Transaction,
        service: Service,
        version: Version,
        call: ServeUpdateCall | RollbackCall,
        news: str,
    ) -> Fleet:
        fleet = Fleet(tx, self._world.vault, service.id)
        earlier, number = services.versions_of(tx, service.id), service.version + 1
        has_served = any(each.has_served and each.digest == version.digest for each in earlier.values())
        fresh = replace(version, number=number, has_served=has_served, failures=0, reason=None, not_before=0)
        services.add_version(tx, fresh)
        proven = [each.number for each in earlier.values() if each.has_served]
        needed = {*proven[-1:], *(each.version for each in services.replicas_of(tx, service.id))}
        services.forget_versions(tx, service.id, sorted({*list(earlier)[: 1 - KEPT_VERSIONS]} - needed))
        event: Event = ("note", f"{news}: this is version {number}")
        fleet.change(event, version=number, mode=call.mode)
        return fleet


def _told(tx: Transaction, verb: str, request_id: str) -> Service | None:
    earlier = requests.repeated(tx, request_id, f"serve {verb}")
    return services.get(tx, earlier.cluster_id) if earlier else None


def _own_service(tx: Transaction, name: str) -> Service:
    service = views.existing_service(tx, name)
    tx.scope.require_own(service, f"Service {name}")
    return service


def _earlier(service: Service, versions: dict[int, Version], number: int | None) -> Version:
    earlier = [each for each in versions.values() if each.number != service.version]
    found = [each for each in earlier if (each.has_served if number is None else each.number == number)]
    if found:
        return found[-1]
    known = ", ".join(str(each.number) for each in earlier)
    hint = f"Its earlier versions: {known}. Choose one with --to." if earlier else "It has had only one."
    which = "that has served" if number is None else str(number)
    raise NotFoundError(f"Service {service.name} has no earlier version {which}.", hint)
