"""Which subnets a node is in, and the two firewall rules of a group's own."""

import asyncio
from collections.abc import Sequence

from anysky.api.plans import Offer
from anysky.providers.clouds.gcp import hardware, names
from anysky.providers.clouds.gcp.api import Project
from anysky.providers.clouds.gcp.failures import Item
from anysky.providers.clouds.gcp.settings import Settings
from anysky.providers.errors import BadRequest

_KEPT_SECONDS = 60
_FOR_MACHINES = ("PRIVATE", "PRIVATE_RFC_1918")


async def _subnets(project: Project, owner: str, region: str) -> list[Item]:
    path = f"{owner}/regions/{region}/subnetworks"
    listed = await project.memo.get(path, _KEPT_SECONDS, lambda: project.compute.listed(path))
    return [each for each in listed if each.get("purpose", "PRIVATE") in _FOR_MACHINES]


async def choose_subnet(project: Project, settings: Settings, region: str) -> Item:
    """A Shared VPC is named as HOST_PROJECT/NAME."""
    host, _, vpc = (settings.vpc_name or ("" if settings.subnet_names else "default")).rpartition("/")
    listed = await _subnets(project, f"projects/{host}" if host else project.path, region)
    by_name = {each["name"]: each for each in listed if vpc in ("", names.last(each["network"]))}
    if fitting := [name for name in settings.subnet_names or sorted(by_name) if name in by_name]:
        return by_name[fitting[0]]
    named = f" named {' or '.join(settings.subnet_names)}" if settings.subnet_names else ""
    within = f" in the network {vpc}" if vpc else ""
    hint = "`gcp.vpc_name` and `gcp.subnet_names` say which to use."
    raise BadRequest(f"{region} has no subnet{named}{within}", hint, scope="region")


async def interfaces(
    project: Project, settings: Settings, offer: Offer, subnet: Item, best: bool
) -> list[Item]:
    first: Item = _in(subnet)
    if settings.public:
        first["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT", "name": "External NAT"}]
    if settings.gvnic or settings.gpu_direct or best:
        first["nicType"] = "GVNIC"
    if not (hardware.has_gpu_network(offer) and (settings.gpu_direct or best)):
        return [first]
    if settings.gpu_direct and not settings.gpu_subnet_names:
        hint = "Create them as Google's guide says, and list them in `gcp.gpu_subnet_names`."
        raise BadRequest("`gcp.enable_gpu_direct` needs subnets for the GPUs' network cards", hint)
    region = offer.region or ""
    owner = names.path_of(subnet["selfLink"]).partition("/regions/")[0]
    by_name = {each["name"]: each for each in await _subnets(project, owner, region)}
    if lacking := [name for name in settings.gpu_subnet_names if name not in by_name]:
        raise BadRequest(f"{region} has no subnet named {lacking[0]}", scope="region")
    more = (_for_gpus(project, by_name[name]) for name in settings.gpu_subnet_names)
    return [first, *await asyncio.gather(*more)]


async def _for_gpus(project: Project, subnet: Item) -> Item:
    path = names.path_of(subnet["network"])
    network = await project.memo.get(path, _KEPT_SECONDS, lambda: project.compute.get(path))
    return {**_in(subnet), "nicType": "MRDMA" if "roce" in network.get("networkProfile", "") else "GVNIC"}


def _in(subnet: Item) -> Item:
    return {"network": names.path_of(subnet["network"]), "subnetwork": names.path_of(subnet["selfLink"])}


class Firewall:
    """SSH and the task's ports from anywhere, and everything from the group's nodes and its peers."""

    def __init__(self, project: Project, group_name: str, network: str | None) -> None:
        """With no `network`, the rules are not ours to make."""
        self._project = project
        self._network = network
        self._tag = names.stem(group_name)
        self._folder = f"{project.path}/global/firewalls"
        self._outer, self._inner = f"{self._tag}-ports", f"{self._tag}-peers"
        self._is_ours = network is not None

    async def ensure(self, ports: Sequence[str]) -> None:
        shared = {"network": self._network, "targetTags": [self._tag], "description": "One anysky cluster"}
        rules: list[Item] = [
            {"name": self._outer, "sourceRanges": ["0.0.0.0/0"], **_allowing(ports)},
            {"name": self._inner, "sourceTags": [self._tag], "allowed": [{"IPProtocol": "all"}]},
        ]
        if self._is_ours:
            doing = "making the firewall rules"
            await asyncio.gather(
                *(self._project.ensure(self._folder, shared | rule, doing) for rule in rules)
            )

    async def probe(self) -> None:
        if self._is_ours:
            await self._project.compute.find(f"{self._folder}/{self._outer}")

    async def open(self, ports: Sequence[str]) -> None:
        await self._change(self._outer, _allowing(ports))

    async def admit(self, addresses: Sequence[str]) -> None:
        ranges = [f"{address}/32" for address in addresses]
        await self._change(self._inner, {"sourceTags": [self._tag], "sourceRanges": ranges})

    async def remove(self) -> bool:
        rules = (self._outer, self._inner) if self._is_ours else ()
        return all(
            await asyncio.gather(*(self._project.compute.remove(f"{self._folder}/{r}") for r in rules))
        )

    async def _change(self, rule: str, fields: Item) -> None:
        if self._is_ours:
            operation = await self._project.compute.call("PATCH", f"{self._folder}/{rule}", fields)
            await self._project.finish(operation, "changing a firewall rule")


def _allowing(ports: Sequence[str]) -> Item:
    return {"allowed": [{"IPProtocol": "tcp", "ports": list(dict.fromkeys(("22", *ports)))}]}
