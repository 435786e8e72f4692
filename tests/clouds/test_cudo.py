import shlex

import pytest

from anysky.agent.ending import release_call
from anysky.catalog.price_list import read_price_list
from anysky.providers.errors import NoCapacity, NotSetUp
from tests.clouds.cudo_rig import CudoRig, hosts


@pytest.fixture
def rig(open_rig):
    return open_rig(CudoRig)


def test_every_row_of_the_catalog_is_a_size_that_is_offered_and_can_be_asked_for(rig, shared_data):
    market = read_price_list("cudo", shared_data / "catalog/cudo/vms.csv").market("cudo")
    kinds = {each.instance_type.rpartition("_")[0] for each in market.machines}
    rig.cloud.hosts = [hosts("anywhere", kind, "any") for kind in kinds]
    live = {each.instance_type for each in rig.live_offers()}
    assert len(market.machines) == 67
    for machine in market.machines:
        size = rig.group(offer={"instance_type": machine.instance_type}).placement["machine"]
        assert (size["gpus"], size["vcpus"], size["memoryGib"]) == (
            machine.count,
            machine.cpus,
            machine.memory_gb,
        )
        assert size["machineType"] in kinds and machine.instance_type in live
        assert size["bootDiskImageId"] == "ubuntu-2204-nvidia-535-docker-v20241017"


def test_live_offers_add_up_the_parts_and_keep_to_the_ratios(rig):
    offers = {each.instance_type.removeprefix("sapphire-rapids-"): each for each in rig.live_offers()}
    assert offers["h100_2x8v16gb"].price == pytest.approx(2 * 1.79 + 8 * 0.0059 + 16 * 0.0049 + 0.0035)
    assert offers["h100_4x32v64gb"].in_stock and not offers["h100_8x64v128gb"].in_stock
    assert "h100_1x32v64gb" not in offers and "h100_2x4v8gb" not in offers
    assert offers["epyc_0x2v4gb"].accelerator is None
    assert (
        rig.group(offer={"instance_type": "epyc_0x2v4gb"}).placement["machine"]["bootDiskImageId"]
        == "ubuntu-2204"
    )


def test_variables_come_before_the_file(rig):
    rig.write(".config/cudo/cudo.yml", "contexts: 5\nkeys: [null]\n")
    rig.variables["CUDO_API_KEY"] = rig.cloud.key
    with pytest.raises(NotSetUp, match="no project"):
        rig.identify()
    rig.variables["CUDO_PROJECT_ID"] = "lab"
    assert rig.identify() == "lab"


def test_a_machine_that_failed_is_no_capacity_and_is_deleted(rig):
    group = rig.launch()
    rig.cloud.living[0].forced_state = "FAILED"
    (node,) = rig.nodes(group)
    assert node.state == "unknown" and isinstance(node.failure, NoCapacity)
    rig.remove(group)
    assert rig.leftovers() == []


def test_a_node_can_delete_itself(rig):
    group = rig.launch()
    release_call.make(rig.driver.release_call(group, True), group.known_ids[0])
    assert rig.cloud.living == []


def test_the_start_script_of_a_later_boot_spares_the_agents_files(open_rig):
    rig = open_rig(CudoRig, boots=True)
    group = rig.launch()
    (node,) = rig.nodes(group)
    again = f"sudo sh -c {shlex.quote(rig.cloud.living[0].fields['asked']['startScript'])}"
    assert (
        rig.shell(group, node, f"mkdir -p .anysky/host/nodes/a && {again} && ls .anysky/host/nodes") == "a\n"
    )


def test_live_offers_name_the_card_without_its_mode_and_keep_to_the_least_size(rig):
    rig.cloud.hosts = [hosts("se-1", "a40", "A40 (compute mode)") | {"minVcpu": 4, "minMemoryGib": 16}]
    offers = rig.live_offers()
    assert {each.accelerator for each in offers} == {"A40"}
    assert min((each.cpus, each.memory_gb) for each in offers) == (4, 16)


def test_a_machine_that_is_off_still_counts_as_billing(rig):
    group = rig.launch()
    rig.cloud.living[0].stop()
    assert [(each.state, each.reason) for each in rig.nodes(group)] == [
        ("stopping", "Cudo gives its state as STOPPED")
    ]
