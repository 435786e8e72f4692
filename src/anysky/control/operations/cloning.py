"""`launch --clone-disk-from`: a new cluster whose nodes start from a copy of a stopped head's disk."""

from msgspec.structs import replace

from anysky.api.statuses import ClusterStatus
from anysky.control.guards import existing, require_access
from anysky.control.machines import Machines
from anysky.control.world import World
from anysky.errors import ClusterNotUpError, InvalidInputError, NotSupportedError
from anysky.planner.spelling import same_name, same_region
from anysky.providers.errors import BadRequest
from anysky.spec.task import TaskSpec
from anysky.state import clusters
from anysky.state.database import Transaction


async def on_disk_of(world: World, source: str, name: str, task: TaskSpec) -> TaskSpec:
    """The task, held to the source's region and given its disk as the image. Nothing is copied yet."""
    machines = await world.database.run(lambda tx: _source(tx, world, source, name))
    offer, spec = machines.group.offer, machines.spec
    try:
        image = machines.unverified_provider().clone_disk(spec)
    except BadRequest as error:
        hint = "Copy the files that you need with `anysky cp`."
        raise NotSupportedError(f"Cannot clone the disk of {source}: {error.message}.", hint) from error
    if any(each.image_id for each in task.resources):
        raise InvalidInputError("--clone-disk-from and `image_id` both say what is on the disk.", "Drop one.")
    resources = tuple(
        replace(
            each,
            cloud=offer.cloud,
            region=offer.region,
            image_id={"*": image},
            disk_size=max(each.disk_size, spec.resources.disk_size),
        )
        for each in task.resources
        if same_name(each.cloud, offer.cloud) and same_region(each.region, offer.region)
    )
    if not resources:
        place = f"{offer.cloud}/{offer.region}"
        raise InvalidInputError(
            f"The disk of {source} can be cloned only within {place}.", f"Use --infra {place}."
        )
    return replace(task, resources=resources)


def _source(tx: Transaction, world: World, source: str, name: str) -> Machines:
    if clusters.find(tx, name) is not None:
        raise InvalidInputError(
            f"Cluster {name} exists, and has a disk already.", "Give the clone a new name."
        )
    cluster = existing(tx, source)
    require_access(tx, world, cluster)
    tx.scope.require_here(cluster, f"Cluster {source}")
    group = clusters.group_in_use(tx, cluster.id)
    if cluster.status != ClusterStatus.STOPPED or group is None:
        raise ClusterNotUpError(
            f"Cluster {source} must be stopped for its disk to be cloned.",
            f"Run `anysky stop {source}` first.",
        )
    return Machines(world, cluster, group)
