"""The OCI driver."""

import asyncio
import base64
import contextlib
import functools
from dataclasses import replace

from msgspec import structs

from anysky.api.plans import Offer
from anysky.planner.markets import Market, PricedMarket
from anysky.providers.clouds.oci import machines, prices
from anysky.providers.clouds.oci.api import POLICY_HINT, every, refusal
from anysky.providers.clouds.oci.instances import Listed, addresses_of
from anysky.providers.clouds.oci.network import Network, Thing
from anysky.providers.clouds.oci.settings import Settings
from anysky.providers.clouds.oci.signing import REGION, Profile, read_profile
from anysky.providers.clouds.oci.tenancy import Allowed, Tenancy, own_market
from anysky.providers.contract import GroupSpec, Offers, Placement
from anysky.providers.errors import BadRequest, CredentialsError, NotReady
from anysky.providers.live_prices import LivePrices, may_ask_for_prices
from anysky.providers.rest.api import Api, NotFound, segment
from anysky.providers.rest.instances import Extra, Instance, shared_name
from anysky.providers.rest.signing import Signer
from anysky.providers.rest.simple import SimpleCloud
from anysky.spec.clouds.oci import CLOUD
from anysky.spec.containers import container_image, machine_image
from anysky.spec.ports import port_ranges
from anysky.spec.resources import Autostop, ResourceSpec

_KEPT_SECONDS = 3600
_PRICE_SECONDS = 6 * 3600
_PATIENCE_SECONDS, _PATIENCE_WITH_NO_OFFERS_SECONDS = 1.5, 8
_FIREWALLS = "/networkSecurityGroups"


