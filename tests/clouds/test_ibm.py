import dataclasses
import json

import pytest

from anysky.agent.ending import release_call
from anysky.catalog.price_list import read_price_list
from anysky.providers.errors import BadRequest, NoCapacity, NotReady, UnknownOutcome
from anysky.spec.resources import Autostop, ResourceSpec
from tests.clouds.ibm_rig import IbmRig, error


@pytest.fixture
def rig(open_rig):
    return open_rig(IbmRig)


def test_the_key_is_also_read_where_ibms_own_tools_keep_it(rig):
    (rig.folder / ".ibm/credentials.yaml").unlink()
    rig.write("ibm-credentials.env", f"VPC_AUTH_TYPE=iam\r\nVPC_APIKEY={rig.cloud.key}\r\n")
    assert rig.identify() == "account-1"


def test_groups_share_one_network_and_wait_for_their_own_parts_of_it(rig):
    rig.launch()
    rig.cloud.is_slow, group = True, rig.group(2)
    with pytest.raises(NotReady, match="setting up the network"):
        rig.create(group)
    rig.cloud.is_slow = False
    rig.create(group)
    counts = {
        kind: len(rig.cloud.held(kind)) for kind in ("vpcs", "subnets", "security_groups", "floating_ips")
    }
    assert counts == {"vpcs": 1, "subnets": 1, "security_groups": 2, "floating_ips": 3}
    assert {each.fields["asked"]["resource_group"]["id"] for each in rig.cloud.living} == {"group-1"}


def test_images_disks_and_ports(rig):
    group = rig.launch(ports=("80",))
    rig.launch(offer={"accelerators": {"V100": 1}}, disk_size=500)
    plain, with_gpu = (each.fields["asked"] for each in rig.cloud.living)
    assert plain["image"] == {"id": "id-ibm-ubuntu-24-04-6-minimal-amd64-3"}
    assert ["nvidia-headless" in each["user_data"] for each in (plain, with_gpu)] == [False, True]
    disks = [each["boot_volume_attachment"]["volume"] for each in (plain, with_gpu)]
    assert [(each["capacity"], each["profile"]["name"]) for each in disks] == [
        (250, "general-purpose"),
        (500, "sdp"),
    ]
    rig.open_ports(dataclasses.replace(group, resources=ResourceSpec(ports=("80", "9000-9002"))))
    rules = next(iter(rig.cloud.objects["security_groups"].values()))["rules"]
    assert [each["name"] for each in rules] == [
        "out",
        "peers",
        "ports-22-22",
        "ports-80-80",
        "ports-9000-9002",
    ]
    with pytest.raises(BadRequest, match="no image windows"):
        rig.group(image_id={"*": "windows"})


def test_a_preemption_and_a_start_without_room_are_told_apart(rig):
    group = rig.launch(offer={"use_spot": True})
    rig.cloud.living[0].stop()
    rig.cloud.living[0].fields["reason"] = "stopped_by_preemption"
    assert [(node.is_preempted, node.failure) for node in rig.nodes(group)] == [(True, None)]
    rig.cloud.late_reason = "cannot_start_capacity"
    rig.start(group)
    (node,) = rig.nodes(group)
    assert isinstance(node.failure, NoCapacity) and not node.is_preempted


def test_a_node_can_stop_and_delete_itself(rig):
    group = rig.launch(autostop=Autostop(60, down=True))
    ending = rig.driver.ending(group)
    for kind, state in (("stop", "stopped"), ("down", "gone")):
        release_call.make(ending[kind], group.known_ids[0])
        assert [node.state for node in rig.nodes(group)] == [state]
    rig.remove(group)
    assert rig.leftovers() == []
    assert rig.cloud.key not in json.dumps(rig.driver.ending(rig.group()))


def test_every_place_in_the_catalog_is_a_zone_of_a_region_with_an_endpoint(rig, shared_data):
    group = rig.group()
    del rig.variables["ANYSKY_IBM_ENDPOINT"]  # from here on, calls are only worded
    for place in read_price_list("ibm", shared_data / "catalog/ibm/vms.csv").market("ibm").places:
        call = rig.driver.release_call(
            dataclasses.replace(group, offer=rig.offer_of(region=place.region)), True
        )
        assert call["url"].startswith(
            f"https://{place.zone.rpartition('-')[0]}.iaas.cloud.ibm.com/v1/instances/"
        )


def test_a_failure_that_shows_only_in_the_lifecycle_is_reported(rig):
    group, reason = rig.launch(), {"code": "failed_registration", "message": "It was not registered."}
    rig.cloud.living[0].fields["lifecycle"] = {"lifecycle_state": "failed", "lifecycle_reasons": [reason]}
    assert rig.nodes(group)[0].failure.message == "It was not registered"


def test_a_refusal_rules_out_only_its_offer_and_a_taken_disk_name_is_no_refusal(rig):
    rig.cloud.fail("create", error(404, "volume_profile_not_found"))
    with pytest.raises(BadRequest) as refused:
        rig.create(group := rig.group())
    assert refused.value.scope == "offer"
    rig.cloud.fail("create", error(400, "volume_name_duplicate"))
    with pytest.raises(UnknownOutcome):
        rig.create(group)
