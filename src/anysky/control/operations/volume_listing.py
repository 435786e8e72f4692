"""Volumes as clients see them."""

import asyncio
from fnmatch import fnmatchcase

from msgspec.structs import replace

from anysky.api.volumes import VolumeInfo, VolumesCall, VolumeStatus
from anysky.control.operations.intake import Intake
from anysky.control.volumes import claims
from anysky.control.volumes.stored import Stored
from anysky.providers.errors import ProviderError
from anysky.state import volumes
from anysky.state.database import Transaction
from anysky.state.volumes import Volume

_STATES = {"intended": "being made", "deleting": "being deleted"}


async def volume_infos(intake: Intake, call: VolumesCall) -> list[VolumeInfo]:
    world = intake.world

    def chosen(tx: Transaction) -> list[Volume]:
        return [v for v in volumes.listed(tx) if any(fnmatchcase(v.name, n) for n in call.names or ["*"])]

    async def refresh(stored: Stored) -> None:
        try:
            is_here = stored.volume.workspace == call.caller.workspace
            driver = await stored.driver(intake.account(call.caller) if is_here else None)
            seen = await driver.look(stored.order)
        except ProviderError as error:
            unanswered[stored.volume.name] = f"cannot ask its provider: {error.message}"
        else:
            await world.database.run(lambda tx: stored.record_sighting(tx, seen))

    def describe(tx: Transaction) -> list[VolumeInfo]:
        in_use = claims.users(tx)
        return [_info(each, in_use.get(each.id, [])) for each in chosen(tx)]

    unanswered: dict[str, str] = {}
    await intake.plane.caught_up()
    if call.refresh:
        ready = [each for each in await world.database.view(chosen) if each.state == "ready"]
        await asyncio.gather(*(refresh(Stored(world, each)) for each in ready))
    return [
        replace(info, error_message=unanswered.get(info.name, info.error_message))
        for info in await world.database.view(describe)
    ]


def status_of(volume: Volume, used_by: list[str]) -> VolumeStatus:
    if volume.trouble or volume.state != "ready":
        return VolumeStatus.NOT_READY
    return VolumeStatus.IN_USE if used_by else VolumeStatus.READY


def _info(volume: Volume, used_by: list[str]) -> VolumeInfo:
    spec, pin = volume.spec, volume.pin
    return VolumeInfo(
        name=volume.name,
        type=spec.type,
        status=status_of(volume, used_by),
        error_message=volume.trouble or _STATES.get(volume.state),
        cloud=pin.cloud,
        region=pin.region,
        zone=pin.zone,
        host=pin.host,
        size=volume.size,
        hourly_cost=round(volume.hourly_cost, 6),
        name_on_cloud=volume.id_at_provider,
        config=spec.config,
        labels=spec.labels,
        use_existing=spec.use_existing,
        is_ephemeral=volume.cluster_id is not None,
        usedby_clusters=used_by,
        launched_at=int(volume.created_at),
        last_attached_at=int(volume.last_attached_at) if volume.last_attached_at else None,
        user_name=volume.owner,
        workspace=volume.workspace,
    )
