"""Costs, caps and orphans through the command line. What takes days is in the simulation."""

# ruff: noqa: F811
import csv
import io
import shutil
import sys

import pytest

from tests.beds.ec2 import PRICES, aws  # noqa: F401
from tests.e2e.aws_user import user  # noqa: F401
from tests.e2e.test_ssh_pools import pool_of
from tests.e2e.user import until


def lose_state(user, keeping=()):
    user.kill_server()
    for path in user.state.iterdir():
        if path.name not in keeping:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_costs_come_from_the_price_at_launch_and_count_disks(user):
    user.launch("paid", "--disk-size", 1000, env={"USER": "=cmd()"})
    cluster = user.cluster("paid")
    a_month = 1000 * 0.08 + 125 * 0.04  # gp3's size, and the default tier's extra throughput
    assert (cluster["hourly_cost"], cluster["disk_hourly_cost"]) == (0.38, round(a_month / 730, 6))
    assert "Spending $0.4964 an hour with disks" in user("status").stdout
    assert "has 1000 GB" in user.launch("paid", "--disk-size", 2000, expect=1).stderr
    assert "another image" in user.launch("paid", "--image-id", "ami-0123456789abcdef0", expect=1).stderr
    user("stop", "-y", "paid")
    assert user.cluster("paid")["hourly_cost"] == 0
    (user.folder / "prices/aws/vms.csv").write_text(PRICES.replace("m6i.2xlarge", "other"))
    user("down", "-y", "paid")

    (row,) = user.json("cost-report")
    assert (row["name"], row["status"], row["cloud"]) == ("paid", "TERMINATED", "aws")
    assert row["node_cost"] == pytest.approx(0.38 * row["duration"] / 3600, abs=1e-6)
    lifetime = row["duration"] + row["stopped_duration"]
    assert row["disk_cost"] == pytest.approx(cluster["disk_hourly_cost"] * lifetime / 3600, abs=1e-6)
    assert row["stopped_duration"] > 0
    (by_user,) = csv.DictReader(io.StringIO(user("cost-report", "--by", "user", "-o", "csv").stdout))
    assert (by_user["user"], float(by_user["total_cost"])) == ("'=cmd()", row["total_cost"])
    assert "paid" in user("cost-report").stdout


def test_an_hourly_budget_refuses_before_anything_is_made_and_cannot_be_overridden(user, aws):
    user.configure(budget={"hourly": "$0.50"})
    assert "of a budget of $0.50" in user.launch("first").stderr
    refused = user.launch("second", "--config", "budget.hourly=100", expect=1)
    assert "The budget has no room" in refused.stderr
    user.launch("free", infra="local")
    assert len(aws.guests) == 1

    user.configure(budget={"hourly": 0.2, "on_limit": "stop"})
    until(lambda: user.cluster("first")["status"] == "STOPPED")
    assert user.cluster("free")["status"] == "UP"
    assert "Stopping first: spending is over" in user("events", "budget").stdout
    assert "no room" in user("start", "-y", "first", expect=1).stderr


def test_the_node_enforces_max_cost_with_the_server_dead(user, aws):
    user.launch("capped")
    (user.folder / "task.yaml").write_text("max_cost: 0.001\nrun: echo begun; sleep 600")  # nine seconds
    assert "the cluster is stopped at $0.001" in user.launch("capped", "-d", "task.yaml").stderr
    user.kill_server()
    user.await_guests_off()
    assert user.server_pid is None
    until(lambda: user.cluster("capped")["status"] == "STOPPED")
    assert "max_cost of $0.001" in user.job("capped", 1)["reason"]
    assert user.log("capped", 1) == "begun\n"
    user("start", "-y", "capped")
    assert user.cluster("capped")["max_cost"] is None


def test_with_the_state_gone_orphans_are_found_adopted_and_deleted(user, aws):
    user.launch("kept", "-d", "echo before; until [ -e /go ]; do sleep 0.05; done; echo after")
    user.launch("dropped")
    user.launch("theirs", env={"USER": "colleague"})
    tags = {"TagSpecification_1_ResourceType": "instance", "TagSpecification_1_Tag_1_Value": "old-1a2b"}
    image = next(call for call in aws.calls if call.action == "RunInstances").params["ImageId"]
    counts = {"MinCount": "1", "MaxCount": "1", "InstanceType": "m6i.2xlarge", "ImageId": image}
    aws.console("RunInstances", TagSpecification_1_Tag_1_Key="skypilot-cluster-name", **tags, **counts)
    assert [each["made_by"] for each in user.json("status", "--orphans")] == ["skypilot"]
    lose_state(user)

    found = {each["name"]: each for each in user.json("status", "--orphans")}
    assert {name: each["hourly_cost"] for name, each in found.items()} == dict.fromkeys(
        ["kept", "dropped", "theirs", "old-1a2b"], 0.38
    )
    assert "read-only" in user("status", "--orphans").stdout
    user("down", "-ay")
    assert "only lists it" in user("down", "-y", "old-1a2b", expect=1).stderr
    assert found["theirs"]["group"] in user("down", "-y", "theirs", expect=1).stderr
    assert len(aws.guests) == 4

    user("down", "-y", "dropped")
    assert "SendSSHPublicKey" in user("adopt", "-y", "kept", expect=1).stderr
    aws.allow_options()
    user("adopt", "-y", "kept")
    user.await_job("kept", 1, "RUNNING")
    aws.guests[0].run("touch /go")
    assert user("logs", "kept", 1).stdout == "before\nafter\n"
    assert "Job 2 succeeded" in user("exec", "kept", "true").stderr
    assert user.cluster("kept")["hourly_cost"] == 0.38
    assert sorted(each["name"] for each in user.json("status", "--orphans")) == ["old-1a2b", "theirs"]
    user("down", "-y", "kept", found["theirs"]["group"])
    assert aws.leftovers() == [found["old-1a2b"]["node_ids"][0]]

    aws.key.is_expired = True
    user("api", "stop")
    assert "Cannot look on aws" in user("status", "--orphans", expect=1).stderr


