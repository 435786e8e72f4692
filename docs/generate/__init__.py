"""Writes docs/reference and docs/schema from the code. Run it with `make docs`."""

from pathlib import Path

from anysky.spec.schemas import FORMATS, schema_text
from docs.generate import cli, formats, sdk

DOCS = Path(__file__).parents[1]


def files() -> dict[Path, str]:
    """Raises `markdown.Undescribed` if a command, flag, key or function has no description."""
    pages = {
        "cli": cli.page(),
        "task-files": formats.task_page(),
        "config": formats.config_page(),
        "sdk": sdk.page(),
    }
    return {
        **{DOCS / "reference" / f"{name}.md": page.finish() for name, page in pages.items()},
        **{DOCS / "schema" / f"{kind}.json": schema_text(kind) for kind in FORMATS},
    }
