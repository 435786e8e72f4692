"""The agent's parts that need no node."""

import asyncio
import io
import os
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anysky.agent import processes
from anysky.agent.jobs import placement
from anysky.agent.jobs.joblog import JobLog
from anysky.agent.ssh import archive


@given(st.integers(1, 4), st.lists(st.sampled_from([0.1, 0.25, 0.5, 0.75, 1, 2, 3]), max_size=30))
def test_cards_are_never_overbooked_nor_refused_while_they_fit(count, requests):
    free = {str(index): 1.0 for index in range(count)}
    for wanted in requests:
        taken = placement.take_cards(free, wanted)
        fits = sum(share > min(wanted, 1) - 1e-6 for share in free.values()) >= max(wanted, 1)
        assert (taken is not None) == fits
        if taken is not None:
            assert sum(taken.values()) == wanted
            free = placement.without(free, taken)
        assert min(free.values()) > -1e-6


def test_a_log_forgets_what_a_crash_left_unrecorded(tmp_path):
    async def main():
        log = JobLog(str(tmp_path))
        log.append("run-0", b"(a) ", b"one\ntw")
        with (tmp_path / "log").open("ab") as file:
            file.write(b"written, but not in the checkpoint")
        log = JobLog(str(tmp_path))
        assert (log.offset("run-0"), log.offset("run-1")) == (6, 0)
        log.append("run-0", b"(a) ", b"o\nthr")
        log.append("run-1", b"(b) ", b"other\n")
        log.close()
        return b"".join([data async for data in log.read(4)])

    assert asyncio.run(main()) == b"one\n(a) two\n(a) thr\n(b) other\n"


def entry(name, kind=tarfile.REGTYPE, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


@pytest.mark.parametrize(
    "entries",
    [
        [entry("../outside")],
        [entry(".bashrc")],
        [entry("top", tarfile.DIRTYPE), entry("top/../../outside")],
        [entry("top", tarfile.DIRTYPE), entry("sibling")],
        [
            entry("top", tarfile.DIRTYPE),
            entry("top/link", tarfile.SYMTYPE, "../.."),
            entry("top/link/outside"),
        ],
        [entry("top", tarfile.DIRTYPE), entry("top/hard", tarfile.LNKTYPE, "top/../../x")],
        [entry("top", tarfile.SYMTYPE, "..")],
    ],
)
def test_a_copy_lands_only_where_it_was_asked_to(tmp_path, entries):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for each in entries:
            tar.addfile(each, io.BytesIO())
    (tmp_path / "into").mkdir()
    with pytest.raises(tarfile.TarError, match="refused"):
        archive.unpack(io.BytesIO(stream.getvalue()), str(tmp_path / "into"), "top")
    assert os.listdir(tmp_path) == ["into"]
    assert set(os.listdir(tmp_path / "into")) <= {"top"}


@pytest.mark.parametrize("has_proc", [True, False])
def test_marked_processes_are_found_with_or_without_proc(tmp_path, monkeypatch, has_proc):
    script = "env -i sleep 600 & echo $!; wait"
    environment = {"PATH": os.environ["PATH"], "MARK": str(tmp_path)}
    with subprocess.Popen(["sh", "-c", script], env=environment, stdout=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline())
        if not has_proc:
            monkeypatch.setattr(os.path, "exists", lambda path: False)
        found = processes.marked("MARK", str(tmp_path))
        near_miss = processes.marked("MARK", str(tmp_path)[:-1])
        monkeypatch.undo()
        assert processes.end(lambda: processes.descendants([parent.pid, child])) == []
    assert (found, near_miss) == ([parent.pid, child], [])
