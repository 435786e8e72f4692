"""Keeps a server, its gateway and their agents busy on `local`, and samples them after each round.

Exits with 1 if memory, threads, descriptors or child processes grew, a call failed, a process was replaced,
or one of them logged a traceback.
"""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

import psutil

from benchmarks.soak.flatness import Sample, judge
from benchmarks.soak.workload import Workload
from tests.e2e.user import User


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="how long, from 5 up (default: 60)")
    parser.add_argument("--pace", type=float, default=20, help="seconds from round to round (default: 20)")
    options = parser.parse_args()
    if options.minutes < 5:
        parser.error("--minutes must be at least 5")
    with _user() as user:
        series = _soak(user, options.minutes * 60, options.pace)
    print("| Process | Measure | Second quarter | Last quarter | May grow by | Result |")
    print("|---|---|---|---|---|---|")
    verdicts = [(name, verdict) for name, samples in series.items() for verdict in judge(samples)]
    for name, each in verdicts:
        figures = " | ".join(f"{round(value, 1):g}" for value in (each.early, each.late, each.allowed))
        print(f"| {name} | {each.measure} | {figures} | {'flat' if each.is_flat else '**grew**'} |")
    print(f"\n{len(series['server'])} rounds in {options.minutes:g} minutes.")
    sys.exit(not all(verdict.is_flat for _, verdict in verdicts))


@contextlib.contextmanager
def _user():
    """The SDK in this process becomes theirs."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory(prefix="anysky-soak-") as folder:
        user = User(Path(folder))
        os.environ.clear()
        os.environ.update(user.environment)
        try:
            with contextlib.chdir(folder):
                yield user
        finally:
            user.leave()


def _soak(user, seconds, pace):
    workload = Workload(user)
    watched = {
        "server": psutil.Process(user.server_pid),
        "gateway": user.gateway_process(),
        "agent": workload.agent,
    }
    series, began = {name: [] for name in watched}, time.monotonic()
    number = 0
    while time.monotonic() - began < seconds:
        number, next_at = number + 1, time.monotonic() + pace
        workload.round(number)
        time.sleep(max(next_at - time.monotonic(), 0))
        for name, process in watched.items():
            series[name].append(Sample.of(process))
        latest = [f"{name} {_brief(samples[-1])}" for name, samples in series.items()]
        print(f"Round {number}: {'; '.join(latest)}", file=sys.stderr)
    return series


def _brief(sample):
    return "{:.1f} MB, {} threads, {} descriptors, {} children".format(*sample)


main()
