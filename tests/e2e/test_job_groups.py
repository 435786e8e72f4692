# ruff: noqa: F811
"""The tasks of a group reach each other by name, on the back ends that have networks of their own."""

import pytest

from tests.beds.ec2 import aws  # noqa: F401
from tests.e2e.aws_user import user  # noqa: F401
from tests.e2e.test_everywhere import SET_UPS
from tests.e2e.test_managed_jobs import documents, read_through
from tests.e2e.user import until

ANSWER = """
import os, socket
with socket.create_server(("", 8231)) as listener:
    while True:
        with listener.accept()[0] as caller:
            caller.sendall(os.environ["ANYSKY_ATTEMPT"].encode())
"""
ASK = """
import socket, sys, time
for attempt in sys.argv[1:]:
    while True:
        try:
            with socket.create_connection(("store-0.team", 8231), 1) as connection:
                if connection.recv(9).decode() == attempt:
                    print("reached", attempt, "at", connection.getpeername()[0])
                    break
        except OSError:
            time.sleep(0.1)
"""


def group(sky, attempts, **store):
    return documents(
        sky,
        {"name": "team", "execution": "parallel", "primary_tasks": ["reader"], "inter_connection": True},
        {"name": "store", "envs": {"CODE": ANSWER}, "run": 'python3 -c "$CODE"', **store},
        {"name": "reader", "envs": {"CODE": ASK}, "run": f'python3 -c "$CODE" {attempts}'},
    )


@pytest.mark.parametrize("infra", ["ssh", "docker", "kubernetes"])
def test_names_resolve(sky, request, infra):
    SET_UPS[infra](sky, request.getfixturevalue)
    if infra == "docker":
        refused = sky("jobs", "launch", "-y", "--infra", infra, group(sky, 1, num_nodes=2), expect=1)
        assert "has a network of its own" in refused.stderr
    assert "(reader) reached 1" in sky("jobs", "launch", "-y", "--infra", infra, group(sky, 1)).stdout
    until(lambda: "of your own" not in sky("status").stdout)


def test_a_recovered_machine_takes_over_the_name_and_the_firewall_rule(user, aws):
    aws.allow_options()
    flags = ("--infra", "aws/us-east-1", "--use-spot")
    asked = user("jobs", "launch", *flags, "--num-jobs", 10, group(user, 1), expect=1).stderr
    for said in (
        "up to $0.16 an hour",
        "All 10 jobs at once cost $3.00 an hour",
        "runs on",
        "autodown_grace",
    ):
        assert said in asked

    launch = user.spawn("jobs", "launch", "-y", *flags, group(user, "1 2"))
    address = read_through(launch.stdout, "reached 1").split()[-1]
    assert "of it on managed jobs" in user("status").stdout
    kept = user("down", "--all", "-y").stderr
    assert "keep 2 clusters up, at $" in kept
    assert "To end that, run `anysky jobs cancel --all`." in kept
    (old,) = (each for each in aws.guests if each.private == address)
    aws.console("TerminateInstances", InstanceId_1=old.id)
    assert read_through(launch.stdout, "reached 2").split()[-1] != address
    assert launch.wait(60) == 0
    user.await_nothing_left()
    revoked = [each.params for each in aws.calls if each.action == "RevokeSecurityGroupIngress"]
    assert [each["IpPermissions.1.IpRanges.1.CidrIp"] for each in revoked] == [f"{address}/32"]
    store, _ = user.json("jobs", "queue")
    assert store["cost"] == pytest.approx(sum(each["cost"] for each in store["attempts"]), abs=1e-5)
    assert all(each["cost"] > 0 and each["infra"].startswith("aws/us-east-1") for each in store["attempts"])
