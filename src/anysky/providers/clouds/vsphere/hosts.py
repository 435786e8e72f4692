"""The hosts of a vCenter, the sizes of machine that they can hold, and the room that they have left."""

import collections
import re
from dataclasses import dataclass, field

from anysky.planner.accelerators import canonical_name
from anysky.providers.clouds.vsphere.vcenter import Data, Login, VCenter, typed
from anysky.providers.errors import BadRequest, NoCapacity
from anysky.providers.live_offers import LiveOffer

_GIB = 1024**3
_DISPLAY_CLASS, _NVIDIA = 3, 0x10DE
_MOST_OF_A_HOST = 0.9  # of its memory; the rest is the hypervisor's
_TYPE = re.compile(r"(?:(\d+)x(.+)-)?(\d+)cpu-(\d+)gb")
_SIZES = {"hardware.cpuInfo.numCpuThreads", "hardware.memorySize"}
_WANTED = {
    "ComputeResource": ["name", "resourcePool"],
    "Datastore": ["name", "summary.accessible", "summary.freeSpace"],
    "HostSystem": [
        "parent",
        "datastore",
        "runtime.connectionState",
        "runtime.inMaintenanceMode",
        *sorted(_SIZES),
        "hardware.pciDevice",
        "config.pciPassthruInfo",
        "summary.quickStats.overallMemoryUsage",
    ],
}


@dataclass(frozen=True)
class Size:
    cpus: int
    memory_gb: int
    card: str | None = None
    count: int = 0

    @property
    def name(self) -> str:
        return f"{self.count}x{self.card}-" * bool(self.card) + f"{self.cpus}cpu-{self.memory_gb}gb"

    @classmethod
    def named(cls, name: str | None) -> "Size":
        if not (found := _TYPE.fullmatch(name or "")):
            raise BadRequest(f"vSphere has no size {name}", "Sizes are named like 4cpu-16gb.")
        return cls(int(found[3]), int(found[4]), found[2], int(found[1] or 0))


@dataclass
class Host:
    reference: Data
    cluster: str
    pool: Data
    threads: int
    memory_gb: float
    free_memory_gb: float
    datastores: list[Data]
    cards: dict[str, list[int]] = field(
        default_factory=dict
    )  # those set to pass through: their PCI device ids
    busy_cards: int = 0

    def sizes(self) -> list[Size]:
        plain = [Size(2**power, 2**power * ratio) for power in range(1, 9) for ratio in (2, 4, 8)]
        with_cards = [
            Size(count * cpus, count * memory, card, count)
            for card, devices in self.cards.items()
            for count in range(1, len(devices) + 1)
            for cpus, memory in ((4, 16), (8, 64), (16, 128))
        ]
        most = self.memory_gb * _MOST_OF_A_HOST
        return [
            each for each in (*plain, *with_cards) if each.cpus <= self.threads and each.memory_gb <= most
        ]

    def has_room(self, size: Size) -> bool:
        free_cards = len(self.cards.get(size.card or "", ())) - self.busy_cards
        fits = size.cpus <= self.threads and size.memory_gb <= self.free_memory_gb
        return fits and (not size.count or size.count <= free_cards)


async def usable_hosts(vcenter: VCenter, login: Login) -> list[Host]:
    found = {each["self"]["value"]: each for each in await vcenter.inventory(_WANTED)}
    hosts = []
    for each in found.values():
        is_up = each.get("runtime.connectionState") == "connected" and not each.get(
            "runtime.inMaintenanceMode"
        )
        cluster = found.get(each.get("parent", {}).get("value"), {})
        is_readable = each.keys() >= _SIZES and cluster.keys() >= {"name", "resourcePool"}
        if not (is_up and is_readable) or (login.clusters and cluster["name"] not in login.clusters):
            continue
        memory = each["hardware.memorySize"] / _GIB
        stores = (found.get(store["value"], {}) for store in each.get("datastore", ()))
        hosts.append(
            Host(
                reference=each["self"],
                cluster=cluster["name"],
                pool=cluster["resourcePool"],
                threads=each["hardware.cpuInfo.numCpuThreads"],
                memory_gb=memory,
                free_memory_gb=memory - each.get("summary.quickStats.overallMemoryUsage", 0) / 1024,
                datastores=[store for store in stores if store.get("summary.accessible")],
                cards=_cards(each),
            )
        )
    await _count_busy_cards(vcenter, [host for host in hosts if host.cards])
    return hosts


