"""Prime Intellect, which resells other clouds' machines. They cannot be stopped, and bill until deleted."""

import dataclasses
import functools
import re
from typing import Generic, TypeVar

from msgspec import Struct

from anysky.agent.ending.release_call import ReleaseCall
from anysky.api.plans import Offer
from anysky.providers.clouds.primeintellect import stock
from anysky.providers.contract import GroupSpec, NodeState, Placement
from anysky.providers.errors import BadRequest, NoCapacity, NotReached, ProviderError
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, message_of, segment
from anysky.providers.rest.instances import Extra, Instance, epoch_seconds, shared_name
from anysky.providers.rest.paging import all_pages
from anysky.providers.rest.signing import Key
from anysky.providers.rest.simple import SimpleCloud
from anysky.providers.rest.wire import Reply
from anysky.spec.clouds.primeintellect import CLOUD
from anysky.spec.resources import Autostop, ResourceSpec

T = TypeVar("T")

_URL = "https://api.primeintellect.ai/api/v1"
_NO_CAPACITY = re.compile(r"capacity|out of stock|not available|unavailable|no longer any|no available", re.I)
_LOGIN = re.compile(r"(?:ssh\s+)?(?P<user>[\w.-]+)@(?P<host>\w[\w.:-]*)(?:\s+-p\s*(?P<port>\d+))?")
_STATES: dict[str, NodeState] = {
    "PROVISIONING": "pending",
    "PENDING": "pending",
    "ACTIVE": "running",
    "STOPPED": "stopping",  # it cannot be started, and may bill until it is deleted
    "DELETING": "stopping",
    "TERMINATED": "gone",
}


class _Page(Struct, Generic[T]):
    data: list[T]
    total_count: int


class _Named(Struct, rename="camel"):
    id: str
    name: str | None = None


class _Port(Struct):
    internal: str
    external: str
    protocol: str


class _Pod(_Named, kw_only=True):
    status: str
    created_at: str | None = None
    installation_status: str | None = None
    installation_failure: str | None = None
    ssh_connection: str | list[str | None] | None = None
    prime_port_mapping: list[_Port] | None = None
    is_spot: bool | None = None


class _User(Struct):
    data: _Named


