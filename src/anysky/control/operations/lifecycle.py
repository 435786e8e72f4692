"""The wishes that change a cluster or end its work: start, stop, down, autostop and cancel."""

from msgspec.structs import replace

from anysky.api.calls import AutostopWish, CancelWish, DownWish, StartWish, StopWish
from anysky.api.plans import Offer
from anysky.api.records import RequestInfo
from anysky.api.statuses import ClusterStatus, RequestStatus
from anysky.control import outcomes, views
from anysky.control.agents import unsaved_writes
from anysky.control.guards import existing, refuse_if_winding_down, require_running
from anysky.control.machines import can_stop, latest_account
from anysky.control.money import budget
from anysky.control.operations.intake import Intake
from anysky.control.world import World
from anysky.errors import (
    ClusterNotUpError,
    InvalidInputError,
    JobNotFound,
    NotSupportedError,
    RequestCancelled,
)
from anysky.spec.resources import Autostop
from anysky.state import clusters, events, jobs, requests
from anysky.state.database import Transaction
from anysky.state.events import Event
from anysky.state.rows import Cluster, Ending, Job, Request

Stored = tuple[Cluster, list[int]]


async def start(intake: Intake, name: str, wish: StartWish) -> RequestInfo:
    def store(tx: Transaction) -> Stored:
        cluster = existing(tx, name)
        refuse_if_winding_down(cluster)
        changes = autostop_changes(intake.world, cluster, _offer(tx, cluster), wish.autostop)
        _tell_what_it_takes(tx, intake.world, cluster, wish.autostop)
        group = clusters.group_in_use(tx, cluster.id)
        has_stopped_nodes = group is not None and any(node.state == "stopped" for node in group.nodes)
        if cluster.wanted == "stopped" or has_stopped_nodes or (wish.force and cluster.up_generation):
            if cluster.wanted == "stopped":
                budget.admitted(tx, caps, [_offer(tx, cluster)], budget.Demand.to_restart(cluster))
            cause = f"{wish.caller.user} asked"
            return outcomes.wake_up(tx, cluster, cause, retry_until_up=wish.retry_until_up, **changes), []
        if cluster.status == ClusterStatus.UP:
            events.record(tx, cluster.id, "done", f"Cluster {name} is up already")
        return clusters.change(
            tx, cluster, None, settings_version=cluster.settings_version + 1, **changes
        ), []

    caps = intake.budget()
    await intake.at_rest(name)
    return await intake.accept("start", name, wish, store)


async def stop(intake: Intake, name: str, wish: StopWish) -> RequestInfo:
    def store(tx: Transaction) -> Stored:
        cluster = existing(tx, name)
        if cluster.wanted == "down":
            refuse_if_winding_down(cluster)
        if cluster.up_generation == 0:
            raise ClusterNotUpError(
                f"Cluster {name} is still being launched.", f"`anysky down {name}` ends that."
            )
        _require_stop(intake.world, cluster, _offer(tx, cluster))
        if cluster.wanted == "up":
            ending = Ending(f"{wish.caller.user} stopped the cluster", flush_seconds=wish.flush_seconds)
            cluster = outcomes.want(tx, cluster, "stopped", ending)
        elif cluster.status == ClusterStatus.STOPPED:
            events.record(tx, cluster.id, "done", f"Cluster {name} is stopped already")
        return cluster, []

    return await intake.accept("stop", name, wish, store)


async def down(intake: Intake, name: str, wish: DownWish) -> RequestInfo:
    def store(tx: Transaction) -> Stored:
        cluster, cause = existing(tx, name), f"{wish.caller.user} took the cluster down"
        if cluster.ending and cluster.ending.unsaved and not wish.purge:
            raise unsaved_writes.refusal(cluster)
        return outcomes.take_down(tx, cluster, cause, wish.purge, wish.flush_seconds), []

    return await intake.accept("down", name, wish, store)


async def autostop(intake: Intake, name: str, wish: AutostopWish) -> RequestInfo:
    def store(tx: Transaction) -> Stored:
        cluster = existing(tx, name)
        if cluster.status == ClusterStatus.STOPPED and wish.autostop.idle_seconds < 0:
            event: Event = ("note", f"{wish.caller.user} cancelled its deletion")
            return clusters.change(tx, cluster, event, down_after=None), []
        require_running(cluster)
        changes = autostop_changes(intake.world, cluster, _offer(tx, cluster), wish.autostop)
        _tell_what_it_takes(tx, intake.world, cluster, wish.autostop)
        event = ("note", f"{wish.caller.user} changed the autostop")
        return clusters.change(
            tx, cluster, event, settings_version=cluster.settings_version + 1, **changes
        ), []

    return await intake.accept("autostop", name, wish, store)


