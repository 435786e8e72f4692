"""The Nebius driver. A machine bills only while it runs, and its disk until it is deleted."""

import contextlib
import dataclasses
import functools
import uuid
from typing import Any

from msgspec import field

from anysky.api.plans import Offer
from anysky.providers.batching import Memo
from anysky.providers.clouds.nebius import firewall, offers, placement
from anysky.providers.clouds.nebius.credentials import Login, ServiceAccount, find_login
from anysky.providers.clouds.nebius.gateway import (
    Gateway,
    Message,
    Metadata,
    Operation,
    Resource,
    listed,
    make,
    refusal,
    remove,
    waiting_for_its_state,
)
from anysky.providers.clouds.nebius.projects import Tenant, find_tenant
from anysky.providers.contract import GroupSpec, Node, NodeState, Placement
from anysky.providers.errors import BadRequest, CredentialsError, UnknownOutcome
from anysky.providers.live_offers import LiveOffer
from anysky.providers.rest.api import Api, Conflict, Pace, segment
from anysky.providers.rest.instances import Extra, Instance, shared_name
from anysky.providers.rest.signing import Key, Signer, Token
from anysky.providers.rest.simple import SimpleCloud
from anysky.spec.clouds.nebius import CLOUD
from anysky.spec.resources import Autostop, ResourceSpec

_DOMAIN = "api.nebius.cloud"
_EXCHANGE = "https://auth.eu.nebius.com/oauth2/token/exchange"
_INSTANCES = "/compute/v1/instances"
_GPU_CLUSTERS = "/compute/v1/gpu-clusters"
_TENANT_SECONDS = 900
_STATES: dict[str, NodeState] = {
    "CREATING": "pending",
    "UPDATING": "pending",
    "STARTING": "pending",
    "RUNNING": "running",
    "STOPPING": "stopping",
    "STOPPED": "stopped",
    "DELETING": "stopping",
}


class _Address(Message):
    address: str = ""

    @property
    def host(self) -> str | None:
        return self.address.partition("/")[0] or None


class _Interface(Message):
    ip_address: _Address = field(default_factory=_Address)
    public_ip_address: _Address = field(default_factory=_Address)


class _Status(Message):
    state: str = "UNSPECIFIED"
    reconciling: bool = False
    network_interfaces: list[_Interface] = []


class _Spec(Message):
    resources: dict[str, str] = {}
    network_interfaces: list[dict[str, Any]] = []
    boot_disk: dict[str, Any] = {}
    stopped: bool = False
    preemptible: dict[str, Any] | None = None


