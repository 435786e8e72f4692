"""Whether the kernel has killed any of this node's processes for want of memory."""

from __future__ import annotations

import contextlib
from typing import Iterator


def oom_kills() -> int:
    """How many so far, in this process's control group. 0 where that cannot be read."""
    for path in _counter_files():
        with contextlib.suppress(OSError), open(path) as counters:
            return next((int(line.split()[1]) for line in counters if line.startswith("oom_kill ")), 0)
    return 0


def _counter_files() -> Iterator[str]:
    try:
        with open("/proc/self/cgroup") as table:
            rows = [line.rstrip("\n").split(":", 2) for line in table]
    except OSError:
        return
    groups = {controller: path for _, controllers, path in rows for controller in controllers.split(",")}
    is_v1 = "memory" in groups
    root, name = (
        ("/sys/fs/cgroup/memory", "memory.oom_control") if is_v1 else ("/sys/fs/cgroup", "memory.events")
    )
    yield f"{root}{groups.get('memory' if is_v1 else '', '')}/{name}"
    yield f"{root}/{name}"  # a container sees its own group as the root
