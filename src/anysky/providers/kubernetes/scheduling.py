"""Which nodes a task may use: told to the planner as hosts, and to the scheduler as affinity."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from anysky.planner.markets import Card, Host
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.providers.kubernetes import accelerators
from anysky.providers.kubernetes.accelerators import Kind, Labels
from anysky.providers.kubernetes.api import Object
from anysky.providers.kubernetes.inventory import KubeNode
from anysky.providers.kubernetes.pod import REQUIRED_AFFINITY
from anysky.providers.kubernetes.settings import Settings

# Where such nodes are tainted too, the taint has the label's key.
_SPOT_LABELS = {
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "karpenter.sh/capacity-type": "spot",
    "eks.amazonaws.com/capacityType": "SPOT",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
_AUTOSCALER_SPOT = {"gke": "cloud.google.com/gke-spot", "karpenter": "karpenter.sh/capacity-type"}
_NODE_POOL = "cloud.google.com/gke-nodepool"
_ARCHITECTURES = {"amd64": "x86_64"}


class Needs(NamedTuple):
    """Of one pod. A node must meet one term of each list in `terms`."""

    devices: dict[str, int]
    terms: list[list[Object]]
    tolerations: list[Object]
    shares_node_pool: bool = False


def hosts_of(context: str, nodes: Sequence[KubeNode], taken: Counter[str], settings: Settings) -> list[Host]:
    wanted = settings.get("pod_config.spec.nodeSelector", {})
    tolerations = settings.listed("pod_config.spec.tolerations")
    hosts = []
    for node in _allowed(nodes, settings):
        barring = {t["key"] for t in node.taints if not any(_tolerates(each, t) for each in tolerations)}
        is_selected = all(node.labels.get(key) == str(value) for key, value in wanted.items())
        if not (node.takes_pods and is_selected) or barring - {*accelerators.RESOURCES, *_SPOT_LABELS}:
            continue
        arch = node.labels.get("kubernetes.io/arch", "amd64")
        host = Host(
            name=node.name,
            region=context,
            cpus=node.cpus,
            memory_gb=node.memory_gb,
            arch=_ARCHITECTURES.get(arch, arch),
            cards=_cards(node, taken[node.name]),
            holds_many_nodes=True,
            is_spot=bool(_spot_labels(node)),
            only_for_cards=not barring.isdisjoint(accelerators.RESOURCES),
            only_for_spot=not barring.isdisjoint(_SPOT_LABELS),
        )
        hosts.append(host)
    return hosts


def needs_of(group: GroupSpec, nodes: Sequence[KubeNode] | None, settings: Settings) -> Needs:
    """`nodes` is None if they may not be listed."""
    autoscaler, terms, tolerated = settings.get("autoscaler"), [], []
    seen = nodes or ()
    devices: dict[str, int] = {}
    if allowed := _allowed_terms(nodes, settings):
        terms.append(allowed)
    for name, count in (group.offer.accelerators or {}).items():
        kinds = [node.kind for node in seen if node.kind and node.kind.name == name]
        if autoscaler or not kinds:
            kinds += accelerators.likely_kinds(name, autoscaler)
        if not kinds:
            raise BadRequest(f"it is not known how nodes with {name} are labelled", scope="offer")
        resource = kinds[0].resource
        devices[resource] = _chips(kinds[0], seen, group, count) if name.startswith("tpu-") else int(count)
        tolerated.append(resource)
        if name != accelerators.UNLABELLED:
            terms.append(_terms([kind.labels for kind in kinds]))
    if group.offer.use_spot:
        keys = {key for node in seen for key in _spot_labels(node)}
        keys |= {_AUTOSCALER_SPOT[autoscaler]} if autoscaler in _AUTOSCALER_SPOT else set()
        terms.append(_terms([((key, _SPOT_LABELS[key]),) for key in sorted(keys or _SPOT_LABELS)]))
        tolerated += sorted(keys or _SPOT_LABELS)
    tolerations = [{"key": key, "operator": "Exists"} for key in tolerated]
    return Needs(devices, terms, tolerations, accelerators.TPU in devices and group.count > 1)


def constrain(pod: Object, needs: Needs, own_labels: dict[str, str]) -> None:
    """Adds to the pod's spec. What `pod_config` asks for must hold as well."""
    if needs.tolerations:
        pod["tolerations"] = [*pod.get("tolerations", ()), *needs.tolerations]
    if needs.terms:
        required = (
            pod.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(REQUIRED_AFFINITY, {})
        )
        choices = itertools.product(required.get("nodeSelectorTerms") or [{}], *needs.terms)
        required["nodeSelectorTerms"] = [_all_of(choice) for choice in choices]
    if needs.shares_node_pool:  # the hosts of a TPU slice are one node pool
        together = {"labelSelector": {"matchLabels": own_labels}, "topologyKey": _NODE_POOL}
        pod.setdefault("affinity", {}).setdefault("podAffinity", {}).setdefault(REQUIRED_AFFINITY, []).append(
            together
        )


