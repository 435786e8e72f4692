"""Which volumes a task names, and who holds them."""

from msgspec.structs import replace

from anysky.errors import InvalidInputError, ResourcesMismatchError, VolumeInUseError, VolumeNotFoundError
from anysky.spec.problems import did_you_mean
from anysky.spec.storage import VolumeMount
from anysky.spec.task import TaskSpec
from anysky.spec.volumes import check_volumes
from anysky.state import clusters, managed, pools, services, volumes
from anysky.state.database import Transaction
from anysky.state.managed_rows import Blueprint
from anysky.state.rows import Cluster, VolumeUse
from anysky.state.vault import Vault
from anysky.state.volumes import Volume


def existing(tx: Transaction, name: str) -> Volume:
    volume = volumes.find(tx, name)
    if volume is None:
        hint = did_you_mean(name, [each.name for each in volumes.listed(tx)])
        raise VolumeNotFoundError(
            f"There is no volume named {name}.",
            hint or "`anysky volumes ls` lists the volumes, and `anysky volumes apply` makes one.",
        )
    return volume


def users(tx: Transaction) -> dict[str, list[str]]:
    """The clusters' names by volume, oldest first. Each holds on until its machines are confirmed gone."""
    found: dict[str, list[str]] = {}
    for cluster in sorted(clusters.living(tx), key=lambda each: (each.launched_at, each.id)):
        for volume_id in {use.volume_id for use in cluster.volumes if use.volume_id}:
            found.setdefault(volume_id, []).append(cluster.name)
    return found


def keeper_that_needs(tx: Transaction, vault: Vault, name: str) -> str | None:
    """A managed job has no cluster while it waits or recovers, and a pool or a service may have none."""
    jobs = {job.request_id: job for job in managed.unfinished(tx)}.values()
    sealed = {f"managed job {job.id}": managed.sealed_blueprint(tx, job) for job in jobs}
    sealed |= {
        f"pool {pool.name}": pool.sealed_blueprint for pool in pools.living(tx) if pool.sealed_blueprint
    }
    for service in services.living(tx):
        latest = services.versions_of(tx, service.id)[service.version]
        sealed[f"service {service.name}"] = latest.sealed_blueprint
    for keeper, blueprint in sealed.items():
        tasks = vault.unseal(blueprint, Blueprint).tasks
        if any(mount.name == name for each in tasks for mount in each.task.volumes.values()):
            return keeper
    return None


def named_by(tx: Transaction, task: TaskSpec) -> list[Volume]:
    """Raises for one that the task can never have."""
    found = [
        existing(tx, name) for name in dict.fromkeys(each.name for each in task.volumes.values()) if name
    ]
    for volume in found:
        tx.scope.require_here(volume, f"Volume {volume.name}")
        if volume.cluster_id:
            raise InvalidInputError(
                f"Volume {volume.name} belongs to a cluster, and goes with it.",
                "`anysky volumes apply` makes one that lasts.",
            )
        if volume.state == "deleting":
            raise VolumeNotFoundError(f"Volume {volume.name} is being deleted.")
        if task.num_nodes > 1 and volume.sharing != "any":
            raise ResourcesMismatchError(
                f"Volume {volume.name} can be used by {volume.sharing} only, "
                f"and the task has {task.num_nodes} nodes.",
                "Use a volume that nodes can share, or a bucket.",
            )
    return found


def refuse_if_taken(tx: Transaction, task: TaskSpec) -> None:
    for volume in named_by(tx, task):
        if volume.sharing == "one node" and (others := users(tx).get(volume.id)):
            raise VolumeInUseError(
                f"Volume {volume.name} attaches to one node at a time, and cluster {others[0]} has it.",
                f"Launch on that cluster, or first run `anysky down {others[0]}`.",
            )


def claim(tx: Transaction, task: TaskSpec, workspace: str, may_wait: bool) -> list[VolumeUse]:
    """For a cluster that is stored in this transaction. With `may_wait`, it queues behind other users."""
    if not may_wait:
        refuse_if_taken(tx, task)
    found = {each.name: volumes.find(tx, each.name) for each in task.volumes.values() if each.name}
    # By the time a kept cluster is made, the name may have passed to another workspace.
    ids = {name: volume.id for name, volume in found.items() if volume and volume.workspace == workspace}
    return [VolumeUse(target, mount, ids.get(mount.name or "")) for target, mount in task.volumes.items()]


def check_mounted(task: TaskSpec, cluster: Cluster) -> None:
    hint = f"Use another cluster name, or first run `anysky down {cluster.name}`."
    check_among(task, {use.target: use.mount for use in cluster.volumes}, f"Cluster {cluster.name}", hint)


def check_among(task: TaskSpec, has: dict[str, VolumeMount], owner: str, hint: str) -> None:
    for target, mount in task.volumes.items():
        if has.get(target) != mount:
            lack = f"{owner} has {'another' if target in has else 'no'} volume at {target}"
            raise ResourcesMismatchError(f"{lack}, and a node's volumes are fixed when it is made.", hint)
    if has:
        check_volumes(replace(task, volumes=has))
