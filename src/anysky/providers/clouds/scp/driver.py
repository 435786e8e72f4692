"""The SCP driver. Nothing in its contract says that a stop ends billing, so machines are only deleted."""

import base64
import dataclasses
import datetime
import functools
import math
import re
from urllib.parse import urlsplit

from msgspec import Struct, structs

from anysky.api.plans import Offer
from anysky.planner.markets import Market, Place, PricedMarket
from anysky.providers.clouds.scp import network
from anysky.providers.clouds.scp.calls import Keys, by_marker, refusal
from anysky.providers.contract import GroupSpec, NodeState, Offers, Placement
from anysky.providers.errors import BadRequest, NotReady
from anysky.providers.rest.api import Api, Conflict, segment
from anysky.providers.rest.instances import Extra, Instance, instance_name, own_image, shared_name
from anysky.providers.rest.simple import SimpleCloud
from anysky.spec.clouds.scp import CLOUD
from anysky.spec.resources import ResourceSpec

_AUTH_URL = "https://iam.e.samsungsdscloud.com/v1"
_SETTINGS = "~/.scpconf/config.json"
_DISK_STEP = 8
# The catalog names the zones of the first generation. Those for finance (-FIN-) have no successor here.
_OLD_ZONE = re.compile(r"KOREA[-_](WEST|EAST)-.*")
_STATES: dict[str, NodeState] = {
    **dict.fromkeys(("BUILD", "REBOOT", "HARD_REBOOT"), "pending"),
    "ACTIVE": "running",
    "SHUTOFF": "stopping",  # which counts as billing
}


class _Endpoint(Struct):
    service_type: str
    url: str
    region: str | None = None


class _Endpoints(Struct):
    endpoints: list[_Endpoint]


class _Image(Struct):
    id: str
    name: str
    created_at: str
    min_disk: int
    os_distro: str | None = None
    scp_image_type: str | None = None
    scp_os_version: str | None = None


class _Keypair(Struct):
    name: str


class _Ip(Struct):
    ip_address: str


class _Subnet(Struct):
    ip_addresses: list[_Ip]


class _Type(Struct):
    name: str


class _Server(Struct):
    id: str
    name: str
    state: str
    server_type: _Type
    created_at: datetime.datetime
    addresses: list[_Subnet] | None = None


class _Made(Struct):
    id: str


class _Launched(Struct):
    servers: tuple[_Made]


