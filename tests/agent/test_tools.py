"""The parts of supplying a tool that need no node: pins, downloads, archives, and making a thing once."""

import asyncio
import base64
import fcntl
import hashlib
import io
import os
import re
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from anysky.agent import folder
from anysky.agent.environment import shell
from anysky.agent.protocol.link import Refusal
from anysky.agent.tools import archives as tool_archives
from anysky.agent.tools import download as tool_download
from anysky.agent.tools import packages as tool_packages
from anysky.agent.tools import supply as tools
from anysky.agent.tools.archives import BadArchive, unpack
from anysky.agent.tools.download import NotFetched, download
from anysky.agent.tools.pins import RELEASES, Pin, find_pin, pinned_programs
from anysky.agent.tools.store import make_once
from anysky.nodes.depot import Depot
from tests.beds.mirror import serving

PLAIN = {"mirror": None, "pins": {}, "offline": True}
ROOT = Path(__file__).parents[2]


def test_every_release_is_pinned_for_both_processors_and_is_in_the_docs():
    pins = [find_pin(tool, machine, PLAIN) for tool in RELEASES for machine in ("x86_64", "aarch64")]
    assert len({pin.url for pin in pins}) == len({pin.sha256 for pin in pins}) == 2 * len(RELEASES)
    assert all(re.fullmatch("[0-9a-f]{64}", pin.sha256) and pin.url.startswith("https://") for pin in pins)
    page = (ROOT / "docs/tools.md").read_text()
    az = re.search(r"^azure-cli==(\S+)", (ROOT / "src/anysky/agent/tools/azure-cli.txt").read_text(), re.M)[1]
    assert [each for each in (az, *(each.version for each in RELEASES.values())) if each not in page] == []


def test_config_moves_replaces_and_adds_pins():
    own = {"x86_64": {"url": "http://lab/s5cmd.tgz", "sha256": "AB" * 32}}
    settings = {**PLAIN, "mirror": "http://lab/m/", "pins": {"uv": own, "s5cmd": own}}
    assert find_pin("uv", "x86_64", settings)[2:] == ("http://lab/s5cmd.tgz", "ab" * 32, True)
    moved = find_pin("uv", "aarch64", settings)
    assert moved.url.startswith("http://lab/m/github.com/astral-sh/")
    assert moved.sha256 == find_pin("uv", "aarch64", PLAIN).sha256
    assert "s5cmd" in pinned_programs("x86_64", settings).keys() - pinned_programs("aarch64", settings).keys()
    assert set(pinned_programs("x86_64-musl", PLAIN)) == {"uv", "uvx", "rclone", "kubectl"}
    assert pinned_programs("Darwin-arm64", settings) == {}


def pin_for(url, content, is_configured=True):
    return Pin("tool", "tool", url, hashlib.sha256(content).hexdigest(), is_configured)


def test_a_download_is_checked_and_its_failures_keep_the_password_out(tmp_path, monkeypatch):
    def failure(pin):
        with pytest.raises(NotFetched) as caught:
            download(pin, tmp_path / "file", is_offline=True)
        assert "hunter2" not in str(caught.value)
        return str(caught.value)

    with serving(tmp_path) as mirror:
        mirror.files["/a"] = b"right"
        url = mirror.url.replace("//", "//me:hunter2@")
        assert failure(pin_for(f"{url}/a", b"right", is_configured=False)) == "ANYSKY_OFFLINE is set"
        assert mirror.requests == []
        download(pin_for(f"{url}/a", b"right"), tmp_path / "file", is_offline=True)
        assert (tmp_path / "file").read_bytes() == b"right"
        assert mirror.logins == [f"Basic {base64.b64encode(b'me:hunter2').decode()}"]
        assert "not the pinned" in failure(pin_for(f"{url}/a", b"other"))
        assert failure(pin_for(f"{url}/b", b"")) == "127.0.0.1 answered HTTP 404"
        monkeypatch.setattr(tool_download, "MAX_BYTES", 3)
        assert "over the limit" in failure(pin_for(f"{url}/a", b"right"))
    assert "Connection refused" in failure(pin_for(f"{url}/a", b"right"))


def test_the_server_downloads_once_for_all_and_mends_a_damaged_copy(tmp_path):
    async def ask_at_once():
        return {*await asyncio.gather(*(depot.file(pin) for _ in range(5)))}

    with serving(tmp_path) as mirror:
        mirror.files["/a"] = b"right"
        depot, pin = Depot(tmp_path / "tools", PLAIN), pin_for(f"{mirror.url}/a", b"right")
        [path] = asyncio.run(ask_at_once()) | asyncio.run(ask_at_once())
        assert len(mirror.requests) == 1
        path.write_bytes(b"rigth")
        assert asyncio.run(depot.file(pin)).read_bytes() == b"right"
        assert os.listdir(depot.folder) == [pin.sha256]


