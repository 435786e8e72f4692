"""Supplies a tool that the node lacks: to a shim, as the verb `supply`, and to the agent itself."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shlex
import shutil
import signal
import sys

from anysky.agent import folder
from anysky.agent.folder import SYSTEM_PATH
from anysky.agent.protocol.link import Refusal
from anysky.agent.protocol.messages import Settings
from anysky.agent.tools import packages, unattended_apt
from anysky.agent.tools.pins import FROM_PACKAGES, no_tool, pinned_programs
from anysky.agent.tools.python import Pythons, pinned_python
from anysky.agent.tools.root_scripts import PACKAGED_PATH, UNATTENDED_APT
from anysky.agent.tools.shims import SHIMS, ready_folder, this_platform, write_script
from anysky.agent.tools.store import Failed, Store, run

OLDEST_RCLONE = (1, 68)
_NOT_FOUND = 127

log = logging.getLogger(__name__)


def rclone(settings: Settings) -> str:
    """The path of the node's own if that is new enough, else of the pinned one. Raises Refusal.

    It blocks, and may need the agent's event loop meanwhile: call it in a thread.
    """
    store = Store(settings["tools"], log.info)
    program = _own_rclone(settings) or store.program("rclone", "rclone")
    trust = _trust(store)
    if not trust:
        return program
    wrapper = os.path.join(ready_folder(settings["tools"]), ".rclone")
    write_script(wrapper, f'#!/bin/sh\n{trust}exec {shlex.quote(program)} "$@"\n')
    return wrapper


def _trust(store: Store) -> str:
    bundle = store.missing_certificates()
    return f'[ -n "$SSL_CERT_FILE" ] || export SSL_CERT_FILE={shlex.quote(bundle)}\n' if bundle else ""


def _own_rclone(settings: Settings) -> str | None:
    path = (settings["environment"] or folder.read_json(folder.LOGIN, {})).get("PATH", "")
    for place in (*path.split(":"), *SYSTEM_PATH.split(":")):
        found = shutil.which("rclone", path=place) if os.path.isabs(place) else None
        if found and f"/{SHIMS}/" not in found and _rclone_version(found) >= OLDEST_RCLONE:
            return found
    return None


def _rclone_version(path: str) -> tuple[int, ...]:
    with contextlib.suppress(Failed):
        if match := re.search(r"rclone v?(\d+)\.(\d+)", run(path, "version", "--config", os.devnull)):
            return tuple(map(int, match.groups()))
    return ()


def main(node_folder: str, home: str, want: str, *arguments: str) -> int:
    """Runs in the environment of the script that asks, so its proxy and index settings apply."""
    os.chdir(node_folder)
    _become_owner()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))  # which removes the draft
    settings: Settings = folder.read_json(folder.SETTINGS)
    store = Store(settings["tools"], _say)
    pythons = Pythons(store, home)
    name = arguments[0] if want == "program" else want
    try:
        if want == "venv":
            return pythons.make_venv(arguments[0], arguments[1:])
        if want == "python":
            pythons.environment()
        elif want == "apt":
            unattended_apt.set_up(f"PATH={PACKAGED_PATH}{UNATTENDED_APT}")
        elif want == "pip":
            pythons.add_pip()
        else:
            line = _line_to_run(name, store, pythons, settings)
            write_script(os.path.join(ready_folder(settings["tools"]), name), line)
    except Refusal as refusal:
        _say(f"{refusal}.")
    except (Failed, OSError) as error:
        _say(f"{no_tool(name, str(error), 'remove that cause and try again')}.")
    else:
        return 0
    return _NOT_FOUND


def _line_to_run(name: str, store: Store, pythons: Pythons, settings: Settings) -> str:
    """Shell that runs the program, or does nothing if that has been deleted since."""
    tool, setup, options = pinned_programs(this_platform(), store.settings).get(name), "", ""
    if tool == "conda":
        path = os.path.join(pythons.conda(), "bin", name)
    elif tool is not None:
        path = store.program(tool, name)
        if tool == "rclone":
            setup = _trust(store)
        elif tool == "gcloud" and not os.path.isdir(f"{store.release(tool)}/platform/bundledpythonunix"):
            setup = (
                f'[ -n "$CLOUDSDK_PYTHON" ] || export CLOUDSDK_PYTHON={shlex.quote(pinned_python(store))}\n'
            )
    elif name == "az":
        path, options = packages.azure_cli(store), " -I -m azure.cli"
    elif name in FROM_PACKAGES:
        path = packages.from_packages(store, name, is_ours=not settings["shared_host"])
    else:
        raise no_tool(name, f"no release is pinned for {this_platform()}", "add one to `tools.pins`")
    if not os.access(path, os.X_OK):
        raise Failed(f"{path} cannot be run")
    return f'{setup}[ ! -x {shlex.quote(path)} ] || exec {shlex.quote(path)}{options} "$@"\n'


def _become_owner() -> None:
    """Under `sudo`, root would leave files that the node's user can neither change nor remove."""
    node = os.stat(".")
    if os.geteuid() == 0 and node.st_uid != 0 and os.environ.get("SUDO_UID") == str(node.st_uid):
        os.setgroups([])
        os.setgid(node.st_gid)
        os.setuid(node.st_uid)


def _say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"anysky: {message}\n".encode(errors="replace"))
