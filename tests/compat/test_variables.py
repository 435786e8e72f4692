"""The variables that SkyPilot's client and server read."""

import os
from pathlib import Path

from anysky.client.calls import cluster_changes as wishes
from anysky.client.transport import endpoint, local_server
from anysky.errors import AnyskyError
from anysky.spec.config import load_client_config
from anysky.spec.task import TaskSpec
from tests.compat import page, source, surface

VALUES = {"SKYPILOT_API_SERVER_ENDPOINT": "http://named.invalid", "SKYPILOT_DISABLE_LOCAL_API_SERVER": "1"}


def behaviour():
    try:
        local_server.start_on_demand()
        refusal = None
    except AnyskyError as error:
        refusal = error.message
    return endpoint.remote(), load_client_config(), local_server.environment(), refusal


def test_those_without_effect_are_exactly_those_that_the_manual_lists(monkeypatch):
    monkeypatch.setattr(local_server, "is_running", iter([False, False, True] * 100).__next__)
    monkeypatch.setattr(local_server, "_start_once", lambda *_: None)
    Path("other.yaml").write_text("infra: local")
    endpoint.store(endpoint.Stored(endpoint.Remote("http://stored.invalid")))
    usual, found = behaviour(), {}
    for name in surface.READ.split():
        os.environ[name] = VALUES.get(name, "other.yaml")
        if any(f"{name} has no effect: " in note for note in wishes.Submission(TaskSpec(), "c").notes):
            found[name] = page.NOTED
        elif behaviour() == usual:
            found[name] = page.ALREADY_SO
            assert name.removeprefix("SKYPILOT_") not in source.text_outside()
        del os.environ[name]
    assert found == page.listed("Variables")
