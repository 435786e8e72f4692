"""Real agents, on the oldest Python that they support, driven as the server drives them."""

import ast
import asyncio
import io
import os
import ssl
import sys
import time
import zipfile
from pathlib import Path

import pytest

import anysky.agent
from anysky.agent.__main__ import MODULES
from anysky.agent.install import _SELDOM_RUN
from anysky.agent.protocol.link import Link, LinkBroken, Refusal
from anysky.nodes.bootstrap import ask_agent
from anysky.nodes.bundle import agent_bundle
from anysky.nodes.keys import new_cluster_keys
from anysky.nodes.linking import open_link
from anysky.nodes.transport import ChildTransport, Site
from tests.e2e.user import is_alive
from tests.requirements import missing


class Cluster:
    def __init__(self, site, count, skew=0, **overrides):
        self._skew = skew
        self.site, self.links, self._overrides = site, [], overrides
        self.members = [
            {"name": f"n{rank}", "address": "127.0.0.1", "port": 0, "cards": {}} for rank in range(count)
        ]
        self.tls_pem = new_cluster_keys().tls_pem

    async def ask_host(self, verb, ranks):
        nodes = [{"name": f"n{rank}", "models": [], "count": 0} for rank in ranks]
        return await ask_agent(
            self.site, "host", ".", request={"verb": verb, "nodes": nodes, "hardware": False}
        )

    async def __aenter__(self):
        await self.ask_host("claim", range(len(self.members)))
        self.links = [await open_link(self.site, member["name"]) for member in self.members]
        for rank in reversed(range(len(self.members))):
            reply = await self.links[rank].call(
                "configure", settings=self._settings(rank), epoch=1, now=time.time() + self._skew
            )
            self.members[rank]["port"] = reply["port"]
        return self

    async def __aexit__(self, *_):
        for link in self.links:
            link.close()
        logs = [log.read_text() for log in Path(self.site.folder).glob("nodes/*/agent.log")]
        await self.ask_host("delete", range(len(self.members)))
        assert not any("Traceback" in log for log in logs), logs

    def _settings(self, rank):
        return {
            "generation": 1,
            "rank": rank,
            "members": self.members,
            "shared_host": True,
            "listen_address": "127.0.0.1",
            "tls_pem": self.tls_pem,
            "environment": {"PATH": os.defpath},
            "variables": {},
            "autostop": None,
            "deadline": None,
            "hooks": [],
            "home_files": {},
            "ending": {"kind": "exit", "grace_seconds": 0},
            "notice": None,
            "awaited_job": 0,
            "flush_seconds": 60,
            "lost_nodes": {},
            "host_names": {},
            "orphan_seconds": 600,
            "tools": {"mirror": None, "pins": {}, "offline": True},
            **self._overrides,
        }

    def order(self, job_id, run):
        return {
            "id": job_id,
            "setup": None,
            "run": run,
            "num_nodes": len(self.members),
            "accelerators": 0,
            "envs": {},
            "environment": None,
            "strict": False,
            "max_duration": None,
            "lost_node_timeout": 60,
            "port": None,
            "secret_files": {},
        }

    async def submit(self, job_id, run, epoch=1):
        return await self.links[0].call("submit", order=self.order(job_id, run), epoch=epoch)

    async def log(self, job_id, offset=0, until=None):
        text = b""
        with self.links[0].open("log", job=job_id, offset=offset) as stream:
            async for data in stream:
                text += data
                if until and until in text:
                    break
        return text.decode()


@pytest.fixture
def site(tmp_path):
    python = os.environ.get("ANYSKY_TEST_OLD_PYTHON")
    if not python:
        missing("needs Python 3.8: set ANYSKY_TEST_OLD_PYTHON to its path")
    # A task may do worse than this to its Python, and the agent must not mind.
    (tmp_path / "asyncio.py").write_text("raise SystemExit('poisoned')")
    environment = {
        "PATH": os.defpath,
        "HOME": str(tmp_path),
        "PYTHONPATH": str(tmp_path),
        "PYTHONHOME": "/none",
    }
    yield Site(
        transport=ChildTransport(environment), folder=str(tmp_path / "host"), python=python, is_shared=True
    )
    assert (tmp_path / "host/python").read_text().strip() == os.path.realpath(python)


