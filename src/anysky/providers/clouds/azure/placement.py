"""All that is decided about a group before anything is created. It is stored, so its shape must last."""

import base64
import json
import re
import shlex
from dataclasses import dataclass
from importlib.resources import files

import msgspec

from anysky.providers import nvidia_driver
from anysky.providers.boot_script import boot_script
from anysky.providers.clouds.azure import disks, images, node_release, permissions, sizes
from anysky.providers.clouds.azure.arm import Arm, Item, Resource, version_for
from anysky.providers.clouds.azure.settings import Settings, is_named
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.spec.containers import container_image, machine_image

GROUP_TAG, CLUSTER_TAG, OWNER_TAG = "anysky-group", "anysky-cluster", "anysky-owner"
IMAGE_TAG = "anysky-container"
USER = "azureuser"
_KEPT_SECONDS = 300
_MOST_LABELS = 42  # of Azure's 50 tags
_RESERVED_SUBNETS = re.compile(r"GatewaySubnet|RouteServerSubnet|Azure(Bastion|Firewall)\w*Subnet")
_STAND_IN = "/usr/local/sbin/poweroff"
_SUDO_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Placed(msgspec.Struct, kw_only=True):
    region: str
    home: str  # the path of its resource group
    makes_home: bool = False
    subnet: str | None = None  # the user's own. Without one, the region's clusters share a network of ours.
    host_key: str | None = None  # an adopted group's is pinned when first seen
    internal: bool = False
    releases_itself: bool = False  # each node gets a role on its own machine
    has_fast_ethernet: bool = False
    is_close: bool = False  # in a proximity placement group
    shares_fabric: bool = False  # in an availability set, which InfiniBand needs
    grid_settings: Item | None = None
    tags: dict[str, str] = {}
    files: dict[str, str] = {}
    machine: Item = {}  # what all of its machines' requests have in common


@dataclass(frozen=True)
class Services:
    """As a node reaches them."""

    management: str
    metadata: str


def placed(group: GroupSpec) -> Placed:
    if not group.placement:
        raise BadRequest("anysky did not make these machines, and leaves them alone")
    return msgspec.convert(group.placement, Placed)


async def place(arm: Arm, settings: Settings, group: GroupSpec, services: Services) -> Placed:
    offer, resources, region = group.offer, group.resources, group.offer.region or ""
    if not settings.allows(region):
        raise BadRequest(f"`azure.ssh_proxy_command` has no entry for {region}", scope="region")
    tags = _tags(settings, group)
    listed, quotas = await sizes.sizes_in(arm, region), await sizes.quotas_in(arm, region)
    size = sizes.require(listed, quotas, offer.instance_type or "", region, group.count, offer.use_spot)
    is_close = resources.network_tier == "best" and group.count > 1
    shares_fabric = is_close and size.has_infiniband
    if shares_fabric and offer.use_spot:
        message = "InfiniBand needs an availability set, which takes no spot machines"
        raise BadRequest(message, "Leave out `use_spot` or `network_tier: best`.", scope="offer")
    disk = disks.os_disk(offer, resources, size.has_premium_disks)
    image = await images.choose(arm, machine_image(resources, region), offer, size, shares_fabric)
    releases_itself = await _may_release_itself(arm, settings, group)
    assigned = await _assigned_identity(arm, settings.identity(group.cluster_name))
    commands = [*([_release_command(services)] if releases_itself else []), *_identity_commands(assigned)]
    if image.grid_settings is not None and container_image(resources, region):
        commands.append(nvidia_driver.INSTALL_CONTAINER_TOOLKIT)
    script, host_key = boot_script(
        user=USER,
        login_key=group.keys.ssh_public,
        autostop=releases_itself and group.autostop is not None,
        commands=commands,
    )
    return Placed(
        region=region,
        home=await _home(arm, settings, region),
        makes_home=settings.given_group is None,
        subnet=await _given_subnet(arm, settings.network, region) if settings.network else None,
        host_key=host_key,
        internal=settings.internal,
        releases_itself=releases_itself,
        has_fast_ethernet=size.has_fast_ethernet,
        is_close=is_close,
        shares_fabric=shares_fabric,
        grid_settings=image.grid_settings,
        tags=tags,
        machine=_machine(group, size, image, disk, script) | _identity(releases_itself, assigned),
    )


def _machine(group: GroupSpec, size: sizes.Size, image: images.Image, disk: Item, script: str) -> Item:
    key = {"path": f"/home/{USER}/.ssh/authorized_keys", "keyData": f"{group.keys.ssh_public} anysky"}
    properties: Item = {
        "hardwareProfile": {"vmSize": group.offer.instance_type},
        "storageProfile": {"imageReference": image.reference, "osDisk": disk},
        "osProfile": {
            "adminUsername": USER,
            "customData": base64.b64encode(script.encode()).decode(),
            "linuxConfiguration": {"disablePasswordAuthentication": True, "ssh": {"publicKeys": [key]}},
        },
    }
    needs_modules = bool(group.offer.accelerators) or size.has_infiniband
    if needs_modules and size.has_trusted_launch and image.takes_trusted_launch:
        # Azure would switch Secure Boot on, under which unsigned drivers do not load. The type `Standard`
        # would do too, but some subscriptions must register for it.
        off = {"secureBootEnabled": False, "vTpmEnabled": False}
        properties["securityProfile"] = {"securityType": "TrustedLaunch", "uefiSettings": off}
    if group.offer.use_spot:
        # One that Azure deleted would leave no sign of why it went. -1 is the on-demand price.
        properties |= {"priority": "Spot", "evictionPolicy": "Deallocate", "billingProfile": {"maxPrice": -1}}
    return {"properties": properties, **({"plan": image.plan} if image.plan else {})}


