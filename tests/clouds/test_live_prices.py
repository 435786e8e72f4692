"""Prices from providers' own APIs, and plans that no one provider holds up."""

import asyncio
import datetime
import re
import time

import botocore.session
import pytest
from botocore.validate import validate_parameters

from anysky.api.accelerators import AcceleratorQuery
from anysky.catalog.catalog import Catalog
from anysky.catalog.clouds import capabilities_of
from anysky.catalog.starter import starter_table
from anysky.control.planning import provider_timeouts
from anysky.control.planning.marketplace import Marketplace
from anysky.planner.markets import Machine, Place, PricedMarket
from anysky.planner.planning import plan_task
from anysky.providers.clouds.aws import live
from anysky.providers.clouds.aws.api import Region
from anysky.providers.clouds.lambda_cloud import Lambda
from anysky.providers.contract import Account
from anysky.providers.errors import CredentialsError
from anysky.providers.rest import cloud
from anysky.spec.config import Config
from anysky.spec.sdk import Resources, Task
from tests.clouds.digitalocean_rig import DigitalOceanRig
from tests.clouds.lambda_rig import REGIONS, LambdaRig


@pytest.fixture(autouse=True)
def patient_plans(monkeypatch):
    monkeypatch.setattr(cloud, "_PRICE_PATIENCE_SECONDS", 60)


def planned(market, **resources):
    return plan_task(Task(run="true").set_resources(Resources(**resources))._to_spec(), [market]).offers


def test_live_prices_outlast_a_restart_and_an_outage_and_then_the_catalog_serves(open_rig, monkeypatch):
    rig, listed = open_rig(LambdaRig), starter_table()["lambda"].prices.market("lambda")
    rig.cloud.stock["gpu_1x_a10"] = REGIONS[1:2]
    first = rig.offers(listed)
    offers = planned(first.market, accelerators="A10")
    assert [(o.region, o.hourly_cost, o.is_short, o.preference) for o in offers] == [
        ("us-west-1", 0.75, False, 0),
        ("us-east-1", 0.75, True, 1),
        ("us-south-1", 0.75, True, 1),
    ]
    assert planned(first.market, accelerators="A100-80GB:8")[0].caveat.startswith("it was out of stock")
    rig.restart()
    assert rig.offers(listed).read_at == first.read_at and rig.cloud.count("types") == 1
    rig.cloud.fail("types", "server_error", times=99)
    monkeypatch.setattr(time, "time", lambda: first.read_at + 3600)
    stale = rig.offers(listed)
    assert stale.read_at == first.read_at and "Cannot read the current prices" in stale.notes[0]
    monkeypatch.setattr(time, "time", lambda: first.read_at + 2 * 86400)
    assert rig.offers(listed).market.machines == listed.machines


@pytest.mark.parametrize("variable", ["ANYSKY_OFFLINE", "ANYSKY_CATALOG_DIR"])
def test_no_prices_are_asked_for_if_the_user_says_so(open_rig, variable):
    rig = open_rig(LambdaRig)
    rig.variables[variable] = "1"
    assert rig.offers(None).read_at is None and rig.cloud.count("types") == 0


def test_a_provider_that_hangs_or_crashes_holds_no_other_up(open_rig, monkeypatch):
    slow, quick = open_rig(LambdaRig), open_rig(DigitalOceanRig)
    catalog = Catalog(quick.folder)
    monkeypatch.setattr(catalog, "refresh_soon", lambda *_, **__: None)
    market = Marketplace(quick.providers, catalog, None)
    account = Account(slow.variables | quick.variables, Config({"allowed_clouds": ["do", "lambda"]}))
    monkeypatch.setattr(
        provider_timeouts.ProviderTimeouts,
        "seconds_for",
        lambda _, name, __: 0.01 if name == "lambda" else 60,
    )
    monkeypatch.setattr(Lambda, "identify", lambda _: asyncio.Event().wait())
    listing = quick.run(market.accelerators(account, AcceleratorQuery()))
    assert [each.price for each in listing.offers if each.cloud == "do"] == [3.39]
    assert "lambda is left out, since it did not answer" in listing.notes[0]
    assert any(
        re.fullmatch(r"Prices: do from the cloud's API, read \d+s ago\.", each) for each in listing.notes
    )

    async def crash(_):
        raise KeyError("hush")

    monkeypatch.setattr(Lambda, "identify", crash)
    broken, working = quick.run(market.check(account, ["lambda", "do"]))
    assert working.enabled and not broken.enabled and "failed with KeyError" in broken.reason
    quick.run(catalog.close())


class ModelledAws:
    """Requests and replies are held to botocore's models."""

    session = botocore.session.get_session()

    def region(self, name):
        region = Region(self, name)

        async def call(operation, service="ec2", **arguments):
            model = self.session.get_service_model(service).operation_model(operation)
            validate_parameters(arguments, model.input_shape)
            reply = self.reply(name, arguments)
            validate_parameters(reply, model.output_shape)
            return reply

        region.call = call
        return region

    def reply(self, region, arguments):
        if region == "barred":
            raise CredentialsError("not permitted")
        if "QuotaCode" in arguments:
            return {
                "Quota": {
                    "Value": 0.0 if (region, arguments["QuotaCode"]) == ("east", "L-DB2E81BA") else 64.0
                }
            }
        price = {"InstanceType": "g5.xlarge", "AvailabilityZone": f"{region}-a"}
        times = {"0.25": datetime.datetime(2026, 1, 2), "0.9": datetime.datetime(2026, 1, 1)}
        return {
            "SpotPriceHistory": [{**price, "SpotPrice": each, "Timestamp": at} for each, at in times.items()]
        }


def test_aws_spot_prices_are_todays_and_a_machine_over_its_quota_comes_last():
    machine = Machine(instance_type="g5.xlarge", cpus=4, memory_gb=16, accelerator="A10G", count=1)
    places = [Place(name, f"{name}-a") for name in ("east", "west", "barred")]
    prices = [(0, 1.0, 0.5), (1, 1.1, 0.5), (2, 1.2, 0.5)]
    market = PricedMarket("aws", capabilities_of("aws"), [machine.with_prices(prices)], places)
    market = live.with_facts(market, asyncio.run(live.read_facts(ModelledAws(), market)))
    on_demand, spot = (planned(market, accelerators="A10G", use_spot=each) for each in (False, True))
    assert [(o.region, o.is_short) for o in on_demand] == [("west", False), ("barred", False), ("east", True)]
    assert [(o.hourly_cost, o.is_short) for o in spot] == [(0.25, False), (0.25, False), (0.5, False)]
