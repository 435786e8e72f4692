"""What one project may have: its reservations and its quotas."""

import asyncio

from msgspec.structs import replace

from anysky.api.plans import Offer
from anysky.planner.markets import NOT_OFFERED, PricedMarket
from anysky.providers.clouds.gcp import hardware, names
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Item
from anysky.providers.clouds.gcp.settings import Settings
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import NoCapacity, ProviderError, QuotaExceeded

_QUOTA_SECONDS = 60
_RESERVED = "it is in a reservation, which GCP bills, used or not"
_OVERALL = "GPUS_ALL_REGIONS"


async def reservations(project: Project, settings: Settings) -> list[Item]:
    """Those with room that the config lets a launch use."""
    named = {each if "/" in each else f"{project.path}/reservations/{each}" for each in settings.reservations}
    owners = {"/".join(each.split("/")[:2]) for each in named}
    owners |= {project.path} if settings.any_reservation else set()
    listings = await asyncio.gather(*(project.everywhere(owner, "reservations") for owner in sorted(owners)))
    return [
        each
        for listed, _ in listings
        for each in listed
        if each.get("status") == "READY"
        and _room(each) > 0
        and (
            _full_name(each) in named
            # A specific one is kept for those who name it.
            or (settings.any_reservation and not each.get("specificReservationRequired"))
        )
    ]


def with_reservations(market: PricedMarket, found: list[Item]) -> PricedMarket:
    """A reserved machine is paid for already, so it is offered at no further cost."""
    index = {place.zone: number for number, place in enumerate(market.places)}
    reserved = [
        replace(machine, caveat=_RESERVED, is_short=False).with_prices(
            [(index[names.last(each["zone"])], 0, NOT_OFFERED)]
        )
        for each in found
        for machine in market.machines
        if names.last(each["zone"]) in index
        and _holds(each, machine.instance_type, {machine.accelerator or "": machine.count}, machine.attached)
    ]
    return replace(market, machines=[*reserved, *market.machines])


def without_unsold(market: PricedMarket) -> PricedMarket:
    """The price lists give an on-demand price even to the types that GCP does not rent that way."""
    machines = [
        machine
        if hardware.is_sold_on_demand(machine.instance_type)
        else machine.with_prices((place, NOT_OFFERED, spot) for place, _, spot in machine.prices())
        for machine in market.machines
    ]
    return replace(market, machines=machines)


async def choose_reservation(project: Project, settings: Settings, group: GroupSpec) -> Item | None:
    offer = group.offer
    fitting = [
        each
        for each in ([] if offer.use_spot else await reservations(project, settings))
        if names.last(each["zone"]) == offer.zone
        and _holds(each, offer.instance_type, offer.accelerators, bool(hardware.attached_cards(offer)))
        and _room(each) >= group.count
    ]
    if not fitting and offer.hourly_cost == 0:
        # The user agreed to the reservation's price, and not to the on-demand one.
        raise NoCapacity(f"no reservation has room for {group.count} more", scope="offer")
    return min(fitting, key=_room, default=None)


def affinity(project: Project, reservation: Item) -> Item:
    if not reservation.get("specificReservationRequired"):
        return {"consumeReservationType": "ANY_RESERVATION"}
    name = _full_name(reservation).removeprefix(f"{project.path}/reservations/")
    key = "compute.googleapis.com/reservation-name"
    return {"consumeReservationType": "SPECIFIC_RESERVATION", "key": key, "values": [name]}


async def check_quota(project: Project, offer: Offer, count: int, is_preemptible: bool) -> None:
    """Spares a launch the wait for a refusal."""

    async def read(path: str) -> Item:
        return await project.memo.get(path, _QUOTA_SECONDS, lambda: project.compute.get(path))

    for card, each in (offer.accelerators or {}).items():
        try:
            overall, local = await asyncio.gather(
                read(project.path), read(f"{project.path}/regions/{offer.region}")
            )
        except ProviderError:
            return  # the launch itself will tell
        limits = limits_of(local) | limits_of(overall)
        if metric := lacking(limits, card, each * count, is_preemptible):
            where = "" if metric == _OVERALL else f" in {offer.region}"
            message = f"the quota {metric} is {limits[metric]:g}{where}, and this needs {each * count:g}"
            raise QuotaExceeded(message, "Ask for more under IAM & Admin > Quotas.")


def limits_of(place: Item) -> dict[str, float]:
    """Of a project's or a region's GPUs. Not what is in use, which changes by the second."""
    return {
        each["metric"]: each.get("limit", 0) for each in place.get("quotas", []) if "GPUS" in each["metric"]
    }


def lacking(limits: dict[str, float], card: str | None, count: float, is_preemptible: bool) -> str | None:
    """The metric whose limit is too low, if one is known to be."""
    if not (metric := hardware.quota_metric(card or "")):
        return None
    # A project that was never granted preemptible quota draws on its ordinary one.
    if is_preemptible and limits.get(f"PREEMPTIBLE_{metric}"):
        metric = f"PREEMPTIBLE_{metric}"
    return next((name for name in (_OVERALL, metric) if 0 <= limits.get(name, -1) < count), None)


def _room(reservation: Item) -> int:
    counts = reservation.get("specificReservation", {})
    return int(counts.get("count", 0)) - int(counts.get("inUseCount", 0))


def _full_name(reservation: Item) -> str:
    owner = names.path_of(reservation["selfLink"]).partition("/zones/")[0]
    return f"{owner}/reservations/{reservation['name']}"


def _holds(reservation: Item, machine_type: str | None, cards: object, are_attached: bool) -> bool:
    shape = reservation["specificReservation"].get("instanceProperties", {})
    attached = hardware.cards_in(shape.get("guestAccelerators", []))
    return bool(shape.get("machineType") == machine_type and attached == (cards if are_attached else None))
