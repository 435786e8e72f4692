"""Compares facts with those that were promised, and records new ones."""

import os
from pathlib import Path

FOLDER = Path(__file__).with_name("promised")
RECORDING = "ANYSKY_RECORD_SNAPSHOTS"


def check(name, facts):
    """Recording only ever adds, so that no command makes a broken promise pass."""
    path, facts = FOLDER / f"{name}.txt", set(facts)
    promised = set(path.read_text().splitlines())
    if os.environ.get(RECORDING):
        promised |= facts
        path.write_text("".join(f"{fact}\n" for fact in sorted(promised)))
    broken, new = sorted(promised - facts), sorted(facts - promised)
    assert not broken, "Programs may rely on these, and they no longer hold:\n" + "\n".join(broken)
    assert not new, "These would be promises. If they are meant to be: `make snapshots`.\n" + "\n".join(new)
