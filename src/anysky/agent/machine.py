"""What the agent keeps on a machine or in a container that anysky created, and on no other."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys

from anysky.agent import folder
from anysky.agent.environment.shell import home_of
from anysky.agent.protocol.messages import Settings

_RESUMED = "resumed"


def was_resumed() -> bool:
    """Whether the boot script started this agent, for want of a server."""
    return os.path.exists(_RESUMED)


def furnish(settings: Settings, previous: Settings | None) -> None:
    if settings["shared_host"]:
        return
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_RESUMED)
    if previous is None or previous["generation"] != settings["generation"]:
        for path, text in settings["home_files"].items():
            target = os.path.join(home_of(settings), path)
            os.makedirs(os.path.dirname(target), mode=0o700, exist_ok=True)
            folder.write_file(target, text.encode())
    if settings["autostop"] is None and settings["deadline"] is None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(folder.RESUME)
        return
    # The boot script runs this if no server has come by, so that autostop outlives a reboot.
    script = f"cd {shlex.quote(os.getcwd())} && touch {_RESUMED} && {_start_command()}\n"
    folder.write_file(folder.RESUME, script.encode())


def _start_command() -> str:
    if os.path.exists(folder.HOLDER_PIPE):
        # A container that has only just started may not have made its pipe yet.
        wait = f"for _ in 1 2 3 4 5; do [ -p {folder.HOLDER_PIPE} ] || sleep 1; done"
        return f"{wait} && printf '%s\\n' {shlex.join([sys.executable, sys.argv[0]])} >{folder.HOLDER_PIPE}"
    mark = f"export {folder.NODE_MARK}={shlex.quote(os.getcwd())}"
    return f"{mark} && exec setsid {shlex.join(folder.agent_command('supervise'))} >>{folder.AGENT_LOG} 2>&1"
