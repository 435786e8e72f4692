import pytest

from anysky.agent.ending import release_call
from anysky.catalog.price_list import read_price_list
from anysky.planner.accelerators import canonical_name
from anysky.providers.errors import BadRequest, NoCapacity
from tests.clouds.fluidstack_rig import FluidstackRig


@pytest.fixture
def rig(open_rig):
    return open_rig(FluidstackRig)


def test_the_catalogs_row_is_launched_and_priced_as_the_api_has_it(rig, shared_data):
    market = read_price_list("fluidstack", shared_data / "catalog/fluidstack/vms.csv").market("fluidstack")
    (machine,) = market.machines
    ((place, price, _),) = machine.prices()
    rig.launch(offer={"instance_type": machine.instance_type, "region": market.places[place].region})
    sent = rig.cloud.living[0].fields["asked"]
    assert (sent["gpu_type"], sent["gpu_count"], sent["region"]) == ("H100_NVLINK_80GB", 8, "FINLAND")
    (live,) = (each for each in rig.live_offers() if each.instance_type == machine.instance_type)
    assert (canonical_name(live.accelerator), live.price) == (machine.accelerator, pytest.approx(price))
    with pytest.raises(BadRequest, match="not one of its instance types"):
        rig.group(offer={"instance_type": "H100"})


def test_a_listing_ends_even_if_every_page_is_the_same(rig):
    group = rig.launch(3)
    rig.cloud.ignores_pages = True
    assert [node.id for node in rig.nodes(group)] == list(group.known_ids)


def test_a_machine_that_failed_is_no_capacity_and_is_deleted(rig):
    group = rig.launch()
    rig.cloud.living[0].forced_state = "failed"
    (node,) = rig.nodes(group)
    assert node.state == "unknown" and isinstance(node.failure, NoCapacity)
    rig.remove(group)
    assert rig.leftovers() == []


def test_a_node_can_delete_itself(rig):
    group = rig.launch()
    release_call.make(rig.driver.release_call(group, True), group.known_ids[0])
    assert rig.cloud.living == []


def test_a_machine_that_is_off_still_counts_as_billing(rig):
    group = rig.launch()
    rig.cloud.living[0].stop()
    assert [(each.state, each.reason) for each in rig.nodes(group)] == [
        ("stopping", "Fluidstack gives its status as stopped")
    ]
