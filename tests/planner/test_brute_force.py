"""From CSV text to ranked offers, against a search of every row that shares no code with the planner."""

import csv
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from anysky.catalog.csv_table import UnreadablePrices
from anysky.catalog.price_list import read_price_list
from anysky.planner.fit import shortfall
from anysky.planner.planning import plan_task
from anysky.spec.task import TaskSpec
from tests.planner.sample_markets import needs

CLOUDS = ("one", "two")
# By spelling: the model and its memory.
CARDS = {"T4": ("T4", 16), "Tesla-T4": ("T4", 16), "A6000": ("RTXA6000", 48), "RTX-A6000": ("RTXA6000", 48)}
PLACES = [("east", "east-a"), ("east", "east-b"), ("west", "west-a")]
COLUMNS = [
    *("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "MemoryGiB", "Arch"),
    *("Price", "SpotPrice", "Region", "AvailabilityZone"),
]


class Row(NamedTuple):
    name: str
    card: str
    count: float
    cpus: int
    memory: int
    arch: str
    price: float | None
    spot: float | None
    region: str
    zone: str


def rarely(*values):
    return st.sampled_from([None] * 3 * len(values) + list(values))


@st.composite
def price_lists(draw):
    prices = st.sampled_from([1, 2, 3, 0.5, 4.25, 7, None, 0])
    rows = []
    for number in range(draw(st.integers(3, 8))):
        card = draw(st.sampled_from(["", "", *CARDS]))
        count = draw(st.sampled_from([1, 1, 4, 0.5])) if card else 0
        cpus = draw(st.sampled_from([8, 2, 16]))
        size = (cpus, cpus * draw(st.sampled_from([4, 2, 8])), draw(rarely("arm64")) or "x86_64")
        for place in draw(st.lists(st.sampled_from(PLACES), min_size=1, unique=True)):
            rows.append(Row(f"m{number}", card, count, *size, draw(prices), draw(prices), *place))
    return rows


requests = st.builds(
    needs,
    gpus=st.sampled_from([None, None, "t4:1", "T4:0.5", "rtxa6000:1", "A6000:4", "16GB+:1", "48GB:1"]),
    cpus=rarely(8, "2+", "16+"),
    memory=rarely(32, "16+", "8x"),
    use_spot=st.booleans(),
    region=rarely("east", "west"),
    zone=rarely("east-b"),
    max_hourly_cost=rarely(2, 4),
)


def has_the_cards(row, spec):
    wanted = spec.accelerators
    if wanted is None or not row.card:
        return wanted is None and not row.card and row.arch == "x86_64"
    if row.count != wanted.count and not wanted.count <= row.count <= 1:
        return False
    model, size = CARDS[row.card]
    if wanted.memory is None:
        return model.endswith(wanted.name.upper())
    big_enough = size == wanted.memory.value or (wanted.memory.at_least and size > wanted.memory.value)
    return big_enough and row.arch == "x86_64"


def has_the_size(row, spec):
    below_default = row.memory < 4 * row.cpus or (spec.cpus is None and row.cpus < 8)
    if spec.accelerators is None and spec.memory is None and below_default:
        return False
    for have, wanted in ((row.cpus, spec.cpus), (row.memory, spec.memory)):
        if wanted:
            least = wanted.value * (row.cpus if wanted.per_cpu else 1)
            if have < least or (have > least and not wanted.at_least and not wanted.per_cpu):
                return False
    return True


def brute_force(rows_by_cloud, spec):
    """For each cloud and zone, the lowest price and every type that has it."""
    best = {}
    for cloud, rows in rows_by_cloud.items():
        for row in rows:
            price = row.spot if spec.use_spot else row.price
            in_place = spec.region in (None, row.region) and spec.zone in (None, row.zone)
            affordable = price and price <= (spec.max_hourly_cost or price)
            if in_place and affordable and has_the_cards(row, spec) and has_the_size(row, spec):
                best.setdefault((cloud, row.zone), {}).setdefault(price, set()).add(row.name)
    return {place: min(by_price.items()) for place, by_price in best.items()}


def markets_from(folder, rows_by_cloud):
    for cloud, rows in rows_by_cloud.items():
        with open(folder / "vms.csv", "w", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *rows])
        try:
            yield read_price_list(cloud, folder / "vms.csv").market(cloud)
        except UnreadablePrices:
            assert not any(row.price or row.spot for row in rows)


@pytest.mark.long
@settings(max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    rows_by_cloud=st.fixed_dictionaries(dict.fromkeys(CLOUDS, price_lists())),
    alternatives=st.lists(requests, min_size=1, max_size=3),
    ordered=st.booleans(),
    nodes=st.sampled_from([1, 3]),
)
def test_the_plan_is_what_brute_force_finds(tmp_path, rows_by_cloud, alternatives, ordered, nodes):
    markets = list(markets_from(tmp_path, rows_by_cloud))
    expected = [brute_force(rows_by_cloud, spec) for spec in alternatives]

    for spec, best in zip(alternatives, expected, strict=True):
        task = TaskSpec(num_nodes=nodes, resources=(spec,))
        alone = plan_task(task, markets)
        assert sorted((offer.cloud, offer.zone) for offer in alone.offers) == sorted(best)
        for offer in alone.offers:
            price, types = best[offer.cloud, offer.zone]
            assert (offer.hourly_cost, offer.use_spot) == (price * nodes, spec.use_spot)
            assert offer.instance_type in types
            assert shortfall(task, offer, nodes) is None
        explained = {each.cloud for each in (*alone.offers, *alone.rejected)}
        assert explained >= {market.name for market in markets}

    task = TaskSpec(num_nodes=nodes, resources=tuple(alternatives), resources_ordered=ordered)
    ranks = [(offer.alternative * ordered, offer.hourly_cost) for offer in plan_task(task, markets).offers]
    possible = [(n * ordered, price * nodes) for n, best in enumerate(expected) for price, _ in best.values()]
    event(f"something fits: {bool(possible)}")
    assert ranks == sorted(ranks)
    assert ranks[:1] == sorted(possible)[:1]