def offers_of(region: str, hosts: list[Host]) -> list[LiveOffer]:
    places = dict.fromkeys((host.cluster, size) for host in hosts for size in host.sizes())
    return [
        LiveOffer(
            instance_type=size.name,
            region=region,
            zone=cluster,
            cpus=size.cpus,
            memory_gb=size.memory_gb,
            accelerator=size.card,
            count=size.count,
            price=0,
            in_stock=any(host.cluster == cluster and host.has_room(size) for host in hosts),
        )
        for cluster, size in places
    ]


def seat(hosts: list[Host], size: Size, datastore: str | None) -> Data:
    """Takes the room for one machine on the emptiest host, and spares hosts with cards if it needs none."""
    for host in sorted(hosts, key=lambda host: (bool(host.cards), -host.free_memory_gb)):
        stores = [each for each in host.datastores if datastore in (None, each["name"])]
        if stores and host.has_room(size):
            host.free_memory_gb -= size.memory_gb
            host.busy_cards += size.count
            store = max(stores, key=lambda each: each.get("summary.freeSpace", 0))
            return {
                "location": typed(
                    "VirtualMachineRelocateSpec", host=host.reference, pool=host.pool, datastore=store["self"]
                ),
                "devices": host.cards.get(size.card or "", [])[: size.count],
            }
    raise NoCapacity(
        f"no host{f' with the datastore {datastore}' * bool(datastore)} has room for {size.name}"
    )


def passed_through(device: int, index: int) -> Data:
    """By model and not by slot, so that the host picks a free card at each start."""
    allowed = typed("VirtualPCIPassthroughAllowedDevice", vendorId=_NVIDIA, deviceId=device)
    backing = typed("VirtualPCIPassthroughDynamicBackingInfo", deviceName="", allowedDevice=[allowed])
    card = typed("VirtualPCIPassthrough", key=-100 - index, backing=backing)
    return typed("VirtualDeviceConfigSpec", operation="add", device=card)


def _cards(host: Data) -> dict[str, list[int]]:
    active = {each["id"] for each in host.get("config.pciPassthruInfo", ()) if each.get("passthruActive")}
    cards = collections.defaultdict(list)
    for each in host.get("hardware.pciDevice", ()):
        if each["id"] in active and each["vendorId"] == _NVIDIA and each["classId"] >> 8 == _DISPLAY_CLASS:
            model = re.search(r"\[(.+)\]", each["deviceName"])  # as in `GA100 [A100 PCIe 40GB]`
            # The ids are signed 16-bit numbers here, and unsigned in a request.
            cards[canonical_name(model[1] if model else each["deviceName"])].append(each["deviceId"] & 0xFFFF)
    return dict(cards)


async def _count_busy_cards(vcenter: VCenter, hosts: list[Host]) -> None:
    if not hosts:
        return
    walk = [typed("TraversalSpec", type="HostSystem", path="vm")]
    wanted = {
        "HostSystem": ["name"],
        "VirtualMachine": ["runtime.host", "runtime.powerState", "config.hardware.device"],
    }
    busy = collections.Counter(
        machine["runtime.host"]["value"]
        for machine in await vcenter.collect([host.reference for host in hosts], walk, wanted)
        if machine.get("runtime.powerState") == "poweredOn"
        for device in machine.get("config.hardware.device", ())
        if device["_typeName"] == "VirtualPCIPassthrough"
    )
    for host in hosts:
        host.busy_cards = busy[host.reference["value"]]
