"""Labelling a provider's hosts with their accelerators."""

import asyncio
import logging

from anysky.api.labelling import LabelCall
from anysky.api.records import HostInfo
from anysky.errors import AnyskyError, NotSupportedError
from anysky.providers.labelling import LabelsHosts
from anysky.server.access.visitors import Need
from anysky.server.assembly import Services
from anysky.server.routing import Routes

log = logging.getLogger(__name__)

routes = Routes()
_under_way: set[asyncio.Task[None]] = set()


@routes("POST", "/providers/{provider}/labels", Need.ADMIN, does="gpus.label")
async def label_hosts(services: Services, provider: str, body: LabelCall) -> list[HostInfo]:
    """Finds out which accelerators the hosts without a label have, and labels them."""
    driver = services.world.providers.open(provider, services.intake.account(body.caller))
    if not isinstance(driver, LabelsHosts):
        raise NotSupportedError(f"The hosts of {provider} need no labels.")
    if body.action == "label":
        return await driver.label_hosts(body.region)
    # Also before `begin`, so that a context which cannot be used is reported.
    await driver.stop_labelling(body.region)
    if body.action == "begin":
        task = asyncio.create_task(_label_unwatched(driver, body.region))
        _under_way.add(task)
        task.add_done_callback(_under_way.discard)
    return []


async def _label_unwatched(driver: LabelsHosts, region: str | None) -> None:
    try:
        for each in await driver.label_hosts(region):
            log.info("labelling %s: %s", each.host, each.detail)
    except AnyskyError as error:
        log.warning("cannot label the hosts: %s", error.one_line)
