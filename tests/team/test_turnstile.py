import asyncio

from anysky.server.turnstile import Turnstile
from tests.simulation.loop import VirtualLoop


def entries(*durations, leaving=None):
    """When each call got in, of calls that come at once and take so long. One may leave after 0.5 s."""

    async def call(turnstile, number, seconds):
        async with turnstile.turn():
            entered[number] = round(loop.time() - began, 3)
            await asyncio.sleep(seconds)

    async def burst():
        turnstile = Turnstile(longest_seconds=10)
        calls = [asyncio.create_task(call(turnstile, *each)) for each in enumerate(durations)]
        if leaving is not None:
            loop.call_later(0.5, calls[leaving].cancel)
        assert not any(
            isinstance(each, Exception) for each in await asyncio.gather(*calls, return_exceptions=True)
        )

    loop, entered = VirtualLoop(), {}
    began = loop.time()
    loop.run(burst())
    return entered


def test_calls_go_in_one_by_one_in_their_order():
    assert entries(1, 2, 3) == {0: 0, 1: 1, 2: 3}


def test_a_slow_call_holds_the_others_up_only_for_its_turn_and_ends_no_other_turn():
    assert entries(12, 5, 1) == {0: 0, 1: 10, 2: 15}


def test_a_caller_who_leaves_gives_up_their_turn_or_their_place():
    assert entries(5, 1, leaving=0) == {0: 0, 1: 0.5}
    assert entries(5, 1, 1, leaving=1) == {0: 0, 2: 5}
