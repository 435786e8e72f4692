"""Gives each replica on a shared host a port that no other has."""

from __future__ import annotations

import contextlib
import socket

# A replica may take minutes to listen. Until then, a UDP socket with the same number marks the port as its
# own: other users and containers on this network see that too, and it cannot outlive this process.
_claims: list[socket.socket] = []


def claim(preferred: int) -> int:
    while not (_is_free(preferred) and hold(preferred)):
        with socket.socket() as probe:
            probe.bind(("", 0))
            preferred = probe.getsockname()[1]
    return preferred


def hold(port: int) -> bool:
    mark = socket.socket(type=socket.SOCK_DGRAM)
    try:
        mark.bind(("127.0.0.1", port))
    except OSError:
        mark.close()
        return False
    _claims.append(mark)
    return True


def _is_free(port: int) -> bool:
    # Only Linux refuses the wildcard address while a single one is taken.
    for address in ("", "127.0.0.1"):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
            continue
        return False
    return True
