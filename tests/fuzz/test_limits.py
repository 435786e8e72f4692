"""docs/limits.md says what the code does, and large input costs no more than its size."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from anysky import home
from anysky.agent.ending import release
from anysky.agent.environment import shell
from anysky.agent.jobs import queue, runner
from anysky.agent.ssh import scp_command, ssh_command
from anysky.agent.tools import archives, download
from anysky.api import managed, pools
from anysky.catalog import csv_table
from anysky.catalog.listings import read_listings
from anysky.client.calls import certificates
from anysky.client.files.ignore_patterns import IgnorePatterns
from anysky.control.managed import callbacks
from anysky.control.operations import job_plans
from anysky.errors import AnyskyError
from anysky.gateway import exchange, http1
from anysky.nodes import ssh_dial
from anysky.planner import script_needs
from anysky.providers.key_files import KeyFiles
from anysky.providers.rest import paging, wire
from anysky.server import app, request_gate
from anysky.server.access import tokens
from anysky.server.capacity import Capacity
from anysky.server.routes import secrets, signing_in, uploads
from anysky.spec import (
    alternatives,
    config_editing,
    draft,
    names,
    problems,
    service,
    shapes,
    support,
    task,
    text,
    yaml_documents,
)
from anysky.spec.clouds.lambda_cloud import CLOUD
from anysky.spec.task_file import parse_task_file
from anysky.state.backends import file_faults
from anysky.state.files.uploads import MAX_MANIFEST_BYTES
from anysky.storage import log_stores

UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
PLENTY = 2**60
# By the start of its row.
FIGURES = {
    "The path of": [home._LONGEST_BYTES],
    "A database that is checked": [file_faults._LARGEST_CHECKED_BYTES],
    "A task, volume": [text.MAX_FILE_BYTES],
    "Nesting": [shapes.MAX_DEPTH],
    "Values and text": [yaml_documents.MAX_VALUES, yaml_documents.MAX_CHARACTERS],
    "Errors shown": [problems.MAX_PROBLEMS],
    "A cloud's key file": [text.MAX_FILE_BYTES],
    "A service's certificate": [certificates._MAX_PEM_BYTES],
    "A price list": [csv_table.MAX_FILE_BYTES],
    "Nodes": [task.MAX_NODES],
    "Alternatives": [alternatives.MAX_ALTERNATIVES, text.MAX_FILE_BYTES],
    "Uses of": [draft.MAX_VARIABLE_USES, text.MAX_FILE_BYTES],
    "A variable": [support.MAX_VARIABLE_BYTES],
    "A task's name": [support.MAX_TASK_NAME],
    "The name of a cluster": [names.MAX_CLUSTER_NAME],
    "A volume's name": [names._MAX_VOLUME_NAME],
    "Tasks in a managed job": [managed.MAX_TASKS, job_plans.MAX_EDGES],
    "Tasks in one submission": [managed.MAX_COPIES],
    "Workers": [pools.MAX_WORKERS],
    "Replicas": [service.MAX_REPLICAS],
    "Lines of a script": [script_needs._MAX_LINES, script_needs._MAX_CHARACTERS],
    "Jobs running": [queue.SLOTS_PER_CPU, queue.FEWEST_SLOTS],
    "A hook's output": [release.MAX_HOOK_OUTPUT_BYTES],
    "What daemons print": [runner._MAX_DAEMON_OUTPUT_BYTES],
    "A pinned tool": [download.MAX_BYTES, archives.MAX_UNPACKED_BYTES],
    "Jump hosts": [ssh_dial._MAX_JUMPS],
    "A JSON body": [app.MAX_BODY_BYTES, request_gate._MOST_ANONYMOUS_BYTES],
    "The list of": [MAX_MANIFEST_BYTES, uploads._MOST_REMOTE_MANIFEST_BYTES],
    "A workdir or mount": [uploads._MOST_GIGABYTES],
    "Calls from one": [request_gate._CALLS_PER_SECOND, request_gate._BURST_SECONDS],
    "Calls at once": [
        Capacity(1, PLENTY).calls,
        PLENTY // Capacity(PLENTY, PLENTY).calls,
        Capacity(1, 0).calls,
    ],
    "Followed logs": [PLENTY // Capacity(1, PLENTY).streams],
    "Passwords": [PLENTY // Capacity(PLENTY, PLENTY).password_hashes],
    "Failed sign-ins": [
        signing_in._FAILURES_OF_A_USER,
        signing_in._FAILURES_OF_AN_ADDRESS,
        1 / signing_in._FAILURES_PER_SECOND,
    ],
    "Tokens": [tokens._MOST_FOR_A_USER, secrets._MOST_FOR_A_USER],
    "A stored secret": [secrets._MOST_BYTES],
    "A cloud's reply": [wire.MOST_REPLY_BYTES, paging._MOST_PAGES],
    "A line of a log": [log_stores.MOST_LINE_BYTES],
    "A [callback's]": [callbacks._KEPT_CHARACTERS],
    "A request's headers": [http1.MAX_HEAD_BYTES],
    "Requests that wait": [service.LoadBalancer().max_queued_requests],
    "A body that can": [exchange._REPEATABLE_BYTES],
}


def test_the_table_has_the_figures_of_the_code():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = {}
    for what, limit in re.findall(r"(?m)^\| ([^|*]+) \| ([^|]*\d[^|]*) \|", page):
        start = next((start for start in FIGURES if what.startswith(start)), what)
        figures = re.findall(r"(\d[\d,]*)(?: ([KMG]iB))?", limit)
        stated[start] = [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in figures]
    assert stated == FIGURES


def read_task(document):
    parse_task_file(document, report := problems.Report())
    report.raise_errors()


@pytest.mark.parametrize(
    ("most", "take"),
    [
        (task.MAX_NODES, lambda count: read_task(f"num_nodes: {count}")),
        (
            service.MAX_REPLICAS,
            lambda count: read_task(f"service: {{readiness_probe: /, replicas: {count}}}"),
        ),
        (support.MAX_TASK_NAME, lambda size: support.check_launchable(task.TaskSpec(name="x" * size))),
        (
            support.MAX_VARIABLE_BYTES,
            lambda size: support.check_launchable(task.TaskSpec(envs={"A": "x" * (size - 1)})),
        ),
        (names.MAX_CLUSTER_NAME, lambda size: names.check_cluster_name("x" * size)),
        (names._MAX_VOLUME_NAME, lambda size: names.check_volume_name("x" * size)),
        (managed.MAX_TASKS, lambda count: managed.check_size(count, 1)),
        (managed.MAX_COPIES, lambda count: managed.check_size(1, count)),
        (
            job_plans.MAX_EDGES,
            lambda count: job_plans._check_edges([SimpleNamespace(depends_on=[0] * count)]),
        ),
    ],
)
def test_the_most_is_taken_and_one_more_is_refused_with_the_figure(most, take):
    take(most)
    with pytest.raises(AnyskyError) as refused:
        take(most + 1)
    assert str(most) in f"{refused.value.message} {refused.value.hint}".replace(",", "")


@pytest.mark.parametrize(
    "read",
    [
        text.read_text,
        read_listings,
        lambda path: KeyFiles(CLOUD, {}).text(str(path)),
        lambda path: certificates._read_pem(path, "certfile"),
    ],
)
def test_a_huge_file_is_refused_unread(tmp_path, read):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(2**36)  # sparse
    with pytest.raises((AnyskyError, csv_table.UnreadablePrices), match=r"limit of|too large|is over"):
        read(tmp_path / "huge")


LONG = 500_000


def test_long_lines_that_would_make_a_pattern_backtrack_for_hours():
    """If one does again, this runs into the suite's time-out."""
    assert IgnorePatterns(b"[" * LONG).verdict(b"[", False) is None
    assert config_editing.masked(f"a: [\n{'-' * LONG}\ntoken: x").endswith("token: <hidden-1>")
    assert config_editing.masked(f"{'[' * LONG}\ntoken: x").endswith("token: <hidden-1>")
    assert ssh_command.Call(("-o", f"SetEnv {'a' * LONG}", "node")).variables == {}
    assert scp_command._grouped(["@" * (LONG // 10)]) == [["@" * (LONG // 10)]]
    assert not shell._INSTALLS_CONDA.search("conda " * (LONG // 6))
