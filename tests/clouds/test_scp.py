import dataclasses

import pytest

from anysky.catalog.price_list import read_price_list
from anysky.providers.clouds.scp.calls import Keys
from anysky.providers.errors import BadRequest
from anysky.spec.resources import Autostop, ResourceSpec
from tests.clouds.kit.fake import Answer
from tests.clouds.scp_rig import ScpRig, error

# What MakeHmacSignature of Samsung's terraform-sdk-samsungcloudplatformv2 (115bda6b) returns for these.
SIGNATURES = [
    (
        "GET",
        "virtualserver.kr-west1",
        "/v1/servers?limit=100&name=a%20b",
        "",
        "zH/6u+cpJ0y5lISgLDOqO7//mm47AAgDOLWMm4qpBco=",
    ),
    ("POST", "vpc.kr-east1", "/v1/publicips", "account", "1CuzW0ciTNHI86iiBjRZS85n9cZ9y5fdpjhoXrGXspw="),
]


@pytest.fixture
def rig(open_rig):
    return open_rig(ScpRig)


@pytest.mark.parametrize(("method", "host", "path", "account", "expected"), SIGNATURES)
def test_signatures_are_those_of_samsungs_own_client(method, host, path, account, expected):
    url = f"https://{host}.e.samsungsdscloud.com{path}"
    assert Keys("access", "secret", account).signature(method, url, "1767225600000") == expected


def test_keys_are_also_read_where_skypilot_keeps_them(rig):
    (rig.folder / ".scpconf/credentials.json").unlink()
    rig.write(".scp/scp_credential", f"access_key = access-1\nsecret_key = {rig.cloud.key}\nproject_id = p\n")
    rig.check()
    assert rig.cloud.count("list")


def test_images_subnets_and_ports(rig):
    group = rig.launch(disk_size=101)
    rig.launch(offer={"instance_type": "g1v16a1", "accelerators": {"A100-80GB": 1}})
    asked = [each.fields["asked"] for each in rig.cloud.living]
    assert [(each["image_id"], each["product_offering"], each["volumes"][0]["size"]) for each in asked] == [
        ("ubuntu-standard", "virtual_server", 104),
        ("ubuntu-gpu_standard", "gpu_server", 256),
    ]
    assert asked[0]["networks"][0]["subnet_id"] == "id-open"
    rig.open_ports(dataclasses.replace(group, resources=ResourceSpec(ports=("9000-9002",))))
    rules = [each["description"] for each in rig.cloud.objects["security-group-rules"].values()]
    assert (rules.count("ports 22-22"), rules.count("ports 9000-9002")) == (2, 1)
    rig.config = {"scp": {"subnet": "closed"}}
    with pytest.raises(BadRequest, match="no subnet closed whose VPC has an internet gateway"):
        rig.group()
    assert (
        "only while the server is running"
        in rig.driver.launch_notes(rig.offer, ResourceSpec(), Autostop(60))[0]
    )


def test_the_catalogs_zones_become_the_regions_that_the_api_has(rig, shared_data):
    listed = read_price_list("scp", shared_data / "catalog/scp/vms.csv").market("scp")
    market = rig.offers(listed).market
    assert [place.region for place in market.places] == ["kr-east1", "kr-west1"]
    assert [each.instance_type for each in market.machines] == [
        each.instance_type for each in listed.machines
    ]
    for old, new in zip(listed.machines, market.machines, strict=True):
        assert {price for _, price, _ in new.prices()} <= {price for _, price, _ in old.prices()}
    with pytest.raises(BadRequest, match="no region kr-east1"):
        rig.group(offer={"region": "kr-east1"})


def test_check_asks_each_service_and_a_field_that_is_refused_is_named(rig):
    rig.cloud.fail("addresses", error(400, "Version 1.0 is not supported"))
    with pytest.raises(BadRequest, match="not supported"):
        rig.check()
    rig.cloud.fail("one_key", Answer(400, [{"loc": ["body", "name"], "msg": "too long"}]))
    with pytest.raises(BadRequest, match=r"^body\.name: too long$"):
        rig.create(rig.group())
