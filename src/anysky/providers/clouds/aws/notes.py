"""What a user should know before agreeing to a launch on AWS."""

from collections.abc import Iterator

from anysky.api.plans import Offer, dollars
from anysky.providers.clouds.aws import clones, disks
from anysky.providers.clouds.aws.settings import Settings
from anysky.providers.power_off_note import power_off_note
from anysky.spec.containers import machine_image
from anysky.spec.resources import Autostop, ResourceSpec


def notes_for(
    settings: Settings, offer: Offer, resources: ResourceSpec, autostop: Autostop | None, grace_seconds: float
) -> list[str]:
    timer = autostop if autostop and autostop.idle_seconds >= 0 else None
    return [
        *_on_identity(settings),
        *_on_network(settings, resources),
        *_on_image(machine_image(resources, offer.region) or ""),
        *(_on_autostop(offer, resources, timer, grace_seconds) if timer else ()),
    ]


def _on_identity(settings: Settings) -> Iterator[str]:
    for pattern, identity in settings.by_pattern("remote_identity"):
        nodes = "the nodes" if pattern == "*" else f"the nodes of clusters named {pattern}"
        if identity == "LOCAL_CREDENTIALS":
            yield f"Your AWS key is copied to {nodes}, as it is now: one that expires is not renewed there."
        elif identity != "NO_UPLOAD":
            yield f"The instance profile {settings.profile_named(identity)} is given to {nodes}."


def _on_network(settings: Settings, resources: ResourceSpec) -> Iterator[str]:
    if resources.ports and settings.by_pattern("security_group_name"):
        yield "anysky does not change the group that `aws.security_group_name` names: open the ports there."
    if resources.network_tier == "best":
        cards = "" if settings.internal else ", on one network card unless `aws.use_internal_ips` is set"
        yield f"The nodes get EFA if their instance type has it{cards}."


def _on_image(name: str) -> Iterator[str]:
    if clones.source_in(name):
        yield "The copy of the disk is kept as a snapshot, and billed, until the new cluster is taken down."
    elif name.startswith("skypilot:") and "1804" in name:
        yield f"{name} stands for Ubuntu 20.04 here, since the agent needs Python 3.8."


def _on_autostop(offer: Offer, resources: ResourceSpec, autostop: Autostop, grace: float) -> Iterator[str]:
    if offer.use_spot:
        wait = f"{grace:g} s" if grace % 60 else f"{grace / 60:g} min"
        yield (
            f"A spot node cannot stop. If the server is off when its jobs end, it waits {wait} more to hand "
            "over their results and logs, and then deletes itself with them (`provision.autodown_grace`)."
        )
        return
    disk = f"{dollars(round(disks.hourly_cost(resources) * 24, 2))} a day for each disk"
    yield power_off_note(autostop, disk)
