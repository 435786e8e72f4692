import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.cloud import TROUBLES
from tests.simulation.seeds import run_seed

pytestmark = pytest.mark.timeout(600)  # all computing, and so slow on a busy machine

SEEDS, BATCH = 300, 100
FAULTS = {
    *TROUBLES,
    *("preemption", "lost head", "lost worker", "stopped from outside", "partition", "broken link"),
    *(
        "server crash",
        "server off for hours",
        "frozen server",
        "stalled server",
        "sleeping server",
        "client hangs up",
    ),
}
COMMANDS = {"launch", "exec", "cancel", "stop", "start", "autostop", "down", "purge", "take_back"}
SIGHTS = {
    *("a job ended while the server was off", "a late create landed", "a token honoured"),
    *("a node ended its own billing", "autodown", "autostop", "a call sent again"),
}
JOB_SEEDS = 40
OF_JOBS = {
    *("jobs", "pipeline", "group", "deadline", "jobs cancel", "pool job", "pool update", "pool down"),
    *(
        "blow to a job",
        "server crash",
        "a task ran again",
        "a task SUCCEEDED",
        "a task FAILED",
        "a task CANCELLED",
    ),
}
SERVICE_SEEDS = 4
OF_SERVICES = {"serve up", "a request held", "a request answered"}


def seen_in(seeds, *only):
    seen = set()
    for seed in seeds:
        outcome = run_seed(seed, only)
        if outcome.failure is not None:
            replay = f"python -m tests.simulation --seed {seed} --only {' '.join(only)}"
            raise AssertionError(f"Replay it: {replay}") from outcome.failure
        seen.update(name.partition(": ")[2] for name in outcome.stage.tally)
    return seen


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.long) for first in range(BATCH, SEEDS, BATCH))]
)
def test_no_seed_breaks_a_promise_and_every_fault_fires(first):
    assert (FAULTS | COMMANDS | SIGHTS) - seen_in(range(first, first + BATCH), "clusters") == set()


@pytest.mark.long
def test_no_seed_breaks_a_promise_about_jobs_or_pools():
    assert OF_JOBS - seen_in(range(JOB_SEEDS), "jobs", "pools") == set()


def test_no_seed_breaks_a_promise_about_services():
    assert OF_SERVICES - seen_in(range(SERVICE_SEEDS), "services") == set()


@pytest.mark.long
def test_a_seed_replays_exactly_whatever_ran_before_it():
    stories = [run_seed(seed).stage.story() for seed in range(8)]
    assert [run_seed(seed).stage.story() for seed in reversed(range(8))] == stories[::-1]
    assert len(set(stories)) == len(stories)


@pytest.mark.long
def test_a_seed_replays_exactly_in_another_process_with_other_hashes():
    busiest = max((run_seed(seed) for seed in range(8)), key=lambda outcome: len(outcome.stage.trace))
    for hash_seed in ("1", "2"):
        replay = subprocess.run(
            [sys.executable, "-m", "tests.simulation", "--seed", str(busiest.seed)],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        )
        assert replay.stdout == busiest.stage.story() + "\n"
