"""Mithril, which rents by auction. A group is one bid, which may win at any time until it is cancelled."""

import asyncio
import dataclasses
import functools
import re
from typing import Any, Generic, TypeVar

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.agent.protocol.messages import NoticePoll, NoticeSource
from anysky.api.plans import Offer
from anysky.providers.clouds.mithril.bids import Bid, Machine, instances_of
from anysky.providers.contract import GroupSpec, Node, Placement
from anysky.providers.errors import BadRequest, NoCapacity, ProviderError, QuotaExceeded
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, Ledger, own_image, shared_name
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply, checked_endpoint
from anysky.spec.clouds.mithril import CLOUD
from anysky.spec.resources import Autostop, ResourceSpec

T = TypeVar("T")

_NOTICE_FILE = "/opt/mithril/MITHRIL_SIGNAL.yml"


class _Page(Struct, Generic[T]):
    data: list[T]
    next_cursor: str | None = None


class _Named(Struct):
    fid: str
    name: str
    required: bool = False  # of a key that the project wants on every machine


class _Type(Struct):
    fid: str
    name: str
    num_cpus: int
    ram_gb: int
    num_gpus: int
    gpu_type: str
    gpu_memory_gb: int


class _Auction(Struct):
    instance_type: str
    region: str
    capacity: int
    last_instance_price: str


class _Image(Struct):
    image_version_fid: str
    image_version_name: str
    supported_regions: list[str]


