"""Resource Manager, in which everything has a path and is read, made and deleted in the same way."""

import asyncio
import functools
import re
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from anysky.providers.clouds.azure import failures
from anysky.providers.errors import NotReady, ProviderError, RateLimited, UnknownOutcome
from anysky.providers.rest.api import Api
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.wire import Reply

T = TypeVar("T")
Item = dict[str, Any]

URL = "https://management.azure.com"
# The first that a path matches counts. Each is the one that the official SDK sends.
_VERSIONS = {
    r"/providers/Microsoft\.Authorization/": "2022-04-01",
    r"/providers/Microsoft\.ManagedIdentity/": "2024-11-30",
    r"/providers/Microsoft\.Network/": "2026-05-01",
    r"/providers/Microsoft\.Compute/skus$": "2021-07-01",
    r"/providers/Microsoft\.Compute/disks/": "2026-03-02",
    r"/providers/Microsoft\.Compute/": "2026-04-01",
    r"^/subscriptions/[^/]+(/locations)?$": "2022-12-01",
    r"": "2025-04-01",
}
_PAUSES = (0.5, 1, 1.5, 2, 3, 4, 4, 4)


class Remember(Protocol):
    def __call__(self, key: Any, seconds: float, read: Any) -> Awaitable[Any]: ...


class Camel(Struct, rename="camel"):
    """As Azure spells its fields."""


class Resource(Camel):
    id: str
    name: str = ""
    location: str = ""
    tags: dict[str, str] | None = None
    properties: Item = {}


class _Page(Camel, Generic[T]):
    value: list[T]
    next_link: str | None = None


def version_for(path: str) -> str:
    return next(version for pattern, version in _VERSIONS.items() if re.search(pattern, path, re.I))


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """None is left under way when this raises. One that may have worked outweighs one that was refused."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    errors = [each for each in results if isinstance(each, BaseException)]
    if errors:
        raise min(
            errors, key=lambda each: (not isinstance(each, UnknownOutcome), isinstance(each, RateLimited))
        )
    return [each for each in results if not isinstance(each, BaseException)]


@dataclass(frozen=True)
class Arm:
    api: Api
    subscription: str  # its path
    remember: Remember

    async def find(self, path: str, shape: type[T], **query: str) -> T | None:
        return await self.api.find(path, shape, query=_query(path, query))

    async def get(self, path: str, shape: type[T], **query: str) -> T:
        return await self.api.get(path, shape, query=_query(path, query))

    async def every(self, path: str, shape: type[T], **query: str) -> list[T]:
        page_of: Any = _Page

        async def read(link: str) -> tuple[list[T], str | None]:
            asked = _query(path, query) if link == path else {}
            page = await self.api.get(link, page_of[shape], query=asked, seconds=60)
            return page.value, page.next_link

        return await all_pages(read, path)

    async def kept(self, seconds: float, path: str, shape: type[T], **query: str) -> list[T]:
        """`every`, for what changes rarely."""
        read = functools.partial(self.every, path, shape, **query)
        found: list[T] = await self.remember((path, *query.values()), seconds, read)
        return found

    async def send(self, method: str, path: str, body: Item | None = None, *secrets: str) -> Reply:
        if body is None:
            return await self.api.send(method, path, query=_query(path, {}))
        return await self.api.send(method, path, query=_query(path, {}), json=body, secrets=secrets)

    async def ensure(self, path: str, body: Item) -> None:
        """Makes it unless it is there, since a second PUT would undo what was added to it since."""
        found = await self.find(path, Resource)
        if found is None or found.properties.get("provisioningState") == "Failed":
            await self.put(path, body)
        else:
            await self._settle(path, found)

    async def put(self, path: str, body: Item) -> None:
        """For what takes seconds to make."""
        await self._settle(path, self.api.decode(await self.send("PUT", path, body), Resource, reads=False))

    async def remove(self, path: str) -> bool:
        """True once it is gone."""
        found = await self.find(path, Resource)
        if found is not None and found.properties.get("provisioningState") != "Deleting":
            try:
                await self.api.delete(path, query=_query(path, {}))
            except NotReady:
                return False
            found = await self.find(path, Resource)
        return found is None

    async def await_operation(self, started: Reply, seconds: float) -> None:
        """One kind of link tells its status in the body. The other answers 202 until it is over."""
        monitor = started.headers.get("Azure-AsyncOperation")
        link = monitor or (started.status == 202 and started.headers.get("Location"))
        if not link:
            return
        for _ in range(int(seconds / 3)):
            reply = await self.api.send("GET", link)
            status = str(reply.at("status")).lower()
            if status == "succeeded" if monitor else reply.status != 202:
                return
            if status in ("failed", "canceled"):
                said = str(reply.at("error", "message") or f"the operation has {status}")[:400].rstrip(".")
                raise failures.by_code(str(reply.at("error", "code")), said) or ProviderError(said)
            await asyncio.sleep(3 / self.api.pace.haste)
        raise UnknownOutcome(f"Azure has not finished after {seconds:g} s")

    async def _settle(self, path: str, found: Resource) -> None:
        name = path.rpartition("/")[2]
        for pause in _PAUSES:
            state = found.properties.get("provisioningState", "Succeeded")
            if state == "Succeeded":
                return
            if state in ("Failed", "Canceled"):
                raise ProviderError(f"Azure could not make {name}")
            await asyncio.sleep(pause / self.api.pace.haste)
            found = await self.find(path, Resource) or found
        raise NotReady(f"Azure is still making {name}")


def _query(path: str, options: dict[str, str]) -> dict[str, str]:
    return {"api-version": version_for(path), **{f"${name}": value for name, value in options.items()}}
