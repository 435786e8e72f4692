"""`ssh`, `scp` and SFTP on the oldest Python that the agent supports."""

import asyncio

from anysky.agent.protocol import marks
from tests.agent.test_protocol import Cluster, site  # noqa: F401


def test_both_nodes_visit_each_other_and_serve_sftp(site):  # noqa: F811
    async def main():
        async with Cluster(site, 2) as cluster:
            run = "echo $ANYSKY_NODE_RANK >own; scp own n$((1 - ANYSKY_NODE_RANK)):got; "
            await cluster.submit(1, run + "ssh n$((1 - ANYSKY_NODE_RANK)) cat got")
            assert sorted((await cluster.log(1)).splitlines()) == ["(n0, rank=0) 0", "(n1, rank=1) 1"]
            with cluster.links[1].open("session", sftp=True) as session:
                await session.send(marks.INPUT + b"\0\0\0\5\1\0\0\0\3")
                assert (await session.receive())[5:10] == b"\2\0\0\0\3"

    asyncio.run(main())
