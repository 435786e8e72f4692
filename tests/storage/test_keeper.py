"""A server dies at each step of making or deleting a bucket, and the next one carries on."""

import asyncio
import contextlib
import os
import time
from types import SimpleNamespace

import pytest

from anysky.api.buckets import Location
from anysky.control.buckets.choice import Named
from anysky.control.buckets.lifecycle import BucketKeeper
from anysky.providers.contract import Account
from anysky.spec.config import Config
from anysky.state.backends.sqlite import SqliteDatabase
from anysky.state.vault import Vault
from anysky.storage.bucket import Unanswered
from anysky.storage.s3 import S3Bucket
from tests.beds.stores import VARIABLES

ACCOUNT = Account(VARIABLES["s3"], Config())


@pytest.fixture
def keeper(tmp_path):
    with contextlib.closing(SqliteDatabase.open(tmp_path / "state.db", time.time)) as database:
        parts = {"database": database, "vault": Vault(bytes(32)), "now": time.time}
        yield BucketKeeper(SimpleNamespace(**parts, token=lambda digits: os.urandom(digits // 2).hex()))


async def dying_in(monkeypatch, step, work):
    async def die(*_):
        raise Unanswered("No answer.")

    with monkeypatch.context() as patch, pytest.raises(Unanswered):
        patch.setattr(S3Bucket, step, die)
        await work


async def settled(keeper):
    running = asyncio.create_task(keeper.run())
    async with asyncio.timeout(30):
        while any(each.status != "READY" for each in await keeper.listing()):
            await asyncio.sleep(0.02)
    running.cancel()
    return [each.created_by_anysky for each in await keeper.listing()]


def test_a_bucket_that_we_made_is_never_lost(keeper, stores, monkeypatch):
    name = stores.name()

    async def scenario():
        named = Named(name, Location("s3", name), is_new=True)
        await dying_in(monkeypatch, "_put_mark", keeper.provide(named, "c", "tester", ACCOUNT))
        assert [(each.status, each.reason) for each in await keeper.listing()] == [("INIT", "No answer.")]
        assert await settled(keeper) == [True]
        stores.write(f"s3://{name}", {"a/b": "1"})
        await dying_in(monkeypatch, "remove", keeper.delete(name, ACCOUNT))
        assert stores.exists(f"s3://{name}")
        assert await settled(keeper) == []

    asyncio.run(scenario())
    assert not stores.exists(f"s3://{name}")


def test_one_that_someone_made_after_our_try_is_never_deleted(keeper, stores, monkeypatch):
    name = stores.name()

    async def scenario():
        named = Named(name, Location("s3", name), is_new=True, persistent=False)
        await dying_in(monkeypatch, "create", keeper.provide(named, "c", "tester", ACCOUNT))
        stores.write(f"s3://{name}", {"precious": "1"})
        assert await settled(keeper) == [False]
        assert "still there" in await keeper.delete(name, ACCOUNT)

    asyncio.run(scenario())
    assert stores.keys(f"s3://{name}") == ["precious"]
