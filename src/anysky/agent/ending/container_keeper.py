"""Makes or starts a node's container, waits for its end, and then ends the machine's billing."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
import signal
import subprocess
import sys
import time

from anysky.agent import folder
from anysky.agent.containers import container
from anysky.agent.containers.container import Record, engine_of
from anysky.agent.containers.engine import EngineError, Login
from anysky.agent.tools import root_scripts

_RELEASED = "0"  # the holder's exit code
_RETRY_SECONDS = 5
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# Of other makers' accelerators, and of fast networks.
_DEVICES = ("/dev/kfd", "/dev/neuron*", "/dev/accel*", "/dev/vfio/[0-9]*", "/dev/infiniband")
# Under systemd's cgroup driver, a `daemon-reload` takes away the devices that only `--gpus` has added.
_NVIDIA_DEVICES = ("/dev/nvidia[0-9]*", "/dev/nvidiactl", "/dev/nvidia-uvm*")
_NEEDED_WITH = {"/dev/kfd": "/dev/dri", "/dev/vfio/0": "/dev/vfio/vfio"}


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that a pull's login file is deleted
    login: Login | None = json.loads(sys.stdin.read())
    record: Record = folder.read_json(container.RECORD)
    try:
        _bring_up(record, login)
    except EngineError as error:
        failure = {"message": str(error), "blame": error.blame, "hint": error.hint}
        folder.write_json(container.STATUS, {"failure": failure})
        return 1
    order = record["order"]
    ready = {"client": engine_of(record).command(), "options": order["blueprint"]["options"]}
    folder.write_json(container.STATUS, {**folder.read_json(container.STATUS, {}), "ready": ready})
    if _await_release(record):
        _end_billing(order["ending"])
    return 0


def _tell(news: str) -> None:
    if folder.read_json(container.STATUS) != {"news": news}:
        folder.write_json(container.STATUS, {"news": news})


def _bring_up(record: Record, login: Login | None) -> None:
    order = record["order"]
    blueprint = order["blueprint"]
    if not order["shared_host"]:
        _provide_engine(record)
    engine = engine_of(record)
    if record["stage"] == "made":
        if not engine.inspect("container", blueprint["name"]):
            raise EngineError("its container was removed from outside, with its files")
        engine.start(blueprint)
        return
    warning = engine.fetch(blueprint, login, _tell)
    _tell(warning or "starting the container")
    with container.held_still("."):
        folder.write_json(container.RECORD, {**record, "stage": "begun"})
        engine.make(blueprint, [*_hardware_options(record), *_lent_certificates(record)])
        folder.write_json(container.RECORD, {**record, "stage": "made"})


def _provide_engine(record: Record) -> None:
    """A user who has only just joined the group `docker` is not in it yet."""
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    is_installed = shutil.which("dockerd", path=root_scripts.PACKAGED_PATH) is not None
    if is_installed and _answers(record):
        return
    _tell("starting Docker" if is_installed else "installing Docker")
    command = [*sudo, "sh", "-c", root_scripts.INSTALL, "sh", "docker"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        hint = "Boot an image that has it, or let the machine reach its package mirror."
        raise EngineError(f"cannot install Docker: {' '.join(done.stderr.split())}", hint=hint)
    if not _answers(record):
        record["through"] = sudo
        folder.write_json(container.RECORD, record)


def _answers(record: Record) -> bool:
    try:
        engine_of(record).run("version")
    except EngineError:
        return False
    return True


def _hardware_options(record: Record) -> list[str]:
    order = record["order"]
    options = order["card_options"] if shutil.which("nvidia-smi") else []
    has_cards = any(each.startswith("--gpus") for each in (*options, *order["blueprint"]["options"]))
    patterns = () if order["shared_host"] else (*_DEVICES, *(_NVIDIA_DEVICES if has_cards else ()))
    found = [path for pattern in patterns for path in glob.glob(pattern)]
    found += [_NEEDED_WITH[path] for path in found if os.path.exists(_NEEDED_WITH.get(path, ""))]
    return [*options, *(f"--device={path}" for path in found), *(["--ulimit=memlock=-1"] if found else [])]


def _lent_certificates(record: Record) -> list[str]:
    """The call that ends the billing is made inside, where an image may trust no one."""
    if record["order"]["ending"] != "call" or not os.path.isfile(_CERTIFICATES):
        return []
    return [f"--volume={_CERTIFICATES}:{folder.LENT_CERTIFICATES}:ro"]


def _await_release(record: Record) -> bool:
    """A machine of ours has no other purpose, so a container that ends in any other way is started again."""
    order, engine = record["order"], engine_of(record)
    name = order["blueprint"]["name"]
    while True:
        with contextlib.suppress(EngineError):
            if engine.run("wait", name, seconds=None) == _RELEASED:
                return True
        if order["shared_host"]:
            return False
        time.sleep(_RETRY_SECONDS)
        with contextlib.suppress(EngineError):
            if not engine.inspect("container", name):
                return order["may_release_itself"]
            engine.start(order["blueprint"])
            container.resume_agent(record)


def _end_billing(kind: str) -> None:
    from anysky.agent.ending import release  # only now, since it doubles this process's memory

    while True:
        try:
            return release.end_billing(kind)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"cannot end this node's billing; trying again: {error}", file=sys.stderr)
            time.sleep(30)
