"""The tools that are many packages: their locks, and what the server will fetch of them."""

import asyncio
import hashlib
import importlib.util
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from anysky.agent.protocol.link import Refusal
from anysky.agent.tools import locks as tool_locks
from anysky.agent.tools.download import NotFetched
from anysky.agent.tools.locks import Package, conda_packages
from anysky.agent.tools.packages import azure_cli, from_packages
from anysky.agent.tools.pins import FROM_PACKAGES, find_pin
from anysky.agent.tools.store import Store
from anysky.nodes.depot import Depot
from tests.beds.mirror import mirror, serving  # noqa: F401
from tests.contract.packages import small_azure_lock

PLAIN = {"mirror": None, "pins": {}, "offline": True}


def fetch(depot, name, platform="x86_64"):
    return asyncio.run(depot.named(name, platform))


def test_the_docs_give_each_locked_version_and_name_what_is_not_locked():
    page = (Path(__file__).parents[2] / "docs/tools.md").read_text()
    for tool in FROM_PACKAGES:
        [version] = re.findall(rf"/{tool}-([\d.]+)-", repr(conda_packages("x86_64", tool)))
        assert version in page
    unlocked = re.search(r"On Arm, (.*) have no lock", page)[1]
    assert re.findall(r"`(\w+)`", unlocked) == [t for t in FROM_PACKAGES if not conda_packages("aarch64", t)]


def test_the_server_fetches_only_locked_packages_and_checks_them(tmp_path, monkeypatch):
    first, *_ = conda_packages("x86_64", "curl")
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS", raising=False)
    with serving(tmp_path) as site:
        depot = Depot(tmp_path / "tools", {**PLAIN, "mirror": site.url})
        for name, platform in ((first.path, "aarch64"), (f"{site.url}/a", "x86_64"), ("az", "x86_64-musl")):
            with pytest.raises(NotFetched, match="no such release is pinned"):
                fetch(depot, name, platform)
        assert site.requests == []
        site.files[f"/conda-forge/{first.path}"] = b"other"
        with pytest.raises(NotFetched, match=f"not the pinned {first.sha256}"):
            fetch(depot, first.path)

    # A file that someone has put there needs no network.
    copied = Package("noarch/a.conda", hashlib.sha256(b"a").hexdigest())
    monkeypatch.setattr(tool_locks, "conda_packages", lambda _: [copied])
    (depot.folder / copied.sha256).write_bytes(b"a")
    assert fetch(Depot(depot.folder, PLAIN), copied.path).read_bytes() == b"a"


def test_the_server_finds_the_channel_that_the_pinned_micromamba_uses(tmp_path, monkeypatch, mirror):  # noqa: F811
    program = mirror.folder / "releases" / "micromamba"
    (tmp_path / find_pin("micromamba", "x86_64", PLAIN).sha256).symlink_to(program)
    said = subprocess.check_output([program, "config", "list", "channel_alias", "--json", "--no-rc"], env={})
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS", raising=False)
    assert Depot(tmp_path, PLAIN)._channels() == (json.loads(said)["channel_alias"], False)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", mirror.url)
    assert Depot(tmp_path, PLAIN)._channels() == (mirror.url, True)


@pytest.mark.long
def test_a_server_without_pip_gets_checked_wheels_once_and_mends_its_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with serving(tmp_path) as site:
        lock = small_azure_lock(site)
        monkeypatch.setattr(tool_locks, "azure_lock", lambda: lock)
        depot = Depot(tmp_path / "tools", {**PLAIN, "mirror": site.url.replace("//", "//me:hunter2@")})
        path = fetch(depot, "az", "aarch64")
        with zipfile.ZipFile(path) as wheels:
            assert sorted(name.split("-")[0] for name in wheels.namelist()) == ["azure_cli", "azure_core"]
        site.files["/simple/azure-core/azure_core-1-py3-none-any.whl"] += b"more"
        assert fetch(depot, "az", "aarch64") == path

        path.write_bytes(path.read_bytes().replace(b"print", b"PRINT"))
        with pytest.raises(NotFetched, match=r"pip says: .*Expected sha256") as caught:
            fetch(depot, "az", "aarch64")
        assert "hunter2" not in str(caught.value)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A node's, with no server and no `tools.mirror`."""
    (tmp_path / "nodes/one").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "nodes/one")
    path = os.environ["PATH"]
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in {"HOME": str(tmp_path), "PATH": path, "PIP_CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(name, value)
    return Store(PLAIN, print)


@pytest.mark.parametrize("is_locked", [True, False])
def test_a_node_follows_its_condarc(store, tmp_path, monkeypatch, mirror, is_locked):  # noqa: F811
    monkeypatch.setattr(store, "program", lambda *_: str(mirror.folder / "releases" / "micromamba"))
    if not is_locked:
        monkeypatch.setattr(tool_locks, "conda_packages", lambda *_: [])
    with pytest.raises(Refusal, match=r"cannot supply wget: .*ANYSKY_OFFLINE is set.*`tools.mirror`"):
        from_packages(store, "wget", is_ours=False)
    (tmp_path / ".condarc").write_text(f"channel_alias: {mirror.url}\n")
    mirror.requests.clear()
    assert b"GNU Wget" in subprocess.check_output([from_packages(store, "wget", is_ours=False), "-V"])
    assert any("repodata" in path for _, path in mirror.requests) != is_locked


def test_a_node_gets_az_from_its_own_index(store, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "program", lambda *_: sys.executable)
    with serving(tmp_path) as site:
        lock = small_azure_lock(site)
        monkeypatch.setattr(tool_locks, "azure_lock", lambda: lock)
        monkeypatch.setenv("PIP_INDEX_URL", f"{site.url}/simple")
        assert subprocess.check_output([azure_cli(store), "-I", "-m", "azure.cli"]) == b"azure-cli\n"
