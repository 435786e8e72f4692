"""The reconciler of one service: a step changes its rows, and then tells the gateway."""

import math
from collections.abc import Callable

from anysky.control.clusters.keepers import ClusterHandles, Follows
from anysky.control.coordination.workqueue import AT_ONCE, Finished, backoff, warn_of_fault
from anysky.control.money.budget import Budget
from anysky.control.services.fleet import Fleet
from anysky.control.services.observing import observe
from anysky.control.services.routing import route_of
from anysky.control.services.scaling import Scaling
from anysky.control.world import World
from anysky.gateway.contract import GatewayUnavailable, Report, Route
from anysky.state import services
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.leases import Lease

# A step that is this late shows that the server was asleep.
_LATE_SECONDS = 10.0


class ServiceReconciler:
    def __init__(self, world: World, lease: Lease, wake: Callable[[], None], handles: ClusterHandles) -> None:
        self._world = world
        self._lease = lease
        self._handles = handles
        self._follows = Follows(world, handles, wake)
        self._unsubscribe = world.gateway.subscribe(lease.object_id, self._hear_gateway)
        self._is_news: Callable[[Report | None], bool] | None = None  # between steps
        self._outage: str | None = None
        self._failed_calls = 0
        self._has_tried_withdrawing = self._is_withdrawn = False
        self._watched_since = world.now()
        self._due = math.inf

    async def step(self) -> float | None:
        report, caps = self._world.gateway.report(self._lease.object_id), self._handles.budget()
        self._is_news = None
        if report is None or self._world.now() > self._due + _LATE_SECONDS:
            self._watched_since = self._world.now()
        fleet, route = await self._lease.run(lambda tx: self._advance(tx, report, caps))
        self._due = min(fleet.effects.due, default=math.inf)
        delay = await self._follows.carry_out(fleet.effects)
        if fleet.service.ended_at is not None:
            raise Finished
        try:
            has_news = await self._tell_gateway(route, report)
        except GatewayUnavailable as error:
            self._outage, self._failed_calls = str(error), self._failed_calls + 1
            pause = AT_ONCE if self._failed_calls == 1 else backoff(self._failed_calls)
            return pause if delay is None else min(delay, pause)
        self._outage, self._failed_calls = None, 0
        if has_news:
            return AT_ONCE
        gist = _gist_for(fleet)
        self._is_news = lambda latest: gist(latest) != gist(report)
        return delay

    async def report_fault(self, error: Exception) -> None:
        await warn_of_fault(self._lease, error)

    def close(self) -> None:
        self._unsubscribe()
        self._follows.close()

    def _hear_gateway(self) -> None:
        if self._is_news is None or self._is_news(self._world.gateway.report(self._lease.object_id)):
            self._follows.hear()

    def _advance(self, tx: Transaction, report: Report | None, caps: Budget) -> tuple[Fleet, Route | None]:
        fleet = Fleet(tx, self._world.vault, self._lease.object_id)
        if fleet.service.ended_at is not None:
            return fleet, None
        for replica in list(fleet.replicas.values()):
            observe(fleet, replica, report, self._watched_since)
        if fleet.service.wanted != "up":
            self._wind_down(fleet)
            return fleet, None
        self._note_endpoint(fleet, report)
        if fleet.service.last_replica_id or (report is not None and report.error is None):
            Scaling(fleet, self._world, caps).adjust(report)  # nothing is rented for want of an endpoint
        return fleet, route_of(fleet, self._world)

    def _note_endpoint(self, fleet: Fleet, report: Report | None) -> None:
        trouble = report.error if report else self._outage or fleet.service.trouble
        event: Event = ("warning", trouble) if trouble else ("done", "The gateway listens again")
        fleet.change(event, trouble=trouble)
        if report is not None and report.port is not None:
            fleet.change(("done", f"The gateway listens on port {report.port}"), port=report.port)
        if report is not None and report.revision > fleet.service.revision:  # this database is from a backup
            fleet.change(None, revision=report.revision, route_digest="")

    async def _tell_gateway(self, route: Route | None, before: Report | None) -> bool:
        """Returns whether that calls for another step."""
        gateway = self._world.gateway
        if route is None:
            if self._is_withdrawn:
                return False
            self._has_tried_withdrawing = True
            await gateway.withdraw(self._lease.object_id)
            self._is_withdrawn = True
            return True
        if before is not None and before.revision == route.revision:
            return False  # also after an error, since the gateway tries again by itself
        after = await gateway.publish(route)
        return before is None or (before.revision, before.error) != (after.revision, after.error)

    def _wind_down(self, fleet: Fleet) -> None:
        is_purged = fleet.service.wanted == "purged"
        for replica in fleet.having("starting", "ready", "draining"):
            fleet.dismiss(replica, "its service is taken down")
        for replica in fleet.having("leaving") if is_purged else ():
            fleet.give_back(replica, "its service is purged", purge=True)
        if not fleet.having("leaving") and (
            self._is_withdrawn or (is_purged and self._has_tried_withdrawing)
        ):
            fleet.change(
                ("done", f"Service {fleet.service.name} is down"), ended_at=fleet.tx.now, live_name=None
            )
            services.forget_versions(fleet.tx, fleet.service.id, list(fleet.versions))
        else:
            fleet.change(None, trouble=self._outage)


def _gist_for(fleet: Fleet) -> Callable[[Report | None], object]:
    """What of a report bears on the service. Under load there is a new one every few seconds."""
    policy = fleet.front(fleet.in_force.number).spec.replica_policy
    scales, draining = policy.most > policy.min_replicas, {each.id for each in fleet.having("draining")}

    def gist(report: Report | None) -> object:
        if report is None:
            return None
        targets = {
            number: (each.is_healthy, each.failure is None, number in draining and not each.in_flight)
            for number, each in report.targets.items()
        }
        load = scales and (report.requests_per_second, report.in_flight, report.waiting)
        return report.revision, report.port, report.error, targets, load

    return gist
