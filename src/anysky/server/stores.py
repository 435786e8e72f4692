"""Opens where the server keeps its state: its own folder, or PostgreSQL and a bucket."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

from anysky.api.caller_variables import caller_variables
from anysky.errors import AnyskyError
from anysky.server.capacity import Capacity
from anysky.spec.config import Config
from anysky.state import clusters
from anysky.state.backends import opening
from anysky.state.clock import SteadyClock
from anysky.state.database import Database
from anysky.state.files.blobs import Blobs, FolderBlobs
from anysky.state.files.bucket_blobs import BucketBlobs
from anysky.state.vault import Vault, key_path
from anysky.storage.access import Access
from anysky.storage.opening import find
from anysky.storage.urls import parse_url


class Stores(NamedTuple):
    database: Database
    vault: Vault
    blobs: Blobs


def own_variables() -> dict[str, str]:
    return {"HOME": os.path.expanduser("~"), **caller_variables(os.environ)}


def opened(home: Path, config: Config) -> contextlib.AbstractAsyncContextManager[Stores]:
    url = opening.shared_url(config)
    return in_folder(home) if url is None else shared(home, config, url)


@contextlib.asynccontextmanager
async def in_folder(home: Path) -> AsyncIterator[Stores]:
    clock = SteadyClock()
    with contextlib.closing(opening.open_file(home / opening.DATABASE_FILE, clock)) as database:
        clock.resume_after(await database.run(clusters.last_moment_of_groups))
        vault = await database.run(lambda tx: opening.open_vault(tx, key_path(home)))
        yield Stores(database, vault, FolderBlobs(home))


@contextlib.asynccontextmanager
async def shared(home: Path, config: Config, url: str) -> AsyncIterator[Stores]:
    if (bucket_url := config.get("api_server.bucket")) is None:
        raise AnyskyError(
            "With a `db`, logs and uploads go to a bucket, and the config names none.",
            "Set `api_server.bucket` to one that exists, such as s3://NAME/anysky.",
        )
    async with contextlib.AsyncExitStack() as cleanup:
        database = opening.open_shared(url, Capacity.here().database_readers)
        cleanup.callback(database.close)
        await asyncio.to_thread(database.migrate)
        vault = await database.run(lambda tx: opening.open_vault(tx, key_path(home)))
        access = await cleanup.enter_async_context(Access(own_variables(), config.without("allowed_clouds")))
        bucket = (await find(parse_url(bucket_url), access, only_reading=False)).bucket
        cleanup.callback(asyncio.create_task(database.converse()).cancel)
        yield Stores(database, vault, BucketBlobs(database, bucket))
