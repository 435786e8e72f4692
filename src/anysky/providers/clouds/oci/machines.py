"""What a node is made of: its shape, its image, its boot volume and its tags."""

import re
from collections.abc import Iterator
from typing import Any

from anysky.api.plans import Offer
from anysky.api.volumes import HOURS_A_MONTH
from anysky.providers import nvidia_driver
from anysky.providers.clouds.oci.api import Camel, every
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.providers.rest.api import Api
from anysky.spec.resources import ResourceSpec

# The images turn away all but SSH, even from the cluster's own nodes. The security group is the firewall.
_OPEN_UP = """
for chain in INPUT FORWARD; do
  iptables -D $chain -j REJECT --reject-with icmp-host-prohibited 2>/dev/null
done
[ ! -f /etc/iptables/rules.v4 ] || sed -Ei '/^-A (INPUT|FORWARD) -j REJECT/d' /etc/iptables/rules.v4
! command -v firewall-cmd >/dev/null || systemctl disable --now firewalld
[ ! -x /usr/libexec/oci-growfs ] || /usr/libexec/oci-growfs -y
"""
BILLED_ANYWAY = "Oracle bills {} even while it is stopped"
_FLEXIBLE = re.compile(r"(.+)\$_(\d+)_(\d+)")  # the catalog's way to add vCPUs and memory
_BILLED_WHILE_STOPPED = re.compile(r"BM\.(GPU|Optimized)|VM\.GPU(?!\.A10\.)|\w+\.(DenseIO|HPC)")
_TAG = re.compile(r"skypilot:(cpu|gpu)-(ubuntu|oraclelinux)-?(\d*)")
_TAG_KEY = re.compile(r"[!-\-/-~]{1,100}")
_MOST_LABELS = 9  # of Oracle's ten free-form tags
_SMALLEST_GB, _LARGEST_GB = 50, 32768
_UNITS = {"high": 20, "ultra": 30, "best": 30}  # of performance, for each GB
_PER_GB, _PER_UNIT = 0.0255, 0.0017  # dollars a month


class _Image(Camel):
    id: str
    display_name: str
    compartment_id: str | None = None  # Oracle's own have none


def _threads(shape: str) -> int:
    """Of one OCPU."""
    return 1 if ".A1." in shape else 2


def shape_of(instance_type: str) -> dict[str, Any]:
    if not (sized := _FLEXIBLE.fullmatch(instance_type)):
        return {"shape": instance_type}
    size = {"ocpus": int(sized[2]) / _threads(sized[1]), "memoryInGBs": int(sized[3])}
    return {"shape": sized[1], "shapeConfig": size}


def type_of(shape: str, ocpus: float | None, memory_gb: float | None) -> str:
    if not (shape.endswith(".Flex") and ocpus and memory_gb):
        return shape
    return f"{shape}$_{ocpus * _threads(shape):g}_{memory_gb:g}"


def stop_ends_billing(instance_type: str) -> bool:
    """By Oracle's docs, for the plan. A launch also asks the API."""
    return _BILLED_WHILE_STOPPED.match(instance_type) is None


def default_tag(offer: Offer) -> str:
    return f"skypilot:{'gpu' if offer.accelerators else 'cpu'}-ubuntu-2204"


def _lacks_driver(offer: Offer, image: str) -> bool:
    """Only Oracle Linux comes with NVIDIA's."""
    return bool(offer.accelerators) and image.startswith("skypilot:gpu-ubuntu")


def boot_commands(offer: Offer, image: str) -> list[str]:
    return [_OPEN_UP, nvidia_driver.INSTALL] if _lacks_driver(offer, image) else [_OPEN_UP]


def notes_on(offer: Offer, image: str) -> Iterator[str]:
    if image.startswith("skypilot:") and any(release in image for release in ("1804", "2004")):
        yield f"{image} stands for Ubuntu 22.04 here."
    if _lacks_driver(offer, image):
        yield nvidia_driver.NOTE
    if not stop_ends_billing(offer.instance_type or ""):
        yield f"{BILLED_ANYWAY.format(offer.instance_type)}, so it can only be taken down."


async def image_id(api: Api, compartment: str, name: str, shape: str) -> str:
    if name.startswith("ocid1.image."):
        return name
    if not (tag := _TAG.fullmatch(name)):
        hint = "Give an image's OCID, or a tag such as skypilot:cpu-ubuntu-2404 or skypilot:gpu-oraclelinux9."
        raise BadRequest(f"Oracle has no image {name}", hint, scope="account")
    if tag[2] == "ubuntu":
        system, version = "Canonical Ubuntu", "24.04" if tag[3] >= "2404" else "22.04"
    else:
        system, version = "Oracle Linux", tag[3] or "9"
    with_driver = (tag[1], tag[2]) == ("gpu", "oraclelinux")
    asked = {"operatingSystem": system, "operatingSystemVersion": version, "lifecycleState": "AVAILABLE"}
    newest_first = {"sortBy": "TIMECREATED", "sortOrder": "DESC"}
    for each in await every(
        api, "/images", _Image, compartmentId=compartment, shape=shape, **asked, **newest_first
    ):
        is_for_gpus = "GPU" in each.display_name
        if each.compartment_id is None and is_for_gpus == with_driver and "Minimal" not in each.display_name:
            return each.id
    raise BadRequest(f"Oracle has no {system} {version} image for {shape} here", "Name one with `image_id`.")


def boot_volume(resources: ResourceSpec) -> dict[str, int]:
    if resources.disk_size > _LARGEST_GB:
        raise BadRequest(f"Oracle's boot volumes hold up to {_LARGEST_GB} GB", scope="account")
    return {"bootVolumeSizeInGBs": _size(resources), "bootVolumeVpusPerGB": _units(resources)}


def tags(group: GroupSpec) -> dict[str, str]:
    labels = group.resources.labels
    are_plain = all(_TAG_KEY.fullmatch(key) and len(value) <= 256 for key, value in labels.items())
    if not are_plain or len(labels) > _MOST_LABELS:
        hint = f"It takes {_MOST_LABELS}: keys of 100 characters without dots or spaces, and values of 256."
        raise BadRequest("the labels cannot be Oracle's tags", hint, scope="account")
    return labels | {"anysky-owner": group.owner}


def disk_hourly_cost(resources: ResourceSpec) -> float:
    return _size(resources) * (_PER_GB + _units(resources) * _PER_UNIT) / HOURS_A_MONTH


def _size(resources: ResourceSpec) -> int:
    return max(resources.disk_size, _SMALLEST_GB)


def _units(resources: ResourceSpec) -> int:
    return _UNITS.get(resources.disk_tier or "", 10)