class Scp(SimpleCloud):
    cloud = CLOUD
    lists_by_region = True
    boot_seconds = 900
    ignores = ("disk_tier", "network_tier")

    def secret(self) -> str:
        return f"{self._auth_url} {self._keys.access} {self._keys.secret} {self._keys.account}"

    async def check(self) -> None:
        """Each service retires its versions by itself."""
        await super().check()
        region = (await self.regions())[0]
        await network.addresses(await self._api("vpc", region))
        await network.find_firewalls(await self._api("security-group", region), "anysky")

    async def regions(self) -> list[str]:
        found = sorted(
            region for service, region in await self._endpoints() if service == "scp-virtualserver" and region
        )
        if not found:
            raise BadRequest("SCP names no region with virtual servers", scope="account")
        return found

    async def offers(self, listed: Market | None) -> Offers:
        offers = await super().offers(listed)
        assert isinstance(offers.market, PricedMarket)
        return dataclasses.replace(offers, market=in_new_regions(offers.market))

    async def choose(self, group: GroupSpec) -> Placement:
        region, wanted = group.offer.region, own_image(group)
        asked = {"status": "active"} | ({} if wanted else {"visibility": "public", "os_distro": "ubuntu"})
        images = await by_marker(await self._api("virtualserver", region), "images", _Image, **asked)
        kind = "gpu_standard" if group.offer.accelerators else "standard"
        fitting = [
            each
            for each in images
            if (
                wanted in (each.id, each.name)
                if wanted
                else (each.os_distro, each.scp_image_type) == ("ubuntu", kind)
            )
        ]
        if not fitting:
            hint = "Give an image's id or name in `image_id`."
            raise BadRequest(
                f"{region} has no image {wanted or f'of Ubuntu of the type {kind}'}", hint, scope="region"
            )
        image = max(fitting, key=lambda each: (each.scp_os_version or "", each.created_at))
        size = math.ceil(max(group.resources.disk_size, image.min_disk) / _DISK_STEP) * _DISK_STEP
        subnet = await network.choose_subnet(
            await self._api("vpc", region), self.account.config.get("scp.subnet")
        )
        return {"image": image.id, "disk_size": size, **subnet}

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        return {
            "key": self._key(group),
            "firewall": self._firewall(group),
            "addresses": self._addresses(group),
        }

    async def prepare(self, group: GroupSpec, extras: dict[str, str]) -> None:
        region, names = group.offer.region, [instance_name(group, rank) for rank in range(group.count)]
        await network.add_missing_rules(
            await self._api("security-group", region), extras["firewall"], group.resources.ports
        )
        extras |= await network.reserve_addresses(
            await self._api("vpc", region), names, group.placement["gateway"]
        )

    async def open_ports(self, group: GroupSpec) -> None:
        for id in await self._firewall(group).find():
            await network.add_missing_rules(
                await self._api("security-group", group.offer.region), id, group.resources.ports
            )

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        placed = group.placement
        script = base64.b64encode(placed["boot_script"].encode()).decode()
        disk = {"boot_index": 0, "source_type": "image", "size": placed["disk_size"], "type": "SSD"}
        body = {
            "name": name,
            "server_type_id": group.offer.instance_type,
            "product_category": "compute",
            "product_offering": "gpu_server" if group.offer.accelerators else "virtual_server",
            "image_id": placed["image"],
            "volumes": [{**disk, "delete_on_termination": True}],
            "networks": [{"subnet_id": placed["subnet"], "public_ip_id": extras[name]}],
            "security_groups": [extras["firewall"]],
            "keypair_name": extras["key"],
            "user_data": script,
            "tags": [{"key": key, "value": value} for key, value in group.resources.labels.items()],
        }
        api = await self._api("virtualserver", group.offer.region)
        return (await api.post("/v1/servers", _Launched, json=body, secrets=[script])).servers[0].id

    async def list_instances(self, region: str | None) -> list[Instance]:
        return await self._instances(
            await by_marker(await self._api("virtualserver", region), "servers", _Server), region
        )

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        found = await (await self._api("virtualserver", group.offer.region)).find(
            f"/v1/servers/{segment(id)}", _Server
        )
        return (await self._instances([found], group.offer.region))[0] if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        try:
            await (await self._api("virtualserver", group.offer.region)).delete(
                f"/v1/servers/{segment(instance.id)}"
            )
        except Conflict as error:
            raise NotReady(error.message) from None

    def why_cut_off(self, num_nodes: int) -> str:
        return "each cluster on SCP has its own security group"

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return "Ubuntu for GPU servers" if offer.accelerators else "Ubuntu"

    async def _instances(self, servers: list[_Server], region: str | None) -> list[Instance]:
        held = await network.addresses(await self._api("vpc", region)) if servers else []
        public = {each.description: each.ip_address for each in held if each.state == "ATTACHED"}
        return [
            Instance(
                id=each.id,
                name=each.name,
                state=_STATES.get(each.state, "unknown"),
                address=public.get(each.name),
                internal_address=next(
                    (ip.ip_address for net in each.addresses or () for ip in net.ip_addresses), None
                ),
                reason=None if each.state in ("BUILD", "ACTIVE") else f"SCP says that it is {each.state}",
                failure=BadRequest("SCP could not build it, and does not say why", scope="offer")
                if each.state == "ERROR"
                else None,
                region=region,
                instance_type=each.server_type.name,
                created_at=each.created_at.timestamp(),
            )
            for each in servers
        ]

    def _key(self, group: GroupSpec) -> Extra:
        name, api = shared_name(group), functools.partial(self._api, "virtualserver", group.offer.region)

        async def find() -> list[str]:
            return [name] if await (await api()).find(f"/v1/keypairs/{segment(name)}", _Keypair) else []

        async def create() -> str:
            body = {"name": name, "public_key": group.keys.ssh_public}
            return (await (await api()).post("/v1/keypairs", _Keypair, json=body)).name

        async def delete(id: str) -> None:
            await (await api()).delete(f"/v1/keypairs/{segment(id)}")

        return Extra(find=find, create=create, delete=delete)

    def _firewall(self, group: GroupSpec) -> Extra:
        name, api = shared_name(group), functools.partial(self._api, "security-group", group.offer.region)

        async def find() -> list[str]:
            return await network.find_firewalls(await api(), name)

        async def create() -> str:
            return await network.create_firewall(await api(), name)

        async def delete(id: str) -> None:
            await network.delete_firewall(await api(), id)

        return Extra(find=find, create=create, delete=delete)

    def _addresses(self, group: GroupSpec) -> Extra:
        """`create` reserves the head's, and `prepare` the others'."""
        head, api = instance_name(group, 0), functools.partial(self._api, "vpc", group.offer.region)

        async def create() -> str:
            return (await network.reserve_addresses(await api(), [head], group.placement["gateway"]))[head]

        async def find() -> list[str]:
            held = await network.addresses(await api())
            return [
                each.id for each in held if (each.description or "").rpartition("-")[0] == shared_name(group)
            ]

        async def delete(id: str) -> None:
            await network.release_address(await api(), id)

        return Extra(find=find, create=create, delete=delete)

    async def _api(self, service: str, region: str | None) -> Api:
        endpoints, kind = await self._endpoints(), f"scp-{service}"
        url = endpoints.get((kind, region)) or endpoints.get((kind, None))  # one for all regions
        if url is None:
            raise BadRequest(
                f"SCP has no region {region}", f"It has {', '.join(await self.regions())}.", scope="region"
            )
        return self.open_api(url, self._keys, refusal=refusal, headers={"Scp-Api-Version": f"{service} 1.0"})

    async def _endpoints(self) -> dict[tuple[str, str | None], str]:
        async def read() -> dict[tuple[str, str | None], str]:
            found = await self.open_api(self._auth_url, self._keys, refusal=refusal).get(
                "/endpoints", _Endpoints
            )
            return {
                (each.service_type, each.region or None): each.url.rstrip("/")
                for each in found.endpoints
                if urlsplit(each.url).scheme == "https"
            }

        return await self.remembered("endpoints", 3600, read)

    @functools.cached_property
    def _auth_url(self) -> str:
        url = self.key_files.find("SCP_TF_AUTH_URL", (_SETTINGS, "json", "auth-url")) or _AUTH_URL
        if not url.startswith("https://"):
            raise self.key_files.fault(f"the auth-url {url} does not begin with https://")
        return url.rstrip("/")

    @functools.cached_property
    def _keys(self) -> Keys:
        new, old = CLOUD.key_files
        access, secret = (
            self.key_files.require(
                f"{kind}-key",
                f"SCP_TF_{kind.upper()}_KEY",
                (new, "json", f"{kind}-key"),
                (old, "ini", f"{kind}_key"),
            )
            for kind in ("access", "secret")
        )
        return Keys(
            access, secret, self.key_files.find("SCP_TF_ACCOUNT_ID", (_SETTINGS, "json", "account-id")) or ""
        )


def in_new_regions(market: PricedMarket) -> PricedMarket:
    """Where several old zones became one region, it gets the highest of their prices."""
    names = [_new_region(place.region) for place in market.places]
    regions = sorted(set(filter(None, names)))
    machines = []
    for machine in market.machines:
        rows = sorted(
            (price, name, spot) for index, price, spot in machine.prices() if (name := names[index])
        )
        if prices := {name: (regions.index(name), price, spot) for price, name, spot in rows}:
            machines.append(machine.with_prices(prices.values()))
    return structs.replace(market, machines=machines, places=[Place(region) for region in regions])


def _new_region(name: str) -> str | None:
    old = _OLD_ZONE.fullmatch(name)
    return name if old is None else None if "-FIN-" in name else f"kr-{old[1].lower()}1"