class Oci(SimpleCloud):
    cloud = CLOUD
    boot_seconds = 1800  # bare metal takes over ten minutes, and a GPU's driver is installed first
    lists_by_region = True
    ignores = ("network_tier",)

    def secret(self) -> str:
        """With the config, since the compartment decides what a listing holds."""
        profile = self._profile
        return repr((profile.key_id, profile.pem, profile.pass_phrase, self._settings.by_region))

    async def account_id(self) -> str:
        await self.regions()
        return self._profile.tenancy

    async def check(self) -> None:
        await super().check()
        region = self._profile.region
        await self.list_instances(region)
        await self._network(region).named(_FIREWALLS, "anysky")

    async def regions(self) -> list[str]:
        return await self.remembered(
            "regions", _KEPT_SECONDS, lambda: self._tenancy.regions(self._profile.region)
        )

    async def offers(self, listed: Market | None) -> Offers:
        market, regions = (await super().offers(listed)).market, await self.regions()
        assert isinstance(market, PricedMarket)
        if not may_ask_for_prices(self.account):
            return Offers(own_market(market, regions, []))
        shapes = LivePrices.of(self.context, f"{self.name}-shapes", self.fingerprint, Allowed)
        rates = LivePrices.of(self.context, self.name, self.url(prices.URL), prices.Rates)
        is_in_catalog = any(place.region in regions for place in market.places)
        patience = _PATIENCE_SECONDS if is_in_catalog else _PATIENCE_WITH_NO_OFFERS_SECONDS
        price_list = self.open_api(prices.URL, Signer())
        allowed, priced = await asyncio.gather(
            shapes.get(lambda: self._tenancy.allowed(regions), fresh=_KEPT_SECONDS, patience=patience),
            rates.get(
                lambda: prices.read_rates(price_list), fresh=_PRICE_SECONDS, patience=_PATIENCE_SECONDS
            ),
        )
        errors = {"shapes": shapes.error, "prices": rates.error}
        notes = [
            f"Cannot read the current {what} of oci: {error}." for what, error in errors.items() if error
        ]
        market = own_market(market, regions, allowed.value if allowed else [])
        if priced is None:
            return Offers(market, notes)
        own = [prices.repriced(each, priced.value) for each in market.machines]
        return Offers(structs.replace(market, machines=own), notes, priced.at, "list prices")

    def shaped(self, offer: Offer, resources: ResourceSpec, count: int) -> Offer:
        return structs.replace(offer, is_stoppable=machines.stop_ends_billing(offer.instance_type or ""))

    async def choose(self, group: GroupSpec) -> Placement:
        offer, region = group.offer, group.offer.region or ""
        api, compartment, shape = (
            self._api(region),
            self._compartment(region),
            machines.shape_of(offer.instance_type or ""),
        )
        zone = await self._zone(region, offer.zone)
        listed = await self._tenancy.shapes(region, zone)
        if not (known := next((each for each in listed if each.shape == shape["shape"]), None)):
            hint = "Oracle lists a shape only where the tenancy's limit for it is above zero."
            raise BadRequest(f"the tenancy has no {shape['shape']} in {zone}", hint, scope="zone")
        timer = group.autostop
        if known.is_billed_for_stopped_instance and timer and timer.idle_seconds >= 0 and not timer.down:
            raise BadRequest(machines.BILLED_ANYWAY.format(known.shape), "Use --down.", scope="offer")
        named = self._image(offer, group.resources)
        if container_image(group.resources, region) and "oraclelinux" in named:
            hint = "Remove it from `oci.region_configs`, so that the nodes run Ubuntu."
            raise BadRequest(f"{named} has no Docker to run the task's image", hint, scope="region")
        image = await machines.image_id(api, compartment, named, known.shape)
        source = {"sourceType": "image", "imageId": image, **machines.boot_volume(group.resources)}
        launch = {**shape, "compartmentId": compartment, "availabilityDomain": zone, "sourceDetails": source}
        launch["freeformTags"] = machines.tags(group)
        launch["instanceOptions"] = {"areLegacyImdsEndpointsDisabled": True}
        if offer.use_spot:
            action = {"type": "TERMINATE", "preserveBootVolume": False}
            launch["preemptibleInstanceConfig"] = {"preemptionAction": action}
        given = [self._settings.get(key, region) for key in ("vcn_subnet", "vcn_ocid")]
        subnet = await self._network(region).given_subnet(given[0], given[1], zone) if any(given) else None
        return {
            "launch": launch,
            "subnet": subnet
            and {"id": subnet.id, "vcn": subnet.vcn_id, "is_private": subnet.prohibit_public_ip_on_vnic},
            "is_billed_when_stopped": known.is_billed_for_stopped_instance,
            "boot_commands": machines.boot_commands(offer, named),
        }

    def extras(self, group: GroupSpec) -> dict[str, Extra]:
        network, api = self._network_of(group), self._api(group.offer.region)

        async def find() -> list[str]:
            return [each.id for each in await network.named(_FIREWALLS, shared_name(group))]

        async def create() -> str:
            vcn = (await self._subnet(group))["vcn"]
            return (
                await network.ensure(
                    _FIREWALLS, shared_name(group), vcnId=vcn, freeformTags=machines.tags(group)
                )
            ).id

        return {
            "firewall": Extra(
                find=find, create=create, delete=lambda id: api.delete(f"{_FIREWALLS}/{segment(id)}")
            )
        }

    async def prepare(self, group: GroupSpec, extras: dict[str, str]) -> None:
        await self._subnet(group)
        await self._network_of(group).open(extras["firewall"], port_ranges(group.resources.ports))

    async def open_ports(self, group: GroupSpec) -> None:
        await self._network_of(group).open(await self._firewall(group), port_ranges(group.resources.ports))

    async def admit(self, group: GroupSpec, addresses: list[str]) -> None:
        await self._network_of(group).admit(await self._firewall(group), addresses)

    async def create_instance(self, group: GroupSpec, name: str, extras: dict[str, str]) -> str:
        subnet, script = (
            await self._subnet(group),
            base64.b64encode(group.placement["boot_script"].encode()).decode(),
        )
        interface = {
            "subnetId": subnet["id"],
            "nsgIds": [extras["firewall"]],
            "assignPublicIp": not subnet["is_private"],
        }
        metadata = {"user_data": script, "ssh_authorized_keys": group.keys.ssh_public}
        body = group.placement["launch"] | {
            "displayName": name,
            "createVnicDetails": interface,
            "metadata": metadata,
        }
        api, headers = self._api(group.offer.region), {"opc-retry-token": name}
        try:
            return (await api.post("/instances", Listed, json=body, headers=headers, secrets=[script])).id
        except NotFound:
            message = "the user may not launch instances, or there is no such image or subnet"
            raise CredentialsError(message, POLICY_HINT, scope="region") from None

    async def list_instances(self, region: str | None) -> list[Instance]:
        listed = await every(self._api(region), "/instances", Listed, compartmentId=self._compartment(region))
        return list(await asyncio.gather(*(self._instance(region, each) for each in listed)))

    async def get_instance(self, group: GroupSpec, id: str) -> Instance | None:
        region, api = group.offer.region, self._api(group.offer.region)
        found = await api.find(f"/instances/{segment(id)}", Listed)
        if found is None and (home := self._compartment_of(group)) != self._compartment(region):
            # A 404 also stands for "forbidden". Only a listing of its own compartment tells them apart.
            listed = await every(api, "/instances", Listed, compartmentId=home)
            found = next((each for each in listed if each.id == id), None)
        return await self._instance(region, found) if found else None

    async def delete_instance(self, group: GroupSpec, instance: Instance) -> None:
        if instance.raw.lifecycle_state != "TERMINATING":
            await self._change(group, "DELETE", instance, {"preserveBootVolume": False})

    async def stop_instance(self, group: GroupSpec, instance: Instance) -> None:
        if group.placement.get("is_billed_when_stopped"):
            raise BadRequest(machines.BILLED_ANYWAY.format(instance.raw.shape), "Take the cluster down.")
        await self._change(group, "POST", instance, {"action": "SOFTSTOP"})

    async def start_instance(self, group: GroupSpec, instance: Instance) -> None:
        await self._change(group, "POST", instance, {"action": "START"})

    def default_image(self, offer: Offer, resources: ResourceSpec) -> str:
        key = "image_tag_gpu" if offer.accelerators else "image_tag_general"
        return self._settings.get(key, offer.region) or machines.default_tag(offer)

    def disk_hourly_cost(self, offer: Offer, resources: ResourceSpec) -> float:
        return machines.disk_hourly_cost(resources)

    def launch_notes(self, offer: Offer, resources: ResourceSpec, autostop: Autostop | None) -> list[str]:
        notes = super().launch_notes(offer, resources, autostop)
        return [*notes, *machines.notes_on(offer, self._image(offer, resources))]

    @functools.cached_property
    def _settings(self) -> Settings:
        return Settings(self.account.config)

    @functools.cached_property
    def _profile(self) -> Profile:
        return read_profile(self.key_files, self._settings.get("oci_config_profile"))

    @property
    def _tenancy(self) -> Tenancy:
        return Tenancy(self._profile.tenancy, self._api, self._compartment)

    def _api(self, region: str | None, service: str = "iaas") -> Api:
        if not REGION.fullmatch(region or ""):
            raise BadRequest(f"Oracle has no region {region}", scope="region")
        domain = self._profile.domain if service == "iaas" else f"oci.{self._profile.domain}"
        return self.open_api(f"https://{service}.{region}.{domain}/20160918", self._profile, refusal=refusal)

    def _compartment(self, region: str | None) -> str:
        return self._settings.get("compartment_ocid", region) or self._profile.tenancy

    def _network(self, region: str | None) -> Network:
        return Network(self._api(region), self._compartment(region))

    def _compartment_of(self, group: GroupSpec) -> str:
        """That of its launch, whatever the config says by now."""
        return group.placement.get("launch", {}).get("compartmentId") or self._compartment(group.offer.region)

    def _network_of(self, group: GroupSpec) -> Network:
        return Network(self._api(group.offer.region), self._compartment_of(group))

    def _image(self, offer: Offer, resources: ResourceSpec) -> str:
        return machine_image(resources, offer.region) or self.default_image(offer, resources)

    async def _subnet(self, group: GroupSpec) -> Placement:
        if group.placement["subnet"]:
            return dict(group.placement["subnet"])
        # Launches that start together share one making of it.
        key = ("subnet", group.offer.region, self._compartment_of(group))
        shared: Thing = await self.remembered(key, 60, self._network_of(group).shared_subnet)
        return {"id": shared.id, "vcn": shared.vcn_id, "is_private": False}

    async def _firewall(self, group: GroupSpec) -> str:
        if not (found := await self.extras(group)["firewall"].find()):
            raise BadRequest(f"the security group {shared_name(group)} is gone")
        return found[0]

    async def _zone(self, region: str, wanted: str | None) -> str:
        ending = "-" + (wanted or "1").rpartition("-")[2]
        for name in await self.remembered(
            ("zones", region), _KEPT_SECONDS, lambda: self._tenancy.domains(region)
        ):
            if name.endswith(ending):
                return name
        raise BadRequest(f"{region} has no availability domain {wanted}", scope="zone")

    async def _change(
        self, group: GroupSpec, method: str, instance: Instance, query: dict[str, object]
    ) -> None:
        try:
            await self._api(group.offer.region).send(
                method, f"/instances/{segment(instance.id)}", query=query
            )
        except NotFound:
            # It has just been seen, and one that is terminated stays visible for a while.
            raise CredentialsError(f"the user may not change {instance.name}", POLICY_HINT) from None

    async def _instance(self, region: str | None, found: Listed) -> Instance:
        instance = found.as_instance(region)
        if instance.seat and instance.state == "running":
            with contextlib.suppress(NotReady, NotFound):
                read = functools.partial(addresses_of, self._api(region), found)
                public, private = await self.remembered(found.id, _KEPT_SECONDS, read)
                return replace(instance, address=public or private, internal_address=private)
        return instance
