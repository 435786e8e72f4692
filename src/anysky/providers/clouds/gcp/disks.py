"""Disks and their prices. Older machines take Persistent Disk, newer ones only Hyperdisk."""

from anysky.api.volumes import HOURS_A_MONTH
from anysky.providers.clouds.gcp.failures import Item

HYPERDISK = "hyperdisk-balanced"
_TAKE_EVERY_PD = ("a2", "c2", "c2d", "e2", "f1", "g1", "m1", "m2", "n1", "n2", "n2d", "t2a", "t2d")
_TAKE_FAST_PD = ("a3", "c3", "c3d", "g2", "h3", "m3", "z3")
_TAKE_NO_HYPERDISK = ("a2", "c2", "c2d", "e2", "f1", "g1", "g2", "n1", "n2", "n2d", "t2a", "t2d")
_PD = {"low": "pd-standard", "medium": "pd-balanced"}
# A Hyperdisk's operations and MiB a second.
_SPEEDS = {"low": (3000, 140), "medium": (3000, 250), "high": (7000, 500)}
_FASTEST = (16000, 1000)
_MOST_IOPS_PER_GB = 500
# Dollars a month in us-central1.
_PER_GB = {"pd-standard": 0.04, "pd-balanced": 0.10, "pd-ssd": 0.17, "pd-extreme": 0.125, HYPERDISK: 0.08}
_PER_IOPS, _PER_MIB = 0.005, 0.04


def takes(machine_type: str, disk_type: str) -> bool:
    family = machine_type.partition("-")[0]
    if disk_type.startswith("hyperdisk"):
        return disk_type != HYPERDISK or family not in _TAKE_NO_HYPERDISK
    if machine_type.startswith("a3-ultragpu") or machine_type.endswith("-metal"):
        return False
    return family in _TAKE_EVERY_PD or (family in _TAKE_FAST_PD and disk_type != "pd-standard")


def type_for(machine_type: str | None, tier: str | None) -> str:
    kinds = (_PD.get(tier or "medium", "pd-ssd"), "pd-balanced")
    return next((kind for kind in kinds if machine_type is None or takes(machine_type, kind)), HYPERDISK)


def speed(disk_type: str, size: int, tier: str | None) -> Item:
    """What is bought apart from the size."""
    if disk_type != HYPERDISK:
        return {}
    iops, throughput = _SPEEDS.get(tier or "medium", _FASTEST)
    iops = min(iops, size * _MOST_IOPS_PER_GB)
    return {"provisionedIops": str(iops), "provisionedThroughput": str(min(throughput, iops // 4))}


def hourly_cost(disk_type: str, size: int, bought: Item) -> float:
    monthly = size * _PER_GB.get(disk_type, _PER_GB[HYPERDISK])
    if disk_type == HYPERDISK:
        iops, throughput = _SPEEDS["low"]
        monthly += max(0, int(bought.get("provisionedIops", 0)) - iops) * _PER_IOPS
        monthly += max(0, int(bought.get("provisionedThroughput", 0)) - throughput) * _PER_MIB
    return monthly / HOURS_A_MONTH
