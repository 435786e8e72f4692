"""Finds anysky's and SkyPilot's machines by their labels alone."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from anysky.catalog.gcp import TPU_TYPE
from anysky.providers.clouds.gcp import hardware, instances, names, tpus
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Disabled, Item
from anysky.providers.clouds.gcp.placement import RECORD_KEY, Placed, Record
from anysky.providers.contract import Node, TaggedGroup
from anysky.providers.errors import ProviderError

_LABELS = (names.GROUP_LABEL, "skypilot-cluster-name", "ray-cluster-name")


async def find_everywhere(project: Project) -> tuple[list[TaggedGroup], list[str]]:
    (machines, unreached), (slices, notes) = await asyncio.gather(
        project.everywhere(project.path, "instances"), _slices(project)
    )
    notes += map(_unreached, unreached)
    groups = [_of_machines(name, members) for name, members in _grouped(machines)]
    groups += [_of_slices(name, members) for name, members in _grouped(slices)]
    return sorted(groups, key=lambda group: (group.launched_at, group.name)), sorted(set(notes))


async def _slices(project: Project) -> tuple[list[Item], list[str]]:
    """Those still in the queue count too, since they will bill."""
    anywhere = project.location("-")
    try:
        of_nodes, of_orders = await asyncio.gather(
            project.tpu.pages(f"{anywhere}/nodes"), project.tpu.pages(f"{anywhere}/queuedResources")
        )
    except Disabled:
        return [], []
    except ProviderError as error:
        return [], [f"Cannot look for TPUs on gcp: {error.message}."]
    made = [each for page in of_nodes for each in page.get("nodes", [])]
    orders = [each for page in of_orders for each in page.get("queuedResources", [])]
    notes = [_unreached(place) for page in of_nodes + of_orders for place in page.get("unreachable", [])]
    return [*made, *(each for order in orders for each in _awaited(order))], notes


def _unreached(place: str) -> str:
    return f"Cannot look in gcp/{names.last(place)}: GCP could not reach it."


def _awaited(order: Item) -> Iterator[Item]:
    if order.get("state", {}).get("state") not in tpus.IN_THE_QUEUE:
        return
    for spec in order.get("tpu", {}).get("nodeSpec", []):
        several = spec.get("multisliceParams", {})
        numbered = [
            f"{several.get('nodeIdPrefix')}-{number}" for number in range(several.get("nodeCount", 0))
        ]
        for name in numbered or [spec.get("nodeId", "")]:
            path = f"{order['name'].partition('/queuedResources/')[0]}/nodes/{name}"
            state = {"state": "CREATING", "schedulingConfig": {"spot": "spot" in order}}
            yield spec["node"] | state | {"name": path, "createTime": order["createTime"]}


def _grouped(listed: list[Item]) -> list[tuple[str, list[Item]]]:
    groups = defaultdict(list)
    for each in sorted(listed, key=lambda each: each["name"]):
        labels = each.get("labels", {})
        if name := next((labels[key] for key in _LABELS if key in labels), None):
            groups[name].append(each)
    return list(groups.items())


def _of_machines(name: str, members: list[Item]) -> TaggedGroup:
    first = members[0]
    record = _record(name, first, instances.metadata_of(first))
    places = [names.place_in(name, each["name"]) or (number, None) for number, each in enumerate(members)]
    internal = record is not None and record.internal
    scheduling = first.get("scheduling", {})
    return _group(
        name,
        first,
        record,
        [instances.as_node(each, internal, *place) for each, place in zip(members, places, strict=True)],
        zone=names.last(first["zone"]),
        instance_type=names.last(first["machineType"]),
        accelerators=hardware.cards_in(first.get("guestAccelerators", [])),
        use_spot=scheduling.get("provisioningModel") == "SPOT" or bool(scheduling.get("preemptible")),
        disk_size=sum(int(disk.get("diskSizeGb", 0)) for disk in first.get("disks", []) if disk.get("boot")),
        launched_at=instances.seconds(first["creationTimestamp"]),
    )


def _of_slices(name: str, members: list[Item]) -> TaggedGroup:
    first = members[0]
    record = _record(name, first, first.get("metadata", {}))
    internal, nodes = record is not None and record.internal, []
    for number, each in enumerate(members):
        nodes += tpus.as_nodes(
            each, (names.place_in(name, names.last(each["name"])) or (number,))[0], internal
        )
    scheduling = first.get("schedulingConfig", {})
    return _group(
        name,
        first,
        record,
        nodes,
        zone=first["name"].split("/")[3],
        instance_type=TPU_TYPE,
        accelerators={f"tpu-{first.get('acceleratorType')}": 1},
        use_spot=bool(scheduling.get("spot") or scheduling.get("preemptible")),
        disk_size=0,
        launched_at=instances.seconds(first["createTime"]),
    )


def _record(group_name: str, member: Item, metadata: dict[str, str]) -> Record | None:
    """None for SkyPilot's, and for a copy that someone made of one of ours."""
    if names.place_in(group_name, names.last(member["name"])):
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(metadata.get(RECORD_KEY, ""), type=Record)
    return None


def _group(
    name: str,
    first: Item,
    record: Record | None,
    nodes: list[Node],
    zone: str,
    **fields: Any,
) -> TaggedGroup:
    region, labels = names.region_of(zone), first["labels"]
    placed = record and Placed(record=record)
    return TaggedGroup(
        name=name,
        cluster_name=record.cluster_name if record else name,
        owner=record.owner if record else labels.get("skypilot-user"),
        made_by="anysky" if names.GROUP_LABEL in labels else "skypilot",
        region=region,
        zone=zone,
        nodes=sorted(nodes, key=lambda node: node.rank),
        placement=msgspec.to_builtins(placed) if placed else {},
        container_image=record.container if record else None,
        **fields,
    )
