import gc
from collections import Counter

import pytest

from tests.requirements import DATA, missing


def pytest_addoption(parser):
    parser.addoption("--skip-long", action="store_true", help="skip the tests that are marked long")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every test and all that they import
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.config.getoption("--skip-long") and item.get_closest_marker("long"):
        missing("takes long: run `make test LONG=1`")


def pytest_terminal_summary(terminalreporter):
    """A line for each reason. `-rs` gives one for each place, which is hundreds without the test beds."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    if reasons:
        terminalreporter.section("why tests were skipped")
    for reason, count in sorted(reasons.items()):
        terminalreporter.line(f"{count:4}  {reason}")


@pytest.fixture(scope="session")
def shared_data():
    """Real task files and catalogs, which are not ours to ship."""
    if not (DATA / "catalog").is_dir():
        missing("needs the real task files and catalogs: set ANYSKY_TEST_DATA to their folder")
    return DATA
