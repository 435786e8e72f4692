"""What the ways of renting share. A lot is all that GCP holds for one group."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable

from anysky.providers.clouds.gcp import names
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.network import Firewall
from anysky.providers.clouds.gcp.placement import placed
from anysky.providers.contract import GroupSpec, Node
from anysky.providers.errors import BadRequest

MetadataEdit = Callable[[dict[str, str]], dict[str, str]]


class Lot(ABC):
    def __init__(self, project: Project, group: GroupSpec) -> None:
        self.project = project
        self.group = group
        self.placed = placed(group)
        self.record = self.placed.record
        self.stem = names.stem(group.name)
        self.firewall = Firewall(
            project, group.name, self.record.network if self.record.has_firewall else None
        )

    @abstractmethod
    async def create(self) -> list[Node]:
        """Returns once GCP has taken the order. What comes of it shows in `nodes`."""

    @abstractmethod
    async def nodes(self) -> list[Node]: ...

    @abstractmethod
    async def delete(self) -> bool: ...

    @abstractmethod
    async def switch(self, on: bool, head_only: bool = False) -> None: ...

    @abstractmethod
    async def edit_metadata(self, edit: MetadataEdit) -> None:
        """`edit` gives the items to change. It has taken effect on every machine when this returns."""

    async def probe(self) -> None:
        """Credentials that cannot read a thing could order it, and never see it gone."""
        await asyncio.gather(self.firewall.probe(), self.nodes())

    async def create_replacement(self, rank: int, token: str) -> Node:
        raise BadRequest(f"the nodes of a {self.record.way} cluster come and go together")

    async def delete_node(self, node_id: str) -> None:
        raise BadRequest(f"the nodes of a {self.record.way} cluster come and go together")


async def all_done(*removals: Awaitable[bool]) -> bool:
    """One that is refused must not keep the others from being sent."""
    outcomes = await asyncio.gather(*removals, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return all(outcomes)
