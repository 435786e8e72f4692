"""The Azure driver."""

import asyncio
import contextlib
import functools
import re

import msgspec
from msgspec.structs import replace

from anysky.agent.protocol.messages import Ending, NoticeSource
from anysky.api.plans import Offer
from anysky.errors import AnyskyError
from anysky.nodes.ssh_dial import forget_named_pin
from anysky.nodes.transport import Site
from anysky.planner.markets import Market, PricedMarket
from anysky.planner.script_needs import Provisions
from anysky.providers.batching import Batcher
from anysky.providers.clouds.azure import (
    arm,
    disks,
    failures,
    images,
    markets,
    permissions,
    placement,
    tagged,
)
from anysky.providers.clouds.azure.machines import Machines
from anysky.providers.clouds.azure.notes import notes_for
from anysky.providers.clouds.azure.settings import Settings, is_named
from anysky.providers.clouds.azure.states import Machine
from anysky.providers.contract import GroupSpec, Node, Offers, Placement, TaggedGroup
from anysky.providers.errors import BadRequest, CredentialsError, NotReached, NotSetUp, ProviderError
from anysky.providers.key_files import not_set_up
from anysky.providers.live_prices import may_ask_for_prices
from anysky.providers.rest.api import NotFound
from anysky.providers.rest.cloud import CloudDriver, Login
from anysky.providers.rest.signing import Signer, Token
from anysky.spec.clouds.azure import CLOUD
from anysky.spec.resources import Autostop, ResourceSpec
from anysky.storage.access import Access
from anysky.storage.bucket import Unanswered
from anysky.storage.entra import AUTHORITY, Entra, Subscription

_METADATA = "http://169.254.169.254"
_WARNING_SECONDS = 30
_POLL_SECONDS = 1
_LENT_KEY_SECONDS = 3600
_RIGHTS_PATIENCE_SECONDS = 1.5
_LOGIN_FILES = ("azureProfile.json", "msal_token_cache.json", "service_principal_entries.json")


class _Account(arm.Camel):
    subscription_id: str
    state: str


