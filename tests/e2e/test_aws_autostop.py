"""Nodes end their own billing, with the server killed and the credentials expired."""

# ruff: noqa: F811
import pytest

from tests.beds.ec2 import aws  # noqa: F401
from tests.e2e.aws_user import user  # noqa: F401
from tests.e2e.user import until

GATED = "until [ -e /go ]; do sleep 0.05; done; echo last words; exit 7"


def finish_unwatched(user, cluster):
    user.await_job(cluster, 1, "RUNNING")
    user.kill_server()
    user.cloud.key.is_expired = True
    for guest in user.cloud.guests:
        guest.run("touch /go")
    user.await_guests_off()
    user.cloud.key.is_expired = False


def reboot_hours_later(aws, guest):
    aws.ec2.end(guest, keep_disk=True)
    guest.settle()
    aws.console("StartInstances", InstanceId_1=guest.id)
    guest.settle()
    guest.run("touch -d '2 hours ago' /home/ubuntu/.anysky/host/nodes/*/last-active")
    guest.skip_boot_timer()


def has_its_result(user, cluster):
    job = user.job(cluster, 1)
    return (job["status"], job["exit_code"]) == ("FAILED", 7) and "last words" in user.log(cluster, 1)


def test_autodown_stops_the_nodes_and_the_returning_server_fetches_the_result_first(user, aws):
    launch = user.launch("late", "-d", "--down", "--num-nodes", 2, GATED)
    assert "If the server is off" in launch.stderr and "If your login has expired" in launch.stderr
    head, worker = aws.guests
    finish_unwatched(user, "late")
    assert aws.guests == [head, worker]
    aws.fail("StartInstances", "InsufficientInstanceCapacity", times=1)
    user.await_nothing_left()
    assert has_its_result(user, "late") and (head.boots, worker.boots) == (2, 1)


def test_autostop_keeps_the_disk_and_the_result_through_a_proxy(user, aws):
    relay = "bash -c 'exec 3<>/dev/tcp/%h/%p; cat <&3 & exec cat >&3'"
    user.configure(aws={"use_internal_ips": True, "ssh_proxy_command": relay})
    user.launch("kept", "-d", "-i", 0, GATED)
    finish_unwatched(user, "kept")
    until(lambda: user.cluster("kept")["status"] == "STOPPED")
    assert has_its_result(user, "kept") and not aws.guests[0].is_on


@pytest.mark.parametrize("grace", ["0s", "1h"])
def test_a_spot_node_waits_out_its_grace_for_the_server(user, aws, grace):
    user.configure(provision={"autodown_grace": grace})
    launch = user.launch("spot", "-d", "--down", "--use-spot", GATED)
    assert ("waits 60 min" in launch.stderr) == (grace == "1h")
    if grace == "0s":
        finish_unwatched(user, "spot")
        assert not aws.guests
    else:
        user.await_job("spot", 1, "RUNNING")
        user.kill_server()
        (guest,) = aws.guests
        guest.run("touch /go")
        release = f"/home/ubuntu/.anysky/host/nodes/{guest.id}/release.json"
        until(lambda: '"done": true' in (guest.read(release) or ""))
    user.await_nothing_left()
    assert has_its_result(user, "spot") if grace == "1h" else "unknown" in user.job("spot", 1)["reason"]


def test_a_power_off_deletes_only_while_nothing_on_the_node_is_wanted(user, aws):
    user.launch("idle", "true")
    (guest,) = aws.guests

    def behaviour():
        return aws.ec2.shutdown_behaviour(guest)

    assert behaviour() == "stop"
    user("autostop", "-y", "idle", "-i", 60, "--down")
    assert behaviour() == "terminate"
    user("exec", "idle", "-d", GATED)
    assert behaviour() == "stop"
    guest.run("touch /go")
    until(lambda: behaviour() == "terminate")

    failing = aws.fail("ModifyInstanceAttribute", "UnauthorizedOperation")
    assert "will not stop themselves" in user("autostop", "-y", "idle", "-i", 0, expect=1).stderr
    user("stop", "-y", "idle")
    assert aws.guests == [guest]
    failing.end()
    user("start", "-y", "idle")
    assert behaviour() == "stop"

    user("autostop", "-y", "idle", "-i", 60, "--down")
    user.kill_server()
    reboot_hours_later(aws, guest)
    until(lambda: guest.is_gone)
    user.await_nothing_left()
    assert guest.reason == "Client.InstanceInitiatedShutdown"


def test_autostop_outlives_a_reboot_with_jobs_still_waiting(user, aws):
    user.launch("queued", "-d", "-i", 60, user.task(setup="sleep 600"))
    user("exec", "queued", "-d", "true")
    user.await_job("queued", 2, "PENDING")
    user.kill_server()
    (guest,) = aws.guests
    reboot_hours_later(aws, guest)
    user.await_guests_off()
    assert aws.guests == [guest] and guest.reason == "Client.InstanceInitiatedShutdown"
