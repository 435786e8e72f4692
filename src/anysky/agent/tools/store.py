"""Gets a pinned release onto this node, and makes each installed thing exactly once."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from typing import Callable, Iterator, Mapping

from anysky.agent import folder
from anysky.agent.protocol.link import Refusal
from anysky.agent.protocol.messages import ToolSettings
from anysky.agent.tools import download as tool_download
from anysky.agent.tools.archives import BadArchive, unpack
from anysky.agent.tools.download import NoAnswer, NotFetched, pip_certificates, system_certificates
from anysky.agent.tools.pins import Pin, no_tool, pin_of
from anysky.agent.tools.shims import this_platform

# How long a download may take to begin before the server is asked instead.
_HASTY_SECONDS = 3.0
_NO_INTERNET = "no-internet"
_ABANDONED_SECONDS = 24 * 3600


class Failed(Exception):
    """A command that installs something failed."""


def make_once(path: str, build: Callable[[str], None]) -> str:
    """`path` becomes a link to a folder that `build` has filled. Returns that folder.

    The lock only saves work. Some shared file systems have none, so the link decides who was first.
    """
    if not os.path.exists(path):
        parent, name = os.path.split(path)
        os.makedirs(parent, exist_ok=True)
        with locked(os.path.join(parent, f".{name}.lock")):
            if not os.path.exists(path):
                _clear_remains(path)
                draft = tempfile.mkdtemp(prefix=f"{name}.", dir=parent)
                try:
                    build(draft)
                    publish(path, draft)
                finally:
                    if os.path.realpath(path) != os.path.realpath(draft):
                        shutil.rmtree(draft, ignore_errors=True)
    return os.path.realpath(path)


def publish(path: str, target: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.symlink(os.path.relpath(os.path.realpath(target), os.path.realpath(os.path.dirname(path))), path)


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    with open(path, "a") as lock:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _clear_remains(path: str) -> None:
    """Of an installation that was deleted, or killed. A young draft may be another host's."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.islink(path) and not os.path.exists(path):
            os.unlink(path)
        for draft in glob.glob(glob.escape(path) + ".*"):
            if time.time() - os.stat(draft).st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(draft, ignore_errors=True)


def run(*command: str, env: Mapping[str, str] | None = None) -> str:
    """From `/`, where no `.python-version` or other project file has a say. Returns what it printed."""
    try:
        done = subprocess.run(
            command,
            cwd="/",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        raise Failed(f"cannot run {os.path.basename(command[0])} ({error.strerror})") from error
    if done.returncode:
        ending = " ".join(" ".join(done.stdout.strip().splitlines()[-3:]).split())[-400:]
        raise Failed(ending.rstrip(".") or f"{os.path.basename(command[0])} exited with {done.returncode}")
    return done.stdout


class Store:
    """Releases are never changed once unpacked, so all nodes of a host, or of a shared home, share them.

    The working directory is the node's folder. Everything here blocks.
    """

    def __init__(self, settings: ToolSettings, announce: Callable[[str], None]) -> None:
        self.settings = settings
        self.announce = announce
        self.folder = os.path.abspath(os.path.join("..", "..", folder.TOOLS))

    def pin(self, tool: str) -> Pin:
        return pin_of(tool, this_platform(), self.settings)

    def release(self, tool: str) -> str:
        """The folder with the tool's release in it."""
        pin = self.pin(tool)

        def build(draft: str) -> None:
            with self.fetched(pin, draft) as archive:
                unpack(archive, draft, tool)

        try:
            return make_once(os.path.join(self.folder, pin.folder_name), build)
        except BadArchive as error:
            raise no_tool(pin.title, f"its file is refused, since {error}", "correct `tools.pins`") from None
        except OSError as error:
            cause = f"cannot write to {self.folder} ({error.strerror})"
            raise no_tool(pin.title, cause, "make room there") from None

    def program(self, tool: str, name: str) -> str:
        release = self.release(tool)
        for place in ("", "bin", "dist"):
            if os.path.isfile(path := os.path.join(release, place, name)):
                return path
        raise no_tool(tool, f"its release has no {name} or bin/{name}", "correct `tools.pins`")

    def missing_certificates(self) -> str | None:
        """A file of root certificates, if the node has none and they can be had. Plain HTTP needs none."""
        with contextlib.suppress(Refusal):
            if not system_certificates():
                return pip_certificates(sys.prefix) or pip_certificates(self.release("python"))
        return None

    @contextlib.contextmanager
    def fetched(self, pin: Pin, beside: str, suffix: str = "") -> Iterator[str]:
        path = f"{beside}.download{suffix}"
        self.announce(f"installing {pin.title}, which this node lacks")
        try:
            self._fetch(pin, path)
            yield path
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def either_way(self, download: Callable[[float], None], ask: Callable[[], None]) -> None:
        """`download`, given the seconds that it may wait for an answer, or else `ask` the server."""
        here = None
        if not os.path.exists(_NO_INTERNET):
            try:
                return download(_HASTY_SECONDS)
            except NoAnswer:
                folder.write_file(_NO_INTERNET, b"")
            except NotFetched as error:
                here = error
        try:
            return ask()
        except NotFetched as error:
            there = error
        if here is None:
            try:
                return download(tool_download.PATIENT_SECONDS)
            except NotFetched as error:
                here = error
        same = str(here) == str(there)
        raise NotFetched(str(here) if same else f"on the node, {here}; through the server, {there}")

    def _fetch(self, pin: Pin, path: str) -> None:
        def download(patience: float) -> None:
            tool_download.download(pin, path, is_offline=self.settings["offline"], patience=patience)

        try:
            self.either_way(download, lambda: ask_server(pin.tool, path, pin.sha256))
        except NotFetched as error:
            fix = "name a source that works in the config's `tools.mirror` or `tools.pins`"
            raise no_tool(pin.title, str(error), fix) from None


def ask_server(name: str, path: str, sha256: str | None) -> None:
    """`name` is a tool's, or a locked package's. Without `sha256`, the caller checks what arrives."""
    try:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.connect(folder.TOOLS_SOCKET)
            agent.sendall(json.dumps({"tool": name, "platform": this_platform()}).encode() + b"\n")
            with agent.makefile("rb") as reply:
                error = json.loads(reply.readline())["error"]
                if error is not None:
                    raise NotFetched(error)
                tool_download.save(reply.read, path, sha256, "the file that arrived")
    except (ConnectionError, FileNotFoundError, ValueError):
        raise NotFetched("the agent did not answer") from None
