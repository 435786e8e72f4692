"""What a user should know before agreeing to a launch on GCP."""

from collections.abc import Iterator

from anysky.api.plans import Offer
from anysky.providers.clouds.gcp import hardware, images
from anysky.providers.clouds.gcp.placement import is_flex_start
from anysky.providers.clouds.gcp.settings import Settings, account_named
from anysky.providers.power_off_note import power_off_note
from anysky.spec.containers import machine_image
from anysky.spec.resources import DEFAULT_DISK_GB, Autostop, ResourceSpec


def notes_for(
    settings: Settings, offer: Offer, resources: ResourceSpec, autostop: Autostop | None, grace_seconds: float
) -> list[str]:
    kind, timer = hardware.tpu_type(offer), autostop if autostop and autostop.idle_seconds >= 0 else None
    return [
        *_on_identity(settings),
        *(_on_tpu(kind, settings, resources) if kind else _on_machine(settings, offer, resources)),
        *_on_flex_start(settings, offer),
        *(_on_autostop(offer, timer, grace_seconds) if timer else ()),
    ]


def _on_identity(settings: Settings) -> Iterator[str]:
    for pattern, identity in settings.identities:
        nodes = "the nodes" if pattern == "*" else f"the nodes of clusters named {pattern}"
        if identity == "LOCAL_CREDENTIALS":
            yield f"Your Google credentials file is copied to {nodes}."
        elif account := account_named(identity):
            yield f"The service account {account} is given to {nodes}."
    if settings.is_vpc_shared:
        yield "anysky makes no firewall rules in this network: it must admit SSH, `ports` and peers."


def _on_tpu(kind: str, settings: Settings, resources: ResourceSpec) -> Iterator[str]:
    if (hosts := hardware.tpu_hosts(kind)) > 1:
        yield f"Each tpu-{kind} has {hosts} hosts. Each runs `setup` and `run`, with its own rank."
    identities = [identity for _, identity in settings.identities]
    if "NO_UPLOAD" in identities:
        yield "Under `remote_identity: NO_UPLOAD` a TPU cannot end its own billing while the server is off."
    elif not any(map(account_named, identities)):
        yield "A TPU gets the project's default service account, which must be allowed to delete it."
    unused = {
        "`accelerator_args.tpu_name`": "tpu_name" in resources.accelerator_args,
        "`disk_size`": resources.disk_size != DEFAULT_DISK_GB,
        "`disk_tier`": resources.disk_tier,
        "`network_tier`": resources.network_tier == "best",
    }
    for key in (key for key in unused if unused[key]):
        yield f"{key} has no effect on a TPU{', whose hosts have 100 GB each' * (key == '`disk_size`')}."


def _on_machine(settings: Settings, offer: Offer, resources: ResourceSpec) -> Iterator[str]:
    image = machine_image(resources, offer.region) or ""
    if images.source_in(image):
        yield "The copy of the disk is kept as an image, and billed, until the new cluster is taken down."
    elif images.is_replaced(image):
        yield f"{image} stands for Ubuntu 22.04 here, since Google no longer publishes that system."
    if hardware.has_old_cards(offer) and (not image or image.startswith("skypilot:")):
        yield "Google's current images may not support so old a card. If `nvidia-smi` fails, set `image_id`."
    if resources.accelerator_args:
        yield "`accelerator_args` has no effect without a TPU."
    is_best = resources.network_tier == "best"
    if is_best and hardware.has_tier_1(offer):
        yield "The nodes get Tier_1 bandwidth, which GCP bills on top of the price shown."
    elif is_best and hardware.has_gpu_network(offer) and not settings.gpu_subnet_names:
        yield "The GPUs' own network cards are used only with `gcp.gpu_subnet_names`."
    if settings.gpu_direct and not hardware.has_gpu_network(offer):
        yield f"`gcp.enable_gpu_direct` has no effect on {offer.instance_type}."


def _on_flex_start(settings: Settings, offer: Offer) -> Iterator[str]:
    if is_flex_start(settings, offer):
        yield (
            "With flex-start the nodes wait in GCP's queue, and are deleted with their disks once "
            "`run_duration` is over. GCP bills its flex-start price; the one shown is for on-demand."
        )
    elif settings.asks_for_flex:
        yield "`gcp.managed_instance_group` has an effect only on accelerators that are not spot or reserved."


def _on_autostop(offer: Offer, autostop: Autostop, grace: float) -> Iterator[str]:
    if not (offer.is_stoppable or autostop.down):
        yield "These nodes cannot be stopped, so an autostop works on them only with `--down`."
    elif not offer.is_stoppable:
        wait = f"{grace:g} s" if grace % 60 else f"{grace / 60:g} min"
        yield (
            f"These nodes cannot stop. If the server is off when their jobs end, they wait {wait} more "
            "to hand over results and logs, which are then lost (`provision.autodown_grace`)."
        )
    else:
        yield power_off_note(autostop, "only disks are billed")
