"""A cluster's partitions and nodes, read from `scontrol`, as the planner's queues."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from anysky.planner.accelerator_models import MODELS
from anysky.planner.accelerators import canonical_name
from anysky.planner.markets import Card, Host, Queue, Rates
from anysky.providers.errors import NotReached
from anysky.providers.slurm.settings import Settings

# Not `--json`, which needs a plugin that many sites lack, and whose layout changes with each release.
SCRIPT = "scontrol --oneliner show partitions && scontrol --oneliner --details show nodes"

_FIELD = re.compile(r"(?:^| )([A-Za-z]+)=(\S*)")
_GPUS = re.compile(r"(?:^|,)gpu(?::([^:,]+))??(?::no_consume)?:(\d+)(?=,|$)")
_SLICE = re.compile(r"\d+g\.\d+gb", re.IGNORECASE)
_CLOSED = re.compile("DOWN|DRAIN|FAIL|MAINT|NOT_RESPONDING|INVAL|[*]")
_ARCHITECTURES = {"aarch64": "arm64"}
_UNNAMED = "GPU"
_GUESSED_GB_PER_CPU = 4


class GpuKind(NamedTuple):
    """How to ask Slurm for a model: by its GRES type, by a feature of its nodes, or by neither."""

    model: str
    gres_type: str | None = None
    feature: str | None = None


@dataclass(frozen=True)
class ComputeNode:
    name: str
    cpus: int
    memory_gb: float | None  # None where the site does not schedule by memory
    arch: str
    features: list[str]
    gpus: dict[str, int]  # by GRES type, which may be empty
    free_gpus: dict[str, int]


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool
    time_limit: str | None  # for a job that asks for none
    size: int
    nodes: list[ComputeNode]
    grace_seconds: int = 0  # for a job that is preempted

    @property
    def hides_nodes(self) -> bool:
        """Slurm may not show cloud nodes that are off, or any at all under `PrivateData=nodes`."""
        return len(self.nodes) < self.size

    @property
    def counts_memory(self) -> bool:
        return all(node.memory_gb for node in self.nodes)

    def queue(self, cluster: str, settings: Settings) -> Queue:
        prices, named = settings.pricing, _partitions_by_model(settings)
        by_model = {canonical_name(name): price for name, price in prices.accelerators.items()}
        return Queue(
            region=cluster,
            zone=self.name,
            hosts=[self._host(cluster, node, named) for node in self.nodes],
            rates=Rates(cpu=prices.cpu, memory=prices.memory, accelerators=by_model),
            may_grow=self.hides_nodes,
            memory_per_cpu=2,
            is_chosen_without_cards=settings.cpu_partition in (None, self.name),
        )

    def gpu_kind(self, model: str, count: int, settings: Settings) -> GpuKind | None:
        """A job can name one kind only, so of several that mean the model, the one that most nodes have."""
        named = _partitions_by_model(settings)
        kinds = Counter(
            kind
            for node in self.nodes
            for gres_type, total in node.gpus.items()
            if total >= count and (kind := self._kind(node, gres_type, named)) and kind.model == model
        )
        guess = GpuKind(model, None if self.name in named.get(model, ()) else model.lower())
        return max(kinds, key=kinds.__getitem__, default=guess if self.hides_nodes else None)

    def _host(self, cluster: str, node: ComputeNode, named: dict[str, list[str]]) -> Host:
        cards: list[Card] = []
        for gres_type, total in node.gpus.items():
            if kind := self._kind(node, gres_type, named):
                free = node.free_gpus[gres_type]
                cards += [Card(model=kind.model, memory_gb=0, free=1)] * free
                cards += [Card(model=kind.model, memory_gb=0, free=0)] * (total - free)
        memory_gb = node.memory_gb or node.cpus * _GUESSED_GB_PER_CPU
        return Host(
            name=node.name,
            region=cluster,
            cpus=node.cpus,
            memory_gb=memory_gb,
            arch=node.arch,
            cards=(*cards,),
        )

    def _kind(self, node: ComputeNode, gres_type: str, named: dict[str, list[str]]) -> GpuKind | None:
        """None for a model that `gpu_partition_map` looks for in other partitions."""
        model = canonical_name(_SLICE.sub(r"MIG-\g<0>", gres_type)) if gres_type else _UNNAMED
        kind = GpuKind(model, gres_type or None)
        mapped = [name for name, partitions in named.items() if self.name in partitions]
        if model not in MODELS and not _SLICE.search(gres_type):
            feature = next((each for each in node.features if canonical_name(each) in MODELS), None)
            if len(mapped) == 1:
                kind = kind._replace(model=mapped[0])
            elif feature:
                kind = kind._replace(model=canonical_name(feature), feature=feature)
        return kind if kind.model in mapped or kind.model not in named else None


def read_partitions(text: str) -> list[Partition]:
    """Those that take jobs, the default one first."""
    try:
        return _partitions(text)
    except (ValueError, OverflowError) as error:
        raise NotReached(f"scontrol printed a number that anysky cannot read: {error}") from error


def _partitions(text: str) -> list[Partition]:
    partitions: dict[str, Partition] = {}
    for line in text.splitlines():
        # The first of a name counts, since a node's line ends with free text.
        fields = dict(reversed(_FIELD.findall(line)))
        if line.startswith("PartitionName=") and fields.get("State") == "UP":
            limits = (fields.get(name, "NONE") for name in ("DefaultTime", "MaxTime"))
            limit = next((each for each in limits if each != "NONE"), "UNLIMITED")
            name, is_default = fields["PartitionName"], fields.get("Default") == "YES"
            size = int(fields.get("TotalNodes", 0))
            time_limit, grace = None if limit == "UNLIMITED" else limit, int(fields.get("GraceTime", 0))
            partitions[name] = Partition(name, is_default, time_limit, size, [], grace)
        elif line.startswith("NodeName="):
            node = _node(fields)
            for name in fields.get("Partitions", "").split(","):
                if name in partitions:
                    partitions[name].nodes.append(node)
    return sorted(partitions.values(), key=lambda partition: not partition.is_default)


def _node(fields: dict[str, str]) -> ComputeNode:
    gpus, used = _gpus(fields.get("Gres", "")), _gpus(fields.get("GresUsed", ""))
    is_closed = _CLOSED.search(
        fields.get("State", "").replace("POWERED_DOWN", "").replace("POWERING_DOWN", "")
    )
    megabytes = int(fields.get("RealMemory", 1)) - int(fields.get("MemSpecLimit", 0))
    arch = fields.get("Arch", "x86_64")
    return ComputeNode(
        name=fields["NodeName"],
        cpus=int(fields.get("CPUEfctv") or fields.get("CPUTot") or 1),
        memory_gb=megabytes / 1024 if megabytes > 1 else None,
        arch=_ARCHITECTURES.get(arch, arch),
        features=fields.get("AvailableFeatures", "").split(","),
        gpus=gpus,
        free_gpus={kind: 0 if is_closed else max(total - used[kind], 0) for kind, total in gpus.items()},
    )


def _gpus(gres: str) -> Counter[str]:
    """From `gpu:a100:4(S:0-1),shard:8`, or `gpu:(null):2(IDX:0,3)`."""
    counts: Counter[str] = Counter()
    for gres_type, count in _GPUS.findall(re.sub(r"\([^)]*\)", "", gres.replace(":(null)", ""))):
        counts["" if gres_type == "no_consume" else gres_type] += int(count)
    return counts


def _partitions_by_model(settings: Settings) -> dict[str, list[str]]:
    return {
        canonical_name(model): [names] if isinstance(names, str) else names
        for model, names in settings.gpu_partition_map.items()
    }
