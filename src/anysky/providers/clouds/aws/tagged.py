"""Finds anysky's and SkyPilot's machines by their tags alone."""

import asyncio
from collections import defaultdict

import msgspec

from anysky.providers.clouds.aws import clones, markets
from anysky.providers.clouds.aws.api import GROUP_TAG, Connection, Item, Region, tags_of
from anysky.providers.clouds.aws.instances import as_node
from anysky.providers.clouds.aws.placement import CLUSTER_TAG, IMAGE_TAG, OWNER_TAG, Placed
from anysky.providers.clouds.aws.settings import Settings
from anysky.providers.contract import TaggedGroup
from anysky.providers.errors import CredentialsError, ProviderError

_SKYPILOT_TAG = "skypilot-cluster-name"
_NOT_GONE = ["pending", "running", "stopping", "stopped"]


async def find_everywhere(connection: Connection, settings: Settings) -> tuple[list[TaggedGroup], list[str]]:
    groups: list[TaggedGroup] = []
    notes: list[str] = []

    async def search(name: str) -> None:
        try:
            groups.extend(await _find(connection.region(name), settings))
        except ProviderError as error:
            notes.append(f"Cannot look in aws/{name}: {error.message}.")

    await asyncio.gather(*map(search, await markets.enabled_regions(connection)))
    return sorted(groups, key=lambda group: (group.launched_at, group.name)), sorted(notes)


async def _find(region: Region, settings: Settings) -> list[TaggedGroup]:
    by_group: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for each in await region.instances(
        {"tag-key": [GROUP_TAG, _SKYPILOT_TAG], "instance-state-name": _NOT_GONE}
    ):
        tags = tags_of(each)
        key = GROUP_TAG if GROUP_TAG in tags else _SKYPILOT_TAG
        by_group[key, tags[key]].append(each)
    found = []
    for (key, name), instances in by_group.items():
        instances.sort(key=lambda each: (each.get("AmiLaunchIndex", 0), each["InstanceId"]))
        first, tags, is_ours = instances[0], tags_of(instances[0]), key == GROUP_TAG
        found.append(
            TaggedGroup(
                name=name,
                cluster_name=tags.get(CLUSTER_TAG, name),
                owner=tags.get(OWNER_TAG if is_ours else "skypilot-user"),
                made_by="anysky" if is_ours else "skypilot",
                region=region.name,
                zone=first.get("Placement", {}).get("AvailabilityZone"),
                instance_type=first.get("InstanceType"),
                use_spot=first.get("InstanceLifecycle") == "spot",
                disk_size=await _disk_size(region, first),
                launched_at=first["LaunchTime"].timestamp(),
                nodes=[
                    as_node(each, settings.internal, None if is_ours else number)
                    for number, each in enumerate(instances)
                ],
                placement=msgspec.to_builtins(_placed(region, settings, first)) if is_ours else {},
                container_image=tags.get(IMAGE_TAG),
            )
        )
    return found


async def _disk_size(region: Region, instance: Item) -> int:
    """0 without the permission to ask, which must not hide the machine itself."""
    try:
        volumes = await region.find(
            "DescribeVolumes", "Volumes", {"attachment.instance-id": [instance["InstanceId"]]}
        )
    except CredentialsError:
        return 0
    return sum(volume["Size"] for volume in volumes)


def _placed(region: Region, settings: Settings, instance: Item) -> Placed:
    tags = tags_of(instance)
    return Placed(
        region=region.name,
        user=tags.get(clones.USER_TAG, "ubuntu"),
        internal=settings.internal,
        ssm=settings.ssm,
        proxy_command=settings.proxy_command(region.name),
        packed=instance.get("Placement", {}).get("GroupName") == f"anysky-{tags[GROUP_TAG]}",
        cloned_from=tags.get(clones.SOURCE_TAG),
    )
