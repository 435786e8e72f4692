"""What it means for a cluster when its provider is asked about its machines."""

from msgspec.structs import replace

from anysky.api.statuses import ClusterStatus, JobStatus
from anysky.control import outcomes
from anysky.control.clusters import node_replacement
from anysky.control.clusters.power import record_stopped
from anysky.control.machines import Machines, Sighting, node_name
from anysky.control.money.deadlines import deadline_of
from anysky.errors import ClusterNotUpError
from anysky.state import clusters, events, jobs, requests
from anysky.state.clusters import HEARD_SECONDS
from anysky.state.database import Transaction
from anysky.state.rows import Cluster, Ending, Group, Interruption, Job, Wanted

_UNWATCHED_SECONDS = 2.5 * HEARD_SECONDS


def trusting_links(sighting: Sighting, group: Group, linked: list[int]) -> Sighting:
    """A node whose agent answers is there, whatever a listing says. A stale one may also show it stopped."""
    before = {node.rank: node for node in group.nodes}
    nodes = []
    for node in sighting.nodes:
        if node.rank in linked and node.state in ("gone", "unknown"):
            node = replace(before[node.rank], state="running")
        elif node.state == "stopped" and not sighting.is_conclusive and not sighting.reason("stopped"):
            node = replace(node, state="unknown")
        nodes.append(node)
    return Sighting(nodes, sighting.listed, sighting.is_conclusive)


def apply_sighting(tx: Transaction, machines: Machines, sighting: Sighting) -> bool:
    """For a cluster that is wanted up. True if anything changed."""
    cluster, group = machines.cluster, machines.group
    sighting = _dated(tx, machines, sighting)
    if (
        sighting.nodes[0].state not in ("gone", "stopped")
        and tx.now - (group.heard_at or 0) > HEARD_SECONDS / 2
        and not jobs.still_open(tx, cluster.id)  # a listing tells nothing of those, so they are unwatched
    ):
        clusters.note_heard(tx, [cluster.id])
    if sighting.all_are("gone"):
        vanish(tx, cluster, group, sighting)
    elif _has_released_itself(cluster, sighting) or _may_hold_verdict(tx, machines, sighting):
        _finish_release(tx, machines, sighting)
    elif sighting.all_are("stopped", "gone"):
        record_stopped(tx, cluster, group, sighting, JobStatus.FAILED_DRIVER, how_lost(tx, group, sighting))
    elif sighting.nodes != group.nodes:
        clusters.change_group(tx, group, None, nodes=sighting.nodes)
        if sighting.nodes[0].state in ("gone", "stopped"):
            lose_head(tx, machines, sighting)
    else:
        return False
    return True


def interrupt_jobs(tx: Transaction, machines: Machines, sighting: Sighting, linked: list[int]) -> None:
    """Lets a managed job look for new machines while the lost ones are still shutting down."""
    going = [node for node in sighting.nodes if node.is_going and node.rank not in linked]
    how = how_lost(tx, machines.group, sighting)
    if not going or how == "unknown" or machines.cluster.keeper is None:
        return
    for job in jobs.still_open(tx, machines.cluster.id):
        if job.status != JobStatus.INIT and not job.status.is_terminal() and job.interruption is None:
            jobs.change(tx, job, interruption=how, reason=f"{node_name(going[0].rank)} is {going[0].fate}")


def vanish(tx: Transaction, cluster: Cluster, group: Group, sighting: Sighting) -> None:
    told = next((node for node in sighting.nodes if node.reason), None)
    how = how_lost(tx, group, sighting)
    cause = "its machines were deleted from outside"
    if told and told.reason:
        cause = told.reason
    elif how == "unknown" and cluster.autostop and cluster.autostop.down:
        cause += ", or by their own autodown"
    cause = f"preempted: {cause}" if told and told.is_preempted else cause
    if group.power_off == "deletes" and all(node.powered_itself_off for node in sighting.listed):
        cause = "autodown, while the server was off"
    cluster = outcomes.want(tx, cluster, "down", Ending(cause, nodes_told=True))
    outcomes.abandon(tx, group, nodes=sighting.nodes)
    outcomes.close_jobs(tx, cluster, JobStatus.FAILED_DRIVER, f"outcome unknown: {cause}", how)


