"""This computer, as this user. It is no sandbox, so it is used only when named."""

import os
import sys
from typing import Any

from anysky.agent.containers.engine import ENGINE_VARIABLES
from anysky.nodes.transport import ChildTransport, Site
from anysky.planner.markets import Capabilities, HostMarket, Market
from anysky.providers.contract import Offers
from anysky.providers.errors import NotReached, NotSetUp
from anysky.providers.own_machines.host_folders import LocalFolders
from anysky.providers.own_machines.shared_hosts import SharedHosts
from anysky.providers.volumes import Volumes

_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR")


class Local(SharedHosts):
    name = "local"
    runs_on_server = True
    capabilities = Capabilities(stop=True, ports=True, docker_images=True, only_when_named=True)
    holds_many_nodes = True

    async def identify(self) -> str:
        if os.name != "posix":
            raise NotSetUp("tasks need Linux or macOS; on Windows, run anysky inside WSL")
        return "this computer"

    async def offers(self, listed: Market | None) -> Offers:
        surveys, silent = await self.survey(await self.hosts_in(None), seconds=None)
        if silent:
            raise NotReached(silent["localhost"])
        trouble = surveys[0].hardware.trouble
        market = HostMarket(self.name, self.capabilities, [surveys[0].as_host(None, self.holds_many_nodes)])
        return Offers(market, [f"No GPUs are offered on local: {trouble}"] if trouble else [])

    def volumes(self) -> Volumes:
        return LocalFolders(self)

    async def regions(self) -> list[str | None]:
        return [None] if (self.context.home / "host").exists() else []

    async def hosts_in(self, region: str | None) -> dict[str, dict[str, Any]]:
        return {"localhost": {}}

    async def site_of(self, key: dict[str, Any]) -> Site:
        given = self.account.variables
        engine = {name: given[name] for name in ENGINE_VARIABLES if name in given}
        environment = {**self.task_environment(), **engine, "HOME": given.get("HOME", "/")}
        folder = str(self.context.home / "host")
        return Site(
            transport=ChildTransport(environment), folder=folder, python=sys.executable, is_shared=True
        )

    def task_environment(self) -> dict[str, str]:
        given = self.account.variables
        return {"PATH": os.defpath} | {name: given[name] for name in _INHERITED if name in given}

    def gives_identity(self, cluster_name: str) -> bool:
        """Its nodes are the user."""
        return True

    def listen_address(self) -> str:
        return "127.0.0.1"
