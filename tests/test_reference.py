"""docs/reference, which `make docs` writes from the code."""

import re

import click
import pytest

from anysky.cli.main import cli
from anysky.spec.config_effects import EFFECTIVE_KEYS
from docs import generate
from docs.generate.markdown import Undescribed


def test_the_committed_reference_is_current():
    stale = [path.name for path, text in generate.files().items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make docs`"


def test_every_config_key_that_has_an_effect_is_described():
    page = generate.formats.config_page().finish()
    missing = [key for key in EFFECTIVE_KEYS if not re.search(rf"^\| `{re.escape(key)}[`.]", page, re.M)]
    # Hooks are only for a task's `config`, and small clouds share one row.
    assert [key for key in missing if not key.endswith(".remote_identity")] == ["hooks"]


def test_a_flag_with_no_help_stops_the_generator(monkeypatch):
    monkeypatch.setattr(cli, "params", [*cli.params, click.Option(["--mute"])])
    with pytest.raises(Undescribed, match="anysky --mute"):
        generate.cli.page().finish()
