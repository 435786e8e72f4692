"""Turns the calling process into a program inside the task's environment."""

from __future__ import annotations

import marshal
import os
import resource
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_LIMIT_STAND_IN = 1024 * 1024


def main(descriptor: str) -> None:
    with open(int(descriptor), "rb") as pipe:
        launch = marshal.loads(pipe.read())
    if os.isatty(0):
        import fcntl
        import termios

        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    become(launch)


def become(launch: dict[str, Any]) -> None:
    errors = os.dup(2)
    try:
        if launch.get("warning"):
            os.write(errors, launch["warning"].encode(errors="replace"))
        if launch["mounts"]:
            from anysky.agent.environment import mounts

            mounts.enter(launch["mounts"], launch["skeletons"])
        os.makedirs(launch["cwd"], exist_ok=True)
        os.chdir(launch["cwd"])
        _raise_open_file_limit()
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        if launch["mute_start"]:
            # `bash -i` complains that it has no terminal; our start-up file then restores standard error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.execve(launch["argv"][0], launch["argv"], launch["env"])
    except (OSError, ValueError) as error:
        os.write(errors, f"anysky: cannot start the script: {error}\n".encode(errors="replace"))
        os._exit(126)


def _raise_open_file_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for soft in (_NO_LIMIT_STAND_IN, 10240) if hard == resource.RLIM_INFINITY else (hard,):
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        except (OSError, ValueError):
            continue
        return
