"""How hard the properties are tried, and the inputs that they share.

`make test` tries a few examples, always the same. `ANYSKY_FUZZ_EXAMPLES` asks for that many random ones.
"""

import os

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

_ASKED = int(os.environ.get("ANYSKY_FUZZ_EXAMPLES", 0))
_USUAL = 20

_ODD = (
    *("", " ", "\t", "\n", "\r", "\0", "\x1b", "\x85", "\xa0", "\u2028", "\ufeff", "é", "İ", "²", "٣", "😀"),
    *("0", "-1", "1.2.3", "1e99", "1e999", "nan", "inf", "9" * 30, "9" * 5000, "1_", "N/A", "..", "${A}"),
    *"\"'\\/:;,.=-+*?!&|#@$%()[]{}<>",
)


def fuzzed(*strategies, cost=1):
    """As `given`. An example that takes `cost` times the usual is tried that much less often."""
    effort = settings(
        max_examples=max(2, (_ASKED or _USUAL) // cost),
        derandomize=not _ASKED,
        database=None,
        phases=set(Phase) - {Phase.explain},
        report_multiple_bugs=False,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: effort(given(*strategies)(test))


def mangled(*samples, pieces=()):
    """A sample with up to four stretches replaced. Random text would seldom get past the first check."""
    odd = st.sampled_from(_ODD) | st.characters(codec="utf-8")
    if isinstance(samples[0], bytes):
        odd = odd.map(str.encode) | st.binary(max_size=4)
    news = st.sampled_from(pieces) | odd if pieces else odd
    places = st.integers(0, max(map(len, samples)))
    edits = st.lists(st.tuples(places, st.sampled_from([0, 0, 1, 2, 4, 9]), news), max_size=4)
    return st.builds(_edited, st.sampled_from(samples), edits)


def _edited(text, edits):
    for place, length, new in edits:
        place %= len(text) + 1
        text = text[:place] + new + text[place + length :]
    return text


CUTS = st.lists(st.integers(1, 40), max_size=12)


def cut(data, sizes):
    """As a network may deliver it."""
    for size in sizes:
        if len(data) > size:
            yield data[:size]
            data = data[size:]
    yield data


WAYS_TO_SAVE = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n"]),
)


def saved(text, way):
    encoding, line_end = way
    return text.replace("\n", line_end).encode(encoding)
