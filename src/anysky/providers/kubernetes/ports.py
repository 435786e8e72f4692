"""Opens a task's ports on the head pod, and says where they can be reached."""

from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.providers.kubernetes.api import Api, Object, path_of
from anysky.providers.kubernetes.labels import GROUP, RANK
from anysky.providers.kubernetes.placement import Placed
from anysky.spec.config_merge import merge
from anysky.spec.ports import each_port

# By `kubernetes.ports`: the kinds of object that are made. The last one learns the address.
KINDS = {
    "loadbalancer": ("services",),
    "nodeport": ("services",),
    "ingress": ("services", "ingresses"),
    "podip": (),
}
_SERVICE_TYPES = {"loadbalancer": "LoadBalancer", "nodeport": "NodePort", "ingress": "ClusterIP"}
_MOST_PORTS = 100


def name_of(group: GroupSpec) -> str:
    return f"{group.name}-ports"


def objects(group: GroupSpec, placed: Placed) -> list[tuple[str, Object]]:
    ports = _numbers(group) if KINDS[placed.ports] else []
    if not ports:
        return []
    if len(ports) > _MOST_PORTS:
        problem = f"a Service lists each port, and {len(ports)} are more than {_MOST_PORTS}"
        raise BadRequest(problem, "Open fewer, or set `kubernetes.ports: podip`.", scope="offer")
    metadata = {**placed.metadata, "name": name_of(group)}
    spec = {
        "type": _SERVICE_TYPES[placed.ports],
        "selector": {GROUP: group.name, RANK: "0"},
        "ports": [{"name": f"port-{port}", "port": port, "protocol": "TCP"} for port in ports],
    }
    service = ("services", {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    if placed.ports != "ingress":
        return [service]
    return [service, ("ingresses", _ingress(metadata, group, ports))]


async def endpoints(api: Api, group: GroupSpec, placed: Placed, head: Object) -> dict[int, str] | None:
    if not KINDS[placed.ports]:
        return None
    if not group.resources.ports:
        return {}
    found = await api.find(path_of(KINDS[placed.ports][-1], placed.namespace, name_of(group))) or {}
    given = found.get("status", {}).get("loadBalancer", {}).get("ingress") or [{}]
    address = given[0].get("ip") or given[0].get("hostname")
    if placed.ports == "ingress":
        return {port: _host(address) + _path(group, port) for port in _numbers(group)} if address else {}
    opened = found.get("spec", {}).get("ports", ())
    if address:
        return {each["port"]: f"{_host(address)}:{each['port']}" for each in opened}
    # Also until a load balancer has its address, which on a cluster without any is for ever.
    node = _host(head["status"].get("hostIP", ""))
    return {each["port"]: f"{node}:{each['nodePort']}" for each in opened if each.get("nodePort")}


def _ingress(metadata: Object, group: GroupSpec, ports: list[int]) -> Object:
    """Each port gets a path of its own, which ingress-nginx takes off again."""
    paths = [
        {
            "path": f"{_path(group, port)}(/|$)(.*)",
            "pathType": "ImplementationSpecific",
            "backend": {"service": {"name": metadata["name"], "port": {"number": port}}},
        }
        for port in ports
    ]
    rewriting = {"use-regex": "true", "rewrite-target": "/$2"}
    annotations = {f"nginx.ingress.kubernetes.io/{key}": value for key, value in rewriting.items()}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": merge({"annotations": annotations}, metadata),
        "spec": {"ingressClassName": "nginx", "rules": [{"http": {"paths": paths}}]},
    }


def _path(group: GroupSpec, port: int) -> str:
    return f"/anysky/{group.name}/{port}"


def _host(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def _numbers(group: GroupSpec) -> list[int]:
    return list(each_port(group.resources.ports))
