"""The AWS driver."""

import asyncio
import contextlib

import msgspec

from anysky.agent.protocol.messages import Ending, NoticeSource
from anysky.api.plans import Offer
from anysky.catalog.clouds import capabilities_of
from anysky.nodes.ssh_dial import forget_named_pin
from anysky.nodes.transport import Site
from anysky.planner.markets import Market, PricedMarket
from anysky.planner.script_needs import Provisions
from anysky.providers.clouds.aws import (
    clones,
    disks,
    failures,
    images,
    live,
    logins,
    markets,
    placement,
    reservations,
    tagged,
)
from anysky.providers.clouds.aws.api import Connection, Item
from anysky.providers.clouds.aws.instances import Instances
from anysky.providers.clouds.aws.interruptions import notice_source
from anysky.providers.clouds.aws.notes import notes_for
from anysky.providers.clouds.aws.permissions import check_permissions
from anysky.providers.clouds.aws.settings import Settings
from anysky.providers.clouds.aws.volumes import Ebs
from anysky.providers.contract import (
    Account,
    Context,
    GroupSpec,
    Node,
    Offers,
    Placement,
    Provider,
    TaggedGroup,
)
from anysky.providers.errors import BadRequest, ProviderError
from anysky.providers.live_prices import LivePrices, may_ask_for_prices
from anysky.providers.volumes import Volumes
from anysky.spec.resources import Autostop, ResourceSpec
from anysky.storage import aws_sources

_ROLE_NOTE = ("aws", "instance-role")
_KEPT_CONNECTIONS = 16
_RESERVATION_SECONDS = 30
_FACTS_SECONDS = 3600


