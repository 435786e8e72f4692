"""The tables of docs/skypilot.md, as data."""

import re
from pathlib import Path

REFUSED, NOTED, ALREADY_SO = "Refused", "A note", "Already so"
_TEXT = (Path(__file__).parents[2] / "docs/skypilot.md").read_text()


def rows(heading):
    """For each row below the heading: the names in its first cell, and its other cells."""
    section = re.search(f"^#+ {heading}\n(.*?)^#", _TEXT, re.MULTILINE | re.DOTALL)[1]
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    table = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    assert table
    assert all(map(all, table)), "a row lacks its reason"
    return [(re.findall("`(.*?)`", first), *others) for first, *others in table]


def listed(heading, spread=lambda names: names):
    """What happens, by name."""
    pairs = [(name, outcome) for names, outcome, *_ in rows(heading) for name in spread(names)]
    assert len(dict(pairs)) == len(pairs), "a name is in two rows"
    return dict(pairs)
