"""Puts a remote user's files in a bucket, since it is the workspace that has the credentials."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from anysky.api.calls import FillCall
from anysky.api.trees import TreeEntry
from anysky.control.world import World
from anysky.errors import InvalidInputError
from anysky.providers.contract import Account
from anysky.storage.access import Access
from anysky.storage.folder import Folder, entry_of
from anysky.storage.opening import open_bucket
from anysky.storage.transfer import Item, Tally, Transfer
from anysky.storage.urls import joined


async def fill(world: World, account: Account, call: FillCall, scratch: Path) -> None:
    """The upload's `target` is its path below the mount. Links are left out."""
    shelf, mount = world.uploads.on(call.upload.shelf), call.mount
    missing = await shelf.missing(call.upload.tree)
    if missing.manifest or missing.digests:
        raise InvalidInputError(f"The files for {mount.target} have not all been uploaded.")
    entries = msgspec.json.decode(await shelf.manifest(call.upload.tree), type=list[TreeEntry])
    top = joined(mount.location.path, call.upload.target)

    async def items(folder: str) -> AsyncIterator[Item]:
        """Each file is named by its digest there, so no path of the user's is one of the server's."""
        for entry in (each for each in entries if each.kind == "file"):
            if ".." in (key := joined(top, entry.path)).split("/"):
                raise InvalidInputError(f"{key} leads out of its bucket.")
            with (
                contextlib.suppress(FileExistsError),
                open(os.path.join(folder, entry.content), "xb") as file,
            ):
                async for data in shelf.content(entry.content):
                    file.write(data)
            yield entry_of(entry.content, os.stat(os.path.join(folder, entry.content))), key

    scratch.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        async with Access(account.variables, account.config) as access:
            bucket = await open_bucket(mount.location, access)
            place = mount.location.path if call.upload.is_one_file else top
            await Transfer(Folder(folder), bucket, Tally()).copy_all(items(folder), place)
