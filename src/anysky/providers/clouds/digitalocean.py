"""DigitalOcean. A droplet that is switched off bills in full, so none is ever stopped."""

import datetime
import functools
import re
import time
from typing import Any

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.nodes.keys import new_cluster_keys
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import (
    CredentialsError,
    NoCapacity,
    NotReady,
    ProviderError,
    QuotaExceeded,
    RateLimited,
)
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, own_image, shared_name
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.digitalocean import CLOUD
from anysky.spec.ports import port_ranges
from anysky.spec.resources import ResourceSpec

_URL = "https://api.digitalocean.com/v2"
# `off` is not `stopped`, which would be counted as free.
_STATES: dict[str, NodeState] = {"new": "pending", "active": "running", "off": "stopping"}
_ANYWHERE = {"addresses": ["0.0.0.0/0", "::/0"]}


class _Named(Struct):
    id: int | str
    name: str


class _Address(Struct):
    ip_address: str
    type: str


class _Region(Struct):
    slug: str


class _Droplet(Struct):
    id: int
    name: str
    status: str
    disk: int
    size_slug: str
    region: _Region
    created_at: datetime.datetime
    networks: dict[str, list[_Address]]


class _Cards(Struct):
    count: int
    model: str


class _Size(Struct):
    slug: str
    vcpus: int
    memory: int  # MiB
    price_hourly: float
    regions: list[str]
    available: bool
    gpu_info: _Cards | None = None


class _Page(Struct, kw_only=True):
    links: dict[str, Any] = {}


class _Droplets(_Page):
    droplets: list[_Droplet]


class _Sizes(_Page):
    sizes: list[_Size]


class _Keys(_Page):
    ssh_keys: list[_Named]


class _Firewalls(_Page):
    firewalls: list[_Named]


class _One(Struct):
    droplet: _Droplet


class _NewKey(Struct):
    ssh_key: _Named


class _NewFirewall(Struct):
    firewall: _Named


class _Account(Struct):
    uuid: str
    status: str
    status_message: str = ""
    team: dict[str, str] = {}


class _Whose(Struct):
    account: _Account


class DigitalOcean(SimpleCloud):
    cloud = CLOUD
    releases_with_users_key = True
    ignores = ("disk_size", *SimpleCloud.ignores)

    def secret(self) -> str:
        return self._token

    async def account_id(self) -> str:
        """Droplets belong to the team, whichever of its members made the token."""
        account = (await self._api.get("/account", _Whose)).account
        return account.team.get("uuid", account.uuid)

    async def check(self) -> None:
        await super().check()
        if (account := (await self._api.get("/account", _Whose)).account).status == "locked":
            raise CredentialsError("the account is locked", account.status_message)

    async def live_offers(self) -> list[LiveOffer]:
        return [_offer(size, region) for size in await self._all("sizes", _Sizes) for region in size.regions]

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        card, count = next(iter((offer.accelerators or {"": 0}).items()))
        if card.startswith("MI"):
            return "gpu-amd-base"
        # Despite their names, these are for every NVIDIA card.
        return "gpu-h100x8-base" if count > 1 else "gpu-h100x1-base" if count else "ubuntu-24-04-x64"

    async def choose(self, group: GroupSpec) -> Placement:
        image = own_image(group) or self.default_image(group.offer, group.resources)
        return {"image": int(image) if image.isdecimal() else image}

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        """Without a key, DigitalOcean mails out a root password that must be changed before any login."""
        name, api = shared_name(group), self._api

        async def find(kind: str, shape: type[_Page], path: str = "") -> list[str]:
            return [str(each.id) for each in await self._all(kind, shape, path) if each.name == name]

        async def add_key() -> str:
            # Not the cluster's: a key is taken only once, and a failed try's may still be there.
            key = {"name": name, "public_key": new_cluster_keys().ssh_public}
            return str((await api.post("/account/keys", _NewKey, json=key)).ssh_key.id)

        async def find_tag() -> list[str]:
            return [name] if await api.find(f"/tags/{name}", dict[str, Any]) else []

        async def add_tag() -> str:
            await api.send("POST", "/tags", json={"name": name})
            return name

        async def add_firewall() -> str:
            return str((await api.post("/firewalls", _NewFirewall, json=_firewall(group))).firewall.id)

        def below(path: str) -> Any:
            return lambda id: api.delete(f"{path}/{segment(id)}")

        keys = functools.partial(find, "ssh_keys", _Keys, "/account/keys")
        firewalls = functools.partial(find, "firewalls", _Firewalls)
        return {
            "key": Extra(find=keys, create=add_key, delete=below("/account/keys")),
            "tag": Extra(find=find_tag, create=add_tag, delete=below("/tags")),
            "firewall": Extra(find=firewalls, create=add_firewall, delete=below("/firewalls")),
        }

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        body = {
            "name": name,
            "region": group.offer.region,
            "size": group.offer.instance_type,
            "image": group.placement["image"],
            "ssh_keys": [int(extras["key"])],
            "tags": [extras["tag"]],
            "user_data": group.placement["boot_script"],
            "with_droplet_agent": False,  # whose installation holds apt's lock
        }
        return str((await self._api.post("/droplets", _One, json=body)).droplet.id)

    async def list_instances(self, region: str | None) -> list[Instance]:
        """The plain listing leaves out droplets with GPUs."""
        found = [
            *await self._all("droplets", _Droplets),
            *await self._all("droplets", _Droplets, type="gpus"),
        ]
        return list({each.id: _instance(each) for each in found}.values())

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        found = await self._api.find(f"/droplets/{segment(id)}", _One)
        return _instance(found.droplet) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._api.delete(f"/droplets/{instance.id}")

    async def open_ports(self, group: GroupSpec) -> None:
        for id in await self.extras(group)["firewall"].find():
            await self._api.send("PUT", f"/firewalls/{segment(id)}", json=_firewall(group))

    def why_cut_off(self, num_nodes: int) -> str:
        return "each cluster's firewall on DigitalOcean admits only its own nodes"

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        url, headers = self.url(_URL) + "/droplets/${NODE_ID}", {"Authorization": f"Bearer {self._token}"}
        return {"method": "DELETE", "url": url, "headers": headers} if down else None

    @functools.cached_property
    def _token(self) -> str:
        """doctl keeps the tokens of contexts other than the default one apart."""
        sources: list[str | tuple[str, ...]] = [*CLOUD.key_variables]
        for path in CLOUD.key_files if not self.key_files.find(*sources) else ():
            context = self.key_files.find("DIGITALOCEAN_CONTEXT", (path, "yaml", "context")) or "default"
            fields = ("access-token",) if context == "default" else ("auth-contexts", context)
            sources.append((path, "yaml", *fields))
        return self.key_files.require("access token", *sources)

    @functools.cached_property
    def _api(self) -> Api:
        # 5,000 calls an hour, and 250 a minute.
        return self.open_api(_URL, Key(self._token), per_second=1.3, burst=150, refusal=_refusal)

    async def _all(self, kind: str, shape: type[_Page], path: str = "", **query: str) -> list[Any]:
        async def read(number: int) -> tuple[list[Any], int | None]:
            page = await self._api.get(
                path or f"/{kind}", shape, query={**query, "page": number, "per_page": 200}
            )
            return getattr(page, kind), number + 1 if (page.links.get("pages") or {}).get("next") else None

        return await all_pages(read, 1)


