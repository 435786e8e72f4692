"""Hyperbolic's on-demand rentals. They take no user data, cannot be stopped, and bill until terminated."""

import functools
import json
import re

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import BadRequest, NoCapacity, NotReady, ProviderError, QuotaExceeded
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, NotFound, message_of
from anysky.providers.rest.instances import Extra, Instance, epoch_seconds, shared_name
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.hyperbolic import CLOUD
from anysky.spec.ports import port_ranges

_URL = "https://api.hyperbolic.ai/v2"
_LABEL = "asky-"  # a label holds 40 characters, which is too few for an instance's usual name
_MOST_PORTS = 20
_CARDS = {"rtx-6000-pro": "RTX PRO 6000"}
_STATES: dict[str, NodeState] = {
    "Pending": "pending",
    "Running": "running",
    "Terminating": "stopping",
    "Terminated": "gone",
}


class _Sizes(Struct, rename="camel"):
    ram_gb: float
    vcpu_count: float | None = None
    cpu_count: float | None = None  # of bare metal


class _Shape(Struct, rename="camel"):
    region: str
    gpu_type: str
    gpu_count: int
    nodes: list[_Sizes]

    @property
    def cpus(self) -> float:
        return sum(each.vcpu_count or each.cpu_count or 0 for each in self.nodes)

    @property
    def memory_gb(self) -> int:
        return int(sum(each.ram_gb for each in self.nodes))

    @property
    def instance_type(self) -> str:
        return f"{self.gpu_count}x-{self.gpu_type.upper()}-{self.cpus:g}-{self.memory_gb}"


class _Option(_Shape):
    machine_type: str
    connection_type: str
    cost_per_hour_cents: float
    enabled: bool
    supports_custom_ports: bool = False
    total_available: int | None = None

    @property
    def in_stock(self) -> bool:
        return self.enabled and self.total_available != 0


class _Login(Struct):
    host: str
    port: int
    user: str


class _Mapping(Struct, rename="camel"):
    internal_port: int
    external_port: int


class _Rental(_Shape):
    rental_id: str
    status: str
    label: str | None = None
    created_at: str | None = None
    termination_reason: str | None = None
    ssh_endpoints: list[_Login] | None = None
    port_mappings: list[_Mapping] | None = None


class _Page(Struct, rename="camel"):
    items: list[_Rental]
    total_pages: int


class _Lookup(Struct):
    state: str
    rental: _Rental


class _Created(Struct, rename="camel"):
    rental_id: str


class _Key(Struct):
    id: int
    name: str | None = None


class Hyperbolic(SimpleCloud):
    cloud = CLOUD
    runs_boot_script = False
    boot_seconds = 1800  # bare metal is slow
    releases_with_users_key = True
    ignores = ("disk_size", *SimpleCloud.ignores)

    def secret(self) -> str:
        return self._key

    async def live_offers(self) -> list[LiveOffer]:
        best: dict[tuple[str, str], _Option] = {}
        for each in await self._options():
            best.setdefault((each.instance_type, each.region), each)
        return [_offer(each) for each in best.values()]

    async def choose(self, group: GroupSpec) -> Placement:
        name, region = group.offer.instance_type or "", group.offer.region
        if not (parts := re.fullmatch(r"(\d+)x-(.+)-(\d+)-(\d+)", name)):
            raise BadRequest(f"{name} is no instance type of Hyperbolic", "They look like 1x-H100-20-240.")
        ports = {port for low, high in port_ranges(group.resources.ports) for port in range(low, high + 1)}
        if len(ports) > _MOST_PORTS:
            message = f"a rental can have {_MOST_PORTS} ports, not {len(ports)}"
            raise BadRequest(message, "Name fewer in `resources.ports`.", scope="account")
        planned_cents = round(group.offer.hourly_cost * 100)
        fitting = [
            each
            for each in await self._options()
            if (each.gpu_count, each.gpu_type, each.region) == (int(parts[1]), parts[2].lower(), region)
            and each.in_stock
            and each.cpus >= int(parts[3])
            and each.memory_gb >= int(parts[4])
            # A larger one will do, but not at a higher price than the plan showed.
            and (each.instance_type == name or each.cost_per_hour_cents <= planned_cents)
        ]
        if not fitting:
            raise NoCapacity(f"{name} is not in stock in {region}")
        option = min(fitting, key=lambda each: each.instance_type != name)
        asked = {
            "rentalType": option.machine_type,
            "networkType": option.connection_type,
            "gpuType": option.gpu_type,
            "gpuCount": option.gpu_count,
            "region": region,
            "termType": "on-demand",
        }
        if ports and not option.supports_custom_ports:
            raise BadRequest(f"{name} can have no open ports in {region}", scope="offer")
        return {"asked": {**asked, "customPorts": sorted(ports)} if ports else asked}

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        name = shared_name(group)

        async def find() -> list[str]:
            return [str(key.id) for key in await self._api.get("/ssh-keys", list[_Key]) if key.name == name]

        async def create() -> str:
            body = {"name": name, "publicKey": group.keys.ssh_public}
            return str((await self._api.post("/ssh-keys", _Key, json=body)).id)

        async def delete(id: str) -> None:
            await self._api.post("/ssh-keys/delete", _Key, json={"id": int(id)})

        return {"key": Extra(find=find, create=create, delete=delete)}

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        own = {"label": _LABEL + group.name, "sshPublicKeyId": int(extras["key"])}
        made = await self._api.post("/on-demand/rentals", _Created, json=group.placement["asked"] | own)
        return made.rental_id

    async def list_instances(self, region: str | None) -> list[Instance]:
        async def read(number: int) -> tuple[list[_Rental], int | None]:
            query = {"page": number, "pageSize": 100}
            page = await self._api.get("/on-demand/rentals/active", _Page, query=query)
            return page.items, number + 1 if number < page.total_pages else None

        # A rental that starts meanwhile pushes another onto the next page as well.
        return list({each.rental_id: _instance(each) for each in await all_pages(read, 1)}.values())

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        reply = await self._api.send("GET", "/on-demand/rental", query={"rentalId": id})
        if reply.text.strip() == "null":
            return None
        found = self._api.decode(reply, _Lookup, reads=True)
        return _instance(found.rental, has_ended=found.state == "terminated")

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.state != "stopping":
            await self._api.send("POST", "/on-demand/rentals/terminate", json={"rentalId": instance.id})

    async def open_ports(self, group: GroupSpec) -> None:
        raise BadRequest("Hyperbolic opens ports only at launch", "Launch it anew with --ports.")

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        if not down:
            return None
        return {
            "method": "POST",
            "url": f"{self.url(_URL)}/on-demand/rentals/terminate",
            "headers": {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"},
            "body": json.dumps({"rentalId": "${NODE_ID}"}),
        }

    @functools.cached_property
    def _key(self) -> str:
        plain, config = CLOUD.key_files
        sources = "HYPERBOLIC_API_KEY", (plain, "plain"), (config, "json", "api_key")
        return self.key_files.require("key", *sources)

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key), refusal=_refusal)

    async def _options(self) -> list[_Option]:
        """Those of one machine, best first."""
        listed = await self._api.get("/on-demand/rental-options", list[_Option])
        single = [each for each in listed if each.gpu_count <= 8 and len(each.nodes) <= 1]
        return sorted(single, key=lambda each: (not each.in_stock, each.cost_per_hour_cents))


