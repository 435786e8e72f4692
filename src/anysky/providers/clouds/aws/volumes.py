"""EBS volumes."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from anysky.providers.clouds.aws import disks, failures, markets
from anysky.providers.clouds.aws.api import Connection, Item, Region, tagging, tags_of
from anysky.providers.clouds.aws.placement import OWNER_TAG, as_tags
from anysky.providers.clouds.aws.settings import Settings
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
from anysky.spec.clouds.aws import CLOUD
from anysky.spec.storage import VolumeSpec
from anysky.spec.volumes import Source

VOLUME_TAG = "anysky-volume"
_MOST_GB = 65536
# From the end, since images give the first letters to instance stores, which no listing shows.
_LETTERS = "ponmlkjihgf"
_STATES: dict[str, Any] = {
    "creating": "pending",
    "available": "ready",
    "in-use": "ready",
    "deleting": "deleting",
}


class Ebs(Volumes):
    types = CLOUD.volume_types
    honours_token = True

    def __init__(self, connect: Callable[[], Awaitable[Connection]], settings: Settings) -> None:
        self._connect = connect
        self._settings = settings

    def terms(self, spec: VolumeSpec, lasts: bool) -> Terms:
        take_only(spec, "disk_tier")
        require_size(spec)
        if spec.use_existing:
            unused = {"config.disk_tier": spec.config, "labels": spec.labels}
            notes = [f"`{key}` has no effect on a volume that exists." for key in unused if unused[key]]
            return Terms("one node", notes=notes)
        if (spec.size or 0) > _MOST_GB:
            raise BadRequest(f"an EBS volume has at most {_MOST_GB:,} GB", scope="account")
        return Terms("one node", disks.hourly_cost_of(_shape(spec)))

    async def place(self, order: VolumeOrder, group: GroupSpec | None) -> PlacedVolume:
        connection, spec = await self._connect(), order.spec
        named = order.region or (order.zone or "").rstrip("abcdefghijklmnopqrstuvwxyz")
        name = named.lower() if order.region or "-az" not in named else ""
        name, enabled = name or (await connection.login()).region, await markets.enabled_regions(connection)
        if name not in enabled:
            raise BadRequest(f"the account has no region {name}", scope="region")
        region = connection.region(name)
        zone = await _zone_named(region, order.zone) if order.zone else None
        placement: Item = {"region": name}
        if spec.use_existing:
            found = await _existing(region, spec.name, zone)
            zone, placement["id"] = found["AvailabilityZone"], found["VolumeId"]
        else:
            # Credentials that cannot list volumes could make one, and never see it gone.
            await region.find("DescribeVolumes", "Volumes", {f"tag:{VOLUME_TAG}": [order.name]})
            zone = zone or min((await markets.zones_in(region)).values())
            labels = as_tags(self._settings.labels | spec.labels)
            tags = {"Name": spec.name, **labels, VOLUME_TAG: order.name, OWNER_TAG: order.owner}
            placement["request"] = {
                "ClientToken": order.name,
                "AvailabilityZone": zone,
                "TagSpecifications": tagging(tags, "volume"),
                **_shape(spec),
                **({"Encrypted": True} if self._settings.encrypted else {}),
            }
        source = Source("disk", order.name)
        return PlacedVolume(source=source, sharing="one node", placement=placement, region=name, zone=zone)

    async def create(self, order: VolumeOrder) -> SeenVolume:
        reply = await (await self._region(order)).call("CreateVolume", **order.placement["request"])
        if not reply.get("VolumeId"):
            raise failures.unanswered("CreateVolume", "the reply names no volume")
        return _seen(reply)

    async def look(self, order: VolumeOrder) -> SeenVolume | None:
        found = await self._find(order)
        return _seen(found) if found else None

    async def delete(self, order: VolumeOrder) -> None:
        found = await self._find(order)
        if found and (holder := _seen(found).holder):
            raise (BadRequest if order.lasts else NotReady)(f"it is attached to {holder}")
        if (volume_id := found["VolumeId"] if found else order.known_id) is None:
            return
        if not found or found["State"] not in ("creating", "deleting"):
            region = await self._region(order)
            await region.call_unless(["InvalidVolume.NotFound"], "DeleteVolume", VolumeId=volume_id)

    async def attach(self, order: VolumeOrder, group: GroupSpec, head: Node) -> list[str]:
        region, found = await self._region(order), await self._find(order)
        if found is None:
            raise BadRequest("it is not there any more", scope="account")
        own = next((each for each in _attachments(found) if each["InstanceId"] == head.id), None)
        if own is None and (holder := _seen(found).holder):
            raise BadRequest(f"it is attached to {holder}", "Detach it there.", scope="account")
        if own is None:
            where = {"InstanceId": head.id, "Device": await _free_device(region, head.id)}
            # A listing can lag behind the last try's attachment, and behind the instance's state.
            lagging = ["VolumeInUse", "IncorrectState", "IncorrectInstanceState"]
            await region.call_unless(lagging, "AttachVolume", VolumeId=found["VolumeId"], **where)
        if own is None or own["State"] != "attached":
            raise NotReady("attaching it")
        if not (order.lasts or own.get("DeleteOnTermination")):
            # So that it goes with a node that deletes itself while the server is off.
            mapping = {"DeviceName": own["Device"], "Ebs": {"DeleteOnTermination": True}}
            await region.call("ModifyInstanceAttribute", InstanceId=head.id, BlockDeviceMappings=[mapping])
        serial = found["VolumeId"].replace("-", "")
        # Nitro shows it as NVMe, under a number that can change at each boot. Xen keeps its letter.
        return [f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{serial}", f"/dev/xvd{own['Device'][-1]}"]

    async def _region(self, order: VolumeOrder) -> Region:
        return (await self._connect()).region(order.placement["region"])

    async def _find(self, order: VolumeOrder) -> Item | None:
        """By its id once that is known, so that a tag changed by hand neither hides it nor names another."""
        known = order.known_id or order.placement.get("id")
        where = {"volume-id": [known]} if known else {f"tag:{VOLUME_TAG}": [order.name]}
        for each in await (await self._region(order)).find("DescribeVolumes", "Volumes", where):
            is_it = each["VolumeId"] == known if known else tags_of(each).get(VOLUME_TAG) == order.name
            if is_it and each["State"] != "deleted":
                return each
        return None


def _shape(spec: VolumeSpec) -> Item:
    iops, throughput = disks.speed(spec.size or 1, spec.config.get("disk_tier", "low"))
    return {"VolumeType": "gp3", "Size": spec.size, "Iops": iops, "Throughput": throughput}


def _attachments(volume: Item) -> list[Item]:
    return [each for each in volume.get("Attachments", []) if each.get("State") != "detached"]


def _seen(volume: Item) -> SeenVolume:
    status = volume.get("State", "creating")
    return SeenVolume(
        id=volume["VolumeId"],
        state=_STATES.get(status, "broken"),
        reason=None if status in _STATES else f"AWS reports it as {status}",
        size=volume["Size"],
        hourly_cost=disks.hourly_cost_of(volume),
        holder=next((each.get("InstanceId") or "an AWS service" for each in _attachments(volume)), None),
    )


async def _zone_named(region: Region, asked: str) -> str:
    zones = await markets.zones_in(region)
    name = zones.get(asked.lower(), asked.lower())
    if name not in zones.values():
        hint = f"It has {', '.join(sorted(zones.values()))}."
        raise BadRequest(f"{region.name} has no zone {asked}", hint, scope="zone")
    return name


async def _existing(region: Region, name: str, zone: str | None) -> Item:
    where = {"volume-id" if re.fullmatch("vol-[0-9a-f]+", name) else "tag:Name": [name]}
    listed = await region.find("DescribeVolumes", "Volumes", where)
    found = [
        each for each in listed if zone in (None, each["AvailabilityZone"]) and each["State"] != "deleted"
    ]
    if len(found) != 1:
        problem = f"{zone or region.name} has {len(found) or 'no'} volumes with that id or Name tag"
        raise BadRequest(problem, "Give the volume's id as `name`, and its region as `infra`.")
    return found[0]


async def _free_device(region: Region, instance_id: str) -> str:
    instances = await region.instances({"instance-id": [instance_id]})
    taken = {disk["DeviceName"][-1] for each in instances for disk in each.get("BlockDeviceMappings", [])}
    if (letter := next((each for each in _LETTERS if each not in taken), None)) is None:
        raise BadRequest(f"a node takes at most {len(_LETTERS)} EBS volumes", scope="account")
    return f"/dev/sd{letter}"
