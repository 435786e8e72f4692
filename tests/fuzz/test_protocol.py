"""The link's frames, and a live agent that is sent what no server would send."""

import asyncio
import contextlib
import copy
import hashlib
import json
import os
import sys
import time
from pathlib import Path

import pytest
from hypothesis import example
from hypothesis import strategies as st

from anysky.agent import folder
from anysky.agent.protocol import link as links
from anysky.agent.protocol.link import Link, Refusal
from anysky.nodes.linking import open_link
from anysky.nodes.sync import sync_tree
from anysky.nodes.transport import ChildTransport, Site
from tests.agent.test_protocol import Cluster
from tests.fuzz.effort import CUTS, cut, fuzzed, mangled
from tests.fuzz.test_copying import TREES, tree_at


def frame(kind, number, payload=b""):
    return links._HEADER.pack(kind, number, len(payload)) + payload


class Sink:
    def write(self, data):
        pass

    def close(self):
        pass


async def heard_from(pieces):
    """The messages that a handler gets, and why the link broke if it did."""
    heard, reader = [], asyncio.StreamReader()

    async def listen(stream, _arguments):
        async for message in stream:
            heard.append(message)

    link = Link(reader, Sink(), {"listen": listen, "idle": lambda *_: asyncio.Event().wait()})
    for piece in pieces:
        reader.feed_data(piece)
        for _ in range(3):
            await asyncio.sleep(0)
    failure = link.failure
    link.close()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
    return heard, failure


@fuzzed(st.lists(st.lists(st.binary(max_size=5), min_size=1, max_size=3), max_size=4), CUTS)
def test_messages_are_the_same_however_they_are_split_and_whatever_beats_between(messages, sizes):
    data = frame(links._OPEN, 1, b'["listen", {}]')
    for *parts, last in messages:
        data += b"".join(frame(links._PART, 1, part) + frame(links._PING, 1, b"?") for part in parts)
        data += frame(links._MESSAGE, 1, last)
    assert asyncio.run(heard_from(cut(data, sizes))) == (list(map(b"".join, messages)), None)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (frame(links._MESSAGE, 1, bytes(links.CHUNK_BYTES)) * 20, "more than its window"),
        (frame(links._OPEN, 1, b'["idle", {}]'), "opened twice"),
        (links._HEADER.pack(links._MESSAGE, 1, links.MAX_FRAME_BYTES + 1), "a damaged frame"),
    ],
    ids=["window", "number", "size"],
)
def test_a_peer_cannot_make_a_link_hold_more_and_more(more, cause):
    _, failure = asyncio.run(heard_from([frame(links._OPEN, 1, b'["idle", {}]'), more]))
    assert cause in str(failure)


class Victim:
    """One agent for all examples, so that damage which shows only later is found too."""

    def __init__(self, home):
        python = os.environ.get("ANYSKY_TEST_OLD_PYTHON") or sys.executable
        transport = ChildTransport({"PATH": os.defpath, "HOME": str(home)})
        self.cluster = Cluster(Site(transport=transport, folder=str(home), python=python, is_shared=True), 1)
        self.marks = home / "marks"
        self.last_job = 0

    async def start(self):
        await self.cluster.__aenter__()
        self.link = self.cluster.links[0]
        self.pid = (await self.link.call("hello", version=1))["pid"]

    def commands(self):
        """Each is harmless as it stands: its job has run already, and its generation is over."""
        order = self.cluster.order(self.last_job, f"echo again >>{self.marks}")
        grant = {"backend": {"type": "local"}, "root": "absent", "files": []}
        return [
            ("configure", {"settings": self.cluster._settings(0), "now": time.time(), "epoch": 1}),
            ("submit", {"order": order, "epoch": 1}),
            ("cancel", {"job": self.last_job, "reason": "", "grace": 0.0, "epoch": 1}),
            ("acknowledge", {"job": self.last_job, "epoch": 1}),
            ("release", {"generation": 0, "down": False, "cause": "", "flush_seconds": 1.0, "epoch": 1}),
            ("keep_results_in", {"grant": grant, "epoch": 1}),
        ]

    async def send_bytes(self, data):
        with contextlib.chdir(Path(self.cluster.site.folder, "nodes/n0")):  # a socket's path must be short
            reader, writer = await asyncio.open_unix_connection(folder.SOCKET)
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            writer.write(data)
            writer.write_eof()
            await reader.read()

    async def check_health(self):
        """It is the same process, takes a new link, and has run each job once."""
        self.link.close()
        self.link = self.cluster.links[0] = await open_link(self.cluster.site, "n0")
        assert await self.link.call("hello", version=1) == {"pid": self.pid, "epoch": 1}
        self.last_job += 1
        assert await self.cluster.submit(self.last_job, f"echo {self.last_job} >>{self.marks}")
        await self.cluster.log(self.last_job)
        assert self.marks.read_text().split() == [str(job + 1) for job in range(self.last_job)]


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    victim = Victim(tmp_path_factory.mktemp("agent"))
    with asyncio.Runner() as runner:
        runner.run(victim.start())
        victim.run = runner.run
        try:
            runner.run(victim.check_health())
            yield victim
        finally:
            victim.link.close()
            runner.run(victim.cluster.ask_host("delete", [0]))


