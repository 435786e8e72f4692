"""Stands in for `fusermount3`, which rclone calls to get a mounted descriptor of /dev/fuse.

The mount needs root: this process has it, gets it from sudo, or asks a privileged neighbour in the pod, which
runs this file with `serve`. The file is run from its text, so it imports nothing of ours.
"""

from __future__ import annotations

import array
import ctypes
import json
import os
import signal
import socket
import struct
import subprocess
import sys
from typing import Any

# Set in a pod whose neighbour mounts for it.
SOCKET_VARIABLE = "ANYSKY_FUSE_SOCKET"

_READ_ONLY, _NO_SETUID, _NO_DEVICES = 1, 2, 4
_DETACH, _NO_FOLLOW = 2, 8
_MESSAGE_BYTES = 65536


def main(arguments: list[str]) -> int:
    if arguments[0] == "serve":
        return _serve(arguments[1], arguments[2:])
    if arguments[0] == "answer":
        _answer(socket.socket(fileno=0), None)
        return 0
    options = arguments[arguments.index("-o") + 1].split(",") if "-o" in arguments else []
    verb = "mount" if "_FUSE_COMMFD" in os.environ else "unmount"
    reply, descriptors = ask({"verb": verb, "path": os.path.abspath(arguments[-1]), "options": options})
    if reply["error"]:
        print(f"cannot {verb} {arguments[-1]}: {reply['error']}", file=sys.stderr)
        return 1
    if descriptors:
        _send(socket.socket(fileno=int(os.environ["_FUSE_COMMFD"])), b"\0", descriptors)
    return 0


def ask(request: dict[str, Any]) -> tuple[dict[str, Any], list[int]]:
    if SOCKET_VARIABLE in os.environ:
        near = socket.socket(socket.AF_UNIX)
        near.settimeout(30)
        near.connect(os.environ[SOCKET_VARIABLE])
        near.sendall(json.dumps(request).encode())
    else:
        near, far = socket.socketpair()
        near.sendall(json.dumps(request).encode())
        with far:
            if os.geteuid() == 0:
                _answer(far, None)
            else:
                subprocess.run(
                    ["sudo", "-n", sys.executable, "-I", "-S", __file__, "answer"], stdin=far.fileno()
                )
    with near:
        data, extras, _, _ = near.recvmsg(_MESSAGE_BYTES, socket.CMSG_SPACE(4))
    reply = json.loads(data) if data else {"error": "root is needed"}
    return reply, [number for extra in extras for number in array.array("i", extra[2])]


def _serve(path: str, folders: list[str]) -> int:
    """Mounts only on `folders`, and directly below the first of them."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if os.path.exists(path):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    os.umask(0)
    listener.bind(path)
    listener.listen()
    try:
        while True:
            with listener.accept()[0] as connection:
                connection.settimeout(10)
                _answer(connection, folders)
    finally:
        # The kubelet cannot clear away a pod whose volumes still hold mounts.
        for mounted in fuse_mounts():
            if _is_allowed(mounted, folders):
                _call("umount2", os.fsencode(mounted), _DETACH | _NO_FOLLOW)


def _answer(connection: socket.socket, folders: list[str] | None) -> None:
    reply: dict[str, Any] = {"error": None, "folders": folders}
    descriptors = []
    try:
        request = json.loads(connection.recv(_MESSAGE_BYTES))
        if request["verb"] == "mount":
            descriptors.append(os.open("/dev/fuse", os.O_RDWR))
            _mount(request, descriptors[0], connection, folders)
        elif request["verb"] == "unmount":
            if request["path"] not in fuse_mounts() or not _is_allowed(request["path"], folders):
                raise ValueError("no bucket is mounted there")
            _call("umount2", os.fsencode(request["path"]), _DETACH | _NO_FOLLOW)
    except (OSError, ValueError, KeyError, TypeError) as error:
        reply["error"] = str(error)
    try:
        _send(connection, json.dumps(reply).encode(), [] if reply["error"] else descriptors)
    except OSError:
        return
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _mount(request: dict[str, Any], device: int, peer: socket.socket, folders: list[str] | None) -> None:
    _, user, group = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    # By descriptor, so that what was checked is what is covered, whatever links are swapped meanwhile.
    place = os.open(request["path"], os.O_PATH | os.O_DIRECTORY)
    try:
        if not _is_allowed(os.readlink(f"/proc/self/fd/{place}"), folders):
            raise ValueError("buckets may not be mounted there")
        data = f"fd={device},rootmode=40000,user_id={user},group_id={group}"
        data += ",allow_other" * ("allow_other" in request["options"])
        flags = _NO_SETUID | _NO_DEVICES | _READ_ONLY * ("ro" in request["options"])
        target = f"/proc/self/fd/{place}".encode()
        _call("mount", b"bucket", target, b"fuse.rclone", ctypes.c_ulong(flags), data.encode())
    finally:
        os.close(place)


def _is_allowed(path: str, folders: list[str] | None) -> bool:
    return folders is None or path in folders[1:] or os.path.dirname(path) == folders[0]


def fuse_mounts() -> list[str]:
    with open("/proc/self/mounts", "rb") as table:
        rows = [line.split() for line in table]
    paths = [row[1].decode("unicode_escape").encode("latin-1") for row in rows if row[2] == b"fuse.rclone"]
    return list(map(os.fsdecode, paths))


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _send(connection: socket.socket, data: bytes, descriptors: list[int]) -> None:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
    connection.sendmsg([data], rights)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
