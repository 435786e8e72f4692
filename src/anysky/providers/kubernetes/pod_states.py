"""What a pod's status says about the node that it is, with each trouble under Kubernetes' name for it."""

import re
from dataclasses import dataclass
from datetime import datetime

from anysky.nodes.holder import TOLD_TO_END
from anysky.providers.contract import NodeState
from anysky.providers.errors import BadRequest, NoCapacity, ProviderError, QuotaExceeded
from anysky.providers.kubernetes import startup
from anysky.providers.kubernetes.api import Object
from anysky.providers.kubernetes.pod import MAIN

# From the time that a pod has a node: for a start that has met a warning, and for any, pulling included.
TROUBLED_START_SECONDS = 120
START_SECONDS = 3600
_PREEMPTING_SECONDS = 300
_HOPELESS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError", "CrashLoopBackOff")
_PULL_REFUSED = re.compile(
    "not found|denied|unauthorized|forbidden|manifest unknown|no match for", re.IGNORECASE
)
# The kubelet tries these again, and keeps the layers that it has.
_PULL_INTERRUPTED = re.compile(
    r"QPS exceeded|unexpected EOF|connection reset|TLS handshake timeout|context canceled|: 50[0234] ",
    re.IGNORECASE,
)
_INTERRUPTED_PULL_SECONDS = 900
# A pod starts despite these warnings, which may be repeated all through a long pull.
_HARMLESS = (
    *("FailedScheduling", "DNSConfigForming", "MissingClusterDNS", "FailedToRetrieveImagePullSecret"),
    "VolumePermissionChangeInProgress",
)
_DISRUPTIONS = {
    "EvictionByEvictionAPI": "Evicted",
    "TerminationByKubelet": "Evicted",
    "PreemptionByScheduler": "Preempted",
    "DeletionByTaintManager": "NodeLost",
    "DeletionByPodGC": "NodeLost",
}


@dataclass(frozen=True)
class Verdict:
    state: NodeState
    reason: str | None = None
    failure: ProviderError | None = None
    since: float | None = None
    is_preempted: bool = False
    has_released_itself: bool = False
    lacks: startup.Lacks | None = None
    events_may_tell: bool = False


@dataclass(frozen=True)
class ProviderTimeouts:
    now: float
    seconds: float  # for finding room; negative for ever

    def is_over(self, start: str | None, at_least: float = 0) -> bool:
        return self.seconds >= 0 and self.age(start) >= max(self.seconds, at_least)

    def age(self, start: str | None) -> float:
        return self.now - (moment(start) or self.now)


def moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def condition(subject: Object, name: str) -> Object:
    conditions = subject.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each["type"] == name), {})


def end_of(pod: Object) -> Object:
    """How the task's container ended. Empty if it has not."""
    return _main_state(pod).get("terminated") or {}


def _main_state(pod: Object) -> Object:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((each["state"] for each in statuses if each["name"] == MAIN), {})


def of_pod(pod: Object, patience: ProviderTimeouts, events: list[Object]) -> Verdict:
    status = pod.get("status", {})
    if end_of(pod) or status.get("phase") in ("Failed", "Succeeded"):
        return _ended(pod)
    # Only the control plane, giving up on a kubelet, makes a pod unready whose containers are ready.
    readiness = [condition(pod, name) for name in ("Ready", "ContainersReady")]
    is_lost = [each.get("status") for each in readiness] == ["False", "True"] and not readiness[0].get(
        "reason"
    )
    if is_lost or status.get("phase") == "Unknown":
        return Verdict("unknown", f"NodeLost: Kubernetes no longer hears from node {_node_of(pod)}")
    if pod["metadata"].get("deletionTimestamp"):
        return Verdict("stopping", _disruption(pod) or "its pod is being deleted")
    if "running" in _main_state(pod) and status.get("podIP"):
        return Verdict("running")
    return _starting(pod, patience, events) if _node_of(pod) else _unscheduled(pod, patience)


