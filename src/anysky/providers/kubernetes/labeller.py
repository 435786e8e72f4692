"""Labels GPU nodes with their model, which a short Job on each reads from nvidia-smi."""

import asyncio
import re

from anysky.api.records import HostInfo
from anysky.planner.accelerators import canonical_name
from anysky.providers.errors import BadRequest, ProviderError
from anysky.providers.kubernetes import accelerators, pod_states
from anysky.providers.kubernetes.api import Api, Forbidden, Object, path_of
from anysky.providers.kubernetes.connections import Connection
from anysky.providers.kubernetes.inventory import KubeNode
from anysky.providers.kubernetes.labels import MANAGED
from anysky.providers.kubernetes.pod import Pod
from anysky.providers.kubernetes.settings import Settings

_LABELLER = "anysky/labeller"
_IMAGE = "nvidia/cuda:12.2.2-base-ubuntu22.04"
_QUERY = (
    "exec nvidia-smi --query-gpu=name,memory.total --format=csv,noheader,nounits >/dev/termination-log 2>&1"
)
_SECONDS = 600
_AT_ONCE = 20


async def label_nodes(connection: Connection, settings: Settings) -> list[HostInfo]:
    api, nodes = connection.api, await connection.inventory.nodes()
    if nodes is None:
        raise Forbidden(f"context {api.context.name} may not list nodes")
    taken, _ = await connection.inventory.taken(settings.namespace)
    has_runtime, turn = await connection.has_nvidia_runtime(), asyncio.Semaphore(_AT_ONCE)

    async def label(node: KubeNode) -> HostInfo:
        assert node.kind is not None
        is_done, detail = True, f"{node.kind.name}, as it was"
        try:
            if node.kind.name == accelerators.UNLABELLED:
                async with turn:
                    job = _job(node, settings, has_runtime, has_free_card=taken[node.name] < node.devices)
                    detail = await _label(api, settings, node, job)
        except ProviderError as error:
            is_done, detail = False, error.message
        return HostInfo(pool=api.context.name, host=node.name, ok=is_done, detail=detail)

    return await asyncio.gather(*(label(node) for node in sorted(nodes, key=lambda n: n.name) if node.kind))


async def remove_jobs(api: Api, namespace: str) -> None:
    for job in await api.items(path_of("jobs", namespace), labelSelector=_LABELLER):
        await api.delete(path_of("jobs", namespace, job["metadata"]["name"]))


async def _label(api: Api, settings: Settings, node: KubeNode, job: Object) -> str:
    name = (await api.create(path_of("jobs", settings.namespace), job))["metadata"]["name"]
    try:
        said = await _answer(api, settings, name)
    finally:
        await api.delete(path_of("jobs", settings.namespace, name))
    cards = re.findall(r"(?m)^(.+), (\S+)$", said)
    models = {canonical_name(model, int(size) / 1024 if size.isdecimal() else None) for model, size in cards}
    if len(models) != 1:
        raise BadRequest(
            f"a label names one model, and nvidia-smi shows {', '.join(sorted(models)) or 'none'}"
        )
    model = models.pop()
    labels = {accelerators.OWN_LABEL: model.lower()}
    await api.patch(path_of("nodes", name=node.name), {"metadata": {"labels": labels}})
    return model


async def _answer(api: Api, settings: Settings, job: str) -> str:
    began, selector = api.now(), f"batch.kubernetes.io/job-name={job}"
    while (waited := api.now() - began) < _SECONDS:
        pods = await api.items(path_of("pods", settings.namespace), labelSelector=selector)
        if not pods and waited > 30:
            raise ProviderError("its Job got no pod: see the namespace's events")
        for pod in pods:
            verdict = pod_states.of_pod(
                pod, pod_states.ProviderTimeouts(api.now(), settings.provision_seconds), []
            )
            if verdict.has_released_itself:
                return str(pod_states.end_of(pod).get("message", ""))
            if verdict.failure or verdict.state in ("gone", "unknown"):
                raise ProviderError(verdict.reason or "its pod ended")
        await asyncio.sleep(0.25 if waited < 5 else 2)
    raise ProviderError(f"nvidia-smi had not answered after {_SECONDS} s")


def _job(node: KubeNode, settings: Settings, has_runtime: bool, has_free_card: bool) -> Object:
    if node.kind is None or node.kind.resource != accelerators.NVIDIA:
        raise BadRequest(f"it has no NVIDIA GPU: set its label {accelerators.OWN_LABEL} yourself")
    if not node.takes_pods:
        raise BadRequest("it is cordoned, or not ready")
    small = {"cpu": "50m", "memory": "128Mi"}
    main = {
        "image": _IMAGE,
        "command": ["sh", "-c", _QUERY],
        "resources": {"requests": small, "limits": {accelerators.NVIDIA: "1"} if has_free_card else {}},
    }
    defaults = {"automountServiceAccountToken": False, "tolerations": [{"operator": "Exists"}]}
    pod = Pod(
        defaults | ({"runtimeClassName": "nvidia"} if has_runtime else {}),
        main,
        settings.get("pod_config", {}),
    )
    for key in ("nodeSelector", "affinity"):
        pod.spec.pop(key, None)
    pod.spec["nodeName"] = node.name
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": _SECONDS, "ttlSecondsAfterFinished": 60}
    metadata = {"generateName": "anysky-gpus-", "labels": {**MANAGED, _LABELLER: "true"}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {**spec, "template": pod.template},
    }
