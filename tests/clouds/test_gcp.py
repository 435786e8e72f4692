"""What the Google Cloud driver asks for, and what it makes of the answers. No machine boots."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from anysky.catalog.clouds import capabilities_of
from anysky.catalog.price_list import read_price_list
from anysky.planner.markets import NOT_OFFERED, Machine, Place, PricedMarket
from anysky.providers.clouds.gcp import disks, hardware, permissions
from anysky.providers.errors import BadRequest, CredentialsError, NoCapacity, ProviderError, QuotaExceeded
from anysky.providers.volumes import VolumeOrder
from anysky.spec.fittings import Fittings
from anysky.spec.resources import Autostop, ResourceSpec
from anysky.spec.storage import VolumeSpec
from anysky.spec.volumes import VolumeFitting
from tests.clouds.gcp.compute import HOME, REGION, ZONE, error_of, refused
from tests.clouds.gcp.tpu import HOSTS
from tests.clouds.gcp_rig import GcpRig
from tests.clouds.kit.fake import Answer

T4 = {"instance_type": "n1-highmem-8", "accelerators": {"T4": 2}}
H100 = {"instance_type": "a3-highgpu-8g", "accelerators": {"H100": 8}}
FLEX = {"managed_instance_group": {"run_duration": 3600, "provision_timeout": 900}}


def tpu(kind, **more):
    return {"instance_type": "TPU-VM", "accelerators": {f"tpu-{kind}": 1}, **more}


@pytest.fixture
def gcp(open_rig):
    return open_rig(GcpRig)


def shape_of(gcp, **arguments):
    """As the API received it, and the contract passed it."""
    group = gcp.launch(**arguments)
    return gcp.cloud.named(group.known_ids[0]).fields["shape"]


def created(gcp, *arguments, **options):
    group = gcp.group(*arguments, **options)
    return dataclasses.replace(group, known_ids=tuple(node.id for node in gcp.create(group)))


def test_cards_images_and_disks_suit_the_machine(gcp):
    def summary(**arguments):
        shape = shape_of(gcp, **arguments)
        disk = shape["disks"][0]["initializeParams"]
        cards = [(each["acceleratorType"], each["acceleratorCount"]) for each in shape["guestAccelerators"]]
        image = disk["sourceImage"].rpartition("/")[2]
        return cards, image, disk["diskType"], shape["scheduling"].get("onHostMaintenance")

    with_driver = "common-cu129-ubuntu-2204-nvidia-580-v1"
    assert summary() == ([], "ubuntu-2204-lts-v1", "pd-balanced", None)
    assert summary(offer=T4, disk_tier="low") == (
        [("nvidia-tesla-t4", 2)],
        with_driver,
        "pd-standard",
        "TERMINATE",
    )
    assert summary(offer=H100, disk_tier="low") == ([], with_driver, "pd-balanced", "TERMINATE")
    arm = {"instance_type": "c4a-standard-8", "arch": "arm64"}
    assert summary(offer=arm, disk_tier="best") == (
        [],
        "ubuntu-2204-lts-arm64-v1",
        "hyperdisk-balanced",
        None,
    )
    gcp.cloud.give_image("my-project", "mine", 20)
    assert summary(image_id={"*": f"{HOME}/global/images/family/mine"})[1] == "mine-v1"
    assert summary(image_id={"*": "skypilot:gpu-ubuntu-2004"})[1] == with_driver
    assert "serviceAccounts" not in shape_of(gcp)


@pytest.mark.parametrize(
    ("config", "arguments", "said"),
    [
        ({}, {"offer": T4, "disk_size": 50}, "needs a disk of 100 GB"),
        ({}, {"image_id": {"*": "ami-0abc/../x"}}, "has no image"),
        ({}, {"labels": {"Team": "x"}}, "cannot be a GCP label"),
        ({}, {"offer": tpu("v2-8"), "image_id": {"*": "mine"}}, "a TPU cannot boot"),
        ({"vpc_name": "other"}, {}, "no subnet in the network other"),
        ({"enable_gpu_direct": True}, {"offer": H100}, "needs subnets"),
        ({"managed_instance_group": {"provision_timeout": 5}}, {"offer": T4}, "needs `run_duration`"),
        ({"ssh_proxy_command": {"us-east1": None}}, {}, "no entry for us-central1"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(gcp, config, arguments, said):
    gcp.config = {"gcp": config}
    with pytest.raises(BadRequest, match=said):
        gcp.group(**arguments)
    assert gcp.leftovers() == []


def test_the_config_shapes_the_network_and_the_identity(gcp):
    for name, profile in (("lab", {}), ("rdma", {"networkProfile": f"{ZONE}-vpc-roce"})):
        network = gcp.cloud.give(f"{HOME}/global/networks/{name}", **profile)["selfLink"]
        gcp.cloud.give(f"{HOME}/regions/{REGION}/subnetworks/{name}-1", network=network)
    names = {"vpc_name": "lab", "gpu_subnet_names": ["rdma-1"], "placement_policy": "compact"}
    more = {"use_internal_ips": True, "remote_identity": "SERVICE_ACCOUNT", "labels": {"team": "ml"}}
    gcp.config = {"gcp": names | more}
    group = gcp.launch(2, offer=H100, network_tier="best")
    shape = gcp.cloud.living[0].fields["shape"]
    cards = [(each["subnetwork"].rpartition("/")[2], each["nicType"]) for each in shape["networkInterfaces"]]
    assert cards == [("lab-1", "GVNIC"), ("rdma-1", "MRDMA")]
    assert "accessConfigs" not in shape["networkInterfaces"][0] and shape["labels"]["team"] == "ml"
    assert shape["serviceAccounts"][0]["email"] == "skypilot-v1@my-project.iam.gserviceaccount.com"
    assert [each["name"] for each in gcp.cloud.objects["resourcePolicies"].values()] == shape[
        "resourcePolicies"
    ]
    gcp.remove(group)
    assert gcp.leftovers() == []


def test_a_shared_vpc_gets_no_firewall_rules_and_credentials_go_only_when_asked(gcp):
    network = gcp.cloud.give("projects/host/global/networks/all")["selfLink"]
    gcp.cloud.give(f"projects/host/regions/{REGION}/subnetworks/ours", network=network)
    assert gcp.driver.home_files(gcp.group()) == {}
    gcp.config = {"gcp": {"vpc_name": "host/all", "remote_identity": "LOCAL_CREDENTIALS"}}
    group = gcp.launch(ports=("80",))
    assert not gcp.cloud.objects["firewalls"]
    (text,) = gcp.driver.home_files(group).values()
    assert gcp.cloud.key in text and gcp.cloud.key not in json.dumps(gcp.cloud.living[0].fields)
    notes = " ".join(gcp.driver.launch_notes(gcp.offer, group.resources, None))
    assert "is copied to the nodes" in notes and "no firewall rules" in notes


def test_ports_are_added_and_peers_replaced(gcp):
    group = gcp.launch(ports=("8080",))
    outer, inner = sorted(gcp.cloud.objects["firewalls"].values(), key=lambda each: "sourceTags" in each)
    gcp.open_ports(dataclasses.replace(group, resources=ResourceSpec(ports=("8080", "9000-9010"))))
    assert outer["allowed"] == [{"IPProtocol": "tcp", "ports": ["22", "8080", "9000-9010"]}]
    for addresses in (["10.0.0.5", "10.0.0.6"], ["10.0.0.7"], []):
        gcp.admit(group, addresses)
        assert inner["sourceRanges"] == [f"{each}/32" for each in addresses]
        assert inner["sourceTags"] == inner["targetTags"] == gcp.cloud.living[0].fields["tags"]


def test_a_node_that_is_off_says_why(gcp):
    group = gcp.launch(4, offer={"use_spot": True})
    machines = gcp.cloud.living
    gcp.cloud.operations.clear()  # as after some days
    assert machines[0].fields["shape"]["scheduling"]["instanceTerminationAction"] == "DELETE"
    gcp.cloud.end(machines[0], "compute.instances.preempted", deletes=False)
    gcp.cloud.end(machines[0], "delete", deletes=True)
    gcp.cloud.end(machines[1], "compute.instances.guestTerminate", deletes=False)
    gcp.cloud.end(machines[2], "delete", deletes=True)
    assert [(each.state, each.is_preempted, each.powered_itself_off) for each in gcp.nodes(group)] == [
        ("gone", True, False),
        ("stopped", False, True),
        ("gone", False, False),
        ("running", False, False),
    ]
    gcp.start(group)
    gcp.stop(group)
    assert (gcp.nodes(group)[1].powered_itself_off, gcp.nodes(group)[1].state) == (False, "stopped")
    gcp.cloud.fail("start", "no_capacity")
    with pytest.raises(NoCapacity):
        gcp.start(group)


def test_an_order_that_is_still_open_keeps_the_group_from_counting_as_deleted(gcp):
    gcp.cloud.holds_orders = True
    group = created(gcp, 2)
    assert [node.state for node in gcp.nodes(group)] == ["pending"] * 2
    assert not gcp.delete(group) and not gcp.delete(group)
    gcp.cloud.fill_orders()
    gcp.remove(group)
    assert gcp.leftovers() == []


def test_missing_permissions_leave_nothing_that_cannot_be_seen_gone(gcp):
    denied = refused(403, "forbidden", "Required 'compute.firewalls.create' permission")
    group = gcp.group()
    for does in ("insert firewalls", "remove firewalls"):
        gcp.cloud.fail(does, denied, times=9)
    with pytest.raises(CredentialsError, match=r"firewalls\.create"):
        gcp.create(group)
    assert gcp.delete(group)
    link = "https://console.developers.google.com/apis/api/tpu.googleapis.com/overview"
    gcp.cloud.fail(
        "read_slice", refused(403, "accessNotConfigured", f"Cloud TPU API is off. Enable it at {link}")
    )
    with pytest.raises(CredentialsError) as error:
        gcp.group(offer=tpu("v2-8"))
    assert (error.value.scope, error.value.hint) == (
        "type",
        "Run `gcloud services enable tpu.googleapis.com`.",
    )


def test_a_404_that_is_not_googles_proves_nothing(gcp):
    group = gcp.launch(offer=tpu("v2-8"))
    gcp.cloud.fail("read_slice", Answer(404, "<html>Not found</html>", undeclared="any proxy"), times=2)
    for call in (gcp.nodes, gcp.delete):
        with pytest.raises(ProviderError):
            call(group)


def test_a_reservation_is_offered_free_and_never_turns_into_an_on_demand_launch(gcp):
    cards = [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]
    held = {"count": "3", "inUseCount": "1"}
    held["instanceProperties"] = {"machineType": "n1-highmem-8", "guestAccelerators": cards}
    fields = {"status": "READY", "specificReservationRequired": True, "specificReservation": held}
    gcp.cloud.give(f"{HOME}/zones/{ZONE}/reservations/ours", **fields)
    sizes = {"instance_type": "n1-highmem-8", "cpus": 8, "memory_gb": 52}
    machines = [
        Machine(**sizes, accelerator="T4" if count else None, count=count, attached=bool(count)).with_prices(
            [(0, 1, 1)]
        )
        for count in (0, 1, 2)
    ]
    market = PricedMarket("gcp", capabilities_of("gcp"), machines, [Place(REGION, ZONE)])

    def free():
        return [each.count for each in gcp.offers(market).market.machines if next(each.prices())[1] == 0]

    gcp.config = {"gcp": {"prioritize_reservations": True}}
    assert free() == []
    gcp.config = {"gcp": {"specific_reservations": [f"{HOME}/reservations/ours"]}}
    assert free() == [2]
    reserved = T4 | {"hourly_cost": 0}
    assert shape_of(gcp, count=2, offer=reserved)["reservationAffinity"]["values"] == ["ours"]
    with pytest.raises(NoCapacity, match="no reservation has room for 3"):
        gcp.group(3, offer=reserved)


def test_a_quota_that_is_too_low_is_known_before_anything_is_made(gcp):
    gcp.cloud.quotas = {
        REGION: {"NVIDIA_T4_GPUS": 2, "PREEMPTIBLE_NVIDIA_T4_GPUS": 4},
        None: {"GPUS_ALL_REGIONS": 5},
    }
    gcp.group(offer=T4), gcp.group(2, offer=T4 | {"use_spot": True})
    with pytest.raises(QuotaExceeded, match="NVIDIA_T4_GPUS is 2 in us-central1, and this needs 4"):
        gcp.group(2, offer=T4)
    with pytest.raises(QuotaExceeded, match="GPUS_ALL_REGIONS is 5"):
        gcp.group(3, offer=T4 | {"use_spot": True})


def test_live_prices_and_quotas_replace_only_what_they_cover(gcp):
    rates = {
        "N1 Predefined Instance Core running in Americas": 0.031611,
        "N1 Predefined Instance Ram running in Americas": 0.004237,
        "Compute optimized Core running in Americas": 0.03,
        "Compute optimized Instance Ram running in Americas": 0.005,
        "N1 Custom Instance Core running in Americas": 9,
        "Nvidia Tesla T4 GPU running in Americas": 0.35,
        "Commitment v1: Nvidia Tesla T4 GPU running in Americas for 3 Years": 9,
        "Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in Americas": 0.2,
    }
    for text, rate in rates.items():
        terms = {
            "usageUnit": "h",
            "tieredRates": [{"unitPrice": {"units": f"{rate:.0f}", "nanos": round(rate % 1 * 1e9)}}],
        }
        category = {"usageType": "Preemptible" if "Spot" in text else "OnDemand"}
        sku = {"description": text, "category": category, "serviceRegions": [REGION]}
        gcp.cloud.skus.append(sku | {"pricingInfo": [{"pricingExpression": terms}]})
    gcp.cloud.quotas = {REGION: {"NVIDIA_T4_GPUS": 1, "PREEMPTIBLE_NVIDIA_T4_GPUS": 4}}
    sizes = {"instance_type": "n1-standard-8", "cpus": 8, "memory_gb": 30}
    cards = ((None, 0), ("T4", 1), ("T4", 2), ("V100", 1))
    machines = [Machine(**sizes, accelerator=card, count=n).with_prices([(0, 7, 5)]) for card, n in cards]
    machines.append(Machine(instance_type="c2-standard-4", cpus=4, memory_gb=16).with_prices([(0, 7, 5)]))
    market = PricedMarket("gcp", capabilities_of("gcp"), machines, [Place(REGION, ZONE)])
    assert gcp.offers(market).market.machines == machines
    offers = gcp.until(lambda: (found := gcp.offers(market)).read_at and found)
    assert [(each.is_short, *next(each.prices())[1:]) for each in offers.market.machines] == [
        (False, 0.379998, 5),
        (False, 0.729998, 5),
        (True, 1.079998, NOT_OFFERED),
        (False, NOT_OFFERED, 5),
        (False, 7, 5),
        (False, 0.2, 5),
    ]


def test_flex_start_waits_in_a_queue_and_leaves_nothing_however_it_ends(gcp):
    gcp.config = {"gcp": FLEX}
    assert not gcp.driver.shaped(gcp.offer_of(**H100, hourly_cost=9), ResourceSpec(), 1).is_stoppable
    for end in ("granted", "late", "refused"):
        group = created(gcp, 2, offer=H100)
        gcp.create(group)
        (request,) = gcp.cloud.objects["resizeRequests"].values()
        assert [(each.is_queued, each.failure) for each in gcp.nodes(group)] == [(True, None)] * 2
        if end == "granted":
            gcp.cloud.grant_resizes()
            assert tuple(each.id for each in gcp.await_state(group, "running")) == group.known_ids
            scheduling = gcp.cloud.living[0].fields["shape"]["scheduling"]
            assert scheduling["provisioningModel"] == "FLEX_START"
            assert scheduling["maxRunDuration"] == request["requestedRunDuration"] == {"seconds": "3600"}
        elif end == "late":
            request["creationTimestamp"] = "2020-01-01T00:00:00.000-08:00"
            assert isinstance(gcp.nodes(group)[0].failure, NoCapacity)
        else:
            request |= {"state": "FAILED", "status": {"error": error_of("quota")}}
            assert isinstance(gcp.nodes(group)[0].failure, QuotaExceeded)
        gcp.remove(group)
        assert gcp.leftovers() == []


def test_a_pod_is_one_order_and_many_nodes_until_it_is_preempted(gcp):
    group = created(gcp, offer=tpu("v6e-16", use_spot=True))
    assert tuple(node.id for node in gcp.create(group)) == group.known_ids
    ((path, node),) = gcp.cloud.objects["slices"].items()
    assert (node["runtimeVersion"], node["schedulingConfig"]) == ("v2-alpha-tpuv6e", {"spot": True})
    hosts = [(each.rank, each.state, each.address) for each in gcp.nodes(group)]
    assert hosts == [(rank, "running", host.address) for rank, host in enumerate(gcp.cloud.living)]
    ((found,), _) = gcp.find_tagged()
    assert (found.accelerators, found.use_spot, len(found.nodes)) == ({"tpu-v6e-16": 1}, True, 4)
    gcp.cloud.preempt_slice(path)
    assert [(each.state, each.is_preempted) for each in gcp.nodes(group)] == [("gone", True)] * 4
    gcp.remove(group)
    assert gcp.leftovers() == []


def test_a_single_tpu_stops_and_its_refusals_have_their_kinds(gcp):
    group = gcp.launch(offer=tpu("v2-8"))
    for switch, state in ((gcp.stop, "stopped"), (gcp.start, "running")):
        switch(group), switch(group)
        gcp.await_state(group, state)
    gcp.remove(group)
    for fault, kind in (("no_capacity", NoCapacity), ("quota", QuotaExceeded)):
        gcp.cloud.fail("create", fault)
        group = created(gcp, offer=tpu("v2-8"))
        (node,) = gcp.nodes(group)
        assert (type(node.failure), node.failure.scope) == (kind, "zone")
        gcp.remove(group)
    assert gcp.leftovers() == []


def test_queued_slices_come_together_and_go_with_their_order(gcp):
    gcp.config = {"gcp": FLEX}
    group = created(gcp, 2, offer=tpu("v4-16"))
    (order,) = gcp.cloud.objects["queued"].values()
    assert (order["provisioningModel"], order["queueingPolicy"]) == (
        "FLEX_START",
        {"validUntilDuration": "900s"},
    )
    assert [each.is_queued for each in gcp.nodes(group)] == [True] * 4
    ((found,), _) = gcp.find_tagged()
    assert (found.name, len(found.nodes)) == (group.name, 4)
    order["state"] = {"state": "PROVISIONING"}
    assert not gcp.delete(group)
    gcp.cloud.grant_queued()
    assert [(each.id, each.state) for each in gcp.nodes(group)] == [(id, "running") for id in group.known_ids]
    gcp.remove(dataclasses.replace(group, placement=found.placement))
    assert gcp.leftovers() == []

    gcp.config = {}
    group = created(gcp, offer=tpu("v2-8"), accelerator_args={"gcp_queued_resource": True})
    (order,) = gcp.cloud.objects["queued"].values()
    assert "queueingPolicy" not in order
    order["state"] = {"state": "SUSPENDED", "stateInitiator": "SERVICE"}
    assert gcp.nodes(group)[0].is_preempted
    order["state"] = {"state": "FAILED", "failedData": {"error": {"code": 4, "message": "It expired."}}}
    assert isinstance(gcp.nodes(group)[0].failure, NoCapacity)


def test_the_plan_says_what_a_tpu_is_given_and_what_it_ignores(gcp):
    resources = ResourceSpec(disk_size=500, accelerator_args={"tpu_name": "x"})
    offer = gcp.driver.shaped(gcp.offer_of(**tpu("v2-32"), hourly_cost=9), resources, 1)
    notes = " ".join(gcp.driver.launch_notes(offer, resources, Autostop(0, down=True)))
    for part in (
        "4 hosts",
        "default service account",
        "`disk_size` has no",
        "tpu_name` has no",
        "cannot stop",
    ):
        assert part in notes
    assert {kind: hardware.tpu_hosts(kind) for kind in HOSTS} == HOSTS


def test_a_volume_outlives_its_machine_unless_it_was_made_for_it(gcp):
    volumes = gcp.driver.volumes()
    for lasts in (True, False):
        spec = VolumeSpec(name="Data", type="gcp-pd", size=5)
        order = VolumeOrder(
            name=f"data-{lasts:d}", spec=spec, owner="A b", region=REGION, zone=None, lasts=lasts
        )
        placed = gcp.run(volumes.place(order, None))
        order = dataclasses.replace(order, placement=placed.placement)
        assert (placed.zone, gcp.run(volumes.look(order))) == (ZONE, None)
        assert gcp.run(volumes.create(order)).id == gcp.run(volumes.create(order)).id
        group, other = gcp.launch(), gcp.launch()
        devices = [gcp.run(volumes.attach(order, group, gcp.nodes(group)[0])) for _ in range(2)]
        name = gcp.cloud.named(group.known_ids[0]).fields["attached"][1]["deviceName"]
        assert devices == [[f"/dev/disk/by-id/google-{name}"]] * 2
        for call in (volumes.attach(order, other, gcp.nodes(other)[0]), volumes.delete(order)):
            with pytest.raises(ProviderError, match="is attached to"):
                gcp.run(call)
        gcp.remove(group), gcp.remove(other)
        assert bool(gcp.run(volumes.look(order))) == lasts
        gcp.run(volumes.delete(order))
        assert gcp.leftovers() == []
    fitted = dataclasses.replace(
        gcp.group(offer={"instance_type": "n4-standard-8"}),
        fittings=Fittings(volumes=(VolumeFitting("/d", placed.source),)),
    )
    with pytest.raises(BadRequest, match="cannot attach a volume of type pd-balanced"):
        gcp.place(fitted)
    gcp.cloud.give(f"{HOME}/zones/{REGION}-b/disks/old", sizeGb="50", type="diskTypes/pd-ssd", status="READY")
    existing = dataclasses.replace(order, spec=VolumeSpec(name="old", type="gcp-pd", use_existing=True))
    assert gcp.run(volumes.place(existing, None)).zone == f"{REGION}-b"


def test_a_cloned_disk_is_an_image_that_goes_with_the_clone(gcp):
    source = gcp.launch()
    gcp.stop(source)
    clone = gcp.launch(image_id={"*": gcp.driver.clone_disk(source)})
    (image,) = gcp.cloud.objects["images"].values()
    assert image["sourceDisk"].endswith(f"/disks/{source.known_ids[0]}")
    gcp.remove(clone), gcp.remove(source)
    assert gcp.leftovers() == []


def test_skypilots_machines_are_reported_and_left_alone_even_without_the_tpu_api(gcp):
    gcp.cloud.has_tpu_api = False
    gcp.launch()
    machine = gcp.cloud.living[0]
    machine.fields["shape"]["labels"] = {"skypilot-cluster-name": "old-1a2b", "skypilot-user": "ann"}
    (found,), notes = gcp.find_tagged()
    assert (found.made_by, found.owner, found.placement, notes) == ("skypilot", "ann", {}, [])


def test_check_names_what_is_lacking_and_the_docs_role_has_it_all(gcp):
    gcp.cloud.denied = {"compute.instances.stop", "compute.firewalls.create"}
    with pytest.raises(CredentialsError, match=r"lack compute.firewalls.create, compute.instances.stop"):
        gcp.check()
    gcp.variables["GOOGLE_CLOUD_PROJECT"] = "My Project"
    with pytest.raises(CredentialsError, match="is not a project's id"):
        gcp.check()
    page = (Path(__file__).parents[2] / "docs" / "providers" / "gcp.md").read_text()
    role = page.partition("includedPermissions:")[2].partition("```")[0]
    assert set(re.findall(r"compute\.[\w.]+", role)) == set(permissions.NEEDED)


def test_every_machine_of_the_real_catalog_can_be_ordered(gcp, shared_data):
    prices = read_price_list("gcp", shared_data / "catalog" / "gcp" / "vms.csv")
    machines = prices.machines
    assert len(machines) > 500
    for machine in machines:
        cards = {machine.accelerator: machine.count} if machine.accelerator else None
        offer = gcp.offer_of(instance_type=machine.instance_type, accelerators=cards)
        if kind := hardware.tpu_type(offer):
            assert re.fullmatch(r"(v[234]|v5litepod|v5p|v6e)-\d+", kind) and hardware.tpu_hosts(kind) >= 1
        else:
            assert bool(hardware.attached_cards(offer)) == machine.attached
            for tier in (None, "low", "best"):
                assert disks.takes(machine.instance_type, disks.type_for(machine.instance_type, tier))
    assert all(each.zone.rpartition("-")[0] == each.region for each in prices.places)
