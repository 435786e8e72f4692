"""All that is decided about a group before anything is created. It is stored, so its shape must last."""

import asyncio
import re
from typing import Any

import msgspec

from anysky.providers.boot_script import boot_script
from anysky.providers.clouds.aws import clones, disks, images, markets, network, reservations
from anysky.providers.clouds.aws.api import GROUP_TAG, Item, Region, tagging
from anysky.providers.clouds.aws.settings import Settings
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.spec.containers import container_image, machine_image

CLUSTER_TAG = "anysky-cluster"
OWNER_TAG = "anysky-owner"
IMAGE_TAG = "anysky-container"
_MAX_USER_DATA_BYTES = 16 * 1024
_TYPE_SECONDS = 24 * 3600


class Placed(msgspec.Struct, kw_only=True):
    region: str
    user: str
    host_key: str | None = None  # an adopted group's is pinned when first seen
    internal: bool = False
    ssm: bool = False
    proxy_command: str | None = None
    vpc: str = ""
    given_firewall: str | None = None  # the user's own security group, which is never changed
    packed: bool = False  # in a placement group of its own
    cloned_from: str | None = None
    tags: dict[str, str] = {}
    files: dict[str, str] = {}
    # RunInstances's arguments. They must not change, or a repeat with the same token would be refused.
    request: dict[str, Any] = {}


def placed(group: GroupSpec) -> Placed:
    if not group.placement:
        raise BadRequest("anysky did not make these machines, and leaves them alone")
    return msgspec.convert(group.placement, Placed)


async def place(region: Region, settings: Settings, group: GroupSpec) -> Placed:
    offer, resources = group.offer, group.resources
    if not settings.allows(region.name):
        raise BadRequest(f"`aws.ssh_proxy_command` has no entry for {region.name}", scope="region")
    image_name = machine_image(resources, region.name)
    source = clones.source_in(image_name)
    subnet, image, fast_type = await asyncio.gather(
        _subnet(region, settings, offer.zone),
        clones.as_image(region, source) if source else images.find_image(region, image_name, offer),
        _fast_type(region, group),
    )
    _check_image(image, group)
    reservation = await reservations.choose(region, settings, group, subnet["AvailabilityZone"])
    user = settings.user or image.get("User") or images.usual_user(image)
    script, host_key = _user_data(user, settings, group)
    tags = _tags(settings, group, user) | ({clones.SOURCE_TAG: source} if source else {})
    request = {
        "ClientToken": group.name,
        "MinCount": group.count,
        "MaxCount": group.count,
        "InstanceType": offer.instance_type,
        "ImageId": image["ImageId"],
        "UserData": script,
        "NetworkInterfaces": network.interfaces(subnet, not settings.internal, fast_type),
        "BlockDeviceMappings": [
            {"DeviceName": image["RootDeviceName"], "Ebs": disks.volume(resources, settings.encrypted)}
        ],
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 2},  # 2 reaches containers
        "TagSpecifications": tagging(tags, "instance", "volume", "network-interface"),
        **_market(offer.use_spot, reservation),
        **_identity(settings.instance_profile(group.cluster_name)),
    }
    strategies = (fast_type or {}).get("PlacementGroupInfo", {}).get("SupportedStrategies", [])
    # A reservation's machines have their place already.
    packed = group.count > 1 and "cluster" in strategies and reservation is None
    if packed:
        request["Placement"] = {"GroupName": resource_name(group)}
    elif reservation and (arn := reservation.get("PlacementGroupArn")):
        request["Placement"] = {"GroupName": arn.rpartition("/")[2]}
    return Placed(
        region=region.name,
        user=user,
        host_key=host_key,
        internal=settings.internal,
        ssm=settings.ssm,
        proxy_command=settings.proxy_command(region.name),
        vpc=subnet["VpcId"],
        given_firewall=await _given_firewall(region, settings.security_group(group.cluster_name), subnet),
        packed=packed,
        cloned_from=source,
        tags=tags,
        files=await _credential_files(region) if settings.sends_credentials(group.cluster_name) else {},
        request=request,
    )


def resource_name(group: GroupSpec) -> str:
    """For the group's security group, placement group and image."""
    return f"anysky-{group.name}"


