"""Whole stories on fake clouds, through the command line."""

import pytest
from msgspec.structs import replace

from tests.beds.ec2 import aws_api  # noqa: F401
from tests.clouds.digitalocean_rig import DigitalOceanRig
from tests.clouds.lambda_rig import LambdaRig
from tests.e2e.user import User, until

GATED = "until [ -e /go ]; do sleep 0.05; done"


@pytest.fixture
def sky(tmp_path):
    user = User(tmp_path / "user")
    user.environment["ANYSKY_CATALOG_DIR"] = str(tmp_path / "prices")
    yield user
    user.leave()


def sign_up(sky, rig, **offer):
    rig.offer = replace(rig.offer, **offer)
    rig.write_prices(sky.folder.parent / "prices")
    sky.environment |= {name: value for name, value in rig.variables.items() if name != "PATH"}


def is_on_disk(text, guest):
    return bool(guest.run("grep -rlsFf - /home /root /tmp; true", input=text))


def test_a_launch_fails_over_across_three_clouds_and_its_node_ends_its_own_billing(open_rig, aws_api, sky):  # noqa: F811
    dear, middling = open_rig(LambdaRig, boots=True), open_rig(DigitalOceanRig)
    sign_up(sky, dear, hourly_cost=3, accelerators={"H100": 1})
    sign_up(sky, middling, hourly_cost=2)
    header = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region,AvailabilityZone"
    sky.write("../prices/aws/vms.csv", f"{header}\np5.4xlarge,H100,1,16,256,1,us-east-1,use1-az1\n")
    sky.environment |= aws_api.variables()
    aws_api.fail("RunInstances", "InsufficientInstanceCapacity")
    middling.cloud.fail("create", "quota")
    dear.cloud.fail("create", "lost_reply")
    sky.configure(provision={"autodown_grace": "0s"})

    said = sky("launch", "-y", "-d", "-c", "far", "--gpus", "H100", GATED).stderr
    assert said.index(": no capacity: ") < said.index("do/tor1: quota")
    assert sky.cluster("far")["cloud"] == "lambda" and dear.cloud.count("create") == 1
    until(lambda: aws_api.leftovers() == middling.leftovers() == [], what="the failed tries to be cleared")

    sky.await_job("far", 1, "RUNNING")
    assert "Your Lambda key is copied" in sky("autostop", "-y", "far", "-i", "0", "--down").stderr
    keys = (dear.cloud.key, middling.cloud.key, aws_api.key.secret)
    assert [is_on_disk(key, dear.cloud.living[0].guest) for key in keys] == [True, False, False]
    sky.kill_server()
    dear.cloud.living[0].guest.run("touch /go")
    until(lambda: not dear.cloud.living, what="the node to terminate itself")
    until(lambda: sky.cluster("far") is None and dear.leftovers() == [], what="the server to clear the rest")


def test_a_smoke_test_asks_first_and_leaves_nothing_whether_or_not_it_passes(open_rig, sky):
    rig = open_rig(LambdaRig, boots=True)
    sign_up(sky, rig, hourly_cost=0.75)
    unasked = sky("check", "--smoke", "lambda", expect=1).stderr
    assert "$0.75" in unasked and "-y" in unasked and rig.cloud.count("create") == 0
    assert "Your Lambda key is copied" in unasked
    done = sky("check", "--smoke", "lambda", "-y")
    assert "Linux" in done.stdout and "lambda works" in done.stderr
    assert rig.cloud.count("create") == 1 and rig.leftovers() == []
    rig.cloud.fail("create", "no_capacity")
    assert "no capacity" in sky("check", "--smoke", "lambda", "-y", expect=1).stderr
    until(lambda: rig.leftovers() == [])
