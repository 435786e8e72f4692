import os
from unittest import mock

import pytest

from tests.e2e.conftest import regular  # noqa: F401


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "ANYSKY_HOME": str(tmp_path / "state")}
    with mock.patch.dict(os.environ, own | {"ANYSKY_OFFLINE": "1"}, clear=True):
        yield
