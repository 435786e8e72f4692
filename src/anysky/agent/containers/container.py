"""A node that is a container on this machine: the requests for it, and what the machine keeps about it.

The work is done by a detached keeper, so a pull goes on while no server is connected. A request only makes
sure that there is a keeper, and reports what it last said.
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
from typing import Any, Iterator, TypedDict

from anysky.agent import folder
from anysky.agent.containers.engine import Blueprint, Engine, EngineError, Login, chosen_engine, with_engine
from anysky.agent.protocol import marks

RECORD = "container.json"
STATUS = "container.status"
_KEEPER_LOCK = "keeper.lock"
_MAKING_LOCK = "making.lock"
_LONGEST_WAIT_SECONDS = 5
_QUIET_SECONDS = 1  # a start that takes less is not worth telling of


class Order(TypedDict):
    blueprint: Blueprint
    card_options: list[str]
    node_folder: str  # in the container
    shared_host: bool
    ending: str  # how this machine ends its billing
    may_release_itself: bool


class Record(TypedDict):
    order: Order
    engine: dict[str, str]
    through: list[str]  # what the client is run with: sudo, or nothing
    stage: str  # `wanted`, `begun` or `made`


def main(node_folder: str, verb: str = "ask") -> int:
    """`resume` is for the boot script, and fails if the container cannot be started."""
    if verb == "resume":
        os.chdir(node_folder)
        return _resume()
    request = json.loads(sys.stdin.read())
    order: Order = request["order"]
    if not order["shared_host"]:
        os.makedirs(node_folder, mode=0o700, exist_ok=True)
    elif not os.path.exists(os.path.join(node_folder, folder.RECORD)):
        print(f"the node's folder {node_folder} is gone", file=sys.stderr)
        return 1
    os.chdir(node_folder)
    status = _await_news(order, request["login"], request["heard"])
    sys.stdout.buffer.write(marks.GREETING + json.dumps(status).encode())
    return 0


def engine_of(record: Record) -> Engine:
    return Engine(with_engine(dict(os.environ), record["engine"]), record["through"])


@contextlib.contextmanager
def held_still(node_folder: str) -> Iterator[Record | None]:
    """Meanwhile no container is being made: one whose client was killed could appear after its removal."""
    path = os.path.join(node_folder, RECORD)
    if not os.path.exists(path):
        yield None
        return
    lock = folder.wait_for_lock(os.path.join(node_folder, _MAKING_LOCK))
    try:
        record: Record = folder.read_json(path)
        yield record if record["stage"] != "wanted" else None
    finally:
        os.close(lock)


def _await_news(order: Order | None, login: Login | None, heard: str | None) -> dict[str, Any]:
    """A failure is told once. The request after that tries again."""
    began, has_tried = time.monotonic(), False
    while True:
        lock = folder.try_lock(_KEEPER_LOCK)
        status: dict[str, Any] = folder.read_json(STATUS, {})
        if lock is not None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(STATUS)
            if "failure" in status or has_tried:
                os.close(lock)
                return status if "failure" in status else _unexplained()
            _start_keeper(lock, order, login)
            status, has_tried = {}, True
        waited = time.monotonic() - began
        has_news = status.get("news", heard) != heard and waited > _QUIET_SECONDS
        if "ready" in status or has_news or waited > _LONGEST_WAIT_SECONDS:
            return {"news": status.get("news", heard), "ready": status.get("ready")}
        time.sleep(0.02)


def _unexplained() -> dict[str, Any]:
    message = f"the container ended as soon as it had started; see {os.path.abspath(folder.AGENT_LOG)} there"
    return {"failure": {"message": message, "blame": "engine", "hint": None}}


def _start_keeper(lock: int, order: Order | None, login: Login | None) -> None:
    record: Record | None = folder.read_json(RECORD)
    if order is not None:
        if record is None or record["stage"] == "wanted":
            engine = chosen_engine(dict(os.environ))
            record = {"order": order, "engine": engine, "through": [], "stage": "wanted"}
        record["order"]["may_release_itself"] = order["may_release_itself"]
        if not order["shared_host"]:
            resume = shlex.join(folder.agent_command("container", os.getcwd(), "resume"))
            folder.write_file(folder.RESUME, f"exec {resume}\n".encode())
        folder.write_json(RECORD, record)
    log = os.open(folder.AGENT_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    keeper = subprocess.Popen(
        folder.agent_command("keep"),
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env={**os.environ, folder.NODE_MARK: os.getcwd()},
        pass_fds=[lock],
        start_new_session=True,
    )
    os.close(lock)
    assert keeper.stdin is not None
    with keeper.stdin as pipe:
        pipe.write(json.dumps(login).encode())


def _resume() -> int:
    status: dict[str, Any] = {}
    while not status.get("ready"):
        status = _await_news(None, None, status.get("news"))
        if "failure" in status:
            return 1
    with contextlib.suppress(EngineError):  # it may be at work, so this is no reason to power off
        resume_agent(folder.read_json(RECORD))
    return 0


def resume_agent(record: Record) -> None:
    """If it has a timer to watch. Otherwise the server starts it, when that comes."""
    order = record["order"]
    script = f'cd "$1" && [ ! -f {folder.RESUME} ] || exec sh {folder.RESUME}'
    engine_of(record).run("exec", order["blueprint"]["name"], "sh", "-c", script, "sh", order["node_folder"])