async def _home(arm: Arm, settings: Settings, region: str) -> str:
    path = f"{arm.subscription}/resourceGroups/{settings.given_group or f'anysky-{region}'}"
    if settings.given_group and await arm.find(path, Resource) is None:
        hint = "Create it, or remove `azure.resource_group_vm`."
        raise BadRequest(f"there is no resource group {settings.given_group}", hint, scope="account")
    return path


async def _given_subnet(arm: Arm, name: str, region: str) -> str:
    path = f"{arm.subscription}/providers/Microsoft.Network/virtualNetworks"
    networks = await arm.kept(_KEPT_SECONDS, path, Resource)
    found = [each for each in networks if name.lower() in (each.name.lower(), each.id.lower())]
    here = [each for each in found if each.location.lower() == region]
    if len(here) != 1:
        count = "several virtual networks" if here else "no virtual network"
        hint = "`azure.vpc_name` takes a network's name, or its whole id."
        raise BadRequest(f"{region} has {count} named {name}", hint, scope="region" if found else "account")
    for subnet in here[0].properties.get("subnets", []):
        if not (_RESERVED_SUBNETS.fullmatch(subnet["name"]) or subnet["properties"].get("delegations")):
            return str(subnet["id"])
    raise BadRequest(f"the virtual network {name} has no subnet for machines", scope="region")


async def _may_release_itself(arm: Arm, settings: Settings, group: GroupSpec) -> bool:
    is_wanted = settings.identity(group.cluster_name) != "NO_UPLOAD"
    return is_wanted and await permissions.may_assign_roles(arm, settings)


async def _assigned_identity(arm: Arm, name: str) -> Resource | None:
    if not is_named(name):
        return None
    path = f"{arm.subscription}/providers/Microsoft.ManagedIdentity/userAssignedIdentities"
    if re.fullmatch(r"(/[\w().-]+)+/userAssignedIdentities/[\w-]+", name, re.I):
        found = [only] if (only := await arm.find(name, Resource)) else []
    else:
        listed = await arm.kept(_KEPT_SECONDS, path, Resource)
        found = [each for each in listed if each.name.lower() == name.lower()]
    if len(found) != 1:
        count = "are several managed identities" if found else "is no managed identity"
        hint = "`azure.remote_identity` takes a user-assigned identity's name, or its whole id."
        raise BadRequest(f"there {count} named {name}", hint, scope="account")
    return found[0]


def _identity(releases_itself: bool, assigned: Resource | None) -> Item:
    kinds = [*(["SystemAssigned"] if releases_itself else []), *(["UserAssigned"] if assigned else [])]
    own: Item = {"userAssignedIdentities": {assigned.id: {}}} if assigned else {}
    return {"identity": {"type": ", ".join(kinds), **own}} if kinds else {}


def _identity_commands(assigned: Resource | None) -> list[str]:
    """Without this, Azure's SDKs would take the machine's own identity."""
    line = f"AZURE_CLIENT_ID={assigned.properties.get('clientId', '')}" if assigned else None
    return [f"echo {shlex.quote(line)} >>/etc/environment"] if line else []


def _release_command(services: Services) -> str:
    version = version_for("/providers/Microsoft.Compute/virtualMachines")
    known = json.dumps({"management": services.management, "metadata": services.metadata, "version": version})
    program = files(__package__).joinpath("node_release.py").read_text()
    return f"""
printf %s {shlex.quote(known)} >{node_release.SETTINGS}
mkdir -p /usr/local/sbin && printf %s {shlex.quote(program)} >{_STAND_IN} && chmod 755 {_STAND_IN}
[ "$(sudo -n sh -c 'command -v poweroff')" = {_STAND_IN} ] ||
  echo 'Defaults secure_path="{_SUDO_PATH}"' >>/etc/sudoers.d/anysky
"""


def _tags(settings: Settings, group: GroupSpec) -> dict[str, str]:
    labels = settings.labels | group.resources.labels
    hint = (
        r"Keys have up to 512 characters, none of <>%&\?/, and do not start with `anysky-`. Values have 256."
    )
    for key, value in labels.items():
        if not re.fullmatch(r"(?!anysky-)[^<>%&\\?/]{1,512}", key, re.I) or len(value) > 256:
            raise BadRequest(f"the label {key[:130]!r} cannot be an Azure tag", hint, scope="account")
    if len(labels) > _MOST_LABELS:
        raise BadRequest(f"Azure has room for {_MOST_LABELS} labels, not {len(labels)}", scope="account")
    ours = {GROUP_TAG: group.name, CLUSTER_TAG: group.cluster_name, OWNER_TAG: group.owner}
    if image := container_image(group.resources, group.offer.region):
        ours[IMAGE_TAG] = image[:256]
    return labels | ours