def _refusal(reply: Reply) -> ProviderError | None:
    if not 400 <= reply.status < 500:
        return None
    code, said = reply.at("code"), message_of(reply)
    if code == "FAILED_TO_CALCULATE_COST_PER_HOUR":  # nothing in stock matches
        return NoCapacity(said)
    if code == "REGION_DISABLED":
        return NoCapacity(said, scope="region")
    if code == "INSUFFICIENT_BALANCE":
        return QuotaExceeded(said, "Add funds at app.hyperbolic.ai.", scope="account")
    if code == "CUSTOM_PORTS_NOT_SUPPORTED_FOR_REGION":
        return BadRequest(said, scope="offer")
    if code in ("SSH_PUBLIC_KEY_NOT_FOUND", "RENTAL_NOT_FOUND", "ALREADY_TERMINATED"):
        return NotFound(said)
    if code == "SSH_PUBLIC_KEY_IN_USE" or (code == "CONFLICT" and "still attached" in said):
        return NotReady(said)
    if code == "SSH_PUBLIC_KEY_ALREADY_EXISTS":  # a cluster keeps its key when it fails over
        return NotReady("waiting until the key of the last try has been deleted")
    return None


def _instance(found: _Rental, has_ended: bool = False) -> Instance:
    state, label = "gone" if has_ended else _STATES.get(found.status, "unknown"), found.label or ""
    said = f"Hyperbolic says: {found.termination_reason or found.status}"
    login = next(iter(found.ssh_endpoints or ()), _Login("", 22, ""))
    mappings = [each for each in found.port_mappings or () if each.internal_port != 22]
    return Instance(
        id=found.rental_id,
        name=f"anysky-{label.removeprefix(_LABEL)}-0" if label.startswith(_LABEL) else "",
        state=state,
        reason=None if state in ("pending", "running") else said,
        failure=NoCapacity(said) if found.status == "Failed" else None,
        address=login.host or None,
        ssh_port=login.port,
        ssh_user=login.user or None,
        endpoints={each.internal_port: f"{login.host}:{each.external_port}" for each in mappings} or None,
        region=found.region,
        instance_type=found.instance_type,
        created_at=epoch_seconds(found.created_at),
    )


def _offer(option: _Option) -> LiveOffer:
    return LiveOffer(
        instance_type=option.instance_type,
        region=option.region,
        cpus=option.cpus or None,
        memory_gb=option.memory_gb or None,
        accelerator=_CARDS.get(option.gpu_type, option.gpu_type),
        count=option.gpu_count,
        price=option.cost_per_hour_cents / 100,
        in_stock=option.in_stock,
    )
