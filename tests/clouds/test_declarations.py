import subprocess
import sys

import pytest

from anysky.api.caller_variables import caller_variables
from anysky.catalog.clouds import capabilities_of
from anysky.providers.registry import Providers
from anysky.spec.cloud import declared_clouds
from anysky.spec.infra import PROVIDER_NAMES
from tests.clouds.kit.rig import cloud_rigs
from tests.clouds.table import PAGE, current_page

DRIVEN = [cloud for cloud in declared_clouds().values() if cloud.driver]

PLAN = """
import asyncio, sys
from pathlib import Path
from anysky.catalog.catalog import Catalog
from anysky.control.planning.marketplace import Marketplace
from anysky.api.accelerators import AcceleratorQuery
from anysky.providers.contract import Account, Context
from anysky.providers.registry import Providers
from anysky.spec.config import Config
from tests.providers.rig import MemoryNotebook

home = Path(sys.argv[1])
market = Marketplace(Providers(Context(home, MemoryNotebook(), None)), Catalog(home), None)
account = Account({"HOME": str(home), "ANYSKY_OFFLINE": "1"}, Config({"allowed_clouds": sys.argv[2:]}))
asyncio.run(market.accelerators(account, AcceleratorQuery()))
print(*sys.modules)
"""


@pytest.mark.parametrize("cloud", DRIVEN, ids=lambda cloud: cloud.name)
def test_a_driver_agrees_with_its_declaration(cloud):
    driver = Providers(None).driver(cloud.name)
    assert (driver.name, driver.capabilities) == (cloud.name, capabilities_of(cloud.name))
    assert cloud.name in PROVIDER_NAMES and cloud.verified
    assert cloud.name == "aws" or (cloud.set_up and cloud.name in {rig.name for rig in cloud_rigs()})
    sent = {name.replace("*", "X"): "/x" for name in cloud.variables}
    assert caller_variables({**sent, "UNRELATED": "x"}).keys() == sent.keys()


def test_no_driver_is_imported_for_a_cloud_that_shows_no_credentials(tmp_path):
    clouds = [cloud for cloud in DRIVEN if cloud.name != "aws"]
    command = [sys.executable, "-c", PLAN, tmp_path, *(cloud.name for cloud in clouds)]
    loaded = subprocess.run(command, cwd=PAGE.parents[2], capture_output=True, text=True, check=True).stdout
    assert "anysky.catalog.starter" in loaded.split()
    assert {cloud.driver.partition(":")[0] for cloud in clouds} & set(loaded.split()) == set()


def test_the_table_in_the_docs_is_current():
    assert PAGE.read_text() == current_page(), "run: python -m tests.clouds.table"
