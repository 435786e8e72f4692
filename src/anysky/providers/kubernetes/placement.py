"""Decides all that is made for a group, and where."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import msgspec

from anysky.agent.containers.engine import Login
from anysky.api.plans import Offer
from anysky.nodes.ssh_dial import Notebook
from anysky.providers.containers import registry_logins
from anysky.providers.contract import GroupSpec
from anysky.providers.errors import BadRequest
from anysky.providers.kubernetes import accelerators, docker_sidecar, fuse_sidecar, scheduling, startup
from anysky.providers.kubernetes.api import Api, Object
from anysky.providers.kubernetes.connections import Connection
from anysky.providers.kubernetes.labels import CLUSTER, FACTS, GROUP, MANAGED
from anysky.providers.kubernetes.pod import Pod, configured_main
from anysky.providers.kubernetes.settings import Settings
from anysky.providers.kubernetes.volume_mounts import mount_volumes
from anysky.spec.config_merge import merge
from anysky.spec.containers import DEFAULT_CPU_IMAGE, image_or_default
from anysky.spec.resources import ResourceSpec

_AMD_IMAGE = "rocm/dev-ubuntu-24.04:6.4"
# Long enough to read why a pod ended. A load balancer goes on billing until then.
KEPT_SECONDS = 15
_OWN_VOLUME = "anysky"
_POD_ANNOTATIONS = {
    # An autoscaler that packs nodes more tightly would end the task.
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    # A mesh's proxy in an ordinary container would keep the pod, and its GPUs, after autodown.
    "sidecar.istio.io/nativeSidecar": "true",
    "config.alpha.linkerd.io/proxy-enable-native-sidecar": "true",
}


class Placed(msgspec.Struct, kw_only=True, frozen=True):
    context: str
    fingerprint: str
    kubeconfigs: list[str]
    namespace: str
    metadata: Object  # of every object
    ports: str = "podip"
    job: Object = {}
    # By kind, such as `secrets`. The Job owns them all, but its pods need the first lot to be there already.
    prerequisites: list[tuple[str, Object]] = []
    companions: list[tuple[str, Object]] = []
    provision_seconds: float = -1
    admission_seconds: float = -1
    image_key: str = ""
    supplied: startup.Lacks = startup.Lacks()
    files: dict[str, str] = {}


def placed(group: GroupSpec) -> Placed:
    return msgspec.convert(group.placement, Placed)


async def place(
    connection: Connection, paths: Sequence[str], settings: Settings, notebook: Notebook, group: GroupSpec
) -> Placed:
    context = connection.api.context
    needs = scheduling.needs_of(group, await connection.inventory.nodes(), settings)
    metadata = _metadata(settings, group)
    pod = _pod(settings, group, needs)
    pod.metadata = merge(merge(metadata, pod.metadata), {"labels": {**MANAGED, GROUP: group.name}})
    mount_volumes(pod, group.fittings.volumes, context.fingerprint, settings.namespace)
    scheduling.constrain(pod.spec, needs, {GROUP: group.name})
    if accelerators.NVIDIA in needs.devices and await connection.has_nvidia_runtime():
        pod.spec.setdefault("runtimeClassName", "nvidia")
    key = startup.image_key(context.name, pod.spec)
    supplied = _supply(pod, await startup.recall(notebook, key), settings, group)
    fuse_sidecar.add(pod, group.fittings.fuse_folders, settings.python_image)
    docker_sidecar.add(pod, settings)
    prerequisites, companions = [], []
    if login := registry_logins.login_of(group):
        pod.spec.setdefault("imagePullSecrets", []).append({"name": group.name})
        prerequisites.append(("secrets", _pull_secret({**metadata, "name": group.name}, login)))
    if group.count > 1:
        pod.spec["subdomain"] = group.name
        companions.append(("services", _name_service({**metadata, "name": group.name})))
    is_copied = settings.identity == "LOCAL_CREDENTIALS"
    return Placed(
        context=context.name,
        fingerprint=context.fingerprint,
        kubeconfigs=list(paths),
        namespace=settings.namespace,
        metadata=metadata,
        ports=settings.get("ports", "loadbalancer"),
        job=_job(pod, metadata, settings, group),
        prerequisites=prerequisites,
        companions=companions,
        provision_seconds=settings.provision_seconds,
        admission_seconds=settings.admission_seconds,
        image_key=key,
        supplied=supplied,
        files={".kube/config": await _kubeconfig(connection.api, settings.namespace)} if is_copied else {},
    )


def _metadata(settings: Settings, group: GroupSpec) -> Object:
    custom = settings.get("custom_metadata", {})
    if not all(key in ("labels", "annotations") and isinstance(custom[key], dict) for key in custom):
        raise BadRequest("`kubernetes.custom_metadata` takes only the maps `labels` and `annotations`")
    own = {**MANAGED, GROUP: group.name, CLUSTER: group.cluster_name[:63].rstrip("-_.")}
    return {
        "labels": _texts({**custom.get("labels", {}), **group.resources.labels, **own}),
        "annotations": _texts(custom.get("annotations", {})),
    }


def _texts(values: dict[str, Any]) -> dict[str, str]:
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}


def _pod(settings: Settings, group: GroupSpec, needs: scheduling.Needs) -> Pod:
    defaults: Object = {"enableServiceLinks": False}
    if group.resources.priority_class and not settings.queue:
        defaults["priorityClassName"] = group.resources.priority_class
    if settings.identity not in ("NO_UPLOAD", "LOCAL_CREDENTIALS", "SERVICE_ACCOUNT"):
        defaults["serviceAccountName"] = settings.identity
    elif settings.identity != "SERVICE_ACCOUNT" and not settings.get("pod_config.spec.serviceAccountName"):
        defaults["automountServiceAccountToken"] = False
    main = {
        "image": default_image(settings, group.offer, group.resources),
        "command": startup.command(group),
        "resources": _sizes(settings, group, needs),
    }
    pod = Pod(defaults, main, settings.get("pod_config", {}))
    pod.main["image"] = registry_logins.named_image(group) or pod.main["image"]
    pod.mount(_OWN_VOLUME, {"emptyDir": {}}, startup.VOLUME_PATH)
    pod.mount("anysky-shm", {"emptyDir": {"medium": "Memory"}}, "/dev/shm")
    if accelerators.NVIDIA not in {*needs.devices, *pod.main["resources"].get("limits", ())}:
        pod.set_variable("NVIDIA_VISIBLE_DEVICES", "none")  # CUDA images ask for all of the node's cards
    given = {
        key: value
        for key, value in _POD_ANNOTATIONS.items()
        if key not in settings.get("custom_metadata.annotations", ())
    }
    pod.metadata = merge({"annotations": given}, pod.metadata)
    return pod


def default_image(settings: Settings, offer: Offer, resources: ResourceSpec) -> str:
    if configured := configured_main(settings.get("pod_config", {})).get("image"):
        return str(configured)
    name = next(iter(offer.accelerators or {}), "")
    if name.startswith("tpu-"):
        return DEFAULT_CPU_IMAGE
    return _AMD_IMAGE if accelerators.is_amd(name) else image_or_default(resources, offer.region)


def _sizes(settings: Settings, group: GroupSpec, needs: scheduling.Needs) -> Object:
    def amounts(factor: float) -> dict[str, str]:
        cpus, memory_gb = (factor * (size or 1) for size in (group.offer.cpus, group.offer.memory_gb))
        return {"cpu": f"{max(round(cpus * 1000), 1)}m", "memory": f"{max(int(memory_gb * 1024), 1)}Mi"}

    devices = {name: str(count) for name, count in needs.devices.items()}
    disk = {"ephemeral-storage": f"{size}Gi"} if (size := group.resources.ephemeral_storage) else {}
    factor = settings.limit_factor
    return {"requests": amounts(1) | disk, "limits": (amounts(factor) if factor else {}) | devices}


def _supply(pod: Pod, lacks: startup.Lacks, settings: Settings, group: GroupSpec) -> startup.Lacks:
    if lacks.python:
        image = settings.python_image
        pod.add_preparation("python", image, startup.python_command(), _OWN_VOLUME, startup.VOLUME_PATH)
    folders = startup.folders_to_supply(lacks, group.fittings.folders)
    for number, folder in enumerate(folders):
        pod.mount(f"anysky-folder-{number}", {"emptyDir": {}}, folder)
    return startup.Lacks(lacks.python, tuple(folders))


def _job(pod: Pod, metadata: Object, settings: Settings, group: GroupSpec) -> Object:
    facts = {"cluster": group.cluster_name, "owner": group.owner, "spot": group.offer.use_spot}
    facts |= {"accelerators": group.offer.accelerators, "ports": settings.get("ports", "loadbalancer")}
    metadata = merge(metadata, {"name": group.name, "annotations": {FACTS: json.dumps(facts)}})
    # Kueue looks for its labels on the Job, where SkyPilot's users have put them on the pod.
    labels = pod.metadata["labels"]
    queueing = {key: labels.pop(key) for key in list(labels) if key.startswith("kueue.x-k8s.io/")}
    if settings.queue:
        queueing["kueue.x-k8s.io/queue-name"] = settings.queue
        if group.resources.priority_class:
            queueing["kueue.x-k8s.io/priority-class"] = group.resources.priority_class
    spec = {
        "completionMode": "Indexed",
        "completions": group.count,
        "parallelism": group.count,
        # No pod is replaced, and one that fails takes no other with it: the head holds the logs.
        "backoffLimitPerIndex": 0,
        "podReplacementPolicy": "Failed",
        "ttlSecondsAfterFinished": KEPT_SECONDS,
        "suspend": "kueue.x-k8s.io/queue-name" in queueing,
        "template": pod.template,
    }
    metadata = merge(metadata, {"labels": queueing})
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _name_service(metadata: Object) -> Object:
    """Gives each pod the name GROUP-RANK.GROUP in the cluster's DNS."""
    spec = {"clusterIP": "None", "selector": {GROUP: metadata["name"]}, "publishNotReadyAddresses": True}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _pull_secret(metadata: Object, login: Login) -> Object:
    server = "https://index.docker.io/v1/" if login["server"] == registry_logins.HUB else login["server"]
    auths = {server: {"auth": _base64(f"{login['username']}:{login['password']}".encode())}}
    data = {".dockerconfigjson": _base64(json.dumps({"auths": auths}).encode())}
    kind = "kubernetes.io/dockerconfigjson"
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data}


async def _kubeconfig(api: Api, namespace: str) -> str:
    """Of this one context. A plugin would not run in the pod, so what it last gave takes its place."""
    context, proof = api.context, await api.credentials.proof()
    kept = ("insecure-skip-tls-verify", "tls-server-name")
    cluster = {"server": context.server, **{k: context.cluster[k] for k in kept if k in context.cluster}}
    if authority := context.pem(context.cluster, "certificate-authority"):
        cluster["certificate-authority-data"] = _base64(authority)
    user: Object = {key: context.user[key] for key in ("as", "as-groups") if key in context.user}
    user |= {"token": proof.token} if proof.token else {}
    if proof.certificate and proof.key:
        user |= {"client-certificate-data": _base64(proof.certificate), "client-key-data": _base64(proof.key)}
    name = context.name
    entries = {
        "cluster": cluster,
        "user": user,
        "context": {"cluster": name, "user": name, "namespace": namespace},
    }
    lists = {f"{kind}s": [{"name": name, kind: entry}] for kind, entry in entries.items()}
    return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": name, **lists}, indent=2)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
