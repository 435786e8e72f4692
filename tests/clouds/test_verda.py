import pytest

from anysky.agent.ending import release_call
from anysky.catalog.price_list import read_price_list
from anysky.providers.errors import BadRequest, NoCapacity, NotSetUp, ProviderError
from tests.clouds.kit.fake import Answer
from tests.clouds.verda_rig import VerdaRig


@pytest.fixture
def rig(open_rig):
    return open_rig(VerdaRig)


def test_every_row_of_the_catalog_is_asked_for_as_it_is_named(rig, shared_data):
    market = read_price_list("verda", shared_data / "catalog/verda/vms.csv").market("verda")
    rows = [(m.instance_type, market.places[at].region) for m in market.machines for at, *_ in m.prices()]
    assert len(rows) == 45
    extras = {
        "key": rig.cloud.add("sshkeys", {"key": ""}),
        "script": rig.cloud.add("scripts", {"script": ""}),
    }
    for kind, region in rows:
        rig.cloud.stock["false"] = {region: [kind]}
        group = rig.group(offer={"instance_type": kind, "region": region})
        assert rig.create_instance(group, "name", extras) in rig.cloud.machines


def test_an_evicted_machine_is_preempted_and_a_disk_that_it_left_is_deleted(rig):
    group = rig.launch(offer={"use_spot": True, "region": "FIN-02"}, disk_size=30)
    (machine,) = rig.cloud.living
    disk = machine.fields["asked"]["os_volume"]
    assert (disk["size"], disk["on_spot_discontinue"]) == (50, "delete_permanently")
    machine.delete()
    assert [(node.state, node.is_preempted) for node in rig.nodes(group)] == [("gone", True)]
    rig.remove(group)
    assert rig.leftovers() == []


def test_only_a_deleted_machine_has_stopped_billing(rig):
    group = rig.launch()
    (machine,) = rig.cloud.living
    failures = {"offline": type(None), "no_capacity": NoCapacity, "installation_failed": ProviderError}
    for status, failure in failures.items():
        machine.forced_state = status
        assert [(node.state, type(node.failure)) for node in rig.nodes(group)] == [("unknown", failure)]
    machine.forced_state = "pending"
    assert not rig.delete(group) and rig.cloud.living
    machine.forced_state = None
    release_call.make(rig.driver.release_call(group, True), machine.id)
    assert rig.cloud.living == []


def test_only_verdas_own_404_says_that_a_machine_is_gone(rig):
    group = rig.launch()
    assert rig.get_instance(group, "never-made") is None
    rig.cloud.fail("instance", Answer(404, "no route", undeclared="any proxy"))
    with pytest.raises(ProviderError):
        rig.get_instance(group, group.known_ids[0])


def test_an_image_is_one_that_the_type_can_run(rig):
    assert rig.group().placement["image"] == "ubuntu-22.04-cuda-12.4-docker"
    rig.cloud.images = ["jupyter", "24.04.base", "24.04.cuda12.9.docker", "24.04.cuda13.0.docker"]
    assert rig.group().placement["image"] == "24.04.cuda12.9.docker"
    assert rig.group(image_id={"*": "id-jupyter"}).placement["image"] == "jupyter"
    with pytest.raises(BadRequest, match="no image windows"):
        rig.group(image_id={"*": "windows"})


def test_live_offers_have_only_the_prices_of_what_is_in_stock(rig):
    offers = [(o.region, o.price, o.spot_price, o.accelerator_memory_gb) for o in rig.live_offers()]
    assert offers == [("FIN-01", 2.32, None, 80), ("FIN-02", None, 1.16, 80)]


def test_an_id_is_never_paired_with_a_secret_from_elsewhere(rig):
    rig.variables["DATACRUNCH_CLIENT_ID"] = "client"
    with pytest.raises(NotSetUp, match="no client secret"):
        rig.check()
    del rig.variables["DATACRUNCH_CLIENT_ID"]
    rig.sign_in("stale")
    rig.write(".verda/credentials", f"[lab]\nverda_client_id = client\nverda_client_secret = {rig.cloud.key}")
    rig.variables["VERDA_PROFILE"] = "lab"
    rig.check()
