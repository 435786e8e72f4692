"""The user's files, on their way to nodes."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import web

from anysky.api.calls import MissingContent
from anysky.api.protocol import UPLOAD_FRAME
from anysky.errors import InvalidInputError
from anysky.server.access.admission import shelf_of
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes
from anysky.state.files.blobs import CHUNK_BYTES
from anysky.state.files.uploads import MAX_MANIFEST_BYTES, Uploads

routes = Routes()
_MOST_GIGABYTES = 20
_MOST_REMOTE_MANIFEST_BYTES = 32 * 1024 * 1024
# A bucket takes a round trip for each file, so small ones go there side by side.
_SMALL_BYTES, _SMALL_AT_ONCE = 64 * 1024, 32


@routes("GET", "/uploads/{tree}", Need.USER)
async def missing_content(services: Services, tree: str) -> MissingContent:
    """What the server still lacks of the snapshot whose manifest has this SHA-256."""
    return await _shelf(services).missing(tree)


@routes("PUT", "/uploads/{tree}", Need.USER)
async def put_manifest(services: Services, request: web.Request, tree: str) -> MissingContent:
    """The body is the manifest: a JSON list of `[path, kind, mode, size, content]`."""
    most = _MOST_REMOTE_MANIFEST_BYTES if services.visitor.is_remote else MAX_MANIFEST_BYTES
    manifest = await request.clone(client_max_size=most).read()
    _check_size(services, await _shelf(services).put_manifest(tree, manifest))
    return await _shelf(services).missing(tree)


@routes("POST", "/uploads", Need.USER)
async def put_files(services: Services, request: web.Request) -> None:
    """The body is a run of files: 32 bytes of SHA-256, 8 of length (big-endian), and the content."""

    async def content(left: int) -> AsyncIterator[bytes]:
        while left:
            data = await request.content.readexactly(min(left, CHUNK_BYTES))
            left -= len(data)
            yield data

    async def whole(data: bytes) -> AsyncIterator[bytes]:
        yield data

    shelf, total, small = _shelf(services), 0, list[tuple[str, bytes]]()

    async def put_small() -> None:
        await asyncio.gather(*(shelf.put_file(digest, whole(data)) for digest, data in small))
        small.clear()

    try:
        while first := await request.content.read(1):
            digest, size = UPLOAD_FRAME.unpack(
                first + await request.content.readexactly(UPLOAD_FRAME.size - 1)
            )
            _check_size(services, total := total + size)
            if size > _SMALL_BYTES or not services.world.database.is_shared:
                await shelf.put_file(digest.hex(), content(size))
                continue
            small.append((digest.hex(), await request.content.readexactly(size)))
            if len(small) == _SMALL_AT_ONCE:
                await put_small()
        await put_small()
    except asyncio.IncompleteReadError:
        raise InvalidInputError("The upload ended in the middle of a file.") from None


def _shelf(services: Services) -> Uploads:
    return services.world.uploads.on(shelf_of(services.visitor))


def _check_size(services: Services, size: int) -> None:
    most = services.process_state.settings.last_good().get("api_server.max_upload_gb", _MOST_GIGABYTES)
    if services.visitor.is_remote and size > most * 1e9:
        raise InvalidInputError(
            f"The files are over {most:g} GB, the most that this server takes for one workdir or mount.",
            "Leave some out with .skyignore, or put them in a bucket.",
        )
