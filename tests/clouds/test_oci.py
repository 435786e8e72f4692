"""What Oracle's driver does beyond the suites that every cloud goes through."""

import csv
import dataclasses
import json
import subprocess
import sys

import pytest
from msgspec import structs

from anysky.planner.markets import NOT_OFFERED, Capabilities, Machine, Place, PricedMarket
from anysky.providers import nvidia_driver
from anysky.providers.clouds.oci.machines import shape_of, type_of
from anysky.providers.clouds.oci.prices import parts_of
from anysky.providers.errors import BadRequest, CredentialsError
from anysky.spec.resources import Autostop, ResourceSpec
from tests.clouds.kit.contract import sdk_folder
from tests.clouds.oci_rig import REGION, TENANCY, USER, OciRig, error, pem
from tests.requirements import DATA, missing

H100 = {"instance_type": "BM.GPU.H100.8", "accelerators": {"H100": 8}}
# As Oracle's list has them. The catalog was priced apart from it, so the two check each other.
_RATES = {"B93113": 0.025, "B93114": 0.0015, "B97384": 0.03, "B97385": 0.002, "B88517": 1.275}
_RATES |= {"B88518": 1.275, "B89734": 2.95, "B92740": 3.05, "B95909": 2, "B95907": 4, "B98415": 10}
_RATES |= {"B110519": 10, "B109479": 3.5}
# The SDK's own __init__ would import every service.
_OFFICIAL_SIGNER = """
import json, sys, types
sys.path.insert(0, sys.argv[1])
sys.modules["oci"] = package = types.ModuleType("oci")
package.__path__ = [sys.argv[1] + "/oci"]
from oci._vendor import requests
from oci.signer import Signer
signer = Signer(*sys.argv[2:])
for method, url, date, body in json.load(sys.stdin):
    request = requests.Request(method, url, {"date": date}, data=body.encode()).prepare()
    print(signer(request).headers["authorization"])
"""


@pytest.fixture
def oci(open_rig):
    return open_rig(OciRig)


def test_every_signature_is_the_official_sdks(oci):
    group = oci.launch(labels={"note": "café"})
    oci.stop(group)
    oci.remove(group)
    calls = oci.cloud.calls
    assert {each.method for each in calls} == {"GET", "POST", "PUT", "DELETE"}
    sent = [
        (each.method, oci.cloud.url + each.target, each.headers["date"], each.body.decode()) for each in calls
    ]
    login = (TENANCY, USER, oci.cloud.key, oci.folder / ".oci/key.pem")
    command = [sys.executable, "-c", _OFFICIAL_SIGNER, sdk_folder("oci"), *login]
    official = subprocess.run(command, input=json.dumps(sent), capture_output=True, text=True, timeout=60)
    assert official.stdout.splitlines() == [each.headers["authorization"] for each in calls], official.stderr


def test_profiles_inherit_and_may_hold_a_locked_key_or_a_session(oci):
    oci.write("locked.pem", pem(b"sesame"))
    oci.write("token", f"{oci.cloud.key}\n")
    more = "[LOCKED]\nkey_file=~/locked.pem\n[OPEN]\nkey_file=~/locked.pem\npass_phrase=sesame\n"
    more += "[SESSION]\nfingerprint=other\nsecurity_token_file=~/token\n"
    oci.write("elsewhere", ((oci.folder / ".oci/config").read_text() + more).replace("\n", "\r\n"))
    oci.variables["OCI_CONFIG"] = str(oci.folder / "elsewhere")
    for profile in ("OPEN", "SESSION"):
        oci.config = {"oci": {"region_configs": {"default": {"oci_config_profile": profile}}}}
        assert oci.identify() == TENANCY
    oci.config = {}
    for profile, why in (("LOCKED", "pass_phrase"), ("NONE", "no profile NONE")):
        oci.variables["OCI_CLI_PROFILE"] = profile
        with pytest.raises(CredentialsError, match=why):
            oci.check()


