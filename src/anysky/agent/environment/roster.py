"""Which hosts are nodes of this cluster, and the real programs that ours stand in front of."""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import time

from anysky.agent import folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# For each node, null until the head has heard from it, and then its `hostname` and its `port` for visits.
FILE = "roster.json"
OWN_SOCKET = "visits.sock"
SCRIPT_MARK = "# Written by anysky's agent."
FAILED = 255
_INTRODUCTION_SECONDS = 2


class Roster:
    def __init__(self, node_folder: str) -> None:
        self.folder = node_folder
        settings = folder.read_json(os.path.join(node_folder, folder.SETTINGS))
        self.own_node: int = settings["rank"]
        self.names: list[str] = [member["name"] for member in settings["members"]]
        self.addresses: list[str] = [member["address"] for member in settings["members"]]
        self._cluster: str = json.loads(settings["variables"].get("CLUSTER_INFO", "{}")).get(
            "cluster_name", ""
        )

    def port_of(self, node: int) -> int | None:
        entry = self._entries()[node]
        return int(entry["port"]) if entry else None

    def find(self, host: str) -> int | None:
        """Of several nodes that share an address or a host name, this one comes first."""
        host = host.lower().rstrip(".")
        if host in ("localhost", "127.0.0.1", "::1", *_spellings(socket.gethostname())):
            return self.own_node
        for node in self._own_first():
            name = self.names[node]
            known_as = (self.addresses[node], name, f"{self._cluster}-{name}" if node else self._cluster)
            if host in map(str.lower, known_as):
                return node
        by_hostname = self._find_by_hostname(host)
        return self._find_by_resolving(host) if by_hostname is None else by_hostname

    def _find_by_hostname(self, host: str) -> int | None:
        deadline = time.monotonic() + _INTRODUCTION_SECONDS
        while len(self.names) > 1:
            entries = self._entries()
            for node, entry in enumerate(entries):
                if entry and host in _spellings(entry["hostname"]):
                    return node
            if all(entries) or time.monotonic() > deadline:
                break
            time.sleep(0.02)
        return None

    def _find_by_resolving(self, host: str) -> int | None:
        try:
            found = {each[4][0] for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
        except (OSError, UnicodeError):
            return None
        return next((node for node in self._own_first() if self.addresses[node] in found), None)

    def _own_first(self) -> list[int]:
        return [self.own_node, *range(len(self.names))]

    def _entries(self) -> list[dict[str, str] | None]:
        entries = folder.read_json(os.path.join(self.folder, FILE), [])
        return [*entries, *[None] * len(self.names)][: len(self.names)]


def _spellings(hostname: str) -> tuple[str, str]:
    return hostname.lower(), hostname.lower().partition(".")[0]


def real_program(name: str) -> str | None:
    """The first on the PATH that no agent wrote."""
    for place in (*os.get_exec_path(), "/usr/bin", "/bin"):
        path = os.path.join(place, name)
        if os.path.isfile(path) and os.access(path, os.X_OK) and not is_ours(path):
            return path
    return None


def hand_over(name: str, arguments: tuple[str, ...], why: str) -> NoReturn:
    path = real_program(name)
    if path is None:
        print(f"{name}: {why}, and this node has no OpenSSH client. Install openssh-client.", file=sys.stderr)
        sys.exit(FAILED)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which a program would inherit
        signal.signal(number, signal.SIG_DFL)
    os.execv(path, [name, *arguments])


def is_ours(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return SCRIPT_MARK.encode() in file.read(100)
    except OSError:
        return False
