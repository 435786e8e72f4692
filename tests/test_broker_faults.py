"""The manual's list of other brokers' faults names a test for each, and only tests that exist."""

import ast
import functools
import re
from pathlib import Path

TESTS = Path(__file__).parent
PAGE = (TESTS.parent / "docs" / "broker-faults.md").read_text()


@functools.cache
def functions_in(file):
    module = ast.parse((TESTS / file).read_text())
    return {each.name for each in module.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)}


def test_every_fault_names_tests_that_exist():
    faults = re.findall(r"^- (.+)\n((?:  - .+\n)*)", PAGE, re.MULTILINE)
    assert f"these {len(faults)} faults" in PAGE
    for fault, lines in faults:
        named = re.findall(r"`(\S+)::(test_\w+)`", lines)
        assert len(named) == lines.count("\n") > 0, fault
        assert [(file, name) for file, name in named if name not in functions_in(file)] == []
