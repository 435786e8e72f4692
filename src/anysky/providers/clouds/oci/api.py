"""What all of Oracle's services have in common: pages, errors, and things that are found by their names."""

from typing import Any, TypeVar

from msgspec import Struct

from anysky.providers.errors import CredentialsError, NoCapacity, NotReady, ProviderError, QuotaExceeded
from anysky.providers.rest.api import Api, NotFound, message_of
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.wire import Reply

T = TypeVar("T")

POLICY_HINT = "docs/providers/oci.md has the policy that anysky needs."


class Camel(Struct, rename="camel"):
    """As Oracle spells its fields."""


async def every(api: Api, path: str, shape: type[T], /, **query: str | None) -> list[T]:
    list_of: Any = list

    async def read(page: str) -> tuple[list[T], str | None]:
        reply = await api.send("GET", path, query={**query, "page": page or None})
        return api.decode(reply, list_of[shape], reads=True), reply.headers.get("opc-next-page")

    try:
        return await all_pages(read, "")
    except NotFound:
        # Oracle answers so for what the user may not see.
        what = path.rpartition("/")[2]
        raise CredentialsError(
            f"the user may not list {what}, or there is no such compartment", POLICY_HINT
        ) from None


def refusal(reply: Reply) -> ProviderError | None:
    if reply.status < 400:
        return None
    code, said = str(reply.at("code")), message_of(reply)
    if "out of host capacity" in said.lower():  # which comes as a 500
        return NoCapacity(said)
    if code in ("LimitExceeded", "QuotaExceeded"):
        return QuotaExceeded(
            said, "Ask for more under Limits, Quotas and Usage in the console.", scope="zone"
        )
    if code in ("IncorrectState", "LockConflict", "Conflict") or reply.status == 412:
        return NotReady(said)
    return None
