import pytest

from anysky.providers.clouds.vsphere import vcenter
from anysky.providers.errors import BadRequest, CredentialsError, NoCapacity, NotReached, UnknownOutcome
from tests.clouds.kit.fake import Answer
from tests.clouds.vsphere_rig import VsphereRig, ref

GPUS = {"instance_type": "2xA100-80GB-8cpu-32gb", "accelerators": {"A100-80GB": 2}}


@pytest.fixture
def rig(open_rig):
    return open_rig(VsphereRig)


def test_cards_that_pass_through_are_offered_until_they_are_taken(rig):
    def in_stock():
        return {(each.accelerator, each.count) for each in rig.live_offers() if each.in_stock}

    assert in_stock() == {(None, 0), ("A100-80GB", 1), ("A100-80GB", 2)}
    rig.launch()
    group = rig.launch(offer=GPUS, disk_size=100)
    plain, with_cards = (each.fields["spec"] for each in rig.cloud.living)
    assert [each["location"]["host"]["value"] for each in (plain, with_cards)] == ["plain", "gpus"]
    disk, *cards = (each["device"] for each in with_cards["config"]["deviceChange"])
    assert disk["capacityInBytes"] == 100 * 1024**3 and with_cards["config"]["memoryReservationLockedToMax"]
    assert [each["backing"]["allowedDevice"][0]["deviceId"] for each in cards] == [0x20B5] * 2
    assert in_stock() == {(None, 0)}
    with pytest.raises(NoCapacity):
        rig.group(offer=GPUS)
    rig.stop(group)
    assert len(in_stock()) == 3


def test_the_smallest_size_comes_first_since_all_are_free(rig):
    assert rig.offers(None).market.machines[0].instance_type == "2cpu-4gb"


def test_a_clone_that_is_not_listed_yet_is_pending_and_is_not_taken_for_deleted(rig):
    rig.cloud.held_clones, group = [], rig.group()
    rig.create(group)
    rig.restart()
    assert [node.state for node in rig.nodes(group)] == ["pending"] and not rig.delete(group)
    rig.cloud.held_clones.pop()()
    rig.remove(group)
    assert rig.leftovers() == [] and not any(
        topic for name, topic in rig.notebook.topics.items() if "tasks" in name
    )


def test_a_task_that_fails_says_why(rig):
    rig.cloud.held_clones = []
    for during_clone, at_start in (("NoDiskSpace", None), (None, "InsufficientMemoryResourcesFault")):
        rig.cloud.late_fault, group = at_start, rig.group()
        rig.create(group)
        rig.cloud.held_clones.pop()(during_clone)
        assert isinstance(rig.nodes(group)[0].failure, NoCapacity)
        rig.remove(group)
    assert rig.leftovers() == []


def test_one_session_serves_all_calls_and_is_renewed_when_it_ends(rig):
    group = rig.launch()
    assert rig.cloud.count("log_in") == 1
    rig.cloud.sessions.clear()
    rig.cloud.tasks.clear()
    rig.stop(group)
    assert [node.state for node in rig.nodes(group)] == ["stopped"] and rig.cloud.count("log_in") == 2


def test_a_machine_that_was_renamed_is_still_found_and_deleted(rig):
    group = rig.launch()
    rig.cloud.living[0].name = "renamed"
    assert [node.state for node in rig.nodes(group)] == ["running"]
    rig.remove(group)
    assert rig.leftovers() == []


def test_a_machine_that_another_user_cannot_see_is_not_gone(rig):
    group = rig.launch()
    rig.sign_in(rig.cloud.key, user="guest@vsphere.local")
    rig.cloud.living[0].delete()
    with pytest.raises(CredentialsError, match=r"made by anysky@vsphere\.local"):
        rig.nodes(group)


def test_what_is_set_up_wrongly_is_named(rig):
    rig.config = {"vsphere": {"datastore": "slow"}}
    with pytest.raises(NoCapacity, match="datastore slow"):
        rig.group()
    rig.config = {"vsphere": {"template": "jammy"}}
    with pytest.raises(BadRequest, match="no templates named jammy"):
        rig.check()
    rig.write(".vsphere/credential.yaml", "vcenters:\n- name: vc.test\n  username: me\n  password: [a]\n")
    with pytest.raises(CredentialsError, match="each as text"):
        rig.check()


def test_a_wrong_password_is_not_sent_again_at_once_since_that_locks_the_user_out(rig, monkeypatch):
    monkeypatch.setattr(vcenter, "LOGIN_PAUSE_SECONDS", 10**6)
    rig.sign_in("wrong")
    for _ in range(3):
        with pytest.raises(CredentialsError, match="the username or the password"):
            rig.check()
    assert sum(call.path.endswith("/Login") for call in rig.cloud.calls) == 1
    rig.sign_in(rig.cloud.key)
    rig.check()


def test_faults_have_vcenters_words_and_one_vanished_object_proves_nothing(rig):
    def fault(kind, **fields):
        return Answer(500, rig.cloud.make(kind, **fields))

    rig.cloud.fail("create", fault("HostNotReachable", faultstring="Unable to reach the host."))
    with pytest.raises(UnknownOutcome, match="Unable to reach the host"):
        rig.create(group := rig.group())
    rig.cloud.fail("list", fault("ManagedObjectNotFound", obj=ref("VirtualMachine", "another")))
    with pytest.raises(NotReached):
        rig.nodes(group)
