import os
import subprocess

import pytest

from anysky.client.files.snapshot import take_snapshot


@pytest.fixture(autouse=True)
def plain_git(tmp_path, monkeypatch):
    """Keeps the developer's own git settings and credentials out of a test."""
    for name in [name for name in os.environ if name.startswith("GIT_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    home = tmp_path / "home"
    write(home, {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n[protocol]\nallow = always\n"})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


def git(folder, *arguments):
    done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().removesuffix("\n")


def write(folder, files):
    """`files` gives each path's content, or is a list of paths."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in files:
        content = files[name] if isinstance(files, dict) else name
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-f", "--", *files)
    git(folder, "commit", "-qm", "change")
    return git(folder, "rev-parse", "HEAD")


def sent(folder, cache_dir):
    return {entry.path for entry in take_snapshot(folder, cache_dir).entries if entry.kind != "dir"}
