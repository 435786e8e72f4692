import pytest

from benchmarks.soak.flatness import Sample, judge

STEADY = Sample(megabytes=90, threads=5, descriptors=30, children=4)
ROUNDS = range(180)


def grown(samples):
    return [verdict.measure for verdict in judge(samples) if not verdict.is_flat]


@pytest.mark.parametrize("measure", Sample._fields)
def test_a_leak_of_one_in_twenty_rounds_is_found(measure):
    leaking = [STEADY._replace(**{measure: getattr(STEADY, measure) + number // 20}) for number in ROUNDS]
    assert grown(leaking) == [measure]


def test_warming_up_and_brief_peaks_are_no_leak():
    samples = [STEADY._replace(megabytes=50 + min(number, 40)) for number in ROUNDS]
    samples[-1] = samples[-9] = Sample(300, 40, 200, 20)
    assert grown(samples) == []


def test_too_few_samples_prove_nothing():
    with pytest.raises(ValueError, match="too few"):
        judge([STEADY] * 7)
