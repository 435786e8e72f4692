"""Volumes: their rows, and the transitions that change them."""

from typing import Any, Literal

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from anysky.api.records import Problem
from anysky.spec.storage import VolumeSpec
from anysky.spec.volumes import Pin, Sharing, Source
from anysky.state import events, usage
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.rows import Creation
from anysky.state.scope import EVERYTHING, name_taken
from anysky.state.tables import volumes

CHANGES = "volumes"  # followed by whoever wakes their reconcilers

# intended ─▶ ready; either ─▶ deleting ─▶ gone, or tombstone if it may still exist or appear
VolumeState = Literal["intended", "ready", "deleting", "gone", "tombstone"]

_LISTED = sa.select(volumes).where(volumes.c.live_name.is_not(None)).order_by(volumes.c.created_at)
_UNSETTLED = volumes.c.state.in_(("intended", "deleting", "tombstone"))


class Volume(Struct, frozen=True, kw_only=True):
    """The row is stored before the volume is asked for."""

    id: str
    live_name: str | None  # the name while it is listed
    owner: str
    workspace: str = "default"
    spec: VolumeSpec
    state: VolumeState = "intended"
    trouble: str | None = None
    failure: Problem | None = None  # why it could not be made
    purge: bool = False
    cluster_id: str | None = None  # with the group: what it was made for, and goes with
    group_name: str | None = None
    pin: Pin
    identity: str
    config: dict[str, Any]
    sealed_variables: bytes
    sealed_placement: bytes
    source: Source
    sharing: Sharing
    creation: Creation = "unknown"
    id_at_provider: str | None = None
    size: int | None = None
    hourly_cost: float = 0
    has_been_mounted: bool = False  # from then on it is never formatted
    created_at: float
    changed_at: float
    last_attached_at: float | None = None

    @property
    def name(self) -> str:
        return self.spec.name


def get(tx: Transaction, volume_id: str) -> Volume:
    return tx.rows(Volume, sa.select(volumes).where(volumes.c.id == volume_id))[0]


def by_id(tx: Transaction, ids: set[str]) -> dict[str, Volume]:
    """Of ids that may be of anything."""
    known = ids.intersection(tx.connection.execute(sa.select(volumes.c.id)).scalars())
    return {each: get(tx, each) for each in known}


def find(tx: Transaction, name: str) -> Volume | None:
    return tx.scope.seen(tx.row(Volume, sa.select(volumes).where(volumes.c.live_name == name)))


def listed(tx: Transaction) -> list[Volume]:
    return tx.scope.among(tx.rows(Volume, _LISTED))


def made_for(tx: Transaction, cluster_id: str) -> list[Volume]:
    """Those still listed."""
    return tx.rows(Volume, _LISTED.where(volumes.c.cluster_id == cluster_id))


def unsettled(tx: Transaction) -> list[Volume]:
    """Those that need a reconciler."""
    return tx.rows(Volume, sa.select(volumes).where(_UNSETTLED).order_by(volumes.c.created_at))


def add(tx: Transaction, volume: Volume, event: Event) -> None:
    if tx.scope.visible is not None and find(tx.within(EVERYTHING), volume.name):
        raise name_taken(f"The volume name {volume.name}")
    tx.insert(volumes, volume)
    _announce(tx, volume, event)


def change(tx: Transaction, volume: Volume, event: Event | None, **changes: object) -> Volume:
    """Leaves the state that `volume` was read in, and no other. A change of state must give its cause."""
    if changes.get("state", volume.state) != volume.state:
        assert event is not None
        changes["changed_at"] = tx.now
    if changes.get("state") in ("gone", "tombstone"):
        changes |= {"live_name": None, "hourly_cost": 0}
    tx.update(volumes, volumes.c.id == volume.id, volumes.c.state == volume.state, **changes)
    changed = replace(volume, **changes)
    _announce(tx, changed, event, is_new_work=changed.state != volume.state)
    return changed


def doom_those_of(tx: Transaction, group_name: str) -> None:
    """For a group that has gone."""
    kept = _LISTED.where(volumes.c.group_name == group_name, volumes.c.state != "deleting")
    for volume in tx.rows(Volume, kept):
        change(tx, volume, ("step", f"Deleting volume {volume.name}"), state="deleting", trouble=None)


def _announce(tx: Transaction, volume: Volume, event: Event | None, is_new_work: bool = True) -> None:
    """What belongs to a cluster is told in its history, and counts towards its cost."""
    holder = volume.cluster_id or volume.id
    if event is not None:
        events.record(tx, holder, *event)
    usage.record_volume(tx, holder, volume.id, volume.pin.cloud, volume.hourly_cost, volume.workspace)
    tx.touched.update((holder, CHANGES) if is_new_work else (holder,))
