"""Which image a node boots. Default images are looked up by family, so none is ever out of date."""

import re

from anysky.api.plans import Offer
from anysky.providers.clouds.gcp import hardware, names
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Item
from anysky.providers.errors import BadRequest, NotReady

_KEPT_SECONDS = 3600
_RELEASES = ("2204", "2404")
_TAG = re.compile(r"skypilot:(?:custom-)?(cpu|gpu|k80|cuda\d+)-(?:ubuntu|debian)(?:-(\d+))?(?:-[\w-]+)?")
_PATH = re.compile(
    r"(?:https://[\w.]+/compute/\w+/)?(projects/[\w.:-]+/)?(global/images/)?((?:family/)?[a-z0-9-]+)"
)
_UBUNTU = "projects/ubuntu-os-cloud/global/images"
_DEEP_LEARNING = "projects/deeplearning-platform-release/global/images"
_WITH_ARM_DRIVER = "projects/ubuntu-os-accelerator-images/global/images"
_CLONE = "disk-of:"


def default_tag(offer: Offer) -> str:
    return f"skypilot:{'gpu' if offer.accelerators else 'cpu'}-ubuntu-{_RELEASES[0]}"


def is_replaced(name: str) -> bool:
    """Whether a tag names a system that is no longer published."""
    tag = _TAG.fullmatch(name)
    return tag is not None and tag[2] not in (None, *_RELEASES)


async def find(project: Project, name: str | None, offer: Offer) -> Item:
    name = name or default_tag(offer)
    if tag := _TAG.fullmatch(name):
        drivers = "5[0-8][0-9]" if hardware.has_old_cards(offer) else "[0-9]+"
        release = tag[2] if tag[2] in _RELEASES else _RELEASES[0]
        wanted = (None if tag[1] == "cpu" else drivers, release, offer.arch == "arm64")
        return await project.memo.get(("image", *wanted), _KEPT_SECONDS, lambda: _newest(project, *wanted))
    parts = _PATH.fullmatch(name)
    found = parts and await project.compute.find(f"{parts[1] or project.path + '/'}global/images/{parts[3]}")
    if not found:
        hint = (
            "Give projects/PROJECT/global/images/NAME, …/images/family/FAMILY, or skypilot:gpu-ubuntu-2204."
        )
        raise BadRequest(f"GCP has no image {name}", hint, scope="account")
    return found


async def _newest(project: Project, drivers: str | None, release: str, is_arm: bool) -> Item:
    """`drivers` is a pattern for the versions of NVIDIA's that will do."""
    if drivers is None:
        arch = "-arm64" if is_arm else "" if release == _RELEASES[0] else "-amd64"
        return await project.compute.get(f"{_UBUNTU}/family/ubuntu-{release}-lts{arch}")
    # These families have the driver's version in their names, and each is retired within a year or so.
    folder, family = (
        (_WITH_ARM_DRIVER, f"ubuntu-accelerator-{release}-arm64-with-nvidia-{drivers}")
        if is_arm
        else (_DEEP_LEARNING, f"common-cu[0-9]+-ubuntu-{release}-nvidia-{drivers}")
    )
    listed = await project.compute.listed(folder, filter=f"family eq '{family}'")
    current = [each for each in listed if each.get("deprecated", {}).get("state", "ACTIVE") == "ACTIVE"]
    if not current:
        raise BadRequest(
            f"{folder} has no current image of a family like {family}", "Name one with `image_id`."
        )
    return max(current, key=lambda each: (each["family"], each["creationTimestamp"]))


def check_fit(image: Item, offer: Offer, disk_size: int) -> None:
    name, size = image["name"], int(image.get("diskSizeGb") or image.get("sizeGb") or 0)
    arch = image.get("architecture", "").lower()
    if offer.arch and arch in ("arm64", "x86_64") and arch != offer.arch:
        raise BadRequest(f"{name} is for {arch}, but {offer.instance_type} is {offer.arch}")
    if size > disk_size:
        message = f"{name} needs a disk of {size} GB, but `disk_size` is {disk_size}"
        raise BadRequest(message, f"Set `disk_size` to {size} or more.")


def clone_name(disk: str) -> str:
    return _CLONE + disk


def source_in(name: str | None) -> str | None:
    return name.removeprefix(_CLONE) if name and name.startswith(_CLONE) else None


def own_path(project: Project, group_name: str) -> str:
    return f"{project.path}/global/images/{names.stem(group_name)}"


async def ensure_copy(project: Project, group_name: str, disk: str, labels: dict[str, str]) -> None:
    path = own_path(project, group_name)
    found = await project.compute.find(path)
    if found is None:
        body = {"name": names.last(path), "sourceDisk": disk, "labels": labels}
        await project.ensure(path.rpartition("/")[0], body, "copying the disk, which can take many minutes")
    elif found["status"] == "PENDING":
        raise NotReady("copying the disk, which can take many minutes")
    elif found["status"] != "READY":
        raise BadRequest(f"GCP could not copy the disk {names.last(disk)}", scope="account")
