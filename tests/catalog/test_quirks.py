import pytest

from anysky.catalog.price_list import read_price_list
from anysky.spec.resources import LocalDisk
from tests.catalog.price_files import csv_text, write_prices
from tests.planner.sample_markets import amount, plan

GCP = (
    "n2-standard-8,,,8,32,0.9,0.2,us,us-a",
    "n1-standard-1,,,1,3.75,0.05,0.01,us,us-a",
    "n1-highmem-4,,,4,26,0.25,0.1,us,us-a",
    "n1-highmem-96,,,96,624,5,2,us,us-a",
    "g2-standard-8,,,8,32,0.3,0.1,us,us-a",
    "g2-standard-24,,,24,96,0.8,0.3,us,us-a",
    "a2-highgpu-1g,,,12,85,0.7,0.3,us,us-a",
    "a3-highgpu-8g,,,208,1872,9,4,us,us-a",
    "a3-highgpu-8g,,,208,1872,0,0,us,us-b",
    "a3-megagpu-8g,,,208,1872,9,4,us,us-a",
    "a4-highgpu-8g,,,224,3968,0.0,0.0,us,us-a",
    ",T4,1,,,0.35,0.15,us,us-a",
    ",T4,1,,,0.01,0.01,us,us-c",
    ",L4,1,,,0.5,0,us,us-a",
    ",L4,2,,,1,0.4,us,us-a",
    ",A100,1,,,3,1,us,us-a",
    ",H100,8,,,78,24,us,us-a",
    ",H100,8,,,78,24,us,us-b",
    ",H100-MEGA,8,,,82,15,us,us-a",
    ",B200,8,,,90,34,us,us-a",
    ",tpu-v4-8,1,,,12.88,3.7,us,us-a",
    ",tpu-v4-8,1,,,12.88,3.7,us,us-a",
)


@pytest.fixture
def offers(tmp_path):
    def offers(name, rows, extra="", **asked):
        prices = read_price_list(name, write_prices(tmp_path, name, csv_text(*rows, extra=extra)))
        assert not prices.skipped.count
        return plan([prices.market(name)], **asked).offers

    return offers


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, ("n2-standard-8", "", 0.9)),
        ({"cpus": "200+"}, None),
        ({"gpus": "T4:1"}, ("n1-highmem-4", "T4:1", 0.6)),
        ({"gpus": "T4:1", "cpus": 1}, ("n1-standard-1", "T4:1", 0.4)),
        ({"gpus": "T4:1", "cpus": 96}, None),
        ({"gpus": "L4:1"}, ("g2-standard-8", "L4:1", 0.8)),
        ({"gpus": "L4:1", "use_spot": True}, None),
        ({"gpus": "L4:2"}, ("g2-standard-24", "L4:2", 1.8)),
        ({"gpus": "H100:8"}, ("a3-highgpu-8g", "H100:8", 87)),
        ({"gpus": "H100-MEGA:8"}, ("a3-megagpu-8g", "H100:8", 91)),
        ({"gpus": "B200:8"}, ("a4-highgpu-8g", "B200:8", 90)),
        ({"gpus": "tpu-v4-8:1"}, ("TPU-VM", "tpu-v4-8:1", 12.88)),
        ({"gpus": "tpu-v4-8:1", "accelerator_args": {"tpu_vm": False}}, None),
        ({"instance_type": "a2-highgpu-1g"}, ("a2-highgpu-1g", "A100:1", 3.7)),
        ({"instance_type": "n1-highmem-4"}, ("n1-highmem-4", "", 0.25)),
    ],
)
def test_gcp_joins_accelerators_to_hosts_in_the_same_zone(offers, asked, expected):
    found = [(o.instance_type, o.accelerator_label, o.hourly_cost) for o in offers("gcp", GCP, **asked)]
    assert found == ([expected] if expected else [])


def test_gcp_cards_with_no_known_host_are_reported(tmp_path):
    prices = read_price_list("gcp", write_prices(tmp_path, "gcp", csv_text(GCP[0], ",Z9,8,,,1,,us,us-a")))
    assert (prices.skipped.line, prices.skipped.cause) == (3, "no InstanceType is known to host Z9:8")


@pytest.mark.parametrize(
    ("name", "ordinary", "odd"),
    [
        ("aws", "m7i-flex.2xlarge", "t3.2xlarge m7g.2xlarge m4.2xlarge hpc6a.48xlarge vt1.3xlarge m5.metal"),
        ("gcp", "e2-standard-8", "t2a-standard-8 c4a-standard-8 e2-medium n2d-tpu"),
        ("azure", "Standard_D8s_v5", "Standard_B8ms Standard_D8ps_v5 Standard_DC8s_v3 Standard_NP10s"),
    ],
)
def test_arm_burstable_and_special_types_must_be_named(offers, name, ordinary, odd):
    rows = [f"{ordinary},,,8,32,1,,r,", *(f"{each},,,8,32,0.1,,r," for each in odd.split())]
    assert offers(name, rows)[0].instance_type == ordinary
    for each in odd.split():
        assert offers(name, rows, instance_type=each)


def test_an_arm_host_needs_its_accelerator_named(offers):
    rows = ["g5g.xlarge,T4g,1,4,8,0.4,,r,,arm64", "g4dn.xlarge,T4,1,4,16,0.5,,r,,x86_64"]
    assert offers("aws", rows, ",Arch", gpus="16GB:1")[0].instance_type == "g4dn.xlarge"
    assert offers("aws", rows, ",Arch", gpus="t4g:1")[0].arch == "arm64"


