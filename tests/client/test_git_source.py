import base64
import os
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from anysky.client.files.git_source import checkout
from anysky.client.files.snapshot import take_snapshot
from anysky.errors import InvalidInputError
from anysky.spec.task import GitSource
from tests.client.git_repositories import commit, git, plain_git, write  # noqa: F401

TOKEN = "s3cret-t0ken"


@pytest.fixture
def origin(tmp_path):
    folder = tmp_path / "origin"
    commit(folder, {"version": "1", "old": "", ".gitignore": "*.log", "kept.log": ""})
    git(folder, "tag", "-am", "first", "v1")
    git(folder, "update-ref", "refs/heads/-dash", "HEAD")
    git(folder, "update-ref", "refs/pull/7/head", "HEAD")
    commit(folder, {"version": "2"})
    return folder


@pytest.fixture
def get(origin, tmp_path):
    return lambda ref=None, url=None: checkout(GitSource(url or origin.as_uri(), ref), tmp_path / "cache")


@pytest.fixture
def whole(tmp_path):
    return lambda folder: set(take_snapshot(folder, tmp_path / "cache", keep_git=True).entries)


def version(folder):
    return (folder / "version").read_text()


def test_the_default_branch_is_a_shallow_clean_clone_that_can_pull(origin, get, whole):
    folder = get()
    assert git(folder, "rev-list", "--count", "HEAD") == "1"
    assert git(folder, "status", "--porcelain", "--branch") == "## main...origin/main"
    assert {".git/HEAD", ".git/refs/tags", "kept.log"} <= {entry.path for entry in whole(folder)}
    commit(origin, {"version": "3"})
    git(folder, "pull", "-q")
    assert version(folder) == "3"


@pytest.mark.parametrize("ref", ["v1", "-dash", "pull/7/head", "refs/tags/v1"])
def test_a_ref_is_found_by_name(get, ref):
    assert version(get(ref)) == "1"


@pytest.mark.parametrize("length", [7, 40])
def test_a_commit_is_found_by_id(origin, get, length):
    ref = git(origin, "rev-parse", "HEAD~")[:length]
    assert version(get(ref)) == "1"
    assert get(ref) == get(ref)


def test_an_update_changes_few_files_and_leaves_the_earlier_checkout_alone(origin, get, whole):
    first = get()
    before = whole(first)
    assert whole(get()) == before
    git(origin, "rm", "-q", "old")
    commit(origin, {"version": "3"})
    second = get()
    assert (version(second), (second / "old").exists(), whole(first)) == ("3", False, before)
    changed = {entry.path for entry in whole(second) - before if "/objects/pack/" not in entry.path}
    refs = {".git/refs/heads/main", ".git/refs/remotes/origin/main"}
    assert changed == {"version", ".git/index", ".git/shallow", *refs}
    assert {entry for entry in before if "/objects/" in entry.path} <= whole(second)


def test_a_replaced_checkout_is_removed_once_unused(origin, get):
    first = get()
    os.utime(first, (0, 0))
    commit(origin, {"version": "3"})
    assert version(get()) == "3"
    assert not first.exists()


def test_submodules_come_along_and_are_updated(tmp_path, origin, get):
    library = tmp_path / "library"
    commit(library, {"version": "a", "same": ""})
    git(origin, "submodule", "add", library.as_uri(), "library")
    commit(origin, {"version": "3"})
    assert version(get() / "library") == "a"
    commit(library, {"version": "b"})
    git(origin / "library", "pull", "-q")
    git(origin, "commit", "-qam", "update")
    assert version(get() / "library") == "b"
    commit(origin, {"version": "4"})
    assert {path.name for path in (get() / "library").iterdir()} == {".git", "version", "same"}


def test_commands_at_once_get_the_same_checkout(get):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(lambda _: get(), range(4)))
    assert version(folder) == "2"


@pytest.mark.parametrize("ref", ["nope", "abc1234", "a" * 40, "--help", "ma*"])
def test_an_unknown_ref_is_named(get, ref):
    with pytest.raises(InvalidInputError, match="no branch, tag or commit named") as caught:
        get(ref)
    assert ref in caught.value.message


def test_a_url_is_never_an_option(tmp_path, get):
    with pytest.raises(InvalidInputError, match="Cannot check out --upload-pack"):
        get(url=f"--upload-pack=touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_a_missing_git_is_named(tmp_path, get, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InvalidInputError, match="needs git"):
        get()


class PrivateFiles(SimpleHTTPRequestHandler):
    def do_GET(self):
        credentials = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if credentials.decode().endswith(f":{TOKEN}"):
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        self.send_header("Content-Length", "0")
        return self.end_headers()


@pytest.fixture
def private_url(tmp_path, origin, monkeypatch):
    """Git's plain-file protocol, which cannot make shallow clones."""
    git(origin, "update-server-info")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), "subjectAltName=IP:127.0.0.1", *files], check=True)
    monkeypatch.setenv("GIT_SSL_CAINFO", str(certificate))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(PrivateFiles, directory=origin)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"https://127.0.0.1:{server.server_port}/.git"
        server.shutdown()


@pytest.mark.parametrize("in_url", [False, True])
def test_a_token_is_used_but_never_stored_or_passed_as_an_argument(
    tmp_path, get, private_url, monkeypatch, in_url
):
    git(tmp_path, "config", "--global", "credential.helper", "store")
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "commands"))
    if in_url:
        private_url = private_url.replace("://", f"://me:{TOKEN}@")
    else:
        monkeypatch.setenv("GIT_TOKEN", TOKEN)
    assert version(get(url=private_url)) == "2"
    assert "ls-remote" in (tmp_path / "commands").read_text()
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()
    ] == []


@pytest.mark.parametrize("token", ["", "wrong-token"])
def test_a_refused_login_names_the_variable_and_asks_nothing(get, private_url, monkeypatch, token):
    monkeypatch.setenv("GIT_TOKEN", token)
    with pytest.raises(InvalidInputError, match="GIT_TOKEN") as caught:
        get(url=private_url)
    assert "wrong-token" not in str(caught.value)


def test_ssh_gets_the_key_and_may_not_prompt(tmp_path, origin, get, monkeypatch):
    ssh = f'#!/bin/bash\nprintf "%s\\n" "$@" >{tmp_path}/arguments\neval "${{@: -1}}"\n'
    write(tmp_path, {"bin/ssh": ssh, "my key": ""})
    (tmp_path / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("GIT_SSH_KEY_PATH", str(tmp_path / "my key"))
    assert version(get(url=f"git@localhost:{origin}")) == "2"
    assert {str(tmp_path / "my key"), "BatchMode=yes"} <= set(
        (tmp_path / "arguments").read_text().splitlines()
    )
    monkeypatch.setenv("GIT_SSH_KEY_PATH", str(tmp_path / "absent"))
    with pytest.raises(InvalidInputError, match="GIT_SSH_KEY_PATH names no file"):
        get(url=f"git@localhost:{origin}")