def _tell_what_it_takes(tx: Transaction, world: World, cluster: Cluster, wanted: Autostop | None) -> None:
    """What a plan would have said of this autostop, such as that a key goes to the nodes."""
    if wanted is None:
        return
    offer = _offer(tx, cluster)
    provider = world.providers.open(offer.cloud, latest_account(world, cluster))
    resources = cluster.resources[offer.alternative]
    known = provider.launch_notes(offer, resources, cluster.autostop)
    for text in provider.launch_notes(offer, resources, wanted):
        if text not in known:
            events.record(tx, cluster.id, "warning", text)


def autostop_changes(
    world: World, cluster: Cluster, offer: Offer, wanted: Autostop | None
) -> dict[str, object]:
    if wanted is None:
        return {}
    if wanted.idle_seconds < 0:
        return {"autostop": None, "down_after": None}
    require_cards_for(wanted, [offer])
    if not wanted.down:
        _require_stop(world, cluster, offer)
    if cluster.autostop and not wanted.hook:
        wanted = replace(wanted, hook=cluster.autostop.hook, hook_timeout=cluster.autostop.hook_timeout)
    return {"autostop": wanted, "down_after": wanted.down_after}


def require_cards_for(autostop: Autostop, offers: list[Offer]) -> None:
    if autostop.wait_for == "gpus" and not all(offer.accelerators for offer in offers):
        raise InvalidInputError(
            "Autostop cannot wait for the GPUs of a cluster that has none.", "Wait for `jobs`."
        )


async def cancel(intake: Intake, name: str, wish: CancelWish) -> RequestInfo:
    def store(tx: Transaction) -> Stored:
        cluster = existing(tx, name)
        unfinished = [job for job in jobs.still_open(tx, cluster.id) if not job.status.is_terminal()]
        chosen = unfinished if wish.all else _named(tx, cluster, wish.job_ids) or unfinished[-1:]
        if not chosen:
            events.record(tx, cluster.id, "done", f"No job on {name} is waiting or running")
        for job in chosen:
            if not job.status.is_terminal():
                outcomes.cancel_job(tx, cluster, job, f"{wish.caller.user} cancelled it")
        return cluster, [job.id for job in chosen]

    return await intake.accept("cancel", name, wish, store)


async def cancel_request(intake: Intake, request_id: str, user: str) -> RequestInfo:
    """Undoes what the request has begun: its job is cancelled, and machines that it alone asked for go."""

    def store(tx: Transaction) -> Request:
        request = requests.get(tx, request_id)
        assert request is not None
        tx.scope.require_own(request, f"Request {request_id}")
        if request.status != RequestStatus.RUNNING:
            return request
        if request.name not in outcomes.NEED_NODES:
            raise NotSupportedError(f"Request {request_id} is a {request.name}, which cannot be taken back.")
        cluster, cause = clusters.get(tx, request.cluster_id), f"{user} cancelled the {request.name}"
        requests.finish(tx, request, RequestCancelled(f"{outcomes.sentence(cause)}."))
        for job in _named(tx, cluster, request.job_ids):
            outcomes.cancel_job(tx, cluster, job, cause)
        is_awaited = any(other.name in outcomes.NEED_NODES for other in requests.running_for(tx, cluster.id))
        if cluster.wanted == "up" and cluster.up_generation < cluster.generation and not is_awaited:
            if not cluster.up_generation:
                outcomes.want(tx, cluster, "down", Ending(cause))
            elif can_stop(intake.world, _offer(tx, cluster)):  # or else it never was stopped
                outcomes.want(tx, cluster, "stopped", Ending(cause))
        return requests.get(tx, request_id) or request

    request = await intake.world.database.run(store)
    intake.plane.wake(request.cluster_id)
    return views.request_info(request)


def _named(tx: Transaction, cluster: Cluster, job_ids: list[int]) -> list[Job]:
    found = {job_id: jobs.get(tx, cluster.id, job_id) for job_id in job_ids}
    if missing := [str(job_id) for job_id, job in found.items() if job is None]:
        hint = f"`anysky queue {cluster.name}` lists its jobs. Nothing was cancelled."
        raise JobNotFound(f"Cluster {cluster.name} has no job {', '.join(missing)}.", hint)
    return [job for job in found.values() if job]


def _offer(tx: Transaction, cluster: Cluster) -> Offer:
    offer = views.present_offer(cluster, clusters.group_in_use(tx, cluster.id))
    assert offer is not None
    return offer


def _require_stop(world: World, cluster: Cluster, offer: Offer) -> None:
    can = world.providers.driver(offer.cloud).capabilities
    if not can_stop(world, offer):
        kind = "such machines" if not offer.is_stoppable else "spot machines" if can.stop else "machines"
        raise NotSupportedError(
            f"Cluster {cluster.name} cannot be stopped: {offer.cloud} does not stop {kind}.",
            "Take it down instead, now with `anysky down` or later with `anysky autostop --down`.",
        )
