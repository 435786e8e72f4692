"""Disks and their prices. Every tier is gp3, whose speed is bought apart from its size."""

from anysky.api.volumes import HOURS_A_MONTH
from anysky.providers.clouds.aws.api import Item
from anysky.spec.resources import ResourceSpec

# Operations and MiB a second.
_SPEEDS = {
    "low": (3000, 125),
    "medium": (3000, 250),
    "high": (7000, 500),
    "ultra": (16000, 1000),
    "best": (16000, 1000),
}
_INCLUDED = _SPEEDS["low"]
_MOST_IOPS_PER_GB = 500
# Dollars a month in us-east-1.
_PER_GB, _PER_IOPS, _PER_MIB = 0.08, 0.005, 0.04
# Of the kinds that only a volume that exists can be: for each GB, and each operation a second.
_OTHER_KINDS = {
    "gp2": (0.10, 0),
    "io1": (0.125, 0.065),
    "io2": (0.125, 0.065),
    "st1": (0.045, 0),
    "sc1": (0.015, 0),
    "standard": (0.05, 0),
}


def volume(resources: ResourceSpec, encrypted: bool) -> Item:
    iops, throughput = speed(resources.disk_size, resources.disk_tier)
    sized = {"VolumeType": "gp3", "VolumeSize": resources.disk_size, "Iops": iops, "Throughput": throughput}
    # `Encrypted: false` would be refused where the image or the account's default is encrypted.
    return {**sized, "DeleteOnTermination": True, **({"Encrypted": True} if encrypted else {})}


def hourly_cost(resources: ResourceSpec) -> float:
    return hourly_cost_of({**volume(resources, encrypted=False), "Size": resources.disk_size})


def hourly_cost_of(disk: Item) -> float:
    iops, throughput = disk.get("Iops", 0), disk.get("Throughput", 0)
    if prices := _OTHER_KINDS.get(disk.get("VolumeType", "")):
        return float(disk["Size"] * prices[0] + iops * prices[1]) / HOURS_A_MONTH
    extra = max(0, iops - _INCLUDED[0]) * _PER_IOPS + max(0, throughput - _INCLUDED[1]) * _PER_MIB
    return float(disk["Size"] * _PER_GB + extra) / HOURS_A_MONTH


def speed(size: int, tier: str | None) -> tuple[int, int]:
    iops, throughput = _SPEEDS[tier or "medium"]
    iops = max(_INCLUDED[0], min(iops, size * _MOST_IOPS_PER_GB))
    return iops, min(throughput, iops // 4)