def of_deleted_pod(last_seen: Object | None) -> Verdict:
    if last_seen is None:
        return Verdict("gone", "its pod was deleted or evicted, and Kubernetes no longer says which")
    metadata = {"deletionTimestamp": "by now", **last_seen["metadata"]}
    return _ended({**last_seen, "metadata": metadata})


def of_uncreated_pod(job: Object, patience: ProviderTimeouts, events: list[Object]) -> Verdict:
    """The Job's controller tells of a pod that it may not create only in an event."""
    refusals = [each for each in events if each.get("reason") == "FailedCreate"]
    started = job.get("status", {}).get("startTime") or job["metadata"]["creationTimestamp"]
    if not refusals:
        is_stuck = patience.is_over(started, TROUBLED_START_SECONDS)
        failure = ProviderError("Kubernetes has not created the Job's pods") if is_stuck else None
        return Verdict("pending", "waiting for the pods to be created", failure)
    said = _tidy(refusals[-1].get("message"))
    cause = said.partition(" is forbidden: ")[2] or said.removeprefix("Error creating: ")
    if "exceeded quota" in cause:
        return _waiting(QuotaExceeded(cause, scope="offer"), patience.is_over(started))
    is_passing = "forbidden" not in said or re.search('status unknown for quota|"default" not found', said)
    hint = "Set `kubernetes.set_pod_resource_limits: true`." if "must specify limits" in said else None
    refusal = BadRequest(f"FailedCreate: {cause}", hint, scope="offer")
    return _waiting(refusal, not is_passing or patience.age(started) > TROUBLED_START_SECONDS)


def _waiting(trouble: ProviderError, is_final: bool) -> Verdict:
    return Verdict("pending", trouble.message, trouble if is_final else None)


def _unscheduled(pod: Object, patience: ProviderTimeouts) -> Verdict:
    scheduled, created = condition(pod, "PodScheduled"), pod["metadata"]["creationTimestamp"]
    if scheduled.get("reason") != "Unschedulable":
        gated = scheduled.get("reason") == "SchedulingGated"
        trouble = NoCapacity("SchedulingGated" if gated else "waiting for the scheduler", scope="offer")
        return _waiting(
            trouble, patience.is_over(created, START_SECONDS if gated else TROUBLED_START_SECONDS)
        )
    cause = re.split(r"\.? (?:no new claims|preemption:)", _tidy(scheduled.get("message")))[0].rstrip(".,")
    is_under_way = pod["status"].get("nominatedNodeName") or "unbound immediate Persistent" in cause
    is_final = patience.is_over(created, _PREEMPTING_SECONDS if is_under_way else 0)
    return _waiting(NoCapacity(f"Unschedulable: {cause}", scope="offer"), is_final)


def _starting(pod: Object, patience: ProviderTimeouts, events: list[Object]) -> Verdict:
    status, since = pod["status"], condition(pod, "PodScheduled").get("lastTransitionTime")
    waited = patience.age(since or pod["metadata"]["creationTimestamp"])
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = each.get("state", {}).get("waiting", {})
        name, said = waiting.get("reason"), _tidy(waiting.get("message"))
        if name in ("ErrImagePull", "ImagePullBackOff"):
            at_least = _INTERRUPTED_PULL_SECONDS if _PULL_INTERRUPTED.search(said) else 0
            is_final = bool(_PULL_REFUSED.search(said)) or patience.is_over(since, at_least)
            return _waiting(_pull_failure(each, said), is_final or waited > START_SECONDS)
        if name in (*_HOPELESS, "CreateContainerError", "RunContainerError"):
            trouble = BadRequest(f"{name}: {said}", scope="offer")
            return _waiting(trouble, name in _HOPELESS or waited > TROUBLED_START_SECONDS)
    latest = next((each for each in reversed(events) if each.get("reason") not in _HARMLESS), {})
    said = _tidy(latest.get("message"))
    if latest.get("type") == "Warning":
        is_missing = latest.get("reason") == "FailedMount" and said.endswith("not found")
        is_final = waited > TROUBLED_START_SECONDS or (is_missing and patience.is_over(since))
        return _waiting(ProviderError(f"{latest.get('reason')}: {said}"), is_final)
    doing = said[0].lower() + said[1:] if latest.get("reason") == "Pulling" else "starting the pods"
    failure = ProviderError(f"still {doing} after {START_SECONDS} s") if waited > START_SECONDS else None
    return Verdict("pending", doing, failure, events_may_tell=waited >= 2)


