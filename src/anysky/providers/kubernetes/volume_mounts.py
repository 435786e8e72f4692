"""Gives a pod its task's volumes."""

from collections.abc import Sequence

from anysky.providers.errors import BadRequest
from anysky.providers.kubernetes.labels import VOLUME
from anysky.providers.kubernetes.pod import REQUIRED_AFFINITY, Pod
from anysky.spec.volumes import VolumeFitting


def mount_volumes(pod: Pod, volumes: Sequence[VolumeFitting], fingerprint: str, namespace: str) -> None:
    for volume in volumes:
        details, path = volume.source.details, volume.in_container
        if details["fingerprint"] != fingerprint:
            problem = f"the context no longer leads to the cluster that has the volume for {volume.target}"
            raise BadRequest(problem, scope="region")
        if details.get("namespace", namespace) != namespace:
            problem = f"the volume for {volume.target} is in the namespace {details['namespace']}"
            raise BadRequest(
                f"{problem}, and the pods would be in {namespace}", "Set `kubernetes.namespace`."
            )
        if any(str(each.get("mountPath")).rstrip("/") == path for each in pod.main.get("volumeMounts", ())):
            raise BadRequest(f"something else is mounted at {path}", "See `kubernetes.pod_config`.")
        options = {"subPath": volume.sub_path, "readOnly": volume.read_only}
        name = f"anysky-{volume.source.name}"
        pod.mount(name, details["volume"], path, **{key: value for key, value in options.items() if value})
        if details.get("keeps_together"):
            _join_other_users(pod, {f"{VOLUME}-{volume.source.name}": "mounted"})


def _join_other_users(pod: Pod, label: dict[str, str]) -> None:
    """On another node it would wait for the disk for ever. The first pod to ask for this may go anywhere."""
    pod.metadata["labels"] |= label
    together = {"labelSelector": {"matchLabels": label}, "topologyKey": "kubernetes.io/hostname"}
    pod.spec.setdefault("affinity", {}).setdefault("podAffinity", {}).setdefault(
        REQUIRED_AFFINITY, []
    ).append(together)
