"""The cheapest suitable machine in each zone of one cloud."""

import re
from collections.abc import Iterable, Sequence

from anysky.api.plans import Offer, dollars
from anysky.planner.accelerators import nominal_memory, plain_count
from anysky.planner.machine_filters import suitable_machines
from anysky.planner.markets import NOT_OFFERED, Machine, Place, PricedMarket
from anysky.planner.price_checks import PriceCheck
from anysky.planner.ruled_out import RuledOut
from anysky.planner.spelling import did_you_mean, folded, same_name, same_region, some_of
from anysky.spec.resources import ResourceSpec

_ZONE_ID = re.compile(r".+-az\d+")

# The price, the on-demand and spot prices of the same place, and the machine.
_Choice = tuple[float, float, float, Machine]


def machine_offers(market: PricedMarket, spec: ResourceSpec, num_nodes: int) -> list[Offer]:
    if market.problem or not market.machines:
        raise RuledOut("prices", market.problem or "no prices")
    places = _allowed_places(market, spec)
    machines = suitable_machines(market.machines, spec)
    choices: dict[tuple[Place, bool], _Choice] = {}
    for is_short in (False, True):
        alike = (machine for machine in machines if machine.is_short == is_short)
        everywhere = _cheapest_by_place(alike, len(market.places), spec.use_spot)
        for index, place in places.items():
            choice, key = everywhere[index], (place, is_short)
            if choice and (key not in choices or choice[0] < choices[key][0]):
                choices[key] = choice
    if not choices:
        everywhere = _cheapest_by_place(machines, len(market.places), spec.use_spot)
        priced = [place for place, choice in zip(market.places, everywhere, strict=True) if choice]
        raise _not_priced(spec, machines, priced)
    cap = spec.max_hourly_cost
    if cap is not None:
        price, _, _, machine = min(choices.values(), key=lambda choice: choice[0])
        if price > cap:
            reason = f"the cheapest fit, {machine.instance_type}, costs {dollars(price)} an hour"
            raise RuledOut("max_hourly_cost", f"{reason}, over the cap of {dollars(cap)}")
        choices = {place: choice for place, choice in choices.items() if choice[0] <= cap}
    check = PriceCheck()
    return [
        Offer(
            cloud=market.name,
            region=place.region,
            zone=place.zone,
            instance_type=machine.instance_type,
            accelerators={machine.accelerator: plain_count(machine.count)} if machine.accelerator else None,
            use_spot=spec.use_spot,
            hourly_cost=round(price * num_nodes, 6),
            cpus=machine.cpus,
            memory_gb=machine.memory_gb,
            arch=machine.arch,
            accelerator_memory_gb=nominal_memory(machine.accelerator or ""),
            caveat=check.caveat(machine, on_demand, spot, spec.use_spot),
            is_short=is_short,
        )
        for (place, is_short), (price, on_demand, spot, machine) in choices.items()
    ]


def _cheapest_by_place(machines: Iterable[Machine], place_count: int, use_spot: bool) -> list[_Choice | None]:
    lowest = [NOT_OFFERED] * place_count
    choices: list[_Choice | None] = [None] * place_count
    for machine in machines:
        for place, on_demand, spot in machine.prices():
            price = spot if use_spot else on_demand
            if price < lowest[place]:
                lowest[place] = price
                choices[place] = (price, on_demand, spot, machine)
    return choices


def _allowed_places(market: PricedMarket, spec: ResourceSpec) -> dict[int, Place]:
    """The places that the task may use, by their index in the market, as its offers will name them."""
    places = dict(enumerate(market.places))
    if spec.region:
        places = {index: place for index, place in places.items() if same_region(spec.region, place.region)}
        if not places:
            regions = sorted({place.region for place in market.places})
            # With no cloud named, a list for each would keep their reasons from sharing a line.
            others = f", only for {some_of(regions)}" if spec.cloud else ""
            hint = did_you_mean(spec.region, regions) or others
            raise RuledOut("region", f"no prices for region {spec.region}{hint}")
    if spec.zone:
        zone = market.zone_aliases.get(folded(spec.zone), spec.zone)
        places = _in_zone(places, zone, market.zones_named_per_account)
    if spec.image_id and "*" not in spec.image_id:
        places = {i: p for i, p in places.items() if any(same_name(r, p.region) for r in spec.image_id)}
        if not places:
            raise RuledOut("image_id", f"`image_id` has images only for {some_of(spec.image_id)}")
    return places


def _in_zone(places: dict[int, Place], zone: str, named_per_account: bool) -> dict[int, Place]:
    found = {index: place for index, place in places.items() if same_name(zone, place.zone)}
    if not found and named_per_account:
        # Any zone id in us-east-1 may be this account's us-east-1a.
        found = {
            index: Place(place.region, folded(zone))
            for index, place in places.items()
            if re.fullmatch(re.escape(place.region) + "[a-z]", folded(zone))
            and (place.zone is None or _ZONE_ID.fullmatch(place.zone))
        }
    if not found:
        zones = {place.zone for place in places.values() if place.zone}
        hint = did_you_mean(zone, zones) if zones else " (its prices name no zones)"
        raise RuledOut("zone", f"no prices for zone {zone}{hint}")
    return found


def _not_priced(spec: ResourceSpec, machines: Sequence[Machine], priced: Sequence[Place]) -> RuledOut:
    types = {machine.instance_type for machine in machines}
    subject = types.pop() if len(types) == 1 else "the machines that fit"
    lack = f"no {'spot' if spec.use_spot else 'on-demand'} price for {subject}"
    if not priced:
        return RuledOut("use_spot", lack)
    if spec.zone:
        nearby = [place.zone for place in priced if place.zone and same_region(spec.region, place.region)]
        elsewhere = some_of(sorted(nearby or [place.region for place in priced]), 3)
        return RuledOut("zone", f"{lack} in {spec.zone}, only in {elsewhere}")
    elsewhere = some_of(sorted(place.region for place in priced), 3)
    where = spec.region or some_of(spec.image_id)
    requirement = "region" if spec.region else "image_id"
    return RuledOut(requirement, f"{lack} in {where}, only in {elsewhere}")
