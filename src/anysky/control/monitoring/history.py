"""The events of whatever a user names."""

from msgspec.structs import replace

from anysky.api.records import EventInfo
from anysky.control.guards import no_such_cluster
from anysky.control.money.reconciler import BUDGET, ledger_of
from anysky.errors import JobNotFound
from anysky.state import clusters, events, jobs, managed, pools, requests, services, volumes
from anysky.state.database import Transaction
from anysky.state.managed_rows import job_id_in

_SHORTEST_REQUEST_PREFIX = 4


def history(tx: Transaction, name: str | None, job_id: int | None, limit: int | None) -> list[EventInfo]:
    """Oldest first, each naming what it happened to."""
    found = events.latest(tx, None, limit) if name is None else _of(tx, name, job_id)[-(limit or 0) :]
    ids = {object_id.partition("/")[0] for object_id, _ in found}
    names = {each: each for each in ids} | _names(tx, ids)
    return [replace(event, name=names[object_id.partition("/")[0]]) for object_id, event in found]


def _names(tx: Transaction, ids: set[str]) -> dict[str, str]:
    """The budget and managed jobs go by their ids."""
    names = {each.id: each.name for each in volumes.by_id(tx, ids).values()}
    for each in ids - names.keys():
        if each.startswith("pool-"):
            names[each] = pools.get(tx, each).name
        elif each.startswith("service-"):
            names[each] = services.get(tx, each).name
        elif (cluster := clusters.find_even_if_ended(tx, each)) and cluster.id == each:
            names[each] = cluster.name
    return names


def _of(tx: Transaction, name: str, job_id: int | None) -> list[tuple[str, EventInfo]]:
    if cluster := clusters.find_even_if_ended(tx, name):
        if job_id is not None and jobs.get(tx, cluster.id, job_id) is None:
            raise JobNotFound(
                f"Cluster {name} has no job {job_id}.", f"`anysky queue {name}` lists its jobs."
            )
        return [each for each in events.latest(tx, cluster.id) if job_id in (None, each[1].job_id)]
    if volume := volumes.find(tx, name):
        return events.latest(tx, volume.cluster_id or volume.id)
    if keeper := services.find(tx, name) or pools.find(tx, name):
        return events.latest(tx, keeper.id)
    if name == BUDGET:
        ledgers = [BUDGET] if tx.scope.visible is None else map(ledger_of, sorted(tx.scope.visible))
        return sorted((each for key in ledgers for each in events.latest(tx, key)), key=lambda e: e[1].time)
    if managed.get(tx, job_id_in(name) or 0):
        return [each for each in events.latest(tx, name) if job_id in (None, each[1].job_id)]
    matching = requests.search(tx, [name], running_only=False, cluster=None, limit=2)
    if len(matching) != 1 or len(name) < _SHORTEST_REQUEST_PREFIX:
        raise no_such_cluster(tx, name)
    (request,) = matching
    since = events.after(tx, request.cluster_id, request.first_event)
    return [
        (request.cluster_id, each) for each in since if each.sequence <= (request.last_event or each.sequence)
    ]