def tar_of(*members):
    """Each is a name, and then bytes or a tarfile type with the link's target."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, what, *target in members:
            info = tarfile.TarInfo(name)
            info.mode = 0o6777
            if target:
                info.type, info.linkname = what, target[0]
            else:
                info.size = len(what)
            archive.addfile(info, None if target else io.BytesIO(what))
    return content.getvalue()


def zip_of(*members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = 0o100755 << 16
            archive.writestr(info, data)
    return content.getvalue()


def unpacked(tmp_path, content):
    (tmp_path / "archive").write_bytes(content)
    (tmp_path / "deep/out").mkdir(parents=True)
    unpack(str(tmp_path / "archive"), str(tmp_path / "deep/out"), "tool")
    return tmp_path / "deep/out"


@pytest.mark.parametrize(
    "content",
    [
        b"#!x",
        tar_of(("tool", b"#!x")),
        tar_of(("./top/lib/real", b"#!x"), ("./top/tool", tarfile.SYMTYPE, "lib/../lib/real")),
        tar_of(("top/real", b"#!x"), ("top/tool", tarfile.LNKTYPE, "top/real")),
        zip_of(("top/tool", b"#!x"), ("top/top/note", b"")),
    ],
    ids=["bare", "flat", "symlink", "hardlink", "zip"],
)
def test_releases_unpack_to_the_same_place(tmp_path, content):
    tool = unpacked(tmp_path, content) / "tool"
    assert (tool.read_bytes(), tool.stat().st_mode & 0o7777) == (b"#!x", 0o755)


BAD_ARCHIVES = {
    "parent": tar_of(("../../escaped", b"x")),
    "zip": zip_of(("a/../../../escaped", b"x")),
    "absolute link": tar_of(("a", tarfile.SYMTYPE, "/etc"), ("b", b"")),
    "link out of the top folder": tar_of(("top/a", tarfile.SYMTYPE, "..")),
    "through a link": tar_of(("a", tarfile.SYMTYPE, "../.."), ("a/escaped", b"x")),
    "chained links": tar_of(("a", tarfile.SYMTYPE, "."), ("b", tarfile.SYMTYPE, "a/..")),
    "hardlink": tar_of(("a", tarfile.LNKTYPE, "../../../archive")),
    "device": tar_of(("a", tarfile.CHRTYPE, "")),
    "too large": tar_of(("a", b"x" * 101)),
    "a web page": b"<html>",
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
def test_bad_archives_are_refused_and_write_nothing_outside(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tool_archives, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(BadArchive):
        unpacked(tmp_path, BAD_ARCHIVES[name])
    assert (sorted(os.listdir(tmp_path)), os.listdir(tmp_path / "deep")) == (["archive", "deep"], ["out"])


def test_a_thing_is_made_once_even_where_locks_do_not_work(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(38, "Function not implemented")

    def fail(draft):
        raise ValueError(draft)

    path, all_building = str(tmp_path / "tool"), threading.Barrier(4, timeout=30)
    with pytest.raises(ValueError):
        make_once(path, fail)
    monkeypatch.setattr(fcntl, "flock", no_locks)
    with ThreadPoolExecutor(4) as pool:
        [made] = set(pool.map(lambda _: make_once(path, lambda _: all_building.wait()), range(4)))
    assert sorted(os.listdir(tmp_path)) == [".tool.lock", "tool", os.path.basename(made)]
    assert make_once(path, fail) == made
    os.rmdir(made)
    assert os.path.isdir(make_once(path, lambda _: None))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("source ~/miniconda3/etc/profile.d/conda.sh", True),
        ('eval "$("${HOME}"/miniconda3/bin/conda shell.bash hook)"', True),
        ("# source ~/miniconda3/bin/activate", False),
        ("source /opt/miniconda3/bin/activate", False),
        ("bash miniconda.sh -b -p ~/miniconda3\n. ~/miniconda3/bin/activate", False),
        (
            "wget $SITE/Miniconda3-latest-Linux-x86_64.sh -O i\nsh i -b\n$HOME/miniconda3/bin/conda init",
            False,
        ),
    ],
)
def test_scripts_that_expect_miniconda_are_told_from_those_that_install_it(tmp_path, script, expected):
    (tmp_path / "script").write_text(script)
    assert shell._expects_miniconda(tmp_path / "script") == expected


@pytest.mark.parametrize(("version", "is_used"), [("v1.68.0", True), ("v1.60.1-DEV", False), ("", False)])
def test_buckets_use_the_images_rclone_only_if_it_is_new_enough(tmp_path, monkeypatch, version, is_used):
    own, node = tmp_path / "rclone", tmp_path / "host/nodes/one"
    own.write_text(f"#!/bin/sh\necho rclone {version}")
    own.chmod(0o755)
    node.mkdir(parents=True)
    monkeypatch.chdir(node)
    monkeypatch.setattr(tools, "SYSTEM_PATH", "")
    monkeypatch.setenv("SSL_CERT_FILE", __file__)
    settings = {"environment": {"PATH": str(tmp_path)}, "tools": PLAIN}
    if is_used:
        assert tools.rclone(settings) == str(own)
    else:
        with pytest.raises(Refusal, match=r"cannot supply rclone.*Install it on the node"):
            tools.rclone(settings)


def test_a_package_is_installed_although_one_of_apts_sources_is_broken(tmp_path, monkeypatch):
    apt = tmp_path / "apt-get"
    apt.write_text('#!/bin/sh\ncase $* in *update) exit 100 ;; esac\n/bin/cp "$0" "${0%/*}/wget"\n')
    apt.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tool_packages, "SYSTEM_PATH", str(tmp_path))
    monkeypatch.setattr(tool_packages, "as_root", list)
    store = SimpleNamespace(settings={**PLAIN, "offline": False}, announce=print)
    assert tool_packages.from_packages(store, "wget", is_ours=True) == str(tmp_path / "wget")


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_images_or_a_logins_cache_folder_reaches_the_task(tmp_path, monkeypatch, is_shared):
    given = dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "TERMINFO", "TERM"), "x")
    monkeypatch.chdir(tmp_path)
    for name, value in {**given, "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(shell, "_login_environment", lambda: given)
    shell.Shell({"shared_host": is_shared, "environment": None}).prepare()
    kept = given.keys() & folder.read_json(folder.LOGIN).keys()
    assert kept == {"XDG_CACHE_HOME", "TERMINFO", *([] if is_shared else ["XDG_CONFIG_HOME"])}