class _Instance(Message):
    metadata: Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class Nebius(SimpleCloud):
    cloud = CLOUD
    lists_by_region = True
    boot_seconds = 900
    ignores = ()

    def secret(self) -> str:
        return repr((dataclasses.astuple(self._login), self._settings))

    async def account_id(self) -> str:
        return (await self._tenant()).id

    async def check(self) -> None:
        await super().check()
        if not (regions := await self.regions()):
            raise CredentialsError(f"the tenant {await self.identify()} has no project")
        await self.list_instances(regions[0])

    async def regions(self) -> list[str]:
        return sorted((await self._tenant()).projects)

    async def live_offers(self) -> list[LiveOffer]:
        by_contract = self._settings.get("use_personal_pricing") is not False
        # With a rate of their own, so that a launch does not wait behind a hundred prices.
        pace = self.kept("price-pace", lambda: Pace(self.lane("prices", 10, burst=10), self.haste))
        api = dataclasses.replace(self._api, pace=pace)
        return await offers.live_offers(api, await self._tenant(), by_contract, self.kept("prices", Memo))

    async def choose(self, group: GroupSpec) -> Placement:
        return await placement.choose(self._api, await self._tenant(), self._settings, group)

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        placed = group.placement
        return {
            "firewall": self._extra(
                group, firewall.GROUPS, "networkId", None if placed.get("firewall") else placed.get("network")
            ),
            "fabric": self._extra(group, _GPU_CLUSTERS, "infinibandFabric", placed.get("fabric")),
        }

    async def prepare(self, group: GroupSpec, extras: dict[str, str]) -> None:
        if "firewall" in extras:
            await firewall.add_missing_rules(self._api, extras["firewall"], group.resources.ports)

    async def open_ports(self, group: GroupSpec) -> None:
        for id in await self.extras(group)["firewall"].find():
            await firewall.add_missing_rules(self._api, id, group.resources.ports)

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        body = placement.request_for(group, name, extras)
        once = {"X-Idempotency-Key": str(uuid.uuid5(uuid.NAMESPACE_DNS, name))}
        try:
            operation = await self._api.post(_INSTANCES, Operation, json=body, headers=once)
        except Conflict as taken:
            raise UnknownOutcome(taken.message) from None
        if not operation.resource_id:
            raise UnknownOutcome("Nebius took the launch, and named no machine")
        return operation.resource_id

    async def list_instances(self, region: str | None) -> list[Instance]:
        return [
            _instance(each, region)
            for project in (await self._tenant()).projects_in(region)
            for each in await listed(self._api, _INSTANCES, _Instance, parentId=project)
        ]

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        if found := await self._api.find(f"{_INSTANCES}/{segment(id)}", _Instance):
            return _instance(found, group.offer.region)
        failure = last.failure if (last := await self._last_operation(id)) else None
        return (
            Instance(id=id, name="", state="gone", failure=failure, reason=failure.message)
            if failure
            else None
        )

    async def nodes(self, group: GroupSpec) -> list[Node]:
        return [await self._explained(group, node) for node in await super().nodes(group)]

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.raw.status.state != "DELETING":
            await self._change("DELETE", segment(instance.id))

    async def stop_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._change("POST", "stop", json={"id": instance.id})

    async def start_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._change("POST", "start", json={"id": instance.id})

    def why_cut_off(self, num_nodes: int) -> str | None:
        if self._settings.get("security_group_name"):
            return None
        return "each cluster on Nebius has its own security group, unless `nebius.security_group_name` is set"

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return placement.default_family(offer)

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        return placement.disk_of(resources)[2]

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        notes = super().launch_notes(offer, resources, autostop)
        kind, size, _ = placement.disk_of(resources)
        if size != resources.disk_size:
            notes.append(f"The disk gets {size} GiB, since {kind} comes in steps of 93.")
        if resources.network_tier == "best" and not placement.has_infiniband(offer):
            notes.append(f"{offer.instance_type} has no InfiniBand: only machines with eight SXM cards do.")
        if resources.ports and self._settings.get("security_group_name"):
            notes.append(
                "anysky never changes the group in `nebius.security_group_name`: open the ports there."
            )
        return notes

    async def _change(self, method: str, path: str, **options: Any) -> None:
        with waiting_for_its_state():
            await self._api.call(method, f"{_INSTANCES}/{path}", Operation, **options)

    async def _explained(self, group: GroupSpec, node: Node) -> Node:
        """A machine for which there was no room just stays stopped. Only its operation says why."""
        if node.state != "stopped":
            return node
        last = await self._last_operation(node.id)
        if last and last.status is None:
            return dataclasses.replace(node, state="pending", reason=None, is_preempted=False)
        if last and (failure := last.failure):
            return dataclasses.replace(node, failure=failure, reason=failure.message, is_preempted=False)
        if node.is_preempted and group.autostop is not None:
            # Nebius tells the two apart nowhere, and a job that had finished must not run again.
            return dataclasses.replace(
                node, is_preempted=False, reason="it was preempted, or powered itself off"
            )
        return node

    async def _last_operation(self, id: str) -> Operation | None:
        with contextlib.suppress(BadRequest, CredentialsError):
            operations = await listed(self._api, f"{_INSTANCES}/operations", Operation, resourceId=id)
            return max(operations, key=lambda each: each.created_at, default=None)
        return None

    def _extra(self, group: GroupSpec, path: str, setting: str, value: str | None) -> Extra:
        name, api = shared_name(group), self._api

        async def find() -> list[str]:
            own = group.placement.get("project")  # which the settings may no longer name
            projects = [own] if own else (await self._tenant()).projects_in(group.offer.region)
            found = [
                each for project in projects for each in await listed(api, path, Resource, parentId=project)
            ]
            return [each.metadata.id for each in found if each.metadata.name == name]

        async def create() -> str:
            return await make(
                api, path, {"parentId": group.placement["project"], "name": name}, {setting: value}
            )

        async def delete(id: str) -> None:
            await (firewall.delete_group(api, id) if path == firewall.GROUPS else remove(api, path, id))

        return Extra(find=find, create=create, delete=delete, is_needed=value is not None)

    async def _tenant(self) -> Tenant:
        return await self.remembered(
            "tenant", _TENANT_SECONDS, lambda: find_tenant(self._api, self._login, self._settings)
        )

    async def _exchange(self, account: ServiceAccount) -> Token:
        claim, kind = account.claim(), "urn:ietf:params:oauth"
        form = {
            "grant_type": f"{kind}:grant-type:token-exchange",
            "requested_token_type": f"{kind}:token-type:access_token",
            "subject_token_type": f"{kind}:token-type:jwt",
            "subject_token": claim,
        }
        try:
            return await self.open_api(_EXCHANGE, Signer()).post(
                "", Token, form=form, reads=True, secrets=[claim]
            )
        except BadRequest as error:
            raise CredentialsError(
                f"Nebius refused the key of {account.id}: {error.message}", CLOUD.set_up
            ) from None

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        return dict(self.account.config.get("nebius", {}))

    @functools.cached_property
    def _login(self) -> Login:
        return find_login(self.key_files)

    @property
    def _url(self) -> str:
        return f"https://{self._settings.get('domain') or _DOMAIN}"

    @functools.cached_property
    def _api(self) -> Api:
        proof = self._login.proof
        if isinstance(proof, str):
            hint = "An access token lasts 12 hours: get a new one with `nebius iam get-access-token`."
            api = self.open_api(self._url, Key(proof), refusal=refusal, key_hint=hint)
        else:
            api = self.open_api(self._url, self.tokens(lambda: self._exchange(proof)), refusal=refusal)
        return Gateway(**vars(api))


