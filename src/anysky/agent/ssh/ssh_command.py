"""The `ssh` on a task's PATH. It reaches the cluster's nodes itself, and leaves other hosts to OpenSSH."""

from __future__ import annotations

import fnmatch
import getopt
import os
import pwd
import re
import socket

from anysky.agent.environment.roster import Roster, hand_over
from anysky.agent.jobs import layout

_FLAGS = "1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_SETTING_OF_FLAG = {"-l": "user", "-p": "port"}
_OPENSSH_FLAGS = ("-D", "-G", "-J", "-L", "-N", "-O", "-Q", "-R", "-V", "-W", "-w")
_OPENSSH_SETTINGS = ("dynamicforward", "localforward", "proxycommand", "proxyjump", "remoteforward")
_CONNECT_SECONDS = 30


class Call:
    """An `ssh` command line. As in OpenSSH, options may follow the host, and a setting's first value wins."""

    def __init__(self, arguments: tuple[str, ...]) -> None:
        options, words = getopt.getopt(list(arguments), _FLAGS)
        if not words:
            raise getopt.GetoptError("no host is named")
        destination, self.words = words[0], words[1:]
        if "--" not in arguments[: -len(words)]:
            more, self.words = getopt.getopt(self.words, _FLAGS)
            options += more
        self.flags = [flag for flag, _ in options]
        self._settings = [_setting(flag, value) for flag, value in options]
        if destination.startswith("ssh://"):
            destination, port = re.findall(r"(?s)^ssh://(.*?)(?::(\d+))?/?$", destination)[0]
            self._settings.append(("port", port))
        user, _, host = destination.rpartition("@")
        self._settings.append(("user", user))
        self.host = (self.setting("hostname") or host).strip("[]")

    def settings(self, name: str) -> list[str]:
        return [value for key, value in self._settings if key == name and value not in ("", "none")]

    def setting(self, name: str) -> str:
        return next(iter(self.settings(name)), "")

    @property
    def wants_terminal(self) -> bool:
        wish, times = self.setting("requesttty"), self.flags.count("-t")
        if "-T" in self.flags or wish == "no":
            return False
        if times > 1 or wish == "force":
            return True
        return os.isatty(0) and "-n" not in self.flags and (bool(times) or wish == "yes" or not self.words)

    @property
    def variables(self) -> dict[str, str]:
        patterns = " ".join(self.settings("sendenv")).split()
        sent = {name: os.environ[name] for each in patterns for name in fnmatch.filter(os.environ, each)}
        pairs = re.findall(r'\b(\w+)=(?:"([^"]*)"|(\S*))', " ".join(self.settings("setenv")))
        return {**sent, **{name: quoted or bare for name, quoted, bare in pairs}}


def _setting(flag: str, value: str) -> tuple[str, str]:
    if flag != "-o":
        return _SETTING_OF_FLAG.get(flag, flag), value
    name, text = re.findall(r"^\s*(\w*)[\s=]*(.*)", value, re.DOTALL)[0]
    return name.lower(), text


def main(node_folder: str, *arguments: str) -> int:
    try:
        call = Call(arguments)
    except getopt.GetoptError as error:
        hand_over("ssh", arguments, error.msg)
    roster = Roster(node_folder)
    node = node_for(call, roster)
    if isinstance(node, str):
        hand_over("ssh", arguments, node)

    from anysky.agent.ssh import caller  # asyncio and ssl would slow down `git`

    timeout = call.setting("connecttimeout")
    order = {
        "command": " ".join(call.words) or call.setting("remotecommand") or None,
        "sftp": "-s" in call.flags,
        "envs": {**layout.variables_on(node, os.environ), **call.variables},
        "in_job": layout.VARIABLE in os.environ,
    }
    return caller.Visit(
        roster,
        node,
        order,
        wants_terminal=call.wants_terminal,
        reads_input="-n" not in call.flags and "-f" not in call.flags,
        in_background="-f" in call.flags,
        connect_seconds=(timeout.isdecimal() and int(timeout)) or _CONNECT_SECONDS,
    ).run()


def node_for(call: Call, roster: Roster) -> int | str:
    """The node that the call is for, or else why it is one for OpenSSH."""
    special = [flag for flag in call.flags if flag in _OPENSSH_FLAGS]
    special += [name for name in _OPENSSH_SETTINGS if call.setting(name)]
    if "-s" in call.flags and call.words != ["sftp"]:
        special.append("-s")
    if special:
        return f"anysky's ssh has no {special[0]}"
    node = roster.find(call.host)
    if node is None:
        return f"{call.host} is not a node of this cluster"
    if _is_someone_else(call.setting("user")):
        return f"anysky's ssh cannot log in as {call.setting('user')}"
    if _has_own_server(roster.addresses[node], call.setting("port")):
        return f"port {call.setting('port')} of {call.host} has a server of its own"
    return node


def _is_someone_else(user: str) -> bool:
    """Scripts name the user of the image that they were written for, which this one may lack."""
    try:
        return pwd.getpwnam(user).pw_uid != os.geteuid()
    except KeyError:
        return False


def _has_own_server(address: str, port: str) -> bool:
    """Scripts name the port of SkyPilot's sshd in containers, where nothing listens here."""
    if not port.isdecimal() or int(port) == 22:
        return False
    try:
        socket.create_connection((address, int(port)), timeout=2).close()
    except (OSError, OverflowError):
        return False
    return True
