import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("ANYSKY_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data").resolve()


def missing(reason):
    """Skip for want of a test bed, data, a program or time, unless the run forbids that."""
    if os.environ.get("ANYSKY_TEST_NO_SKIPS"):
        pytest.fail(f"skips are forbidden in this run: {reason}", pytrace=False)
    pytest.skip(reason)
