"""What all of Nebius's services share: resources, listings, operations and errors, as protobuf's JSON."""

import asyncio
import contextlib
import dataclasses
import datetime
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NoCapacity,
    NotReached,
    NotReady,
    ProviderError,
    QuotaExceeded,
)
from anysky.providers.rest.api import Api, NotFound, segment
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.wire import Reply

T = TypeVar("T")

_PERMISSION_DENIED, _RESOURCE_EXHAUSTED, _FAILED_PRECONDITION, _ABORTED = 7, 8, 9, 10
_OPERATION_PAUSES = (0.3, 0.7, 1, 2, 2, 4)


class WrongState(BadRequest):
    """A launch fails for it. Any other change has only to wait."""


class Gateway(Api):
    def decode(self, reply: Reply, shape: type[T], *, reads: bool) -> T:
        if reply.json is not None:
            reply = dataclasses.replace(reply, body=msgspec.json.encode(_without_nulls(reply.json)))
        return super().decode(reply, shape, reads=reads)


class Message(Struct, rename="camel", kw_only=True):
    """A field that has its default value is left out on the wire, or is null."""


class Metadata(Message):
    id: str = ""
    parent_id: str = ""
    name: str = ""
    created_at: datetime.datetime | None = None

    @property
    def created(self) -> float:
        return self.created_at.timestamp() if self.created_at else 0


class Resource(Message):
    metadata: Metadata
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class Status(Message):
    code: int = 0
    message: str = ""
    details: list[dict[str, Any]] = []


class Operation(Message):
    id: str
    resource_id: str = ""
    created_at: datetime.datetime = datetime.datetime.min.replace(tzinfo=datetime.UTC)
    status: Status | None = None  # once it is over

    @property
    def failure(self) -> ProviderError | None:
        if self.status is None or not self.status.code:
            return None
        if self.status.code == _PERMISSION_DENIED:
            return CredentialsError(self.status.message)
        kind = WrongState if self.status.code in (_FAILED_PRECONDITION, _ABORTED) else BadRequest
        return _shortage(self.status) or kind(self.status.message, scope="offer")


class _Page(Message, Generic[T]):
    items: list[T] = []
    operations: list[T] = []
    next_page_token: str = ""


async def listed(api: Api, path: str, shape: type[T], **query: str) -> list[T]:
    async def read(token: str) -> tuple[list[T], str]:
        asked = {**query, "pageSize": 200, "pageToken": token or None}
        reply = await api.send("GET", path, query=asked)
        page = api.decode(reply, _Page[shape], reads=True)  # type: ignore[valid-type]
        items = page.items + page.operations
        # An empty listing is `{}`, so only other fields tell an error from it.
        if not items and reply.json.keys() - {"items", "operations", "nextPageToken"}:
            raise NotReached("Nebius sent a listing that anysky cannot read")
        return items, page.next_page_token

    return await all_pages(read, "")


async def make(api: Api, path: str, metadata: dict[str, Any], spec: dict[str, Any]) -> str:
    """For what is ready within seconds. Returns its id."""
    with waiting_for_its_state():
        operation = await api.post(path, Operation, json={"metadata": metadata, "spec": spec})
        await _finish(api, path, operation)
    return operation.resource_id


async def remove(api: Api, path: str, id: str) -> None:
    with contextlib.suppress(NotFound), waiting_for_its_state():
        await _finish(api, path, await api.call("DELETE", f"{path}/{segment(id)}", Operation))


@contextlib.contextmanager
def waiting_for_its_state() -> Iterator[None]:
    try:
        yield
    except WrongState as error:
        raise NotReady(error.message) from None


def refusal(reply: Reply) -> ProviderError | None:
    code, details = reply.at("code"), reply.at("details")
    if reply.status < 400 or not isinstance(code, int):
        return None
    listing = _without_nulls(details) if isinstance(details, list) else []
    told = [each for each in listing if isinstance(each, dict)]
    status = Status(code=code, message=str(reply.at("message") or ""), details=told)
    if reply.status < 500 and (shortage := _shortage(status)):
        return shortage
    if code == _ABORTED or any("operationConflict" in each for each in told):
        return NotReady(status.message)
    return WrongState(status.message, scope="offer") if code == _FAILED_PRECONDITION else None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _shortage(status: Status) -> ProviderError | None:
    """One code stands for capacity, quota and rate limits, and the gateway may leave out the details."""
    kinds, said = {key for each in status.details for key in each}, status.message.lower()
    if "notEnoughResources" in kinds or "not enough resources" in said:
        return NoCapacity(status.message)
    is_about_quota = status.code in (_RESOURCE_EXHAUSTED, _FAILED_PRECONDITION) and "quota" in said
    if "quotaFailure" in kinds or (is_about_quota and "tooManyRequests" not in kinds):
        return QuotaExceeded(status.message, "Ask for more in Nebius's console, under Limits.")
    return None


async def _finish(api: Api, path: str, operation: Operation) -> None:
    for pause in _OPERATION_PAUSES:
        if operation.status is None:
            await asyncio.sleep(pause / api.pace.haste)
            operation = await api.find(f"{path}/operations/{segment(operation.id)}", Operation) or operation
    if operation.status is None:
        raise NotReady(f"Nebius is still at work on {operation.resource_id}")
    if failure := operation.failure:
        raise failure
