"""RunPod's network volumes. Any number of pods in a volume's data center can mount it."""

from anysky.api.volumes import HOURS_A_MONTH
from anysky.providers.clouds.runpod import stock
from anysky.providers.clouds.runpod.api import Named, listing, region_of
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.providers.rest.api import Api, segment
from anysky.providers.volumes import (
    PlacedVolume,
    SeenVolume,
    Terms,
    VolumeOrder,
    Volumes,
    require_size,
)
from anysky.spec.clouds.runpod import CLOUD
from anysky.spec.storage import VolumeSpec
from anysky.spec.volumes import Source, VolumeFitting

_PATH = "/network-volumes"
_LEAST_GB, _MOST_GB = 10, 4096


class _Volume(Named):
    size: int
    data_center: str
    type: str = "STANDARD"


class NetworkVolumes(Volumes):
    types = CLOUD.volume_types

    def __init__(self, api: Api) -> None:
        self._api = api

    def terms(self, spec: VolumeSpec, lasts: bool) -> Terms:
        if spec.config:
            raise BadRequest(
                f"a volume of type {spec.type} has no `config.{min(spec.config)}`", scope="account"
            )
        require_size(spec)
        notes = ["`labels` has no effect on a RunPod volume."] if spec.labels else []
        if spec.use_existing:
            return Terms("any", notes=notes)
        if not _LEAST_GB <= (spec.size or 0) <= _MOST_GB:
            raise BadRequest(f"a RunPod volume has {_LEAST_GB} to {_MOST_GB:,} GB", scope="account")
        return Terms("any", _hourly_cost(spec.size or 0, "STANDARD"), notes)

    async def place(self, order: VolumeOrder, group: GroupSpec | None) -> PlacedVolume:
        listed = await self._listed()  # a key that cannot list volumes could make one, and never see it gone
        if order.spec.use_existing:
            found = _existing(order, listed)
            zone, placement = found.data_center, {"id": found.id}
        else:
            zone = await self._data_center(order)
            placement = {"dataCenter": zone}
        source = Source("provided", placement.get("id", _name(order)))
        return PlacedVolume(
            source=source, sharing="any", placement=placement, region=region_of(zone), zone=zone
        )

    async def create(self, order: VolumeOrder) -> SeenVolume:
        body = {"name": _name(order), "size": order.spec.size, "type": "STANDARD", **order.placement}
        return _seen(await self._api.post(_PATH, _Volume, json=body))

    async def look(self, order: VolumeOrder) -> SeenVolume | None:
        if id := order.known_id or order.placement.get("id"):
            found = await self._api.find(f"{_PATH}/{segment(id)}", _Volume)
        else:
            found = next((each for each in await self._listed() if each.name == _name(order)), None)
        return _seen(found) if found else None

    async def delete(self, order: VolumeOrder) -> None:
        twins = {each.id for each in await self._listed() if each.name == _name(order)}
        # The one that `look` follows goes last, so that none is forgotten.
        for id in (*(twins - {order.known_id}), *filter(None, [order.known_id])):
            await self._api.delete(f"{_PATH}/{segment(id)}")

    async def mount_of(self, fitting: VolumeFitting) -> dict[str, str]:
        for each in await self._listed():
            if fitting.source.name in (each.id, each.name):
                return {"volumeId": each.id, "path": fitting.in_container}
        raise BadRequest(f"the volume for {fitting.target} is not there any more", scope="account")

    async def _listed(self) -> list[_Volume]:
        return await listing(self._api, _PATH, "networkVolumes", _Volume)

    async def _data_center(self, order: VolumeOrder) -> str:
        able = [
            each.id for each in await stock.data_centers(self._api) if "STANDARD" in each.network_volume_types
        ]
        if (order.zone or order.region) and (fitting := sorted(filter(lambda id: _is_in(order, id), able))):
            return fitting[0]
        places = ", ".join(f"runpod/{region_of(id)}/{id}" for id in sorted(able))
        asked = order.zone or order.region
        message = f"RunPod has no network volumes in {asked}" if asked else "a RunPod volume needs a place"
        raise BadRequest(message, f"Set `infra` to one of {places}.", scope="zone")


def check_mounts(fittings: tuple[VolumeFitting, ...]) -> None:
    if len(fittings) > 1:
        raise BadRequest("a pod can mount only one volume", scope="account")
    for each in fittings:
        if each.read_only or each.sub_path:
            hint = f"Mount all of it at {each.target}, for writing."
            raise BadRequest(
                "RunPod cannot mount a volume read-only, or only a part of one", hint, scope="account"
            )


def _name(order: VolumeOrder) -> str:
    return f"anysky-{order.name}"


def _is_in(order: VolumeOrder, data_center: str) -> bool:
    pairs = ((order.zone, data_center), (order.region, region_of(data_center)))
    return all(asked is None or asked.upper() == actual.upper() for asked, actual in pairs)


def _existing(order: VolumeOrder, listed: list[_Volume]) -> _Volume:
    name = order.spec.name
    found = [each for each in listed if name in (each.id, each.name) and _is_in(order, each.data_center)]
    if not found:
        raise BadRequest(f"the account has no network volume {name} there", scope="account")
    if len(found) > 1:
        hint = f"Give its id as `name`: {', '.join(f'{each.id} ({each.data_center})' for each in found)}."
        raise BadRequest(f"{len(found)} network volumes are named {name}", hint, scope="account")
    return found[0]


def _seen(volume: _Volume) -> SeenVolume:
    return SeenVolume(
        id=volume.id, state="ready", size=volume.size, hourly_cost=_hourly_cost(volume.size, volume.type)
    )


def _hourly_cost(size: int, tier: str) -> float:
    standard = 0.07 * min(size, 1000) + 0.05 * max(size - 1000, 0)
    return (standard if tier == "STANDARD" else 0.14 * size) / HOURS_A_MONTH
