"""The Google Cloud driver."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec

from anysky.agent.protocol.messages import Ending, NoticeSource
from anysky.api.plans import Offer
from anysky.errors import AnyskyError
from anysky.nodes.transport import Site
from anysky.planner.markets import Market, PricedMarket
from anysky.planner.script_needs import Provisions
from anysky.providers.batching import Memo
from anysky.providers.clouds.gcp import (
    allowances,
    disks,
    failures,
    guest,
    hardware,
    images,
    live,
    placement,
    tagged,
)
from anysky.providers.clouds.gcp.api import Project, Service
from anysky.providers.clouds.gcp.flex import FlexStart
from anysky.providers.clouds.gcp.instances import Instances
from anysky.providers.clouds.gcp.lots import Lot
from anysky.providers.clouds.gcp.notes import notes_for
from anysky.providers.clouds.gcp.permissions import check_permissions
from anysky.providers.clouds.gcp.power_button import EFFECT_KEY
from anysky.providers.clouds.gcp.settings import Settings
from anysky.providers.clouds.gcp.tpus import QueuedTpu, Tpu
from anysky.providers.clouds.gcp.volumes import PersistentDisks
from anysky.providers.contract import GroupSpec, Node, Offers, Placement, TaggedGroup
from anysky.providers.errors import BadRequest, CredentialsError, NotReached, ProviderError
from anysky.providers.key_files import not_set_up
from anysky.providers.live_prices import LivePrices, may_ask_for_prices
from anysky.providers.rest.cloud import CloudDriver, Login
from anysky.providers.rest.signing import KeptToken, Token
from anysky.providers.volumes import Volumes
from anysky.spec.clouds.gcp import CLOUD
from anysky.spec.resources import Autostop, ResourceSpec
from anysky.storage.access import Access
from anysky.storage.bucket import Unanswered
from anysky.storage.gcs_logins import GoogleLogin

_LOTS: dict[str, type[Lot]] = {
    "machines": Instances,
    "flex-start": FlexStart,
    "tpu": Tpu,
    "queued tpu": QueuedTpu,
}
_RESERVATION_SECONDS = 30
_FACTS_SECONDS = 3 * 3600


class Gcp(CloudDriver):
    cloud = CLOUD
    honours_token = True
    replaces_nodes = True
    listing_lag = 120
    boot_seconds = 1200  # a TPU pod, or a machine with eight GPUs, can take over ten minutes

    def secret(self) -> str:
        return f"{self._project_id}\0{self._login.text}"

    async def account_id(self) -> str:
        await self.kept(("token", ""), KeptToken).get(self._new_token)
        return self._project_id

    async def check(self) -> None:
        self._require_compute()
        await super().check()
        await check_permissions(self._project, self._settings)

    async def offers(self, listed: Market | None) -> Offers:
        self._require_compute()
        offers, settings = await self._with_live_facts(await super().offers(listed)), self._settings
        market = offers.market
        assert isinstance(market, PricedMarket)
        market = market if settings.asks_for_flex else allowances.without_unsold(market)
        offers = replace(offers, market=market)
        if not (settings.any_reservation or settings.reservations):
            return offers
        key, read = (settings.any_reservation, *settings.reservations), allowances.reservations
        try:
            found = await self.remembered(key, _RESERVATION_SECONDS, lambda: read(self._project, settings))
        except ProviderError as error:
            return replace(
                offers, notes=[*offers.notes, f"Cannot read the reservations of gcp: {error.message}."]
            )
        return replace(offers, market=allowances.with_reservations(market, found))

    def shaped(self, offer: Offer, resources: ResourceSpec, count: int) -> Offer:
        way = placement.way_of(self._settings, offer, resources, count)
        hosts = hardware.tpu_hosts(hardware.tpu_type(offer) or "")
        return msgspec.structs.replace(offer, hosts=hosts, is_stoppable=placement.can_stop(way, offer))

    async def place(self, group: GroupSpec) -> Placement:
        placer = placement.Placer(self._project, self._settings, group, self.grace_seconds)
        stored: Placement = msgspec.to_builtins(await placer.place())
        await self._lot(replace(group, placement=stored)).probe()
        return stored

    async def create(self, group: GroupSpec) -> list[Node]:
        return await self._lot(group).create()

    async def nodes(self, group: GroupSpec) -> list[Node]:
        return await self._lot(group).nodes()

    async def delete(self, group: GroupSpec) -> bool:
        return await self._lot(group).delete()

    async def create_replacement(self, group: GroupSpec, rank: int, token: str) -> Node:
        return await self._lot(group).create_replacement(rank, token)

    async def delete_node(self, group: GroupSpec, node_id: str) -> None:
        await self._lot(group).delete_node(node_id)

    async def stop(self, group: GroupSpec) -> None:
        await self._lot(group).switch(on=False)

    async def start(self, group: GroupSpec) -> None:
        await self._lot(group).switch(on=True)

    async def start_head(self, group: GroupSpec) -> None:
        await self._lot(group).switch(on=True, head_only=True)

    async def open_ports(self, group: GroupSpec) -> None:
        await self._lot(group).firewall.open(group.resources.ports)

    async def admit(self, group: GroupSpec, addresses: list[str]) -> None:
        await self._lot(group).firewall.admit(addresses)

    def clone_disk(self, source: GroupSpec) -> str:
        record = placement.placed(source).record
        if record.way != "machines":
            raise BadRequest(f"the disk of a {record.way} cluster cannot be cloned")
        return images.clone_name(f"{self._project.zone(record.zone)}/disks/{source.known_ids[0]}")

    async def find_tagged(self) -> tuple[list[TaggedGroup], list[str]]:
        return await tagged.find_everywhere(self._project)

    async def readmit(self, group: GroupSpec) -> None:
        """Google's guest agent takes the key from the metadata, now or at the next start."""
        key = " ".join(group.keys.ssh_public.split()[:2])

        def edit(metadata: dict[str, str]) -> dict[str, str]:
            others = [
                line for line in metadata.get("ssh-keys", "").splitlines() if not line.endswith(" anysky")
            ]
            return {"ssh-keys": "\n".join([*others, f"{guest.USER}:{key} anysky"]), EFFECT_KEY: "stop"}

        await self._lot(group).edit_metadata(edit)

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        if kind := hardware.tpu_type(offer):
            return str(resources.accelerator_args.get("runtime_version") or hardware.tpu_runtime(kind))
        return images.default_tag(offer)

    def volumes(self) -> Volumes:
        return PersistentDisks(lambda: self._project, self._settings)

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        if hardware.tpu_type(offer):
            return 0
        size, tier = resources.disk_size, resources.disk_tier
        kind = disks.type_for(offer.instance_type, tier)
        return disks.hourly_cost(kind, size, disks.speed(kind, size, tier))

    def provisions(self, resources: ResourceSpec) -> Provisions:
        identities = {identity for _, identity in self._settings.identities}
        is_tpu = resources.accelerators is not None and resources.accelerators.label.lower().startswith(
            "tpu-"
        )
        has_access = identities - {"NO_UPLOAD"} or (is_tpu and not identities)
        return Provisions(
            credentials=frozenset([self.name] if has_access else []),
            grants={self.name: "config: {gcp: {remote_identity: LOCAL_CREDENTIALS}}"},
        )

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        return notes_for(self._settings, offer, resources, autostop, self.grace_seconds)

    async def site(self, group: GroupSpec, node: Node) -> Site:
        host_key = placement.placed(group).record.host_key
        return self.ssh_site(group, Login(node.address or "", 22, guest.USER), host_key, node.id)

    def ending(self, group: GroupSpec) -> Ending:
        """What cannot be stopped cannot be started either, so its disk is lost once it is off."""
        loses_disk = group.power_off_may_delete or not placement.can_stop(
            placement.placed(group).record.way, group.offer
        )
        return {"kind": "poweroff", "grace_seconds": self.grace_seconds if loses_disk else 0}

    def notice(self, group: GroupSpec, node: Node) -> NoticeSource | None:
        is_tpu = hardware.tpu_type(group.offer) is not None
        return guest.notice_source(self.account.variables, is_tpu) if group.offer.use_spot else None

    def chooses_power_off(self, group: GroupSpec) -> bool:
        record = placement.placed(group).record
        return record.ends_itself and placement.can_stop(record.way, group.offer)

    async def set_power_off(self, group: GroupSpec, deletes: bool) -> None:
        await self._lot(group).edit_metadata(lambda _: {EFFECT_KEY: "delete" if deletes else "stop"})

    def gives_identity(self, cluster_name: str) -> bool:
        return self._settings.identity(cluster_name) not in (None, "NO_UPLOAD")

    def home_files(self, group: GroupSpec) -> dict[str, str]:
        return placement.placed(group).files

    async def _with_live_facts(self, offers: Offers) -> Offers:
        """No plan waits for them, since Google's price list has tens of thousands of entries."""
        market, project = offers.market, self._project
        if not (may_ask_for_prices(self.account) and isinstance(market, PricedMarket)):
            return offers
        prices = LivePrices.of(self.context, self.name, project.id, live.Facts)
        reading = await prices.get(lambda: live.read_facts(project), fresh=_FACTS_SECONDS, patience=0)
        if reading is None:
            return offers
        last = self.context.cache.get("gcp-live-market")
        if last is None or last[0] is not market.machines or last[1] is not reading:
            last = (market.machines, reading, live.with_facts(market, reading.value))
            self.context.cache["gcp-live-market"] = last
        return Offers(last[2], [], reading.at if reading.value.rates else None, "prices of most machines")

    def _require_compute(self) -> None:
        if not self._settings.computes:
            raise BadRequest("`gcp.capabilities` leaves out compute", scope="account")

    def _lot(self, group: GroupSpec) -> Lot:
        return _LOTS[placement.placed(group).record.way](self._project, group)

    @functools.cached_property
    def _settings(self) -> Settings:
        return Settings(self.account.config)

    @functools.cached_property
    def _login(self) -> GoogleLogin:
        with _signing_in():
            login = GoogleLogin(Access(self.account.variables, self.account.config))
        if not (login.fields or self.account.variables.get(guest.METADATA_VARIABLE)):
            raise not_set_up(self.cloud)
        return login

    @functools.cached_property
    def _project_id(self) -> str:
        with _signing_in():
            name = self._login.project()
        if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", name):
            raise CredentialsError(
                f"{name[:70]!r} is not a project's id", "`gcloud projects list` shows the ids."
            )
        return name

    async def _new_token(self) -> Token:
        with _signing_in():
            async with Access(self.account.variables, self.account.config) as access:
                if self._login.fields and (token := await GoogleLogin(access).token()):
                    return Token(token.access_token, token.expires_in)
                url = f"{guest.metadata_url(access.variables)}/instance/service-accounts/default/token"
                reply = await access.call("GET", url, {"Metadata-Flavor": "Google"})
                return reply.checked("get this machine's token").json(Token)

    @functools.cached_property
    def _project(self) -> Project:
        signer, payer = self.tokens(self._new_token), self._login.fields.get("quota_project_id")
        shared = {"refusal": failures.of_reply, "headers": {"x-goog-user-project": payer} if payer else {}}

        def service(url: str, mark: str | None = None) -> Service:
            return Service(self.open_api(url, signer, per_second=20, burst=100, **shared), mark)

        return Project(
            id=self._project_id,
            compute=service("https://compute.googleapis.com/compute/v1/", mark="kind"),
            tpu=service("https://tpu.googleapis.com/v2/"),
            tpu_preview=service("https://tpu.googleapis.com/v2alpha1/"),
            manager=service("https://cloudresourcemanager.googleapis.com/v1/"),
            billing=service("https://cloudbilling.googleapis.com/v1/"),
            credentials=self._login.text,
            variables=self.account.variables,
            memo=self.kept("memo", Memo),
            batchers=self.kept("batchers", dict),
        )


@contextmanager
def _signing_in() -> Iterator[None]:
    """The login is shared with the stores, whose errors are sentences of their own."""
    try:
        yield
    except ProviderError:
        raise
    except AnyskyError as error:
        cause = error.message.replace("Cannot", "cannot", 1).replace("No ", "no ", 1).rstrip(".")
        if isinstance(error, Unanswered):
            raise NotReached(cause) from error
        raise CredentialsError(cause, error.hint or CLOUD.set_up) from error
