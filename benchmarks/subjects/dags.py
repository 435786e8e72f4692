"""Placing generated jobs on the real prices of AWS, Azure and GCP. anysky is timed over `sky.optimize`, with
the round trip to its server; SkyPilot's optimizer is called in its own process, with no server, and timed
once when warm. The tasks differ in size, time and output. In a DAG each task has up to three parents, and two
alternatives. A DAG of 100 is the median of 3 runs."""

import json
import random
import re
import statistics
import sys

from benchmarks.measuring import MeasurementError, run
from benchmarks.report import Row
from benchmarks.tools import CATALOG, PEER_SCRIPT

CLOUDS = ("aws", "azure", "gcp")
SIZES = [
    *({"cpus": f"{count}+"} for count in (4, 16, 32)),
    *({"accelerators": name} for name in ("T4:1", "L4:1", "V100:1", "A100:8", "A100-80GB:8", "H100:8")),
]
_OPTIMIZE = """
import sys, time, anysky as sky
dag = sky.Dag.from_yaml(sys.argv[1])
for _ in range(int(sys.argv[3])):
    start = time.perf_counter()
    placement = sky.get(sky.optimize(dag, sky.OptimizeTarget[sys.argv[2].upper()], all_clouds=True)).placement
    print(f"took {time.perf_counter() - start} s, by {placement.method}, gap {placement.gap}")
"""


def chain(count):
    chance = random.Random(count)
    return [
        {
            "name": f"t{at}",
            "resources": chance.choice(SIZES),
            "estimated_duration": chance.randint(1, 48) * 900,
            "outputs": {f"CLOUD://t{at}": chance.choice([1, 10, 100, 500, 2000])},
        }
        for at in range(count)
    ]


def dag(count):
    chance, tasks = random.Random(-count - 1), chain(count)
    for at, task in enumerate(tasks):
        recent = [each["name"] for each in tasks[max(0, at - 10) : at]]
        task["depends_on"] = chance.sample(recent, min(len(recent), chance.randint(1, 3)))
        other = chance.choice(SIZES) | {"estimated_duration": chance.randint(1, 48) * 900}
        task["resources"] = {"any_of": [task["resources"], other]}
    return tasks


def three_clouds(scratch):
    if not CATALOG.is_dir():
        raise MeasurementError("DAGs need the real catalogs: set ANYSKY_TEST_DATA to their folder.")
    prices = scratch / "three-clouds"
    prices.mkdir()
    for cloud in CLOUDS:
        (prices / cloud).symlink_to(CATALOG.resolve() / cloud)
    return prices


def measure(ours, peer):
    prices = three_clouds(ours.scratch)

    def optimize(tasks, minimize, runs):
        file = ours.scratch / "job.yaml"
        file.write_text("\n---\n".join(map(json.dumps, tasks)))
        command = [sys.executable, "-c", _OPTIMIZE, file, minimize, str(runs + 1)]
        text = run(command, env=ours.environment | {"ANYSKY_CATALOG_DIR": str(prices)}, cwd=ours.scratch).text
        method, gap = max(re.findall("by (.*), gap (.*)", text), key=lambda found: float(found[1]))
        return _median_after_first(text), f"by {method}, within {float(gap):.2%} of the optimum"

    theirs = None
    if peer:
        command = PEER_SCRIPT.with_name("optimize_chain.py"), json.dumps(chain(10)), "2", prices
        theirs = _median_after_first(peer.python(*command, expect="placed on", timeout=900).text)
    seconds, how = optimize(chain(10), "cost", ours.RUNS)
    yield Row(f"A chain of 10, {how}", seconds, theirs, times_better=50)
    for count, target, runs in ((10, 1, ours.RUNS), (100, 10, 3)):
        for minimize in ("cost", "time"):
            seconds, how = optimize(dag(count), minimize, runs)
            yield Row(f"A DAG of {count} for {minimize}, {how}", seconds, target, "the target", within=1)


def _median_after_first(text):
    return statistics.median(map(float, re.findall(r"took (\S+) s", text)[1:]))
