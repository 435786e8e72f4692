"""Judges each statement of a plan by the rows of the price lists."""

import collections
import functools
import math
import re
from typing import NamedTuple

from anysky.spec.cloud import declared_clouds
from tests.planner.price_rows import model_of


class Request(NamedTuple):
    """One alternative of a task. Sizes are as written, such as `4+`."""

    accelerator: str | None
    count: float
    cloud: str | None
    region: str | None
    zone: str | None
    instance_type: str | None
    cpus: str | None
    memory: str | None
    use_spot: bool
    image_regions: tuple[str, ...]
    has_ports: bool
    wants_tpu_node: bool
    nodes: int

    @classmethod
    def of(cls, resources, nodes):
        wanted = resources.accelerators
        return cls(
            *((wanted.name, wanted.count) if wanted else (None, 0)),
            *(resources.cloud, resources.region, resources.zone, resources.instance_type),
            *(size and str(size) for size in (resources.cpus, resources.memory)),
            use_spot=resources.use_spot,
            image_regions=() if "*" in resources.image_id else tuple(resources.image_id),
            has_ports=bool(resources.ports),
            wants_tpu_node=resources.accelerator_args.get("tpu_vm") is False,
            nodes=nodes,
        )

    @property
    def model(self):
        return self.accelerator and _model_of(self.accelerator)

    @property
    def wants_sxm(self):
        return "SXM" in (self.accelerator or "")

    def has_cards(self, row):
        if not self.accelerator:
            return row.model is None or bool(self.instance_type or self.cloud)
        most = math.inf if self.instance_type else max(self.count, 1)
        is_other_board = row.board == "other" and self.wants_sxm
        return row.model == self.model and self.count <= row.count <= most and not is_other_board

    def has_cpus(self, row):
        has_default = not (self.accelerator or self.instance_type or self.memory or row.model)
        return _meets(row.cpus, self.cpus or ("8+" if has_default else None))

    def has_memory(self, row):
        has_default = not (self.accelerator or self.instance_type or row.model)
        return _meets(row.memory, self.memory or (f"{4 * (row.cpus or 0)}+" if has_default else None))

    def has_place(self, row):
        is_named = self.region in (None, row.region) and self.zone in (None, row.zone)
        return is_named and row.region in (self.image_regions or [row.region])

    def is_met_by(self, row):
        is_sized = self.instance_type in (None, row.instance_type) and self.has_cpus(row)
        return self.has_cards(row) and is_sized and self.has_memory(row) and self.has_place(row)


_model_of = functools.cache(model_of)


def _meets(size, wanted):
    if wanted is None or size is None:
        return wanted is None
    return size >= float(wanted[:-1]) if wanted.endswith("+") else size == float(wanted)


