"""Folders of this computer as volumes, which the engine mounts in its containers."""

import dataclasses
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.providers.own_machines.host_folders import LocalFolders
from anysky.providers.own_machines.shared_hosts import SharedHosts
from anysky.providers.volumes import PlacedVolume, VolumeOrder


class EngineFolders(LocalFolders):
    def __init__(self, here: SharedHosts, engine_is_here: Callable[[], Awaitable[bool]]) -> None:
        super().__init__(here)
        self._engine_is_here = engine_is_here

    async def place(self, order: VolumeOrder, group: GroupSpec | None) -> PlacedVolume:
        if not await self._engine_is_here():
            hint = "Put that machine in an SSH pool, and name an image in the task."
            raise BadRequest("the engine is on another computer, and sees none of this one's folders", hint)
        placed = await super().place(order, group)
        return dataclasses.replace(placed, source=replace(placed.source, kind="provided"))
