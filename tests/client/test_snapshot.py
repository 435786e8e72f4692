import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from anysky.api.trees import TreeEntry
from anysky.client.files import digest_cache, snapshot
from anysky.client.files.snapshot import take_snapshot
from anysky.errors import InvalidInputError
from tests.client.git_repositories import plain_git, sent, write  # noqa: F401


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "project", {"a.txt": "one", "pkg/b.py": "two"})


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that get read."""
    names, read = [], digest_cache._read
    monkeypatch.setattr(
        digest_cache, "_read", lambda path: names.append(os.path.basename(path)) or read(path)
    )
    return names


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(digest_cache, "SETTLE_NS", -(10**9))


def digest(content):
    return hashlib.sha256(content).hexdigest()


def test_the_manifest_keeps_modes_links_and_empty_folders(folder, cache):
    (folder / "pkg.link").symlink_to("pkg")
    (folder / "empty").mkdir()
    for name, mode in {"a.txt": 0o600, "pkg": 0o750, "pkg/b.py": 0o755, "empty": 0o700}.items():
        (folder / name).chmod(mode)
    taken = take_snapshot(folder, cache)
    assert msgspec.json.decode(taken.manifest, type=list[TreeEntry]) == [
        TreeEntry("a.txt", "file", 0o600, 3, digest(b"one")),
        TreeEntry("empty", "dir", 0o700, 0, ""),
        TreeEntry("pkg", "dir", 0o750, 0, ""),
        TreeEntry("pkg.link", "link", 0o777, 0, "pkg"),
        TreeEntry("pkg/b.py", "file", 0o755, 3, digest(b"two")),
    ]
    assert (taken.id, taken.total_bytes, taken.notes) == (digest(taken.manifest), 6, [])
    assert taken.sources == {digest(b"one"): folder / "a.txt", digest(b"two"): folder / "pkg/b.py"}


def test_a_source_that_is_a_link_is_followed(tmp_path, folder, cache):
    (tmp_path / "to-folder").symlink_to(folder)
    (tmp_path / "to-file").symlink_to(folder / "a.txt")
    assert take_snapshot(tmp_path / "to-folder", cache).id == take_snapshot(folder, cache).id
    single = take_snapshot(tmp_path / "to-file", cache)
    assert [(entry.path, entry.kind) for entry in single.entries] == [("", "file")]
    assert single.sources == {digest(b"one"): folder / "a.txt"}


def test_only_changed_files_are_read_again(folder, cache, reads, settled):
    first = take_snapshot(folder, cache)
    reads.clear()
    assert take_snapshot(folder, cache).id == first.id
    assert reads == []
    write(folder, {"a.txt": "longer"})
    assert digest(b"longer") in take_snapshot(folder, cache).sources
    assert reads == ["a.txt"]
    (folder / "a.txt").unlink()
    assert sent(folder, cache) == {"pkg/b.py"}


def test_a_change_that_keeps_size_and_mtime_is_seen(folder, cache, settled):
    take_snapshot(folder, cache)
    path = folder / "a.txt"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("eno")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest(b"eno") in take_snapshot(folder, cache).sources


def test_a_file_that_could_still_change_unnoticed_is_not_trusted(folder, cache, reads, monkeypatch):
    monkeypatch.setattr(digest_cache, "SETTLE_NS", 3600 * 10**9)
    for _ in range(2):
        take_snapshot(folder / "a.txt", cache)
    assert reads == ["a.txt", "a.txt"]


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:40], lambda old: old.replace(digest(b"one").encode(), b"0" * 64)],
)
def test_a_damaged_cache_is_ignored(folder, cache, settled, damage):
    first = take_snapshot(folder, cache)
    (path,) = (cache / "digests").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert take_snapshot(folder, cache).id == first.id


def test_a_cache_that_cannot_be_written_is_done_without(folder, cache, settled):
    cache.write_text("not a folder")
    assert sent(folder, cache) == {"a.txt", "pkg/b.py"}


def test_commands_at_once_agree_and_leave_one_cache(folder, cache, settled):
    write(folder, [f"many/{number}" for number in range(200)])
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: take_snapshot(folder, cache).id, range(12)))) == 1
    assert len([*(cache / "digests").iterdir()]) == 1


def test_pipes_and_our_own_state_are_left_out_with_a_note(folder, monkeypatch):
    os.mkfifo(folder / "pipe")
    monkeypatch.setenv("ANYSKY_HOME", str(write(folder / "state", ["key"])))
    assert sent(folder, folder / "state" / "cache") == {"a.txt", "pkg/b.py"}
    state, pipe = take_snapshot(folder, folder / "state" / "cache").notes
    assert "own state" in state
    assert pipe.endswith(": pipe.")


def test_a_large_upload_names_its_largest_part(folder, cache, monkeypatch):
    monkeypatch.setattr(snapshot, "LARGE_UPLOAD_BYTES", 2**20)
    (note,) = take_snapshot(write(folder, {"data/big": bytes(2**21)}), cache).notes
    assert "2 MiB of it in data" in note


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.symlink_to("nowhere"), "No such file"),
        (os.mkfifo, "pipe, socket or device"),
    ],
)
def test_a_source_that_cannot_be_sent_is_named(tmp_path, cache, make, message):
    make(tmp_path / "source")
    with pytest.raises(InvalidInputError, match=f"source.*{message}"):
        take_snapshot(tmp_path / "source", cache)


def test_a_name_that_is_not_utf8_is_refused_unless_ignored(folder, cache):
    write(folder, {os.fsdecode(b"caf\xe9.csv"): "", "café.txt": ""})
    with pytest.raises(InvalidInputError, match=r"caf\\xe9.csv: its name is not UTF-8"):
        take_snapshot(folder, cache)
    assert "café.txt" in sent(write(folder, {".gitignore": "*.csv"}), cache)


@pytest.mark.parametrize("name", ["a.txt", "pkg", ".gitignore"])
def test_what_cannot_be_read_is_named(folder, cache, name):
    write(folder, {".gitignore": "secret"})
    (folder / name).chmod(0)
    as_owner = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = run_python("", folder, cache, as_owner)
    (folder / name).chmod(0o700)
    assert f"InvalidInputError: Cannot read {folder / name}: Permission denied" in done.stderr


def test_no_unix_only_module_is_needed(folder, cache):
    done = run_python("sys.modules.update(dict.fromkeys(['fcntl', 'termios', 'resource']))", folder, cache)
    assert done.stdout.strip() == take_snapshot(folder, cache).id


def run_python(prelude, folder, cache, wrapper=()):
    script = f"""import sys, pathlib\n{prelude}
from anysky.client.files.snapshot import take_snapshot
print(take_snapshot(*map(pathlib.Path, sys.argv[1:])).id)"""
    return subprocess.run(
        [*wrapper, sys.executable, "-c", script, folder, cache], capture_output=True, text=True
    )
