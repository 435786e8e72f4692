import asyncio

from anysky.control.clusters.keepers import Effects, Follows
from tests.simulation.harness import simulated


async def following(sim, count):
    """With the times at which it wakes its reconciler."""
    loop, wakes = sim.stage.loop, []
    world, began = await sim.user.call(lambda services: asyncio.sleep(0, services.world)), loop.time()
    follows = Follows(world, None, lambda: wakes.append(round(loop.time() - began, 3)))
    await follows.carry_out(Effects(follow={f"c{number}" for number in range(count)}))
    return follows, wakes


async def change(sim, times):
    for _ in range(times):
        sim.database.announce("c0")
        await asyncio.sleep(0.1)


@simulated
async def test_a_keeper_of_few_clusters_acts_on_each_change_at_once(sim):
    _, wakes = await following(sim, 3)
    await change(sim, 3)
    assert wakes == [0, 0.1, 0.2]


@simulated
async def test_a_keeper_of_many_acts_on_the_first_change_at_once_and_gathers_the_rest(sim):
    _, wakes = await following(sim, 208)
    await change(sim, 15)
    await asyncio.sleep(60)
    assert wakes == [0, 1, 2]


@simulated
async def test_a_keeper_that_has_closed_is_not_woken_for_what_it_had_gathered(sim):
    follows, wakes = await following(sim, 208)
    await change(sim, 2)
    follows.close()
    await asyncio.sleep(60)
    assert wakes == [0]
