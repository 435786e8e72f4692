"""Installs the tools whose makers publish no plain download."""

from __future__ import annotations

import binascii
import contextlib
import json
import os
import shutil
from pathlib import Path

from anysky.agent.folder import SYSTEM_PATH
from anysky.agent.protocol.link import Refusal
from anysky.agent.tools import download as tool_download
from anysky.agent.tools import locks
from anysky.agent.tools.archives import BadArchive, unpack
from anysky.agent.tools.download import NotFetched
from anysky.agent.tools.locks import Channels, Package
from anysky.agent.tools.pins import no_tool
from anysky.agent.tools.python import pinned_python
from anysky.agent.tools.shims import this_platform
from anysky.agent.tools.store import Failed, Store, ask_server, locked, make_once, run
from anysky.agent.tools.unattended_apt import as_root

_FIX = "name a source that works in the config's `tools.mirror`, or a static build in `tools.pins`"
_APT = ("apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300", "-o", "Acquire::http::Timeout=10")
_INSTALLERS: dict[str, list[tuple[str, ...]]] = {
    "apt-get": [
        (*_APT, "-o", "Acquire::Retries=0", "update"),
        (*_APT, "-y", "--no-install-recommends", "install"),
    ],
    "dnf": [("dnf", "-qy", "install")],
    "microdnf": [("microdnf", "-y", "install")],
    "yum": [("yum", "-qy", "install")],
    "zypper": [("zypper", "-qn", "install")],
    "apk": [("apk", "-q", "add", "--no-cache")],
}


def from_packages(store: Store, name: str, is_ours: bool) -> str:
    """With the image's package manager on a machine that `is_ours` to change; else from conda-forge."""
    causes = []
    if is_ours and (store.settings["mirror"] or not store.settings["offline"]):
        try:
            if path := _from_system(store, name):
                return path
        except Failed as error:
            causes.append(f"the image's package manager says: {error}")
    try:
        return _from_conda_forge(store, name)
    except (Failed, NotFetched, Refusal) as error:
        causes.append(f"from conda-forge: {str(error).partition('. Install it')[0]}")
    raise no_tool(name, "; ".join(causes), _FIX)


def azure_cli(store: Store) -> str:
    lock = locks.azure_lock()
    if this_platform() not in locks.SUBDIRS:
        raise no_tool("az", f"no packages are pinned for {this_platform()}", "add it to `tools.pins`")

    def build(draft: str) -> None:
        base, wheels = pinned_python(store), os.path.join(draft, "wheels")
        pip = (base, "-I", "-m", "pip")
        store.announce("installing az, which this node lacks")
        os.mkdir(wheels)
        _fetch_wheels(store, pip, wheels)
        run(base, "-I", "-m", "venv", "--without-pip", draft)
        Path(wheels, "lock.txt").write_text(lock)
        install = ("--python", os.path.join(draft, "bin", "python"), "install", "--no-compile", "--no-user")
        files = ("--no-index", "-f", wheels, "--require-hashes", "--no-deps", "-r", f"{wheels}/lock.txt")
        run(*pip, *install, *files, env=locks.pip_environment())
        shutil.rmtree(wheels)

    name = f"az-{binascii.crc32((lock + store.pin('python').sha256).encode()):08x}"
    try:
        return os.path.join(make_once(os.path.join(store.folder, name), build), "bin", "python")
    except (Failed, NotFetched, BadArchive) as error:
        fix = "name a source that works in the config's `tools.mirror`, or in PIP_INDEX_URL"
        raise no_tool("az", str(error), fix) from None


def _fetch_wheels(store: Store, pip: tuple[str, ...], place: str) -> None:
    def download(patience: float) -> None:
        locks.download_wheels(pip, this_platform(), place, store.settings, patience)

    def ask() -> None:
        ask_server("az", f"{place}.zip", None)
        unpack(f"{place}.zip", place, "az")
        os.unlink(f"{place}.zip")

    store.either_way(download, ask)