class Aws(Provider):
    name = "aws"
    capabilities = capabilities_of(name)
    honours_token = True
    replaces_nodes = True

    def __init__(self, account: Account, context: Context) -> None:
        super().__init__(account, context)
        self._settings = Settings(account.config)
        # Kept, so that no call goes out with other credentials than those that `identify` saw.
        self._held: Connection | None = None

    async def identify(self) -> str:
        return str((await (await self._connection()).identity())["Account"])

    async def check(self) -> None:
        self._require_compute()
        variables, notebook = self.account.variables, self.context.notebook
        may_have_role = aws_sources.may_have_instance_role(variables)
        if not (may_have_role or aws_sources.has_sign_of_credentials(variables)):
            raise failures.no_credentials()
        self._connections.clear()
        connection = self._held = Connection(variables, asks_instance=may_have_role)
        login = await connection.login()
        if login.method == "iam-role":
            await notebook.put(*_ROLE_NOTE, "found")
        identity = await connection.identity()
        await markets.forget_zones(notebook, identity["Account"])
        await check_permissions(connection.region(login.region), self._settings, identity["Arn"])

    async def offers(self, listed: Market | None) -> Offers:
        self._require_compute()
        market = (await super().offers(listed)).market
        assert isinstance(market, PricedMarket)
        connection = await self._connection()
        wanted = {place.region for place in market.places if self._settings.allows(place.region)}
        zones = await markets.account_zones(connection, self.context.notebook, await self.identify(), wanted)
        market = self._in_own_zones(market, zones)
        market, read_at = await self._with_live_facts(market, connection)
        notes: list[str] = []

        async def reserved_in(name: str) -> list[Item]:
            try:
                return await reservations.usable(
                    connection.region(name), self._settings, _RESERVATION_SECONDS
                )
            except ProviderError as error:
                notes.append(f"Cannot read the capacity reservations of aws/{name}: {error.message}.")
                return []

        reserved = [each for found in await asyncio.gather(*map(reserved_in, zones)) for each in found]
        market = markets.with_reservations(market, reserved) if reserved else market
        return Offers(market, sorted(notes), read_at, "spot prices of GPUs")

    async def place(self, group: GroupSpec) -> Placement:
        region = (await self._connection()).region(group.offer.region or "")
        stored: Placement = msgspec.to_builtins(await placement.place(region, self._settings, group))
        return stored

    async def create(self, group: GroupSpec) -> list[Node]:
        return await (await self._instances(group)).create()

    async def nodes(self, group: GroupSpec) -> list[Node]:
        return await (await self._instances(group)).nodes()

    async def delete(self, group: GroupSpec) -> bool:
        instances = await self._instances(group)
        is_clean = await instances.delete()
        if is_clean and instances.placed.host_key is None:
            for node_id in group.known_ids:
                await forget_named_pin(f"aws:{node_id}", self.context.notebook)
        return is_clean

    async def create_replacement(self, group: GroupSpec, rank: int, token: str) -> Node:
        return await (await self._instances(group)).create_replacement(rank, token)

    async def delete_node(self, group: GroupSpec, node_id: str) -> None:
        await (await self._instances(group)).terminate([node_id])

    async def stop(self, group: GroupSpec) -> None:
        await (await self._instances(group)).switch("StopInstances")

    async def start(self, group: GroupSpec) -> None:
        await (await self._instances(group)).switch("StartInstances")

    async def start_head(self, group: GroupSpec) -> None:
        await (await self._instances(group)).switch("StartInstances", head_only=True)

    async def open_ports(self, group: GroupSpec) -> None:
        await (await self._instances(group)).firewall.open(group.resources.ports)

    async def admit(self, group: GroupSpec, addresses: list[str]) -> None:
        await (await self._instances(group)).firewall.admit(addresses)

    def clone_disk(self, source: GroupSpec) -> str:
        return clones.image_name(source.known_ids[0])

    async def find_tagged(self) -> tuple[list[TaggedGroup], list[str]]:
        return await tagged.find_everywhere(await self._connection(), self._settings)

    async def readmit(self, group: GroupSpec) -> None:
        instances = await self._instances(group)
        if self.chooses_power_off(group):
            await self.set_power_off(group, deletes=False)  # the lost record may have set it otherwise
        for node in await instances.nodes():
            if node.state == "running":
                await logins.lend_key(instances.region, group, instances.placed, node)
                target = logins.target(self.account, group, instances.placed, node)
                await logins.install_key(self.context.ssh.transport(target), group, node)

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        return images.default_tag(offer)

    def volumes(self) -> Volumes:
        return Ebs(self._connection, self._settings)

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        return disks.hourly_cost(resources)

    def provisions(self, resources: ResourceSpec) -> Provisions:
        identities = {identity for _, identity in self._settings.identities}
        return Provisions(
            credentials=frozenset([self.name] if identities - {"NO_UPLOAD"} else []),
            grants={self.name: "config: {aws: {remote_identity: LOCAL_CREDENTIALS}}"},
        )

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        return notes_for(self._settings, offer, resources, autostop, self.grace_seconds)

    async def site(self, group: GroupSpec, node: Node) -> Site:
        placed = placement.placed(group)
        if placed.host_key is None:
            # Adopted. If it was stopped then, `readmit` could not give it the key.
            with contextlib.suppress(ProviderError):
                await logins.lend_key((await self._instances(group)).region, group, placed, node)
        transport = self.context.ssh.transport(logins.target(self.account, group, placed, node))
        return Site(transport=transport, is_shared=False)

    def ending(self, group: GroupSpec) -> Ending:
        may_delete = group.offer.use_spot or group.power_off_may_delete
        return {"kind": "poweroff", "grace_seconds": self.grace_seconds if may_delete else 0}

    def notice(self, group: GroupSpec, node: Node) -> NoticeSource | None:
        return notice_source(self.account.variables) if group.offer.use_spot else None

    def chooses_power_off(self, group: GroupSpec) -> bool:
        return not group.offer.use_spot

    async def set_power_off(self, group: GroupSpec, deletes: bool) -> None:
        await (await self._instances(group)).set_shutdown_behaviour("terminate" if deletes else "stop")

    def gives_identity(self, cluster_name: str) -> bool:
        settings = self._settings
        return bool(settings.instance_profile(cluster_name)) or settings.sends_credentials(cluster_name)

    def home_files(self, group: GroupSpec) -> dict[str, str]:
        return placement.placed(group).files

    def _require_compute(self) -> None:
        if not self._settings.computes:
            raise BadRequest("`aws.capabilities` leaves out compute", scope="account")

    async def _with_live_facts(
        self, market: PricedMarket, connection: Connection
    ) -> tuple[PricedMarket, float | None]:
        """No plan waits for them, since asking every region takes many seconds."""
        if not may_ask_for_prices(self.account):
            return market, None
        prices = LivePrices.of(self.context, self.name, await self.identify(), live.Facts)
        reading = await prices.get(
            lambda: live.read_facts(connection, market), fresh=_FACTS_SECONDS, patience=0
        )
        if reading is None:
            return market, None
        last = self.context.cache.get("aws-live-market")
        if last is None or last[0] is not market or last[1] is not reading:
            last = self.context.cache["aws-live-market"] = (
                market,
                reading,
                live.with_facts(market, reading.value),
            )
        return last[2], reading.at if reading.value.spot else None

    def _in_own_zones(self, market: PricedMarket, zones: markets.Zones) -> PricedMarket:
        """The last answer is kept, since rewriting every price takes longer than a plan."""
        last = self.context.cache.get("aws-market")
        if last is None or last[0] is not market.machines or last[1] != zones:
            last = self.context.cache["aws-market"] = (
                market.machines,
                zones,
                markets.in_own_zones(market, zones),
            )
        own: PricedMarket = last[2]
        return own

    @property
    def _connections(self) -> dict[bytes, Connection]:
        kept: dict[bytes, Connection] = self.context.cache.setdefault("aws-connections", {})
        return kept

    async def _connection(self) -> Connection:
        if self._held is not None:
            return self._held
        variables, kept = self.account.variables, self._connections
        key = aws_sources.fingerprint(variables)
        if key not in kept or kept[key].is_spent:
            has_role = await self.context.notebook.get(*_ROLE_NOTE) is not None
            if not (has_role or aws_sources.has_sign_of_credentials(variables)):
                raise failures.no_credentials()
            if key not in kept or kept[key].is_spent:  # unless another call was quicker
                kept[key] = Connection(variables, has_role and aws_sources.may_have_instance_role(variables))
        self._held = kept[key] = kept.pop(key)
        if len(kept) > _KEPT_CONNECTIONS:
            del kept[next(iter(kept))]
        return self._held

    async def _instances(self, group: GroupSpec) -> Instances:
        return Instances(await self._connection(), group)
