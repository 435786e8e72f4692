"""One cloud's machines and prices, cleaned and ready for the planner."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field, structs

from anysky.catalog import gcp
from anysky.catalog.clouds import capabilities_of
from anysky.catalog.csv_table import UnreadablePrices
from anysky.catalog.listings import Listings, Skipped, read_listings
from anysky.catalog.quirks import corrected, corrected_place
from anysky.planner.markets import NOT_OFFERED, Machine, Place, PricedMarket


class PriceList(Struct):
    machines: list[Machine]
    places: list[Place]
    rows: int = 0
    skipped: Skipped = field(default_factory=Skipped)
    ends_mid_row: bool = False

    def market(self, cloud: str) -> PricedMarket:
        return PricedMarket(
            cloud, capabilities_of(cloud), self.machines, self.places, zones_named_per_account=cloud == "aws"
        )


def read_price_list(cloud: str, path: Path) -> PriceList:
    """Raises UnreadablePrices unless the file has at least one usable price."""
    try:
        listings = read_listings(path)
    except OSError as error:
        raise UnreadablePrices(f"{error.strerror}. Make the file readable") from error
    except UnicodeError as error:
        raise UnreadablePrices("its text cannot be decoded. Save it as UTF-8") from error
    prices = price_list_of(cloud, listings)
    if not prices.machines and prices.skipped.count:
        raise UnreadablePrices(f"{prices.skipped.cause}. No row is usable: correct them", prices.skipped.line)
    if not prices.machines:
        raise UnreadablePrices("no row has a price above zero. Add prices, or remove the file")
    return prices


def price_list_of(cloud: str, listings: Listings) -> PriceList:
    machines = [corrected(cloud, listing) for listing in listings.listings]
    whole = gcp.whole_machines(_merged(machines)) if cloud == "gcp" else _merged(machines)
    nameless = {machine.with_prices(()) for machine in whole if not machine.instance_type}
    for machine, listing in zip(machines, listings.listings, strict=True):
        if not machine.instance_type and machine.with_prices(()) in nameless:
            cause = f"no InstanceType is known to host {machine.accelerator}:{machine.count:g}"
            listings.skipped.add(listing.line, cause, count=len(list(machine.prices())))
    corrected_places = [corrected_place(cloud, place) for place in listings.places]
    places = {place: index for index, place in enumerate(dict.fromkeys(corrected_places))}
    renumbered = [places[place] for place in corrected_places]
    usable = (_with_usable_prices(machine, renumbered) for machine in whole if machine.instance_type)
    priced = [machine for machine in usable if machine.packed_prices]
    # At one price the planner takes the first: the larger machine, then the later generation.
    priced.sort(key=lambda m: (m.cpus or 0, m.memory_gb or 0, m.instance_type), reverse=True)
    return PriceList(priced, list(places), listings.rows, listings.skipped, listings.ends_mid_row)


def _merged(machines: Sequence[Machine]) -> list[Machine]:
    """Only once corrected: on Vast, nothing but `GpuInfo` tells a 40 GB A100 from an 80 GB one."""
    prices: dict[Machine, list[bytes]] = {}
    for machine in machines:
        prices.setdefault(machine.with_prices(()), []).append(machine.packed_prices)
    return [structs.replace(machine, packed_prices=b"".join(parts)) for machine, parts in prices.items()]


def _with_usable_prices(machine: Machine, renumbered: Sequence[int]) -> Machine:
    """Zero is no price. Of two prices for one place the higher is kept, so that no bill is understated."""
    highest: dict[int, tuple[float, float]] = {}
    for listed_place, on_demand, spot in machine.prices():
        place = renumbered[listed_place]
        prices = (0 if on_demand == NOT_OFFERED else on_demand, 0 if spot == NOT_OFFERED else spot)
        if before := highest.get(place):
            prices = (max(before[0], prices[0]), max(before[1], prices[1]))
        highest[place] = prices
    return machine.with_prices(
        (place, on_demand or NOT_OFFERED, spot or NOT_OFFERED)
        for place, (on_demand, spot) in highest.items()
        if on_demand or spot
    )
