"""What the server's own log is spared."""

import asyncio
import gc
import os

import pytest
import uvloop

from anysky.nodes.transport import ChildTransport


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_child_that_leaves_its_input_unread_is_no_fault(run):
    async def complaints():
        heard = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: heard.append(context["message"]))
        child = await ChildTransport(dict(os.environ)).start(["head", "-c", "1"])
        child.write(bytes(4_000_000))
        assert await child.outcome() == (0, "")
        child.close()
        del child
        for _ in range(5):
            await asyncio.sleep(0)
            gc.collect()
        return heard

    assert run(complaints()) == []
