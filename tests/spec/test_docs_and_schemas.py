import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from anysky.cli.commands.schema import schema
from anysky.spec.config import client_overrides
from anysky.spec.pools import load_node_pools
from anysky.spec.schemas import FORMATS, schema_text

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    found = re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


def fits(kind, text):
    validator = jsonschema.Draft7Validator(json.loads(schema_text(kind)))
    return all(map(validator.is_valid, yaml.safe_load_all(text)))


@pytest.mark.parametrize("kind", FORMATS)
def test_the_committed_schema_is_current(kind):
    printed = CliRunner().invoke(schema, [kind]).stdout
    jsonschema.Draft7Validator.check_schema(json.loads(printed))
    current = (DOCS / "schema" / f"{kind}.json").read_text() == printed
    assert current, "run `make docs`"


@pytest.mark.parametrize(
    "text",
    [
        "rnu: a",
        "num_nodes: 0",
        "run: [a]",
        "resources: {any_of: [{disk_tier: fast}]}",
        "resources: {infra: aws, cloud: aws}",
        "workdir: {ref: a}",
    ],
)
def test_the_schema_refuses_what_the_reader_refuses(read, text):
    assert read(text).errors
    assert not fits("task", text)


@pytest.mark.parametrize(
    "page",
    [
        "task-files",
        "clusters",
        "secrets",
        "services",
        "gateway",
        "volumes",
        "containers",
        "job-groups",
        "deadlines",
    ],
)
def test_task_examples(read, page):
    for text in examples(f"{page}.md", "yaml"):
        outcome = read(text)
        assert outcome.errors == []
        assert [warning for warning in outcome.warnings if "no value yet" not in warning] == []
        assert fits("volume" if outcome.file.volume else "task", text), text


def test_python_examples():
    for code in examples("task-files.md", "python"):
        exec(code, {})


def test_config_examples(write, tmp_path):
    [config], [pools] = examples("config.md", "yaml"), examples("providers/own-machines.md", "yaml")
    assert client_overrides({}, [write("c.yaml", config)])["provision"] == {"lost_node_timeout": 120}
    assert len(load_node_pools(tmp_path / write("p.yaml", pools))["lab"].hosts) == 4
    assert fits("config", config)
    assert fits("node-pools", pools)
