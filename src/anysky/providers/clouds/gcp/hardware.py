"""The catalog's accelerators as the API names them, and what each kind of machine takes."""

import re

from anysky.api.plans import Offer
from anysky.providers.clouds.gcp.failures import Item
from anysky.providers.errors import BadRequest

# The cards that are added to an n1 machine. The others are part of their machine type.
_ATTACHED = {name: f"nvidia-tesla-{name.lower()}" for name in ("K80", "P4", "T4", "P100", "V100")}
_BEFORE_TURING = ("K80", "P4", "P100", "V100")
_QUOTAS = {"A100-80GB": "A100_80GB", **{name: name for name in (*_ATTACHED, "A100", "L4")}}
_TPU = re.compile(r"tpu-(v\d\w*)-(\d+)")
_RUNTIMES = {"v5litepod": "v2-alpha-tpuv5-lite", "v5p": "v2-alpha-tpuv5", "v6e": "v2-alpha-tpuv6e"}
_OLDER_RUNTIME = "tpu-ubuntu2204-base"
# These are sized in chips, and the others in cores, of which a host has eight.
_SIZED_IN_CHIPS = ("v5litepod", "v6e")
_MOST_CHIPS_ALONE, _CHIPS_IN_A_POD_HOST, _CORES = 8, 4, 8
# The fewest vCPUs with which a family can have Tier_1 bandwidth.
_TIER_1 = {"n2": 32, "n2d": 48, "c2": 30, "c2d": 32, "c3": 44, "c3d": 30, "c4": 48, "c4d": 48, "m3": 64}
_NEVER_ON_DEMAND = re.compile(r"a3-highgpu-[124]g|a3-ultragpu-|a4x?-")


def is_sold_on_demand(machine_type: str) -> bool:
    """The others come only as spot, by flex-start or from a reservation."""
    return not _NEVER_ON_DEMAND.match(machine_type)


def family(offer: Offer) -> str:
    return (offer.instance_type or "").partition("-")[0]


def tpu_type(offer: Offer) -> str | None:
    """Such as `v6e-16`. None if the offer is not a TPU."""
    name = next(iter(offer.accelerators or ()), "")
    return name.removeprefix("tpu-") if name.startswith("tpu-") else None


def tpu_hosts(kind: str) -> int:
    found = _TPU.fullmatch(f"tpu-{kind}")
    if found is None:
        return 1
    size = int(found[2])
    if found[1] in _SIZED_IN_CHIPS:
        return 1 if size <= _MOST_CHIPS_ALONE else size // _CHIPS_IN_A_POD_HOST
    return max(1, size // _CORES)


def tpu_runtime(kind: str) -> str:
    return _RUNTIMES.get(kind.partition("-")[0], _OLDER_RUNTIME)


def has_old_cards(offer: Offer) -> bool:
    """NVIDIA's drivers after 580 do not support them, nor does any with open kernel modules."""
    return any(card in _BEFORE_TURING for card in offer.accelerators or ())


def attached_cards(offer: Offer) -> list[Item]:
    if not offer.accelerators or family(offer) != "n1":
        return []
    ((name, count),) = offer.accelerators.items()
    if name not in _ATTACHED:
        raise BadRequest(f"{name} cannot be attached to {offer.instance_type}")
    return [{"acceleratorType": _ATTACHED[name], "acceleratorCount": int(count)}]


def cards_in(listed: list[Item]) -> dict[str, int | float] | None:
    """The attached ones of an instance or a reservation, by our names."""
    ours = {theirs: name for name, theirs in _ATTACHED.items()}
    kinds = ((each["acceleratorType"].rpartition("/")[2], each["acceleratorCount"]) for each in listed)
    return {ours[kind]: count for kind, count in kinds if kind in ours} or None


def quota_metric(card: str) -> str | None:
    """Newer cards have quotas that Compute Engine's own API does not list."""
    name = _QUOTAS.get(card)
    return name and f"NVIDIA_{name}_GPUS"


def can_migrate(offer: Offer) -> bool:
    """Whether it runs on through its host's maintenance."""
    is_fixed = family(offer) in ("h3", "h4d") or (offer.instance_type or "").endswith("-metal")
    return not (offer.accelerators or offer.use_spot or is_fixed)


def has_gpu_network(offer: Offer) -> bool:
    return family(offer) in ("a3", "a4", "a4x") and sum((offer.accelerators or {}).values()) >= 4


def has_tier_1(offer: Offer) -> bool:
    return (offer.cpus or 0) >= _TIER_1.get(family(offer), float("inf"))
