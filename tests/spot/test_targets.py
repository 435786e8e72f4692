"""The targets, on the measured traces."""

from pathlib import Path

import pytest

from benchmarks.spot import markets, serving, studies

pytestmark = pytest.mark.timeout(300)  # all computing, and so slow on a busy machine
PAGE = Path(__file__).parents[2] / "docs/deadlines.md"


@pytest.mark.long
def test_the_published_spot_hours_are_reproduced(shared_data):
    cases = studies.published_cases(markets.single_zones(shared_data))
    results = studies.compare(cases, ["greedy", "Uniform Progress"])
    hours = {policy: results.spot_hours(policy) for policy in studies.PUBLISHED_SPOT_HOURS}
    assert len(cases) == 2400
    assert hours == pytest.approx(studies.PUBLISHED_SPOT_HOURS, abs=2.5)
    assert hours["greedy"] < hours["Uniform Progress"] < hours["optimum"]
    assert results.missed("greedy") == results.missed("Uniform Progress") == 0


@pytest.mark.long
@pytest.mark.parametrize("read", [markets.aws_v100, markets.gcp_h100])
def test_held_out_starts(shared_data, read):
    market = read(shared_data)
    cases = studies.priced_cases(market, "held-out", studies.STARTS)
    assert studies.priced_cases(market, "tuning", 2)[-1][1].deadline <= cases[0][1].start + 1e-6
    results = studies.compare(cases)
    assert results.missed("anysky") == 0
    assert 0 <= results.excess("anysky") <= 0.10
    assert results.cost("anysky") <= min(results.cost("greedy"), results.cost("Uniform Progress"))
    assert f"| anysky | ${results.cost('anysky'):.2f} | {results.excess('anysky'):.1%} |" in PAGE.read_text()


def test_a_service_on_spot_is_available_and_cheap(shared_data):
    rows = list(serving.table(shared_data))
    for _, hedged, *_ in rows[:2]:
        assert hedged.availability >= 0.99
        assert hedged.cost <= 0.45
    page = PAGE.with_name("services.md").read_text()
    assert [row[0] for row in rows if f"| {' | '.join(map(str, row))} |" not in page] == []
