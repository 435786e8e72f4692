"""The OS disk and its price. On Azure a disk's speed and price both go by its size, in steps."""

from anysky.api.plans import Offer
from anysky.api.volumes import HOURS_A_MONTH
from anysky.providers.clouds.azure.arm import Item
from anysky.providers.errors import BadRequest
from anysky.spec.resources import ResourceSpec

# Dollars a month in East US, for a Standard SSD and a Premium SSD of up to that many GiB.
_PRICES = {
    32: (2.40, 5.28),
    64: (4.80, 10.21),
    128: (9.60, 19.71),
    256: (19.20, 38.02),
    512: (38.40, 73.22),
    1024: (76.80, 135.17),
    2048: (153.60, 259.05),
    4095: (307.20, 495.57),
}
_LARGEST = max(_PRICES)
_LEAST_FOR_TIER = {"high": 1024, "ultra": 2048, "best": 2048}
_UBUNTU_GB, _HPC_IMAGE_GB = 30, 64  # Azure refuses a disk that is smaller than its image


def size_for_image(offer: Offer, resources: ResourceSpec) -> int:
    is_hpc = bool(offer.accelerators) or resources.network_tier == "best"
    return max(resources.disk_size, _HPC_IMAGE_GB if is_hpc else _UBUNTU_GB)


def size_of(offer: Offer, resources: ResourceSpec) -> int:
    return max(size_for_image(offer, resources), _LEAST_FOR_TIER.get(resources.disk_tier or "", 0))


def os_disk(offer: Offer, resources: ResourceSpec, has_premium: bool) -> Item:
    if resources.disk_size > _LARGEST:
        raise BadRequest(f"Azure's OS disks hold up to {_LARGEST} GB", "Lower `disk_size`.", scope="account")
    if resources.disk_tier in ("high", "ultra") and not has_premium:
        hint = "Sizes with an `s` in their name do, such as Standard_D8s_v5."
        raise BadRequest(f"it takes no Premium SSD, which `disk_tier: {resources.disk_tier}` needs", hint)
    is_premium = has_premium and resources.disk_tier != "low"
    return {
        "createOption": "FromImage",
        "deleteOption": "Delete",
        "caching": "ReadWrite",
        "diskSizeGB": size_of(offer, resources) if is_premium else size_for_image(offer, resources),
        "managedDisk": {"storageAccountType": "Premium_LRS" if is_premium else "StandardSSD_LRS"},
    }


def hourly_cost(offer: Offer, resources: ResourceSpec) -> float:
    step = next((step for step in _PRICES if step >= size_of(offer, resources)), _LARGEST)
    return _PRICES[step][resources.disk_tier != "low"] / HOURS_A_MONTH