def test_aws_local_disks(offers):
    rows = ["m6i.2xlarge,,,8,32,1,,r,,,,False", "i4i.2xlarge,,,8,64,2,,r,,950,2,True"]
    extra = ",LocalDiskSize,LocalDiskCount,NVMeSupported"
    [offer] = offers("aws", rows, extra, local_disk=LocalDisk("nvme", amount("1500+")))
    assert offer.instance_type == "i4i.2xlarge"


def test_azure_fractions_and_its_unquoted_generation(offers):
    rows = [
        "Standard_NV6ads_A10_v5,A10,0.167,6,55,0.45,,r,,V1,V2",
        'Standard_NV36,A10,1,36,440,3,,r,,"V1,V2"',
    ]
    assert offers("azure", rows, ",Generation", gpus=f"A10:{1 / 6}")[0].accelerators == {"A10": 0.167}
    assert offers("azure", rows, ",Generation", gpus="A10:1")[0].hourly_cost == 3


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        ("aws", "p4d,A100,8", "A100:8"),
        ("cudo", "m,A100,1.0", "A100-80GB:1"),
        ("cudo", "m,V100,1.0", "V100:1"),
        ("seeweb", "m,A100,1", "A100-80GB:1"),
        ("primeintellect", "x__1xA100_80GB__8__32,A100,1", "A100-80GB:1"),
        ("primeintellect", "x__8xA100_40GB__8__32,A100,8", "A100:8"),
        ("verda", "m,A100-80GB-640GB,8", "A100-80GB:8"),
        ("verda", "m,A100-40GB-320GB,8", "A100:8"),
        ("vast", "1x-RTX_3060_Ti-32-65536,RTX3060,1", "RTX3060Ti:1"),
    ],
)
def test_what_each_cloud_means_by_a_name(offers, name, row, expected):
    assert offers(name, [f"{row},8,32,1,,r,"], gpus=expected)[0].accelerator_label == expected


def test_gpu_info_does_not_decide_memory(offers):
    rows = ["m,H100,1,8,32,1,,r,,\"{'Gpus': [{'MemoryInfo': {'SizeInMiB': 0}}]}\""]
    assert offers("nebius", rows, ",GpuInfo", gpus="80GB:1")


def test_vast_sizes_regions_and_placeholder_spot_prices(offers):
    rows = [
        "2x-A100_PCIE-32-65536,A100,2,32,64,1.3,0.00,\", CA, NA\",,{'TotalGpuMemoryInMiB': 81920}",
        "2x-A100_SXM4-32-65536,A100,2,32,64,1.9,0.00,\"Montana, US, NA\",,{'TotalGpuMemoryInMiB': 163840}",
    ]
    assert [o.region for o in offers("vast", rows, ",GpuInfo", gpus="A100:2", region=", CA, NA")] == [
        "CA, NA"
    ]
    assert [o.hourly_cost for o in offers("vast", rows, ",GpuInfo", gpus="A100-80GB:2", region="US")] == [1.9]
    assert not offers("vast", rows, ",GpuInfo", gpus="A100:2", use_spot=True)


def test_rows_that_differ_only_in_gpu_info_are_one_machine_unless_it_changes_the_model(offers):
    rows = [
        f"1x-A100_SXM4-32-65536,A100,1,32,64,{price},,{region},,{{'TotalGpuMemoryInMiB': {mib}}}"
        for price, region, mib in [(1, "CZ", 81920), (0.9, "US", 40960), (2, "CZ", 81000)]
    ]
    for gpus, expected in {"A100:1": ("US", 0.9), "A100-80GB:1": ("CZ", 2)}.items():
        assert [(o.region, o.hourly_cost) for o in offers("vast", rows, ",GpuInfo", gpus=gpus)] == [expected]


def test_runpod_memory_is_not_the_cards_and_a_zone_has_one_region(offers):
    rows = ["2x,L4,2,8,48,1,,NO,EU-SE-1", "2x,L4,2,8,48,1,,SE,EU-SE-1", "1x,L4,1,8,50,1,,SE,EU-SE-1"]
    assert [(o.infra, o.memory_gb) for o in offers("runpod", rows, gpus="L4:2")] == [
        ("runpod/SE/EU-SE-1", None)
    ]
    assert not offers("runpod", rows, gpus="L4:2", memory="48+")
    assert offers("runpod", rows, gpus="L4:1", memory="48+")


def test_primeintellect_spot_types_are_only_spot(offers):
    rows = ["x__CPU_NODE__8__32__SPOT,,0,8,32,0.01,,FI,", "x__CPU_NODE__8__32,,0,8,32,0.06,,FI,"]
    assert offers("primeintellect", rows)[0].hourly_cost == 0.06
    assert offers("primeintellect", rows, use_spot=True)[0].hourly_cost == 0.01


def test_doubtful_prices_say_so(offers):
    rows = ["a2-ultragpu-1g,,,12,170,1.1,0.5,us,us-a", ",A100-80GB,1,,,1.85,1.96,us,us-a"]
    assert "dearer on spot" in offers("gcp", rows, gpus="A100-80GB:1")[0].caveat
    assert "euros" in offers("seeweb", ["m,,,8,32,1,,r,"])[0].caveat
    assert (
        "may be wrong"
        in offers("primeintellect", ["crusoecloud__CPU_NODE__8__32,,0,8,32,0.1,,IS,"])[0].caveat
    )


def test_places_match_whatever_their_case_or_separator(offers):
    rows = ["Flex$_8_32,,,8,32,1,,KOREA_WEST-1,EU-STOCKHOLM-1-AD-1"]
    [offer] = offers(
        "oci", rows, region="korea-west-1", zone="eu-stockholm-1-ad-1", instance_type="Flex$_8_32"
    )
    assert offer.infra == "oci/KOREA_WEST-1/EU-STOCKHOLM-1-AD-1"