class Mithril(SimpleCloud):
    cloud = CLOUD
    boot_seconds = 1800
    releases_with_users_key = True
    ignores = ("disk_size", *SimpleCloud.ignores)

    def secret(self) -> str:
        return f"{self._url} {self._key} {self._project}"

    async def account_id(self) -> str:
        projects = [each.fid for each in await self._api.get("/projects", list[_Named])]
        if self._project not in projects:
            known = ", ".join(projects) or "none"
            raise self.key_files.fault(f"the key has no project {self._project}; it has {known}")
        return self._project

    async def live_offers(self) -> list[LiveOffer]:
        return [_offer(auction, kind) for auction, kind in await self._auctions()]

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        note = (
            "Mithril's price follows an auction. The bid's limit is twice this price and at least $1 a GPU, "
            "for an hour. `resources.max_hourly_cost` sets another."
        )
        return super().launch_notes(offer, resources, autostop) + [note] * (not resources.max_hourly_cost)

    async def choose(self, group: GroupSpec) -> Placement:
        name, region = group.offer.instance_type, group.offer.region
        if not group.offer.use_spot:
            raise BadRequest("Mithril rents only spot machines", "Add --use-spot.")
        here = [
            kind
            for auction, kind in await self._auctions()
            if name in (kind.name, kind.fid) and auction.region == region and auction.capacity >= group.count
        ]
        if not here:
            raise NoCapacity(f"Mithril auctions too few of {name} in {region}")
        usual_limit = max(2 * group.offer.hourly_cost / group.count, here[0].num_gpus)
        limit = group.resources.max_hourly_cost or usual_limit
        launch = {"image_version": await self._image(wanted, region)} if (wanted := own_image(group)) else {}
        return {"instance_type": here[0].fid, "limit_price": f"${limit:.2f}", "launch": launch}

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        body = {"project": self._project, "name": shared_name(group), "public_key": group.keys.ssh_public}

        async def find() -> list[str]:
            return [each.fid for each in await self._keys() if each.name == body["name"]]

        async def create() -> str:
            return (await self._api.post("/ssh-keys", _Named, json=body)).fid

        async def delete(id: str) -> None:
            await self._api.delete(f"/ssh-keys/{segment(id)}")

        return {"key": Extra(find=find, create=create, delete=delete)}

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        placement, rank = group.placement, name.rpartition("-")[2]
        if rank != "0":
            return f"{(await Ledger(self.context.notebook, group.name).read())[0].id}.{rank}"
        script = placement["boot_script"]
        keys = [extras["key"], *(each.fid for each in await self._keys() if each.required)]
        body = {
            "name": shared_name(group),
            "project": self._project,
            "region": group.offer.region,
            "instance_type": placement["instance_type"],
            "instance_quantity": group.count,
            "limit_price": placement["limit_price"],
            "launch_specification": {"startup_script": script, "ssh_keys": keys, "volumes": []}
            | placement["launch"],
        }
        return (await self._api.post("/spot/bids", _Named, json=body)).fid

    async def list_instances(self, region: str | None) -> list[Instance]:
        """By status, to leave out the bids of the past, and in the order that a bid goes through them."""
        bids: dict[str, Bid] = {}
        for status in ("Open", "Allocated", "Preempting", "Paused"):
            listed = await self._all("/spot/bids", _Page[Bid], status=status)
            bids |= {each.fid: each for each in listed if each.name.startswith("anysky-")}
        return await self._instances_of(list(bids.values()))

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        bid = await self._api.find(f"/spot/bids/{segment(id.partition('.')[0])}", Bid)
        return next((each for each in await self._instances_of([bid] if bid else []) if each.id == id), None)

    async def nodes(self, group: GroupSpec) -> list[Node]:
        """A bid that was outbid would win again and bill, long after its work has gone elsewhere."""
        nodes = await super().nodes(group)
        if not any(node.is_preempted and node.state == "stopping" for node in nodes):
            return nodes
        head = await self.get_instance(group, nodes[0].id)
        if head is None or head.raw.status != "Open":
            return nodes
        await self.delete_instance(group, head)
        nodes, reason = await super().nodes(group), "it was outbid, so its bid was cancelled"
        return [dataclasses.replace(node, is_preempted=True, reason=reason) for node in nodes]

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.id == instance.raw.fid and instance.raw.status != "Terminated":
            await self._api.delete(f"/spot/bids/{segment(instance.id)}")

    async def stop(self, group: GroupSpec) -> None:
        await self._pause(group, True)

    async def start(self, group: GroupSpec) -> None:
        await self._pause(group, False)

    async def start_head(self, group: GroupSpec) -> None:
        await self.start(group)

    def notice(self, group: GroupSpec, node: Node) -> NoticeSource:
        poll: NoticePoll = {
            "url": f"file://{_NOTICE_FILE}",
            "headers": {},
            "token": None,
            "pattern": "STATUS_(PREEMPTING|RELOCATING)",
            "every_seconds": 5,
        }
        return {"poll": poll, "cause": "Mithril is taking the machine back", "seconds": 300}

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        bid = segment(group.known_ids[0].partition(".")[0]) if group.known_ids else "${NODE_ID}"
        url = f"{self.url(self._url)}/spot/bids/{bid}"
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        if down:
            return {"method": "DELETE", "url": url, "headers": headers}
        return {"method": "PATCH", "url": url, "headers": headers, "body": '{"paused": true}'}

    def _sources(self, variable: str, field: str) -> tuple[str, tuple[str, ...]]:
        path = CLOUD.key_files[0 if self.account.variables.get("XDG_CONFIG_HOME") else 1]
        is_enough = all(self.key_files.find(name) for name in ("MITHRIL_API_KEY", "MITHRIL_PROJECT"))
        current = () if is_enough else ((path, "yaml", "current_profile"),)
        profile = self.key_files.find("MITHRIL_PROFILE", *current) or ""
        return variable, (path, "yaml", "profiles", profile, field)

    @functools.cached_property
    def _key(self) -> str:
        return self.key_files.require("api_key", *self._sources("MITHRIL_API_KEY", "api_key"))

    @functools.cached_property
    def _project(self) -> str:
        return self.key_files.require("project_id", *self._sources("MITHRIL_PROJECT", "project_id"))

    @functools.cached_property
    def _url(self) -> str:
        given = self.key_files.find(*self._sources("MITHRIL_API_URL", "api_url"))
        return checked_endpoint(given or "https://api.mithril.ai", "Mithril's api_url") + "/v2"

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(self._url, Key(self._key), refusal=_refusal)

    async def _pause(self, group: GroupSpec, paused: bool) -> None:
        head = (await self._survey(group))[0].get(0)
        status = head.raw.status if head and head.raw else "Terminated"
        if head and status != "Terminated" and (status == "Paused") != paused:
            await self._api.send("PATCH", f"/spot/bids/{segment(head.id)}", json={"paused": paused})

    async def _all(self, path: str, shape: type[_Page[T]], **query: Any) -> list[T]:
        async def read(cursor: str) -> tuple[list[T], str | None]:
            paging = {"project": self._project, "limit": 100, "next_cursor": cursor or None}
            page = await self._api.get(path, shape, query=query | paging)
            return page.data, page.next_cursor

        return await all_pages(read, "")

    async def _instances_of(self, bids: list[Bid]) -> list[Instance]:
        if not bids:
            return []
        machines: list[Machine] = []
        for start in range(0, len(bids), 50):
            ids = ",".join(each.fid for each in bids[start : start + 50])
            machines += await self._all("/instances", _Page[Machine], bid_fid_in=ids)
        names = {each.fid: each.name for each in await self._types()}
        return [each for bid in bids for each in instances_of(bid, machines, names.get(bid.instance_type))]

    async def _keys(self) -> list[_Named]:
        return await self._api.get("/ssh-keys", list[_Named], query={"project": self._project})

    async def _types(self) -> list[_Type]:
        return await self.remembered("types", 900, lambda: self._api.get("/instance-types", list[_Type]))

    async def _auctions(self) -> list[tuple[_Auction, _Type]]:
        listed, kinds = await asyncio.gather(
            self._api.get("/spot/availability", list[_Auction]), self._types()
        )
        return [(auction, kind) for auction in listed for kind in kinds if kind.fid == auction.instance_type]

    async def _image(self, wanted: str, region: str | None) -> str:
        images = await self._api.get("/image-versions", list[_Image])
        here = [each for each in images if region in each.supported_regions]
        for each in here:
            if wanted in (each.image_version_fid, each.image_version_name):
                return each.image_version_fid
        hint = f"It has {', '.join(each.image_version_name for each in here) or 'none'}."
        raise BadRequest(f"{region} has no image {wanted}", hint, scope="region")


def _refusal(reply: Reply) -> ProviderError | None:
    if reply.status == 422 and reply.at("detail", 0, "msg"):  # the rest of it repeats the request
        return BadRequest(f"{reply.at('detail', 0, 'loc', -1)}: {reply.at('detail', 0, 'msg')}")
    if reply.status in (400, 403) and "quota" in message_of(reply).lower():
        return QuotaExceeded(message_of(reply))
    return None


def _offer(auction: _Auction, kind: _Type) -> LiveOffer:
    dollars = re.fullmatch(r"\$?(\d+(?:\.\d+)?)", auction.last_instance_price.replace(",", ""))
    return LiveOffer(
        instance_type=kind.name,
        region=auction.region,
        cpus=kind.num_cpus,
        memory_gb=kind.ram_gb,
        accelerator=kind.gpu_type if kind.num_gpus else None,
        count=kind.num_gpus,
        accelerator_memory_gb=kind.gpu_memory_gb or None,
        spot_price=float(dollars[1]) if dollars else None,
        in_stock=auction.capacity > 0,
    )
