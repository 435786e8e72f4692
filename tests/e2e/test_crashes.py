"""The server, the agent and the client are killed at any moment. No line is lost and nothing runs twice."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.e2e.user import is_alive, until

DYING_SERVER = Path(__file__).with_name("dying_server.py")


def counting_task(sky, gate=None):
    """Each phase on each node leaves one mark. `run` prints 1, 2, 3… until the gate opens."""
    mark = f"echo %s-${{SKYPILOT_NODE_RANK:-$SKYPILOT_SETUP_NODE_RANK}} >>{sky.folder}/marks"
    keep_going = f"[ ! -e {gate} ]" if gate else "[ $i -lt 3 ]"
    run = f"{mark % 'run'}; i=0; while {keep_going}; do echo $((++i)); sleep 0.01; done; echo total $i"
    sky.write("w/file", "content")
    return sky.task(num_nodes=2, workdir="w", setup=mark % "setup", run=run)


def check_whole_and_once(sky, log):
    for prefix in ("(head, rank=0) ", "(worker1, rank=1) "):
        *numbers, total = [line.removeprefix(prefix) for line in log.splitlines() if line.startswith(prefix)]
        assert numbers == [str(number) for number in range(1, int(total.split()[1]) + 1)]
    marks = sky.folder / "marks"
    assert sorted(marks.read_text().split()) == ["run-0", "run-1", "setup-0", "setup-1"]
    marks.unlink()


@pytest.mark.long
@pytest.mark.parametrize("moment", ["before", "after"])
def test_the_server_dies_at_every_write_of_a_launch_a_job_and_a_removal(sky, moment):
    """Each server lives for one write to the database, so the work crawls through every crash point."""
    command = [sys.executable, DYING_SERVER, moment, sky.folder / "deaths"]
    supervisor = sky.spawn(
        *command[1:], program=command[0], stdout=subprocess.DEVNULL, start_new_session=True
    )
    try:
        until(lambda: sky.server_pid)
        done = sky.launch("k", counting_task(sky))
        check_whole_and_once(sky, done.stdout)
        assert [job["status"] for job in sky.json("queue", "k")["k"]] == ["SUCCEEDED"]
        assert len(sky.node_folders()) == 2
        sky("down", "-y", "k")
    finally:
        os.killpg(supervisor.pid, signal.SIGKILL)
    assert (sky.node_folders(), sky.node_processes()) == ([], [])
    # A launch takes at least seven writes and a removal five; how many a job's reports take varies.
    assert len((sky.folder / "deaths").read_text()) >= 12


@pytest.mark.long
def test_a_followed_job_outlives_killed_servers_agents_and_links(sky):
    gate = sky.folder / "gate"
    with (sky.folder / "followed").open("w") as followed:
        launch = sky.spawn(
            "launch", "-y", "-c", "k", "--infra", "local", counting_task(sky, gate), stdout=followed
        )

    def await_more_output():
        before = (sky.folder / "followed").read_text().count("worker1")
        until(lambda: (sky.folder / "followed").read_text().count("worker1") > before + 20)

    def kill(processes):
        assert processes
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        await_more_output()

    await_more_output()
    kill([psutil.Process(sky.server_pid)])
    supervised = sky.node_processes("supervise")
    kill([agent for agent in supervised if agent.parent() in supervised])
    kill(psutil.Process(sky.server_pid).children())
    kill([*sky.node_processes("supervise"), psutil.Process(sky.server_pid)])
    gate.touch()
    assert launch.wait(60) == 0
    check_whole_and_once(sky, (sky.folder / "followed").read_text())
    assert sky.log("k", 1) == (sky.folder / "followed").read_text()


@pytest.mark.long
def test_a_job_that_ends_while_server_and_agent_are_dead_keeps_its_verdict(sky):
    gate = sky.folder / "gate"
    sky.launch("k", "-d", f"echo $$; until [ -e {gate} ]; do sleep 0.05; done; echo late; exit 6")
    sky.await_log("k", 1, "\n")
    script = sky.log("k", 1)
    sky.kill_server()
    for process in sky.node_processes("supervise"):
        process.kill()
    gate.touch()
    until(lambda: not is_alive(script))
    assert sky("logs", "k", 1, expect=100).stdout == f"{script}late\n"
    assert sky.job("k", 1)["exit_code"] == 6


def test_a_killed_runner_makes_the_outcome_unknown_and_nothing_is_rerun(sky):
    sky.launch("k", "-d", "echo $PPID $$; sleep 600")
    sky.await_log("k", 1, "\n")
    runner, script = sky.log("k", 1).split()
    os.kill(int(runner), signal.SIGKILL)
    assert "outcome unknown" in sky.await_job("k", 1, "FAILED_DRIVER")["reason"]
    assert not is_alive(script)
    assert sky.log("k", 1).count("\n") == 1


def test_ctrl_c_detaches_and_says_how_to_come_back(sky):
    launch = sky.spawn("launch", "-y", "-c", "k", "--infra", "local", "echo ready; sleep 600")
    assert launch.stdout.readline() == "ready\n"
    launch.send_signal(signal.SIGINT)
    said = launch.communicate()[1]
    assert launch.returncode == 130
    assert "anysky logs k 1" in said
    assert "anysky cancel k 1" in said
    assert sky.job("k", 1)["status"] == "RUNNING"

    follower = sky.spawn("logs", "k")
    assert follower.stdout.readline() == "ready\n"
    sky("api", "stop")
    assert "server was stopped" in follower.communicate()[1]
    assert sky.server_pid is None