def test_every_catalog_row_maps_to_a_shape_and_back():
    path = DATA / "catalog" / "oci" / "vms.csv"
    if not path.exists():
        missing("needs the real catalog: set ANYSKY_TEST_DATA")
    for row in csv.DictReader(path.read_text().splitlines()):
        made = shape_of(row["InstanceType"])
        size = made.get("shapeConfig", {})
        assert "$" not in made["shape"] and bool(size) == made["shape"].endswith(".Flex")
        assert not size or (size["ocpus"] * 2, size["memoryInGBs"]) == (
            int(row["vCPUs"]),
            int(row["MemoryGiB"]),
        )
        assert type_of(made["shape"], size.get("ocpus"), size.get("memoryInGBs")) == row["InstanceType"]
        price = sum(_RATES[part] * count for part, count in parts_of(row["InstanceType"]).items())
        assert price == pytest.approx(float(row["Price"])), row
        assert row["AvailabilityZone"].upper().startswith(f"{row['Region'].upper()}-AD-")


def test_the_image_is_oracles_newest_that_suits(oci):
    def image(name=None, **offer):
        group = oci.group(offer=offer, image_id={"*": name} if name else {})
        return group.placement["launch"]["sourceDetails"]["imageId"]

    assert image() == image(**H100) == "Canonical Ubuntu 22.04 2026.01"
    assert image("skypilot:gpu-oraclelinux9", **H100) == "Oracle Linux 9 Gen2-GPU-2026.01"
    assert image("ocid1.image.oc1..x") == "ocid1.image.oc1..x"
    oci.config = {"oci": {"region_configs": {"default": {"image_tag_general": "skypilot:cpu-oraclelinux8"}}}}
    assert image() == "Oracle Linux 8 2026.01"
    with pytest.raises(BadRequest, match="no image ami-1"):
        image("ami-1")
    with pytest.raises(BadRequest, match="has no Docker"):
        image("docker:ubuntu")


def test_only_a_gpu_under_plain_ubuntu_gets_a_driver_installed(oci):
    def installs(name=None, **offer):
        group = oci.group(offer=offer, image_id={"*": name} if name else {})
        script, notes = (
            group.placement["boot_script"],
            oci.driver.launch_notes(group.offer, group.resources, None),
        )
        assert len(script) * 4 / 3 < 30_000  # metadata holds 32,000 bytes
        assert ("nvidia-headless" in script) == (nvidia_driver.NOTE in notes)
        return nvidia_driver.NOTE in notes

    assert installs(**H100) and installs("docker:ubuntu", **H100)
    assert not (
        installs() or installs("skypilot:gpu-oraclelinux9", **H100) or installs("ocid1.image.x", **H100)
    )
    subprocess.run(["sh", "-nc", nvidia_driver.INSTALL], check=True)


def test_clusters_share_one_network_and_each_has_its_own_rules(oci):
    oci.launch()
    group = oci.launch(ports=("8000-8010",))
    assert [len(each) for each in oci.cloud.shared.values()] == [1, 1, 1]
    assert oci.cloud.routes[0]["networkEntityId"] in oci.cloud.shared["internetGateways"]
    oci.open_ports(dataclasses.replace(group, resources=ResourceSpec(ports=("8000-8010", "80"))))
    oci.admit(group, [f"10.147.0.{number}" for number in range(30)])
    oci.admit(group, ["10.147.0.7"])
    rules = oci.cloud.rules[[*oci.cloud.objects["networkSecurityGroups"]][1]]
    assert [each["description"].removeprefix("anysky ") for each in rules] == [
        *("members", "out", "ports 22-22", "ports 8000-8010", "ports 80-80", "peer 10.147.0.7")
    ]


def test_the_users_compartment_and_private_subnet_are_used(oci):
    fields = {"compartmentId": "c", "vcnId": "v", "cidrBlock": "10.0.0.0/24", "prohibitPublicIpOnVnic": True}
    subnet = oci.cloud.add("subnets", fields)["id"]
    oci.config = {
        "oci": {"region_configs": {"default": {"compartment_ocid": "c"}, REGION: {"vcn_subnet": subnet}}}
    }
    group = oci.launch()
    asked = oci.cloud.living[0].fields["asked"]
    assert (asked["compartmentId"], asked["createVnicDetails"]["assignPublicIp"]) == ("c", False)
    oci.config, oci.cloud.forbidden = {}, {"c"}
    with pytest.raises(CredentialsError, match="may not list"):
        oci.nodes(group)
    oci.cloud.forbidden = set()
    oci.remove(group)
    assert (oci.leftovers(), oci.cloud.shared["vcns"]) == ([], {})
    oci.config = {"oci": {"region_configs": {"default": {"compartment": "c"}}}}
    with pytest.raises(BadRequest, match="compartment` is not known"):
        oci.check()