def test_nodes_left_on_ssh_hosts_are_adopted_running_or_stopped(sky, vms):
    machines = pool_of(sky, vms, 2)
    sky.launch("pair", "-d", "--num-nodes", 2, "echo ready; sleep 600", infra="ssh")
    sky.launch("asleep", "echo kept >~/file", infra="ssh")
    sky("stop", "-y", "asleep")
    lose_state(sky, keeping=["ssh_node_pools.yaml"])
    sky("ssh", "up")
    found = {each["name"]: (each["nodes"], each["status"]) for each in sky.json("status", "--orphans")}
    assert found == {"pair": (2, "UP"), "asleep": (1, "STOPPED")}
    for name in found:
        sky("adopt", "-y", name)
    sky.await_log("pair", 1, "ready", count=2)
    assert sky.job("pair", 1)["status"] == "RUNNING"
    assert "anysky start asleep" in sky.launch("asleep", "true", infra="ssh", expect=1).stderr
    sky("start", "-y", "asleep")
    done = sky("exec", "asleep", "cat ~/file")
    assert (done.stdout, "Job 2 succeeded" in done.stderr) == ("kept\n", True)
    sky("down", "-ay")
    assert [machine.run("ls /home/tester/.anysky/host/nodes") for machine in machines] == ["", ""]


ADOPT_TWICE = """
from anysky.client.calls import cluster_changes

cluster_changes.new_request_id = lambda: "the-same-id"
for _ in range(2):
    print(cluster_changes.adopt("lost", down=False).cluster_hash)
"""


def test_an_adoption_that_is_sent_again_gets_the_same_answer(sky, vms):
    pool_of(sky, vms, 1)
    sky.launch("lost", "true", infra="ssh")
    lose_state(sky, keeping=["ssh_node_pools.yaml"])
    sky("ssh", "up")
    answers = sky.run(sys.executable, "-c", ADOPT_TWICE).stdout.split()
    assert answers == [sky.cluster("lost")["cluster_hash"]] * 2


@pytest.mark.long
def test_idle_gpus_stop_a_cluster_whose_job_still_runs(sky):
    sky.add_fake_gpus("NVIDIA L4", 1, 23034)
    use = sky.write("bin/nvidia-smi.use", "90")
    assert "has none" in sky.launch("cpu", "-i", 1, "--wait-for", "gpus", expect=1).stderr
    sky.launch("gpu", "-d", "--gpus", "L4", "-i", 0.01, "--wait-for", "gpus", "sleep 600")
    for reading in ("90", "[N/A]"):
        use.write_text(reading)
        sky.launch("clock", "-i", 0.03)
        until(lambda: sky.cluster("clock")["status"] == "STOPPED")
        assert sky.cluster("gpu")["status"] == "UP"
    use.write_text("2")
    assert "autostop" in sky.await_job("gpu", 1, "CANCELLED")["reason"]


def test_stop_first_and_delete_later_and_the_events_that_tell_why(sky):
    assert (
        "be deleted 1s later"
        in sky.launch("brief", "-i", 0, "--down-after", "1s", "exit 3", expect=100).stderr
    )
    until(lambda: sky.json("status") == [])
    story = [event["message"] for event in sky.json("events", "brief")]
    causes = [line for line in story if line.startswith(("Stopping brief", "Taking down"))]
    assert ["autostop" in causes[0], "down_after" in causes[1]] == [True, True]
    assert sky.json("events", "brief", 1)[-1]["message"] == "Job 1 is FAILED: `run` exited with code 3"
    request = sky.json("api", "status", "-a")[0]["request_id"]
    assert "Cluster brief is up" in sky("events", request[:8]).stdout
    assert [event["name"] for event in sky.json("events", "-l", 2)] == ["brief", "brief"]
    sky("events", "brief", 9, expect=102)
    sky("events", "nothing", expect=1)
