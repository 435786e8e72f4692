"""Which machine image a node boots. Default images are looked up by name, so none is ever out of date."""

import re

from anysky.api.plans import Offer
from anysky.providers.clouds.aws.api import Item, Region
from anysky.providers.errors import BadRequest

_KEPT_SECONDS = 3600
_RELEASES = ("22.04", "24.04")
_OLDEST_RELEASE = "20.04"  # the first whose Python can run the agent
_CANONICAL = {"us-gov-": "513442679011", "cn-": "837727238323", "": "099720109477"}
_NAMES = {
    "cpu": "ubuntu/images/hvm-ssd*/ubuntu-*-{release}-*-server-*",
    "gpu": "Deep Learning *Base OSS Nvidia Driver GPU AMI (Ubuntu {release})*",
    "k80": "Deep Learning Base Proprietary Nvidia Driver GPU AMI (Ubuntu 20.04)*",
    "neuron": "Deep Learning Base Neuron AMI (Ubuntu {release})*",
}
# By instance family. NVIDIA's open driver needs Turing or later; the last ones have other makers' chips.
_KINDS = {r"p[23]|g3": "k80", r"inf|trn": "neuron", r"g4ad|dl|vt|f\d": "cpu"}
_TAG = re.compile(r"skypilot:(?:custom-)?(cpu|gpu|k80|neuron)-ubuntu(?:-(\d\d)(\d\d))?(?:-[\w-]+)?")
_USERS = {r"amzn|al20\d\d|amazon linux|rhel|suse": "ec2-user", r"debian": "admin", r"rocky": "rocky"}


def default_tag(offer: Offer) -> str:
    """The default image, as `image_id` would name it."""
    kind = _default_kind(offer)
    return f"skypilot:{kind}-ubuntu-{(_OLDEST_RELEASE if kind == 'k80' else _RELEASES[0]).replace('.', '')}"


def _default_kind(offer: Offer) -> str:
    kinds = (kind for family, kind in _KINDS.items() if re.match(family, offer.instance_type or ""))
    return next(kinds, "gpu" if offer.accelerators else "cpu")


async def find_image(region: Region, name: str | None, offer: Offer) -> Item:
    if name is None:
        return await newest(region, _default_kind(offer), offer.arch)
    if tag := _TAG.fullmatch(name):
        releases = (max(f"{tag[2]}.{tag[3]}", _OLDEST_RELEASE),) if tag[2] else _RELEASES
        return await newest(region, tag[1], offer.arch, releases)
    if not re.fullmatch(r"ami-[0-9a-f]+", name):
        hint = "Give an id such as ami-0abc1234, or a tag such as skypilot:gpu-ubuntu-2204."
        raise BadRequest(f"AWS has no image {name}", hint, scope="account")
    where = {"image-id": [name]}
    found = await region.find("DescribeImages", "Images", where, IncludeDeprecated=True)
    if not found:
        hint = "An image belongs to one region: name that region, or give `image_id` by region."
        raise BadRequest(f"the account has no image {name} in {region.name}", hint, scope="region")
    return found[0]


async def newest(region: Region, kind: str, arch: str | None, releases: tuple[str, ...] = _RELEASES) -> Item:
    canonical = next(owner for prefix, owner in _CANONICAL.items() if region.name.startswith(prefix))
    owners = [canonical if kind == "cpu" else "amazon"]
    names = [_NAMES[kind].format(release=release) for release in releases]
    for name in names:
        where = {"name": [name], "architecture": [arch or "x86_64"], "state": ["available"]}
        found = await region.remembered(
            _KEPT_SECONDS, "DescribeImages", "Images", where, Owners=owners, IncludeDeprecated=True
        )
        if found:
            return max(found, key=lambda image: image["CreationDate"])
    raise BadRequest(f"{region.name} has no {arch} image named {names[0]}", "Name one with `image_id`.")


def root_gb(image: Item) -> int:
    disks = {disk["DeviceName"]: disk.get("Ebs", {}) for disk in image.get("BlockDeviceMappings", [])}
    return int(disks.get(image["RootDeviceName"], {}).get("VolumeSize", 0))


def usual_user(image: Item) -> str:
    name = image.get("Name", "").lower()
    return next((user for pattern, user in _USERS.items() if re.search(pattern, name)), "ubuntu")
