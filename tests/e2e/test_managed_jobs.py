"""Managed jobs on `local`, from the command line."""

import contextlib
import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest
import yaml

from tests.e2e.user import until

LOCAL = {"infra": "local"}


def submit(sky, *arguments):
    said = sky("jobs", "launch", "-y", "-d", "--infra", "local", *arguments).stderr
    return int(re.search(r"IDs?: (\d+)", said)[1])


def tasks_of(sky, job_id):
    return [each for each in sky.json("jobs", "queue", "--all") if each["job_id"] == job_id]


def documents(sky, *parts):
    return sky.write(f"job-{os.urandom(3).hex()}.yaml", yaml.safe_dump_all(parts)).name


def destroy_node(node_folder):
    """As a preemption does: its processes and its disk go, with no warning."""
    for _ in range(3):
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("ANYSKY_NODE_FOLDER") == node_folder:
                    process.kill()
    os.rename(node_folder, Path(node_folder).parents[2] / f"lost-{os.urandom(3).hex()}")


def read_through(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, f"no {text} in {seen}"
        seen += line
    return seen


def test_a_pipelines_logs_outlive_a_preemption_a_cancel_and_the_machines(regular):
    sky = regular
    train = (
        'echo "train $ANYSKY_ATTEMPT"; [ $ANYSKY_ATTEMPT = 2 ] || { echo at $ANYSKY_NODE_FOLDER; sleep 600; }'
    )
    file = documents(
        sky,
        {"name": "steps"},
        {"name": "prepare", "run": "echo first; echo prepared"},
        {"name": "train", "run": train},
        {"name": "judge", "run": "echo judging; sleep 600"},
    )
    job = submit(sky, file)
    follower = sky.spawn("jobs", "logs", job)
    node = read_through(follower.stdout, "at /").rpartition("at ")[2].strip()
    destroy_node(node)
    read_through(follower.stdout, "judging")

    shown = sky("status").stdout
    assert "No clusters of your own" in shown
    assert re.search(rf"{job}/2 +judge .* RUNNING", shown)
    assert "anysky jobs cancel --all" in sky("down", "--all", "-y").stderr
    assert f"Job {job} is CANCELLED" in sky("jobs", "cancel", "-y", "-n", "steps").stderr
    assert follower.wait(30) == 103
    until(lambda: not sky.node_folders())

    by_id, by_name = (sky("jobs", "logs", *which, expect=103) for which in ([job], ["-n", "steps"]))
    assert by_id.stdout == by_name.stdout == f"first\nprepared\ntrain 1\nat {node}\ntrain 2\njudging\n"
    marks = re.findall(r"==> (\w+), attempt (\d), on local", by_name.stderr)
    assert marks == [("prepare", "1"), ("train", "1"), ("train", "2"), ("judge", "1")]
    assert sky("jobs", "logs", "-n", "steps", "prepare", "--tail", 1).stdout == "prepared\n"
    events = sky("jobs", "logs", job, "--controller", expect=103).stdout
    assert f"cluster train-{job}-2: Cluster train-{job}-2 is up" in events
    assert "judge: CANCELLED: tester cancelled it" in events
    saved = Path(sky("jobs", "logs", job, 1, "--sync-down").stdout.partition(": ")[2].strip())
    assert re.fullmatch(
        r"==> .*\ntrain 1\nat .*\n==> .* Attempt 1 .*\ntrain 2\n", (saved / "run.log").read_text()
    )

    assert [(each["status"], each["recovery_count"]) for each in tasks_of(sky, job)] == [
        ("SUCCEEDED", 0),
        ("SUCCEEDED", 1),
        ("CANCELLED", 0),
    ]
    assert re.search(rf"{job}/1 +2 +train-{job}-2 +local .* succeeded", sky("jobs", "queue", "-v").stdout)
    assert {f"job-{job}", f"judge-{job}"} <= {each["name"] for each in sky.json("events")}
    assert f"train-{job}-2" in sky("cost-report").stdout


@pytest.mark.long
def test_errors_are_retried_only_as_asked_and_max_duration_spans_the_attempts(regular):
    sky = regular
    recovery = {"max_restarts_on_errors": 1, "recover_on_exit_codes": [7]}
    retried = sky.task(
        run="echo try $ANYSKY_ATTEMPT; [ $ANYSKY_ATTEMPT != 1 ] || exit 7; exit 3",
        resources={**LOCAL, "job_recovery": recovery, "autostop": 5},
    )
    limited = sky.task(
        run="[ $ANYSKY_ATTEMPT != 1 ] || { sleep 0.3; exit 7; }; sleep 600",
        max_duration="5s",
        resources={"job_recovery": recovery | {"max_restarts_on_errors": 0}},
    )
    timed = submit(sky, limited)
    flags = ("--job-recovery", "failover", "--config", "jobs.controller.high_availability=true")
    done = sky("jobs", "launch", "-y", retried, *flags, expect=100)
    assert done.stdout == "try 1\ntry 2\ntry 3\n"
    for note in ("`resources.autostop` has no effect", "no controller machine", "while this computer sleeps"):
        assert note in done.stderr
    assert "job_recovery" not in done.stderr
    assert "max_duration" in sky("jobs", "logs", timed, expect=100).stderr
    (task,) = tasks_of(sky, timed)
    first, second = (each["end_at"] - each["start_at"] for each in task["attempts"])
    assert float(re.search(r"([\d.]+) s", task["failure_reason"])[1]) in (5, round(5 - first, 3))
    assert second >= 5 - first - 0.1

    failed = sky.json("jobs", "queue", "-s", "failed", "--since", "1h", "--infra", "local", "-l", 1)
    assert [(each["job_id"], each["exit_code"]) for each in failed] == [(timed + 1, 3)]
    assert sky.json("jobs", "queue", "--before", "2001-01-01") == []
    assert sky.json("jobs", "queue", "--infra", "aws") == []


def test_mistakes_are_refused_before_anything_is_stored(regular):
    sky = regular
    group = documents(sky, {"name": "g", "execution": "parallel"}, {"name": "a b", "run": ":"})
    for arguments, code, said in [
        (["launch", "--infra", "local", "true"], 1, "Add -y"),
        (["launch", "-y", "--infra", "local", "--gpus", "H100:8", "true"], 1, "Nothing fits"),
        (["launch", "-y", sky.task(pool={"workers": 1})], 1, "jobs pool apply"),
        (["launch", "-y", group], 1, "inter_connection: false"),
        (["logs", "999"], 102, "no managed job 999"),
        (["cancel", "-y"], 2, "--all"),
        (["queue", "-s", "runing"], 2, "RUNNING"),
    ]:
        assert said in sky("jobs", *arguments, expect=code).stderr


@pytest.mark.long
def test_jobs_take_turns_by_priority_with_the_workdir_as_it_was(sky):
    sky.add_fake_gpus("NVIDIA L4", 1, 23034)
    sky.write("code/word", "early")
    order, gate = sky.folder / "order", sky.folder / "gate"
    launch = sky.spawn(
        *("jobs", "launch", "-y", "--infra", "local", "--gpus", "L4"),
        f"echo holding; until [ -e {gate} ]; do sleep 0.1; done; echo released",
    )
    read_through(launch.stdout, "holding")
    launch.send_signal(signal.SIGINT)
    assert launch.wait(30) == 130
    assert "anysky jobs logs 1" in launch.stderr.read()

    note = f"echo $(cat word) $SKYPILOT_JOB_RANK/$SKYPILOT_NUM_JOBS >>{order}"
    said = sky(
        "jobs",
        "launch",
        "-y",
        *("--infra", "local", "--gpus", "L4", "--workdir", "code"),
        "--num-jobs",
        2,
        note,
    )
    assert said.stderr.count("Uploading 1 file") == 1
    assert "anysky jobs cancel {2..3}" in said.stderr
    sky.write("code/word", "late")
    submit(sky, "--gpus", "L4", "--workdir", "code", "--priority", 5, note)
    sky.write("code/word", "never")
    until(
        lambda: (
            [each["status"] for each in sky.json("jobs", "queue")][:3] == ["STARTING", "PENDING", "PENDING"]
        )
    )

    follower = sky.spawn("jobs", "logs", 1)
    read_through(follower.stdout, "holding")
    sky.kill_server()
    gate.touch()
    assert (follower.stdout.read(), follower.wait(30)) == ("released\n", 0)
    until(lambda: order.exists() and order.read_text().count("\n") == 3)
    first, *rest = order.read_text().splitlines()
    assert (first, sorted(rest)) == ("late 0/1", ["early 0/2", "early 1/2"])


def test_a_groups_tasks_find_each_other_also_after_a_recovery(regular):
    sky = regular
    serve = """
import http.server, os, pathlib
name = "store-0." + os.environ["SKYPILOT_JOBGROUP_NAME"]
server = http.server.HTTPServer((name, 0), http.server.SimpleHTTPRequestHandler)
pathlib.Path("attempt").write_text(os.environ["ANYSKY_ATTEMPT"])
pathlib.Path(os.environ["PORT_FILE"]).write_text(str(server.server_port))
print("at", os.environ["ANYSKY_NODE_FOLDER"])
server.serve_forever()
"""
    fetch = """
import http.client, os, pathlib, time, urllib.request
for wanted in b"1", b"2":
    while True:
        try:
            port = int(pathlib.Path(os.environ["PORT_FILE"]).read_text())
            if urllib.request.urlopen(f"http://store-0.team:{port}/attempt", timeout=5).read() == wanted:
                break
        except (OSError, ValueError, http.client.HTTPException):
            time.sleep(0.1)
    print("got", wanted.decode())
"""
    file = documents(
        sky,
        {"name": "team", "execution": "parallel", "primary_tasks": ["reader"], "inter_connection": True},
        {"name": "store", "envs": {"CODE": serve}, "run": f'{sys.executable} -c "$CODE" 2>/dev/null'},
        {
            "name": "reader",
            "envs": {"CODE": fetch},
            "run": f'getent hosts store-0.team && {sys.executable} -c "$CODE"',
        },
    )
    launch = sky.spawn(
        "jobs", "launch", "-y", "--infra", "local", "--env", f"PORT_FILE={sky.folder}/port", file
    )
    seen = read_through(launch.stdout, "(reader) got 1")
    seen += "" if "(store) at " in seen else read_through(launch.stdout, "(store) at ")
    destroy_node(re.search(r"\(store\) at (.*)", seen)[1])
    assert "(reader) got 2\n" in launch.stdout.read()
    assert launch.wait(30) == 0
    assert "names such as store-0.team" in launch.stderr.read()
    tasks = sky.json("jobs", "queue", "-l", 1)
    assert [(each["status"], each["recovery_count"]) for each in tasks] == [
        ("CANCELLED", 1),
        ("SUCCEEDED", 0),
    ]
    assert "store-0.team" not in Path("/etc/hosts").read_text()
