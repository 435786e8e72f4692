import pytest

from anysky.agent.ending import release_call
from anysky.catalog.price_list import read_price_list
from anysky.providers.errors import BadRequest, NoCapacity
from tests.clouds.shadeform_rig import REGION, ShadeformRig, instance_type


@pytest.fixture
def rig(open_rig):
    return open_rig(ShadeformRig)


def test_every_row_of_the_catalog_finds_its_type_as_the_api_spells_it(rig, shared_data):
    market = read_price_list("shadeform", shared_data / "catalog/shadeform/vms.csv").market("shadeform")
    rows = [(m.instance_type, market.places[at].region) for m in market.machines for at, *_ in m.prices()]
    assert len(rows) == 82
    for kind, region in dict(rows).items():
        cloud, _, name = kind.partition("_")
        name = name.replace("-", "_").replace("GB", "G")
        rig.cloud.types = [instance_type(cloud, name, {"region": region})]
        asked = rig.group(offer={"instance_type": kind, "region": region}).placement["asked"]
        assert (asked["cloud"], asked["shade_instance_type"]) == (cloud, name)


def test_containers_and_what_is_out_of_stock_are_not_offered(rig):
    offers = [(each.region, each.price, each.spot_price, each.in_stock) for each in rig.live_offers()]
    assert offers == [(REGION, 3.3, 1.5, True), ("dallas-usa-1", 3.3, None, False)]
    for offer in ({"region": "dallas-usa-1"}, {"instance_type": "runpod_A100-80GBx2"}):
        with pytest.raises(NoCapacity):
            rig.group(offer=offer)
    with pytest.raises(BadRequest, match="no image"):
        rig.group(image_id={"*": "centos"})


def test_a_reclaimed_spot_machine_is_preempted_but_not_gone_until_it_is_deleted(rig):
    group = rig.launch(offer={"use_spot": True})
    (machine,) = rig.cloud.living
    assert machine.fields["asked"]["rental_type"] == "spot"
    machine.forced_state, machine.fields["more"] = "stopping", {"status_details": "preempted"}
    assert [(node.state, node.is_preempted) for node in rig.nodes(group)] == [("stopping", True)]


def test_ports_are_opened_and_found_where_the_cloud_maps_them(rig):
    group = rig.launch(ports=("8000", "9000-9010"))
    assert all(f"ufw allow {span}/tcp" in group.placement["boot_script"] for span in ("8000", "9000:9010"))
    (machine,) = rig.cloud.living
    machine.fields["more"] = {"port_mappings": [{"internal_port": 8000, "external_port": 80}, {}]}
    assert rig.nodes(group)[0].endpoints == {8000: f"{machine.address}:80"}


def test_a_node_can_delete_itself(rig):
    group = rig.launch()
    release_call.make(rig.driver.release_call(group, True), group.known_ids[0])
    assert rig.cloud.living == []
