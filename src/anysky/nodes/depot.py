"""The server's cache of pinned releases and packages, for nodes that cannot download them."""

import asyncio
import contextlib
import hashlib
import importlib.util
import json
import logging
import os
import re
import sys
import sysconfig
import tempfile
import threading
import zipfile
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from anysky.agent.protocol.link import CHUNK_BYTES, Link, LinkBroken, Refusal, Stream
from anysky.agent.protocol.messages import ToolSettings
from anysky.agent.tools import locks as tool_locks
from anysky.agent.tools.download import NotFetched, download
from anysky.agent.tools.pins import Pin, find_pin, pin_of
from anysky.spec.config import Config

log = logging.getLogger(__name__)

_under_way: dict[tuple[Path, Hashable], Future[Path]] = {}
_serving: set[asyncio.Task[None]] = set()


@dataclass(frozen=True)
class Depot:
    folder: Path
    settings: ToolSettings

    @classmethod
    def of(cls, home: Path, config: Config, variables: Mapping[str, str]) -> "Depot":
        is_offline = variables.get("ANYSKY_OFFLINE", "").lower() not in ("", "0", "false", "no")
        mirror, pins = config.get("tools.mirror"), config.get("tools.pins", {})
        return cls(home / "tools", {"mirror": mirror, "pins": pins, "offline": is_offline})

    async def named(self, name: str, platform: str) -> Path:
        """A tool's release, az's wheels as one zip, or a locked conda package. Raises NotFetched."""
        if pin := find_pin(name, platform, self.settings):
            return await self.file(pin)
        if name == "az" and platform in tool_locks.SUBDIRS:
            return await self._shared((name, platform), lambda: self._obtain_wheels(platform))
        for package in tool_locks.conda_packages(platform):
            if package.path == name:
                return await self._shared(package, lambda: self._obtain_package(package))  # noqa: B023
        raise NotFetched("no such release is pinned")

    async def file(self, pin: Pin) -> Path:
        """Raises NotFetched."""
        return await self._shared(pin, lambda: self._obtain(pin))

    async def _shared(self, what: Hashable, obtain: Callable[[], Path]) -> Path:
        """All who ask at once share one download, which goes on if they give up."""
        outcome = _under_way.get((self.folder, what))
        if outcome is None:
            outcome = _under_way[self.folder, what] = Future()
            outcome.set_running_or_notify_cancel()
            # Not in an executor, whose threads would keep the server from exiting.
            threading.Thread(target=self._settle, args=(what, obtain, outcome), daemon=True).start()
        return await asyncio.wrap_future(outcome)

    def _settle(self, what: Hashable, obtain: Callable[[], Path], outcome: Future[Path]) -> None:
        try:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                path = obtain()
            finally:
                del _under_way[self.folder, what]
        except OSError as error:
            outcome.set_exception(NotFetched(f"cannot write to {self.folder} ({error.strerror})"))
        except Exception as error:  # noqa: BLE001 - raised again for those who wait
            outcome.set_exception(error)
        else:
            outcome.set_result(path)

    def _kept(self, sha256: str) -> Path | None:
        with contextlib.suppress(FileNotFoundError), (self.folder / sha256).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
                return self.folder / sha256
        return None

    def _obtain(self, pin: Pin) -> Path:
        if not self._kept(pin.sha256):
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                draft = os.path.join(scratch, "download")
                download(pin, draft, is_offline=self.settings["offline"])
                os.replace(draft, self.folder / pin.sha256)
        return self.folder / pin.sha256

    def _obtain_package(self, package: tool_locks.Package) -> Path:
        return self._kept(package.sha256) or self._obtain(self._channels().pin(package))

    def _channels(self) -> tool_locks.Channels:
        """By default where the pinned micromamba looks. Its file is read, since a Mac could not run it."""
        if url := self.settings["mirror"] or os.environ.get("CONDA_CHANNEL_ALIAS"):
            return tool_locks.Channels(url, is_configured=True)
        program = self._obtain(pin_of("micromamba", "x86_64", self.settings)).read_bytes()
        if found := re.search(rb"(https://conda\.[\w.-]+)/conda-forge\0", program):
            return tool_locks.Channels(found[1].decode(), is_configured=False)
        raise NotFetched("the micromamba in `tools.pins` does not say where conda-forge is")

    def _obtain_wheels(self, platform: str) -> Path:
        version = hashlib.sha256(tool_locks.azure_lock().encode()).hexdigest()[:12]
        path = self.folder / f"az-{version}-{platform}.zip"
        with contextlib.suppress(FileNotFoundError, zipfile.BadZipFile), zipfile.ZipFile(path) as kept:
            if kept.testzip() is None:
                return path
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            tool_locks.download_wheels(_pip(), platform, scratch, self.settings)
            with zipfile.ZipFile(draft := Path(scratch, "all.zip"), "w") as archive:
                for wheel in Path(scratch).glob("*.whl"):
                    archive.write(wheel, wheel.name)
            os.replace(draft, path)
        return path


def _pip() -> tuple[str, ...]:
    """uv and pipx make environments without one, but most Pythons carry a wheel of it that can be run."""
    if importlib.util.find_spec("pip"):
        return (sys.executable, "-P", "-m", "pip")
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    moved = sysconfig.get_config_var("WHEEL_PKG_DIR")  # by Debian and Fedora
    for folder in filter(None, (bundled, moved)):
        for wheel in Path(folder).glob("pip-*.whl"):
            return (sys.executable, "-P", str(wheel / "pip"))
    raise NotFetched("the server's Python has no pip: install pip beside anysky")


def serve_tools(link: Link, depot: Callable[[], Depot]) -> None:
    """For as long as the link lasts. `depot` is asked each time, since config can change meanwhile."""
    task = asyncio.create_task(_serve(link, depot))
    _serving.add(task)
    task.add_done_callback(_serving.discard)


async def _serve(link: Link, depot: Callable[[], Depot]) -> None:
    try:
        with link.open("tools") as stream:
            async for request in stream:
                await _answer(stream, json.loads(request), depot())
    except (LinkBroken, Refusal):
        return
    except Exception:
        log.exception("cannot send a tool to a node")
        link.close("a tool could not be sent")


async def _answer(stream: Stream, request: Mapping[str, str], depot: Depot) -> None:
    """A node names what is pinned, never a URL, so the server is no general way out for it."""
    try:
        path = await depot.named(request["tool"], request["platform"])
    except NotFetched as error:
        await stream.send_json({"error": str(error)})
        return
    await stream.send_json({"error": None})
    with path.open("rb") as file:
        while data := await asyncio.to_thread(file.read, 16 * CHUNK_BYTES):
            await stream.send(data)
    await stream.send(b"")
