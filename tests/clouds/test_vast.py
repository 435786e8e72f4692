import dataclasses

import pytest

from anysky.providers.clouds.vast import market
from anysky.providers.errors import BadRequest, LostRace, NoCapacity, ProviderError
from tests.clouds.kit.fake import Answer
from tests.clouds.kit.real_rows import real_offers
from tests.clouds.vast_rig import ASK, VastRig, error


@pytest.fixture
def vast(open_rig):
    return open_rig(VastRig)


def test_every_row_of_the_catalog_becomes_a_search(shared_data):
    for offer in real_offers(shared_data, "vast"):
        wanted = market.wanted_by(offer)
        (country,) = wanted["geolocation"]["in"]
        assert len(country) == 2 and f"{country}, " in offer.region
        assert wanted["num_gpus"] == {"eq": sum(offer.accelerators.values())}
        assert offer.instance_type.split("-")[1] == wanted["gpu_name"]["eq"].replace(" ", "_")


def test_a_launch_gets_the_cheapest_host_that_is_what_the_plan_showed(vast):
    a100 = ASK | {"gpu_name": "A100 SXM4", "gpu_ram": 81920, "geolocation": "Texas, US"}
    vast.cloud.asks = {
        1: a100 | {"dph_total": 0.1, "gpu_ram": 40960},
        2: a100 | {"dph_total": 0.2, "geolocation": "Ohio, US"},
        3: a100 | {"dph_total": 0.3, "storage_cost": 2},
        4: a100 | {"dph_total": 0.4, "cuda_max_good": 12.2},
        5: a100 | {"dph_total": 0.5},
        6: a100 | {"dph_total": 0.6, "datacenter": True},
        7: a100 | {"dph_total": 1.2, "dph_base": 1.1},
    }
    offer = {
        "instance_type": "1x-A100_SXM4-32-65536",
        "accelerators": {"A100-80GB": 1},
        "region": "Texas, US, NA",
    }
    group = vast.group(offer=offer)
    assert group.placement["ask"] == 5
    vast.config = {"vast": {"datacenter_only": True}}
    assert vast.group(offer=offer).placement["ask"] == 6
    assert {each.price for each in vast.live_offers()} == {0.4}
    vast.config = {}
    vast.cloud.fail("create", "no_capacity")
    with pytest.raises(LostRace):
        vast.create(group)
    assert vast.group(offer=offer).placement["ask"] == 6
    del vast.cloud.asks[6]
    with pytest.raises(NoCapacity, match=r"\$1.00 an hour or less"):
        vast.group(offer=offer)


def test_only_harmless_options_are_passed_on(vast):
    vast.config = {"vast": {"create_instance_kwargs": {"lang_utf8": True}}}
    vast.launch()
    assert vast.cloud.living[0].fields["asked"]["lang_utf8"]
    vast.config = {"vast": {"create_instance_kwargs": {"label": "mine"}}}
    with pytest.raises(BadRequest, match="cannot set label"):
        vast.group()


def test_an_instance_that_was_outbid_is_destroyed_before_it_can_start_again(vast):
    group = vast.launch(offer={"use_spot": True, "hourly_cost": 0.2})
    (instance,) = vast.cloud.living
    assert instance.fields["asked"]["price"] == 0.2
    instance.stop()
    vast.cloud.fail("delete", error(200, "busy"))
    with pytest.raises(ProviderError):
        vast.nodes(group)
    (node,) = vast.nodes(group)
    assert (node.state, node.is_preempted, vast.cloud.living) == ("gone", True, [])


def test_a_start_waits_for_cards_that_another_user_has(vast):
    group = vast.launch()
    vast.stop(group)
    assert [(node.state, node.failure) for node in vast.nodes(group)] == [("stopped", None)]
    vast.cloud.cards_are_free = False
    vast.start(group)
    assert [(node.state, node.is_queued) for node in vast.nodes(group)] == [("pending", True)]


def test_a_retired_endpoint_never_reads_as_no_instances_nor_rents_more(vast):
    group = vast.launch()
    retired = [
        Answer(status, body, undeclared="a retired endpoint")
        for status in (200, 404, 410)
        for body in ({"success": False, "error": "deprecated_endpoint", "msg": "Use v2"}, "")
    ]
    for answer in retired:
        vast.cloud.fail("list", answer, times=99)
        for asked in (group, dataclasses.replace(group, known_ids=())):
            for call in (vast.nodes, vast.delete):
                with pytest.raises(ProviderError):
                    call(asked)
        assert [node.id for node in vast.create(group)] == list(group.known_ids)
        vast.cloud.heal()
    # Nor does a listing that is empty by mistake, if the instance cannot be asked for either.
    vast.cloud.fail("list", Answer(200, {"instances": []}))
    vast.cloud.fail("instance", retired[2])
    with pytest.raises(ProviderError):
        vast.nodes(group)
    assert vast.cloud.count("create") == len(vast.cloud.living) == 1


def test_a_host_that_is_offline_may_still_run_the_job(vast):
    group = vast.launch(offer={"use_spot": True})
    vast.cloud.living[0].forced_state = "offline"
    assert [(node.state, node.reason) for node in vast.nodes(group)] == [
        ("unknown", "Vast says that it is offline")
    ]