def _pull_failure(container: Object, said: str) -> ProviderError:
    hint = "Check its name, and give a login with SKYPILOT_DOCKER_USERNAME, _PASSWORD and _SERVER."
    if container["name"] == "python":
        hint = "It brings Python to an image with none. Name another with `kubernetes.python_image`."
    cause = said.rpartition("failed to resolve reference ")[2].partition('": ')[2] or said
    return BadRequest(f"ImagePullBackOff: cannot pull {container['image']}: {cause}", hint, scope="offer")


def _ended(pod: Object) -> Verdict:
    ended = end_of(pod)
    status, since, code = pod["status"], moment(ended.get("finishedAt")), ended.get("exitCode")
    since = since if since and since > 0 else None
    said = _tidy(ended.get("message"))
    if code == 0:
        return Verdict("gone", since=since, has_released_itself=True)
    if disruption := _disruption(pod):
        # A pod that is evicted for using more than its own limit would be so again.
        is_preempted = not re.search("exceed(s|ed) (the|its)( \\w+)* limit", disruption)
        return Verdict("gone", disruption, since=since, is_preempted=is_preempted)
    # The runtime says so of any container that once lost a process, whatever ended it later.
    is_deleted = bool(pod["metadata"].get("deletionTimestamp"))
    ran_out = ended.get("reason") == "OOMKilled" and not (is_deleted and code == TOLD_TO_END)
    if code == startup.IMAGE_LACKS and not ran_out:
        return Verdict("gone", since=since, lacks=startup.Lacks.told(ended.get("message", "")))
    failure: ProviderError = ProviderError(f"its container ended with exit code {code}{said and f': {said}'}")
    if status.get("reason"):  # the kubelet did not admit it, or its deadline passed
        kind = NoCapacity if status["reason"].startswith("OutOf") else ProviderError
        failure = kind(f"{status['reason']}: {_tidy(status.get('message'))}", scope="offer")
    elif ran_out:
        failure = ProviderError("OOMKilled: the pod ran out of memory", "Ask for more with `--memory`.")
    elif preparation := _failed_preparation(status):
        failure = preparation
    elif ended.get("reason") in ("StartError", "ContainerCannotRun"):
        cause = "the image has no bash, which anysky needs" if '"bash"' in said else said
        failure = BadRequest(f"StartError: {cause}", scope="offer")
    elif is_deleted:
        failure = ProviderError("its pod was deleted from outside")
    return Verdict("gone", failure.message, failure, since=since)


def _failed_preparation(status: Object) -> ProviderError | None:
    """Sidecars are stopped when the pod ends, so only what failed before the task's container counts."""
    has_begun = any("waiting" not in each["state"] for each in status.get("containerStatuses", ()))
    for each in () if has_begun else reversed(status.get("initContainerStatuses", ())):
        if (ended := each["state"].get("terminated")) and ended["exitCode"]:
            said = _tidy(ended.get("message"))[-300:] or f"exit code {ended['exitCode']}"
            return BadRequest(f"Init:{ended.get('reason')}: container {each['name']}: {said}", scope="offer")
    return None


def _disruption(pod: Object) -> str | None:
    status, target = pod["status"], condition(pod, "DisruptionTarget")
    if status.get("reason") == "Evicted":
        return f"Evicted: {_tidy(status.get('message'))}"
    if target.get("status") != "True":
        return None
    name = _DISRUPTIONS.get(target.get("reason", ""), target.get("reason"))
    return f"{name} on node {_node_of(pod)}: {_tidy(target.get('message'))}"


def _node_of(pod: Object) -> str | None:
    name: str | None = pod["spec"].get("nodeName")
    return name


def _tidy(text: str | None) -> str:
    return " ".join((text or "").split()).rstrip(".")