def _refusal(reply: Reply) -> ProviderError | None:
    """Only the words tell one 422 from another."""
    said = message_of(reply)
    reset = reply.headers.get("ratelimit-reset", "")
    if reply.status == 429 and reply.retry_after is None and reset.isdecimal():
        return RateLimited(
            "DigitalOcean is limiting the rate of calls", min(max(int(reset) - time.time(), 1), 60)
        )
    if reply.status != 422:
        return None
    if re.search("pending event|invalid key identifiers", said, re.IGNORECASE):
        return NotReady(said)
    if re.search("exceed.* limit|limit.* exceeded|quota", said, re.IGNORECASE):
        return QuotaExceeded(said, scope="account" if "droplet limit" in said.lower() else "type")
    is_lacking = re.search("(size|region).* (not available|unavailable)|capacity", said, re.IGNORECASE)
    return NoCapacity(said) if is_lacking else None


def _firewall(group: GroupSpec) -> dict[str, Any]:
    """Without one, every port of a droplet is open to the internet."""
    name, spans = shared_name(group), [(22, 22), *port_ranges(group.resources.ports)]
    everything = [{"protocol": protocol, "ports": "0"} for protocol in ("tcp", "udp", "icmp")]
    ports = dict.fromkeys(f"{first}-{last}" if first < last else str(first) for first, last in spans)
    return {
        "name": name,
        "tags": [name],
        "inbound_rules": [
            *({"protocol": "tcp", "ports": each, "sources": _ANYWHERE} for each in ports),
            *({**each, "sources": {"tags": [name]}} for each in everything),
        ],
        "outbound_rules": [{**each, "destinations": _ANYWHERE} for each in everything],
    }


def _instance(droplet: _Droplet) -> Instance:
    addresses = {each.type: each.ip_address for each in reversed(droplet.networks.get("v4", []))}
    is_usual = droplet.status in ("new", "active")
    return Instance(
        id=str(droplet.id),
        name=droplet.name,
        state=_STATES.get(droplet.status, "unknown"),
        reason=None if is_usual else f"DigitalOcean says that it is {droplet.status}; it bills until deleted",
        address=addresses.get("public"),
        internal_address=addresses.get("private"),
        region=droplet.region.slug,
        instance_type=droplet.size_slug,
        disk_size=droplet.disk,
        created_at=droplet.created_at.timestamp(),
    )


def _offer(size: _Size, region: str) -> LiveOffer:
    return LiveOffer(
        instance_type=size.slug,
        region=region,
        cpus=size.vcpus,
        memory_gb=size.memory / 1024,
        accelerator=size.gpu_info.model if size.gpu_info else None,
        count=size.gpu_info.count if size.gpu_info else 0,
        price=size.price_hourly,
        in_stock=size.available,
    )
