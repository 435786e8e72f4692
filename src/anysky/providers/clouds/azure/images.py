"""Which image a node boots: Canonical's Ubuntu, Microsoft's for GPUs and InfiniBand, or the user's own."""

import re
from dataclasses import dataclass, replace

from anysky.api.plans import Offer
from anysky.providers.clouds.azure.arm import Arm, Camel, Item, Resource
from anysky.providers.clouds.azure.sizes import Size
from anysky.providers.errors import BadRequest
from anysky.providers.rest.api import NotFound

_KEPT_SECONDS = 3600
# For Gen2, Gen1 and Arm.
_UBUNTU = {
    "2204": ("0001-com-ubuntu-server-jammy", ("22_04-lts-gen2", "22_04-lts", "22_04-lts-arm64")),
    "2404": ("ubuntu-24_04-lts", ("server", "server-gen1", "server-arm64")),
}
# NVIDIA's open driver, which the usual image has, needs Turing or later.
_HPC_VARIANTS = {"V100": "-v100", "V100-32GB": "-v100", "MI300X": "-rocm"}
# These are virtual GPUs, which only the GRID driver can use. The M60's support ended with version 16.
_GRID: dict[str, Item] = {"A10": {}, "M60": {"driverVersion": "535.161"}}
_TAG = re.compile(r"skypilot:(?:custom-)?(cpu|gpu|k80|v1)-ubuntu(?:-(\d{4}))?(?:-[\w-]+)?")
_URN = re.compile(r"([\w.-]+):([\w.-]+):([\w.-]+)(?::([\w.]+))?", re.ASCII)
_ID_FIELDS = {
    "/communitygalleries/": "communityGalleryImageId",
    "/sharedgalleries/": "sharedGalleryImageId",
    "/subscriptions/": "id",
}


class _Version(Camel):
    name: str


@dataclass(frozen=True)
class Image:
    reference: Item
    plan: Item | None = None  # the terms of one that is sold
    takes_trusted_launch: bool = False
    grid_settings: Item | None = None  # if Azure's extension is to install the GPU's driver


def default_tag(offer: Offer) -> str:
    return f"skypilot:{'gpu' if offer.accelerators else 'cpu'}-ubuntu-2204"


def card_of(offer: Offer) -> str | None:
    return next(iter(offer.accelerators or {}), None)


def needs_grid(offer: Offer) -> bool:
    return card_of(offer) in _GRID


async def choose(arm: Arm, name: str | None, offer: Offer, size: Size, wants_infiniband: bool) -> Image:
    name = name or default_tag(offer)
    if tag := _TAG.fullmatch(name):
        release = "2404" if (tag[2] or "") >= "2404" else "2204"
        card = card_of(offer) if tag[1] != "cpu" else None
        if card == "MI25":
            raise BadRequest("Azure has no Linux driver for the MI25", "Name an image with `image_id`.")
        if card not in _GRID and (card or wants_infiniband) and size.has_gen2 and not size.is_arm:
            return await _listed(arm, offer, size, "microsoft-dsvm", "ubuntu-hpc", _hpc_sku(release, card))
        if card and card not in _GRID:
            raise BadRequest(f"no default image has a driver for its {card}", "Name one with `image_id`.")
        product, skus = _UBUNTU[release]
        found = await _listed(
            arm, offer, size, "Canonical", product, skus[2 if size.is_arm else not size.has_gen2]
        )
        return replace(found, grid_settings=_GRID.get(card or ""))
    if urn := _URN.fullmatch(name):
        return await _listed(arm, offer, size, urn[1], urn[2], urn[3], urn[4] or "latest")
    for start, field in _ID_FIELDS.items():
        if name.lower().startswith(start):
            return Image({field: name})
    hint = "Give PUBLISHER:OFFER:SKU:VERSION, the id of an image or of a gallery's, or a `skypilot:` tag."
    raise BadRequest(f"Azure has no image {name}", hint, scope="account")


def _hpc_sku(release: str, card: str | None) -> str:
    return release + _HPC_VARIANTS.get(card or "", "")


async def _listed(
    arm: Arm, offer: Offer, size: Size, publisher: str, product: str, sku: str, version: str = "latest"
) -> Image:
    """`latest` is pinned, so that a node's replacement boots the same."""
    name = f"{publisher}:{product}:{sku}:{version}"
    path = (
        f"{arm.subscription}/providers/Microsoft.Compute/locations/{offer.region}/publishers/{publisher}"
        f"/artifacttypes/vmimage/offers/{product}/skus/{sku}/versions"
    )

    async def read() -> Resource:
        versions = [version]
        if version == "latest":
            versions = [each.name for each in await arm.get(path, list[_Version])]
        if not versions:
            raise NotFound(name)
        newest = max(versions, key=lambda each: [int(part) for part in re.findall(r"\d+", each)])
        return await arm.get(f"{path}/{newest}", Resource)

    try:
        found: Resource = await arm.remember((path, version), _KEPT_SECONDS, read)
    except NotFound:
        hint = "`az vm image list --all -p PUBLISHER` shows those that there are."
        raise BadRequest(f"{offer.region} has no image {name}", hint) from None
    if (found.properties.get("architecture") == "Arm64") != size.is_arm:
        raise BadRequest(f"{name} is for another architecture than {offer.instance_type}")
    if found.properties.get("hyperVGeneration") == "V2" and not size.has_gen2:
        raise BadRequest(f"{name} is a Gen2 image, and {offer.instance_type} boots only Gen1")
    reference = {"publisher": publisher, "offer": product, "sku": sku, "version": found.name}
    features = {each.get("name"): str(each.get("value")) for each in found.properties.get("features") or ()}
    return Image(reference, found.properties.get("plan"), "TrustedLaunch" in features.get("SecurityType", ""))
