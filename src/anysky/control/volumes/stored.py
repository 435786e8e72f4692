"""A stored volume as its provider sees it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from anysky.control.machines import SealedPlacement, provider_of_account, storable_config
from anysky.control.world import World
from anysky.providers.contract import Account, Provider
from anysky.providers.errors import ProviderError
from anysky.providers.volumes import PlacedVolume, SeenVolume, VolumeOrder, Volumes, volumes_of
from anysky.spec.config import Config
from anysky.spec.names import tag_safe
from anysky.spec.storage import VolumeSpec
from anysky.spec.volumes import Pin
from anysky.state import volumes
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.volumes import Volume

VANISHED = "it is not there any more: it was deleted from outside"


def new_order(world: World, spec: VolumeSpec, owner: str, pin: Pin, lasts: bool) -> VolumeOrder:
    name = f"{tag_safe(spec.name)}-{world.token(10)}"
    return VolumeOrder(name=name, spec=spec, owner=owner, region=pin.region, zone=pin.zone, lasts=lasts)


def new_row(
    world: World, provider: Provider, identity: str, order: VolumeOrder, placed: PlacedVolume
) -> Volume:
    account, now = provider.account, world.now()
    return Volume(
        id=order.name,
        live_name=order.spec.name,
        owner=order.owner,
        spec=order.spec,
        pin=Pin(provider.name, placed.region, placed.zone, placed.host),
        identity=identity,
        config=storable_config(account),
        sealed_variables=world.vault.seal(account.variables),
        sealed_placement=world.vault.seal(SealedPlacement(account.variables, placed.placement)),
        source=placed.source,
        sharing=placed.sharing,
        created_at=now,
        changed_at=now,
    )


@dataclass(frozen=True)
class Stored:
    world: World
    volume: Volume

    @property
    def order(self) -> VolumeOrder:
        volume = self.volume
        return VolumeOrder(
            name=volume.id,
            spec=volume.spec,
            owner=volume.owner,
            region=volume.pin.region,
            zone=volume.pin.zone,
            placement=self._sealed.placement,
            known_id=volume.id_at_provider,
            lasts=volume.cluster_id is None,
            fate="given up"
            if volume.state == "tombstone"
            else "deleted"
            if volume.state == "deleting"
            else "kept",
        )

    @property
    def lag_left(self) -> float:
        """Seconds for which its absence from a listing still proves nothing."""
        lag = self.world.providers.driver(self.volume.pin.cloud).listing_lag
        return max(0, lag - self.world.stopwatch.surely_since(self.volume.created_at))

    async def driver(self, latest: Account | None = None) -> Volumes:
        """Only ever for the account that holds the volume: in another, it would look deleted."""
        volume = self.volume
        variables = self.world.vault.unseal(volume.sealed_variables, dict[str, str])
        latest = latest or Account(variables, Config(volume.config))
        cloud, earlier = volume.pin.cloud, [variables, self._sealed.variables]
        return volumes_of(
            await provider_of_account(self.world, cloud, volume.identity, latest, earlier, "volume")
        )

    def record_sighting(self, tx: Transaction, seen: SeenVolume | None) -> Volume:
        """For one that is ready. One that has vanished stays listed, so that its user hears of it."""
        volume = volumes.get(tx, self.volume.id)
        if volume.state != "ready" or (seen is None and self.lag_left):
            return volume
        news = {"hourly_cost": 0} if seen is None else facts_of(seen)
        trouble = VANISHED if seen is None else None if seen.state == "ready" else seen.reason or seen.state
        event: Event | None = None
        if trouble and trouble != volume.trouble:
            event = ("warning", f"Volume {volume.name} is not ready: {trouble}")
        return volumes.change(tx, volume, event, trouble=trouble, **news)

    @property
    def _sealed(self) -> SealedPlacement:
        return self.world.vault.unseal(self.volume.sealed_placement, SealedPlacement)


def facts_of(seen: SeenVolume) -> dict[str, object]:
    return {
        "creation": "accepted",
        "id_at_provider": seen.id,
        "size": seen.size,
        "hourly_cost": seen.hourly_cost,
    }


@contextlib.contextmanager
def naming(volume: str) -> Iterator[None]:
    """For a launch, whose errors are otherwise about machines."""
    try:
        yield
    except ProviderError as error:
        error.message = f"volume {volume}: {error.message}"
        raise
