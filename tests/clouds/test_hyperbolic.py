import dataclasses

import pytest

from anysky.agent.ending import release_call
from anysky.catalog.price_list import read_price_list
from anysky.providers.errors import BadRequest, NoCapacity, NotReady
from anysky.spec.names import tag_safe
from tests.clouds.hyperbolic_rig import HyperbolicRig, option


@pytest.fixture
def rig(open_rig):
    return open_rig(HyperbolicRig)


def test_every_row_of_the_catalog_is_offered_under_its_name_and_can_be_rented(rig, shared_data):
    market = read_price_list("hyperbolic", shared_data / "catalog/hyperbolic/vms.csv").market("hyperbolic")
    rows = [(each, market.places[at].region) for each in market.machines for at, *_ in each.prices()]
    assert len(rows) == 5
    for each, region in rows:
        sizes = int(each.count), int(each.cpus), int(each.memory_gb)
        rig.cloud.options = [option(region, each.accelerator.lower(), *sizes)]
        assert [offer.instance_type for offer in rig.live_offers()] == [each.instance_type]
        rig.remove(rig.launch(offer={"instance_type": each.instance_type, "region": region}))


def test_what_cannot_work_is_refused_before_anything_is_made(rig):
    rig.cloud.options.append(option(count=8))
    for offer in ({"region": "ca-east-3"}, {"instance_type": "1x-H100-20-480"}):
        with pytest.raises(NoCapacity):
            rig.group(offer=offer)
    with pytest.raises(BadRequest, match="no open ports"):
        rig.group(offer={"instance_type": "8x-H100-20-240"}, ports=("80",))
    with pytest.raises(BadRequest, match="20 ports, not 21"):
        rig.group(ports=("8000-8020",))


def test_a_larger_machine_stands_in_only_if_it_costs_no_more(rig):
    rig.cloud.options = [option(memory=250.5)]
    with pytest.raises(NoCapacity):
        rig.group(offer={"hourly_cost": 3.48})
    rig.launch(offer={"hourly_cost": 3.49})
    assert [(each.instance_type, each.launched_at) for each in rig.find_tagged()[0]] == [
        ("1x-H100-20-250", 1767225600)
    ]


def test_the_longest_name_fits_in_a_label_and_ports_are_found_where_they_are_mapped(rig):
    group = dataclasses.replace(rig.group(ports=("8000-8001",)), name=f"{tag_safe('x' * 99)}-0123456789")
    rig.create(group)
    (node,) = rig.await_state(group, "running")
    assert node.endpoints == {8000: f"{node.address}:8001", 8001: f"{node.address}:8002"}
    assert [each.name for each in rig.find_tagged()[0]] == [group.name]


def test_a_rental_that_failed_is_no_capacity_and_a_node_can_delete_itself(rig):
    group = rig.launch()
    rig.cloud.living[0].forced_state = "failed"
    assert isinstance(rig.nodes(group)[0].failure, NoCapacity)
    release_call.make(rig.driver.release_call(group, True), group.known_ids[0])
    assert rig.cloud.living == [] and rig.get_instance(group, "never-made") is None


def test_a_clusters_next_try_waits_until_its_key_can_be_saved_again(rig):
    first = rig.launch()
    second = dataclasses.replace(rig.group(), keys=first.keys)
    with pytest.raises(NotReady):
        rig.create(second)
    rig.remove(first)
    assert len(rig.create(second)) == 1
