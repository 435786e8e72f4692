"""When nothing fits: the smallest changes to the request that would. Each is tried before it is named."""

import bisect
import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal

from msgspec import structs

from anysky.api.plans import Offer, dollars
from anysky.planner.accelerator_models import MODELS
from anysky.planner.accelerators import label_of, matches, nominal_memory
from anysky.planner.host_search import card_name
from anysky.planner.markets import Market, PricedMarket
from anysky.planner.ruled_out import RuledOut
from anysky.planner.search import cost_order, offers_in
from anysky.planner.spelling import likely_meant
from anysky.spec.resources import AcceleratorSpec, Amount, ResourceSpec
from anysky.spec.task import TaskSpec

_MOST_SHOWN = 4
_MOST_ALTERNATIVES = 4
_MOST_ACCELERATORS_TRIED = 12

# The change in words, and the best offer once it is made.
_Fit = tuple[str, Offer]


def nearest_fits(task: TaskSpec, markets: Sequence[Market], named: Collection[str]) -> list[str]:
    lines: dict[str, None] = {}
    for spec in task.resources[:_MOST_ALTERNATIVES]:
        for change, offer in _Neighbours(spec, task.num_nodes, markets, named).fits():
            lines[_worded(change, offer)] = None
            if len(lines) == _MOST_SHOWN:
                return list(lines)
    return list(lines)


def _worded(change: str, offer: Offer) -> str:
    machine = offer.instance_type or offer.accelerator_label
    if offer.instance_type and offer.accelerators and offer.accelerator_label not in change:
        machine += f" ({offer.accelerator_label})"
    where = "/".join(part for part in (offer.cloud, offer.region) if part)
    price = f"{dollars(offer.hourly_cost)} an hour" if offer.hourly_cost else "at no cost"
    if offer.caveat:
        price += f" ({offer.caveat})"
    return f"{change}: {f'{machine} on {where}' if machine else where}, {price}"


