import dataclasses

import pytest

from anysky.providers.clouds.runpod.api import region_of
from anysky.providers.errors import BadRequest, NoCapacity, UnknownOutcome
from anysky.providers.volumes import VolumeOrder
from anysky.spec.fittings import Fittings
from anysky.spec.storage import VolumeSpec
from anysky.spec.volumes import VolumeFitting
from tests.clouds.kit.real_rows import real_offers
from tests.clouds.runpod_rig import RunPodRig, error


@pytest.fixture
def runpod(open_rig):
    return open_rig(RunPodRig)


def test_every_type_and_zone_of_the_catalog_is_one_of_runpods(runpod, shared_data):
    offers = real_offers(shared_data, "runpod")
    assert all(region_of(each.zone) == each.region for each in offers)
    cards = {}
    for name, count in {(each.instance_type, *each.accelerators.values()) for each in offers}:
        gpu = runpod.group(offer={"instance_type": name}).placement["shape"]["gpu"]
        assert gpu["count"] == count
        cards[name.split("_")[1]] = gpu["id"]
    assert len(set(cards.values())) == len(cards) == 18
    assert cards.items() >= {
        ("H100", "NVIDIA H100 PCIe"),
        ("H100-SXM", "NVIDIA H100 80GB HBM3"),
        ("H100-NVL", "NVIDIA H100 NVL"),
        ("A100-80GB", "NVIDIA A100 80GB PCIe"),
        ("RTX4000-Ada", "NVIDIA RTX 4000 Ada Generation"),
    }


def test_live_offers_are_priced_for_all_cards_and_each_can_be_launched(runpod):
    offers = runpod.live_offers()
    assert {each.zone for each in offers if not each.in_stock} == {"US-TX-3"}
    prices = {each.instance_type: each.price for each in offers}
    assert (prices["4x_L4_SECURE"], prices["cpu3c-4-8"]) == (2, 0.12) and "8x_L4_SECURE" not in prices
    for name, card in {(each.instance_type, each.accelerator) for each in offers if each.count == 1}:
        assert runpod.group(offer={"instance_type": name}).placement["shape"]["gpu"]["id"] == card
    runpod.launch(offer={"instance_type": "cpu3c-4-8", "accelerators": None, "zone": None})
    asked = runpod.cloud.living[0].fields["asked"]
    assert (asked["cpu"]["vcpuCount"], asked["disk"], asked["dataCenterIds"]) == (
        4,
        40,
        ["US-KS-2", "US-TX-3"],
    )


def test_a_place_or_a_pool_that_is_closed_rules_out_only_itself(runpod):
    with pytest.raises(NoCapacity, match="no data center in JP"):
        runpod.group(offer={"region": "JP", "zone": None})
    runpod.cloud.fail("create", error(403, "no access to this pool"))
    with pytest.raises(BadRequest, match="this pool"):
        runpod.create(runpod.group())


def test_the_ports_of_a_pod_are_asked_for_once(runpod):
    runpod.write(".runpod/config.toml", f"apikey = '{runpod.cloud.key}'")  # as runpodctl writes it
    group = runpod.launch()
    assert runpod.nodes(group)[0].address and runpod.cloud.count("pod") == 1


def test_a_volume_is_found_after_a_lost_reply_and_mounted_in_its_data_center(runpod):
    volumes, spec = runpod.driver.volumes(), VolumeSpec("data", "runpod-network-volume", size=2000)
    assert volumes.terms(spec, True).hourly_cost == pytest.approx(120 / 730)
    order = VolumeOrder(name="data-0123456789", spec=spec, owner="tester", region=None, zone=None)
    with pytest.raises(BadRequest, match="needs a place") as refused:
        runpod.run(volumes.place(order, None))
    assert "runpod/RO/EU-RO-1, runpod/US/US-KS-2" in refused.value.hint
    placed = runpod.run(volumes.place(dataclasses.replace(order, region="us"), None))
    assert (placed.region, placed.zone) == ("US", "US-KS-2")
    order = dataclasses.replace(order, placement=placed.placement)
    runpod.cloud.fail("add_volume", "lost_reply")
    with pytest.raises(UnknownOutcome):
        runpod.run(volumes.create(order))
    seen = runpod.run(volumes.look(order))

    existing = dataclasses.replace(
        order, spec=VolumeSpec(seen.id, spec.type, use_existing=True), placement={}
    )
    for source in (placed.source, runpod.run(volumes.place(existing, None)).source):
        group = dataclasses.replace(
            runpod.group(), fittings=Fittings(volumes=(VolumeFitting("/data", source),))
        )
        runpod.create(group)
        (pod,) = runpod.cloud.living
        assert pod.fields["asked"]["mounts"] == {"network": [{"volumeId": seen.id, "path": "/data"}]}
        runpod.remove(group)
    frozen = Fittings(volumes=(VolumeFitting("/data", placed.source, read_only=True),))
    with pytest.raises(BadRequest, match="read-only"):
        runpod.place(dataclasses.replace(group, fittings=frozen))
    runpod.run(volumes.delete(order))
    assert (runpod.run(volumes.look(dataclasses.replace(order, known_id=seen.id))), runpod.leftovers()) == (
        None,
        [],
    )
