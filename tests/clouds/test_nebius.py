import dataclasses
import email.message
import json

import pytest
import yaml

from anysky.catalog.price_list import read_price_list
from anysky.providers.clouds.nebius import offers, placement
from anysky.providers.errors import BadRequest, CredentialsError, NoCapacity, NotReady, QuotaExceeded
from anysky.spec.resources import Autostop, ResourceSpec
from tests.clouds.kit.fake import Answer, Call
from tests.clouds.nebius_rig import H100S, NO_ROOM, PEM, PROJECTS, TENANT, NebiusRig, status

GPUS = {"instance_type": H100S, "accelerators": {"H100": 8}}


@pytest.fixture
def rig(open_rig):
    return open_rig(NebiusRig)


def specs(rig):
    return [each.fields["spec"] for each in rig.cloud.living]


def test_each_kind_of_credentials_finds_the_tenant(rig):
    token = f"token-{rig.cloud.key}"
    (rig.folder / ".nebius/credentials.json").rename(rig.folder / "key.json")
    login = {"federation-endpoint": "auth.nebius.com", "federation-id": "f1", "auth-type": "federation"}
    profiles = {
        "file": {"auth-type": "service account", "service-account-credentials-file-path": "~/key.json"},
        "inline": {
            "service-account-id": "serviceaccount-1",
            "public-key-id": rig.cloud.key,
            "private-key": PEM,
        },
        "person": login,
        "logged-out": login,
    }
    rig.write(".nebius/config.yaml", yaml.dump({"default": "file", "profiles": profiles}))
    cached = {"federation/auth.nebius.com/f1/person": {"token": token, "expires_at": 0}}
    rig.write(".nebius/credentials.yaml", yaml.dump({"tokens": cached}))
    for name in ("", "inline", "person"):
        rig.variables["NEBIUS_PROFILE"] = name
        assert rig.identify() == TENANT
    rig.variables["NEBIUS_PROFILE"] = "logged-out"
    with pytest.raises(CredentialsError, match="not logged in"):
        rig.identify()
    del rig.variables["NEBIUS_PROFILE"]
    rig.write(".nebius/NEBIUS_IAM_TOKEN.txt", "stale\r\n")
    with pytest.raises(CredentialsError) as refused:
        rig.identify()
    assert "12 hours" in refused.value.hint
    rig.variables["NEBIUS_IAM_TOKEN"] = token
    assert rig.identify() == TENANT


def test_a_role_in_one_project_is_enough(rig):
    rig.cloud.may_list_projects = False
    assert rig.regions() == ["eu-north1"]
    with pytest.raises(BadRequest, match="no project in eu-west1"):
        rig.group(offer={"region": "eu-west1"})
    rig.config = {"nebius": {"region_configs": {"eu-west1": {"project_id": "project-e01west"}}}}
    rig.launch(offer={"region": "eu-west1"})
    assert rig.cloud.living[0].fields["metadata"]["parentId"] == "project-e01west"


def test_infiniband_joins_the_nodes_on_the_fabric_with_most_room_and_goes_with_them(rig):
    group = rig.launch(2, offer=GPUS, network_tier="best")
    ((id, cluster),) = rig.cloud.objects["gpu-clusters"].items()
    assert cluster["spec"] == {"infinibandFabric": "fabric-3"}
    assert [each["gpuCluster"] for each in specs(rig)] == [{"id": id}] * 2
    rig.remove(group)
    assert rig.leftovers() == []
    rig.config = {"nebius": {"region_configs": {"eu-north1": {"fabric": "fabric-4"}}}}
    assert [rig.group(offer=each).placement["fabric"] for each in (GPUS, {})] == ["fabric-4", None]
    assert "no InfiniBand" in rig.driver.launch_notes(rig.offer, ResourceSpec(network_tier="best"), None)[0]


@pytest.mark.parametrize("keeps_failed", [True, False])
def test_a_want_of_room_that_shows_only_in_the_operation_is_reported(rig, keeps_failed):
    rig.cloud.late_failure, rig.cloud.keeps_failed = NO_ROOM, keeps_failed
    group = rig.group(offer={**GPUS, "use_spot": True})
    rig.create(group)
    (node,) = rig.nodes(group)
    assert isinstance(node.failure, NoCapacity) and not node.is_preempted
    rig.remove(group)
    assert rig.leftovers() == []


def test_shortages_are_told_apart_without_their_details(rig):
    for said, error in (("Not enough resources", NoCapacity), ("Quota limit exceeded", QuotaExceeded)):
        rig.cloud.fail("create", Answer(429, status(8, said)))
        with pytest.raises(error):
            rig.create(rig.group())


def test_a_spot_machine_counts_as_preempted_only_if_nothing_else_can_have_stopped_it(rig):
    group = rig.launch(offer={**GPUS, "use_spot": True})
    assert (specs(rig)[0]["recoveryPolicy"], specs(rig)[0]["preemptible"]) == (
        "FAIL",
        {"onPreemption": "STOP"},
    )
    rig.cloud.living[0].stop()
    assert rig.nodes(group)[0].is_preempted
    assert not rig.nodes(dataclasses.replace(group, autostop=Autostop(60, down=True)))[0].is_preempted
    rig.start(group)
    rig.stop(group)
    assert [(node.state, node.is_preempted) for node in rig.nodes(group)] == [("stopped", False)]


