"""The privileged container that mounts buckets for a pod, so that the task's own needs no privilege.

It only hands out FUSE descriptors for the pod's own empty volumes. rclone and its keys stay with the task.
"""

import inspect
from collections.abc import Sequence
from urllib.parse import quote

from anysky.agent.buckets import fusermount
from anysky.providers.fuse import FuseTrouble
from anysky.providers.kubernetes.api import Api
from anysky.providers.kubernetes.pod import Pod
from anysky.providers.kubernetes.startup import verbatim

NAME = "mounter"
_SOCKET_FOLDER = "/run/anysky-mounter"
_SOCKET = f"{_SOCKET_FOLDER}/socket"
_ANY_TARGET = "/anysky-buckets"  # for targets in the home, and those of later launches, which are links to it
_SIZE = {"cpu": "10m", "memory": "32Mi"}


def add(pod: Pod, targets: Sequence[str], python_image: str) -> None:
    if not targets:
        return
    folders = [_ANY_TARGET, *sorted({each.rstrip("/") for each in targets if each.startswith("/")})]
    mounts = [{"name": NAME, "mountPath": _SOCKET_FOLDER}]
    pod.mount(NAME, {"emptyDir": {}}, _SOCKET_FOLDER)
    for number, folder in enumerate(folders):
        name = f"anysky-bucket-{number}"
        pod.add_volume(name, {"emptyDir": {}})
        pod.mount(name, {"emptyDir": {}}, folder, mountPropagation="HostToContainer")
        mounts.append({"name": name, "mountPath": folder, "mountPropagation": "Bidirectional"})
    pod.set_variable(fusermount.SOCKET_VARIABLE, _SOCKET)
    # Given whole, since a file that the task could change must not run with privilege.
    source = inspect.getsource(fusermount)
    command = ["python3", "-I", "-S", "-c", source, "serve", _SOCKET, *folders]
    pod.add_sidecar(
        {
            "name": NAME,
            "image": python_image,
            "command": verbatim(command),
            "securityContext": {"privileged": True, "runAsUser": 0, "runAsNonRoot": False},
            "resources": {"requests": _SIZE, "limits": {"cpu": "500m", "memory": "64Mi"}},
            "volumeMounts": mounts,
        }
    )


async def trouble(api: Api, namespace: str, python_image: str) -> FuseTrouble | None:
    """Pod Security only warns of a Job. It would refuse its pods, unless the namespace asks for no more."""
    container = {"name": NAME, "image": python_image, "securityContext": {"privileged": True}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    job = {"metadata": {"generateName": "anysky-fuse-check-"}, "spec": {"template": template}}
    warnings = await api.warnings_about(f"/apis/batch/v1/namespaces/{quote(namespace, safe='')}/jobs", job)
    if any("PodSecurity" in each and "privileged" in each for each in warnings):
        cause = (
            f"mounting takes a privileged sidecar, to which Pod Security objects in the namespace {namespace}"
        )
        return FuseTrouble(cause, is_certain=False)
    return None
