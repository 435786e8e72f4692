import pytest
from msgspec import structs

from anysky.planner.markets import Capabilities
from anysky.planner.planning import plan_task
from anysky.spec.resources import Autostop, LocalDisk
from anysky.spec.task import TaskSpec
from tests.planner.sample_markets import ALPHA, BETA, CLOUDS, EVERYTHING, amount, cloud, machine, needs, plan


def ranking(found):
    return [(offer.infra, offer.instance_type, offer.hourly_cost) for offer in found.offers]


def test_offers_are_the_cheapest_type_in_each_zone_best_first():
    assert ranking(plan(CLOUDS, "h100:8")) == [
        ("beta/north", "pcie", 19),
        ("beta/south", "sxm", 24),
        ("alpha/us-east/a", "h100x8", 55),
        ("alpha/us-east/b", "h100x8", 55),
    ]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, "medium"),
        ({"cpus": "1+"}, "small"),
        ({"cpus": 8}, "medium"),
        ({"cpus": 8, "memory": "1+"}, "lean"),
        ({"memory": 16}, "lean"),
        ({"memory": "8+"}, "small"),
        ({"cpus": "9+"}, "large"),
        ({"gpus": "T4:1"}, "t4"),
        ({"gpus": "T4:0.5"}, "t4"),
        ({"gpus": "L4:0.2"}, "l4-slice"),
        ({"gpus": "L4:1"}, "l4"),
        ({"gpus": "24GB+:1"}, "l4"),
        ({"gpus": "80GB+:8"}, "a100"),
        ({"gpus": "amd:80GB+:8"}, "mi300"),
        ({"gpus": "H100-SXM:8"}, "sxm"),
        ({"gpus": "H100:8", "cpus": "150+"}, "sxm"),
        ({"instance_type": "BURST"}, "burst"),
        ({"instance_type": "arm"}, "arm"),
        ({"instance_type": "h100x8", "gpus": "H100:4"}, "h100x8"),
        ({"local_disk": LocalDisk("ssd", amount("1000+"))}, "large"),
        ({"cloud": "beta"}, "a100"),
    ],
)
def test_the_machine_chosen(asked, expected):
    assert plan(CLOUDS, **asked).offers[0].instance_type == expected


def test_spot_gives_only_spot():
    found = plan(CLOUDS, "H100:8", use_spot=True)
    assert ranking(found) == [("alpha/us-east/a", "h100x8", 20)]
    assert found.offers[0].use_spot


def test_the_cost_is_for_all_nodes_and_the_cap_for_one():
    found = plan(CLOUDS, nodes=4, max_hourly_cost=0.4)
    assert [offer.hourly_cost for offer in found.offers] == [1.6, 1.6]


def test_any_of_goes_by_cost_and_ordered_by_order():
    task = TaskSpec(resources=(needs("H100:1"), needs("T4:1"), needs("B200:1")))
    assert [(o.instance_type, o.alternative) for o in plan_task(task, CLOUDS).offers] == [
        ("t4", 1),
        ("h100", 0),
    ]
    ordered = plan_task(structs.replace(task, resources_ordered=True), CLOUDS)
    assert [offer.instance_type for offer in ordered.offers] == ["h100", "t4"]
    assert ("alpha", 2) in [(each.cloud, each.alternative) for each in ordered.rejected]


def test_overlapping_alternatives_offer_each_place_once():
    task = TaskSpec(resources=(needs(region="eu-west"), needs()), resources_ordered=True)
    assert [offer.zone for offer in plan_task(task, CLOUDS).offers] == ["c", "a", "b"]


def test_ties_do_not_depend_on_the_order_of_markets():
    twins = [cloud(name, machine("m", 8, 32, at={"eu": 1, "us": 1})) for name in "ba"]
    for markets in (twins, twins[::-1]):
        assert [offer.infra for offer in plan(markets).offers] == ["a/us", "a/eu", "b/us", "b/eu"]


def test_images_by_region_limit_the_regions():
    assert ranking(plan(CLOUDS, image_id={"eu-west": "ami-1"})) == [("alpha/eu-west/c", "medium", 0.5)]


def test_an_accounts_zone_name_is_planned_on_its_region():
    prices = {"us-east-1/use1-az1": 2, "us-east-1/use1-az2": 1, "us-west-2/usw2-az1": 0.5}
    aws = cloud("aws", machine("m", 8, 32, at=prices), zones_named_per_account=True)
    assert ranking(plan([aws], zone="us-east-1a")) == [("aws/us-east-1/us-east-1a", "m", 1)]
    assert ranking(plan([aws], zone="use1-az1")) == [("aws/us-east-1/use1-az1", "m", 2)]
    assert not plan([aws], zone="us-east-9a").offers


