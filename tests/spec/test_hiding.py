import pytest

from anysky.errors import InvalidInputError
from anysky.server.dashboard.task_text import as_yaml
from anysky.spec.config_editing import masked, unmasked
from anysky.spec.hiding import without_secrets
from anysky.spec.sdk import Task

CONFIG = """# é
db: postgresql://u:one@h/d  # the database
auth:
  oidc: {issuer: "https://id.example", client_id: x, client_secret: 'two'}
telemetry:
  endpoint: https://user:three@t.example
  headers:
    Authorization: >-
      four
budget: {hourly: 5}
"""


def test_a_config_is_shown_without_its_secrets_and_saved_with_them():
    shown = masked(CONFIG)
    assert not any(secret in shown for secret in ("one", "two", "three", "four"))
    assert "<hidden-1>  # the database" in shown and "client_id: x" in shown
    assert unmasked(shown.replace("hourly: 5", "hourly: 6"), CONFIG) == CONFIG.replace(
        "hourly: 5", "hourly: 6"
    )


def test_a_broken_config_hides_them_too():
    assert (
        masked("db: one\nauth: [\n  client_secret: two\n")
        == "db: <hidden-1>\nauth: [\n  client_secret: <hidden-2>\n"
    )


@pytest.mark.parametrize("edited", ["# <hidden-2>", "infra: <hidden-2>", "db: <hidden-9>"])
def test_a_secret_cannot_be_moved_to_where_it_would_show(edited):
    with pytest.raises(InvalidInputError, match="hidden") as refusal:
        unmasked(edited, CONFIG)
    assert "two" not in str(refusal.value)


@pytest.mark.filterwarnings("ignore:Task. file_mounts")
def test_a_task_is_shown_without_its_secrets():
    probe = {"path": "/", "headers": {"X-Auth": "s3cret-header"}, "post_data": {"a": "s3cret-body"}}
    fields = {
        "envs": {"HF_TOKEN": "s3cret-env", "EPOCHS": "30"},
        "secrets": {"PLAIN": "s3cret-value"},
        "workdir": {"url": "https://me:s3cret-url@git.example/repo"},
        "file_mounts": {"/data": "s3://bucket/$PLAIN"},
        "service": {"readiness_probe": probe, "api_keys": ["s3cret-key"], "ports": 80},
        "run": "login s3cret-value\ntrain",
    }
    text = as_yaml([without_secrets(Task.from_yaml_config(fields)._to_spec())])
    assert "s3cret" not in text and "EPOCHS: '30'" in text and "run: |-\n  login <hidden>\n  train" in text
