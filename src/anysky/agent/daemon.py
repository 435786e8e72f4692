"""The agent: answers the server on a local socket, and on a worker the head over TLS."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import logging
import os
import ssl
import subprocess
from typing import Any, Mapping

from anysky.agent import folder, machine
from anysky.agent.buckets.manager import Buckets
from anysky.agent.buckets.mount import in_thread
from anysky.agent.changes import Changes, spawn
from anysky.agent.ending import idleness, release
from anysky.agent.ending.preemption import Preemption
from anysky.agent.environment import host_names, sync
from anysky.agent.environment.shell import Shell
from anysky.agent.head import Head
from anysky.agent.jobs import gang
from anysky.agent.jobs.ranks import Ranks
from anysky.agent.jobs.results import Results
from anysky.agent.protocol import peers
from anysky.agent.protocol.commands import check_command
from anysky.agent.protocol.link import Arguments, Handler, Link, Refusal, Stream
from anysky.agent.protocol.messages import (
    PROTOCOL_VERSION,
    HookResult,
    Parting,
    ReleaseReport,
    Settings,
    Unsaved,
)
from anysky.agent.ssh import sessions
from anysky.agent.ssh.listeners import Listeners
from anysky.agent.ssh.neighbours import Neighbours
from anysky.agent.tools.relay import Relay

_EPOCH = "epoch.json"
_PORT = "port.json"
_BOOT = "boot.json"
# An agent started on a released node is there to hand over logs, to a server that is about to attach.
_ATTACH_PATIENCE_SECONDS = 10

log = logging.getLogger(__name__)


def main() -> int:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    # If the supervisor was killed and replaced, its agent may still be serving. Stand by until it ends.
    folder.wait_for_lock(folder.AGENT_LOCK)
    asyncio.run(_serve())
    return 0


async def _serve() -> None:
    await Agent().run()
    os._exit(0)  # ranks and sessions are not ours to wait for


def _boot_id() -> str | None:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read()
    except OSError:
        return None


class Agent:
    def __init__(self) -> None:
        self._changes = Changes()
        self._ranks = Ranks()
        self._tool_relay = Relay()
        self._neighbours = Neighbours(self._changes)
        self._activity = idleness.Activity(self._changes)
        self._release = release.Release(self._changes, self._wind_down)
        self._buckets = Buckets(lambda: self._settings, self._find_rclone, self._is_in_use)
        self._preemption = Preemption(self._changes, self._ranks, self._buckets, self._has_handed_over)
        self._results: Results | None = None
        self._rank_streams = 0
        self._epoch: int = folder.read_json(_EPOCH, 0)
        self._stored: Settings | None = folder.read_json(folder.SETTINGS)
        self._head: Head | None = None
        self._listener: asyncio.AbstractServer | None = None
        self._port = 0
        self._links = {"server": 0, "head": 0}
        self._ever_attached = False
        self._configuring = asyncio.Lock()
        self._for_head: dict[str, Handler] = {
            "hello": self._hello,
            **self._neighbours.handlers,
            "run_rank": self._run_rank,
            "stop_rank": self._stop_rank,
            "forget_rank": self._forget_rank,
            "activity": self._send_activity,
            "notices": self._preemption.send_notices,
            "run_hooks": self._run_hooks,
            "release": self._release_node,
        }

    async def run(self) -> None:
        await self._tool_relay.listen()
        if self._stored is not None:
            # After a reboot, only the server knows whether a stop cancelled the waiting jobs.
            await self._apply(self._stored, self._stored, hold=folder.read_json(_BOOT) != _boot_id())
            self._release.resume()
        commands: dict[str, Handler] = {
            "configure": self._configure,
            "sync": self._sync,
            "attach_bucket": self._attach_bucket,
            "show_volume": self._show_volume,
            "release": self._release_node,
            "end_ranks": self._end_ranks,
            "keep_results_in": self._keep_results_in,
            "submit": lambda *call: self._as_head().submit(*call),
            "cancel": lambda *call: self._as_head().cancel(*call),
            "acknowledge": lambda *call: self._as_head().acknowledge(*call),
        }
        handlers: dict[str, Handler] = {
            **{name: self._fenced(name, handler) for name, handler in commands.items()},
            "hello": self._hello,
            "reports": lambda *call: self._as_head().send_reports(*call),
            "log": lambda *call: self._as_head().send_log(*call),
            "bucket_news": self._buckets.send_news,
            "readings": self._take_readings,
            "session": self._session,
            "tunnel": self._tunnel,
            "tools": self._tool_relay.hold,
            **Listeners().handlers,
        }
        await asyncio.start_unix_server(functools.partial(self._hold, "server", handlers), folder.SOCKET)
        spawn(self._watch_for_abandonment())
        spawn(self._release.at_deadline(lambda: self._stored))
        await self._end_when_released()

    async def _hold(
        self,
        caller: str,
        handlers: dict[str, Handler],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        link = Link(reader, writer, handlers)
        self._links[caller] += 1
        self._ever_attached = True
        self._changes.announce()
        await link.wait_closed()
        self._links[caller] -= 1
        self._changes.announce()

    def _fenced(self, name: str, handler: Handler) -> Handler:
        """A server that has lost the cluster's lease may still be sending. Its epoch gives it away."""

        async def checked(stream: Stream, arguments: Arguments) -> Any:
            check_command(name, arguments)
            if arguments["epoch"] < self._epoch:
                raise Refusal("old_epoch", f"epoch {arguments['epoch']} is over; it is now {self._epoch}")
            if arguments["epoch"] > self._epoch:
                self._epoch = arguments["epoch"]
                with contextlib.suppress(OSError):  # on a full disk, `down` must still be heard
                    folder.write_json(_EPOCH, self._epoch)
            return await handler(stream, arguments)

        return checked

    @property
    def _settings(self) -> Settings:
        if self._stored is None:
            raise Refusal("unconfigured", "this node has not been set up yet")
        return self._stored

    def _as_head(self) -> Head:
        if self._head is None:
            raise Refusal("not_head", "this node is not the head of a cluster")
        return self._head

    async def _hello(self, _stream: Stream, arguments: Arguments) -> Mapping[str, object]:
        if arguments["version"] != PROTOCOL_VERSION:
            raise Refusal(
                "version", f"this agent speaks version {PROTOCOL_VERSION}, not {arguments['version']}"
            )
        return {"pid": os.getpid(), "epoch": self._epoch}

    async def _configure(self, _stream: Stream, arguments: Arguments) -> Mapping[str, int]:
        self._release.set_clock(arguments["now"])
        await asyncio.shield(self._adopt(arguments["settings"]))
        return {"port": self._port}

    async def _adopt(self, settings: Settings) -> None:
        async with self._configuring:
            previous = self._stored
            if previous is None or previous["generation"] != settings["generation"]:
                await asyncio.get_running_loop().run_in_executor(None, Shell(settings).prepare)
            if settings != previous:
                machine.furnish(settings, previous)
                if names := settings.get("host_names"):
                    loop = asyncio.get_running_loop()
                    await loop.run_in_executor(None, host_names.publish, names, settings["shared_host"])
                folder.write_json(folder.SETTINGS, settings)
            if folder.read_json(_BOOT) != _boot_id():
                folder.write_json(_BOOT, _boot_id())
            self._stored = settings
            await self._apply(settings, previous, hold=False)

    async def _apply(self, settings: Settings, previous: Settings | None, hold: bool) -> None:
        Shell(settings).offer_tools()
        self._release.forget_unless_of(settings["generation"])
        if self._release.report is None or not self._release.report["done"]:
            self._buckets.keep_mounted()
        if self._release.report is None:
            self._preemption.configure(settings)
        if settings["tls_pem"] and not os.path.exists(peers.TLS_FILE):
            folder.write_file(peers.TLS_FILE, settings["tls_pem"].encode())
        self._neighbours.open(settings)
        if settings["rank"] == 0:
            self._head = self._head or Head(self._changes, self._release, self._for_head)
            self._results = self._results or Results(self._changes, self._head.queue.jobs, self._find_rclone)
            self._head.configure(settings, previous, hold)
            self._neighbours.introduce(self._head.queue.peers)
        elif self._listener is None:
            await self._listen_for_head(settings["listen_address"])
        self._changes.announce()

    async def _listen_for_head(self, address: str) -> None:
        """The head knows the last port. If that one is taken, the server tells it the new one."""
        context = peers.tls_context(ssl.PROTOCOL_TLS_SERVER)
        for port in (folder.read_json(_PORT, 0), 0):
            try:
                server = await asyncio.start_server(
                    functools.partial(self._hold, "head", self._for_head), address, port, ssl=context
                )
            except OSError:
                if port == 0:
                    raise
                continue
            self._listener, self._port = server, server.sockets[0].getsockname()[1]
            if self._port != port:
                folder.write_json(_PORT, self._port)
            return

    async def _run_rank(self, stream: Stream, arguments: Arguments) -> None:
        self._rank_streams += 1
        try:
            await self._stream_rank(stream, arguments)
        finally:
            self._rank_streams -= 1
            self._changes.announce()

    async def _stream_rank(self, stream: Stream, arguments: Arguments) -> None:
        name, grace = arguments["name"], self._preemption.grace_seconds
        if arguments["stop"]:
            await self._stop_rank(stream, arguments)
        elif grace is not None:
            self._ranks.give_notice(name, grace)
        elif not self._ranks.was_started(name):
            await self._buckets.require_all()
        self._ranks.start(name, arguments["order"], Shell(self._settings))
        async for data in self._ranks.output(name, arguments["offset"]):
            await stream.send(gang.OUTPUT + data)
        await stream.send(gang.VERDICT + json.dumps(await self._ranks.verdict(name)).encode())
        await self._preemption.hooks_ended()  # the next attempt needs what they save
        unsaved = await self._buckets.flush(
            self._settings["flush_seconds"],
            everything=False,
            progress=lambda count: stream.send(gang.SAVING + str(count).encode()),
        )
        unsaved += await self._buckets.lost_since(self._ranks.started_at(name))
        await stream.send(gang.UNSAVED + json.dumps(unsaved).encode())

    async def _stop_rank(self, _stream: Stream, arguments: Arguments) -> None:
        if arguments["grace"]:
            self._ranks.warn(arguments["name"], arguments["grace"])
        else:
            self._ranks.stop(arguments["name"])

    async def _end_ranks(self, _stream: Stream, _arguments: Arguments) -> bool:
        """Before the node serves its job's next attempt. True if nothing of the last one is left."""
        await self._ranks.stop_all()
        unsaved = await self._buckets.flush(1, everything=False)
        return not (unsaved or self._ranks.any_alive or self._neighbours.has_guests)

    async def _keep_results_in(self, stream: Stream, arguments: Arguments) -> None:
        self._as_head()
        assert self._results is not None
        await self._results.use_bucket(stream, arguments)

    def _has_handed_over(self) -> bool:
        """All that this node knows of its jobs is somewhere else too."""
        if self._head is None or self._results is None:
            return not self._rank_streams
        return self._results.are_safe and not self._head.is_saving_work

    async def _take_readings(self, _stream: Stream, _arguments: Arguments) -> object:
        from anysky.agent import readings

        return await readings.take(list(self._settings["members"][self._settings["rank"]]["cards"]))

    async def _forget_rank(self, _stream: Stream, arguments: Arguments) -> None:
        self._ranks.forget(arguments["name"])

    async def _send_activity(self, stream: Stream, _arguments: Arguments) -> None:
        async for counts in self._activity.follow(lambda: self._settings):
            await stream.send_json(counts)

    async def _sync(self, stream: Stream, arguments: Arguments) -> Mapping[str, object]:
        with self._activity.during("work"):
            shell, is_shared = Shell(self._settings), self._settings["shared_host"]
            return await sync.receive(stream, arguments, shell, is_shared, self._buckets.points)

    async def _attach_bucket(self, stream: Stream, arguments: Arguments) -> Mapping[str, object]:
        # Renewing a mount's access must not keep an idle cluster up.
        is_copy = arguments["order"]["mode"] == "COPY"
        with self._activity.during("work") if is_copy else contextlib.nullcontext():
            return await self._buckets.attach(stream, arguments)

    async def _show_volume(self, _stream: Stream, arguments: Arguments) -> Mapping[str, object]:
        from anysky.agent.environment import volumes

        return await in_thread(volumes.show, arguments["order"], self._settings)

    async def _find_rclone(self) -> str:
        from anysky.agent.tools import supply  # seldom needed, and slow to import

        return await asyncio.get_running_loop().run_in_executor(None, supply.rclone, self._settings)

    def _is_in_use(self) -> bool:
        return self._ranks.any_alive or self._neighbours.has_guests or any(self._activity.counts.values())

    async def _session(self, stream: Stream, arguments: Arguments) -> None:
        with self._activity.during("work" if arguments.get("archive") else "sessions"):
            await sessions.run_session(stream, arguments, Shell(self._settings))

    async def _tunnel(self, stream: Stream, arguments: Arguments) -> None:
        with self._activity.during("sessions"):
            await sessions.run_tunnel(stream, arguments)

    async def _run_hooks(self, _stream: Stream, arguments: Arguments) -> list[HookResult]:
        return await release.run_hooks(self._settings, self._ranks, "down" if arguments["down"] else "stop")

    async def _release_node(self, _stream: Stream, arguments: Arguments) -> Parting:
        if arguments["generation"] >= self._settings["generation"]:
            wish = (arguments["down"], arguments["cause"], arguments["flush_seconds"])
            self._release.begin(self._settings["generation"], *wish)
        return await self._release.results()

    async def _wind_down(self, report: ReleaseReport) -> Parting:
        """Hooks come first, while the jobs still run, so that they can save what the jobs hold."""
        if self._preemption.grace_seconds is not None:
            with contextlib.suppress(OSError):
                self._ranks.warn_drained()
        await self._preemption.done()
        while self._head is not None and self._head.is_saving_work:
            await self._changes.wait(1)
        self._preemption.close()
        own = release.run_hooks(self._settings, self._ranks, "down" if report["down"] else "stop")
        if self._head is None:
            results = await own
        else:
            here, elsewhere = await asyncio.gather(own, self._head.run_hooks_on_workers(report))
            results = here + elsewhere
            await self._head.end_jobs(report)
        steps = [self._quiesce(report), *([self._head.release_workers(report)] if self._head else [])]
        return {"hooks": results, "unsaved": [each for node in await asyncio.gather(*steps) for each in node]}

    async def _quiesce(self, report: ReleaseReport) -> list[Unsaved]:
        with contextlib.suppress(OSError):
            await self._ranks.stop_all()
        seconds = report["flush_seconds"]
        return await self._buckets.close(self._settings["flush_seconds"] if seconds is None else seconds)

    async def _watch_for_abandonment(self) -> None:
        while True:
            await self._changes.until(lambda: self._stored and self._stored["rank"] and not self._is_heard())
            if await self._changes.until(self._is_heard, self._settings["orphan_seconds"]):
                continue
            log.info("neither the head nor the server can be heard: ending this node's ranks")
            await self._ranks.stop_all()
            autostop = self._settings["autostop"]
            if autostop is not None:
                cause = "it heard from neither its head nor the server"
                self._release.begin(self._settings["generation"], autostop["down"], cause)
            await self._changes.until(self._is_heard)

    def _is_heard(self) -> bool:
        return any(self._links.values())

    async def _end_when_released(self) -> None:
        """While a server is attached it stops the node through the provider. Otherwise the node does."""
        await self._changes.until(
            lambda: self._ever_attached or not self._is_released(), _ATTACH_PATIENCE_SECONDS
        )
        while True:
            await self._changes.until(self._is_released)
            down = bool(self._release.report and self._release.report["down"])
            grace = release.grace_seconds(self._settings["ending"], down)
            await self._changes.until(lambda: not self._links["server"], release.SERVER_PATIENCE_SECONDS)
            await self._changes.until(lambda: self._results is None or self._results.are_safe, grace)
            await asyncio.sleep(0.2)  # lets the last replies leave
            if not self._is_released():
                continue
            try:
                await release.end_as_told(self._settings["ending"], down)
            except (OSError, subprocess.CalledProcessError):
                log.exception("cannot end this node's billing; trying again")
                await asyncio.sleep(30)
            else:
                return

    def _is_released(self) -> bool:
        return self._release.report is not None and self._release.report["done"]
