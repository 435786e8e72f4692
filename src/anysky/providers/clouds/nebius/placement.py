"""Decides a group's project, network, disk and fabric, and words the request for each machine."""

import fnmatch
import math
import shlex
from typing import Any

from anysky.api.plans import Offer
from anysky.api.volumes import HOURS_A_MONTH
from anysky.providers.clouds.nebius import firewall, offers
from anysky.providers.clouds.nebius.gateway import Resource, listed
from anysky.providers.clouds.nebius.projects import Tenant
from anysky.providers.contract import GroupSpec, Placement
from anysky.providers.errors import BadRequest
from anysky.providers.rest.api import Api
from anysky.providers.rest.instances import own_image
from anysky.spec.resources import ResourceSpec

# By tier: the type, the step of its sizes in GiB, and dollars a GiB a month.
_PLAIN_DISK = ("NETWORK_SSD", 1, 0.071)
_FAST_DISK = ("NETWORK_SSD_IO_M3", 93, 0.118)
_DISKS = {
    "low": ("NETWORK_SSD_NON_REPLICATED", 93, 0.053),
    "high": _FAST_DISK,
    "ultra": _FAST_DISK,
    "best": _FAST_DISK,
}


def default_family(offer: Offer) -> str:
    return "ubuntu24.04-cuda13.0" if offer.accelerators else "ubuntu24.04-driverless"


def disk_of(resources: ResourceSpec) -> tuple[str, int, float]:
    """Its type, its size, and what it costs an hour."""
    kind, step, monthly = _DISKS.get(resources.disk_tier or "", _PLAIN_DISK)
    size = math.ceil(resources.disk_size / step) * step
    return kind, size, size * monthly / HOURS_A_MONTH


def has_infiniband(offer: Offer) -> bool:
    machine = offers.machine_of(offer.instance_type)
    return "-sxm" in machine["platform"] and machine["preset"].startswith("8gpu-")


def named_firewall(settings: dict[str, Any], cluster_name: str) -> str | None:
    given = settings.get("security_group_name") or {}
    entries = [{"*": given}] if isinstance(given, str) else given if isinstance(given, list) else [given]
    pairs = (pair for entry in entries for pair in entry.items())
    return next((name for pattern, name in pairs if fnmatch.fnmatchcase(cluster_name, pattern)), None)


async def choose(api: Api, tenant: Tenant, settings: dict[str, Any], group: GroupSpec) -> Placement:
    project = tenant.projects_in(group.offer.region)[0]
    here = (settings.get("region_configs") or {}).get(group.offer.region) or {}
    subnets = await listed(api, "/vpc/v1/subnets", Resource, parentId=project)
    fitting = [each for each in subnets if here.get("subnet_id") in (None, each.metadata.id)]
    if not fitting:
        raise BadRequest(f"{project} has no subnet {here.get('subnet_id', 'at all')}", scope="region")
    subnet = min(fitting, key=lambda each: each.metadata.created)
    interface: dict[str, Any] = {"name": "eth0", "subnetId": subnet.metadata.id, "ipAddress": {}}
    if not settings.get("use_internal_ips"):
        interface["publicIpAddress"] = {"static": bool(settings.get("use_static_ip_address"))}
    shares = list(enumerate(here.get("filesystems") or ()))
    return {
        "project": project,
        "network": subnet.spec.get("networkId"),
        "interface": interface,
        "firewall": await _users_firewall(api, project, settings, group),
        "fabric": await _fabric(api, tenant, here.get("fabric"), group),
        "disk": _disk(group, bool(settings.get("disk_encrypted"))),
        "filesystems": [_attachment(f"share-{index}", each) for index, each in shares],
        "boot_commands": [_mount(f"share-{index}", each) for index, each in shares],
    }


def request_for(group: GroupSpec, name: str, extras: dict[str, str]) -> dict[str, Any]:
    placed = group.placement
    labels = {**group.resources.labels, "anysky-group": group.name}
    spec = {
        "resources": offers.machine_of(group.offer.instance_type),
        "networkInterfaces": [
            {**placed["interface"], "securityGroups": [{"id": placed["firewall"] or extras["firewall"]}]}
        ],
        "bootDisk": {
            "attachMode": "READ_WRITE",
            "managedDisk": {"name": name, "labels": labels, "spec": placed["disk"]},
        },
        "filesystems": placed["filesystems"],
        "cloudInitUserData": placed["boot_script"],
        # By default, a machine that powers itself off is started again, and bills on.
        "recoveryPolicy": "FAIL",
        **(offers.SPOT if group.offer.use_spot else {}),
        **({"gpuCluster": {"id": extras["fabric"]}} if placed["fabric"] else {}),
    }
    return {"metadata": {"parentId": placed["project"], "name": name, "labels": labels}, "spec": spec}


async def _users_firewall(api: Api, project: str, settings: dict[str, Any], group: GroupSpec) -> str | None:
    if not (name := named_firewall(settings, group.cluster_name)):
        firewall.open_ports(group.resources.ports)
        return None
    for each in await listed(api, firewall.GROUPS, Resource, parentId=project):
        if each.metadata.name == name:
            return each.metadata.id
    hint = "Make it there, or remove `nebius.security_group_name`."
    raise BadRequest(f"{project} has no security group {name}", hint, scope="region")


async def _fabric(api: Api, tenant: Tenant, named: str | None, group: GroupSpec) -> str | None:
    offer = group.offer
    if not has_infiniband(offer):
        return None
    if named or group.resources.network_tier != "best":
        return named
    advised = [
        each for each in await offers.advice(api, tenant) if each.is_for(offer.region, offer.instance_type)
    ]
    if not (fabrics := [each for each in advised if each.spec.fabric]):
        hint = f"Name one in `nebius.region_configs.{offer.region}.fabric`."
        raise BadRequest(f"Nebius names no InfiniBand fabric for {offer.instance_type}", hint, scope="offer")
    return max(fabrics, key=lambda each: each.room(offer.use_spot)).spec.fabric


def _disk(group: GroupSpec, encrypted: bool) -> dict[str, Any]:
    kind, size, _ = disk_of(group.resources)
    image = own_image(group) or default_family(group.offer)
    disk: dict[str, Any] = {"type": kind, "sizeGibibytes": str(size)}
    if image.startswith("computeimage-"):
        disk["sourceImageId"] = image
    else:
        disk["sourceImageFamily"] = {"imageFamily": image}
    if encrypted and kind != _PLAIN_DISK[0]:  # which always is, and refuses the field
        disk["diskEncryption"] = {"type": "DISK_ENCRYPTION_MANAGED"}
    return disk


def _attachment(tag: str, share: dict[str, str]) -> dict[str, Any]:
    mode = share.get("attach_mode", "READ_WRITE").upper()
    return {"attachMode": mode, "mountTag": tag, "existingFilesystem": {"id": share["filesystem_id"]}}


def _mount(tag: str, share: dict[str, str]) -> str:
    path = share.get("mount_path") or f"/mnt/{share['filesystem_id']}"
    mode = "ro" if share.get("attach_mode", "").upper() == "READ_ONLY" else "rw"
    row = shlex.quote(" ".join([tag, path.replace(" ", r"\040"), f"virtiofs {mode},nofail 0 0"]))
    folder = shlex.quote(path)
    mount = f"mkdir -p {folder} && printf '%s\\n' {row} >>/etc/fstab && mount {folder}"
    return f"{mount} && [ -O {folder} ] && chown ubuntu: {folder}"  # a new share is root's