class _Neighbours:
    """The requests that differ from one that found nothing in a single requirement."""

    def __init__(
        self, spec: ResourceSpec, num_nodes: int, markets: Sequence[Market], named: Collection[str]
    ) -> None:
        self._spec = spec
        self._num_nodes = num_nodes
        self._markets = markets
        self._named = named
        searched = [market for market in markets if spec.cloud in (None, market.name)]
        self._hosts = [host for m in searched if not isinstance(m, PricedMarket) for host in m.hosts]
        self._priced = [market for market in searched if isinstance(market, PricedMarket)]
        self._machines = [machine for market in self._priced for machine in market.machines]

    def fits(self) -> Iterator[_Fit]:
        found = False
        for fit in self._single_changes():
            found = True
            yield fit
        bare = ResourceSpec(accelerators=self._spec.accelerators)
        if not found and (bare, 1) != (self._spec, self._num_nodes):
            # Several requirements are in the way, so start again from the one that matters most.
            again = _Neighbours(bare, 1, self._markets, self._named)
            on_one = " on one node" if self._num_nodes > 1 else ""
            only = f"the accelerators{on_one}" if bare.accelerators else "one default machine"
            yield from again._first(f"asking only for {only}", {})
            if again._best({}) is None:
                yield from ((f"{change} and nothing else", offer) for change, offer in again._accelerators())

    def _single_changes(self) -> Iterator[_Fit]:
        yield from self._respellings()
        yield from self._cost()
        yield from self._sizes("cpus")
        yield from self._sizes("memory")
        yield from self._places()
        yield from self._nodes()
        yield from self._options()
        yield from self._accelerators()

    def _best(self, changes: dict[str, Any], num_nodes: int | None = None) -> Offer | None:
        spec = structs.replace(self._spec, **changes)
        offers: list[Offer] = []
        for market in self._markets:
            if spec.cloud in (None, market.name):
                with contextlib.suppress(RuledOut):
                    offers += offers_in(market, spec, num_nodes or self._num_nodes, self._named)
        return min(offers, key=cost_order, default=None)

    def _first(self, change: str, changes: dict[str, Any], num_nodes: int | None = None) -> Iterator[_Fit]:
        if offer := self._best(changes, num_nodes):
            yield change, offer

    def _respellings(self) -> Iterator[_Fit]:
        places = [place for market in self._priced for place in market.places]
        known: dict[str, Iterable[str | None]] = {
            "instance_type": (machine.instance_type for machine in self._machines),
            "region": [*(place.region for place in places), *(host.region for host in self._hosts)],
            "zone": (place.zone for place in places),
        }
        for field, names in known.items():
            typed = getattr(self._spec, field)
            for name in likely_meant(typed, {name for name in names if name}) if typed else ():
                yield from self._first(f"with `{field}: {name}`", {field: name})

    def _cost(self) -> Iterator[_Fit]:
        if self._spec.max_hourly_cost is not None and (offer := self._best({"max_hourly_cost": None})):
            cap = math.ceil(round(offer.hourly_cost / self._num_nodes * 100, 4)) / 100
            yield f"with `max_hourly_cost: {cap:g}`", offer
        use_spot = not self._spec.use_spot
        yield from self._first(f"with `use_spot: {str(use_spot).lower()}`", {"use_spot": use_spot})

    def _sizes(self, field: Literal["cpus", "memory"]) -> Iterator[_Fit]:
        """The largest minimum, up to what was asked, that something meets."""
        asked: Amount | None = getattr(self._spec, field)
        default_applies = field == "cpus" and not (self._spec.accelerators or self._spec.instance_type)
        if asked is None and not default_applies:
            return
        attribute = "cpus" if field == "cpus" else "memory_gb"
        limit = asked.value if asked and not asked.per_cpu else math.inf
        listed = (getattr(each, attribute) for each in (*self._machines, *self._hosts))
        sizes = sorted({min(math.floor(size), limit) for size in listed if size and size >= 1})

        def best(size: float) -> Offer | None:
            return self._best({field: Amount(size, at_least=True)})

        if sizes and best(sizes[0]):
            size = sizes[bisect.bisect_left(sizes, True, key=lambda size: best(size) is None) - 1]
            yield from self._first(f"with `{field}: {size:g}+`", {field: Amount(size, at_least=True)})
        elif asked:
            yield from self._first(f"without `{field}`", {field: None})

    def _places(self) -> Iterator[_Fit]:
        """Widen the place one step at a time, and stop at the first that helps."""
        changes: dict[str, Any] = {}
        for field in ("zone", "region", "cloud"):
            changes[field] = None
            if getattr(self._spec, field) and (offer := self._best(changes)):
                yield f"{'on' if field == 'cloud' else 'in'} another {field}", offer
                return

    def _nodes(self) -> Iterator[_Fit]:
        if self._num_nodes > 1 and self._best({}, 1):
            counts = range(1, self._num_nodes)
            most = counts[bisect.bisect_left(counts, True, key=lambda n: self._best({}, n) is None) - 1]
            yield from self._first(f"with `num_nodes: {most}`", {}, most)

    def _options(self) -> Iterator[_Fit]:
        spec = self._spec
        if spec.autostop and not spec.autostop.down:
            yield from self._first("with `--down`", {"autostop": structs.replace(spec.autostop, down=True)})
        if spec.image_id or spec.docker_image:
            yield from self._first("without `image_id`", {"image_id": {}, "docker_image": None})
        for field in ("instance_type", "ports", "local_disk", "autostop", "accelerator_args"):
            if getattr(spec, field):
                yield from self._first(f"without `{field}`", {field: getattr(ResourceSpec(), field)})

    def _accelerators(self) -> Iterator[_Fit]:
        """Another count of the same model, and the most similar other model."""
        wanted = self._spec.accelerators
        if wanted is None:
            return
        stock = self._accelerators_in_stock()
        label = label_of(wanted)
        is_known = wanted.memory or label in MODELS
        meant = label if is_known else [*likely_meant(label, {name for name, _ in stock}), label][0]
        size = wanted.memory.value if wanted.memory else nominal_memory(meant)

        def distance(candidate: tuple[str, float]) -> tuple[float, ...]:
            name, count = candidate
            memory = nominal_memory(name) or 0
            unlike = (memory < size, abs(memory - size), not name.startswith(meant)) if size else ()
            return (count < wanted.count, abs(count - wanted.count), *unlike)

        same = {(name, count) for name, count in stock if name == meant or matches(wanted, name)}
        is_gpu = meant not in MODELS or MODELS[meant].is_gpu
        others = {each for each in stock - same if each[0] in MODELS and MODELS[each[0]].is_gpu == is_gpu}
        for group in (same, others if size else set()):
            for name, count in sorted(sorted(group), key=distance)[:_MOST_ACCELERATORS_TRIED]:
                if offer := self._best({"accelerators": AcceleratorSpec(name, count)}):
                    yield f"with `accelerators: {name}:{count:g}`", offer
                    break

    def _accelerators_in_stock(self) -> set[tuple[str, float]]:
        stock = {(machine.accelerator, machine.count) for machine in self._machines if machine.accelerator}
        for host in self._hosts:
            names = [card_name(card) for card in host.cards]
            stock.update((name, count + 1) for name in set(names) for count in range(names.count(name)))
        return stock