def how_lost(tx: Transaction, group: Group, sighting: Sighting) -> Interruption:
    """A head that went while nobody was watching may have finished its jobs first."""
    if any(node.is_preempted for node in sighting.nodes):
        return "preempted"
    by_itself = any(node.powered_itself_off for node in sighting.listed)
    cluster = clusters.get(tx, group.cluster_id)
    if cluster.autostop and cluster.troubled_since and sighting.nodes[0].state in ("stopping", "stopped"):
        # Not every provider says who stopped a machine, and a silent head's timer may have.
        by_itself |= tx.now - cluster.troubled_since >= cluster.autostop.idle_seconds / 2
    return "lost" if is_watched(group, tx.now) and not by_itself else "unknown"


def is_watched(group: Group, now: float) -> bool:
    return now - max(group.heard_at or 0, group.changed_at) < _UNWATCHED_SECONDS


def trouble_with(group: Group, silent: dict[int, str]) -> str | None:
    """Why the cluster is not healthy. `silent` says, by rank, why a node cannot be reached."""
    if group.mending is not None:
        return node_replacement.describe(group)
    parts = []
    for node in group.nodes:
        if node.notice or node.state in ("gone", "stopped"):
            parts.append(f"{node_name(node.rank)} is {node.fate}")
        elif node.rank in silent:
            cause = node.reason if node.state == "unknown" and node.reason else silent[node.rank]
            parts.append(f"cannot reach {node_name(node.rank)}: {cause}")
    more = f"; and {len(parts) - 3} more" if len(parts) > 3 else ""
    return "; ".join(parts[:3]) + more if parts else None


def report_trouble(tx: Transaction, cluster: Cluster, trouble: str, head_answers: bool) -> None:
    was_up = cluster.status == ClusterStatus.UP
    cluster = outcomes.say_why(tx, cluster, ClusterStatus.INIT, trouble, "warning")
    if cluster.troubled_since is None:
        clusters.change(tx, cluster, None, troubled_since=tx.now)
    for job in jobs.still_open(tx, cluster.id) if was_up else ():
        if job.status == JobStatus.INIT:
            events.record(tx, cluster.id, "warning", outcomes.stored_for_later(cluster, job.id), job.id)
    message = f"Cluster {cluster.name} is not healthy: {trouble}."
    hint = "The wish is stored, and is carried out as soon as the head answers."
    for request in requests.running_for(tx, cluster.id):
        if request.name in ("cancel", "autostop") and not head_answers:
            requests.finish(tx, request, ClusterNotUpError(message, hint))
        elif request.name in outcomes.NEED_NODES and not request.job_ids:
            requests.finish(tx, request, ClusterNotUpError(message))


def decide_on_salvage(tx: Transaction, machines: Machines, sighting: Sighting) -> None:
    """For a cluster that is being ended with its head silent."""
    cluster, has_stopped = machines.cluster, sighting.nodes[0].state == "stopped"
    assert cluster.ending is not None
    clusters.change_group(tx, machines.group, None, nodes=_dated(tx, machines, sighting).nodes)
    clusters.change(
        tx, cluster, None, ending=replace(cluster.ending, may_salvage=False, needs_salvage=has_stopped)
    )


def _dated(tx: Transaction, machines: Machines, sighting: Sighting) -> Sighting:
    """Where the provider does not say when nodes went, their timers tell the latest that it can have been."""
    cluster, group = machines.cluster, machines.group
    if not cluster.may_release_itself or sighting.nodes[0].state not in ("stopped", "gone"):
        return sighting
    latest = [deadline["at"]] if (deadline := deadline_of(tx, machines.world, cluster, group.offer)) else []
    if cluster.autostop and not jobs.still_open(tx, cluster.id):
        last_sign = max(group.heard_at or 0, events.latest(tx, cluster.id, 1)[0][1].time)
        latest.append(last_sign + HEARD_SECONDS + cluster.autostop.idle_seconds)
    if min(latest, default=tx.now) >= tx.now:
        return sighting
    before = {node.rank: node.state for node in group.nodes}
    nodes = [
        replace(node, since=node.since or min(latest))
        if node.state in ("stopped", "gone") and before[node.rank] != node.state
        else node
        for node in sighting.nodes
    ]
    return Sighting(nodes, sighting.listed, sighting.is_conclusive)