def _from_system(store: Store, name: str) -> str | None:
    manager = next((each for each in _INSTALLERS if shutil.which(each, path=SYSTEM_PATH)), None)
    sudo = as_root()
    if manager is None or sudo is None:
        return None
    # -E keeps the task's proxy.
    prefix = (
        *sudo,
        *(["-E"] if sudo else []),
        "env",
        f"PATH={SYSTEM_PATH}",
        "DEBIAN_FRONTEND=noninteractive",
    )
    *preparations, install = _INSTALLERS[manager]
    with locked("packages.lock"):
        if not shutil.which(name, path=SYSTEM_PATH):
            store.announce(f"installing {name} with {manager}, since this node lacks it")
            for command in preparations:
                # One source with an old key, as many CUDA images have, fails it but spoils no other.
                with contextlib.suppress(Failed):
                    run(*prefix, *command)
            run(*prefix, *install, name, *([] if name == "rsync" else ["ca-certificates"]))
    return shutil.which(name, path=SYSTEM_PATH)


def _from_conda_forge(store: Store, name: str) -> str:
    packages = locks.conda_packages(this_platform(), name)

    def build(draft: str) -> None:
        micromamba, scratch = store.program("micromamba", "micromamba"), os.path.join(draft, "scratch")
        env = _for_micromamba(store, scratch)
        channels = _channels(micromamba, env)
        store.announce(f"installing {name} from conda-forge, since this node lacks it")
        if packages:
            wanted = ["--offline", *_fetch_packages(store, packages, channels, scratch)]
        elif store.settings["offline"] and not channels.is_configured:
            raise Failed("ANYSKY_OFFLINE is set")
        else:
            wanted = ["--override-channels", "-c", "conda-forge", name]
        run(micromamba, "create", "-y", "--always-copy", "-p", os.path.join(draft, "env"), *wanted, env=env)
        shutil.rmtree(scratch, ignore_errors=True)

    version = binascii.crc32(repr((this_platform(), packages)).encode())
    place = make_once(os.path.join(store.folder, f"{name}-{version:08x}"), build)
    return os.path.join(place, "env", "bin", name)


def _channels(micromamba: str, env: dict[str, str]) -> Channels:
    def alias(*options: str) -> str:
        said = run(micromamba, "config", "list", "channel_alias", "--json", *options, env=env)
        return str(json.JSONDecoder().raw_decode(said, said.index("{"))[0]["channel_alias"])

    if "MAMBA_CHANNEL_ALIAS" in env:
        return Channels(env["MAMBA_CHANNEL_ALIAS"], is_configured=True)
    url = alias()
    return Channels(url, is_configured=url != alias("--no-rc"))


def _fetch_packages(store: Store, packages: list[Package], channels: Channels, place: str) -> list[str]:
    """Returns the options that have micromamba install them."""
    files = {each: Path(place, "channel", each.path) for each in packages}
    missing = list(packages)
    for file in files.values():
        file.parent.mkdir(parents=True, exist_ok=True)

    def download(patience: float) -> None:
        while missing:
            pin, path = channels.pin(missing[-1]), str(files[missing[-1]])
            tool_download.download(pin, path, is_offline=store.settings["offline"], patience=patience)
            missing.pop()

    def ask() -> None:
        while missing:
            ask_server(missing[-1].path, str(files[missing[-1]]), missing[-1].sha256)
            missing.pop()

    store.either_way(download, ask)
    listing = Path(place, "packages.txt")
    listing.write_text("\n".join(["@EXPLICIT", *(file.as_uri() for file in files.values())]))
    return ["-f", str(listing)]


def _for_micromamba(store: Store, scratch: str) -> dict[str, str]:
    """With the user's sources but not their home, where it would list its environment among theirs."""
    os.mkdir(scratch)
    for settings in (".condarc", ".mambarc"):
        os.symlink(os.path.expanduser(f"~/{settings}"), os.path.join(scratch, settings))
    env = {**os.environ, **dict.fromkeys(("HOME", "MAMBA_ROOT_PREFIX", "CONDA_PKGS_DIRS"), scratch)}
    if store.settings["mirror"]:
        env["MAMBA_CHANNEL_ALIAS"] = store.settings["mirror"]
    elif "CONDA_CHANNEL_ALIAS" in env:
        env.setdefault("MAMBA_CHANNEL_ALIAS", env["CONDA_CHANNEL_ALIAS"])
    if bundle := store.missing_certificates():
        env.setdefault("MAMBA_SSL_VERIFY", bundle)
    return env
