"""The tools that are many packages, each pinned by SHA-256. The server uses this module too."""

from __future__ import annotations

import os
import pkgutil
import urllib.parse
from typing import NamedTuple, Sequence

from anysky.agent.protocol.messages import ToolSettings
from anysky.agent.tools.download import PATIENT_SECONDS, NoAnswer, NotFetched
from anysky.agent.tools.pins import RELEASES, Pin
from anysky.agent.tools.store import Failed, run

# By our name of each platform that has locks: conda's.
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# pip's settings that say where packages come from. The others are meant for the user's own installs.
_PIP_SOURCES = ("INDEX", "FIND_LINKS", "TRUSTED_HOST", "CERT", "PROXY", "CONFIG_FILE", "TIMEOUT", "RETRIES")
# pip prefers the first, and the oldest runs on the most nodes.
_MANYLINUX = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29)))


class Package(NamedTuple):
    path: str  # below the channel
    sha256: str


class Channels(NamedTuple):
    """Where conda's channels are, each in a folder of its name."""

    url: str
    is_configured: bool

    def pin(self, package: Package) -> Pin:
        url = f"{self.url.rstrip('/')}/conda-forge/{package.path}"
        return Pin(package.path, package.path, url, package.sha256, self.is_configured)


def conda_packages(platform: str, tool: str | None = None) -> list[Package]:
    """All of a platform's, or those of one tool."""
    lines = map(str.split, _read("conda-forge.txt").splitlines())
    return [
        Package(path, sha256)
        for machine, path, sha256, *tools in lines
        if machine == platform and (tool is None or tool in tools)
    ]


def azure_lock() -> str:
    return _read("azure-cli.txt")


def download_wheels(
    pip: Sequence[str], platform: str, place: str, settings: ToolSettings, patience: float = PATIENT_SECONDS
) -> None:
    """Fills `place` with az's wheels for the pinned Python, whatever Python and system run `pip`."""
    env = pip_environment()
    if settings["mirror"]:
        env["PIP_INDEX_URL"] = f"{settings['mirror'].rstrip('/')}/simple"
        mirror = urllib.parse.urlsplit(settings["mirror"])
        if mirror.scheme == "http":
            env["PIP_TRUSTED_HOST"] = mirror.netloc.rpartition("@")[2]
    lock = os.path.join(place, "lock.txt")
    with open(lock, "w") as file:
        file.write(azure_lock())
    target = [f"--platform={each}_{platform}" for each in _MANYLINUX]
    target += [f"--python-version={RELEASES['python'].version}", "--implementation=cp", "--only-binary=:all:"]
    needs_own_index = settings["offline"] and "PIP_INDEX_URL" not in env
    is_hasty = patience < PATIENT_SECONDS
    options = (f"--timeout={patience}", "--retries=0") if is_hasty else ()
    try:
        if needs_own_index and ".index-url=" not in run(*pip, "config", "list", env=env):
            raise NotFetched("ANYSKY_OFFLINE is set")
        locked = ("--require-hashes", "--no-deps", "-r", lock)
        run(*pip, "download", "-q", *target, *locked, *options, "-d", place, env=env)
    except Failed as error:
        # pip reports an index that is only slow as one that lacks the package.
        raise (NoAnswer if is_hasty else NotFetched)(f"pip says: {error}") from None
    finally:
        os.unlink(lock)


def pip_environment() -> dict[str, str]:
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PIP_") or any(word in name for word in _PIP_SOURCES)
    }
    # A pip.conf may name constraints, as in NVIDIA's images, that the lock does not meet.
    quiet = ("PIP_NO_INPUT", "PIP_NO_CACHE_DIR", "PIP_DISABLE_PIP_VERSION_CHECK")
    return {**env, **dict.fromkeys(quiet, "1"), "PIP_CONSTRAINT": os.devnull}


def _read(name: str) -> str:
    return (pkgutil.get_data(__name__, name) or b"").decode()
