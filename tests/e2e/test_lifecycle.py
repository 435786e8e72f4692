"""Stop, start, down, autostop, hooks and time limits, on `local`."""

import json
import shutil
import subprocess

import pytest

from tests.e2e.user import is_alive, until


def is_claimed(node):
    return json.loads((node / "node.json").read_text())["running"]


@pytest.mark.long
def test_stop_keeps_the_disk_and_frees_the_cards(sky):
    sky.add_fake_gpus("NVIDIA L4", 1, 23034)
    sky.launch("a", "-d", "--gpus", "L4", "--ports", 8080, "echo kept >~/file; echo ready; sleep 600")
    sky.await_log("a", 1, "ready")
    assert sky("status", "a", "--endpoint", 8080).stdout == "127.0.0.1:8080\n"
    sky("stop", "-y", "a")
    assert (sky.cluster("a")["status"], sky.job("a", 1)["status"]) == ("STOPPED", "CANCELLED")
    assert sky.node_processes() == []
    assert "anysky start a" in sky("exec", "a", "true", expect=1).stderr

    sky.launch("b", "--gpus", "L4")
    assert "0 are free" in sky("start", "-y", "a", expect=1).stderr
    assert sky.cluster("a")["status"] == "STOPPED"
    sky("down", "-y", "b")
    sky("start", "-y", "a")
    assert sky("exec", "a", "--gpus", "L4", "cat ~/file; echo $CUDA_VISIBLE_DEVICES").stdout == "kept\n0\n"
    sky("stop", "-y", "a")
    assert sky.launch("a", "cat ~/file").stdout == "kept\n"
    sky("down", "-y", "a")
    assert (sky.json("status"), sky.node_folders(), sky.node_processes()) == ([], [], [])


@pytest.mark.long
def test_hooks_run_on_every_node_while_the_job_still_does(sky):
    hooks = [
        {"run": 'kill -0 $(cat ~/pid) && echo "$WORD $ANYSKY_HOOK_EVENT"', "events": ["stop"]},
        {"run": "echo slow; sleep 600", "events": ["down"], "timeout": 1},
        {"run": "echo last", "events": ["down"]},
    ]
    run = "echo $$ >~/pid; echo ready; sleep 600"
    sky.launch("h", "-d", sky.task(num_nodes=2, envs={"WORD": "alive"}, config={"hooks": hooks}, run=run))
    sky.await_log("h", 1, "ready", count=2)
    sky("stop", "-y", "h")
    assert sky("logs", "h", "--hook", "stop").stdout == "(head) alive stop\n(worker1) alive stop\n"
    sky("start", "-y", "h")
    assert "ran out of time" in sky("down", "-y", "h").stderr
    assert sky("logs", "h", "--hook", "down").stdout.split()[1::2] == ["slow", "last"] * 2


def test_down_flag_prints_the_whole_job_and_then_deletes(sky):
    sky.write("w/file", "synced")
    assert (
        sky.launch("d", "--down", "--workdir", "w", "--num-nodes", 2, "cat file").stdout.count("synced") == 2
    )
    until(lambda: sky.json("status") == [])
    assert (sky.node_folders(), sky.node_processes()) == ([], [])


@pytest.mark.long
def test_the_node_enforces_time_limit_and_autodown_with_the_server_dead(sky):
    gate = sky.folder / "gate"
    sky.launch("t")
    # Its session keeps the cluster busy until the server dies, however slow this machine is.
    assert (
        sky.spawn(
            "shell", "t", "nohup sleep 600 &>/dev/null & echo in; cat", stdin=subprocess.PIPE
        ).stdout.readline()
        == "in\n"
    )
    hooks = [{"run": f"touch {gate}; echo farewell"}]
    task = sky.task(max_duration="2s", run="echo begun; sleep 600", config={"hooks": hooks})
    sky.launch("t", "-d", "--down", task)
    sky.kill_server()
    until(lambda: not is_claimed(sky.node_folders()[0]) and not sky.node_processes())
    assert gate.exists()
    assert sky.server_pid is None

    assert sky.json("status") == []
    done = sky("logs", "t", 1, expect=100)
    assert (done.stdout, "max_duration of 2 s" in done.stderr) == ("begun\n", True)
    assert sky("logs", "t", "--hook", "down").stdout == "farewell\n"
    assert sky.node_folders() == []


