"""The server's life: where it listens, and when it exits."""

import asyncio
import contextlib
import functools
import gc
import json
import logging
import os
import signal
import socket
import ssl
import sys
import time
from pathlib import Path

from aiohttp import web

from anysky.api import protocol
from anysky.api.protocol import Deployment
from anysky.errors import AnyskyError, DatabaseUnavailableError
from anysky.server import backups
from anysky.server.access import tokens
from anysky.server.app import make_app
from anysky.server.assembly import Services, running_services
from anysky.server.background_tasks import chores_of
from anysky.server.diagnostics.log_format import start_logging
from anysky.server.process_state import ProcessState
from anysky.spec.config import load_user_config
from anysky.spec.live_config import Settings
from anysky.version import __version__

log = logging.getLogger("anysky.server")

_IDLE_EXIT_SECONDS = 1800


def serve(home: Path, port: int | None, stay: bool, deployment: Deployment | None) -> None:
    config = Settings(load_user_config).last_good()
    start_logging(config.get("api_server.log_format", "json" if deployment else "text"))
    os.chdir(home)
    backups.refuse_if_left_behind(home, config)
    if sys.platform == "win32":
        asyncio.run(_serve(home, port, stay, deployment))
    else:
        import uvloop

        _raise_open_file_limit()
        uvloop.run(_serve(home, port, stay, deployment))


def _raise_open_file_limit() -> None:
    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard == resource.RLIM_INFINITY else hard, hard))


async def _serve(home: Path, port: int | None, stay: bool, deployment: Deployment | None) -> None:
    async with running_services(home, is_team=deployment is not None) as services:
        process_state = services.process_state
        if deployment and (given := os.environ.get("ANYSKY_FIRST_TOKEN")):
            await services.world.database.run(lambda tx: tokens.first_token(tx, given))
        runner = web.AppRunner(
            make_app(services), access_log=None, shutdown_timeout=0.2, handler_cancellation=True
        )
        await runner.setup()
        chores = [asyncio.create_task(chore) for chore in chores_of(services)]
        try:
            gc.freeze()  # or each full collection would walk all that was imported, for 100 ms
            await _listen(runner, process_state, port, deployment)
            for number in (signal.SIGINT, signal.SIGTERM):
                with contextlib.suppress(NotImplementedError):
                    asyncio.get_running_loop().add_signal_handler(number, process_state.stopping.set)
            chores.append(asyncio.create_task(_exit_when_unneeded(services, stay or process_state.is_team)))
            for chore in chores:  # a server that has lost one is replaced by the next command
                chore.add_done_callback(lambda _: process_state.stopping.set())
            log.info("anysky %s (pid %d) listens at %s", __version__, os.getpid(), process_state.url)
            await process_state.stopping.wait()
        finally:
            for chore in chores:
                chore.cancel()
            await runner.cleanup()
            await process_state.telemetry.flush()
            (home / protocol.SERVER_ADDRESS).unlink(missing_ok=True)
    log.info("stopped")


async def _listen(
    runner: web.AppRunner, process_state: ProcessState, port: int | None, deployment: Deployment | None
) -> None:
    home = process_state.home
    path, address = protocol.socket_path(home), {"pid": os.getpid(), "token": process_state.own_token}
    if deployment is not None:
        host, tls = deployment.host, _tls_context(deployment)
        bound = await _listen_on(runner, host, deployment.port, tls)
        process_state.url = f"http{'s' * bool(tls)}://{f'[{host}]' if ':' in host else host}:{bound}"
    loopback = functools.cache(lambda: asyncio.create_task(_listen_on(runner, "127.0.0.1", port or 0, None)))
    process_state.open_loopback = lambda: asyncio.shield(loopback())
    if port is not None or path is None:
        address["port"] = await loopback()
        process_state.url = process_state.url or f"http://127.0.0.1:{address['port']}"
    draft = home / f"{protocol.SERVER_ADDRESS}.draft"
    draft.touch(mode=0o600)
    draft.write_text(json.dumps(address))
    draft.replace(home / protocol.SERVER_ADDRESS)
    if path is not None:
        process_state.url = process_state.url or f"unix://{path}"
        await web.UnixSite(runner, path, backlog=1024).start()
        path.chmod(0o600)


async def _listen_on(runner: web.AppRunner, host: str, port: int, tls: ssl.SSLContext | None) -> int:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise AnyskyError(
            f"Cannot listen on port {port} of {host}: {cause}.", "Choose another --port."
        ) from error
    await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
    return int(listener.getsockname()[1])


def _tls_context(deployment: Deployment) -> ssl.SSLContext | None:
    if deployment.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(deployment.tls_cert, deployment.tls_key, password="")
    except OSError as error:
        hint = "They must be PEM files that belong together, with no passphrase."
        raise AnyskyError(f"Cannot use the certificate {deployment.tls_cert} and its key.", hint) from error
    return context


async def _exit_when_unneeded(services: Services, stay: bool) -> None:
    process_state, traffic = services.process_state, services.process_state.traffic
    lock = process_state.home / protocol.SERVER_LOCK
    own_lock, needed_at = lock.stat().st_ino, time.monotonic()
    while True:
        patience = process_state.settings.last_good().get("api_server.idle_exit_seconds", _IDLE_EXIT_SECONDS)
        await asyncio.sleep(min(5, max(patience / 2, 0.1)))
        if not lock.exists() or lock.stat().st_ino != own_lock:
            log.info("the state folder is gone")
            break
        if stay or traffic.open_calls or await _has_something_to_watch(services):
            needed_at = time.monotonic()
        elif time.monotonic() - max(needed_at, traffic.last_call_at) > patience:
            log.info("there is nothing to watch")
            break
    process_state.stopping.set()


async def _has_something_to_watch(services: Services) -> bool:
    with contextlib.suppress(DatabaseUnavailableError):
        return await services.plane.has_something_to_watch()
    return True