def test_a_shape_that_bills_while_stopped_is_never_stopped(oci):
    pausing = ("VM.Standard.E4.Flex$_8_32", "BM.Standard3.64", "VM.GPU.A10.2", "VM.Optimized3.Flex")
    for name in (*pausing, "VM.GPU3.1", "BM.GPU.A10.4", "VM.GPU.A100.40G.1", "VM.DenseIO2.8", "BM.HPC2.36"):
        offer = oci.driver.shaped(structs.replace(oci.offer, instance_type=name), ResourceSpec(), 1)
        assert offer.is_stoppable == (name in pausing)
    with pytest.raises(BadRequest, match="even while it is stopped"):
        oci.group(offer=H100, autostop=Autostop(60))
    with pytest.raises(BadRequest, match="even while it is stopped"):
        oci.stop(oci.launch(offer=H100, autostop=Autostop(60, down=True)))


def test_a_reclaimed_machine_is_preempted_and_a_forbidden_one_is_not_gone(oci):
    group = oci.launch(offer={"use_spot": True})
    for does in ("list", "delete"):
        oci.cloud.fail(does, error(404, "NotAuthorizedOrNotFound"))
        with pytest.raises(CredentialsError, match="may not"):
            oci.delete(group)
    oci.cloud.living[0].delete()
    assert [(node.state, node.is_preempted) for node in oci.nodes(group)] == [("gone", True)]


def test_offers_are_the_tenancys_own_shapes_and_zones_even_where_the_catalog_has_none(oci):
    def offered():
        market = oci.offers(listed).market
        return [
            (each.instance_type, market.places[at], price)
            for each in market.machines
            for at, price, _ in each.prices()
        ]

    machines = [
        Machine(instance_type="VM.GPU.A10.1", cpus=2, memory_gb=8).with_prices([(0, 1, 1)]),
        Machine(instance_type="BM.GPU4.8", cpus=2, memory_gb=8).with_prices([(0, 2, 2), (1, 2, 2)]),
    ]
    listed = PricedMarket("oci", Capabilities(), machines, [Place("eu-stockholm-1"), Place(REGION)])
    oci.variables["ANYSKY_OFFLINE"] = "1"
    assert offered() == [("BM.GPU4.8", Place(REGION), 2)]
    del oci.variables["ANYSKY_OFFLINE"]
    oci.until(lambda: offered() == [("VM.GPU.A10.1", Place(REGION, oci.offer.zone), 1)])


def test_the_price_list_reprices_the_shapes_that_it_covers(oci):
    def product(part, *values):
        tiers = [{"model": "PAY_AS_YOU_GO", "value": value} for value in values]
        return {"partNumber": part, "currencyCodeLocalizations": [{"currencyCode": "USD", "prices": tiers}]}

    spot = {"VM.Standard.E4.Flex$_8_32": 1, "BM.GPU.H100.8": NOT_OFFERED, "VM.GPU.A10.1": NOT_OFFERED}
    machines = [
        Machine(instance_type=name, cpus=2, memory_gb=8).with_prices([(0, 2, price)])
        for name, price in spot.items()
    ]
    listed = PricedMarket("oci", Capabilities(), machines, [Place(REGION)])
    oci.cloud.products = [product("B93113", 0, 0.03), product("B93114", 0.002), product("B98415", 9), {}]
    oci.until(lambda: oci.offers(listed).read_at)
    assert [next(each.prices())[1:] for each in oci.offers(listed).market.machines] == [
        *((0.184, 0.092), (72, NOT_OFFERED), (2, NOT_OFFERED))
    ]
    assert oci.cloud.count("prices") == 1