@pytest.mark.long
def test_a_session_on_any_node_holds_autostop_back(sky):
    sky.launch("busy", "--num-nodes", 2)
    sky.launch("ignoring")
    shells = [
        sky.spawn("shell", node, "echo in; cat", stdin=subprocess.PIPE)
        for node in ("busy-worker1", "ignoring")
    ]
    assert [shell.stdout.readline() for shell in shells] == ["in\n", "in\n"]
    sky("autostop", "-y", "busy", "-i", 0.005)
    sky("autostop", "-y", "ignoring", "-i", 0.02, "--wait-for", "jobs")
    until(lambda: sky.cluster("ignoring")["status"] == "STOPPED")
    assert (sky.cluster("busy")["status"], sky.cluster("busy")["autostop"]) == ("UP", 0.005)
    shells[0].stdin.close()
    until(lambda: sky.cluster("busy")["status"] == "STOPPED")
    assert "autostop after" in sky.cluster("busy")["reason"]


def test_autostop_can_be_set_shown_and_cancelled(sky):
    sky.launch("c", sky.task(resources={"autostop": {"idle_minutes": 30, "down": True}}))
    assert (sky.cluster("c")["autostop"], sky.cluster("c")["to_down"]) == (30, True)
    assert "30m (down)" in sky("status").stdout
    sky("autostop", "-y", "c", "--cancel")
    assert (sky.cluster("c")["autostop"], sky.cluster("c")["to_down"]) == (-1, False)
    assert json.loads((sky.node_folders()[0] / "settings.json").read_text())["autostop"] is None


@pytest.mark.parametrize("rank", [0, 1])
def test_a_node_deleted_from_outside_fails_the_job_and_is_named(sky, rank):
    sky.launch("v", "-d", "--num-nodes", 2, "echo ready $$; sleep 600")
    sky.await_log("v", 1, "ready", count=2)
    node = sky.node_folders()[rank]
    doomed = [each for each in sky.node_processes() if each.environ()["ANYSKY_NODE_FOLDER"] == str(node)]
    for process in doomed:
        process.suspend()
    shutil.rmtree(node)
    for process in doomed:
        process.kill()
    job = sky.await_job("v", 1, "FAILED_DRIVER")
    assert ["head node is gone", "rank 1 (worker1) was lost"][rank] in job["reason"]
    assert until(lambda: "is gone" in (sky.cluster("v")["reason"] or ""))
    sky("down", "-y", "v")
    assert not any(is_alive(pid) for pid in sky.log("v", 1).split()[3::4])


def test_a_waiting_launch_can_be_followed_and_cancelled(sky):
    sky.add_fake_gpus("NVIDIA L4", 1, 23034)
    sky.launch("holder", "--gpus", "L4")
    request = sky.launch("waiter", "--gpus", "L4", "-r", "--async", "true").stdout.split()[-1]
    until(lambda: sky.cluster("waiter")["status"] == "PENDING")
    assert [each["request_id"] for each in sky.json("api", "status")] == [request]
    assert "no capacity" in sky("api", "logs", request[:8], "--no-follow").stdout
    sky("api", "cancel", request[:8])
    until(lambda: sky.cluster("waiter") is None)
    assert sky.json("api", "status", request)[0]["status"] == "CANCELLED"
    assert sky.job("waiter", 1)["status"] == "CANCELLED"


def test_launches_at_once_never_share_a_card(sky):
    sky.add_fake_gpus("NVIDIA L4", 3, 23034)
    flags = ("-y", "--infra", "local", "--gpus", "L4", "echo $CUDA_VISIBLE_DEVICES")
    launches = [sky.spawn("launch", "-c", f"c{number}", *flags) for number in range(5)]
    results = sorted((launch.communicate()[0], launch.returncode) for launch in launches)
    assert results == [("", 1), ("", 1), ("0\n", 0), ("1\n", 0), ("2\n", 0)]
    assert (len(sky.json("status")), len(sky.node_folders())) == (3, 3)