def test_ports_fit_rules_of_eight_and_can_grow(rig):
    group = rig.launch(ports=("8000-8009",))
    rig.open_ports(dataclasses.replace(group, resources=ResourceSpec(ports=("80", "8000-8009"))))
    (firewall,) = rig.cloud.objects["security-groups"]
    assert sorted(rig.cloud.ports(firewall)) == [22, 80, *range(8000, 8010)]
    with pytest.raises(BadRequest, match="at most 128 ports"):
        rig.group(ports=("1000-2000",))


def test_the_config_keys_reach_the_request(rig):
    rig.cloud.objects["security-groups"]["own"] = {
        "metadata": {"id": "own", "name": "ours", "parentId": "project-e00north"}
    }
    shares = [{"filesystem_id": "computefilesystem-1", "mount_path": "/my data", "attach_mode": "READ_ONLY"}]
    settings = {"use_internal_ips": True, "disk_encrypted": True, "security_group_name": [{"te*": "ours"}]}
    rig.config = {"nebius": {**settings, "region_configs": {"eu-north1": {"filesystems": shares}}}}
    group = rig.launch(disk_tier="high", image_id={"*": "computeimage-1"})
    (spec,) = specs(rig)
    assert spec["networkInterfaces"] == [
        {"name": "eth0", "subnetId": "vpcsubnet-1", "ipAddress": {}, "securityGroups": [{"id": "own"}]}
    ]
    assert spec["bootDisk"]["managedDisk"]["spec"] == {
        "type": "NETWORK_SSD_IO_M3",
        "sizeGibibytes": "279",
        "sourceImageId": "computeimage-1",
        "diskEncryption": {"type": "DISK_ENCRYPTION_MANAGED"},
    }
    assert spec["filesystems"][0]["attachMode"] == "READ_ONLY"
    assert r"share-0 /my\040data virtiofs ro,nofail" in spec["cloudInitUserData"]
    rig.remove(group)
    assert rig.leftovers() == ["security-groups own"]


def test_prices_are_by_the_hour_and_stock_is_the_advisers(rig):
    def seen():
        return {
            each.instance_type: (each.accelerator, each.price, each.spot_price, each.in_stock)
            for each in rig.live_offers()
        }

    assert seen() == {"cpu-e2_2vcpu-8gb": (None, 0.05, None, True), H100S: ("H100", 36, 10, True)}
    rig.cloud.room = {"fabric-2": 0}
    assert not seen()[H100S][3] and rig.cloud.count("estimate") == 3


def test_every_type_in_the_catalog_is_a_platform_and_a_preset_of_its_size(rig, shared_data):
    market = read_price_list("nebius", shared_data / "catalog/nebius/vms.csv").market("nebius")
    assert {place.region for place in market.places} == set(PROJECTS.values())
    for machine in market.machines:
        preset = (
            f"{machine.count:g}gpu-" * bool(machine.count) + f"{machine.cpus:g}vcpu-{machine.memory_gb:g}gb"
        )
        assert offers.machine_of(machine.instance_type)["preset"] == preset
        assert placement.has_infiniband(rig.offer_of(instance_type=machine.instance_type)) == (
            machine.count == 8
        )


def test_the_contract_knows_the_rules_of_fields(rig):
    body = placement.request_for(rig.group(), "name", {"firewall": "1"})
    body["spec"] |= {"cloudInitUserData": "x" * 32769, "bootDisk": {}}
    call = Call("POST", "/compute/v1/instances", email.message.Message(), json.dumps(body).encode())
    faults = " ".join(rig.cloud.contract().check_request(call))
    assert "cloud_init_user_data is too long" in faults and "attach_mode is required" in faults


def test_a_wrong_state_delays_a_stop_or_deletion_and_fails_a_launch(rig):
    wrong_state, group = Answer(400, status(9, "It is starting")), rig.launch()
    rig.cloud.fail("switch", wrong_state)
    with pytest.raises(NotReady):
        rig.stop(group)
    rig.cloud.fail("delete", wrong_state)
    assert not rig.delete(group)
    rig.cloud.fail("create", Answer(400, status(9, "The filesystem is broken", badResourceState={})))
    with pytest.raises(BadRequest, match="filesystem is broken") as refused:
        rig.create(rig.group())
    assert refused.value.scope == "offer"


def test_a_null_is_a_field_that_is_not_set(rig):
    rig.config = {"nebius": {"use_internal_ips": True}}
    group = rig.launch()
    shown = rig.cloud.shown(rig.cloud.living[0])
    shown["status"]["networkInterfaces"][0]["publicIpAddress"] = None
    shown["spec"] = {**shown["spec"], "networkInterfaces": [{"publicIpAddress": None}], "preemptible": None}
    rig.cloud.fail("list", Answer(200, {"items": [shown], "nextPageToken": None}), times=9)
    assert [node.state for node in rig.nodes(group)] == ["running"]


def test_a_group_is_cleaned_up_in_its_own_project_after_the_settings_name_another(rig):
    group = rig.launch()
    rig.config = {"nebius": {"region_configs": {"eu-north1": {"project_id": "project-e01west"}}}}
    rig.remove(group)
    assert rig.leftovers() == []
