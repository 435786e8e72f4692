"""Which subnet a group goes in, and the network cards that its nodes get."""

from anysky.providers.clouds.aws.api import Item, Region, tags_of
from anysky.providers.clouds.aws.settings import Settings
from anysky.providers.errors import BadRequest

_KEPT_SECONDS = 5  # long enough for a burst of launches, and too short to hide a fix


async def choose_subnet(region: Region, settings: Settings, zone: str | None) -> Item:
    subnets = await _allowed_subnets(region, settings)
    here = [subnet for subnet in subnets if zone in (None, subnet["AvailabilityZone"])]
    if not here:
        raise BadRequest(f"none of the allowed subnets is in {zone}", scope="zone")
    where = {"vpc-id": sorted({subnet["VpcId"] for subnet in here})}
    tables = await region.remembered(_KEPT_SECONDS, "DescribeRouteTables", "RouteTables", where)
    public = [subnet for subnet in here if _is_public(subnet, tables)]
    if settings.internal:
        # Without a public address, only a private subnet's NAT leads out.
        return next((subnet for subnet in here if subnet not in public), here[0])
    if not public:
        hint = "For private subnets, set `aws.use_internal_ips`."
        raise BadRequest(f"no subnet in {zone} has a route to an internet gateway", hint, scope="zone")
    return public[0]


async def _allowed_subnets(region: Region, settings: Settings) -> list[Item]:
    """Best first: by the order of the config's names, and then the roomiest."""
    vpcs = await region.remembered(_KEPT_SECONDS, "DescribeVpcs", "Vpcs")
    if settings.vpc_names:
        vpcs = _named(vpcs, "VpcId", settings.vpc_names)
        lack = f"{region.name} has no VPC named {' or '.join(settings.vpc_names)}"
    else:
        vpcs = [vpc for vpc in vpcs if vpc.get("IsDefault") or settings.subnet_names]
        lack = f"{region.name} has no default VPC: name one with `aws.vpc_name`"
    if not vpcs:
        raise BadRequest(lack, scope="region")
    order = [vpc["VpcId"] for vpc in vpcs]
    subnets = sorted(
        await region.remembered(_KEPT_SECONDS, "DescribeSubnets", "Subnets", {"vpc-id": order}),
        key=lambda subnet: (order.index(subnet["VpcId"]), -subnet.get("AvailableIpAddressCount", 0)),
    )
    if settings.subnet_names and not (subnets := _named(subnets, "SubnetId", settings.subnet_names)):
        names = " or ".join(settings.subnet_names)
        raise BadRequest(f"{region.name} has no subnet named {names}", scope="region")
    return subnets


def _named(items: list[Item], id_key: str, names: list[str]) -> list[Item]:
    return [item for name in names for item in items if name in (item[id_key], tags_of(item).get("Name"))]


def _is_public(subnet: Item, tables: list[Item]) -> bool:
    links = [(link, table) for table in tables for link in table.get("Associations", [])]
    own = [table for link, table in links if link.get("SubnetId") == subnet["SubnetId"]]
    main = [table for link, table in links if link.get("Main") and table["VpcId"] == subnet["VpcId"]]
    routes = [route for table in own or main for route in table.get("Routes", [])]
    if not any(route.get("DestinationCidrBlock") == "0.0.0.0/0" for route in routes):
        # The tables of a shared VPC may be hidden. What its owner meant still shows.
        return bool(subnet.get("MapPublicIpOnLaunch"))
    return any(route.get("GatewayId", "").startswith("igw-") for route in routes)


def interfaces(subnet: Item, public: bool, machine_type: Item | None) -> list[Item]:
    """With `machine_type`, the fastest that it has. AWS gives a public address only to a lone interface."""
    shared = {"SubnetId": subnet["SubnetId"], "DeleteOnTermination": True}
    first = {**shared, "DeviceIndex": 0, "AssociatePublicIpAddress": public}
    network = (machine_type or {}).get("NetworkInfo", {})
    if not network.get("EfaSupported"):
        return [first]
    cards = [
        card["NetworkCardIndex"]
        for card in network.get("NetworkCards") or [{"NetworkCardIndex": 0}]
        if any(kind.startswith("efa") for kind in card.get("InterfaceTypes") or ["efa"])
    ][: network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 1)]
    if 0 in cards:
        first["InterfaceType"] = "efa"
    others = [
        {**shared, "DeviceIndex": 1, "NetworkCardIndex": card, "InterfaceType": "efa-only"}
        for card in cards
        if card and not public
    ]
    if others:
        del first["AssociatePublicIpAddress"]
    return [first, *others]
