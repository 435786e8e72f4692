"""Whether a process stayed the same size."""

import statistics
from typing import NamedTuple

import psutil


class Sample(NamedTuple):
    megabytes: float  # resident and anonymous, which other processes have no part in
    threads: float
    descriptors: float
    children: float  # zombies too

    @classmethod
    def of(cls, process: psutil.Process):
        memory = process.memory_info()
        megabytes = (memory.rss - memory.shared) / 1e6
        return cls(megabytes, process.num_threads(), process.num_fds(), len(process.children()))


# Thread pools and connection pools take one or two more when calls happen to meet.
ALLOWED_GROWTH = Sample(megabytes=3, threads=2, descriptors=2, children=0)
FEWEST_SAMPLES = 8


class Verdict(NamedTuple):
    measure: str
    early: float
    late: float
    allowed: float

    @property
    def is_flat(self):
        return self.late - self.early <= self.allowed


def judge(samples):
    """The first quarter warms caches up. The median of the last is held against that of the second."""
    if len(samples) < FEWEST_SAMPLES:
        raise ValueError(f"{len(samples)} samples are too few to judge.")
    quarter = len(samples) // 4
    early, late = _medians(samples[quarter : 2 * quarter]), _medians(samples[-quarter:])
    return [Verdict(*each) for each in zip(Sample._fields, early, late, ALLOWED_GROWTH, strict=True)]


def _medians(samples):
    return [statistics.median(values) for values in zip(*samples, strict=True)]
