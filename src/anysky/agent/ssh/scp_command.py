"""The `scp` on a task's PATH. OpenSSH's would pass our `ssh` by, and needs an entry in /etc/passwd."""

from __future__ import annotations

import contextlib
import getopt
import os
import re
import shlex
import subprocess
import sys

from anysky.agent import folder
from anysky.agent.environment.roster import Roster, hand_over
from anysky.agent.ssh import ssh_command
from anysky.agent.ssh.scp_protocol import Broken, End

_FLAGS = "12346ABCdfOpqRrsTtvc:D:F:i:J:l:o:P:S:X:"
_SSH_FLAG_OF = {"-P": "-p", "-o": "-o", "-J": "-J"}
_REMOTE = re.compile(r"((?:[^/:]{0,256}@)?(?:\[[^]/]+\]|[^/:]+)):(.*)", re.DOTALL)


def main(node_folder: str, *arguments: str) -> int:
    try:
        options, paths = getopt.gnu_getopt(list(arguments), _FLAGS)
    except getopt.GetoptError as error:
        hand_over("scp", arguments, error.msg)
    flags = {flag for flag, _ in options}
    try:
        if paths and flags & {"-f", "-t"}:
            return _work(
                End(sys.stdin.buffer, sys.stdout.buffer, flags, is_remote=True), "-f" in flags, paths
            )
        ssh_options = [
            word for flag, value in options if flag in _SSH_FLAG_OF for word in (_SSH_FLAG_OF[flag], value)
        ]
        reason = _why_not_ours(Roster(node_folder), ssh_options, flags, paths)
        if reason is not None:
            hand_over("scp", arguments, reason)
        ssh = [os.path.join(node_folder, folder.PROGRAMS, "ssh"), "-T", *ssh_options, "--"]
        kept = (flags & {"-p", "-r"}) | ({"-d"} if len(paths) > 2 else set())
        return max([_copy(ssh, kept, source, paths[-1]) for source in _grouped(paths[:-1])])
    except Broken as error:
        print(f"scp: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _why_not_ours(roster: Roster, ssh_options: list[str], flags: set[str], paths: list[str]) -> str | None:
    hosts = [found[1] for found in map(_REMOTE.fullmatch, paths) if found]
    if len(paths) < 2 or not hosts:
        return "this is no copy between nodes"
    for flag in flags & {"-D", "-S", "-l"}:
        return f"anysky's scp has no {flag}"
    nodes = [ssh_command.node_for(ssh_command.Call((*ssh_options, "--", host)), roster) for host in hosts]
    return next((node for node in nodes if isinstance(node, str)), None)


def _grouped(sources: list[str]) -> list[list[str]]:
    """All local files go over one connection."""
    local = [each for each in sources if not _REMOTE.fullmatch(each)]
    return [[each] for each in sources if _REMOTE.fullmatch(each)] + ([local] if local else [])


def _copy(ssh: list[str], flags: set[str], sources: list[str], target: str) -> int:
    origin, destination = _REMOTE.fullmatch(sources[0]), _REMOTE.fullmatch(target)
    scp = " ".join(["scp", *sorted(flags)])
    if origin and destination:
        command = f"{scp} -- {_pattern(origin[2])} {shlex.quote(target)}"
        return min(subprocess.call([*ssh, origin[1], command], stdin=subprocess.DEVNULL), 1)
    if origin:
        return _talk([*ssh, origin[1], f"{scp} -f -- {_pattern(origin[2])}"], flags, False, [target])
    if destination is None:
        return _copy(ssh, flags, sources, f"localhost:{os.path.abspath(target)}")
    place = shlex.quote(re.sub(r"^~(/|$)", "./", destination[2]) or ".")
    return _talk([*ssh, destination[1], f"{scp} -t -- {place}"], flags, True, sources)


def _pattern(path: str) -> str:
    """For the far shell: wildcards, `~` and backslashes keep their meaning, and nothing else has any."""
    return (
        re.sub(
            r"\\.|([^\w*?\[\]{},~/.-])", lambda found: shlex.quote(found[1]) if found[1] else found[0], path
        )
        or "."
    )


def _talk(command: list[str], flags: set[str], sends: bool, paths: list[str]) -> int:
    far = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert far.stdin is not None
    assert far.stdout is not None
    try:
        code = _work(End(far.stdout, far.stdin, flags, is_remote=False), sends, paths)
    finally:
        with contextlib.suppress(OSError):
            far.stdin.close()
    return int(bool(far.wait() or code))


def _work(end: End, sends: bool, paths: list[str]) -> int:
    if sends:
        end.send(paths)
    else:
        end.receive(paths[0])
    return int(end.has_failed)
