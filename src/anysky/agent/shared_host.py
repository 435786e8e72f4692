"""Nodes on a machine that anysky did not create: a folder each, and claims on cards under one lock.

The server runs this for each change, with the request on standard input, and reads the host's whole
state back. Claims name cards by UUID, so hosts that share a home folder do not disturb each other.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
import sys
from typing import Any, Callable, Iterator

from anysky.agent import folder, hardware, processes
from anysky.agent.containers import container
from anysky.agent.containers.engine import Engine, EngineError
from anysky.agent.jobs import placement
from anysky.agent.protocol import marks

_NODES = "nodes"
_LOCK = "claims.lock"
_BUCKET = b"fuse.rclone"


class _Refused(Exception):
    pass


def main(host_folder: str) -> int:
    request = json.loads(sys.stdin.read())
    os.makedirs(os.path.join(host_folder, _NODES), mode=0o700, exist_ok=True)
    host = _Host(os.path.realpath(host_folder))
    verbs = {"claim": host.claim, "stop": host.stop, "delete": host.delete}
    reply: dict[str, Any] = {"refusal": None}
    try:
        for node in request["nodes"]:
            verbs[request["verb"]](node)
    except (_Refused, EngineError) as refusal:
        reply["refusal"] = str(refusal)
    reply.update(
        nodes=host.records(),
        leftovers=host.leftovers(),
        hardware=host.hardware if request["hardware"] else None,
    )
    sys.stdout.buffer.write(marks.GREETING + json.dumps(reply).encode())
    return 0


def mark_stopped(node_folder: str) -> None:
    """Gives the node's cards back."""
    with _locked(os.path.dirname(os.path.dirname(node_folder))):
        path = os.path.join(node_folder, folder.RECORD)
        record = folder.read_json(path)
        if record is not None and record["running"]:
            folder.write_json(path, {**record, "running": False})


@contextlib.contextmanager
def _locked(host_folder: str) -> Iterator[None]:
    lock = folder.wait_for_lock(os.path.join(host_folder, _LOCK))
    try:
        yield
    finally:
        os.close(lock)


class _Host:
    def __init__(self, host_folder: str) -> None:
        self._folder = host_folder
        self._hardware: dict[str, Any] | None = None

    @property
    def hardware(self) -> dict[str, Any]:
        self._hardware = self._hardware or {**hardware.describe(), "has_docker": bool(shutil.which("docker"))}
        return self._hardware

    def records(self) -> list[dict[str, Any]]:
        names = sorted(os.listdir(os.path.join(self._folder, _NODES)))
        found = [self._record(name) for name in names if not name.startswith(".")]
        return [record for record in found if record is not None]

    def claim(self, node: dict[str, Any]) -> None:
        """Makes a node, or starts a stopped one. Asking again for one that runs changes nothing."""
        cards = {card["uuid"]: card for card in self.hardware["cards"]}
        with _locked(self._folder):
            existing = self._record(node["name"])
            if existing["running"] if existing else node.get("only_existing"):
                return
            record = existing or node
            free = {uuid: 1.0 for uuid, card in cards.items() if card["model"] in record["models"]}
            for other in self.records():
                if other["running"]:
                    free = placement.without(free, other["claims"])
            if existing and existing["tags"]["image"]:  # a container's cards are fixed when it is made
                free = {uuid: share for uuid, share in free.items() if uuid in existing["claims"]}
            claims = placement.take_cards(free, record["count"])
            if claims is None:
                raise _Refused(
                    f"it needs {record['count']:g} of its cards, and {sum(free.values()):g} are free"
                )
            os.makedirs(self._place(node["name"]), mode=0o700, exist_ok=True)
            record.update(
                running=True,
                claims=claims,
                cards={cards[uuid]["index"]: share for uuid, share in claims.items()},
                address=self.hardware["address"],
            )
            folder.write_json(os.path.join(self._place(node["name"]), folder.RECORD), record)

    def stop(self, node: dict[str, Any]) -> None:
        self._end(node["name"], Engine.stop)
        _unmount_buckets(self._place(node["name"]))
        mark_stopped(self._place(node["name"]))

    def delete(self, node: dict[str, Any]) -> None:
        place = self._place(node["name"])
        trash = self._place("." + node["name"])
        self._end(node["name"], Engine.remove)
        with _locked(self._folder), contextlib.suppress(FileNotFoundError):
            os.rename(place, trash)
        self._end(node["name"], Engine.remove, trash)  # in case a link started it again meanwhile
        _unmount_buckets(trash)
        mount_points = _mount_points()
        if not _remove(trash, mount_points) and not any(each.startswith(trash) for each in mount_points):
            processes.run(
                "sudo", "-n", "rm", "-rf", "--one-file-system", "--", trash
            )  # the task used sudo too

    def leftovers(self) -> dict[str, str]:
        """By node: the folder that could not be removed."""
        names = os.listdir(os.path.join(self._folder, _NODES))
        return {name[1:]: self._place(name) for name in names if name.startswith(".")}

    def _end(self, name: str, end_container: Callable[[Engine, str], None], moved_to: str = "") -> None:
        with container.held_still(moved_to or self._place(name)) as record:
            survivors = processes.end(lambda: processes.marked(folder.NODE_MARK, self._place(name)))
            if record is not None:
                end_container(container.engine_of(record), record["order"]["blueprint"]["name"])
        if survivors:
            raise _Refused(f"these processes would not end: {', '.join(map(str, survivors))}")

    def _place(self, name: str) -> str:
        return os.path.join(self._folder, _NODES, os.path.basename(name))

    def _record(self, name: str) -> dict[str, Any] | None:
        with contextlib.suppress(NotADirectoryError):
            record: dict[str, Any] | None = folder.read_json(os.path.join(self._place(name), folder.RECORD))
            return record
        return None


def _mount_points(kind: bytes | None = None) -> set[str]:
    try:
        with open("/proc/self/mounts", "rb") as table:
            rows = [row for row in map(bytes.split, table) if kind in (None, row[2])]
    except OSError:
        return set()
    return {os.fsdecode(row[1].decode("unicode_escape").encode("latin-1")) for row in rows}


def _unmount_buckets(place: str) -> None:
    """An rclone that is ended before the agent has unmounted it leaves a dead mount."""
    ways = (("fusermount3", "-uz"), ("fusermount", "-uz"), ("umount", "-l"), ("sudo", "-n", "umount", "-l"))
    for point in sorted(_mount_points(_BUCKET), reverse=True):
        for way in ways if point.startswith(place + "/") else ():
            if point in _mount_points(_BUCKET):
                processes.run(*way, "--", point)


def _remove(path: str, mount_points: set[str]) -> bool:
    """Unlike shutil.rmtree, this never enters a mount: what a task mounted in its home is not ours."""
    try:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
        elif path in mount_points or os.path.ismount(path):
            return False
        else:
            os.chmod(path, 0o700)
            for name in os.listdir(path):
                _remove(os.path.join(path, name), mount_points)
            os.rmdir(path)
    except FileNotFoundError:
        return True
    except (OSError, RecursionError):
        return False
    return True
