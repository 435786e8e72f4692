"""Folders as volumes on `local` and in SSH pools."""

import posixpath
from typing import Any

from anysky.nodes.transport import Transport
from anysky.planner.spelling import same_name, some_of
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.providers.folder_volumes import FolderHost, Folders
from anysky.providers.own_machines.shared_hosts import SharedHosts
from anysky.providers.volumes import VolumeOrder


class _HostFolders(Folders):
    def __init__(self, hosts: SharedHosts) -> None:
        self._hosts = hosts

    async def transport_to(self, key: dict[str, Any]) -> Transport:
        return (await self._hosts.site_of(key)).transport

    async def _usual_parent(self, key: dict[str, Any]) -> str:
        """Beside the nodes' folder, so that nothing that removes nodes comes near it."""
        return posixpath.join("~", posixpath.dirname((await self._hosts.site_of(key)).folder), "volumes")


class LocalFolders(_HostFolders):
    async def host_for(self, order: VolumeOrder, group: GroupSpec | None) -> FolderHost:
        if order.region or order.zone:
            raise BadRequest("it has no regions or zones")
        return FolderHost({}, await self._usual_parent({}))


class PoolFolders(_HostFolders):
    sharing = "one host"
    host_keys = ("host",)

    async def host_for(self, order: VolumeOrder, group: GroupSpec | None) -> FolderHost:
        wanted = order.spec.config.get("host")
        if group is not None and wanted is None:
            wanted = (await self._hosts.place(group))["nodes"][0]["host"]
        await self._hosts.check()
        pools = [each for each in await self._hosts.regions() if same_name(order.region, each)]
        known = [
            (pool, name, key) for pool in pools for name, key in (await self._hosts.hosts_in(pool)).items()
        ]
        if not known:
            raise BadRequest(f"no pool named {order.region} is up")
        fitting = [each for each in known if same_name(wanted, each[1])]
        if len(fitting) != 1:
            problem = "a folder is on one host" if fitting else f"there is no host {wanted}"
            hosts = some_of(f"{name} in {pool}" for pool, name, _ in known)
            raise BadRequest(problem, f"Name its pool with `infra` and its host with `config.host`: {hosts}.")
        ((pool, name, key),) = fitting
        return FolderHost(key, await self._usual_parent(key), pool, name)
