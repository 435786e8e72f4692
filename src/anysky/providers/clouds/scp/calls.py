"""How calls to SCP are signed, paged and refused."""

import base64
import hashlib
import hmac
import time
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import msgspec

from anysky.providers.errors import (
    BadRequest,
    CredentialsError,
    NoCapacity,
    NotReached,
    ProviderError,
    QuotaExceeded,
)
from anysky.providers.rest.api import Api, Conflict, NotFound
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import Signer
from anysky.providers.rest.wire import Reply, Request
from anysky.spec.clouds.scp import CLOUD

_CLIENT_TYPE = "Openapi"
_PAGE = 100


class _HasId(Protocol):
    id: str


T = TypeVar("T", bound=_HasId)


@dataclass(frozen=True)
class Keys(Signer):
    access: str
    secret: str = field(repr=False)
    account: str = ""

    def signature(self, method: str, url: str, milliseconds: str) -> str:
        text = f"{method}{url}{milliseconds}{self.access}{self.account}{_CLIENT_TYPE}"
        return base64.b64encode(hmac.digest(self.secret.encode(), text.encode(), hashlib.sha256)).decode()

    async def sign(self, request: Request) -> None:
        now = str(time.time_ns() // 1_000_000)
        request.headers |= {
            "Scp-AccessKey": self.access,
            "Scp-ClientType": _CLIENT_TYPE,
            "Scp-Timestamp": now,
            "Scp-Signature": self.signature(request.method, request.url, now),
            "Accept-Language": "en-US",
            **({"Scp-AccountId": self.account} if self.account else {}),
        }
        request.secrets.append(self.access)


async def by_marker(api: Api, kind: str, shape: type[T], **query: str) -> list[T]:
    """A page may be cut short without saying so, so only an empty one is the last."""

    async def read(marker: str) -> tuple[list[T], str | None]:
        reply = await api.send(
            "GET", f"/v1/{kind}", query={**query, "limit": _PAGE, "marker": marker or None}
        )
        items = _items(reply, kind, shape)
        return items, items[-1].id if items else None

    return await all_pages(read, "")


async def by_number(api: Api, kind: str, shape: type[T], **query: str) -> list[T]:
    found: list[T] = []

    async def read(number: int) -> tuple[list[T], int | None]:
        reply = await api.send("GET", f"/v1/{kind}", query={**query, "size": _PAGE, "page": number})
        found.extend(items := _items(reply, kind, shape))
        return items, number + 1 if items and len(found) != reply.at("count") else None

    return await all_pages(read, 0)


def refusal(reply: Reply) -> ProviderError | None:
    """The contract names no error codes, so shortages are known by their wording, which is OpenStack's."""
    said: Any = reply.at("errors", 0, "detail") or _invalid_field(reply)
    if not said or reply.status not in (400, 401, 403, 404, 409):
        return None
    said = "; ".join(map(str, said)) if isinstance(said, list) else str(said)
    if "quota" in said.lower():
        return QuotaExceeded(said, scope="region")
    if "no valid host" in said.lower():
        return NoCapacity(said)
    if reply.status in (401, 403):
        return CredentialsError(f"SCP refused the credentials: {said}", CLOUD.set_up)
    return {404: NotFound, 409: Conflict}.get(reply.status, BadRequest)(said)


def _invalid_field(reply: Reply) -> str | None:
    place, said = reply.at(0, "loc"), reply.at(0, "msg")
    return f"{'.'.join(map(str, place))}: {said}" if said and isinstance(place, list) else said


def _items(reply: Reply, kind: str, shape: type[T]) -> list[T]:
    try:
        return msgspec.convert(reply.at(kind.replace("-", "_")), list[shape])  # type: ignore[valid-type]
    except msgspec.ValidationError:
        raise NotReached(f"SCP sent a list of {kind} that anysky cannot read") from None
