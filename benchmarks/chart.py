"""The main results as bars, in SVG."""

from xml.sax.saxutils import escape

from benchmarks import dstack
from benchmarks.report import PEER, figure

HEADING = f"anysky beside {PEER} and {dstack.NAME}"
# Each panel's title, by the name of its rows.
PANELS = {
    "`--help`": "--help",
    "`status`": "status (dstack: ps)",
    "Server start": "Server start",
    "Idle server memory": "Memory of an idle server",
    "Dry run on the full catalog": "A dry run",
    "`exec CLUSTER echo hi`": "exec CLUSTER echo hi, over SSH",
    "Host reachable to first output, with `ssh up`": "Host reachable to first output",
    "Agent memory": "Memory on an idle node",
}
_MARGIN, _PANEL, _LABEL, _LONGEST_BAR, _LINE = 24, 400, 72, 230, 22
_STYLE = """
svg { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff } .note { fill: #59636e } .ours { fill: #0969da } .other { fill: #afb8c1 }
.title, text.ours { font-weight: 600 } .heading { font-size: 16px }
@media (prefers-color-scheme: dark) {
  svg { fill: #e6edf3 }
  .page { fill: #0d1117 } .note { fill: #9198a1 } .ours { fill: #4493f8 } .other { fill: #565f69 }
}
"""


def panels_of(rows):
    """Each panel's title, unit and figures by tool. None unless SkyPilot is in all of them."""
    panels = []
    for name, title in PANELS.items():
        found = {row["other_name"]: row for row in rows if row["name"] == name and row["other"]}
        if PEER not in found:
            return None
        others = {tool.split()[0]: found[tool]["other"] for tool in (dstack.NAME, PEER) if tool in found}
        panels.append((title, found[PEER]["unit"], {"anysky": found[PEER]["ours"], **others}))
    return panels


def svg(panels):
    parts = [
        _text(_MARGIN, 32, HEADING, "title heading"),
        _text(_MARGIN, 52, "Shorter is better. Each panel has a scale of its own, from zero.", "note"),
    ]
    top = 88
    for first in range(0, len(panels), 2):
        pair = panels[first : first + 2]
        for column, panel in enumerate(pair):
            parts += _panel(_MARGIN + column * _PANEL, top, *panel)
        top += _LINE * (2 + max(len(figures) for *_, figures in pair))
    width, height = _MARGIN + 2 * _PANEL, top - _LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}">',
            f"<title>{HEADING}</title>\n<style>{_STYLE}</style>",
            f'<rect class="page" width="{width}" height="{height}" rx="6"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _panel(left, top, title, unit, figures):
    yield _text(left, top, title, "title")
    for line, (tool, value) in enumerate(figures.items(), 1):
        y, length = top + line * _LINE, _LONGEST_BAR * value / max(figures.values())
        bar, words = ("ours", "ours") if tool == "anysky" else ("other", "note")
        yield _text(left, y, tool, words)
        yield f'<rect class="{bar}" x="{left + _LABEL}" y="{y - 12}" width="{length:.1f}" height="15"/>'
        yield _text(round(left + _LABEL + length + 6), y, figure(value, unit), words)


def _text(x, y, text, kind):
    return f'<text x="{x}" y="{y}" class="{kind}">{escape(text)}</text>'
