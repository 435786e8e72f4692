"""The results, as a table and as data."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

PEER = "SkyPilot 0.14.1"
RESULTS = Path(__file__).parents[1] / "build" / "bench.json"


@dataclass
class Row:
    """Lower is better. The target is `times_better` than the other figure, or `within` a multiple of it."""

    name: str
    ours: float
    other: float | None
    other_name: str = PEER
    unit: str = "s"
    times_better: float | None = None
    within: float | None = None

    def cells(self):
        better, worse = ("faster", "slower") if self.unit == "s" else ("less", "more")
        target = f"at most {self.within:g}x" if self.within else ""
        if self.times_better:
            target = f"{self.times_better:g}x {better}"
        if self.other is None:
            return self.name, self._figure(self.ours), "not run" if target else "", "", target, ""
        if self.within:
            ratio, met = f"{self.ours / self.other:.2f}x", self.ours <= self.other * self.within
        else:
            low, high = sorted((self.ours, self.other))
            ratio = f"{high / low:.1f}x {better if self.ours == low else worse}"
            met = self.ours * (self.times_better or 0) <= self.other
        result = ("met" if met else "**missed**") if target else ""
        other = f"{self._figure(self.other)} ({self.other_name})"
        return self.name, self._figure(self.ours), other, ratio, target, result

    def _figure(self, value):
        return figure(value, self.unit)


def figure(value, unit):
    if unit == "s":
        return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.2f} s"
    return f"{value:,.1f} {unit}"


def load():
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {"subjects": {}}


def save(machine, subject, rows):
    """Beside the other subjects' last results, so that one can be measured again by itself."""
    subjects = load()["subjects"] | {subject: [asdict(row) | {"cells": row.cells()} for row in rows]}
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(json.dumps({"machine": machine, "subjects": subjects}, indent=1))


def table(cells):
    header = ("Measure", "anysky", "Compared with", "Ratio", "Target", "Result")
    lines = [header, ["---"] * len(header), *cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def hardware(load_before):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}),"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release().partition('-')[0]},"
        f" Python {platform.python_version()}. Load average before the run: {load_before:.1f}."
    )
