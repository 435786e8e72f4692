"""The server's keeper against a real agent, rclone and S3, with keys that expire at once."""

import asyncio
import time
from pathlib import Path
from types import SimpleNamespace

from anysky.api.buckets import BucketMount, Grant, Location
from anysky.control.agents import bucket_mounts as mounts
from tests.agent.test_protocol import Cluster, site  # noqa: F401
from tests.beds.mirror import mirror  # noqa: F401
from tests.beds.stores import S3, stores  # noqa: F401


def test_a_running_mount_takes_new_keys_without_a_remount(site, stores, mirror, monkeypatch):  # noqa: F811
    url = stores.bucket("s3", {"a.txt": "hello"})
    name = url.removeprefix("s3://")
    mount = BucketMount("~/out", url, Location("s3", name), "MOUNT")
    logins, issued = ["reader"], []

    async def grant_to(_machines, _mount):
        keys = {"access_key_id": logins[-1], "secret_access_key": f"{logins[-1]}-secret"}
        backend = {"type": "s3", "provider": "SeaweedFS", "endpoint": S3, "no_check_bucket": "true", **keys}
        issued.append(logins[-1])
        return Grant(backend, name, expires_at=time.time() + 3)

    monkeypatch.setattr(mounts, "grant_to", grant_to)

    async def await_grants(count):
        async with asyncio.timeout(60):
            while issued.count(logins[-1]) < count:
                await asyncio.sleep(0.05)

    async def main():
        tools = {"mirror": None, "pins": mirror.pins("rclone"), "offline": False}
        async with Cluster(site, 1, tools=tools) as cluster:
            links = SimpleNamespace(by_rank={0: SimpleNamespace(link=cluster.links[0], settings_sent=True)})
            keeper = mounts.MountKeeper(SimpleNamespace(epoch=1), links, lambda: None)
            keeper.keep(
                SimpleNamespace(
                    cluster=SimpleNamespace(buckets=[mount]), world=SimpleNamespace(now=time.time)
                )
            )
            await await_grants(2)
            (lock,) = Path(site.folder).glob("nodes/n0/buckets/*/rclone.lock")
            await cluster.submit(1, "cat ~/out/a.txt; /bin/echo early >~/out/early.txt || echo ' refused'")
            assert "hello" in (said := await cluster.log(1)) and "refused" in said
            rclone = lock.read_text()
            logins.append("testbed")
            await await_grants(2)
            await cluster.submit(2, "echo late >~/out/late.txt")
            await cluster.log(2)
            assert lock.read_text() == rclone
            keeper.close()

    asyncio.run(main())
    assert stores.keys(url) == ["a.txt", "late.txt"]
