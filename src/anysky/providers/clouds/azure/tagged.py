"""Finds anysky's and SkyPilot's machines by their tags alone."""

import time
from collections import defaultdict
from dataclasses import replace

import msgspec

from anysky.providers.clouds.azure.arm import Arm, together
from anysky.providers.clouds.azure.network import Network
from anysky.providers.clouds.azure.placement import CLUSTER_TAG, GROUP_TAG, IMAGE_TAG, OWNER_TAG, Placed
from anysky.providers.clouds.azure.settings import Settings
from anysky.providers.clouds.azure.states import Machine, as_node
from anysky.providers.contract import Node, TaggedGroup

_SKYPILOT_TAG = "skypilot-cluster-name"


async def find_everywhere(arm: Arm, settings: Settings) -> list[TaggedGroup]:
    """One listing covers every region and resource group that the login may read."""
    by_group: dict[tuple[str, str], list[Machine]] = defaultdict(list)
    listed = await arm.every(f"{arm.subscription}/providers/Microsoft.Compute/virtualMachines", Machine)
    tagged = [each for each in listed if each.tag(GROUP_TAG) or each.tag(_SKYPILOT_TAG)]
    for machine in await together(arm.find(each.id, Machine, expand="instanceView") for each in tagged):
        if machine is not None:
            key = GROUP_TAG if machine.tag(GROUP_TAG) else _SKYPILOT_TAG
            by_group[key, machine.tag(key) or ""].append(machine)
    groups = await together(
        _group(arm, settings, name, key == GROUP_TAG, machines) for (key, name), machines in by_group.items()
    )
    return sorted(groups, key=lambda group: (group.launched_at, group.name))


async def _group(
    arm: Arm, settings: Settings, name: str, is_ours: bool, machines: list[Machine]
) -> TaggedGroup:
    machines.sort(key=lambda each: (each.rank, each.name))
    first, properties = machines[0], machines[0].properties
    placed = Placed(
        region=first.location.lower(),
        home=first.id.partition("/providers/")[0],
        internal=settings.internal,
        releases_itself=first.principal is not None,
        is_close=properties.proximity_placement_group is not None,
        shares_fabric=properties.availability_set is not None,
    )

    async def node(number: int, machine: Machine) -> Node:
        found = as_node(machine) if is_ours else replace(as_node(machine), rank=number)
        if not (is_ours and machine.interface and found.state == "running"):
            return found
        address, internal_address = await Network(arm, placed, name).addresses(machine.interface)
        return replace(found, address=address, internal_address=internal_address)

    disk = properties.storage_profile and properties.storage_profile.os_disk
    return TaggedGroup(
        name=name,
        cluster_name=first.tag(CLUSTER_TAG) or name,
        owner=first.tag(OWNER_TAG if is_ours else "skypilot-user"),
        made_by="anysky" if is_ours else "skypilot",
        region=placed.region,
        zone=None,
        instance_type=properties.hardware_profile.vm_size if properties.hardware_profile else None,
        use_spot=first.is_spot,
        disk_size=disk.size if disk else 0,
        launched_at=properties.time_created.timestamp() if properties.time_created else time.time(),
        nodes=await together(node(*each) for each in enumerate(machines)),
        placement=msgspec.to_builtins(placed) if is_ours else {},
        container_image=first.tag(IMAGE_TAG),
    )
