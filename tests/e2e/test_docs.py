"""The manual's commands and examples, run as written."""

import re
import sys
from pathlib import Path

import pytest

from tests.e2e.user import until

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"), ROOT / "examples/README.md"])


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/clusters.md",
        "docs/server.md",
        "docs/money.md",
        "docs/between-nodes.md",
        "docs/volumes.md",
        "docs/services.md",
        "docs/dashboard.md",
    ],
)
def test_shell_examples(sky, page):
    if page != "README.md":  # whose reader may have no clone
        (sky.folder / "examples").symlink_to(ROOT / "examples")
    assert blocks(page, "sh")
    sky.run("bash", "-ec", "".join(blocks(page, "sh")))
    until(lambda: not sky.node_folders())  # a managed job ends before its machines are gone


def test_python_examples(sky):
    first, second = (sky.run(sys.executable, "-c", code).stdout for code in blocks("docs/sdk.md", "python"))
    assert first == "hello world\n"
    assert sorted(second.split()) == ["first", "second"]


def test_task_examples_are_valid(sky):
    files = [sky.write("readme.yaml", *blocks("README.md", "yaml")), *ROOT.glob("examples/*/task.yaml")]
    checked = sky.json("validate", *files)
    assert [each["valid"] for each in checked] == [True] * len(files)
    warnings = [warning["message"] for each in checked for warning in each["warnings"]]
    assert [each for each in warnings if "BUCKET has no value yet" not in each] == []


def test_the_demo(sky):
    shown = sky.run("bash", ROOT / "examples/demo.sh").stdout
    assert len(re.findall(r"\d\.\d\d +H100:8", shown)) >= 10
    assert "(worker1, rank=1)" in shown
    assert "pi is about 3.1" in shown
    assert list(sky.home.iterdir()) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    listed = re.findall(r"\]\(([^)#]+)", (docs / "README.md").read_text())
    pages = [str(page.relative_to(docs)) for page in [*docs.glob("*.md"), *docs.glob("reference/*.md")]]
    assert [page for page in pages if page not in listed] == ["README.md"]
