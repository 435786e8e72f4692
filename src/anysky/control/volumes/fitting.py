"""Gives a group its volumes: before it is placed, before it is created, and once it has booted."""

import dataclasses
import posixpath

from msgspec.structs import replace

from anysky.control.machines import Machines, as_node, latest_account
from anysky.control.volumes import claims
from anysky.control.volumes.pinning import own_spec
from anysky.control.volumes.stored import Stored, naming, new_order, new_row
from anysky.control.world import World
from anysky.nodes.disks import UnusableDisk, mount_disk
from anysky.nodes.transport import Transport
from anysky.providers.containers.on_machine import Unfit
from anysky.providers.contract import GroupSpec, Provider
from anysky.providers.errors import BadRequest, CredentialsError, NotReady, ProviderError
from anysky.providers.volumes import volumes_of
from anysky.spec.volumes import Pin, Source, VolumeFitting
from anysky.state import clusters, volumes
from anysky.state.database import Transaction
from anysky.state.leases import Lease
from anysky.state.rows import Cluster, StoredNode, VolumeUse
from anysky.state.volumes import Volume

# A volume's reconciler wakes its cluster's, unless that is on another server.
LOOK_SECONDS = 10.0
_TURN_SECONDS = 5.0


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A group with its volumes, and those of them that are to be made for it."""

    group: GroupSpec
    uses: list[VolumeUse]
    new: list[Volume]

    def store(self, tx: Transaction, cluster: Cluster) -> None:
        """With the group's intent."""
        for volume in self.new:
            volumes.add(tx, volume, ("step", f"Making volume {volume.name} on {volume.pin}"))
        if self.uses:
            clusters.change(tx, cluster, None, volumes=self.uses)


async def fit(world: World, lease: Lease, cluster: Cluster, provider: Provider, group: GroupSpec) -> Fitted:
    """Creates nothing."""
    held = {
        use.target: await _check_lasting(world, lease, cluster, provider, use)
        for use in cluster.volumes
        if use.mount.name
    }
    for volume in held.values():
        group = _beside(group, volume.pin)
    for use in (each for each in cluster.volumes if each.mount.size):
        held[use.target] = await _place_own(world, cluster, provider, group, use)
        group = _beside(group, held[use.target].pin)
    uses = [_fitted(use, held.get(use.target)) for use in cluster.volumes]
    fittings = replace(group.fittings, volumes=replace(cluster, volumes=uses).fitted_volumes)
    new = [volume for volume in held.values() if volume.cluster_id]
    return Fitted(dataclasses.replace(group, fittings=fittings), uses, new)


def _fitted(use: VolumeUse, volume: Volume | None) -> VolumeUse:
    mount = use.mount
    source = volume.source if volume else Source("folder", mount.host_path or "", mount.mode != "rw")
    sub_path = posixpath.normpath(mount.sub_path or ".")
    fitting = VolumeFitting(
        use.target,
        source,
        sub_path="" if sub_path == "." else sub_path,
        read_only=source.read_only or mount.mode == "ro",
        is_ours=volume is not None and not volume.spec.use_existing,
    )
    return replace(use, volume_id=volume.id if volume else None, fitting=fitting)


async def _check_lasting(
    world: World, lease: Lease, cluster: Cluster, provider: Provider, use: VolumeUse
) -> Volume:
    """No machine is rented for a volume that it could not have."""
    with naming(use.mount.name or ""):
        stored = Stored(world, await lease.run(lambda tx: _await_turn(tx, cluster, use)))
        if (identity := await provider.identify()) != stored.volume.identity:
            problem = f"it is in account {stored.volume.identity}, but the credentials are for {identity}"
            raise CredentialsError(problem, "Switch to that account.")
        seen = await volumes_of(provider).look(stored.order)
        volume = await lease.run(lambda tx: stored.record_sighting(tx, seen))
        if volume.trouble:
            raise BadRequest(volume.trouble, scope="account")
        if seen and seen.holder:
            groups = await lease.run(lambda tx: clusters.groups_of(tx, cluster.id))
            if cluster.keeper or any(node.id == seen.holder for group in groups for node in group.nodes):
                raise NotReady(f"waiting for {seen.holder} to let go of it")
            raise BadRequest(f"it is attached to {seen.holder}", "Detach it there.", scope="account")
    return volume


