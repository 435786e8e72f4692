"""A context's nodes, and how many of their accelerators are taken. Watches keep it fresh while it is used."""

import asyncio
import re
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from anysky.providers.kubernetes import accelerators
from anysky.providers.kubernetes.api import Api, Forbidden, path_of
from anysky.providers.kubernetes.mirror import Mirror

_IDLE_SECONDS = 1800
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_QUANTITY = re.compile(r"((?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?)([a-zA-Z]*)")
_UNITS = {"": 1, "n": 1e-9, "u": 1e-6, "m": 1e-3}
for _power, _letter in enumerate("kMGTPE", 1):
    _UNITS |= {_letter: 1000**_power, f"{_letter.upper()}i": 1024**_power}


def quantity(text: str | None) -> float:
    """Such as `250m` or `16Gi`."""
    found = _QUANTITY.fullmatch(text or "")
    return float(found[1]) * _UNITS.get(found[2], 0) if found else 0


class KubeNode(NamedTuple):
    name: str
    labels: dict[str, str]
    taints: list[dict[str, Any]]
    addresses: list[str]
    takes_pods: bool  # it is ready, and not cordoned
    cpus: float
    memory_gb: float
    kind: accelerators.Kind | None
    devices: int


class _Claim(NamedTuple):
    node: str
    devices: int


class _Wire(msgspec.Struct, rename="camel", gc=False):
    """Only these fields are decoded, which is what makes 10,000 pods cheap."""


class _NodeMetadata(_Wire):
    name: str
    labels: dict[str, str] = {}


class _NodeSpec(_Wire):
    unschedulable: bool = False
    taints: list[dict[str, Any]] = []


class _NodeStatus(_Wire):
    allocatable: dict[str, str] = {}
    conditions: list[dict[str, Any]] = []
    addresses: list[dict[str, str]] = []


class _Node(_Wire):
    metadata: _NodeMetadata
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


class _Container(_Wire):
    resources: dict[str, Any] = {}


class _PodSpec(_Wire):
    containers: list[_Container]
    node_name: str = ""


class _Pod(_Wire):
    spec: _PodSpec


def read_node(raw: bytes | msgspec.Raw) -> KubeNode:
    node = msgspec.json.decode(raw, type=_Node)
    has, labels = node.status.allocatable, node.metadata.labels
    resource = next((each for each in accelerators.RESOURCES if quantity(has.get(each))), None)
    is_ready = any((c.get("type"), c.get("status")) == ("Ready", "True") for c in node.status.conditions)
    return KubeNode(
        name=node.metadata.name,
        labels=labels,
        taints=[taint for taint in node.spec.taints if taint.get("effect") != "PreferNoSchedule"],
        addresses=[each["address"] for each in node.status.addresses],
        takes_pods=is_ready and not node.spec.unschedulable and labels.get("kubernetes.io/os") != "windows",
        cpus=quantity(has.get("cpu")),
        memory_gb=quantity(has.get("memory")) / 1024**3,
        kind=accelerators.kind_on(labels, resource) if resource else None,
        devices=int(quantity(has.get(resource or ""))),
    )


def _read_claim(raw: msgspec.Raw) -> _Claim | None:
    spec = msgspec.json.decode(raw, type=_Pod).spec
    limits = [each.resources.get("limits") or {} for each in spec.containers]
    devices = sum(quantity(each[name]) for each in limits for name in accelerators.RESOURCES if name in each)
    return _Claim(spec.node_name, int(devices)) if devices and spec.node_name else None


class Inventory:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._mirrors: dict[str, Mirror[Any]] = {}
        self._expiry: asyncio.TimerHandle | None = None

    async def nodes(self) -> list[KubeNode] | None:
        """None if the user may not list them."""
        try:
            return await self._mirrored(path_of("nodes"), read_node)
        except Forbidden:
            return None

    async def taken(self, namespace: str) -> tuple[Counter[str], bool]:
        """Devices by node, and whether pods beyond `namespace` could be counted."""
        claims: list[_Claim] = []
        is_whole = False
        for scope in (None, namespace):
            try:
                claims = await self._mirrored(path_of("pods", scope), _read_claim, fieldSelector=_UNFINISHED)
            except Forbidden:
                continue
            is_whole = scope is None
            break
        taken: Counter[str] = Counter()
        for claim in claims:
            taken[claim.node] += claim.devices
        return taken, is_whole

    def _forget(self) -> None:
        for mirror in self._mirrors.values():
            mirror.close()
        self._mirrors = {}

    async def _mirrored(self, path: str, read: Any, **query: Any) -> list[Any]:
        if self._expiry is not None:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._forget)
        if path not in self._mirrors:
            self._mirrors[path] = Mirror(self._api, path, read, **query)
        return await self._mirrors[path].items()