class PrimeIntellect(SimpleCloud):
    cloud = CLOUD
    boot_seconds = 1800
    runs_boot_script = False
    releases_with_users_key = True

    def secret(self) -> str:
        return f"{self._key}\0{self._team}"

    async def account_id(self) -> str:
        user = (await self._api.get("/user/whoami", _User)).data.id
        return f"{user} in team {self._team}" if self._team else user

    async def live_offers(self) -> list[LiveOffer]:
        return [offer for each in await stock.listed(self._api) if (offer := each.offer())]

    async def choose(self, group: GroupSpec) -> Placement:
        return await stock.choose(self._api, group)

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        name = shared_name(group)

        async def find() -> list[str]:
            return [each.id for each in await self._all("/ssh_keys/", _Page[_Named]) if each.name == name]

        async def create() -> str:
            body = {"name": name, "publicKey": group.keys.ssh_public}
            return (await self._api.post("/ssh_keys/", _Named, json=body)).id

        return {
            "key": Extra(
                find=find, create=create, delete=lambda id: self._api.delete(f"/ssh_keys/{segment(id)}")
            )
        }

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        body = {
            "pod": {**group.placement["pod"], "name": name, "sshKeyId": extras["key"]},
            "provider": {"type": group.placement["upstream"]},
            **({"team": {"teamId": self._team}} if self._team else {}),
        }
        api = dataclasses.replace(self._api, refusal=_launch_refusal)
        return (await api.post("/pods/", _Named, json=body)).id

    async def list_instances(self, region: str | None) -> list[Instance]:
        return [_instance(each) for each in await self._all("/pods/", _Page[_Pod])]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        found = await self._api.find(f"/pods/{segment(id)}", _Pod)
        return _instance(found) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._api.delete(f"/pods/{segment(instance.id)}")

    def release_call(self, group: GroupSpec, down: bool) -> ReleaseCall | None:
        url, headers = self.url(_URL) + "/pods/${NODE_ID}", {"Authorization": f"Bearer {self._key}"}
        return {"method": "DELETE", "url": url, "headers": headers} if down else None

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        note = "The upstream cloud may charge for the disk on top, and may leave every port open."
        return [*super().launch_notes(offer, resources, autostop), note]

    async def _all(self, path: str, shape: type[_Page[T]]) -> list[T]:
        async def read(offset: int) -> tuple[list[T], int | None]:
            page = await self._api.get(path, shape, query={"offset": offset, "limit": 100})
            end = offset + len(page.data)
            if offset == end < page.total_count:
                raise NotReached("Prime Intellect sent a listing that ends early")
            return page.data, end if end < page.total_count else None

        return await all_pages(read, 0)

    @functools.cached_property
    def _key(self) -> str:
        return self.key_files.require("api_key", "PRIME_API_KEY", (self._file, "json", "api_key"))

    @functools.cached_property
    def _team(self) -> str | None:
        """As for `prime`, a variable that is set and empty means the user's own account."""
        if "PRIME_TEAM_ID" in self.account.variables:
            return self.key_files.find("PRIME_TEAM_ID")
        is_own = (self.key_files.find("PRIME_CONTEXT") or "").lower() == "production"
        return None if is_own else self.key_files.find((self._file, "json", "team_id"))

    @functools.cached_property
    def _file(self) -> str:
        """A context is a saved key and team. `production` is the usual key, with no team."""
        context = self.key_files.find("PRIME_CONTEXT") or "production"
        if context.lower() == "production":
            return CLOUD.key_files[0]
        if self.key_files.text(path := f"~/.prime/environments/{segment(context)}.json") is None:
            raise self.key_files.fault(f"PRIME_CONTEXT names {path}, which does not exist")
        return path

    @functools.cached_property
    def _api(self) -> Api:
        return self.open_api(_URL, Key(self._key), per_second=2, refusal=_refusal)


def _refusal(reply: Reply) -> ProviderError | None:
    if reply.status == 422 and (said := reply.at("errors", 0, "details")):
        return BadRequest(f"{reply.at('errors', 0, 'param')}: {said}")
    return None


def _launch_refusal(reply: Reply) -> ProviderError | None:
    """Nothing but its prose tells a lack of capacity."""
    error = _refusal(reply)
    said = error.message if error else message_of(reply)
    return NoCapacity(said) if reply.status in (400, 404, 409, 422) and _NO_CAPACITY.search(said) else error


def _instance(pod: _Pod) -> Instance:
    state = _STATES.get(pod.status, "unknown")
    text = (
        next(iter(pod.ssh_connection), None) if isinstance(pod.ssh_connection, list) else pod.ssh_connection
    )
    login = _LOGIN.match((text or "").strip())
    if state == "running" and pod.installation_status in ("PENDING", "ACTIVE"):
        state = "pending"
    reason = None if state in ("pending", "running") else f"Prime Intellect says that it is {pod.status}"
    has_failed = "ERROR" in (pod.status, pod.installation_status)
    cause = " ".join((pod.installation_failure or "it could not be set up").split())[:300]
    ports = [each for each in pod.prime_port_mapping or () if each.protocol == "TCP"]
    mapped = {int(each.internal): each.external for each in ports if each.internal.isdigit()}
    is_mapped = any(str(inside) != outside for inside, outside in mapped.items())
    return Instance(
        id=pod.id,
        name=pod.name or "",
        state=state,
        reason=reason,
        failure=(NoCapacity if _NO_CAPACITY.search(cause) else ProviderError)(cause) if has_failed else None,
        is_preempted=bool(pod.is_spot) and pod.status in ("STOPPED", "TERMINATED"),
        address=login and login["host"],
        ssh_port=int(login["port"] or 22) if login else 22,
        ssh_user=login and login["user"],
        endpoints={p: f"{login['host']}:{to}" for p, to in mapped.items() if p != 22}
        if login and is_mapped
        else None,
        use_spot=bool(pod.is_spot),
        created_at=epoch_seconds(pod.created_at),
    )
