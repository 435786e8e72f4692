"""Finds out, by dry runs, whether the credentials may do what every launch and `down` needs."""

import asyncio
import contextlib

from anysky.providers.clouds.aws import failures, images, network
from anysky.providers.clouds.aws.api import GROUP_TAG, Item, Region, tagging
from anysky.providers.clouds.aws.settings import Settings
from anysky.providers.errors import BadRequest, NoCapacity, QuotaExceeded

_READS = (
    *("DescribeAvailabilityZones", "DescribeImages", "DescribeInstances", "DescribeRegions"),
    *("DescribeRouteTables", "DescribeSecurityGroups", "DescribeSubnets", "DescribeVpcs"),
)
# Well formed, and nobody's.
_INSTANCE, _FIREWALL = "i-00000000", "sg-00000000"
_SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "192.0.2.0/32"}]}


async def check_permissions(region: Region, settings: Settings, who: str) -> None:
    trials: dict[str, Item] = {
        **{operation: {} for operation in _READS},
        **{
            each: {"InstanceIds": [_INSTANCE]}
            for each in ("StartInstances", "StopInstances", "TerminateInstances")
        },
        "ModifyInstanceAttribute": {
            "InstanceId": _INSTANCE,
            "InstanceInitiatedShutdownBehavior": {"Value": "stop"},
        },
        "AuthorizeSecurityGroupIngress": {"GroupId": _FIREWALL, "IpPermissions": [_SSH]},
        "DeleteSecurityGroup": {"GroupId": _FIREWALL},
        **await _creations(region, settings),
    }
    verdicts = await asyncio.gather(*(_is_denied(region, *trial) for trial in trials.items()))
    if denied := sorted(f"ec2:{name}" for name, is_denied in zip(trials, verdicts, strict=True) if is_denied):
        message = f"the credentials of {who} lack permission in {region.name} for {', '.join(denied)}"
        raise failures.Forbidden(message, failures.POLICY)


async def _creations(region: Region, settings: Settings) -> dict[str, Item]:
    """With a real subnet, image and tags where there are any, since policies often depend on those."""
    tags = {**settings.labels, GROUP_TAG: "check"}
    firewall: Item = {"GroupName": "anysky-check", "Description": "Never created"}
    launch: Item = {"MinCount": 1, "MaxCount": 1, "InstanceType": "m6i.large", "ImageId": "ami-00000000"}
    with contextlib.suppress(BadRequest, failures.Forbidden):
        subnet = await network.choose_subnet(region, settings, None)
        firewall["VpcId"] = subnet["VpcId"]
        launch["NetworkInterfaces"] = network.interfaces(subnet, not settings.internal, None)
    with contextlib.suppress(BadRequest, failures.Forbidden):
        launch["ImageId"] = (await images.newest(region, "cpu", "x86_64"))["ImageId"]
    return {
        "CreateSecurityGroup": {**firewall, "TagSpecifications": tagging(tags, "security-group")},
        "RunInstances": {
            **launch,
            "MetadataOptions": {"HttpTokens": "required"},
            "TagSpecifications": tagging(tags, "instance", "volume", "network-interface"),
        },
    }


async def _is_denied(region: Region, operation: str, arguments: Item) -> bool:
    try:
        await region.call(operation, DryRun=True, **arguments)
    except failures.Forbidden:
        return True
    except (BadRequest, NoCapacity, QuotaExceeded):
        pass  # `DryRunOperation`, which means yes, or a complaint about the made-up arguments
    return False
