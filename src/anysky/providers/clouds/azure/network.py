"""A group's firewall, and each node's interface and address."""

import contextlib

from anysky.providers.clouds.azure.arm import Arm, Camel, Item, Resource, together
from anysky.providers.clouds.azure.placement import Placed
from anysky.providers.errors import NotReached
from anysky.providers.rest.api import NotFound
from anysky.spec.ports import port_ranges

# Clear of 172.16.0.0/16, which InfiniBand takes, and of Docker's own.
_ADDRESSES = "10.146.0.0/16"
_KEPT_SECONDS = 3600
_PRIORITIES = {"ports": 1000, "members": 1010, "peers": 1020, "strangers": 4000}


class _Reference(Camel):
    id: str


class _Binding(Camel, rename={"private": "privateIPAddress", "public": "publicIPAddress"}):
    private: str
    public: _Reference | None = None


class _Configuration(Camel):
    properties: _Binding


class _Configured(Camel):
    ip_configurations: list[_Configuration]


class _Interface(Camel):
    properties: _Configured


class Network:
    def __init__(self, arm: Arm, placed: Placed, name: str) -> None:
        self._arm = arm
        self._placed = placed
        self._root = f"{placed.home}/providers/Microsoft.Network"
        self._firewall = f"{self._root}/networkSecurityGroups/{name}"
        self._members = f"{self._root}/applicationSecurityGroups/{name}"
        self._shared = f"{self._root}/virtualNetworks/anysky-{placed.region}"
        self._own: Item = {"location": placed.region, "tags": placed.tags}

    def interface(self, machine: str) -> str:
        return f"{self._root}/networkInterfaces/{machine}"

    def address(self, machine: str) -> str:
        return f"{self._root}/publicIPAddresses/{machine}"

    async def prepare(self, ports: tuple[str, ...]) -> None:
        await together([self._ensure_shared(), self._arm.ensure(self._members, self._own)])
        rules = {
            "ports": _ports_rule(ports),
            "members": _rule("members", sourceApplicationSecurityGroups=[{"id": self._members}]),
            # By default, all of a virtual network may reach every port.
            "strangers": _rule("strangers", sourceAddressPrefix="VirtualNetwork", access="Deny"),
        }
        listed = [{"name": name, **rule} for name, rule in rules.items()]
        await self._arm.ensure(self._firewall, {**self._own, "properties": {"securityRules": listed}})

    async def connect(self, machine: str) -> None:
        binding: Item = {
            "subnet": {"id": self._placed.subnet or f"{self._shared}/subnets/nodes"},
            "applicationSecurityGroups": [{"id": self._members}],
        }
        if not self._placed.internal:
            static = {"sku": {"name": "Standard"}, "properties": {"publicIPAllocationMethod": "Static"}}
            await self._arm.ensure(self.address(machine), self._own | static)
            binding["publicIPAddress"] = {
                "id": self.address(machine),
                "properties": {"deleteOption": "Delete"},
            }
        properties = {
            "enableAcceleratedNetworking": self._placed.has_fast_ethernet,
            "networkSecurityGroup": {"id": self._firewall},
            "ipConfigurations": [{"name": "primary", "properties": binding}],
        }
        await self._arm.ensure(self.interface(machine), {**self._own, "properties": properties})

    async def open(self, ports: tuple[str, ...]) -> None:
        await self._arm.put(f"{self._firewall}/securityRules/ports", _ports_rule(ports))

    async def admit(self, addresses: list[str]) -> None:
        path = f"{self._firewall}/securityRules/peers"
        if addresses:
            await self._arm.put(path, _rule("peers", sourceAddressPrefixes=sorted(set(addresses))))
            return
        with contextlib.suppress(NotFound):
            await self._arm.await_operation(await self._arm.send("DELETE", path), 30)

    async def addresses(self, interface: str) -> tuple[str, str]:
        """To reach it from here, and from its network. Neither changes while the interface lasts."""

        async def read() -> tuple[str, str]:
            configurations = (await self._arm.get(interface, _Interface)).properties.ip_configurations
            if not configurations:
                raise NotReached(f"Azure lists no address for {interface.rpartition('/')[2]}")
            first = configurations[0].properties
            if self._placed.internal or first.public is None:
                return first.private, first.private
            public = (await self._arm.get(first.public.id, Resource)).properties.get("ipAddress")
            if not public:
                raise NotReached(f"Azure lists no address for {first.public.id.rpartition('/')[2]}")
            return public, first.private

        found: tuple[str, str] = await self._arm.remember(
            (interface, self._placed.internal), _KEPT_SECONDS, read
        )
        return found

    async def disconnect(self, machine: str) -> bool:
        return await self._arm.remove(self.interface(machine)) and await self._arm.remove(
            self.address(machine)
        )

    async def connected(self, prefix: str) -> set[str]:
        """The names that have an interface or an address, whether or not a machine was made for them."""
        kinds = ("networkInterfaces", "publicIPAddresses")
        try:
            listings = await together(self._arm.every(f"{self._root}/{kind}", Resource) for kind in kinds)
        except NotFound:
            return set()
        return {each.name for listing in listings for each in listing if each.name.startswith(prefix)}

    async def remove(self) -> bool:
        return await self._arm.remove(self._firewall) and await self._arm.remove(self._members)

    async def _ensure_shared(self) -> None:
        """It costs nothing and is kept, since the clusters of a job group meet in it."""
        if self._placed.subnet is None:
            subnets = [{"name": "nodes", "properties": {"addressPrefix": _ADDRESSES}}]
            properties = {"addressSpace": {"addressPrefixes": [_ADDRESSES]}, "subnets": subnets}
            await self._arm.ensure(self._shared, {"location": self._placed.region, "properties": properties})


def _rule(name: str, **fields: object) -> Item:
    ports = {} if "destinationPortRanges" in fields else {"destinationPortRange": "*"}
    usual = {"direction": "Inbound", "access": "Allow", "protocol": "*", "priority": _PRIORITIES[name]}
    return {
        "properties": {**usual, "sourcePortRange": "*", "destinationAddressPrefix": "*", **ports, **fields}
    }


def _ports_rule(ports: tuple[str, ...]) -> Item:
    """Azure refuses ranges that overlap."""
    merged: list[list[int]] = []
    for first, last in sorted([(22, 22), *port_ranges(ports)]):
        if merged and first <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    ranges = [f"{first}-{last}" if first < last else str(first) for first, last in merged]
    return _rule("ports", protocol="Tcp", sourceAddressPrefix="*", destinationPortRanges=ranges)
