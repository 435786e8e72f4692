"""Writes the saved results into docs/performance.md and its chart: `python -m benchmarks.publish`.

A whole `make bench` does so by itself. A part of the page between `<!-- measured: NAME... -->` and
`<!-- end -->` holds the table of those subjects, or the `machine`, or the `chart`.
"""

import re
import sys
from pathlib import Path

from benchmarks import chart, report

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
_PART = re.compile(r"(<!-- measured: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rewritten(page, saved):
    """The page, and the parts that stay as they were since a subject or a peer was not measured."""
    kept = []

    def rewrite(part):
        if (text := _text_of(part[2].split(), saved)) is None:
            kept.append(part[2])
            return part[0]
        return f"{part[1]}\n{text}\n\n{part[3]}"

    return _PART.sub(rewrite, page), kept


def _text_of(names, saved):
    if names == ["machine"]:
        return saved["machine"]
    if names == ["chart"]:
        return f"![{chart.HEADING}]({CHART.name})" if chart.panels_of(_rows(saved)) else None
    if not set(names) <= saved["subjects"].keys():
        return None
    rows = _rows(saved, names)
    lacks_peer = any(row["times_better"] and row["other"] is None for row in rows)
    return None if lacks_peer else report.table(row["cells"] for row in rows)


def _rows(saved, names=None):
    return [row for name in names or saved["subjects"] for row in saved["subjects"][name]]


def publish():
    saved = report.load()
    if panels := chart.panels_of(_rows(saved)):
        CHART.write_text(chart.svg(panels))
    page, kept = rewritten(PAGE.read_text(), saved)
    PAGE.write_text(page)
    print(f"Wrote {PAGE}." + f" Left as they were: {'; '.join(kept)}." * bool(kept), file=sys.stderr)


if __name__ == "__main__":
    if not report.RESULTS.exists():
        sys.exit(f"There is no {report.RESULTS}: run `make bench`.")
    publish()
