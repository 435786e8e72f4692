import re
from xml.etree import ElementTree

import pytest

from benchmarks import chart, dstack, publish, report
from benchmarks.report import Row

PAGE = "Before\n<!-- measured: a b -->\nold\n<!-- end -->\nBetween\n<!-- measured: chart -->\n<!-- end -->\n"


@pytest.fixture
def saved(tmp_path, monkeypatch):
    def save(**subjects):
        for name, rows in subjects.items():
            report.save("a machine", name, rows)
        return report.load()

    monkeypatch.setattr(report, "RESULTS", tmp_path / "bench.json")
    return save


def test_a_table_is_replaced_and_the_prose_stays(saved):
    page, kept = publish.rewritten(
        PAGE, saved(a=[Row("Quick", 0.1, 3, times_better=25)], b=[Row("Slow", 3, 1, within=2)])
    )
    assert re.search(r"Before\n.*Quick .* 30.0x faster .* met .*Slow .*missed.*\nBetween\n", page, re.DOTALL)
    assert "old" not in page and kept == ["chart"]


@pytest.mark.parametrize("b", [{}, {"b": [Row("Alone", 1, None, times_better=25)]}])
def test_a_table_stays_if_a_subject_or_the_peer_was_not_measured(saved, b):
    assert publish.rewritten(PAGE, saved(a=[Row("Here", 1, 2)], **b)) == (PAGE, ["a b", "chart"])


def test_a_loss_is_called_one():
    assert Row("Memory", 240, 80, unit="MB").cells()[3] == "3.0x more"


def test_the_chart_has_bars_in_proportion(saved):
    rows = [Row(name, 1, *other) for name in chart.PANELS for other in ((10,), (5, dstack.NAME))]
    drawing = ElementTree.fromstring(chart.svg(chart.panels_of(saved(a=rows)["subjects"]["a"])))
    bars = [float(each.get("width")) for each in drawing if each.tag.endswith("rect")][1:]
    assert [round(each / bars[0]) for each in bars] == [1, 5, 10] * len(chart.PANELS)
    assert "performance.svg" in publish.rewritten(PAGE, report.load())[0]


def test_the_page_has_a_place_for_every_subject():
    subjects = {path.stem for path in (publish.PAGE.parents[1] / "benchmarks" / "subjects").glob("[a-z]*.py")}
    placed = " ".join(publish.rewritten(publish.PAGE.read_text(), {"machine": "", "subjects": {}})[1]).split()
    assert set(placed) - {"chart"} == subjects - {"spot"}  # whose figures stand with deadlines and services