def _await_turn(tx: Transaction, cluster: Cluster, use: VolumeUse) -> Volume:
    volume = volumes.get(tx, use.volume_id) if use.volume_id else None
    if volume is None or volume.state not in ("intended", "ready"):
        raise BadRequest("it has been deleted", scope="account")
    if volume.state == "intended":
        raise NotReady("being made")
    if volume.sharing == "one node" and (first := claims.users(tx)[volume.id][0]) != cluster.name:
        raise NotReady(f"waiting for cluster {first} to let go of it", _TURN_SECONDS)
    return volume


async def _place_own(
    world: World, cluster: Cluster, provider: Provider, group: GroupSpec, use: VolumeUse
) -> Volume:
    driver, offer = volumes_of(provider), group.offer
    spec = own_spec(driver, f"{group.name}-{cluster.volumes.index(use)}", use.mount)
    order = new_order(world, spec, cluster.owner, Pin(offer.cloud, offer.region, offer.zone), lasts=False)
    row = new_row(world, provider, await provider.identify(), order, await driver.place(order, group))
    return replace(row, cluster_id=cluster.id, group_name=group.name, workspace=cluster.workspace)


def _beside(group: GroupSpec, pin: Pin) -> GroupSpec:
    return dataclasses.replace(
        group,
        offer=replace(group.offer, zone=pin.zone or group.offer.zone),
        resources=replace(group.resources, host=pin.host or group.resources.host),
    )


async def prepare(machines: Machines, lease: Lease) -> None:
    """Raises NotReady while the group's own volumes are being made."""
    for stored, uses in await _volumes_of(machines, lease):
        volume = stored.volume
        with naming(volume.name):
            if volume.failure:
                raise ProviderError(volume.failure.message, volume.failure.hint)
            if volume.state != "ready":
                raise NotReady(volume.trouble or "being made")
            if sub_paths := [use.fitting.sub_path for use in uses if use.fitting and use.fitting.sub_path]:
                driver = await stored.driver(latest_account(machines.world, machines.cluster))
                await driver.prepare(stored.order, sub_paths)


async def attach(machines: Machines, lease: Lease, head: StoredNode) -> None:
    devices: dict[str, list[str]] = {}
    for stored, _ in await _volumes_of(machines, lease):
        with naming(stored.volume.name):
            driver = await stored.driver(latest_account(machines.world, machines.cluster))
            devices[stored.volume.id] = await driver.attach(stored.order, machines.spec, as_node(head))

    def record(tx: Transaction) -> None:
        uses = [
            replace(use, fitting=replace(use.fitting, devices=tuple(devices[use.volume_id])))
            if use.fitting and use.volume_id
            else use
            for use in machines.cluster.volumes
        ]
        clusters.change(tx, machines.cluster, None, volumes=uses)
        for volume_id in devices:
            volumes.change(tx, volumes.get(tx, volume_id), None, last_attached_at=tx.now)

    if devices:
        await lease.run(record)


async def mount_disks(machines: Machines, lease: Lease, machine: Transport) -> None:
    """Before each link, which an agent that has been through a reboot waits for before it runs a job."""
    for stored, uses in await _volumes_of(machines, lease):
        volume = stored.volume
        if volume.source.kind != "disk":
            continue
        may_format = not (volume.spec.use_existing or volume.has_been_mounted)
        try:
            await mount_disk(machine, volume.name, [use.fitting for use in uses if use.fitting], may_format)
        except UnusableDisk as error:
            raise Unfit(BadRequest(str(error), scope="account")) from error
        if not volume.has_been_mounted:
            await _record_mounted(lease, volume.id)


async def _record_mounted(lease: Lease, volume_id: str) -> None:
    await lease.run(lambda tx: volumes.change(tx, volumes.get(tx, volume_id), None, has_been_mounted=True))


def are_in_the_way(tx: Transaction, cluster: Cluster) -> bool:
    """Whether the end of a cluster with no machines left must wait for the volumes that go with it."""
    own = volumes.made_for(tx, cluster.id)
    if cluster.ending and cluster.ending.purge:
        for volume in (each for each in own if not each.purge):
            volumes.change(tx, volume, None, purge=True)
            tx.touched.add(volumes.CHANGES)
    return bool(own)


async def _volumes_of(machines: Machines, lease: Lease) -> list[tuple[Stored, list[VolumeUse]]]:
    uses: dict[str, list[VolumeUse]] = {}
    for use in machines.cluster.volumes:
        if use.volume_id:
            uses.setdefault(use.volume_id, []).append(use)
    rows = await lease.run(lambda tx: [volumes.get(tx, each) for each in uses]) if uses else []
    return [(Stored(machines.world, row), uses[row.id]) for row in rows]
