"""The gateway's life: its control socket, its services, and when it exits."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import uvloop

from anysky.agent.protocol.link import Link
from anysky.api import protocol
from anysky.gateway import folder, metrics, wire
from anysky.gateway.contract import Report, Route, Ticket
from anysky.gateway.endpoint import Endpoint
from anysky.gateway.haproxy.process import end_leftovers
from anysky.gateway.route_store import RouteStore, StoredRoute
from anysky.gateway.service_log import ServiceLog
from anysky.state.vault import Vault, key_path

if TYPE_CHECKING:
    from anysky.gateway.node_links import NodeLinks

log = logging.getLogger("anysky.gateway")

_LOOK_SECONDS = 0.25
_EMPTY_SECONDS = 1
_DRAIN_SECONDS = 120
_KEEP_LOGS_SECONDS = 7 * 24 * 3600


def serve(home: Path, release_lock: Callable[[], None]) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.WARNING)
    log.setLevel(logging.INFO)
    os.chdir(folder.gateway_folder(home))  # so that its sockets have short names, however long the path is
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard == resource.RLIM_INFINITY else hard, hard))
    uvloop.run(_Gateway(home).run(release_lock))


class _Gateway:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._build = protocol.build()
        self._vault = Vault.open(key_path(home), may_create=not (home / "state.db").exists())
        self._store = RouteStore(home, self._vault)
        self._endpoints: dict[str, Endpoint] = {}
        self._stored: dict[str, StoredRoute] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._listeners: set[asyncio.StreamWriter] = set()
        self._calls: set[asyncio.Task[None]] = set()
        self._node_links: NodeLinks | None = None
        self._loading = asyncio.Lock()
        self._is_loaded = asyncio.Event()
        self._stopping = asyncio.Event()

    async def run(self, release_lock: Callable[[], None]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        # Before the routes are read: the server removes a route itself if nothing listens here.
        path = folder.control_socket(self._home)
        assert path is not None
        control = await asyncio.start_unix_server(self._converse, path, limit=wire.MAX_LINE_BYTES)
        path.chmod(0o600)
        scraped = await metrics.serve_metrics(Path(folder.METRICS_PORT), self._metrics)
        await end_leftovers()
        self._stored = {each.route.service_id: each for each in self._store.read()}
        await asyncio.gather(*(self._publish(each.route) for each in list(self._stored.values())))
        self._is_loaded.set()
        self._remove_old_logs()
        gc.freeze()
        log.info("started, as pid %d", os.getpid())
        is_folder_gone = await self._wait_until_unneeded()
        control.close()
        scraped.close()
        await asyncio.gather(*self._calls)
        await asyncio.gather(*(endpoint.stop_listening() for endpoint in self._endpoints.values()))
        release_lock()
        for writer in self._listeners:
            writer.close()
        await self._drain(0 if is_folder_gone else _DRAIN_SECONDS)
        log.info("stopped")

    async def _wait_until_unneeded(self) -> bool:
        lock = folder.gateway_folder(self._home) / folder.LOCK
        own_lock, needed_at = _inode(lock), time.monotonic()
        while not self._stopping.is_set() and time.monotonic() - needed_at < _EMPTY_SECONDS:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), _LOOK_SECONDS)
            if own_lock is None or _inode(lock) != own_lock:
                self._stopping.set()
                return True
            if self._endpoints or self._calls:
                needed_at = time.monotonic()
        self._stopping.set()
        return False

    async def _drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_SECONDS)
            if all([await each.is_idle() for each in self._endpoints.values()]):
                break
        await asyncio.gather(*(endpoint.close() for endpoint in self._endpoints.values()))

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            await self._is_loaded.wait()
            writer.write(wire.line(wire.Greeting(self._build, os.getpid())))
            for service_id, endpoint in self._endpoints.items():
                writer.write(wire.line(wire.News(service_id, endpoint.report())))
            self._listeners.add(writer)
            try:
                while True:
                    call = msgspec.json.decode(await reader.readuntil(), type=wire.Call)
                    if not self._stopping.is_set():  # or the caller will ask the next gateway
                        task = asyncio.create_task(self._answer(call, writer))
                        self._calls.add(task)
                        task.add_done_callback(self._calls.discard)
            finally:
                self._listeners.discard(writer)

    async def _answer(self, call: wire.Call, writer: asyncio.StreamWriter) -> None:
        answer, order = wire.Answer(call.number), call.order
        try:
            if isinstance(order, wire.Publish):
                answer.report = await self._publish(order.route)
            elif isinstance(order, wire.Withdraw):
                await self._withdraw(order.service_id)
            else:
                answer.text = self._metrics()
        except Exception as error:
            log.exception("%s failed", type(order).__name__)
            answer.failure = f"failed: {getattr(error, 'strerror', None) or type(error).__name__}"
        if not writer.is_closing():
            writer.write(wire.line(answer))

    async def _publish(self, route: Route) -> Report:
        service_id = route.service_id
        async with self._turns[service_id]:
            endpoint, stored = self._endpoints.get(service_id), self._stored.get(service_id)
            if endpoint is None:
                endpoint = self._endpoints[service_id] = Endpoint(
                    route,
                    stored.port if stored else None,
                    ServiceLog(folder.log_path(self._home, service_id)),
                    self._open_link,
                    lambda report: self._announce(service_id, report),
                )
            elif route.revision < endpoint.route.revision:
                return endpoint.report()
            reserved = {each.port for each in self._stored.values() if each.port is not None}
            report = await endpoint.follow(route, reserved)
            if (fresh := StoredRoute(route, endpoint.port)) != stored:
                await asyncio.to_thread(self._store.write, fresh)
                self._stored[service_id] = fresh
            return report

    async def _withdraw(self, service_id: str) -> None:
        async with self._turns[service_id]:
            self._store.remove(service_id)
            self._stored.pop(service_id, None)
            if (endpoint := self._endpoints.pop(service_id, None)) is not None:
                await endpoint.close()
            self._announce(service_id, None)

    def _announce(self, service_id: str, report: Report | None) -> None:
        for writer in self._listeners:
            if writer.transport.get_write_buffer_size() > wire.MAX_LINE_BYTES // 16:
                writer.transport.abort()  # a frozen server. It hears everything when it connects again
            elif not writer.is_closing():
                writer.write(wire.line(wire.News(service_id, report)))

    def _metrics(self) -> str:
        return metrics.render(self._endpoints.values())

    async def _open_link(self, ticket: Ticket) -> Link:
        if self._stopping.is_set():
            raise ConnectionError("the gateway is stopping")
        try:
            async with self._loading:  # in a thread, since imports would hold up every request
                links = self._node_links = self._node_links or await asyncio.to_thread(self._load_node_links)
                await asyncio.to_thread(links.providers.driver, ticket.provider)
            return await links.open(ticket)
        except ConnectionError:
            raise
        except Exception as error:
            log.exception("cannot link to %s", ticket.node.get("id"))
            raise ConnectionError(f"{type(error).__name__}, see {os.path.abspath(folder.OWN_LOG)}") from error

    def _load_node_links(self) -> "NodeLinks":
        from anysky.gateway.node_links import NodeLinks

        return NodeLinks(self._home, self._vault)

    def _remove_old_logs(self) -> None:
        for path in Path("logs").iterdir():
            is_in_use = path.name.partition(".")[0] in self._endpoints
            if not is_in_use and path.stat().st_mtime < time.time() - _KEEP_LOGS_SECONDS:
                path.unlink()


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None
