"""What a replica's cluster, its job and the gateway's probes say has become of it."""

from anysky.api.services import REPLICA_JOB, ReplicaStatus
from anysky.api.statuses import JobStatus
from anysky.control.clusters.keepers import why_lost
from anysky.control.services.fleet import Fleet
from anysky.gateway.contract import Report
from anysky.spec.config import Config
from anysky.state import jobs
from anysky.state.rows import Job
from anysky.state.services import Replica

# A replacement that has served for this long clears its version's run of failures.
_STEADY_SECONDS = 300.0
# It may be this computer that is offline, so a silent node is kept for this long, or until it is replaced.
_MISSING_SECONDS = 3600.0


def observe(fleet: Fleet, replica: Replica, report: Report | None, watched_since: float) -> None:
    """`report` is None while the gateway is out of reach, and then no probe counts as failed.

    Nor does one until it has had time to pass since `watched_since`: this computer may just have woken.
    """
    cluster = fleet.clusters[replica.id]
    if replica.state in ("starting", "ready"):
        job = jobs.get(fleet.tx, cluster.id, REPLICA_JOB)
        assert job is not None
        has_ended = _has_ended(fleet, replica, job)
        replica = fleet.replicas[replica.id]
        if not has_ended and replica.port is None:
            _heed_silence(fleet, replica, watched_since)
        elif not has_ended and report is not None and (seen := report.targets.get(replica.id)):
            if seen.is_healthy:
                _heed_passed_probe(fleet, replica)
            elif seen.failure is not None:  # a gateway that has just started has not asked it yet
                _heed_failed_probe(fleet, replica, job, seen.failure, watched_since)
    if (replica := fleet.replicas[replica.id]).state == "draining":
        _finish_draining(fleet, replica, report)
    if cluster.ended_at is not None:
        fleet.change_replica(replica, ("note", f"Replica {replica.id} is gone"), state="gone")


def _has_ended(fleet: Fleet, replica: Replica, job: Job) -> bool:
    cluster = fleet.clusters[replica.id]
    if cluster.ending and cluster.ending.error:
        fleet.drain(replica, cluster.ending.error.message, ReplicaStatus.FAILED_PROVISION)
    elif cluster.ending and cluster.last_use in ("anysky down", "anysky stop"):
        fleet.drain(replica, cluster.ending.cause)
    elif cause := why_lost(cluster, fleet.groups[replica.id]) or (job.interruption and job.reason):
        fleet.drain(replica, cause, ReplicaStatus.PREEMPTED)
    # A script that succeeds may have left its server running, so the probes decide.
    elif job.status.is_terminal() and job.status != JobStatus.SUCCEEDED:
        reason = (job.reason or "its script has ended") + _on_its_port(fleet, replica, job)
        fleet.drain(replica, reason, ReplicaStatus.FAILED)
    else:
        if job.status in (JobStatus.RUNNING, JobStatus.SUCCEEDED):
            fleet.change_replica(replica, None, port=job.port)
        return False
    return True


def _heed_silence(fleet: Fleet, replica: Replica, watched_since: float) -> None:
    """Until `run` has begun there is no probe to fail."""
    cluster = fleet.clusters[replica.id]
    if cluster.troubled_since is not None:
        patience = Config(cluster.config).get("provision.lost_node_timeout")
        if _has_come(fleet, max(cluster.troubled_since, watched_since) + patience):
            fleet.drain(replica, cluster.reason or "it cannot be reached", ReplicaStatus.FAILED_PROVISION)


def _heed_passed_probe(fleet: Fleet, replica: Replica) -> None:
    if replica.state == "starting":
        fleet.admit(replica)
    version, since = fleet.versions[replica.version], fleet.replicas[replica.id].since
    # One that was ready before the last failure says nothing about whether new ones can start.
    if version.failures and since >= version.not_before and _has_come(fleet, since + _STEADY_SECONDS):
        fleet.change_version(replica.version, failures=0, reason=None)
    news = f"Replica {replica.id} answers its probe again"
    fleet.change_replica(replica, ("done", news) if replica.state == "ready" else None, silent_since=None)


def _heed_failed_probe(fleet: Fleet, replica: Replica, job: Job, failure: str, watched_since: float) -> None:
    probe, is_starting = fleet.front(replica.version).spec.readiness_probe, replica.state == "starting"
    since = fleet.tx.now if replica.silent_since is None else replica.silent_since
    news = f"Replica {replica.id} fails its probe: {failure}"
    fleet.change_replica(replica, None if is_starting else ("warning", news), silent_since=since)
    patience = probe.initial_delay_seconds if is_starting else probe.consecutive_failure_threshold_timeout
    one_probe = probe.endpoint_probe_interval_seconds + probe.timeout_seconds
    due = max(since + patience, watched_since + min(patience, 2 * one_probe))
    if not _has_come(fleet, due):
        return
    if is_starting:
        reason = f"it was not ready in {patience:g} s: {failure}{_on_its_port(fleet, replica, job)}"
        fleet.drain(replica, reason, ReplicaStatus.FAILED_INITIAL_DELAY)
    elif _may_come_back(fleet, replica, since) and not _has_come(fleet, due + _MISSING_SECONDS):
        fleet.missing.append(replica)
    else:
        fleet.drain(replica, f"its probe failed for {patience:g} s: {failure}", ReplicaStatus.FAILED_PROBING)


def _may_come_back(fleet: Fleet, replica: Replica, silent_since: float) -> bool:
    """A machine that has come up since shows that the fault is not on this side."""
    is_replaced = any(
        each.up_generation and each.launched_at > silent_since for each in fleet.clusters.values()
    )
    return fleet.clusters[replica.id].troubled_since is not None and not is_replaced


def _has_come(fleet: Fleet, moment: float) -> bool:
    """If not, there is a step then."""
    if fleet.tx.now < moment:
        fleet.effects.due.append(moment)
    return fleet.tx.now >= moment


def _on_its_port(fleet: Fleet, replica: Replica, job: Job) -> str:
    usual = fleet.front(replica.version).spec.ports
    if replica.state != "starting" or job.port in (None, usual):
        return ""
    return f" (port {usual} was taken on its host, so it had to listen on $ANYSKY_PORT, {job.port})"


def _finish_draining(fleet: Fleet, replica: Replica, report: Report | None) -> None:
    is_shut = report is not None and report.revision > replica.last_revision
    seen = report.targets.get(replica.id) if report else None
    due = replica.since + fleet.front(fleet.service.version).spec.load_balancer.drain_timeout_seconds
    is_empty = is_shut and not (seen and seen.in_flight)
    if is_empty or fleet.clusters[replica.id].ending is not None or _has_come(fleet, due):
        fleet.dismiss(replica, replica.reason or "")