async def _subnet(region: Region, settings: Settings, zone: str | None) -> Item:
    if zone and re.search(r"-az\d+$", zone):
        zone = (await markets.zones_in(region)).get(zone, zone)
    return await network.choose_subnet(region, settings, zone)


async def _fast_type(region: Region, group: GroupSpec) -> Item | None:
    if group.resources.network_tier != "best":
        return None
    types = [group.offer.instance_type]
    found = await region.remembered(
        _TYPE_SECONDS, "DescribeInstanceTypes", "InstanceTypes", InstanceTypes=types
    )
    return found[0] if found else None


def _check_image(image: Item, group: GroupSpec) -> None:
    name, offer, size = image["ImageId"], group.offer, images.root_gb(image)
    if offer.arch and image.get("Architecture", offer.arch) != offer.arch:
        raise BadRequest(f"{name} is for {image['Architecture']}, but {offer.instance_type} is {offer.arch}")
    if size > group.resources.disk_size:
        message = f"{name} needs a disk of {size} GB, but `disk_size` is {group.resources.disk_size}"
        raise BadRequest(message, f"Set `disk_size` to {size} or more.")


def _user_data(user: str, settings: Settings, group: GroupSpec) -> tuple[str, str]:
    script, host_key = boot_script(
        user=user,
        login_key=group.keys.ssh_public,
        autostop=group.autostop is not None,
        commands=settings.boot_commands,
    )
    if (excess := len(script.encode()) - _MAX_USER_DATA_BYTES) > 0:
        raise BadRequest(f"`aws.post_provision_runcmd` is {excess} bytes too long", scope="account")
    return script, host_key


def as_tags(labels: dict[str, str]) -> dict[str, str]:
    for key, value in labels.items():
        if not 0 < len(key) <= 127 or len(value) > 256 or key.lower().startswith(("aws:", "anysky-")):
            hint = "Keys have up to 127 characters and values 256. No key starts with `aws:` or `anysky-`."
            raise BadRequest(f"the label {key[:130]!r} cannot be an AWS tag", hint, scope="account")
    return labels


def _tags(settings: Settings, group: GroupSpec, user: str) -> dict[str, str]:
    labels = as_tags(settings.labels | group.resources.labels)
    ours = {GROUP_TAG: group.name, CLUSTER_TAG: group.cluster_name, OWNER_TAG: group.owner}
    if image := container_image(group.resources, group.offer.region):
        ours[IMAGE_TAG] = image[:256]
    return {"Name": group.cluster_name, **labels, **ours, clones.USER_TAG: user}


def _market(use_spot: bool, reservation: Item | None) -> Item:
    if use_spot:
        # A one-time request ends with its instance. A persistent one could bring machines back unasked.
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        return {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": options}}
    arguments: Item = {"InstanceInitiatedShutdownBehavior": "stop"}
    if reservation is not None:
        target = {"CapacityReservationId": reservation["CapacityReservationId"]}
        arguments["CapacityReservationSpecification"] = {"CapacityReservationTarget": target}
        if reservation.get("ReservationType") == "capacity-block":
            arguments["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
    return arguments


def _identity(profile: str | None) -> Item:
    return (
        {"IamInstanceProfile": {"Arn" if profile.startswith("arn:") else "Name": profile}} if profile else {}
    )


async def _given_firewall(region: Region, name: str | None, subnet: Item) -> str | None:
    if name is None:
        return None
    where = {"vpc-id": [subnet["VpcId"]], "group-id" if name.startswith("sg-") else "group-name": [name]}
    found = await region.find("DescribeSecurityGroups", "SecurityGroups", where)
    if not found:
        hint = "Create it, or remove `aws.security_group_name` to get one for each cluster."
        raise BadRequest(f"{subnet['VpcId']} has no security group named {name}", hint, scope="region")
    return str(found[0]["GroupId"])


async def _credential_files(region: Region) -> dict[str, str]:
    """Only the key in use, and none of the caller's other profiles."""
    login = await region.connection.login()
    values = {
        "access_key_id": login.access_key,
        "secret_access_key": login.secret_key,
        "session_token": login.token,
    }
    lines = [f"aws_{name} = {value}\n" for name, value in values.items() if value]
    return {".aws/credentials": "[default]\n" + "".join(lines)}
