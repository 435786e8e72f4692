"""One service in the gateway: its port, the data plane that serves it, and its report."""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from collections.abc import Callable, Collection

from anysky.api.services import Certificate
from anysky.gateway.balancer import Balancer
from anysky.gateway.contract import Report, Route, TargetReport
from anysky.gateway.front import HEAD_SECONDS, Front
from anysky.gateway.haproxy.plane import HaproxyPlane
from anysky.gateway.listening import BACKLOG, CannotServe, listen, tls_context
from anysky.gateway.load import TICK_SECONDS
from anysky.gateway.replica import Replica
from anysky.gateway.service_log import ServiceLog
from anysky.gateway.tunnels import OpenLink
from anysky.spec.service import POLICIES

log = logging.getLogger(__name__)

_REPORT_SECONDS = 2


class Endpoint:
    """It holds the listening socket and lends copies, so a change of data plane refuses no connection."""

    def __init__(
        self,
        route: Route,
        port: int | None,
        service_log: ServiceLog,
        open_link: OpenLink,
        announce: Callable[[Report], None],
    ) -> None:
        self.route = route
        self.port = port
        self.error: str | None = None
        self._log = service_log
        self._announce = announce
        self._is_urgent = asyncio.Event()
        self.balancer = Balancer(route, service_log, open_link, self._is_urgent.set)
        self.fronts: set[Front] = set()
        self._haproxy = HaproxyPlane(self.balancer, lambda: Front(self.balancer, self.fronts, True))
        self._socket: socket.socket | None = None
        self._host = route.host
        self._server: asyncio.AbstractServer | None = None
        self._certificate: Certificate | None = None
        self._revision = 0
        self._tick_at = self._report_at = 0.0
        self._is_stopped = False
        self._announced: Report | None = None
        self._changing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._reserved: Collection[int] = ()

    async def follow(self, route: Route, reserved_ports: Collection[int]) -> Report:
        async with self._changing:
            self.route, self._reserved = route, reserved_ports
            self.balancer.follow(route)
            await self._serve()
            await self._haproxy.synchronize()
            self._revision = route.revision
            self._task = self._task or asyncio.create_task(self._keep_time())
            return self._announce_changes()

    def in_flight(self, replica: Replica) -> int:
        return replica.in_flight + self._haproxy.in_flight(replica)

    @property
    def waiting(self) -> int:
        return len(self.balancer.queue) + self._haproxy.waiting

    async def is_idle(self) -> bool:
        async with self._changing:
            await self._haproxy.synchronize()
            return not self._requests_inside()

    def report(self) -> Report:
        load = self.balancer.load
        median, p99 = load.median_and_p99()
        return Report(
            revision=self._revision,
            port=self.port,
            error=self.error,
            requests_per_second=load.requests_per_second,
            in_flight=load.mean_in_flight,
            waiting=self.waiting,
            latency_p50=median,
            latency_p99=p99,
            targets={
                each.id: TargetReport(
                    is_healthy=each.is_healthy, failure=each.failure, in_flight=self.in_flight(each)
                )
                for each in self.balancer.replicas.values()
            },
        )

    async def stop_listening(self) -> None:
        """For good. Requests that are inside go on."""
        async with self._changing:
            self._is_stopped = True
            self._let_go_of_port()
            self._haproxy.hide_from_successor()

    async def close(self) -> None:
        await self.stop_listening()
        if self._task is not None:
            self._task.cancel()
        for front in list(self.fronts):
            front.abort()
        self.balancer.close()
        await self._haproxy.close()
        self._log.flush()

    async def _serve(self) -> None:
        route, error = self.route, None
        try:
            if route.policy not in POLICIES or route.data_plane not in ("builtin", "haproxy"):
                raise CannotServe(f"this gateway has no policy {route.policy} on {route.data_plane}")
            context = tls_context(route.certificate) if route.certificate else None
            listener = self._bind()
            if route.data_plane == "haproxy":
                await self._haproxy.serve(route, listener)
                self._stop_server()
            else:
                await self._serve_built_in(listener, context)
                self._haproxy.retire()
        except CannotServe as refusal:
            error = str(refusal)
            if self._server is None and not self._haproxy.is_serving:
                self._let_go_of_port()  # or clients would connect and hang
        if error is not None and error != self.error:
            self._log.write(f"The route is not in force: {error}.")
        self.error = error

    def _bind(self) -> socket.socket:
        route = self.route
        port = route.port or self.port
        if self._socket is None or (route.host, port) != (self._host, self.port):
            if port == self.port:
                self._let_go_of_port()
            listener = listen(route.host, port, self._reserved)
            self._let_go_of_port()
            self._socket, self._host, self.port = listener, route.host, listener.getsockname()[1]
            self._log.write(f"Listening on {self._host}:{self.port}.")
        return self._socket

    async def _serve_built_in(self, listener: socket.socket, context: ssl.SSLContext | None) -> None:
        if self._server is None or self._certificate != self.route.certificate:
            server = await asyncio.get_running_loop().create_server(
                lambda: Front(self.balancer, self.fronts),
                sock=listener.dup(),
                backlog=BACKLOG,
                ssl=context,
                ssl_handshake_timeout=HEAD_SECONDS if context else None,
            )
            self._stop_server()
            self._server, self._certificate = server, self.route.certificate

    def _stop_server(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            server.close()
            for front in self.fronts:
                front.is_last_request = True

    def _let_go_of_port(self) -> None:
        self._stop_server()
        self._haproxy.retire()
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    async def _keep_time(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(0.002, self._tick_at - time.monotonic())):
                    await self._is_urgent.wait()
            try:
                async with self._changing:
                    await self._catch_up()
            except Exception:
                log.exception("the upkeep of %s failed", self.route.name)
                await asyncio.sleep(_REPORT_SECONDS)

    async def _catch_up(self) -> None:
        is_urgent, now = self._is_urgent.is_set(), time.monotonic()
        self._is_urgent.clear()
        is_urgent |= await self._haproxy.synchronize()
        is_due = now >= self._report_at
        if (self._haproxy.has_died or (is_due and self.error)) and not self._is_stopped:
            await self._serve()
        if now >= self._tick_at:
            self._tick_at = now + TICK_SECONDS
            self._tick(now)
        if is_due:
            self._report_at = now + _REPORT_SECONDS
            self._log.flush()
        if is_urgent or is_due:
            self._announce_changes()

    def _tick(self, now: float) -> None:
        balancer = self.balancer
        balancer.tick(now)
        for front in list(self.fronts):
            front.check_time(now)
        for replica in [each for each in balancer.leaving if not self.in_flight(each)]:
            balancer.leaving.remove(replica)
            replica.close()
        balancer.load.tick(now, self._requests_inside())

    def _requests_inside(self) -> int:
        replicas = [*self.balancer.replicas.values(), *self.balancer.leaving]
        return self.waiting + sum(map(self.in_flight, replicas))

    def _announce_changes(self) -> Report:
        report = self.report()
        if report != self._announced:
            self._announced = report
            self._announce(report)
        return report
