"""A stopped head's disk as a new group's image. The image carries that group's tag, and goes with it."""

from anysky.providers.clouds.aws.api import GROUP_TAG, Item, Region, tagging, tags_of
from anysky.providers.errors import BadRequest, NotReady

USER_TAG = "anysky-login"
SOURCE_TAG = "anysky-cloned-from"
_PREFIX = "disk-of:"
_POLL_SECONDS = 2


def image_name(instance_id: str) -> str:
    return _PREFIX + instance_id


def source_in(name: str | None) -> str | None:
    return name.removeprefix(_PREFIX) if name and name.startswith(_PREFIX) else None


async def as_image(region: Region, source: str) -> Item:
    """What an image of it will be like."""
    found = await region.instances({"instance-id": [source], "instance-state-name": ["stopped"]})
    if not found:
        raise BadRequest(f"the machine to clone, {source}, is not there or not stopped", scope="account")
    alike = {key: found[0][key] for key in ("Architecture", "RootDeviceName")}
    return {"ImageId": f"the disk of {source}", "User": tags_of(found[0]).get(USER_TAG), **alike}


async def ensure(region: Region, source: str, name: str, tags: dict[str, str]) -> str:
    """An image's name is unique in its region, so asking again makes no second one."""
    found = await region.find("DescribeImages", "Images", {"name": [name]}, Owners=["self"])
    if not found:
        await region.call_unless(
            ["InvalidAMIName.Duplicate"],
            "CreateImage",
            InstanceId=source,
            Name=name,
            NoReboot=True,
            TagSpecifications=tagging(tags, "image", "snapshot"),
        )
    elif found[0]["State"] == "available":
        return str(found[0]["ImageId"])
    elif found[0]["State"] != "pending":
        cause = found[0].get("StateReason", {}).get("Message") or found[0]["State"]
        raise BadRequest(f"AWS could not copy the disk of {source}: {cause}", scope="account")
    raise NotReady("copying the disk, which can take many minutes", _POLL_SECONDS)


async def remove(region: Region, group_name: str) -> bool:
    where = {f"tag:{GROUP_TAG}": [group_name]}
    images = await region.find("DescribeImages", "Images", where, Owners=["self"])
    for image in images:
        gone = ["InvalidAMIID.NotFound", "InvalidAMIID.Unavailable"]
        await region.call_unless(gone, "DeregisterImage", ImageId=image["ImageId"])
    snapshots = await region.find("DescribeSnapshots", "Snapshots", where, OwnerIds=["self"])
    for snapshot in snapshots:
        later = ["InvalidSnapshot.NotFound", "InvalidSnapshot.InUse"]
        await region.call_unless(later, "DeleteSnapshot", SnapshotId=snapshot["SnapshotId"])
    return not images and not snapshots
