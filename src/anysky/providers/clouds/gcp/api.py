"""Calls to Google's APIs on behalf of one project."""

import asyncio
import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from anysky.providers.batching import Batcher, Memo
from anysky.providers.clouds.gcp import failures, names
from anysky.providers.clouds.gcp.failures import Exists, Item, Missing
from anysky.providers.errors import BadRequest, NotReached, NotReady, ProviderError, UnknownOutcome
from anysky.providers.rest.api import Api
from anysky.providers.rest.paging import all_pages

_OPERATION_PAUSES = (0.5, 0.5, 1, 1, 1, 1, *[2] * 15)
_GROUPS_IN_A_FILTER = 12
_LISTING_GAP_SECONDS = 0.5
_ZONES_SECONDS = 3600


def _is_partial(listing: Item) -> bool:
    warning = listing.get("warning", {}).get("code")
    return warning in ("UNREACHABLE", "PARTIAL_SUCCESS") or bool(listing.get("unreachable"))


@dataclass(frozen=True)
class Service:
    """One API. Paths go on from its version."""

    api: Api
    mark: str | None = None  # a field of its every reply

    def url(self, path: str) -> str:
        return self.api.url + path

    async def call(self, method: str, path: str, body: Item | None = None, **query: Any) -> Item:
        sent: Any = {} if body is None else {"json": body}
        reply = await self.api.call(method, path, dict[str, Any], query=query, **sent)
        # An empty listing has no field for its items, so that cannot tell it from something else's reply.
        if self.mark not in (None, *reply) or reply.keys() == {"error"}:
            raise (NotReached if method == "GET" else UnknownOutcome)("Google Cloud sent an odd reply")
        return reply

    async def get(self, path: str) -> Item:
        return await self.call("GET", path)

    async def find(self, path: str) -> Item | None:
        with contextlib.suppress(Missing):
            return await self.get(path)
        return None

    async def pages(self, path: str, **query: Any) -> list[Item]:
        async def read(token: str) -> tuple[list[Item], str | None]:
            page = await self.call("GET", path, pageToken=token or None, **query)
            return [page], page.get("nextPageToken")

        return await all_pages(read, "")

    async def listed(self, path: str, key: str = "items", **query: Any) -> list[Item]:
        pages = await self.pages(path, **query)
        if any(map(_is_partial, pages)):
            raise NotReached("Google Cloud sent only a part of a listing")
        return [each for page in pages for each in page.get(key, [])]

    async def remove(self, path: str, **query: Any) -> bool:
        """True once it is not there. It looks first: whoever could not make it cannot delete it either."""
        return await self.find(path) is None or await self.delete(path, **query)

    async def delete(self, path: str, **query: Any) -> bool:
        """True if it was not there."""
        try:
            await self.call("DELETE", path, **query)
        except Missing:
            return True
        except NotReady:
            pass
        return False


@dataclass(frozen=True, kw_only=True)
class Project:
    id: str
    compute: Service
    tpu: Service
    tpu_preview: Service  # only it has flex-start
    manager: Service
    billing: Service
    credentials: str = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    # These outlive the driver.
    memo: Memo
    batchers: dict[str, Batcher[str, list[Item]]]

    @property
    def path(self) -> str:
        return f"projects/{self.id}"

    def zone(self, name: str) -> str:
        return f"{self.path}/zones/{name}"

    def location(self, name: str) -> str:
        return f"{self.path}/locations/{name}"

    def instances_in(self, zone: str) -> Batcher[str, list[Item]]:
        """By a group's name. An answer has other groups' instances too."""
        if zone not in self.batchers:
            gap, read = (
                _LISTING_GAP_SECONDS / self.compute.api.pace.haste,
                functools.partial(self._of_groups, zone),
            )
            self.batchers[zone] = Batcher(read, most=_GROUPS_IN_A_FILTER, gap=gap)
        return self.batchers[zone]

    async def _of_groups(self, zone: str, groups: list[str]) -> list[Item]:
        pattern = names.machines_filter(*groups)
        return await self.compute.listed(f"{self.zone(zone)}/instances", filter=f"name eq '{pattern}'")

    async def everywhere(self, owner: str, kind: str) -> tuple[list[Item], list[str]]:
        """And the places that GCP could not reach."""
        pages = await self.compute.pages(f"{owner}/aggregated/{kind}")
        scopes = [pair for page in pages for pair in page.get("items", {}).items()]
        unreached = {names.last(place) for page in pages for place in page.get("unreachables", [])}
        unreached |= {names.last(place) for place, scope in scopes if _is_partial(scope)}
        return [each for _, scope in scopes for each in scope.get(kind, [])], sorted(unreached)

    async def first_zone(self, region: str) -> str:
        path = f"{self.path}/regions/{region}"
        found = await self.memo.get(("zones", region), _ZONES_SECONDS, lambda: self.compute.find(path))
        if not (found and found.get("zones")):
            raise BadRequest(f"GCP has no region {region}", scope="region")
        return min(map(names.last, found["zones"]))

    async def ensure(self, folder: str, body: Item, doing: str, rents: bool = False) -> None:
        """Makes it once, however often it is asked. Of a thing that `rents`, silence is not a refusal."""
        with contextlib.suppress(Exists):
            token = names.request_id(folder, body["name"])
            operation = await self.compute.call("POST", folder, body, requestId=token)
            try:
                operation = await self._ended(operation, doing)
            except ProviderError as error:
                if rents:
                    raise UnknownOutcome(error.message) from error
                raise
            if failure := failures.of_order(operation):
                raise failure

    async def finish(self, operation: Item, doing: str) -> None:
        """Raises its error, or NotReady if it takes more than half a minute."""
        if failure := failures.of_operation(await self._ended(operation, doing)):
            raise failure

    async def _ended(self, operation: Item, doing: str) -> Item:
        pauses = iter(_OPERATION_PAUSES)
        while operation.get("status") != "DONE" and not operation.get("done"):
            if (pause := next(pauses, None)) is None:
                raise NotReady(doing)
            await asyncio.sleep(pause / self.compute.api.pace.haste)
            link = operation.get("selfLink")
            operation = await (
                self.compute.get(names.path_of(link)) if link else self.tpu.get(operation["name"])
            )
        return operation
