"""Notices of preemption, on real agents: from a holder's SIGTERM, and from a service that is polled."""

# ruff: noqa: F811

import asyncio
import dataclasses
import os
import subprocess
import time
from pathlib import Path

from anysky.agent.ending.notices import await_notice
from anysky.nodes.holder import TOLD_TO_END, holder_arguments
from anysky.nodes.linking import open_link
from tests.agent.test_protocol import Cluster, site  # noqa: F401

# The shell goes at once, and the program behind `tee` takes its time.
SAVER = """
sh -c 'trap "sleep 0.5; echo saved; exit 0" TERM; echo ready; while :; do sleep 0.1; done' 2>/dev/null | tee &
wait
"""


async def verdict_of(cluster, job_id):
    with cluster.links[0].open("reports") as stream:
        while True:
            report = await stream.receive_json()
            for job in report["jobs"]:
                if job["id"] == job_id and job["ended_at"]:
                    return job, report["notices"]


def test_a_holder_that_is_told_to_end_waits_for_the_job_to_save_its_work(site):
    folder = Path(site.folder, "nodes", "n0")
    notice = {"poll": None, "cause": "it is evicted", "seconds": 600}
    hook = {"run": "echo $ANYSKY_HOOK_EVENT", "events": ["preemption"], "timeout": 60, "envs": {}}

    async def main(holder):
        cluster = Cluster(site, 1, notice=notice, hooks=[hook])
        cluster.links = [link := await open_link(dataclasses.replace(site, is_held=True), "n0")]
        await link.call("configure", settings=cluster._settings(0), epoch=1, now=time.time())
        await cluster.submit(1, SAVER)
        await cluster.log(1, until=b"ready")
        holder.terminate()
        job, (told,) = await verdict_of(cluster, 1)
        assert (job["interruption"], job["reason"]) == ("preempted", "n0 is preempted: it is evicted")
        assert await cluster.log(1) == "ready\nsaved\n"
        assert told["hooks"][0]["output"] == "preemption\n"

        await cluster.submit(2, "echo too late")
        assert ((await verdict_of(cluster, 2))[0]["interruption"], await cluster.log(2)) == ("preempted", "")
        assert holder.poll() is None
        for job_id in (1, 2):
            await link.call("acknowledge", job=job_id, epoch=1)
        assert await asyncio.to_thread(holder.wait, 60) == TOLD_TO_END
        link.close()

    command = ["bash", *holder_arguments(str(folder), gives_up=False)]
    with subprocess.Popen(command, env={"PATH": os.defpath}) as holder:
        try:
            asyncio.run(asyncio.wait_for(main(holder), 90))
        finally:
            holder.kill()
            asyncio.run(Cluster(site, 1).ask_host("delete", [0]))


def test_a_script_that_ignores_the_notice_is_ended_in_time(site):
    answers = [b"HTTP/1.0 500 Oops\r\n\r\nTRUE", b"nonsense", b"HTTP/1.0 200 OK\r\n\r\nFALSE"]

    async def answer(reader, writer):
        assert b"\r\nFlavor: test\r\n" in await reader.readuntil(b"\r\n\r\n")
        writer.write(answers.pop(0) if len(answers) > 1 else answers[0])
        writer.close()

    async def main():
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/preempted"
            poll = {"url": url, "headers": {"Flavor": "test"}, "token": None, "pattern": "TRUE"}
            notice = {"poll": {**poll, "every_seconds": 0.05}, "cause": "wanted back", "seconds": 1}
            async with Cluster(site, 1, notice=notice) as cluster:
                await cluster.submit(
                    1, "trap 'echo no; trap exit TERM' TERM; echo ready; sleep 600; sleep 600"
                )
                await cluster.log(1, until=b"ready")
                answers.append(b"HTTP/1.0 200 OK\r\n\r\nTRUE")
                assert (await verdict_of(cluster, 1))[0]["interruption"] == "preempted"
                assert "\nno\n" in await cluster.log(1)

    asyncio.run(asyncio.wait_for(main(), 90))


def test_a_notice_may_come_as_a_file(tmp_path):
    path = tmp_path / "signal"
    poll = {"url": f"file://{path}", "headers": {}, "token": None, "pattern": "GOING", "every_seconds": 0}

    async def main():
        waiting = asyncio.ensure_future(await_notice({"poll": poll, "cause": "outbid", "seconds": 300}))
        for text in ("status: RUNNING", "status: GOING"):
            await asyncio.sleep(0)  # one look
            assert not waiting.done()
            path.write_text(text)
        assert await asyncio.wait_for(waiting, 30) == ("outbid", 300)

    asyncio.run(main())
