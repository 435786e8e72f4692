"""What RunPod's pods, volumes and prices all need of its API."""

from typing import Any, TypeVar

from msgspec import Struct, defstruct

from anysky.providers.rest.api import Api
from anysky.providers.rest.paging import all_pages

T = TypeVar("T")


class Named(Struct, rename="camel"):
    id: str
    name: str


class _Pagination(Struct, rename="camel"):
    next_cursor: str | None = None


class _Page(Struct):
    pagination: _Pagination | None = None  # the first releases of v2 had no pages


async def listing(api: Api, path: str, field: str, item: type[T]) -> list[T]:
    shape: Any = defstruct("Page", [(field, list[item])], bases=(_Page,), kw_only=True)  # type: ignore[valid-type]

    async def read(cursor: str | None) -> tuple[list[T], str | None]:
        page = await api.get(path, shape, query={"cursor": cursor})
        return getattr(page, field), page.pagination and page.pagination.next_cursor

    return await all_pages(read, None)


def region_of(data_center: str) -> str:
    """The country: US-KS-2 is in US, and EUR-IS-1 in IS."""
    first, *rest = data_center.split("-")
    return rest[0] if rest and first not in ("US", "CA") else first
