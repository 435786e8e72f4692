"""Oracle's public price list, which is the same in every commercial region and needs no login."""

from anysky.planner.markets import NOT_OFFERED, Machine
from anysky.providers.clouds.oci.api import Camel
from anysky.providers.clouds.oci.machines import shape_of
from anysky.providers.rest.api import Api

URL = "https://apexapps.oracle.com/pls/apex/cetools/api/v1/products/"
_PREEMPTIBLE_SHARE = 0.5
# The list names no shapes. These are the parts for an OCPU and for a GB of memory.
_FLEXIBLE = {"VM.Standard.E4.Flex": ("B93113", "B93114"), "VM.Standard.E5.Flex": ("B97384", "B97385")}
# A card's price includes its share of the machine.
_BY_CARD = {
    "BM.GPU2": "B88517",
    "VM.GPU2": "B88518",
    **dict.fromkeys(("BM.GPU3", "VM.GPU3"), "B89734"),
    "BM.GPU4": "B92740",
    **dict.fromkeys(("BM.GPU.A10", "VM.GPU.A10"), "B95909"),
    "BM.GPU.A100-v2": "B95907",
    "BM.GPU.H100": "B98415",
    "BM.GPU.H200": "B110519",
    "BM.GPU.L40S": "B109479",
}

Rates = dict[str, float]  # dollars an hour, by part number


class _Price(Camel):
    model: str = ""
    value: float | None = None


class _InCurrency(Camel):
    currency_code: str = ""
    prices: list[_Price] = []


class _Product(Camel):
    part_number: str = ""
    currency_code_localizations: list[_InCurrency] = []


class _Products(Camel):
    items: list[_Product]


async def read_rates(api: Api) -> Rates:
    rates: Rates = {}
    for product in (await api.get("", _Products, query={"currencyCode": "USD"}, seconds=60)).items:
        tiers = [
            price.value
            for each in product.currency_code_localizations
            for price in each.prices
            if each.currency_code == "USD" and price.model == "PAY_AS_YOU_GO" and price.value
        ]
        if tiers:
            rates[product.part_number] = max(tiers)
    return rates


def parts_of(instance_type: str) -> dict[str, float]:
    """How many of each part it is billed as. Empty for a shape whose parts are not known here."""
    made = shape_of(instance_type)
    family, _, cards = made["shape"].rpartition(".")
    if made["shape"] in _FLEXIBLE and (size := made.get("shapeConfig")):
        return dict(zip(_FLEXIBLE[made["shape"]], (size["ocpus"], size["memoryInGBs"]), strict=True))
    return {_BY_CARD[family]: int(cards)} if family in _BY_CARD and cards.isdecimal() else {}


def repriced(machine: Machine, rates: Rates) -> Machine:
    """The catalog still says where it is sold, and whether as preemptible."""
    parts = parts_of(machine.instance_type)
    if not parts or not parts.keys() <= rates.keys():
        return machine
    price = sum(rates[part] * count for part, count in parts.items())

    def own(listed: float, share: float) -> float:
        return listed if listed == NOT_OFFERED else round(price * share, 6)

    return machine.with_prices(
        (place, own(on_demand, 1), own(spot, _PREEMPTIBLE_SHARE))
        for place, on_demand, spot in machine.prices()
    )
