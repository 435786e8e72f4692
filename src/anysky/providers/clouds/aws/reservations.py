"""The capacity reservations that the config lets a launch use."""

from anysky.providers.clouds.aws.api import Item, Region
from anysky.providers.clouds.aws.settings import Settings
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import NoCapacity


async def usable(region: Region, settings: Settings, max_age: float) -> list[Item]:
    if not (settings.any_reservation or settings.reservations):
        return []
    where = {"state": ["active"], "instance-platform": ["Linux/UNIX"], "tenancy": ["default"]}
    question = ("DescribeCapacityReservations", "CapacityReservations", where)
    found = await (region.remembered(max_age, *question) if max_age else region.find(*question))
    return [
        each
        for each in found
        if each["AvailableInstanceCount"]
        and (
            each["CapacityReservationId"] in settings.reservations
            # A targeted one is kept for those who name it.
            or (settings.any_reservation and each.get("InstanceMatchCriteria") == "open")
        )
    ]


async def choose(region: Region, settings: Settings, group: GroupSpec, zone: str) -> Item | None:
    offer = group.offer
    fitting = [
        each
        for each in ([] if offer.use_spot else await usable(region, settings, max_age=0))
        if (each["InstanceType"], each["AvailabilityZone"]) == (offer.instance_type, zone)
        and each["AvailableInstanceCount"] >= group.count
    ]
    if not fitting and offer.hourly_cost == 0:
        # The user agreed to the reservation's price, and not to the on-demand one.
        raise NoCapacity(f"no capacity reservation has room for {group.count} more", scope="offer")
    return min(fitting, key=lambda each: each["AvailableInstanceCount"], default=None)
