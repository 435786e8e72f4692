import asyncio
import contextlib
import os
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anysky.agent.protocol import link as links
from anysky.agent.protocol.link import CHUNK_BYTES, WINDOW_BYTES, Link, LinkBroken, Refusal


@contextlib.asynccontextmanager
async def linked(**handlers):
    near, far = socket.socketpair()
    other = Link(*await asyncio.open_connection(sock=far), handlers)
    link = Link(*await asyncio.open_connection(sock=near))
    try:
        yield link, other
    finally:
        link.close()
        other.close()


async def echo(stream, _arguments):
    async for message in stream:
        await stream.send(message)


async def add(_stream, arguments):
    return arguments["a"] + arguments["b"]


def test_messages_keep_their_bounds_at_any_size():
    async def main():
        async with linked(echo=echo) as (link, _):
            with link.open("echo") as stream:
                for size in (0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * WINDOW_BYTES):
                    message = os.urandom(size)
                    await stream.send(message)
                    assert await stream.receive() == message
                stream.finish()
                assert await stream.receive() is None

    asyncio.run(main())


def test_a_stream_that_nobody_reads_is_held_back_and_delays_no_other():
    sent = 0

    async def flood(stream, _arguments):
        nonlocal sent
        while True:
            await stream.send(bytes(1000))
            sent += 1000

    async def main():
        async with linked(flood=flood, add=add) as (link, other):
            with link.open("flood"):
                assert [await link.call("add", a=n, b=1) for n in range(50)] == list(range(1, 51))
                assert WINDOW_BYTES // 2 < sent <= WINDOW_BYTES + 1000
            await link.call("add", a=0, b=0)
            assert len(other._streams) <= 1

    asyncio.run(main())


def test_refusals_and_faults_end_only_their_stream():
    async def refuse(*_):
        raise Refusal("busy", "not now")

    async def main():
        async with linked(refuse=refuse, add=add) as (link, _):
            for method, code in {"refuse": "busy", "add": "failed", "absent": "unknown_method"}.items():
                with pytest.raises(Refusal) as refusal:
                    await link.call(method)
                assert refusal.value.code == code
            assert await link.call("add", a=1, b=2) == 3

    asyncio.run(main())


def test_silence_breaks_a_link_but_idleness_does_not(monkeypatch):
    monkeypatch.setattr(links, "HEARTBEAT_SECONDS", 0.01)

    async def main():
        near, far = socket.socketpair()
        with far:
            async with linked(add=add) as (idle, _):
                deaf = Link(*await asyncio.open_connection(sock=near))
                with pytest.raises(LinkBroken, match="no heartbeat"):
                    await deaf.call("add")
                assert await idle.call("add", a=1, b=1) == 2

    asyncio.run(main())


frames = st.tuples(
    st.integers(0, 8), st.integers(0, 2), st.sampled_from([b"", b"{}", b'["add", {}]', b"\xff" * 5])
)


@settings(max_examples=60, deadline=None)
@given(st.lists(frames, max_size=6), st.binary(max_size=20))
def test_garbage_closes_the_link_and_leaves_nothing_running(sent, tail):
    async def main():
        near, far = socket.socketpair()
        link = Link(*await asyncio.open_connection(sock=near), {"add": add})
        with far:
            far.sendall(
                b"".join(links._HEADER.pack(kind, n, len(data)) + data for kind, n, data in sent) + tail
            )
            far.shutdown(socket.SHUT_WR)
            await asyncio.wait_for(link.wait_closed(), 5)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
