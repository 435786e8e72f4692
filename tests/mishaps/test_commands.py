"""Commands that are interrupted, crowd each other, differ in version, or cannot write their output."""

import json
import os
import pty
import random
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

import anysky
from tests.e2e.user import PROGRAM, read_until, until
from tests.requirements import missing

# Runs a program's `main`, with Ctrl-C as the module that is named first is imported.
INTERRUPTED_AT_IMPORT = """
import os, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
module, program = sys.argv.pop(1), sys.argv.pop(1)
sys.addaudithook(lambda event, what: event == "import" and what[0] == module and signal.raise_signal(2))
runpy.run_module(program, run_name="__main__")
"""


@pytest.mark.parametrize(
    ("module", "command", "told"),
    [
        ("click", ["anysky", "status"], ""),
        ("msgspec", ["anysky", "status"], ""),
        ("msgspec", ["anysky", "down", "-y", "c"], "anysky api status"),
        ("msgspec", ["anysky", "jobs", "launch", "-y", "true"], "anysky jobs queue"),
        ("filelock", ["anysky.server", "--chore", "backup", "backup.tar"], ""),
    ],
)
def test_ctrl_c_while_a_command_starts_is_quiet(sky, module, command, told):
    said = sky.run(sys.executable, "-c", INTERRUPTED_AT_IMPORT, module, *command, expect=130).stderr
    assert told in said if told else not said.strip()


def test_ctrl_c_at_a_prompt_changes_nothing(regular):
    regular.launch("asked")
    terminal, theirs = pty.openpty()
    command = regular.spawn("down", "asked", stdin=theirs, stderr=theirs)
    read_until(terminal, b"[Y/n]")
    # Python's `input` misses a signal that comes between its prompt and its read.
    until(lambda: psutil.Process(command.pid).status() == psutil.STATUS_SLEEPING)
    command.send_signal(signal.SIGINT)
    assert (command.wait(30), regular.cluster("asked")["status"]) == (130, "UP")
    os.close(terminal)
    os.close(theirs)


def test_any_bytes_and_a_line_without_end_arrive_as_they_were_written(regular):
    content = random.Random(0).randbytes(200_000) + b"x" * 3_000_000
    (file := regular.folder / "noise").write_bytes(content)
    done = regular("jobs", "launch", "-y", "--infra", "local", f"cat {file}", text=False)
    assert done.stdout == content
    assert regular("jobs", "logs", "--tail", 1, text=False).stdout == content.rpartition(b"\n")[2]


def test_a_full_standard_output_is_named(regular):
    if not os.path.exists("/dev/full"):
        missing("needs /dev/full")
    said = regular.run("sh", "-c", f"{PROGRAM} api info >/dev/full", expect=1).stderr
    assert said == "Error: Cannot write to standard output: No space left on device.\n"


def test_a_crowd_of_newer_commands_replaces_the_server_once_under_an_older_follower(sky):
    gate, runs = sky.folder / "gate", sky.folder / "runs"
    script = f"echo once >>{runs}; echo before; until [ -e {gate} ]; do sleep 0.05; done; echo after"
    follower = sky.spawn("launch", "-y", "-c", "c", "--infra", "local", script)
    assert follower.stdout.readline() == "before\n"
    newer = shutil.copytree(os.path.dirname(anysky.__file__), sky.folder / "newer/anysky")
    (newer / "version.py").write_text('__version__ = "99.0"\n')
    sky.environment["PYTHONPATH"] = str(newer.parent)
    crowd = [sky.spawn("api", "info", "-o", "json", stderr=subprocess.STDOUT) for _ in range(10)]
    servers = [json.loads(command.communicate()[0])["server"] for command in crowd]
    assert {(server["version"], server["pid"]) for server in servers} == {("99.0", sky.server_pid)}
    gate.touch()
    assert (follower.stdout.read(), follower.wait(30), runs.read_text()) == ("after\n", 0, "once\n")
    assert (sky.state / "server.log").read_text().count("listens at") == 2
