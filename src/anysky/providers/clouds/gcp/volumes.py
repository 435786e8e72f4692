"""Persistent Disk and Hyperdisk volumes."""

import re
from collections.abc import Callable
from typing import Any

from anysky.providers.clouds.gcp import disks, names
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Item
from anysky.providers.clouds.gcp.settings import Settings
from anysky.providers.contract import GroupSpec, Node
from anysky.providers.errors import BadRequest, NotReady
from anysky.providers.volumes import (
    PlacedVolume,
    SeenVolume,
    Terms,
    VolumeOrder,
    Volumes,
    require_size,
    take_only,
)
from anysky.spec.clouds.gcp import CLOUD
from anysky.spec.storage import VolumeSpec
from anysky.spec.volumes import Source

_FEWEST_GB, _MOST_GB = 10, 65536
_DEFAULT_REGION = "us-central1"
_TYPES = ("pd-standard", "pd-balanced", "pd-ssd", disks.HYPERDISK)
_STATES: dict[str, Any] = {
    "CREATING": "pending",
    "RESTORING": "pending",
    "READY": "ready",
    "DELETING": "deleting",
}


class PersistentDisks(Volumes):
    types = CLOUD.volume_types
    honours_token = True

    def __init__(self, connect: Callable[[], Project], settings: Settings) -> None:
        self._connect = connect
        self._settings = settings

    def terms(self, spec: VolumeSpec, lasts: bool) -> Terms:
        take_only(spec, "disk_tier", "disk_type")
        require_size(spec)
        if spec.use_existing:
            unused = {"config": spec.config, "labels": spec.labels}
            return Terms(
                "one node",
                notes=[f"`{k}` has no effect on a volume that exists." for k in unused if unused[k]],
            )
        if spec.config.get("disk_type", _TYPES[0]) not in _TYPES:
            raise BadRequest(f"`config.disk_type` is one of {', '.join(_TYPES)}", scope="account")
        if (spec.size or 0) > _MOST_GB:
            raise BadRequest(f"a disk on GCP has at most {_MOST_GB:,} GB", scope="account")
        notes = [f"The volume gets {_FEWEST_GB} GB, the least that GCP makes."] * (
            (spec.size or 0) < _FEWEST_GB
        )
        return Terms("one node", _seen({"name": "", **_shape(spec, None)}).hourly_cost, notes)

    async def place(self, order: VolumeOrder, group: GroupSpec | None) -> PlacedVolume:
        project, spec = self._connect(), order.spec
        region, zone = (order.region or "").lower(), (order.zone or "").lower()
        if not re.fullmatch("[a-z0-9-]*", region + zone):
            raise BadRequest(f"GCP has no place {order.zone or order.region}", scope="region")
        placement: Item = {}
        if spec.use_existing:
            disk = await _existing(project, spec.name, region, zone)
            zone = names.last(disk["zone"])
        else:
            home = project.variables.get("CLOUDSDK_COMPUTE_REGION") or _DEFAULT_REGION
            zone = zone or await project.first_zone(region or home)
            labels = names.checked_labels(self._settings.labels | spec.labels)
            labels |= {
                "anysky-volume": names.as_label(spec.name),
                "anysky-owner": names.as_label(order.owner),
            }
            disk = {"name": names.stem(order.name), "labels": labels, **_shape(spec, group)}
            placement["request"] = disk | {"type": f"{project.zone(zone)}/diskTypes/{disk['type']}"}
        placement["path"] = f"{project.zone(zone)}/disks/{disk['name']}"
        # Credentials that cannot read disks could make one, and never see it gone.
        await project.compute.find(placement["path"])
        source = Source("disk", order.name, details={"type": names.last(disk["type"])})
        return PlacedVolume(
            source=source, sharing="one node", placement=placement, region=names.region_of(zone), zone=zone
        )

    async def create(self, order: VolumeOrder) -> SeenVolume:
        project, path = self._connect(), order.placement["path"]
        await project.ensure(
            path.rpartition("/")[0], order.placement["request"], "making the disk", rents=True
        )
        return _seen(order.placement["request"] | {"status": "CREATING"})

    async def look(self, order: VolumeOrder) -> SeenVolume | None:
        found = await self._connect().compute.find(order.placement["path"])
        return _seen(found) if found else None

    async def delete(self, order: VolumeOrder) -> None:
        seen = await self.look(order)
        if seen and seen.holder:
            raise (BadRequest if order.lasts else NotReady)(f"it is attached to {seen.holder}")
        if seen and seen.state != "deleting":
            await self._connect().compute.remove(order.placement["path"])

    async def attach(self, order: VolumeOrder, group: GroupSpec, head: Node) -> list[str]:
        project, path, seen = self._connect(), order.placement["path"], await self.look(order)
        if seen is None:
            raise BadRequest("it is not there any more", scope="account")
        if seen.holder not in (None, head.id):
            raise BadRequest(f"it is attached to {seen.holder}", "Detach it there.", scope="account")
        device = f"anysky-{names.request_id(order.name)[:8]}"
        if seen.holder is None:
            # One that is to last no longer than its cluster goes with a node that deletes itself.
            body = {"source": path, "deviceName": device, "autoDelete": not order.lasts}
            machine = f"{path.partition('/disks/')[0]}/instances/{head.id}"
            operation = await project.compute.call("POST", f"{machine}/attachDisk", body)
            await project.finish(operation, "attaching it")
        return [f"/dev/disk/by-id/google-{device}"]


def _shape(spec: VolumeSpec, group: GroupSpec | None) -> Item:
    size, tier = max(spec.size or 0, _FEWEST_GB), spec.config.get("disk_tier")
    kind = spec.config.get("disk_type") or disks.type_for(group.offer.instance_type if group else None, tier)
    return {"type": kind, "sizeGb": str(size), **disks.speed(kind, size, tier)}


def _seen(disk: Item) -> SeenVolume:
    status, size = disk.get("status", "CREATING"), int(disk["sizeGb"])
    return SeenVolume(
        id=disk["name"],
        state=_STATES.get(status, "broken"),
        reason=None if status in _STATES else f"GCP reports it as {status}",
        size=size,
        hourly_cost=disks.hourly_cost(names.last(disk["type"]), size, disk),
        holder=next(map(names.last, disk.get("users", [])), None),
    )


async def _existing(project: Project, name: str, region: str, zone: str) -> Item:
    listed, _ = await project.everywhere(project.path, "disks")
    zonal = [(each, names.last(each["zone"])) for each in listed if each["name"] == name and "zone" in each]
    found = [each for each, own in zonal if zone in ("", own) and region in ("", names.region_of(own))]
    if len(found) != 1:
        problem = f"{zone or region or project.id} has {len(found) or 'no'} zonal disks of that name"
        raise BadRequest(problem, "Give the disk's name as `name`, and gcp/REGION/ZONE as `infra`.")
    return found[0]