def places_in(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key), item
        if isinstance(item, dict | list):
            yield from places_in(item, (*path, key))


ABSENT = object()


def test_a_command_with_any_one_field_ill_typed_is_refused_and_leaves_no_trace(agent):
    async def main():
        refused = 0
        for method, sound in agent.commands():
            if method == "submit":
                sound["order"]["id"] += 1  # which would be stored and run
            for (*path, last), old in places_in(sound):
                for new in [[[]], ABSENT, *([] if old is None else [1.5 if isinstance(old, str) else "1"])]:
                    parent = arguments = copy.deepcopy(sound)
                    for step in path:
                        parent = parent[step]
                    if new is not ABSENT:
                        parent[last] = new
                    elif isinstance(last, str) and last not in ("PATH", "type"):  # those are free keys
                        del parent[last]
                    else:
                        continue
                    with pytest.raises(Refusal, match=f"whose {method}.* is missing or of the wrong type"):
                        await agent.link.call(method, **arguments)
                    refused += 1
        assert refused > 150
        await agent.check_health()

    agent.run(main())


JUNK = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 1.5, float("inf"), float("nan"), "", "1", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "rank"]), inner),
    max_leaves=3,
)
METHODS = (
    "hello",
    "log",
    "reports",
    "configure",
    "submit",
    "cancel",
    "acknowledge",
    "sync",
    "show_volume",
    "x",
)
ARGUMENTS = st.dictionaries(st.sampled_from(["job", "offset", "order", "settings", "version", "tree"]), JUNK)
OPENINGS = st.tuples(st.sampled_from(METHODS) | JUNK, ARGUMENTS.map(lambda each: each | {"epoch": 1}) | JUNK)
FRAMES = st.one_of(
    st.builds(frame, st.just(links._OPEN), st.integers(0, 9), OPENINGS.map(lambda x: json.dumps(x).encode())),
    st.builds(frame, st.integers(0, 7), st.integers(0, 9), mangled(b"", b'["a", "b"]', b"\0\0\0\1")),
    st.binary(max_size=12),
)


@fuzzed(st.lists(st.lists(FRAMES, min_size=1, max_size=4), min_size=10, max_size=10), cost=40)
@example([[frame(links._OPEN, 1, b'["acknowledge", {"job": 1, "epoch": Infinity}]')]])
@example([[frame(links._OPEN, 1, b"[" * 100_000)]])
def test_an_agent_that_is_sent_junk_survives_runs_nothing_twice_and_serves_the_next_link(agent, sent):
    async def main():
        for frames in sent:
            await agent.send_bytes(b"".join(frames))
        for method, arguments in agent.commands()[:4]:
            await agent.link.call(method, **arguments)
        await agent.check_health()

    agent.run(main())


class Snapshot:
    """What the server would hold of a tree."""

    def __init__(self, tree):
        self.files, self.rows = {}, []
        self._add("", tree)
        self.digest = hashlib.sha256(json.dumps(self.rows).encode()).hexdigest()

    def _add(self, path, tree):
        if isinstance(tree, bytes):
            self.files[digest := hashlib.sha256(tree).hexdigest()] = tree
            self.rows.append([path, "file", 0o644, len(tree), digest])
            return
        self.rows.append([path, "dir", 0o755, 0, ""])
        for name, child in tree.items():
            self._add(f"{path}/{name}".lstrip("/"), child)

    async def manifest(self, _tree):
        return json.dumps(self.rows).encode()

    async def content(self, digest):
        yield self.files[digest]


@fuzzed(st.dictionaries(st.sampled_from("abc"), TREES), cost=2)
def test_a_synced_folder_is_its_snapshot_whatever_it_was_before(agent, tree):
    snapshot = Snapshot(tree)
    agent.run(sync_tree(agent.link, snapshot, target="~/synced", tree=snapshot.digest, epoch=1))
    (synced,) = Path(agent.cluster.site.folder).glob("nodes/n0/*/synced")
    assert tree_at(synced) == tree
