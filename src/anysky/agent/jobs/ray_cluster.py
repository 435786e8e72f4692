"""`~/sky_templates/ray/start_cluster` and `stop_cluster`. Every rank of a job runs the first."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from typing import Callable

from anysky.agent import folder, processes
from anysky.agent.environment.roster import Roster
from anysky.agent.jobs import layout

# `ray stop` would end every Ray of this user on the machine, and other clusters may share that.
_MARK = "ANYSKY_RAY_NODE"
_HEAD_MARK = "ANYSKY_RAY_HEAD"
_PACKAGE = "ray[default]"
_TOKEN_FILE = "~/.ray/auth_token"
_PATIENCE_SECONDS = 600
_LIVE_NODES = re.compile(r"^(?:Active|Idle|Healthy):\n((?: .*\n)*)", re.MULTILINE)


class Trouble(Exception):
    pass


def main(node_folder: str, action: str, *arguments: str) -> int:
    try:
        ray = Ray(node_folder)
        if action == "start" and not arguments:
            ray.start()
        elif action == "stop" and arguments in ((), ("--this-node",)):
            ray.stop(everywhere=not arguments)
        else:
            raise Trouble("it takes no arguments; set variables such as RAY_HEAD_PORT instead")
    except (Trouble, OSError) as error:
        print(f"{action}_cluster: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


class Ray:
    def __init__(self, node_folder: str) -> None:
        self._roster = roster = Roster(node_folder)
        self._nodes = layout.nodes_of(os.environ) or list(range(len(roster.names)))
        self._is_head = roster.own_node == self._nodes[0]
        self._command = shlex.split(os.environ.get("RAY_CMD") or "ray")
        self._host = os.environ.get("RAY_HEAD_IP_ADDRESS") or roster.addresses[self._nodes[0]]
        self._port = _port("RAY_HEAD_PORT") or 6379
        self._address = f"{self._host}:{self._port}"
        self._marks = {_MARK: node_folder, _HEAD_MARK: f"{node_folder} {self._address}"}

    def start(self) -> None:
        self._install_if_missing()
        if not self._is_head:
            _wait(self._head_listens, f"Ray's head at {self._address}", "Rank 0 must run start_cluster too.")
        if self._is_running_here():
            print(f"Ray is already running on this node, with its head at {self._address}.", flush=True)
        else:
            self._end_here(_HEAD_MARK)
            if self._is_head and self._head_listens():
                raise Trouble(f"port {self._port} is taken. Set RAY_HEAD_PORT to another")
            self._share_token()
            self._ray("start", "--disable-usage-stats", *self._node_options(), *self._role_options())
        if self._is_head:
            count = len(self._nodes)
            _wait(lambda: self._joined() >= count, f"{count} nodes", "Every rank must run start_cluster.")
            print(f"Ray is up at {self._address}, on {count} node{'s' * (count > 1)}.")

    def stop(self, everywhere: bool) -> None:
        others = self._nodes[1:] if everywhere and self._is_head else []
        command = "~/sky_templates/ray/stop_cluster --this-node"
        self._end_here(_MARK)
        visits = [subprocess.Popen(self._ssh(node, command)) for node in others]
        missed = [self._roster.names[node] for node, visit in zip(others, visits) if visit.wait()]
        if missed:
            raise Trouble(f"Ray may still be running on {', '.join(missed)}")

    def _install_if_missing(self) -> None:
        if shutil.which(self._command[0]):
            return
        if self._command != ["ray"]:
            raise Trouble(f"RAY_CMD names {self._command[0]}, which is not on the PATH")
        # An environment that uv made has no pip of its own.
        environment = os.environ.get("VIRTUAL_ENV")
        lacks_pip = environment and not os.path.exists(os.path.join(environment, "bin", "pip"))
        installer = ["uv", "pip"] if lacks_pip else ["pip"]
        print(f"Installing {_PACKAGE}", flush=True)
        if not shutil.which(installer[0]) or subprocess.call([*installer, "install", _PACKAGE]):
            raise Trouble(f"cannot install {_PACKAGE}. Install it in `setup`, or set RAY_CMD")
        if not shutil.which("ray"):
            raise Trouble("Ray was installed outside the PATH. Set RAY_CMD to its `ray`")

    def _share_token(self) -> None:
        """Newer versions of Ray refuse to start without one, and all nodes must have the head's."""
        if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"):
            return
        path = os.path.expanduser(_TOKEN_FILE)
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        if not self._is_head:
            fetched = subprocess.run(self._ssh(self._nodes[0], f"cat {_TOKEN_FILE}"), stdout=subprocess.PIPE)
            if fetched.returncode == 0:
                folder.write_file(path, fetched.stdout)
        elif not os.path.exists(path):
            folder.write_file(path, os.urandom(32).hex().encode())

    def _ssh(self, node: int, command: str) -> list[str]:
        return [
            os.path.join(self._roster.folder, folder.PROGRAMS, "ssh"),
            "-n",
            self._roster.names[node],
            command,
        ]

    def _node_options(self) -> list[str]:
        own = self._host if self._is_head else self._roster.addresses[self._roster.own_node]
        options = {
            "node-ip-address": own if _is_own_address(own) else None,
            "num-gpus": os.environ.get("SKYPILOT_NUM_GPUS_PER_NODE"),
            "dashboard-agent-listen-port": _port("RAY_DASHBOARD_AGENT_LISTEN_PORT"),
        }
        return [f"--{name}={value}" for name, value in options.items() if value is not None]

    def _role_options(self) -> list[str]:
        if not self._is_head:
            return [f"--address={self._address}"]
        return [
            "--head",
            f"--port={self._port}",
            f"--dashboard-host={os.environ.get('RAY_DASHBOARD_HOST') or '127.0.0.1'}",
            f"--dashboard-port={_port('RAY_DASHBOARD_PORT') or 8265}",
        ]

    def _ray(self, *arguments: str) -> None:
        # Without SPT_NOENV, a process that sets its own title would overwrite the mark.
        code = subprocess.call(
            [*self._command, *arguments], env={**_environment(), **self._marks, "SPT_NOENV": "1"}
        )
        if code:
            raise Trouble(f"`ray {arguments[0]}` failed with code {code}")

    def _joined(self) -> int:
        command = [*self._command, "status", f"--address={self._address}"]
        report = subprocess.run(command, env=_environment(), capture_output=True, errors="replace").stdout
        if not self._head_listens():
            raise Trouble("Ray's head has ended; see /tmp/ray/session_latest/logs")
        return sum(map(int, re.findall(r"^ (\d+) ", "".join(_LIVE_NODES.findall(report)), re.MULTILINE)))

    def _is_running_here(self) -> bool:
        """A worker outlives its head by a minute, so it may belong to an earlier one."""
        if not processes.marked(_HEAD_MARK, self._marks[_HEAD_MARK]) or not self._head_listens():
            return False
        return self._is_head or self._joined() >= len(self._nodes)

    def _end_here(self, mark: str) -> None:
        processes.end(lambda: processes.marked(mark, self._marks[mark]))
        _forget_dead_cluster()

    def _head_listens(self) -> bool:
        return _listens(self._host, self._port)


