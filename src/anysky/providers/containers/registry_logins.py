"""What a task's registry login means, the same for every engine and scheduler that pulls its image."""

import re

from anysky.agent.containers.engine import Login
from anysky.providers.contract import GroupSpec
from anysky.spec.containers import container_image

HUB = "docker.io"
_HUB_NAMES = ("", HUB, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")


def named_image(group: GroupSpec) -> str | None:
    """As in SkyPilot, one with no registry in its name is on the server of the login."""
    image, given = container_image(group.resources, group.offer.region), group.fittings.registry
    if image is None or given is None or image.startswith("/") or _names_registry(image):
        return image
    return image if _host(given.address) == HUB else f"{given.address}/{image}"


def login_of(group: GroupSpec) -> Login | None:
    """Without a password, what the machine or the cluster has of its own applies."""
    given = group.fittings.registry
    password = given.password.rstrip("\r\n") if given else ""
    if given is None or not password:
        return None
    return {"server": _host(given.address), "username": given.username, "password": password}


def registry_of(image: str) -> str:
    return _host(image.lower()) if _names_registry(image) else HUB


def _names_registry(image: str) -> bool:
    first, slash, _ = image.partition("/")
    return bool(slash and (re.search("[.:]", first) or first == "localhost"))


def _host(address: str) -> str:
    host = address.partition("/")[0]
    return HUB if host in _HUB_NAMES else host
