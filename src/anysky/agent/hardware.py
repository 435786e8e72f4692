"""What this machine has."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
from typing import Any

_GIB = 1024**3
_ARCHITECTURES = {"aarch64": "arm64", "amd64": "x86_64"}
_NVIDIA_SMI_SECONDS = 30


def describe() -> dict[str, Any]:
    machine = os.uname().machine
    cards, trouble = _nvidia_cards()
    return {
        "cpus": cpu_count(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / _GIB, 1),
        "arch": _ARCHITECTURES.get(machine, machine),
        "address": _address(),
        "cards": cards,
        "trouble": trouble,
    }


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def card_readings(indexes: list[str]) -> list[dict[str, Any]]:
    rows = _query("index,utilization.gpu,memory.used,memory.total")[0] if indexes else []
    found = []
    for index, *figures in (row for row in rows if len(row) == 4 and row[0] in indexes):
        percent, used, total = map(_figure, figures)
        found.append(
            {
                "index": index,
                "percent": percent,
                "memory_used": used and used << 20,
                "memory": total and total << 20,
            }
        )
    return found


def cards_at_work(indexes: list[str], percent: int) -> int:
    """A card whose use cannot be read counts as at work, so that no job is stopped on a guess."""
    rows, _ = _query("index,utilization.gpu")
    idle = {row[0] for row in rows if _figure(row[-1]) in range(percent)}
    return len(set(indexes) - idle)


def _figure(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 19 else None


def _query(fields: str) -> tuple[list[list[str]], str | None]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_NVIDIA_SMI_SECONDS
        )
    except FileNotFoundError:
        return [], None
    except (OSError, subprocess.TimeoutExpired) as error:
        return [], f"nvidia-smi failed: {error}"
    if result.returncode != 0:
        return [], f"nvidia-smi failed: {' '.join((result.stdout + result.stderr).split())[:200]}"
    return [[field.strip() for field in line.split(",")] for line in result.stdout.splitlines()], None


def _nvidia_cards() -> tuple[list[dict[str, Any]], str | None]:
    rows, trouble = _query("index,uuid,name,memory.total")
    cards = []
    for fields in rows:
        if len(fields) >= 4 and fields[0].isdigit():
            # Cards that share the host's memory report `[N/A]`.
            mebibytes = _figure(fields[-1]) or 0
            model = ", ".join(fields[2:-1])
            cards.append(
                {"index": fields[0], "uuid": fields[1], "model": model, "memory_gb": mebibytes / 1024}
            )
    return cards, trouble


def _address() -> str:
    """The address that sshd was reached at, unless that was a tunnel's end on loopback."""
    fields = os.environ.get("SSH_CONNECTION", "").split()
    if len(fields) != 4:
        return "127.0.0.1"
    if fields[2] == "::1" or fields[2].startswith("127."):
        with contextlib.suppress(OSError):
            return socket.gethostbyname(socket.gethostname())
    return fields[2]
