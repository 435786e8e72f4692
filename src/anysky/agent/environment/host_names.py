"""Makes the names of a job group's nodes resolve for every program, by way of /etc/hosts.

On our own machines and containers that file is edited. Elsewhere tasks see a copy of ours in its place,
in their mount namespace. Either is rewritten in place, so running programs learn of a new address.
"""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess

from anysky.agent import folder
from anysky.agent.environment.destinations import why_no_mounts

_SYSTEM = "/etc/hosts"
_COPY = "hosts"
_STATE = "hosts.json"
_MARK = b"  # anysky"
_SUDO_SECONDS = 10


def publish(addresses: dict[str, str], is_shared: bool) -> None:
    """Blocks while addresses that are names themselves are looked up."""
    lines = [line for line in _read(_SYSTEM).splitlines() if not line.endswith(_MARK)]
    lines += [f"{_numeric(address)} {name}".encode() + _MARK for name, address in sorted(addresses.items())]
    content, state = b"\n".join(lines) + b"\n", folder.read_json(_STATE)
    if not is_shared and not state and _edit_system(content):
        return
    _overwrite(_COPY, content)
    if not state:
        folder.write_json(_STATE, {"refusal": why_no_mounts()})


def _edit_system(content: bytes) -> bool:
    with contextlib.suppress(OSError):
        _overwrite(_SYSTEM, content)
        return True
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["sudo", "-n", "tee", _SYSTEM]
        subprocess.run(command, input=content, capture_output=True, check=True, timeout=_SUDO_SECONDS)
        return True
    return False


def mounts() -> dict[str, str]:
    state = folder.read_json(_STATE)
    return {_SYSTEM: os.path.abspath(_COPY)} if state and not state["refusal"] else {}


def warning() -> str:
    """For the top of a script's log."""
    refusal = folder.read_json(_STATE, {}).get("refusal")
    if not refusal:
        return ""
    return f"anysky: the group's names do not resolve here: {refusal}. {os.path.abspath(_COPY)} lists them.\n"


def _numeric(address: str) -> str:
    try:
        found = socket.getaddrinfo(address, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return address
    return str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])


def _read(path: str) -> bytes:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read()
    return b""


def _overwrite(path: str, content: bytes) -> None:
    """Never empty in between."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.write(content)
        file.truncate()
