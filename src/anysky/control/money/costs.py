"""The cost report."""

import datetime
from collections.abc import Collection, Iterator
from typing import Literal

from msgspec.structs import replace

from anysky.api.money import CostRow, Grouping
from anysky.control import views
from anysky.state import clusters, usage, volumes
from anysky.state.database import Transaction
from anysky.state.rows import Cluster
from anysky.state.usage import Span
from anysky.state.volumes import Volume

_DAY = 86400


def cost_report(tx: Transaction, by: Grouping, days: float | None) -> list[CostRow]:
    """Only what was spent in the last `days` counts. Days come newest first, and the rest dearest first."""
    start = 0 if days is None else max(0, tx.now - days * _DAY)
    spans = usage.spans_since(tx, start)
    disks = volumes.by_id(tx, {span.group_name for span in spans})
    owners: dict[str, Cluster | Volume] = {
        holder: disks.get(holder) or clusters.get(tx, holder)
        for holder in {span.cluster_id for span in spans}
    }
    shares: dict[str, list[tuple[Span, float]]] = {}
    for span in spans:
        if by == "day":
            parts = list(_by_day(span, start, tx.now))
        else:
            whose = {"user": owners[span.cluster_id].owner, "workspace": span.workspace}
            key = {"cluster": span.cluster_id, "cloud": span.cloud, **whose}[by]
            parts = [(key, span.hours(start, tx.now))]
        for key, hours in parts:
            shares.setdefault(key, []).append((span, hours))
    rows = [_row(key, parts, disks) for key, parts in shares.items()]
    if by == "cluster":
        for index, row in enumerate(rows):
            holder, latest = owners[row.name], shares[row.name][-1][0].group_name
            if isinstance(holder, Volume):
                rows[index] = _described_volume(row, holder)
            else:
                rows[index] = _described(
                    tx, row, holder, (latest in disks and disks[latest].group_name) or latest
                )
    if by == "day":
        return sorted(rows, key=lambda row: row.name, reverse=True)
    return sorted(rows, key=lambda row: (-row.total_cost, -(row.launched_at or 0), row.name))


def _by_day(span: Span, start: float, now: float) -> Iterator[tuple[str, float]]:
    first, last = max(start, span.started_at), span.ended_at or now
    for midnight in range(int(first // _DAY * _DAY), int(last) + 1, _DAY):
        if hours := span.hours(max(start, midnight), min(now, midnight + _DAY)):
            yield datetime.datetime.fromtimestamp(midnight, datetime.UTC).date().isoformat(), hours


def _row(name: str, parts: list[tuple[Span, float]], volume_ids: Collection[str]) -> CostRow:
    nodes = sum(span.node_rate * hours for span, hours in parts)
    disks = sum(span.disk_rate * hours for span, hours in parts)
    machines = [(span, hours) for span, hours in parts if span.group_name not in volume_ids]
    return CostRow(
        name=name,
        duration=round(sum(hours for span, hours in machines if span.is_running) * 3600, 3),
        stopped_duration=round(sum(hours for span, hours in machines if not span.is_running) * 3600, 3),
        node_cost=round(nodes, 6),
        disk_cost=round(disks, 6),
        total_cost=round(nodes + disks, 6),
    )


def _described(tx: Transaction, row: CostRow, cluster: Cluster, latest_group: str) -> CostRow:
    offer = clusters.get_group(tx, latest_group).offer
    return replace(
        row,
        name=cluster.name,
        status="TERMINATED" if cluster.ended_at else cluster.status,
        user_name=cluster.owner,
        cloud=offer.cloud,
        resources_str=views.resources_text(offer, cluster.num_nodes),
        num_nodes=cluster.num_nodes,
        launched_at=int(cluster.launched_at),
    )


def _described_volume(row: CostRow, volume: Volume) -> CostRow:
    return replace(
        row,
        name=volume.name,
        status="VOLUME" if volume.live_name else "DELETED",
        user_name=volume.owner,
        cloud=volume.pin.cloud,
        resources_str=f"{volume.size} GB volume ({volume.spec.type})",
        num_nodes=0,
        launched_at=int(volume.created_at),
    )


def daily(
    tx: Transaction, by: Literal["user", "workspace", "cloud"], days: int
) -> dict[str, dict[str, float]]:
    """By group, the dearest first, and then by date: for that many days, of which today is the last."""
    start = (tx.now // _DAY - days + 1) * _DAY
    owners, found = usage.owners_since(tx, start) if by == "user" else {}, dict[str, dict[str, float]]()
    for span in (each for each in usage.spans_since(tx, start) if each.rate):
        key = {"user": owners.get(span.cluster_id, ""), "workspace": span.workspace, "cloud": span.cloud}[by]
        of_group = found.setdefault(key, {})
        for day, hours in _by_day(span, start, tx.now):
            of_group[day] = of_group.get(day, 0) + span.rate * hours
    return dict(sorted(found.items(), key=lambda item: -sum(item[1].values())))
