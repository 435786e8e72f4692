"""Which replica gets a request."""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

from anysky.gateway.contract import Target

# With affinity, no replica holds more than this times its share of the requests in flight.
LOAD_BOUND = 1.25
PREFIX_SEARCH_BYTES = 8192
PREFIX_BYTES = 512
# A prompt's text, or a conversation up to the end of the user's first message, which later turns repeat.
PREFIX_PATTERN = r'"(?:messages|prompt|inputs?|text)"\s*:\s*("(?:[^"\\]|\\.)*+|.*?"user"[^}]*|.*)'
_PREFIX = re.compile(PREFIX_PATTERN.encode(), re.DOTALL)


class Candidate(Protocol):
    target: Target
    in_flight: int


C = TypeVar("C", bound=Candidate)


def prefix_of(body: bytes) -> bytes | None:
    found = _PREFIX.search(body, 0, PREFIX_SEARCH_BYTES)
    return found[1][:PREFIX_BYTES] if found else None


class Policy:
    def __init__(self, name: str) -> None:
        self.name = name
        self._turn = 0

    def choose(self, candidates: Sequence[C], key: bytes | None) -> C:
        if len(candidates) == 1:
            return candidates[0]
        if key is not None:
            return _by_affinity(candidates, key)
        self._turn += 1
        if self.name == "round_robin":
            return candidates[self._turn % len(candidates)]
        if self.name == "instance_aware_least_load":
            loads = [(each.in_flight + 1) / each.target.capacity for each in candidates]
        else:
            loads = [each.in_flight for each in candidates]
        least = min(loads)
        tied = [each for each, load in zip(candidates, loads, strict=True) if load == least]
        return tied[self._turn % len(tied)]


def _by_affinity(candidates: Sequence[C], key: bytes) -> C:
    """Rendezvous hashing: a replica that comes or goes moves only its own share of the keys."""
    bound = math.ceil(LOAD_BOUND * (sum(each.in_flight for each in candidates) + 1) / len(candidates))
    digest = hashlib.blake2s(key).digest()
    return max(
        (each for each in candidates if each.in_flight < bound),
        key=lambda each: hashlib.blake2s(b"%b%d" % (digest, each.target.replica_id)).digest(),
    )
