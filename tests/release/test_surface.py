"""A program written against a release works with every later one."""

import pytest

from tests.release import snapshots, surface


@pytest.mark.parametrize("part", [surface.sdk, surface.command_line, surface.http, surface.files])
def test_the_surface_is_what_was_promised(part):
    snapshots.check(part.__name__, part())


def test_recording_adds_facts_and_forgives_no_break(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "FOLDER", tmp_path)
    monkeypatch.delenv(snapshots.RECORDING, raising=False)
    (tmp_path / "part.txt").write_text("old\n")
    with pytest.raises(AssertionError, match=r"would be promises.*\n *new"):
        snapshots.check("part", ["old", "new"])
    monkeypatch.setenv(snapshots.RECORDING, "1")
    snapshots.check("part", ["old", "new"])
    with pytest.raises(AssertionError, match=r"no longer hold:\n *old"):
        snapshots.check("part", ["new"])
    assert (tmp_path / "part.txt").read_text() == "new\nold\n"