@pytest.mark.parametrize(
    ("asked", "requirement", "reason", "nearest"),
    [
        ({"gpus": "H010:8"}, "accelerators", "did you mean H100?", "`accelerators: H100:8`: h100x8"),
        ({"gpus": "H100:3"}, "accelerators", "comes 1 or 8 to a machine, not 3", "`accelerators: H100:8`"),
        (
            {"gpus": "H200:1"},
            "accelerators",
            "no H200",
            "`accelerators: H100:1`: h100 on alpha/us-east, $7.00",
        ),
        ({"region": "us-esat"}, "region", "did you mean us-east?", "`region: us-east`"),
        ({"region": "mars"}, "region", "region mars, only for eu-west, us-east", "in another region"),
        ({"zone": "aa"}, "zone", "no prices for zone aa", "in another zone"),
        (
            {"gpus": "T4:1", "instance_type": "small", "accelerator_args": {"tpu_vm": False}},
            "accelerator_args",
            "remove `tpu_vm: false` and `instance_type`",
            "asking only for the accelerators: t4",
        ),
        ({"instance_type": "meduim"}, "instance_type", "did you mean medium?", "`instance_type: medium`"),
        (
            {"instance_type": "t4", "gpus": "L4:1"},
            "accelerators",
            "t4 has T4, not L4",
            "without `instance_type`",
        ),
        ({"cpus": 7}, "cpus", "has 7 vCPUs; the nearest has 8", "`cpus: 7+`: medium"),
        ({"cpus": "64+"}, "cpus", "the nearest has 32", "`cpus: 32+`: large"),
        ({"cpus": 1}, "instance_type", "must name: burst", "`cpus: 1+`: small"),
        ({"memory": "500+"}, "memory", "the nearest has 128", "`memory: 128+`"),
        ({"gpus": "L4:1", "use_spot": True}, "use_spot", "no spot price for l4", "`use_spot: false`"),
        ({"gpus": "T4:1", "region": "eu-west"}, "region", "only in us-east", "in another region"),
        ({"gpus": "H100:8", "max_hourly_cost": 30}, "max_hourly_cost", "$55.00", "`max_hourly_cost: 55`"),
        ({"max_hourly_cost": 0.2}, "max_hourly_cost", "over the cap of $0.20", "`cpus: 2+`: small"),
        (
            {"gpus": "A100-80GB:8"},
            "accelerators",
            "no A100-80GB",
            "on another cloud: a100 (A100-80GB:8) on beta",
        ),
        (
            {"gpus": "T4:1", "cpus": 64, "zone": "b"},
            "cpus",
            "nearest has 4",
            "asking only for the accelerators",
        ),
    ],
)
def test_nothing_fits_says_why_and_what_would(asked, requirement, reason, nearest):
    found = plan(CLOUDS, cloud="alpha", **asked)
    assert not found.offers
    [rejection] = found.rejected
    assert (rejection.cloud, rejection.requirement) == ("alpha", requirement)
    assert reason in rejection.reason
    assert any(nearest in line for line in found.nearest), found.nearest


@pytest.mark.parametrize(
    ("asked", "requirement"),
    [
        ({"use_spot": True}, "use_spot"),
        ({"nodes": 2}, "num_nodes"),
        ({"ports": ("80",)}, "ports"),
        ({"docker_image": "ubuntu"}, "image_id"),
        ({"image_id": {"*": "ami-1"}}, "image_id"),
        ({"autostop": Autostop(60)}, "autostop"),
        ({"autostop": Autostop(60, down=True)}, "autostop"),
    ],
)
def test_a_cloud_is_not_offered_for_what_it_cannot_do(asked, requirement):
    found = plan(CLOUDS, "H100:8", **asked)
    assert {offer.cloud for offer in found.offers} == {"alpha"}
    assert [(each.cloud, each.requirement) for each in found.rejected] == [("beta", requirement)]


def test_autostop_needs_stop_only_when_it_stops():
    market = ALPHA.with_capabilities(Capabilities())
    assert plan([market], autostop=Autostop(60, down=True)).offers
    assert plan([market], autostop=Autostop(-1)).offers
    assert plan([market], autostop=Autostop(60)).nearest[0].startswith("with `--down`")
    keeps_spot_running = ALPHA.with_capabilities(structs.replace(EVERYTHING, stop_spot=False))
    assert plan([keeps_spot_running], autostop=Autostop(60)).offers
    assert not plan([keeps_spot_running], autostop=Autostop(60), use_spot=True).offers


def test_unavailable_clouds_are_rejections_and_never_offers():
    unavailable = {"beta": "no credentials", "gamma": "no driver yet"}
    found = plan(CLOUDS, "H100:8", unavailable=unavailable)
    assert {offer.cloud for offer in found.offers} == {"alpha"}
    assert {each.cloud: each.reason for each in found.rejected} == unavailable
    named = plan(CLOUDS, "H100:8", cloud="beta", unavailable=unavailable)
    assert [(each.cloud, each.reason) for each in named.rejected] == [("beta", "no credentials")]


def test_an_unknown_cloud_and_no_cloud_at_all_are_explained():
    assert "did you mean alpha?" in plan(CLOUDS, cloud="alhpa").explanation()
    assert "no provider is set up" in plan([]).explanation()


def test_an_accelerator_that_resembles_none_points_to_the_list():
    assert "no MYGPU (`anysky gpus list --all` has the names)" in plan(CLOUDS, "MYGPU:1").explanation()
    assert plan(CLOUDS, "tpu-v2-8:1").rejected[0].reason == "no tpu-v2-8"


def test_explain_groups_clouds_that_share_a_reason():
    assert plan([ALPHA, BETA], "B200:8").explanation().splitlines() == [
        "Nothing fits the task (B200:8).",
        "  alpha, beta: no B200",
        "The nearest that would fit:",
        "  with `accelerators: MI300X:8`: mi300 on beta/north, $15.00 an hour",
    ]


def test_prices_too_good_to_be_true_carry_a_caveat():
    prices = {"typo": (1, 3), "odd": (7, 8), "a": (10, 3), "b": (10, 3), "c": (11, 3)}
    market = cloud("gamma", machine("m", 8, 32, at=prices))
    assert [offer.region for offer in plan([market]).offers if offer.caveat] == ["typo", "odd"]
    assert not any(offer.caveat for offer in plan([market], use_spot=True).offers)