class Audit:
    def __init__(self, rows_by_cloud):
        self._rows = rows_by_cloud
        self._by_model = collections.defaultdict(list)
        self._by_place = collections.defaultdict(list)
        for cloud, rows in rows_by_cloud.items():
            for row in rows:
                self._by_model[cloud, row.model].append(row)
                self._by_place[cloud, row.instance_type, row.zone or row.region].append(row)
        self._is_true = functools.cache(self._is_true)
        self._lowest_price = functools.cache(self._lowest_price)

    def untruths(self, plan, requests):
        """Of one task's plan."""
        for offer in plan.offers:
            if not self._is_listed_and_fits(offer, requests[offer.alternative]):
                yield f"no row of the price list fits both the task and {offer}"
        for each in plan.rejected:
            if not self._is_true(each.cloud, each.reason, requests[each.alternative]):
                yield f"{each} is not true of {requests[each.alternative]}"
        if not any(each.requirement == "inter_connection" for each in plan.rejected):
            yield from self._overlooked(plan, requests)

    def _is_listed_and_fits(self, offer, asked):
        [(model, count)] = (offer.accelerators or {None: 0}).items()
        shown = (offer.cpus, offer.memory_gb, model and _model_of(model), count)
        return (asked.cloud in (None, offer.cloud) and offer.use_spot == asked.use_spot) and any(
            (row.cpus, row.memory, row.model, row.count) == shown
            and math.isclose((row.price(asked.use_spot) or -1) * asked.nodes, offer.hourly_cost, abs_tol=1e-4)
            and offer.region == row.region
            and asked.is_met_by(row)
            for row in self._by_place[offer.cloud, offer.instance_type, offer.zone or offer.region]
        )

    def _overlooked(self, plan, requests):
        """A cloud that is not ruled out has an offer, with accelerators at its lowest price."""
        ruled_out = {(each.cloud, each.alternative) for each in plan.rejected}
        for index, asked in enumerate(requests):
            for cloud in [asked.cloud] if asked.cloud else self._rows:
                costs = [offer.hourly_cost for offer in plan.offers if offer.cloud == cloud]
                if (cloud, index) in ruled_out:
                    continue
                if not costs:
                    yield f"{cloud} has neither an offer nor a reason"
                elif asked.accelerator and min(costs) > self._lowest_price(cloud, asked) * asked.nodes + 1e-4:
                    yield f"{cloud} lists a lower price than {min(costs)} for {asked}"

    def _of_board(self, cloud, asked):
        """Where a list marks some rows as SXM, only those are."""
        rows = self._by_model[cloud, asked.model]
        marked = [row for row in rows if row.board == "SXM"] or [row for row in rows if row.board is None]
        return marked if asked.wants_sxm else rows

    def _lowest_price(self, cloud, asked):
        """Leaves out what must be asked for: lean hosts, and confidential and promotional types."""
        unusual = "n1-" if cloud == "gcp" else "Standard_NCC|.*_Promo"
        rows = (row for row in self._of_board(cloud, asked) if not re.match(unusual, row.instance_type))
        prices = (row.price(asked.use_spot) for row in rows if asked.is_met_by(row))
        return min(filter(None, prices), default=math.inf)

    def _is_true(self, cloud, reason, asked):
        """A reason of a kind that is not known here counts as false."""
        rows, of_model = self._rows.get(cloud, []), self._by_model[cloud, asked.model]
        can = declared_clouds()[cloud].can if rows else ()
        of_board = self._of_board(cloud, asked)
        carded = [row for row in of_board if asked.has_cards(row)]
        sized = [row for row in carded if asked.has_cpus(row)]
        fitting = [row for row in sized if asked.has_memory(row)]
        priced = [row for row in fitting if row.price(asked.use_spot)]

        def are_the_counts(text):
            counts = {float(count) for count in re.findall(r"[\d.]+", text)}
            return counts == {row.count for row in of_board} and not carded

        def is_nearest(size, wanted, sizes):
            return size == f"{min(sizes, key=lambda each: (abs(each - float(wanted)), -each)):g}"

        claims = {
            r"no (\S+)( \(.*\))?": lambda name, _: _model_of(name) == asked.model and not of_model,
            r"\S+ comes (.+) to a machine, not \S+": are_the_counts,
            r"has \S+, but not as \S+": lambda: of_model and not of_board,
            "only machines with accelerators, and the task asks for none": lambda: (
                not (asked.accelerator or of_model)
            ),
            r"no suitable machine has ([\d.]+)\+? vCPUs.*; the nearest has (.+)": lambda wanted, size: (
                not sized and is_nearest(size, wanted, [row.cpus for row in carded])
            ),
            "no suitable machine has .* GB .*": lambda: sized and not fitting,
            "the prices do not say whether a machine has .* GB of memory": lambda: (
                sized and not any(row.memory for row in sized)
            ),
            r"no prices for region (\S+?)(, only for .*| \(.*\))?": lambda name, _: (
                name == asked.region and name not in {row.region for row in rows}
            ),
            r"no prices for zone (\S+)( \(.*\))?": lambda name, _: (
                name == asked.zone and name not in {row.zone for row in rows}
            ),
            r"no spot price for (\S+|the machines that fit)": lambda _: (
                asked.use_spot and fitting and not priced
            ),
            r"no on-demand price for \S+ in (\S+), only in (.+)": lambda region, others: (
                (
                    region == asked.region
                    and set(others.split(", ")) == {row.region for row in priced} - {region}
                )
                and not any(map(asked.has_place, priced))
            ),
            "no spot machines that anysky can rent": lambda: asked.use_spot and "spot" not in can,
            "cannot open ports": lambda: asked.has_ports and "ports" not in can,
            "cannot run a task on several nodes": lambda: asked.nodes > 1 and "multi_node" not in can,
            "anysky rents TPU VMs, not TPU nodes: .*": lambda: asked.wants_tpu_node,
            "no context in .*": lambda: cloud == "kubernetes",
            ".* names no login node.*": lambda: cloud == "slurm",
            "all but .*, where the group's tasks stay to reach each other": lambda: cloud is None,
        }
        found = ((check, re.fullmatch(pattern, reason)) for pattern, check in claims.items())
        return any(check(*match.groups()) for check, match in found if match)