def test_a_two_node_job_a_session_and_a_log_from_any_offset(site):
    async def main():
        async with Cluster(site, 2) as cluster:
            await cluster.submit(1, "echo rank $ANYSKY_NODE_RANK")
            whole = await cluster.log(1)
            assert sorted(whole.splitlines()) == ["(n0, rank=0) rank 0", "(n1, rank=1) rank 1"]
            assert await cluster.log(1, offset=7) == whole[7:]
            with cluster.links[1].open("session", command="printf hi; exit 4") as session:
                assert [message async for message in session] == [b"\x01hi", b"\x034"]

    asyncio.run(main())


def test_repeats_old_epochs_and_cancelled_ids_run_nothing(site, tmp_path):
    async def main():
        marks = tmp_path / "marks"
        async with Cluster(site, 1) as cluster:
            head = cluster.links[0]
            assert [await cluster.submit(1, f"echo 1 >>{marks}") for _ in range(2)] == [True, True]
            await cluster.log(1)
            await head.call("acknowledge", job=1, epoch=2)
            await cluster.submit(1, f"echo again >>{marks}", epoch=2)
            with pytest.raises(Refusal, match="epoch 1 is over"):
                await cluster.submit(2, f"echo stale >>{marks}", epoch=1)
            assert await head.call("cancel", job=2, reason="too slow", grace=0, epoch=2) is False
            assert await cluster.submit(2, f"echo cancelled >>{marks}", epoch=2) is False
            await cluster.submit(3, f"echo 3 >>{marks}", epoch=2)
            await cluster.log(3)
        assert marks.read_text() == "1\n3\n"

    asyncio.run(main())


@pytest.mark.parametrize("certificate", ["none", "another cluster's"])
def test_a_worker_answers_only_its_own_cluster(site, tmp_path, certificate):
    async def main():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate != "none":
            (tmp_path / "other.pem").write_text(new_cluster_keys().tls_pem)
            context.load_cert_chain(tmp_path / "other.pem")
        async with Cluster(site, 2) as cluster:
            with pytest.raises((LinkBroken, OSError)):
                pipe = await asyncio.open_connection("127.0.0.1", cluster.members[1]["port"], ssl=context)
                await Link(*pipe).call("hello", version=1)

    asyncio.run(main())


def test_a_worker_left_alone_ends_its_ranks_and_releases_itself(site):
    async def main():
        autostop = {"idle_seconds": 600, "down": False, "wait_for": "jobs"}
        async with Cluster(site, 2, orphan_seconds=0.5, autostop=autostop) as cluster:
            await cluster.submit(1, "[ $ANYSKY_NODE_RANK = 0 ] || echo $$; sleep 600")
            script = (await cluster.log(1, until=b"\n")).split()[-1]
            head = await cluster.links[0].call("hello", version=1)
            os.killpg(os.getpgid(head["pid"]), 9)
            assert is_alive(script)
            cluster.links[1].close()
            while (await cluster.ask_host("inspect", []))["nodes"][1]["running"]:
                await asyncio.sleep(0.1)
            assert not is_alive(script)

    asyncio.run(main())


def test_every_module_that_the_agent_names_is_in_its_bundle():
    files = zipfile.ZipFile(io.BytesIO(agent_bundle().content)).namelist()
    assert {f"{name.replace('.', '/')}.py" for name in (*MODULES.values(), *_SELDOM_RUN)} <= set(files)


def test_the_agent_imports_only_itself_and_the_standard_library():
    imported = set()
    for source in Path(anysky.agent.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {getattr(node, "module", None) or alias.name for alias in node.names}
    foreign = {name for name in imported if name.split(".")[0] not in sys.stdlib_module_names}
    assert {name for name in foreign if not name.startswith("anysky.agent")} == set()
    assert foreign


@pytest.mark.parametrize("skew", [-86400, 86400])
def test_a_deadline_goes_by_the_servers_clock(site, skew):
    async def main():
        deadline = {"at": time.time() + skew + 2, "down": False, "cause": "no money"}
        async with Cluster(site, 1, skew, deadline=deadline) as cluster:
            with cluster.links[0].open("reports") as reports:
                while not (release := (await reports.receive_json())["release"]):
                    continue
        assert release["cause"] == "no money"
        assert deadline["at"] <= release["at"] < deadline["at"] + 600

    asyncio.run(main())
