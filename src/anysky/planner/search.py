"""One alternative of a task, searched for in one market."""

from collections.abc import Collection

import msgspec

from anysky.api.plans import Offer
from anysky.planner.host_search import host_offers
from anysky.planner.machine_search import machine_offers
from anysky.planner.markets import Capabilities, HostMarket, Market, QueueMarket
from anysky.planner.queue_search import queue_offers
from anysky.planner.ruled_out import RuledOut
from anysky.spec.resources import ResourceSpec


def offers_in(market: Market, spec: ResourceSpec, num_nodes: int, named: Collection[str]) -> list[Offer]:
    """At least one offer, in no order, or RuledOut."""
    if market.capabilities.only_when_named and market.name != spec.cloud and market.name not in named:
        raise RuledOut("infra", f"used only when named, as with `--infra {market.name}`")
    if refusal := _refusal(market.capabilities, spec, num_nodes):
        raise refusal
    if isinstance(market, HostMarket):
        return host_offers(market, spec, num_nodes)
    if isinstance(market, QueueMarket):
        return queue_offers(market, spec, num_nodes)
    return machine_offers(market, spec, num_nodes)


class Searches:
    """Remembers what `offers_in` found, since the tasks of a job often ask for the same."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, bytes, int], list[Offer]] = {}

    def offers_in(
        self, market: Market, spec: ResourceSpec, num_nodes: int, named: Collection[str]
    ) -> list[Offer]:
        request = msgspec.json.encode(msgspec.structs.replace(spec, estimated_duration=None))
        key = (market.name, request, num_nodes)
        if key not in self._found:
            self._found[key] = offers_in(market, spec, num_nodes, named)
        return self._found[key]


def cost_order(offer: Offer) -> tuple[float, int, str, bool, str, str]:
    """Places that the user set up, which have no instance types, stay in the user's order."""
    region, zone = (offer.region, offer.zone) if offer.instance_type else (None, None)
    return (offer.hourly_cost, offer.alternative, offer.cloud, *region_order(region), zone or "")


def region_order(region: str | None) -> tuple[bool, str]:
    """At one price the US comes first, where new accounts most often have quota."""
    return not (region or "").lower().startswith("us"), region or ""


def _refusal(can: Capabilities, spec: ResourceSpec, num_nodes: int) -> RuledOut | None:
    autostop = spec.autostop if spec.autostop and spec.autostop.idle_seconds >= 0 else None
    stops = autostop is not None and not autostop.down
    # A `skypilot:` tag stands for the default image, which every provider has.
    own_image = any(not image.startswith(("skypilot:", "docker:")) for image in spec.image_id.values())
    in_container = spec.docker_image or any(image.startswith("docker:") for image in spec.image_id.values())
    stop_hint = "use `--down`, or `down: true`" if can.autodown else "remove `autostop`"
    checks = (
        (spec.use_spot and not can.spot, "use_spot", "no spot machines that anysky can rent"),
        (num_nodes > 1 and not can.multi_node, "num_nodes", "cannot run a task on several nodes"),
        (spec.ports and not can.ports, "ports", "cannot open ports"),
        (in_container and not can.docker_images, "image_id", "cannot run Docker images"),
        (own_image and not can.images, "image_id", "cannot boot a machine image"),
        (stops and not can.stop, "autostop", f"cannot stop machines, which autostop needs: {stop_hint}"),
        (
            stops and spec.use_spot and not can.stop_spot,
            "autostop",
            f"cannot stop spot machines: {stop_hint}",
        ),
        (autostop and autostop.down and not can.autodown, "autostop", "cannot delete idle machines"),
    )
    return next((RuledOut(requirement, reason) for failed, requirement, reason in checks if failed), None)
