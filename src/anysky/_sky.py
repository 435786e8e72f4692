"""What `import sky` runs: it offers anysky's public names in the modules where SkyPilot has them."""

import importlib
import importlib.abc
import importlib.machinery
import pkgutil
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import anysky

_STORAGE = ("Storage", "StorageMode", "StoreType", "FileMountType")
# Each module's names, as SkyPilot's name, or that and ours. A package needs no entry of its own.
_NAMES: dict[str, tuple[str, ...]] = {
    "admin_policy": ("AdminPolicy", "UserRequest", "MutatedUserRequest"),
    "backends": ("CloudVmRayResourceHandle=ClusterHandle", "ResourceHandle=ClusterHandle"),
    "clouds.aws": ("AWS",),
    "clouds.azure": ("Azure",),
    "clouds.cloud": ("Cloud",),
    "clouds.gcp": ("GCP",),
    "clouds.kubernetes": ("Kubernetes",),
    "dag": ("Dag",),
    "data": _STORAGE,
    "data.storage": _STORAGE,
    "jobs.state": ("ManagedJobStatus",),
    "optimizer": ("Optimizer", "OptimizeTarget"),
    "resources": ("Resources",),
    "server.common": ("RequestId",),
    "server.requests.request_names": ("AdminPolicyRequestName",),
    "skylet.job_lib": ("JobStatus",),
    "status_lib": ("ClusterStatus",),
    "task": ("Task",),
    "utils.common": ("OptimizeTarget", "StatusRefreshMode"),
    "utils.status_lib": ("ClusterStatus",),
}
# Modules that have all the names of one of ours.
_WHOLE = {
    "cli": "anysky.cli.main",
    "client.sdk": "anysky",
    "client.sdk_async": "anysky.aio",
    "clouds": "anysky.clouds",
    "exceptions": "anysky.exceptions",
    "jobs.client.sdk": "anysky.jobs",
    "jobs.client.sdk_async": "anysky.aio:jobs",
    "serve": "anysky.serve",
    "serve.client.sdk": "anysky.serve",
    "serve.client.sdk_async": "anysky.aio:serve",
    "volumes": "anysky.volumes",
}
_KNOWN = {name.rsplit(".", up)[0] for name in (*_NAMES, *_WHOLE) for up in range(3)}
_ABSENT = "`sky` is anysky's stand-in here, which has no {}. See docs/shim.md."


def stand_in(module: ModuleType) -> None:
    _furnish(module, "")
    sys.meta_path.insert(0, _Finder())


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != "sky" or not name:
            return None
        if name not in _KNOWN and _whole(name) is None:
            raise ModuleNotFoundError(_ABSENT.format(fullname), name=fullname)
        return importlib.machinery.ModuleSpec(fullname, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        _furnish(module, module.__name__.removeprefix("sky."))


def _list_accelerators(*args: Any, **kwargs: Any) -> object:
    """Gives a request id, where `sky.list_accelerators` gives the answer."""
    return anysky.RequestId._resolved(anysky.list_accelerators(*args, **kwargs))


def _whole(name: str) -> object:
    if name in _WHOLE:
        return pkgutil.resolve_name(_WHOLE[name])
    if not name:
        return anysky
    public = getattr(anysky, name) if name in dir(anysky) else None
    return public if isinstance(public, ModuleType) else None


def _furnish(module: ModuleType, name: str) -> None:
    vars(module).update(__path__=[], __getattr__=_look_up(module, name))


def _look_up(module: ModuleType, name: str) -> Callable[[str], object]:
    ours = {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in _NAMES.get(name, ())}

    def attribute(wanted: str) -> object:
        if f"{name}.{wanted}".lstrip(".") in _KNOWN:
            return importlib.import_module(f"{module.__name__}.{wanted}")
        if (name, wanted) == ("client.sdk", "list_accelerators"):
            return _list_accelerators
        if wanted in ours:
            return getattr(anysky, ours[wanted])
        if whole := _whole(name):
            return getattr(whole, wanted)
        if wanted == "__all__":
            return list(ours)
        raise AttributeError(_ABSENT.format(f"{module.__name__}.{wanted}"))

    return attribute
