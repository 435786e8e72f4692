"""What a region has for this subscription: its VM sizes, what each can do, and the quota for them."""

import contextlib
from dataclasses import dataclass

from anysky.providers.clouds.azure.arm import Arm, Camel
from anysky.providers.errors import BadRequest, CredentialsError, QuotaExceeded

_KEPT_SECONDS = 6 * 3600
_QUOTA_SECONDS = 20


class _Named(Camel):
    name: str = ""
    value: str = ""


class _Restriction(Camel):
    type: str = ""


class _Sku(Camel):
    name: str = ""
    resource_type: str = ""
    family: str = ""
    capabilities: list[_Named] = []
    restrictions: list[_Restriction] = []


class _Usage(Camel):
    name: _Named
    limit: int


@dataclass(frozen=True, slots=True)
class Size:
    family: str
    cpus: int
    is_restricted: bool
    is_arm: bool
    has_gen2: bool
    has_trusted_launch: bool
    has_spot: bool
    has_premium_disks: bool
    has_fast_ethernet: bool
    has_infiniband: bool

    def quotas(self, use_spot: bool) -> tuple[str, ...]:
        return ("lowprioritycores",) if use_spot else (self.family, "cores")


Sizes = dict[str, Size]  # by name, in lower case
Quotas = dict[str, int]  # the most vCPUs, by name in lower case


async def sizes_in(arm: Arm, region: str) -> Sizes:
    async def read() -> Sizes:
        path = f"{arm.subscription}/providers/Microsoft.Compute/skus"
        skus = await arm.every(path, _Sku, filter=f"location eq '{region}'")
        return {sku.name.lower(): _size(sku) for sku in skus if sku.resource_type == "virtualMachines"}

    found: Sizes = await arm.remember(("sizes", region), _KEPT_SECONDS, read)
    return found


async def quotas_in(arm: Arm, region: str) -> Quotas:
    """Empty for a role that is limited to a resource group."""
    path = f"{arm.subscription}/providers/Microsoft.Compute/locations/{region}/usages"
    with contextlib.suppress(CredentialsError):
        usages = await arm.kept(_QUOTA_SECONDS, path, _Usage)
        return {_key(each.name.value): each.limit for each in usages}
    return {}


def require(sizes: Sizes, quotas: Quotas, name: str, region: str, count: int, use_spot: bool) -> Size:
    """Refuses what Azure would, before any network interface is made for it."""
    size = sizes.get(name.lower())
    if size is None:
        raise BadRequest(f"{region} has no {name}")
    if size.is_restricted:
        raise QuotaExceeded(f"the subscription may not use {name} in {region}", "Ask Azure's support for it.")
    if use_spot and not size.has_spot:
        raise BadRequest(f"Azure has no spot {name}", scope="offer")
    for quota in size.quotas(use_spot):
        # What is in use may be freed by now, so Azure itself judges that.
        if quota in quotas and (limit := quotas[quota]) < count * size.cpus:
            message = f"it takes {count * size.cpus} vCPUs, and the quota `{quota}` in {region} is {limit}"
            hint = "Ask for more under Quotas in the portal."
            raise QuotaExceeded(message, hint, scope="type" if limit < size.cpus else "offer")
    return size


def _key(name: str) -> str:
    """Some families are spelled with spaces in one listing and without in the other."""
    return name.replace(" ", "").lower()


def _size(sku: _Sku) -> Size:
    can = {each.name: each.value for each in sku.capabilities}
    return Size(
        family=_key(sku.family),
        cpus=int(can["vCPUs"]) if can.get("vCPUs", "").isdecimal() else 0,
        is_restricted=any(each.type == "Location" for each in sku.restrictions),
        is_arm=can.get("CpuArchitectureType") == "Arm64",
        has_gen2="V2" in can.get("HyperVGenerations", ""),
        has_trusted_launch=can.get("TrustedLaunchDisabled") != "True",
        has_spot=can.get("LowPriorityCapable") != "False",
        has_premium_disks=can.get("PremiumIO") == "True",
        has_fast_ethernet=can.get("AcceleratedNetworkingEnabled") == "True",
        has_infiniband=can.get("RdmaEnabled") == "True",
    )
