"""Runs one rank's script, detached from the agent, and writes its output and verdict to disk.

It is a subreaper, so every descendant stays below it however it daemonizes. It lives until the last of
them has ended, because they still hold its output pipe.
"""

from __future__ import annotations

import marshal
import os
import select
import signal
import sys
import time

from anysky.agent import folder, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# In the rank's folder.
LOCK = "lock"
PID = "pid"
STOP = "stop"
WARNING = "warning"  # the time by which the script must have ended
OUTPUT = "output"
DAEMON_OUTPUT = "daemons.log"
VERDICT = "verdict"

# How long output may trail the script's exit, as `exec > >(tee log)` does, when daemons keep the pipe open.
TRAILING_SECONDS = 0.2
_VERDICT_BYTES = 512
_MAX_DAEMON_OUTPUT_BYTES = 64 * 1024 * 1024
_PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    """Its order comes on standard input, so that secrets stay out of arguments and off the disk."""
    become_subreaper()
    try:
        order = marshal.loads(sys.stdin.buffer.read())
    except (EOFError, ValueError):
        return 0  # the agent died first, and nothing has run
    bell = os.open(folder.BELL, os.O_RDWR | os.O_NONBLOCK)
    os.chdir(order["folder"])
    # The pid file is the proof that this rank was started: no second runner may pass here.
    lock = folder.wait_for_lock(LOCK) if not os.path.exists(PID) else None
    if lock is not None and not os.path.exists(PID):
        Runner(order, bell).run()
    return 0


def become_subreaper() -> None:
    if sys.platform == "linux":
        try:
            import ctypes
        except ImportError:
            return  # descendants are then found by their mark alone
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _is_tee(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/comm", "rb") as file:
            return file.read() == b"tee\n"
    except OSError:
        return False


class Runner:
    def __init__(self, order: dict[str, Any], bell: int) -> None:
        self._order = order
        self._bell = bell
        self._output = os.open(OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._pipe: int | None = None
        self._script: int | None = None
        self._exit_code: int | None = None
        self._stop_asked = False
        self._is_warned = False
        self._dropped_bytes = 0
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._ask_to_stop)
        signal.signal(signal.SIGUSR1, self._warn)

    def run(self) -> None:
        # Its space is taken now, so that a full disk cannot swallow the verdict.
        verdict = os.open(VERDICT, os.O_WRONLY | os.O_CREAT, 0o600)
        os.write(verdict, b" " * _VERDICT_BYTES)
        folder.write_file(PID, str(os.getpid()).encode())
        if os.path.exists(WARNING):
            outcome = "warned"
        else:
            outcome = "stopped" if os.path.exists(STOP) else self._run_script()
        code = "-" if self._exit_code is None else self._exit_code
        os.pwrite(verdict, f"{outcome} {code} {self._dropped_bytes} end".encode(), 0)
        self._ring()
        os.fsync(verdict)
        self._keep_daemons()

    def _ask_to_stop(self, *_: object) -> None:
        self._stop_asked = True

    def _warn(self, *_: object) -> None:
        self._is_warned = True

    def _run_script(self) -> str:
        self._start()
        limit = self._order["time_limit"]
        deadline = None if limit is None else time.monotonic() + limit
        outcome = "exited"
        while self._exit_code is None and outcome == "exited":
            left = None if deadline is None else deadline - time.monotonic()
            if self._stop_asked or (left is not None and left <= 0):
                outcome = "stopped" if self._stop_asked else "timed_out"
                self._end_descendants()
            elif self._is_warned:
                outcome = "warned"
                self._give_time_to_save()
                self._end_descendants()
            else:
                self._step(left)
        trailing_until = time.monotonic() + TRAILING_SECONDS
        while self._pipe is not None:
            last_round = time.monotonic() >= trailing_until
            self._step(max(0, trailing_until - time.monotonic()))
            if last_round:
                break
        return outcome

    def _give_time_to_save(self) -> None:
        """For all of its processes: a shell often exits at SIGTERM while its program is still saving."""
        with open(WARNING) as file:
            deadline = time.monotonic() + float(file.read()) - time.time()
        # Without its `tee`, a program would die of SIGPIPE at its next line of output.
        processes.send([pid for pid in self._descendants() if not _is_tee(pid)], signal.SIGTERM)
        while self._reap() and not self._stop_asked and time.monotonic() < deadline:
            self._step(max(0, deadline - time.monotonic()))

    def _start(self) -> None:
        self._pipe, writer = os.pipe()
        self._script = os.fork()
        if self._script:
            os.close(writer)
            return
        try:
            from anysky.agent.environment import enter

            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(writer, 1)
            os.dup2(writer, 2)
            enter.become(self._order["launch"])
        finally:
            os._exit(126)

    def _step(self, timeout: float | None) -> bool:
        """Wait for output or a signal, and deal with it. False when no child is left."""
        sources = [self._signals] if self._pipe is None else [self._signals, self._pipe]
        ready = select.select(sources, [], [], timeout)[0]
        if self._signals in ready:
            os.read(self._signals, 4096)
        if self._pipe is not None and self._pipe in ready:
            self._copy_output(self._pipe)
        return self._reap()

    def _copy_output(self, pipe: int) -> None:
        data = os.read(pipe, 1024 * 1024)
        if not data:
            os.close(pipe)
            self._pipe = None
        try:
            while data:
                data = data[os.write(self._output, data) :]
        except OSError:
            self._dropped_bytes += len(data)
        self._ring()

    def _reap(self) -> bool:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._script and self._exit_code is None:
                self._exit_code = (
                    os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
                )

    def _ring(self) -> None:
        try:
            os.write(self._bell, b".")
        except BlockingIOError:
            return  # it is ringing already

    def _descendants(self) -> list[int]:
        below = processes.descendants([os.getpid()])
        return below or processes.marked(folder.RANK_MARK, self._order["folder"])

    def _end_descendants(self) -> None:
        def pause(seconds: float) -> None:
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                self._step(max(0, until - time.monotonic()))

        processes.end(self._descendants, pause)
        self._reap()

    def _keep_daemons(self) -> None:
        if not self._reap() and self._pipe is None:
            return
        os.close(self._output)
        self._output = os.open(DAEMON_OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        while not self._stop_asked:
            if not self._step(None) and self._pipe is None:
                return
            if os.fstat(self._output).st_size > _MAX_DAEMON_OUTPUT_BYTES:
                os.ftruncate(self._output, 0)
        self._end_descendants()
