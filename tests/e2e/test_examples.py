"""Each example, run by the commands that examples/README.md gives for it."""

import re
import subprocess

import pytest

from tests.e2e.test_docs import ROOT
from tests.e2e.user import until
from tests.requirements import missing

EXAMPLES = ROOT / "examples"
SECTIONS = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", (EXAMPLES / "README.md").read_text(), re.S | re.M))

# What each one prints, in this order.
PRINTS = {
    "hello": [r"pi is about 3\.1"],
    "devbox": ["Ran 1 test", "OK"],
    "sweep": [r'"rate": 0\.001, "loss": 3\.', r'"rate": 0\.1, "loss": 0\.0'],
    "checkpoint": ["starting from step 0", "saved step 100", "result: accuracy"],
    "pipeline": [r"y = 3\.0x \+ 1\.0"],
    "dag": ["H100:8", "making features", "training the", "training the", "comparing them"],
    "job-group": ["the best action is 7"],
    "batch-inference": ["negative: bad and slow", "negative: fast to break"],
    "buckets": ["3 the", "2 dog"],
    "volume": ["building the data set", "100000", "found the data set", "100000"],
    "service": [r"Hello from replica \d"],
    "sdk": ["the largest batch is 48"],
    "admin-policy": ["refused", r"small .* 30m"],
}
RUN_ON_MACHINES = {"mpi": "test_parallel_programs.py", "ray": "test_parallel_programs.py"}
NEED_THE_INTERNET = {"torchrun", "llm"}  # test_docs.py validates them


@pytest.fixture(scope="module")
def reader(regular):
    (regular.folder / "examples").symlink_to(EXAMPLES)
    return regular


@pytest.mark.parametrize("name", PRINTS)
def test_the_example_runs(reader, name):
    if name == "job-group" and subprocess.run(["unshare", "-Urm", "true"], check=False).returncode:
        missing("needs mount namespaces")
    [commands] = re.findall(r"```sh\n(.*?)```", SECTIONS[name], re.S)
    printed = reader.run("bash", "-ec", commands).stdout
    assert re.search(".*".join(PRINTS[name]), printed, re.S), printed
    until(lambda: not reader.node_folders(), what="the example's machines to go")


def test_every_example_is_in_the_index_and_is_run():
    folders = {path.name for path in EXAMPLES.iterdir() if path.is_dir()}
    assert folders == set(SECTIONS) == {*PRINTS, *RUN_ON_MACHINES, *NEED_THE_INTERNET}
    for name, test in RUN_ON_MACHINES.items():
        assert f'"examples/{name}/task.yaml"' in (ROOT / "tests/e2e" / test).read_text()
