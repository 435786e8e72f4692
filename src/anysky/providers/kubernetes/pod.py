"""A pod template under construction, which starts from the user's `pod_config`."""

import copy
from typing import Any

from anysky.providers.errors import BadRequest
from anysky.providers.kubernetes.api import Object
from anysky.spec.config_merge import merge

MAIN = "task"
_NAMES_FOR_MAIN = (None, MAIN, "ray-node")
_NOBODY = 65534


class Pod:
    """`main` is the task's container. To give it something more, use `mount`, `set_variable` and the like."""

    def __init__(self, defaults: Object, main_defaults: Object, pod_config: Object) -> None:
        given = copy.deepcopy(pod_config)
        _check(given)
        spec = given.pop("spec", None) or {}
        main, others = {"name": MAIN, **main_defaults}, []
        for each in spec.pop("containers", None) or ():
            if _is_main(each):
                _refuse_keys(each, "spec.containers[0]", "command", "args", "restartPolicy")
                main = merge(main, {**each, "name": MAIN}, in_pod=True)
            else:
                others.append(each)
        _refuse_keys(spec, "spec", "hostname", "subdomain")
        self.metadata: Object = given.get("metadata") or {}
        self.main: Object = main
        self.spec: Object = {**merge(defaults, spec, in_pod=True), "containers": [main]}
        if self.spec.setdefault("restartPolicy", "Never") != "Never":
            raise _refusal("cannot change `spec.restartPolicy`: a restarted pod would have lost its jobs")
        for each in others:
            self.add_sidecar(each)
        for each in (main, *self.spec.get("initContainers", ())):
            each.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")  # so that a failure says why

    @property
    def template(self) -> Object:
        return {"metadata": self.metadata, "spec": self.spec}

    def mount(self, name: str, source: Object, path: str, **options: Any) -> None:
        """Unless `pod_config` mounts something there."""
        mounts = self.main.setdefault("volumeMounts", [])
        if all(str(each.get("mountPath")).rstrip("/") != path.rstrip("/") for each in mounts):
            mounts.append({"name": name, "mountPath": path, **options})
            self.add_volume(name, source)

    def add_volume(self, name: str, source: Object) -> None:
        volumes = self.spec.setdefault("volumes", [])
        if all(each.get("name") != name for each in volumes):
            volumes.append({"name": name, **source})

    def set_variable(self, name: str, value: str) -> None:
        """Unless `pod_config` sets it."""
        variables = self.main.setdefault("env", [])
        if all(each.get("name") != name for each in variables):
            variables.append({"name": name, "value": value})

    def add_sidecar(self, container: Object) -> None:
        """As an init container that keeps running, since an ordinary one would keep the Job from ending."""
        self.spec.setdefault("initContainers", []).append({**container, "restartPolicy": "Always"})

    def add_preparation(self, name: str, image: str, command: list[str], volume: str, path: str) -> None:
        """An init container that fills a volume, and passes the quotas and policies that `main` passes."""
        sizes = {
            side: {key: amount for key, amount in amounts.items() if key in ("cpu", "memory")}
            for side, amounts in self.main.get("resources", {}).items()
            if side in ("requests", "limits")
        }
        security = dict(self.main.get("securityContext") or {})
        in_force = {**(self.spec.get("securityContext") or {}), **security}
        if in_force.get("runAsNonRoot") and "runAsUser" not in in_force:
            security["runAsUser"] = _NOBODY
        container = {
            "name": name,
            "image": image,
            "command": command,
            "resources": sizes,
            "securityContext": security,
            "volumeMounts": [{"name": volume, "mountPath": path}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        self.spec.setdefault("initContainers", []).append(container)


def configured_main(pod_config: Object) -> Object:
    """What `pod_config` says of the task's container, with the pod's security settings under its own."""
    check_shape(pod_config)
    spec = pod_config.get("spec", {})
    main = {"securityContext": spec.get("securityContext", {})}
    for each in filter(_is_main, spec.get("containers", ())):
        main = merge(main, each)
    return main


def _is_main(container: Object) -> bool:
    return container.get("name") in _NAMES_FOR_MAIN or "image" not in container


# The parts that anysky reads or adds to. The API server checks the rest.
_CONTAINER_SHAPE = {
    "env": [{}],
    "volumeMounts": [{}],
    "securityContext": {},
    "resources": {"requests": {}, "limits": {}},
}
REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"
_SHAPE = {
    "metadata": {"labels": {}, "annotations": {}},
    "spec": {
        "containers": [_CONTAINER_SHAPE],
        **{key: [{}] for key in ("initContainers", "volumes", "tolerations", "imagePullSecrets")},
        **{key: {} for key in ("nodeSelector", "securityContext")},
        "affinity": {
            "nodeAffinity": {REQUIRED_AFFINITY: {"nodeSelectorTerms": [{"matchExpressions": [{}]}]}},
            "podAffinity": {REQUIRED_AFFINITY: [{}]},
        },
    },
}


def check_shape(value: Any, shape: Any = _SHAPE, place: str = "") -> None:
    """Also drops the keys with no value, which mean nothing to Kubernetes."""
    kinds: Any = dict if isinstance(shape, dict) else (list, tuple)
    if not isinstance(value, kinds):
        raise _refusal(f"needs a {'map' if kinds is dict else 'list'} at `{place.lstrip('.')}`")
    if isinstance(shape, list):
        for index, item in enumerate(value):
            check_shape(item, shape[0], f"{place}[{index}]")
        return
    for key in shape.keys() & value.keys():
        if value[key] is None:
            del value[key]
        else:
            check_shape(value[key], shape[key], f"{place}.{key}")
            value[key] = list(value[key]) if isinstance(shape[key], list) else value[key]


def _check(pod_config: Object) -> None:
    check_shape(pod_config)
    if unknown := sorted(pod_config.keys() - {"metadata", "spec", "apiVersion", "kind"}):
        raise _refusal(f"has `{unknown[0]}` at its top, where only `metadata` and `spec` belong")


def _refuse_keys(given: Object, place: str, *keys: str) -> None:
    for key in given.keys() & set(keys):
        raise _refusal(f"cannot set `{place}.{key}`, which anysky needs for itself")


def _refusal(problem: str) -> BadRequest:
    return BadRequest(f"`kubernetes.pod_config` {problem}", scope="offer")
