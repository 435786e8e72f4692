"""What a user should know before agreeing to a launch on Azure."""

from collections.abc import Iterator

from anysky.api.plans import Offer, dollars
from anysky.providers.clouds.azure import disks, images
from anysky.providers.clouds.azure.failures import ROLE_HINT
from anysky.providers.clouds.azure.settings import Settings, is_named
from anysky.providers.power_off_note import power_off_note
from anysky.spec.containers import machine_image
from anysky.spec.resources import Autostop, ResourceSpec


def notes_for(
    settings: Settings,
    offer: Offer,
    resources: ResourceSpec,
    autostop: Autostop | None,
    may_assign_roles: bool | None,
) -> list[str]:
    """`may_assign_roles` is None until Azure has said."""
    timer = autostop if autostop and autostop.idle_seconds >= 0 else None
    notes = [*_on_identity(settings, timer), *_on_machine(settings, offer, resources)]
    if not timer or settings.identity("*") == "NO_UPLOAD":
        return notes
    if not may_assign_roles:
        opening = "If your" if may_assign_roles is None else "Since your"
        notes.append(
            f"{opening} Azure login may not assign roles, the nodes cannot stop themselves, so autostop "
            f"works only while the server is running. Until then they go on billing. {ROLE_HINT}"
        )
    if may_assign_roles is not False:
        disk = f"{dollars(round(disks.hourly_cost(offer, resources) * 24, 2))} a day for each disk"
        notes.append(power_off_note(timer, disk))
    return notes


def _on_identity(settings: Settings, timer: Autostop | None) -> Iterator[str]:
    for pattern, identity in settings.identities:
        nodes = "the nodes" if pattern == "*" else f"the nodes of clusters named {pattern}"
        if identity == "LOCAL_CREDENTIALS":
            yield f"Your `az login`, with every account in it, is copied to {nodes}."
        elif is_named(identity):
            yield f"The managed identity {identity} is given to {nodes}."
        elif identity == "NO_UPLOAD" and timer:
            yield (
                f"`azure.remote_identity: NO_UPLOAD` leaves {nodes} no way to stop themselves, so autostop "
                "works only while the server is running. Until then they go on billing."
            )


def _on_machine(settings: Settings, offer: Offer, resources: ResourceSpec) -> Iterator[str]:
    image = machine_image(resources, offer.region) or images.default_tag(offer)
    if image.startswith("skypilot:"):
        if any(release in image for release in ("1804", "2004")):
            yield f"{image} stands for Ubuntu 22.04 here."
        if images.needs_grid(offer) and "cpu" not in image:
            yield "Azure first installs NVIDIA's GRID driver, under NVIDIA's licence. That takes minutes."
    if (size := disks.size_of(offer, resources)) > disks.size_for_image(offer, resources):
        yield f"A disk's speed goes by its size here, so `disk_tier: {resources.disk_tier}` gets {size} GB."
    elif size > resources.disk_size:
        yield f"The disk gets {size} GB, since Azure's images need that much."
    if resources.network_tier == "best":
        yield "The nodes are placed close together, and share InfiniBand if their size has it."
    if settings.internal and not settings.network:
        yield "With `azure.use_internal_ips` and no `azure.vpc_name`, nodes cannot reach the internet."
