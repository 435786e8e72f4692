"""A provider that a remote user may have: nodes on this computer, as on `local`, at a dollar an hour.

It honours no token, and writes each call that creates machines to a ledger, so a second one would show.
"""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from anysky.planner.markets import Capabilities
from anysky.providers.errors import NotSetUp
from anysky.providers.own_machines.local import Local

FOLDER_FILE = ".rented"  # in the account's HOME: its credentials, which name the folder of its nodes


class Rented(Local):
    name = "rented"
    runs_on_server = False
    honours_token = False
    listing_lag = 3
    capabilities = Capabilities(stop=True, ports=True)

    def __init__(self, account, context):
        file = Path(account.variables.get("HOME", "/"), FOLDER_FILE)
        self._folder = Path(file.read_text()) if file.exists() else None
        super().__init__(account, dataclasses.replace(context, home=self._folder or Path("/nonexistent")))

    async def identify(self):
        if self._folder is None:
            raise NotSetUp(f"there is no ~/{FOLDER_FILE}")
        return str(self._folder)

    def shaped(self, offer, resources, count):
        return replace(offer, hourly_cost=1.0 * count)

    async def create(self, group):
        with open(self._folder / "ledger", "a") as ledger:
            ledger.write(f"{group.name}\n")
        return await super().create(group)