class Azure(CloudDriver):
    cloud = CLOUD
    honours_token = True  # by its machines' names
    replaces_nodes = True
    listing_lag = 120
    boot_seconds = 1200  # large machines are slow, and a virtual GPU's driver is installed first

    def secret(self) -> str:
        return self._login[0]

    async def account_id(self) -> str:
        found = await self._arm.get(self._arm.subscription, _Account)
        return found.subscription_id.lower()

    async def check(self) -> None:
        self._require_compute()
        await super().check()
        self._outlook.forget_limits()
        state = (await self._arm.get(self._arm.subscription, _Account)).state
        if state not in ("Enabled", "PastDue"):
            raise CredentialsError(f"the subscription is in the state {state}", "See its page in the portal.")
        group = self._settings.given_group
        needed = (*permissions.LAUNCHING, *([] if group else [permissions.MAKING_GROUPS]))
        if lacking := await permissions.lacking(self._arm, group, needed):
            more = f" and {len(lacking) - 3} more" if len(lacking) > 3 else ""
            raise CredentialsError(f"the login may not do {', '.join(lacking[:3])}{more}", failures.ROLE_HINT)

    async def offers(self, listed: Market | None) -> Offers:
        self._require_compute()
        market, outlook = (await super().offers(listed)).market, self._outlook
        assert isinstance(market, PricedMarket)
        if may_ask_for_prices(self.account):
            outlook.refresh_prices(self.open_api(markets.PRICES_URL, Signer(), per_second=2))
        outlook.refresh_limits(self._arm, market)
        await self._learn_rights()
        market, notes = outlook.applied_to(market)
        return Offers(market, notes, outlook.priced_at, "GPU prices")

    async def place(self, group: GroupSpec) -> Placement:
        self._outlook.note_launch(group.offer.region or "")
        services = placement.Services(self.url(arm.URL), self.url(_METADATA))
        placed = await placement.place(self._arm, self._settings, group, services)
        if self._settings.identity(group.cluster_name) == "LOCAL_CREDENTIALS":
            placed = replace(placed, files=self._login_files())
        stored: Placement = msgspec.to_builtins(placed)
        return stored

    async def create(self, group: GroupSpec) -> list[Node]:
        return await self._machines(group).create()

    async def nodes(self, group: GroupSpec) -> list[Node]:
        return await self._machines(group).nodes()

    async def delete(self, group: GroupSpec) -> bool:
        machines = self._machines(group)
        is_clean = await machines.delete()
        if is_clean and machines.placed.host_key is None:
            for name in group.known_ids:
                await forget_named_pin(f"azure:{name}", self.context.notebook)
        return is_clean

    async def create_replacement(self, group: GroupSpec, rank: int, token: str) -> Node:
        return await self._machines(group).create_replacement(rank, token)

    async def delete_node(self, group: GroupSpec, node_id: str) -> None:
        await self._machines(group).delete_one(node_id)

    async def stop(self, group: GroupSpec) -> None:
        await self._machines(group).stop()

    async def start(self, group: GroupSpec) -> None:
        await self._machines(group).start()

    async def start_head(self, group: GroupSpec) -> None:
        await self._machines(group).start(head_only=True)

    async def open_ports(self, group: GroupSpec) -> None:
        await self._machines(group).network.open(group.resources.ports)

    async def admit(self, group: GroupSpec, addresses: list[str]) -> None:
        await self._machines(group).network.admit(addresses)

    async def find_tagged(self) -> tuple[list[TaggedGroup], list[str]]:
        try:
            return await tagged.find_everywhere(self._arm, self._settings), []
        except ProviderError as error:
            return [], [f"Cannot look in azure: {error.message}."]

    async def readmit(self, group: GroupSpec) -> None:
        machines = self._machines(group)
        if self.chooses_power_off(group):
            await machines.set_power_off(deletes=False)  # the lost record may have set it otherwise
        running = [node for node in await machines.nodes() if node.state == "running"]
        await arm.together(self._install_key(group, node) for node in running)

    async def site(self, group: GroupSpec, node: Node) -> Site:
        if (host_key := placement.placed(group).host_key) is None:
            # Adopted. If it was stopped then, `readmit` could not give it the key.
            with contextlib.suppress(ProviderError):
                await self._install_key(group, node)
        login = Login(host=node.address or "", port=22, user=placement.USER)
        return self.ssh_site(group, login, host_key, f"azure:{node.id}")

    def ending(self, group: GroupSpec) -> Ending:
        """The node's `poweroff` is ours: see node_release.py."""
        if not placement.placed(group).releases_itself:
            return super().ending(group)
        return {"kind": "poweroff", "grace_seconds": self.grace_seconds if group.power_off_may_delete else 0}

    def why_server_is_needed(self, autostop: Autostop | None) -> str | None:
        is_refused = self._settings.identity("*") == "NO_UPLOAD"
        return f"With {self._no_upload}, nodes cannot stop themselves" if is_refused else None

    def chooses_power_off(self, group: GroupSpec) -> bool:
        return placement.placed(group).releases_itself

    async def set_power_off(self, group: GroupSpec, deletes: bool) -> None:
        await self._machines(group).set_power_off(deletes)

    def notice(self, group: GroupSpec, node: Node) -> NoticeSource | None:
        if not group.offer.use_spot:
            return None
        # Machines of one availability set hear of each other's events, but a spot machine is in none.
        return {
            "poll": {
                "url": f"{self.url(_METADATA)}/metadata/scheduledevents?api-version=2020-07-01",
                "headers": {"Metadata": "true"},
                "token": None,
                "pattern": r'"EventType"\s*:\s*"Preempt"',
                "every_seconds": _POLL_SECONDS,
            },
            "cause": "Azure is taking the spot machine back",
            "seconds": _WARNING_SECONDS - _POLL_SECONDS,
        }

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return images.default_tag(offer)

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        return disks.hourly_cost(offer, resources)

    def provisions(self, resources: ResourceSpec) -> Provisions:
        has_any = any(is_named(each) or each == "LOCAL_CREDENTIALS" for _, each in self._settings.identities)
        return Provisions(
            credentials=frozenset([self.name] if has_any else []),
            grants={self.name: "config: {azure: {remote_identity: LOCAL_CREDENTIALS}}"},
        )

    def home_files(self, group: GroupSpec) -> dict[str, str]:
        return placement.placed(group).files

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        may_assign_roles = None
        with contextlib.suppress(ProviderError):  # there may be no login
            may_assign_roles = self._outlook.may_assign_roles.get(self._settings.given_group)
        return notes_for(self._settings, offer, resources, autostop, may_assign_roles)

    @functools.cached_property
    def _settings(self) -> Settings:
        return Settings(self.account.config)

    @functools.cached_property
    def _login(self) -> tuple[str, Subscription]:
        entra = Entra(Access(self.account.variables, self.account.config))
        try:
            signs, subscription = entra.signs, entra.subscription()
        except AnyskyError as error:
            raise CredentialsError(error.message.rstrip("."), error.hint) from None
        if subscription is None:
            raise NotSetUp("AZURE_SUBSCRIPTION_ID is not set") if entra.is_principal else not_set_up(CLOUD)
        if not re.fullmatch(r"[0-9a-f-]{36}", subscription.id):
            raise CredentialsError("AZURE_SUBSCRIPTION_ID is not an id", "`az account list` shows them.")
        if subscription.cloud != "AzureCloud":
            raise CredentialsError(
                f"anysky knows only Azure's public cloud, and the login is for {subscription.cloud}"
            )
        return signs, subscription

    @functools.cached_property
    def _arm(self) -> arm.Arm:
        signer, hint = self.tokens(self._fetch_token), "Run `az login`, or check the service principal."
        api = self.open_api(
            arm.URL, signer, per_second=10, burst=100, refusal=failures.refusal, key_hint=hint
        )
        return arm.Arm(api, f"/subscriptions/{self._login[1].id}", self.remembered)

    @property
    def _outlook(self) -> markets.Outlook:
        return self.kept("outlook", markets.Outlook)

    async def _learn_rights(self) -> None:
        """For `launch_notes`, which cannot wait. An answer that comes too late serves the next plan."""
        known, group = self._outlook.may_assign_roles, self._settings.given_group
        with contextlib.suppress(ProviderError, TimeoutError):
            async with asyncio.timeout(_RIGHTS_PATIENCE_SECONDS):
                known[group] = await permissions.may_assign_roles(self._arm, self._settings)

    async def _fetch_token(self) -> Token:
        stand_in = None if self.url(AUTHORITY) == AUTHORITY else self.url(AUTHORITY)
        try:
            async with Access(self.account.variables, self.account.config) as access, asyncio.timeout(70):
                return Token(*await Entra(access, stand_in).token(f"{arm.URL}/", self._login[1].id))
        except (Unanswered, TimeoutError) as error:
            raise NotReached(f"cannot sign in to Azure: {str(error).rstrip('.') or 'it timed out'}") from None
        except AnyskyError as error:
            raise CredentialsError(error.message.rstrip("."), error.hint or CLOUD.set_up) from None

    def _login_files(self) -> dict[str, str]:
        folder = self.account.variables.get("AZURE_CONFIG_DIR", "~/.azure")
        texts = {f".azure/{name}": self.key_files.text(f"{folder}/{name}") for name in _LOGIN_FILES}
        if not texts[".azure/msal_token_cache.json"]:
            message = f"`LOCAL_CREDENTIALS` copies az's login, and {folder} has no msal_token_cache.json"
            raise BadRequest(message, "Run `az login`, or name a managed identity.", scope="account")
        return {path: text for path, text in texts.items() if text}

    async def _install_key(self, group: GroupSpec, node: Node) -> None:
        key = ("key", node.id, group.keys.ssh_public)
        await self.remembered(key, _LENT_KEY_SECONDS, lambda: self._machines(group).install_key(node.id))

    def _require_compute(self) -> None:
        if not self._settings.computes:
            raise BadRequest("`azure.capabilities` leaves out compute", scope="account")

    def _machines(self, group: GroupSpec) -> Machines:
        return Machines(self._arm, group, self._listing, self.kept("deleted", set))

    async def _listing(self, home: str) -> list[Machine]:
        """One read answers all of a resource group's clusters."""

        async def read(_: list[None]) -> list[Machine]:
            with contextlib.suppress(NotFound):
                return await self._arm.every(f"{home}/providers/Microsoft.Compute/virtualMachines", Machine)
            return []

        batcher: Batcher[None, list[Machine]] = self.kept(
            ("listing", home), lambda: Batcher(read, most=10_000, gap=1 / self.haste)
        )
        return await batcher.get(None)
