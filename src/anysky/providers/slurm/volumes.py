"""Folders as volumes, on the file system that a Slurm cluster's nodes share with its login node."""

from collections.abc import Awaitable, Callable
from typing import Any

from anysky.nodes.transport import Transport
from anysky.planner.spelling import same_name, some_of
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest, CredentialsError
from anysky.providers.folder_volumes import FolderHost, Folders
from anysky.providers.slurm.logins import CONFIG_FILE, Login, Logins
from anysky.providers.slurm.placement import workdir
from anysky.providers.slurm.settings import settings_for
from anysky.providers.volumes import VolumeOrder
from anysky.spec.config import Config


class SharedFolders(Folders):
    takes_host_paths = True

    def __init__(
        self, logins: Logins, allowed: Callable[[], Awaitable[dict[str, Login]]], config: Config
    ) -> None:
        self._logins = logins
        self._allowed = allowed
        self._config = config

    async def host_for(self, order: VolumeOrder, group: GroupSpec | None) -> FolderHost:
        if order.zone and group is None:
            raise BadRequest("a folder is in no partition", "Name only the cluster: slurm/CLUSTER.")
        allowed = await self._allowed()
        fitting = [name for name in allowed if same_name(order.region, name)]
        if len(fitting) != 1:
            problem = "a folder is on one cluster" if fitting else f"there is no Slurm cluster {order.region}"
            raise BadRequest(problem, f"Name it as slurm/CLUSTER: there is {some_of(list(allowed))}.")
        login = allowed[fitting[0]]
        facts, settings = await login.facts(), settings_for(self._config, fitting[0], order.zone)
        parent = f"{workdir(settings, facts).rstrip('/')}/.anysky/volumes"
        return FolderHost({"alias": login.alias, "who": facts.who}, parent, fitting[0])

    async def transport_to(self, key: dict[str, Any]) -> Transport:
        """Only ever as the user who has the folder: on another cluster, it would look deleted."""
        login = self._logins.named(key["alias"])
        if (who := (await login.facts()).who) != key["who"]:
            problem = f"the folder is that of {key['who']}, but its login now leads to {who}"
            raise CredentialsError(problem, f"Undo that change to {CONFIG_FILE}.", scope="region")
        return login.transport
