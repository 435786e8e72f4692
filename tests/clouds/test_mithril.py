import pytest

from anysky.agent.ending import release_call
from anysky.providers.errors import BadRequest, CredentialsError, NoCapacity
from tests.clouds.mithril_rig import MADE, PROJECT, REGION, MithrilRig


@pytest.fixture
def rig(open_rig):
    return open_rig(MithrilRig)


def test_a_group_is_one_bid_with_the_projects_own_keys_and_a_limit_for_each_node(rig):
    rig.cloud.project_keys = [{**MADE, "fid": "admin", "name": "admin", "public_key": "", "required": True}]
    group = rig.launch(3, offer={"hourly_cost": 30}, image_id={"*": "noble"})
    (bid,) = rig.cloud.bids.values()
    launch = bid["launch_specification"]
    assert (bid["limit_price"], launch["image_version"]) == ("$20.00", "imgver_1")
    assert "admin" in launch["ssh_keys"]
    assert [node.address for node in rig.nodes(group)] == [each.address for each in rig.cloud.living]
    assert rig.group(offer={"hourly_cost": 0.08}).placement["limit_price"] == "$8.00"
    assert rig.group(max_hourly_cost=12.5).placement["limit_price"] == "$12.50"


def test_a_bid_that_was_outbid_is_cancelled_before_it_can_win_again(rig):
    group = rig.launch(2)
    (bid,) = rig.cloud.bids.values()
    bid["status"] = "Preempting"
    for machine in rig.cloud.living:
        machine.forced_state = "preempting"
    assert [(node.state, node.is_preempted) for node in rig.nodes(group)] == [("running", True)] * 2
    assert bid["status"] == "Preempting"
    rig.cloud.outbid(bid["fid"])
    assert [(node.state, node.is_preempted) for node in rig.nodes(group)] == [("gone", True)] * 2
    assert bid["status"] == "Terminated"


def test_a_paused_bid_that_waits_to_win_again_keeps_its_disks(rig):
    group = rig.launch()
    rig.stop(group)
    (bid,) = rig.cloud.bids.values()
    bid |= {"status": "Open", "created_at": "2020-01-01T00:00:00Z"}
    assert [(node.state, node.failure) for node in rig.nodes(group)] == [("pending", None)]
    assert bid["status"] == "Open"


def test_a_cancelled_bid_is_not_gone_while_its_machine_may_run(rig):
    groups = [rig.launch(), rig.launch()]
    assert [node.state for group in groups for node in rig.nodes(group)] == ["running"] * 2
    next(iter(rig.cloud.bids.values()))["status"] = "Terminated"
    for status in ("relocating", "odd"):
        rig.cloud.living[0].forced_state = status
        assert [node.state for node in rig.nodes(groups[0])] == ["stopping"]


def test_any_node_can_pause_or_cancel_the_bid(rig):
    group = rig.launch(2)
    for down, state in ((False, "stopped"), (True, "gone")):
        release_call.make(rig.driver.release_call(group, down), group.known_ids[1])
        assert [node.state for node in rig.nodes(group)] == [state] * 2


def test_only_spot_machines_that_are_auctioned_are_offered(rig):
    offers = [(each.region, each.price, each.spot_price, each.in_stock) for each in rig.live_offers()]
    assert offers == [(REGION, None, 10.4, True), ("eu-central1-a", None, 10.4, False)]
    with pytest.raises(BadRequest, match="only spot"):
        rig.group(offer={"use_spot": False})
    with pytest.raises(NoCapacity):
        rig.group(5)


def test_variables_come_before_the_profile_and_a_wrong_project_is_named(rig):
    rig.variables |= {"MITHRIL_PROFILE": "home", "MITHRIL_API_KEY": rig.cloud.key}
    with pytest.raises(CredentialsError, match=f"no project p; it has {PROJECT}"):
        rig.check()
    rig.variables["MITHRIL_PROJECT"] = PROJECT
    assert rig.identify() == PROJECT
