"""What the reconcilers rely on in every driver."""

import contextlib
import dataclasses

import pytest

from anysky.agent.protocol.messages import PROTOCOL_VERSION
from anysky.nodes.linking import open_link
from anysky.nodes.transport import Unreachable
from anysky.providers.errors import BadRequest, ProviderError
from tests.e2e.user import until


@pytest.fixture
def logs_in():
    """A fake cloud boots its machines only for a test that uses this."""


def living(nodes):
    return [node.id for node in nodes if node.state != "gone"]


def test_a_group_that_was_never_created_leaves_nothing_and_can_be_deleted(rig):
    rig.prepare(1)
    rig.check()
    assert rig.identify() == rig.identify() != ""
    group = rig.group()
    assert (rig.nodes(group), rig.leftovers()) == ([], [])
    rig.remove(group)
    assert rig.leftovers() == []


def test_a_group_is_found_by_its_intent_alone_and_deleted_whole(rig):
    count = 2 if rig.driver.capabilities.multi_node else 1
    rig.prepare(count)
    intent = rig.group(count)
    made = rig.create(intent)
    assert sorted(node.rank for node in made) == list(range(count))
    rig.restart()  # as if the server had died before it stored the answer
    if rig.driver.honours_token:
        assert sorted(living(rig.create(intent))) == sorted(living(made))
    nodes = rig.await_state(intent, "running")
    assert {(node.id, node.rank) for node in nodes} == {(node.id, node.rank) for node in made}
    assert all(node.address and node.internal_address for node in nodes)
    assert rig.leftovers()
    rig.remove(intent)
    assert (living(rig.nodes(intent)), rig.leftovers()) == ([], [])
    assert rig.delete(dataclasses.replace(intent, known_ids=tuple(living(made))))


def test_groups_do_not_touch_each_other(rig):
    rig.prepare(1)
    kept, doomed = rig.launch(), rig.launch()
    assert not set(kept.known_ids) & set(doomed.known_ids)
    rig.remove(doomed)
    assert [(node.id, node.state) for node in rig.nodes(kept)] == [(kept.known_ids[0], "running")]


@pytest.mark.usefixtures("logs_in")
def test_a_node_runs_the_agent_and_keeps_its_files_across_a_stop(rig):
    rig.prepare(1)
    group = rig.launch()
    (node,) = rig.nodes(group)

    async def greet():
        site = await rig.driver.site(group, node)
        with contextlib.closing(await open_link(site, node.id)) as link:
            await link.call("hello", version=PROTOCOL_VERSION)
        return f"{site.folder}/nodes/{node.id}/note"

    note = rig.until(lambda: rig.run(greet()), Unreachable)
    rig.shell(group, node, f"echo kept >{note}")
    assert rig.driver.ending(group)["kind"] in ("call", "exit", "poweroff")
    if not rig.driver.capabilities.stop:
        with pytest.raises(BadRequest):
            rig.stop(group)
        return
    for switch, state in ((rig.stop, "stopped"), (rig.start, "running")):
        switch(group)
        rig.await_state(group, state)
        switch(group)
        (node,) = rig.await_state(group, state)
    assert (node.id, rig.shell(group, node, f"cat {note}")) == (group.known_ids[0], "kept\n")


def test_a_back_end_that_is_out_of_reach_proves_nothing(rig):
    rig.prepare(1)
    group = rig.launch()
    rig.cut_off()
    try:
        states = [node.state for node in rig.nodes(group)]
    except ProviderError:
        states = ["unknown"]
    assert states == ["unknown"]
    with pytest.raises(ProviderError):
        rig.delete(group)


def test_a_replacement_is_made_once_and_goes_with_its_group(rig):
    rig.prepare(1 + rig.driver.replaces_nodes)
    if not rig.driver.replaces_nodes:
        with pytest.raises(BadRequest):
            rig.create_replacement(rig.group(), 0, "token")
        return
    group = rig.launch(2)
    head, worker = group.known_ids
    made = rig.create_replacement(group, 1, "token")
    rig.restart()
    assert rig.create_replacement(group, 1, "token").id == made.id
    listed = {node.id: (node.rank, node.token) for node in rig.nodes(group)}
    assert listed == {head: (0, None), worker: (1, None), made.id: (1, "token")}
    rig.delete_node(group, worker)
    until(lambda: sorted(living(rig.nodes(group))) == sorted([head, made.id]))
    rig.remove(group)
    assert rig.leftovers() == []
