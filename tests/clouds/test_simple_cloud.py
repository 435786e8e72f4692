"""What every simple cloud does, shown on Lambda."""

import pytest

from anysky.control.money.deadlines import need_of_server
from anysky.providers.errors import BadRequest, ProviderError, RateLimited
from anysky.spec.resources import Autostop
from tests.clouds.lambda_rig import LambdaRig, error


@pytest.fixture
def rig(open_rig):
    return open_rig(LambdaRig)


def test_a_machine_that_refuses_to_go_does_not_keep_the_others(rig):
    group = rig.launch(3)
    rig.cloud.fail("delete", error(400, "global/invalid-parameters", undeclared="any refusal"))
    with pytest.raises(BadRequest):
        rig.delete(group)
    assert len(rig.cloud.living) == 1


def test_half_a_group_does_not_bill_for_ever_while_the_rest_is_held_up(rig, monkeypatch):
    group = rig.group(2)
    monkeypatch.setattr(type(rig.driver), "boot_seconds", 0)
    rig.cloud.fail("create", "rate_limit", after=1)
    with pytest.raises(ProviderError, match="only 1 of its nodes") as failed:
        rig.create(group)
    assert not isinstance(failed.value, RateLimited)
    rig.remove(group)
    assert rig.leftovers() == []


def test_a_listing_is_read_with_the_settings_of_whoever_asks(rig, monkeypatch):
    group, seen = rig.group(), []

    async def list_instances(driver, region):
        seen.append((driver.account.config.get("lambda.remote_identity"), driver.account.variables["MARK"]))
        return []

    monkeypatch.setattr(type(rig.driver), "list_instances", list_instances)
    askers = [("NO_UPLOAD", "a"), ("NO_UPLOAD", "b"), ("LOCAL_CREDENTIALS", "c")]
    for setting, rig.variables["MARK"] in askers:
        rig.config = {"lambda": {"remote_identity": setting}}
        rig.nodes(group)
    assert seen == askers


def test_the_plan_says_where_a_limit_on_cost_needs_the_server(rig):
    def said(autostop=None, has_max_cost=False):
        return " ".join(need_of_server(rig.driver, rig.offer, autostop, has_max_cost))

    down = Autostop(60, down=True)
    assert said() == said(down, True) == ""
    assert "get no key to end their billing with, so only the server can enforce `max_cost`." in said(
        None, True
    )
    rig.config = {"budget": {"monthly": 10, "on_limit": "stop"}, "lambda": {"remote_identity": "NO_UPLOAD"}}
    assert said() == ""  # a budget leaves alone what it cannot stop
    assert "off the nodes, so only the server can enforce the monthly budget." in said(down)
