"""Shows a volume at the path that a task names. It is on the node already, as a folder or a mount."""

from __future__ import annotations

import os
import re

from anysky.agent import processes
from anysky.agent.environment import destinations
from anysky.agent.environment.shell import home_of
from anysky.agent.protocol.link import Arguments, Refusal
from anysky.agent.protocol.messages import Settings


def show(order: Arguments, settings: Settings) -> dict[str, str | None]:
    """Showing it again changes nothing, and checks that it is still there."""
    source = order["source"]
    if order["has_variables"]:
        source = os.path.normpath(re.sub(r"\$(?:\{(\w+)\}|(\w+))", _value_here, source))
    if not os.path.isdir(source):
        raise Refusal("no_volume", f"there is no folder {source}")
    try:
        warning = _put(source, order, settings).warning
        if order["read_only"] or _is_made_writable(source, order["is_ours"]):
            return {"warning": warning}
    except OSError as error:
        raise Refusal("failed", f"{error.strerror}: {error.filename or source}") from error
    return {"warning": f"The task's user may not write to the volume at {order['target']}"}


def _put(source: str, order: Arguments, settings: Settings) -> destinations.Destination:
    must_protect = order["read_only"] and not os.statvfs(source).f_flag & os.ST_RDONLY
    if os.path.normpath(order["target"]) == source and not must_protect:
        destination = destinations.Destination(source)
        destination.cover()
        return destination
    destination = destinations.resolve(order["target"], home_of(settings), settings["shared_host"])
    if must_protect:
        destination.mount_read_only(source)
    else:
        destination.link_to(source)
        destination.publish()
    return destination


def _is_made_writable(source: str, is_ours: bool) -> bool:
    if is_ours and not os.access(source, os.W_OK) and set(os.listdir(source)) <= {"lost+found"}:
        processes.run("sudo", "-n", "chown", f"{os.geteuid()}:{os.getegid()}", source)
    return os.access(source, os.W_OK)


def _value_here(found: re.Match[str]) -> str:
    name = found[1] or found[2]
    if not os.environ.get(name):
        raise Refusal("no_volume", f"${name} is not set there")
    return os.environ[name]