def _has_released_itself(cluster: Cluster, sighting: Sighting) -> bool:
    """Until the cluster has come up again, a listing may still tell of the stop before."""
    is_recent = cluster.may_release_itself and cluster.up_generation == cluster.generation
    by_itself = any(node.rank == 0 and node.powered_itself_off for node in sighting.listed)
    return is_recent and by_itself and sighting.nodes[0].state == "stopped"


def _may_hold_verdict(tx: Transaction, machines: Machines, sighting: Sighting) -> bool:
    """Not every provider says who stopped a machine, and a managed job's is deleted next, with its disk."""
    cluster = machines.cluster
    is_recent = cluster.keeper and cluster.autostop and cluster.up_generation == cluster.generation
    return (
        bool(is_recent and sighting.nodes[0].state == "stopped" and jobs.still_open(tx, cluster.id))
        and how_lost(tx, machines.group, sighting) == "unknown"
    )


def _finish_release(tx: Transaction, machines: Machines, sighting: Sighting) -> None:
    world, cluster, group = machines.world, machines.cluster, machines.group
    down = bool(cluster.autostop and cluster.autostop.down)
    has_results = bool(jobs.still_open(tx, cluster.id)) or cluster.writes_to_buckets
    cause = f"{'autodown' if down else 'autostop'}, while the server was off"
    deadline = deadline_of(tx, world, cluster, group.offer)
    if deadline is not None and deadline["at"] <= (sighting.nodes[0].since or tx.now):
        cause = deadline["cause"]
    ending = Ending(cause, nodes_told=not has_results, needs_salvage=has_results)
    clusters.change_group(tx, group, None, nodes=sighting.nodes)
    cluster = outcomes.want(tx, cluster, "down" if down else "stopped", ending, automatic=True)
    if has_results:
        reason = "starting the head for a moment, to fetch its jobs' results and logs"
        outcomes.say_why(tx, cluster, cluster.status, reason, "step")


def has_lost_head(machines: Machines, open_jobs: list[Job]) -> bool:
    """And `lose_head` has work to do."""
    if machines.group.nodes[0].state not in ("gone", "stopped"):
        return False
    return bool(_in_heads_care(machines.group, open_jobs)) or _ends_with_head(machines)


def _in_heads_care(group: Group, open_jobs: list[Job]) -> list[Job]:
    """While nodes are replaced, no job is handed over, so those that wait can have the next head."""
    return [job for job in open_jobs if group.mending is None or job.status != JobStatus.INIT]


def _ends_with_head(machines: Machines) -> bool:
    """Where the head can be replaced, that is for the cluster's keeper to decide."""
    cluster = machines.cluster
    return cluster.autostop is not None and not node_replacement.is_mendable(
        machines.world, cluster, machines.group
    )


def lose_head(tx: Transaction, machines: Machines, sighting: Sighting) -> None:
    cluster, group = machines.cluster, clusters.get_group(tx, machines.group.name)
    cause, how = f"the head node is {sighting.nodes[0].fate}", how_lost(tx, group, sighting)
    status, reason = JobStatus.FAILED_DRIVER, outcomes.UNKNOWN + cause
    if group.mending is None:
        outcomes.close_jobs(tx, cluster, status, reason, how, may_linger=True)
    for job in _in_heads_care(group, jobs.still_open(tx, cluster.id)):
        jobs.close(tx, job, status, reason, interruption=job.interruption or how, may_linger=True)
    if cluster.autostop is not None and _ends_with_head(machines):
        # The idle timer went with the head, and the workers will never have work again.
        wanted: Wanted = "down" if cluster.autostop.down else "stopped"
        outcomes.want(tx, cluster, wanted, Ending(cause, nodes_told=True), automatic=True)
