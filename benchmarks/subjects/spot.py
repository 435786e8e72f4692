"""The targets of the replays on measured spot traces, which do not depend on the machine. A job with a
deadline is the mean over the held-out starts, none of which may miss it. `python -m benchmarks.spot` prints
the whole tables, with the baselines."""

from benchmarks.measuring import MeasurementError
from benchmarks.report import Row
from benchmarks.spot import markets, serving, studies
from benchmarks.tools import CATALOG


def measure(_ours, _peer):
    data = CATALOG.parent
    if not (data / "spot-traces").is_dir():
        raise MeasurementError("The replays need the spot traces: set ANYSKY_TEST_DATA to their folder.")
    for name, read in ("AWS V100", markets.aws_v100), ("GCP H100", markets.gcp_h100):
        results = studies.compare(studies.priced_cases(read(data), "held-out", studies.STARTS))
        if results.missed("anysky"):
            raise MeasurementError(f"{results.missed('anysky')} jobs on {name} missed their deadline.")
        yield _percent(f"A job with a deadline, on {name}: over the optimum", results.excess("anysky"), 10)
    name, hedged, *_ = next(iter(serving.table(data)))
    yield _percent(f"A service on {name}: unavailable", 1 - hedged.availability, 1)
    yield _percent("Its share of the cost on demand", hedged.cost, 45)


def _percent(name, share, limit):
    return Row(name, 100 * share, limit, "the target", "%", within=1)
