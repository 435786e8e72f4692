import pytest

from anysky.agent.ending import release_call
from anysky.catalog.price_list import read_price_list
from anysky.planner.accelerators import canonical_name
from anysky.providers.errors import BadRequest, NoCapacity
from tests.clouds.seeweb_rig import SeewebRig, plan


@pytest.fixture
def rig(open_rig):
    return open_rig(SeewebRig)


def test_every_row_of_the_catalog_names_a_plan_in_any_letter_case(rig, shared_data):
    market = read_price_list("seeweb", shared_data / "catalog/seeweb/vms.csv").market("seeweb")
    rows = [(each, market.places[place].region) for each in market.machines for place, *_ in each.prices()]
    rig.cloud.regions_in_stock = ["it-fr2", "it-mi2", "ch-lug1", "bg-sof1"]
    assert len(rows) == 55
    for machine, region in rows:
        name = machine.instance_type.upper()
        rig.cloud.plans = [plan(name, int(machine.count), machine.accelerator)]
        placement = rig.group(offer={"instance_type": machine.instance_type, "region": region}).placement
        image = "ubuntu-2204-uefi-nvidia-driver" if "GPU" in name else "ubuntu-2204"
        assert (placement["plan"], placement["image"]) == (name, image)


def test_what_cannot_work_is_refused_before_anything_is_made(rig):
    with pytest.raises(NoCapacity, match="not in stock in it-mi2"):
        rig.group(offer={"region": "it-mi2"})
    with pytest.raises(BadRequest, match="only Windows"):
        rig.group(offer={"instance_type": "eCS2W"})
    with pytest.raises(BadRequest, match="disk of 500 GB"):
        rig.group(disk_size=501)


def test_live_offers_have_sizes_and_stock_and_no_windows(rig):
    offers = {(each.instance_type, each.region): each for each in rig.live_offers()}
    assert [key for key, each in offers.items() if each.in_stock] == [
        ("eCS1", "it-fr2"),
        ("ECS1GPU6", "it-fr2"),
    ]
    gpu = offers["ECS1GPU6", "it-mi2"]
    assert (gpu.accelerator, gpu.count, gpu.cpus, gpu.memory_gb, gpu.price) == ("NVIDIA L4", 1, 4, 32, 0.38)
    assert "euros" in gpu.caveat


def test_a_server_that_failed_is_no_capacity_and_is_deleted(rig):
    group = rig.launch()
    rig.cloud.living[0].forced_state = "Fail"
    (node,) = rig.nodes(group)
    assert node.state == "unknown" and isinstance(node.failure, NoCapacity)
    rig.remove(group)
    assert rig.leftovers() == []


def test_a_node_can_delete_itself(rig):
    group = rig.launch()
    release_call.make(rig.driver.release_call(group, True), group.known_ids[0])
    assert rig.cloud.living == []


def test_its_a100_has_the_catalogs_name(rig):
    rig.cloud.plans = [plan("ECS1GPU3", 1, "NVIDIA A100")]
    assert {canonical_name(each.accelerator, each.accelerator_memory_gb) for each in rig.live_offers()} == {
        "A100-80GB"
    }