def _listens(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def _forget_dead_cluster() -> None:
    """Ray notes the last head's address, and would go on looking for it there."""
    temporary = (
        os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    )
    path = os.path.join(temporary, "ray", "ray_current_cluster")
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        host, _, port = file.read().strip().rpartition(":")
        if not _listens(host, int(port)):
            os.unlink(path)


def _environment() -> dict[str, str]:
    """Scripts set RAY_ADDRESS to the dashboard, for `ray job`. It would override the head's address."""
    return {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}


def _port(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and int(text) <= 65535):
        raise Trouble(f"{variable} is {text!r}, which is not a port")
    return int(text) if text else None


def _is_own_address(address: str) -> bool:
    """Behind address translation it is not, and Ray must find its own."""
    try:
        socket.create_server((address, 0)).close()
    except OSError:
        return False
    return True


def _wait(condition: Callable[[], bool], what: str, hint: str) -> None:
    started, has_said = time.monotonic(), False
    while not condition():
        waited = time.monotonic() - started
        if waited > _PATIENCE_SECONDS:
            raise Trouble(f"waited {_PATIENCE_SECONDS} s for {what}. {hint}")
        if waited > 10 and not has_said:
            print(f"Waiting for {what}. {hint}", flush=True)
            has_said = True
        time.sleep(0.25)