def _cards(node: KubeNode, taken: int) -> tuple[Card, ...]:
    """A TPU host counts as one card, named after its slice, since a pod must take all of its chips."""
    if node.kind is None:
        return ()
    count = 1 if node.kind.resource == accelerators.TPU else node.devices
    busy, free = (Card(model=node.kind.name, memory_gb=node.kind.memory_gb, free=free) for free in (0, 1))
    return (busy,) * min(taken, count) + (free,) * (count - taken)


def _chips(kind: Kind, nodes: Sequence[KubeNode], group: GroupSpec, count: float) -> int:
    whole = kind.slice_chips
    each = next((node.devices for node in nodes if node.kind == kind), None)
    each = each or (whole if whole <= 8 and group.count == 1 else min(whole, 4))
    if count != 1 or each * group.count != whole:
        hosts = max(whole // each, 1)
        hint = f"Ask for `accelerators: {kind.name}` with `num_nodes: {hosts}`."
        raise BadRequest(f"a {kind.name} slice is used whole: {hosts} x {each} chips", hint, scope="offer")
    return each


def _spot_labels(node: KubeNode) -> list[str]:
    return [key for key, value in _SPOT_LABELS.items() if node.labels.get(key) == value]


def _tolerates(toleration: Object, taint: Object) -> bool:
    if toleration.get("effect") not in (None, "", taint.get("effect")):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint["key"])
    return (toleration.get("key"), toleration.get("value", "")) == (taint["key"], taint.get("value", ""))


def _allowed(nodes: Sequence[KubeNode], settings: Settings) -> Sequence[KubeNode]:
    """A node that meets any one entry of `allowed_nodes` is allowed."""
    labels = settings.get("allowed_nodes.label_selector", {}).items()
    names, addresses = set(settings.listed("allowed_nodes.names")), set(settings.listed("allowed_nodes.ips"))
    if not (labels or names or addresses):
        return nodes
    return [
        node
        for node in nodes
        if node.name in names or addresses.intersection(node.addresses) or labels & node.labels.items()
    ]


def _allowed_terms(nodes: Sequence[KubeNode] | None, settings: Settings) -> list[Object]:
    addresses = set(settings.listed("allowed_nodes.ips"))
    names = settings.listed("allowed_nodes.names")
    names += (node.name for node in nodes or () if addresses.intersection(node.addresses))
    terms = _terms([(pair,) for pair in settings.get("allowed_nodes.label_selector", {}).items()])
    terms += ({"matchFields": [_one_of("metadata.name", [name])]} for name in dict.fromkeys(names))
    if addresses and not terms:
        raise BadRequest("no node that can be seen has an address in `kubernetes.allowed_nodes.ips`")
    return terms


def _terms(alternatives: Sequence[Labels]) -> list[Object]:
    """Alternatives that differ only in their first label's value become one term."""
    values: dict[tuple[str, Labels], set[str]] = {}
    for labels in alternatives:
        values.setdefault((labels[0][0], labels[1:]), set()).add(labels[0][1])
    return [
        {"matchExpressions": [_one_of(key, sorted(each)), *(_one_of(k, [v]) for k, v in others)]}
        for (key, others), each in values.items()
    ]


def _one_of(key: str, values: list[str]) -> Object:
    return {"key": key, "operator": "In", "values": values}


def _all_of(terms: Sequence[Object]) -> Object:
    joined = {k: [r for term in terms for r in term.get(k, ())] for k in ("matchExpressions", "matchFields")}
    return {key: rules for key, rules in joined.items() if rules}
