"""What /metrics tells, in Prometheus's text format."""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from anysky.api.readings import NodeReading
from anysky.api.statuses import ClusterStatus
from anysky.control.money import budget
from anysky.control.monitoring import readings
from anysky.server.assembly import Services
from anysky.server.process_state import CALL_SECONDS, Traffic
from anysky.state import clusters, counts, leases, usage
from anysky.state.database import Transaction

Samples = Mapping[Any, float | None]  # by the values of their labels


class _Fixed(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


async def render(services: Services) -> bytes:
    database, held = services.world.database, set(services.plane.held_clusters)
    families, living = await database.view(lambda tx: (list(_of_state(tx)), clusters.living(tx)))
    families += _of_nodes(
        await readings.of_clusters(services.plane, [each for each in living if each.id in held])
    )
    families += _of_server(services.process_state.traffic, len(held))
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Fixed(families))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _gauge(name: str, text: str, labels: Sequence[str], samples: Samples) -> Metric:
    family = GaugeMetricFamily(f"anysky_{name}", text, labels=labels)
    for key, value in samples.items():
        if value is not None:
            family.add_metric(key, value)
    return family


def _counter(name: str, text: str, labels: Sequence[str], samples: Samples) -> Metric:
    family = CounterMetricFamily(f"anysky_{name}", text, labels=labels)
    for key, value in samples.items():
        family.add_metric(key, value or 0)
    return family


def _of_state(tx: Transaction) -> Iterator[Metric]:
    """The same from every server."""
    by_status = {(str(status),): 0 for status in ClusterStatus} | counts.clusters_by_status(tx)
    yield _gauge("clusters", "Clusters by status.", ["status"], by_status)
    yield _gauge("managed_tasks", "Unfinished tasks of managed jobs.", ["status"], counts.tasks_by_status(tx))
    yield _gauge("servers", "Servers that are alive.", [], {(): len(leases.living_servers(tx))})
    launches = counts.launches_since(tx, tx.now - 3600)
    by_end = Counter((status,) for status, _ in launches)
    yield _gauge("recent_launches", "Launches of the last hour, by status.", ["status"], by_end)
    times = sorted(seconds for status, seconds in launches if status == "SUCCEEDED")
    spread: Samples = {("median",): statistics.median(times), ("most",): times[-1]} if times else {}
    yield _gauge("recent_launch_seconds", "How long those took that succeeded.", ["statistic"], spread)
    text = "Calls that create machines, by what the provider answered."
    yield _counter("provider_creates", text, ["provider", "answer"], counts.creates_by_answer(tx))
    text = "Groups of machines that are not confirmed gone, by state."
    yield _gauge("provider_groups", text, ["provider", "state"], counts.groups_by_state(tx))
    yield _gauge(
        "provider_shortages",
        "Places that have just refused.",
        ["provider"],
        counts.shortages_by_provider(tx),
    )
    start = budget.month_around(tx.now)[0]
    rates, month = dict[tuple[str, ...], float](), dict[tuple[str, ...], float]()
    for span in usage.spans_since(tx, start):
        key = (span.workspace, span.cloud)
        rates[key] = rates.get(key, 0) + (0 if span.ended_at else span.rate)
        month[key] = month.get(key, 0) + usage.cost([span], start, tx.now)
    yield _gauge("spend_dollars_per_hour", "The rate now, with disks.", ["workspace", "provider"], rates)
    yield _gauge("spend_month_dollars", "Spent in this calendar month.", ["workspace", "provider"], month)


def _of_nodes(found: list[NodeReading]) -> Iterator[Metric]:
    """Those whose clusters this server looks after."""
    labels = ["workspace", "cluster", "rank"]
    nodes = {(each.workspace, each.cluster, str(each.rank)): each for each in found}
    cards = {(*key, card.index): card for key, node in nodes.items() for card in node.cards}
    for name, field, text in (
        ("cpus_used", "cpus_used", "CPUs that are busy."),
        ("cpus", "cpus", "CPUs that it has."),
        ("memory_used_bytes", "memory_used", "Memory in use."),
        ("memory_bytes", "memory", "Memory that it has."),
    ):
        yield _gauge(f"node_{name}", text, labels, {key: node[field] for key, node in nodes.items()})
    for name, field, text in (
        ("percent", "percent", "The share of the time that the GPU is at work."),
        ("memory_used_bytes", "memory_used", "The GPU's memory in use."),
        ("memory_bytes", "memory", "The GPU's memory."),
    ):
        yield _gauge(
            f"node_gpu_{name}", text, [*labels, "gpu"], {key: card[field] for key, card in cards.items()}
        )


def _of_server(traffic: Traffic, held: int) -> Iterator[Metric]:
    answers = {(route, str(status)): count for (route, status), count in traffic.answers.items()}
    yield _counter("server_calls", "Calls that this server has answered.", ["route", "status"], answers)
    times = HistogramMetricFamily("anysky_server_call_seconds", "How long they took.", labels=["route"])
    for route, seconds in traffic.seconds.items():
        within = [(str(each).replace("inf", "+Inf"), traffic.within[route, each]) for each in CALL_SECONDS]
        times.add_metric([route], within, seconds)
    yield times
    yield _gauge(
        "server_streams", "Followed logs, uploads, shells and tunnels.", [], {(): traffic.open_streams}
    )
    yield _gauge("server_clusters", "Clusters that this server looks after.", [], {(): held})
