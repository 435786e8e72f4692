"""A state folder that is out of room, read-only, or oddly named."""

import contextlib
import subprocess

import pytest

from tests.e2e.user import is_alive, until
from tests.requirements import missing


@pytest.fixture
def small_disk(sky):
    """The state folder is on it. The fixture's value mounts it again, with other options."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=24m,mode=700", "tmpfs", sky.state]
    if subprocess.run(mount, capture_output=True).returncode:
        missing("needs root, to mount a small disk")
    try:
        yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", sky.state], check=True)
        sky.leave()
    finally:
        subprocess.run(["umount", "--lazy", sky.state], check=True)


def fill(folder):
    with contextlib.suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("x/" * 3000, "bytes, and may have 450"),
        ("x" * 256, "more than 255 bytes"),
        ("bad\udcff", "not valid UTF-8"),
        ("file", "it is a file"),
    ],
    ids=["long path", "long name", "not UTF-8", "file"],
)
def test_an_unusable_folder_is_refused_with_its_cause(sky, name, cause):
    sky.write("file", "mine")
    said = sky("status", env={"ANYSKY_HOME": name}, expect=1).stderr
    assert cause in said and "ANYSKY_HOME" in said and len(said) < 400
    assert sorted(each.name for each in sky.folder.iterdir()) == ["bin", "file", "home", "state"]


def test_the_longest_path_works_and_a_quote_in_it_spares_the_ssh_config(sky):
    start = sky.folder / 'a "b" é' / ("x" * 200)
    sky.state = start / ("y" * (449 - len(bytes(start))))
    sky.environment["ANYSKY_HOME"] = str(sky.state)
    own = sky.write("home/.ssh/config", "Host mine\n")
    done = sky.launch("c", "echo fine")
    assert done.stdout == "fine\n" and "`ssh c` will not reach" in done.stderr
    assert own.read_text() == "Host mine\n"
    sky("api", "stop")


def test_a_read_only_or_full_disk_is_named_and_keeps_no_machine(sky, small_disk):
    small_disk("ro")
    assert "Read-only file system" in sky("status", expect=1).stderr
    small_disk("rw")
    fill(sky.state)
    assert f"The disk that holds {sky.state} is full" in sky("status", expect=1).stderr
    (sky.state / "filler").unlink()

    pid = sky.folder / "pid"
    sky.launch("c", "-d", f"echo $$ >{pid}; sleep 600")
    script = until(lambda: pid.exists() and pid.read_text())
    sky.kill_server()
    fill(sky.state)
    assert sky.cluster("c")["status"] == "UP" and is_alive(script)
    sky("down", "-y", "c")
    assert not sky.node_folders() and not is_alive(script)