def _instance(found: _Instance, region: str | None) -> Instance:
    spec, status = found.spec, found.status
    state = _STATES.get(status.state, "unknown")
    if state == "stopped" and status.reconciling:  # a new machine begins like this
        state = "stopping" if spec.stopped else "pending"
    interface = next(iter(status.network_interfaces), _Interface())
    is_public = any("publicIpAddress" in each for each in spec.network_interfaces)
    is_taken_back = spec.preemptible is not None and state == "stopped" and not spec.stopped
    reason = f"Nebius says that it is {status.state}" if state == "unknown" else None
    return Instance(
        id=found.metadata.id,
        name=found.metadata.name,
        state=state,
        address=(interface.public_ip_address if is_public else interface.ip_address).host,
        internal_address=interface.ip_address.host,
        reason="Nebius took it back" if is_taken_back else reason,
        is_preempted=is_taken_back,
        failure=BadRequest("the machine crashed, and cannot be restored", scope="offer")
        if status.state == "ERROR"
        else None,
        region=region,
        instance_type=f"{spec.resources.get('platform')}_{spec.resources.get('preset')}",
        use_spot=spec.preemptible is not None,
        disk_size=int(spec.boot_disk.get("managedDisk", {}).get("spec", {}).get("sizeGibibytes", 0)),
        created_at=found.metadata.created or None,
        raw=found,
    )
