"""The agent's side of the ranks on this node: start each once, follow it, stop it."""

from __future__ import annotations

import asyncio
import contextlib
import marshal
import math
import os
import shutil
import signal
import subprocess
import time
from typing import AsyncIterator

from anysky.agent import folder, processes
from anysky.agent.changes import Changes
from anysky.agent.environment.shell import Shell
from anysky.agent.jobs import memory, runner
from anysky.agent.protocol.link import CHUNK_BYTES, Refusal
from anysky.agent.protocol.messages import RankOrder, Verdict

_ROOT = "ranks"
_SCRIPT = "script"
_UNBEGUN = ".unbegun"
_OOM_KILLS = "oom-kills"
_DRAINS = "drains"
_DRAINED_GRACE_SECONDS = 5.0
# A runner that is killed rings no bell.
_LIVENESS_SECONDS = 0.5


class Ranks:
    def __init__(self) -> None:
        self._changes = Changes()
        self._starting: dict[str, subprocess.Popen[bytes]] = {}
        self._forgotten: set[str] = set()
        self._runners: list[subprocess.Popen[bytes]] = []
        os.makedirs(_ROOT, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkfifo(folder.BELL, 0o600)
        self._bell = os.open(folder.BELL, os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(self._bell, self._on_bell)

    @property
    def any_alive(self) -> bool:
        is_starting = any(process.poll() is None for process in self._starting.values())
        return is_starting or any(_runner_lives(_place(name)) for name in os.listdir(_ROOT))

    def was_started(self, name: str) -> bool:
        return name in self._starting or os.path.exists(os.path.join(_place(name), runner.PID))

    def started_at(self, name: str) -> float:
        try:
            return os.path.getmtime(os.path.join(_place(name), _OOM_KILLS))
        except FileNotFoundError:
            return math.inf

    def start(self, name: str, order: RankOrder, shell: Shell) -> None:
        """Does nothing if this rank was ever started."""
        place = _place(name)
        if self.was_started(name):
            return
        os.makedirs(place, exist_ok=True)
        script = os.path.join(place, _SCRIPT)
        if not os.path.exists(script):
            for path, text in (order.get("secret_files") or {}).items():
                shell.write_secret(path, text)
            if order.get("drains"):
                folder.write_file(os.path.join(place, _DRAINS), b"")
            with open(script + _UNBEGUN, "w") as file:
                file.write("the start-up file empties this as its last step")
            with open(os.path.join(place, _OOM_KILLS), "w") as file:
                file.write(str(memory.oom_kills()))
            # Renamed into place, since a runner left by an earlier agent may be reading it.
            with open(script + ".draft", "wb") as file:
                file.write(order["script"].encode(errors="surrogateescape") + b"\n")
            os.replace(script + ".draft", script)
        launch = shell.for_script(script, order["envs"], order["environment"], order["strict"])
        process = self._starting[name] = self._spawn()
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError), process.stdin as pipe:
            pipe.write(marshal.dumps({"folder": place, "launch": launch, "time_limit": order["time_limit"]}))

    def stop(self, name: str) -> None:
        """Ends the rank and all that it left behind. A rank that has not started never will."""
        place = _place(name)
        os.makedirs(place, exist_ok=True)
        os.close(os.open(os.path.join(place, runner.STOP), os.O_CREAT | os.O_WRONLY, 0o600))
        _signal_runner(place, signal.SIGTERM)

    def warn(self, name: str, seconds: float) -> None:
        """SIGTERM now, and that long to end by itself. A rank that has not started never will."""
        place = _place(name)
        os.makedirs(place, exist_ok=True)
        try:
            if not _read(place, runner.WARNING):
                folder.write_file(os.path.join(place, runner.WARNING), str(time.time() + seconds).encode())
        except OSError:
            self.stop(name)  # on a full disk, it could save nothing
        else:
            _signal_runner(place, signal.SIGUSR1)

    def give_notice(self, name: str, seconds: float) -> None:
        """Many servers drop their connections at SIGTERM, so one that drains gets it as late as can be."""
        if seconds > _DRAINED_GRACE_SECONDS and os.path.exists(os.path.join(_place(name), _DRAINS)):
            asyncio.get_running_loop().call_later(
                seconds - _DRAINED_GRACE_SECONDS, self._warn_if_running, name
            )
        else:
            self.warn(name, seconds)

    def warn_jobs(self, seconds: float) -> None:
        for name in self._of_jobs():
            self.give_notice(name, seconds)

    def warn_drained(self) -> None:
        """Once no request is left inside them, there is nothing to put that off for."""
        for name in self._of_jobs():
            if os.path.exists(os.path.join(_place(name), _DRAINS)):
                self.warn(name, _DRAINED_GRACE_SECONDS)

    def _warn_if_running(self, name: str) -> None:
        if name in self._of_jobs():
            self.warn(name, _DRAINED_GRACE_SECONDS)

    async def jobs_ended(self) -> None:
        while self._of_jobs():
            await self._changes.wait(_LIVENESS_SECONDS)

    def _of_jobs(self) -> list[str]:
        """Those whose scripts have not ended."""
        return [name for name in os.listdir(_ROOT) if name.startswith("job-") and not self._has_ended(name)]

    async def stop_all(self) -> None:
        names = os.listdir(_ROOT)
        for name in names:
            self.stop(name)
        deadline = asyncio.get_running_loop().time() + 4 * processes.GRACE_SECONDS
        while any(_runner_lives(_place(name)) for name in names):
            if asyncio.get_running_loop().time() > deadline:
                return
            await self._changes.wait(0.02)

    async def output(self, name: str, offset: int) -> AsyncIterator[bytes]:
        """What the rank prints from `offset` on, until it has ended."""
        path = os.path.join(_place(name), runner.OUTPUT)
        with open(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600), "rb", buffering=0) as file:
            file.seek(offset)
            ended = False
            while True:
                data = file.read(CHUNK_BYTES - 1)
                if data:
                    yield data
                elif ended:
                    return
                elif self._has_ended(name):
                    ended = True
                else:
                    await self._changes.wait(_LIVENESS_SECONDS)

    async def verdict(self, name: str) -> Verdict:
        while not self._has_ended(name):
            await self._changes.wait(_LIVENESS_SECONDS)
        self._starting.pop(name, None)
        place = _place(name)
        fields = _read(place, runner.VERDICT).split()
        if fields[-1:] == ["end"]:
            return _verdict(place, *fields[:3])
        if not _read(place, runner.PID):
            return {"outcome": "unstartable", "exit_code": None, "detail": "see agent.log on the node"}
        await asyncio.get_running_loop().run_in_executor(
            None, processes.end, lambda: processes.marked(folder.RANK_MARK, place)
        )
        return {"outcome": "lost", "exit_code": None, "detail": None}

    def forget(self, name: str) -> None:
        """Frees the disk once the head has the rank's output and verdict."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(_place(name), runner.OUTPUT))
        self._forgotten.add(_place(name))
        # The rest of a folder goes once its runner has, which waits for the rank's daemons.
        for place in [each for each in self._forgotten if not _runner_lives(each)]:
            self._forgotten.discard(place)
            shutil.rmtree(place, ignore_errors=True)

    def _spawn(self) -> subprocess.Popen[bytes]:
        self._runners = [process for process in self._runners if process.poll() is None]
        process = subprocess.Popen(
            folder.agent_command("rank"), stdin=subprocess.PIPE, start_new_session=True
        )
        self._runners.append(process)
        return process

    def _has_ended(self, name: str) -> bool:
        place = _place(name)
        if _read(place, runner.VERDICT).endswith("end"):
            return True
        starting = self._starting.get(name)
        if starting is not None and starting.poll() is None:
            return False
        return not _runner_lives(place)

    def _on_bell(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._bell, 65536)
        self._changes.announce()


def _place(name: str) -> str:
    if not name.replace("-", "").isalnum():
        raise Refusal("invalid", f"{name!r} is not the name of a rank")
    return os.path.abspath(os.path.join(_ROOT, name))


def _runner_lives(place: str) -> bool:
    return os.path.isdir(place) and folder.is_locked(os.path.join(place, runner.LOCK))


def _signal_runner(place: str, number: signal.Signals) -> None:
    pid = _read(place, runner.PID)
    if pid and _runner_lives(place):
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), number)


def _read(place: str, name: str) -> str:
    try:
        with open(os.path.join(place, name)) as file:
            return file.read().strip()
    except FileNotFoundError:
        return ""


def _verdict(place: str, outcome: str, code: str, dropped_bytes: str) -> Verdict:
    if outcome == "exited" and _read(place, _SCRIPT + _UNBEGUN):
        cause = "the shell ended before the script began; see the log, and ~/.bashrc on the node"
        return {"outcome": "unstartable", "exit_code": None, "detail": cause}
    detail = None
    failed_line = _read(place, _SCRIPT + ".failures")
    if code != "0" and memory.oom_kills() > int(_read(place, _OOM_KILLS) or 2**62):
        detail = "OOMKilled: the kernel killed a process for want of memory"
    elif dropped_bytes != "0":
        detail = f"{dropped_bytes} bytes of output were lost, because the node's disk was full"
    elif code == "0" and failed_line:
        detail = (
            f"the command on line {failed_line} failed, but only the last one decides the result"
            " (`--config shell.strict=true` stops at the first failure)"
        )
    return {"outcome": outcome, "exit_code": None if code == "-" else int(code), "detail": detail}
