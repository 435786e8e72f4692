"""The simulated clouds keep the drivers' contract. They have no shell, so one test is left out."""

import asyncio
import contextlib
from random import Random

import pytest

from anysky.agent.protocol.link import Link
from tests.providers.rig import Rig
from tests.providers.test_conformance import (  # noqa: F401
    test_a_back_end_that_is_out_of_reach_proves_nothing,
    test_a_group_is_found_by_its_intent_alone_and_deleted_whole,
    test_a_group_that_was_never_created_leaves_nothing_and_can_be_deleted,
    test_groups_do_not_touch_each_other,
)
from tests.simulation.cloud import Cloud
from tests.simulation.driver import ALPHA, BETA, GAMMA, driver_for
from tests.simulation.stage import Stage


class HastyStage(Stage):
    def about(self, _shortest, _longest):
        return 0


class SimulatedRig(Rig):
    def __init__(self, folder, flavour):
        self.name = flavour.name
        super().__init__(folder)
        self._cloud = self.run(self._make_cloud(flavour))
        self.loaders = {self.name: lambda: driver_for(self._cloud)}

    async def _make_cloud(self, flavour):
        return Cloud(HastyStage(asyncio.get_running_loop(), Random(0), Link), flavour)

    def leftovers(self):
        return [machine.id for machine in self._cloud.machines if machine.state != "gone"]

    def cut_off(self):
        self._cloud.trouble("outage")


@pytest.fixture(params=[ALPHA, BETA, GAMMA], ids=lambda flavour: flavour.name)
def rig(request, tmp_path):
    with contextlib.closing(SimulatedRig(tmp_path, request.param)) as made:
        yield made
