"""dstack's server and command line, from its released package.

Its check for updates has no switch, so it runs only in a bed, whose network reaches nothing.
"""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from benchmarks.measuring import MeasurementError, family, run, started
from benchmarks.traffic import free_ports
from tests.beds import bed

VERSION = "0.22.5"
NAME = f"dstack {VERSION}"
_ENVIRONMENT = Path(os.environ.get("DSTACK_PEER_ROOT") or Path(tempfile.gettempdir(), "dstack-peer"))
_START_SECONDS = 180


def install():
    """It does not start with version 3 of sentry-sdk."""
    if not (_ENVIRONMENT / ".done").exists():
        subprocess.run(["uv", "venv", "-q", "--allow-existing", "-p", "3.11", _ENVIRONMENT], check=True)
        packages = f"dstack[server]=={VERSION}", "sentry-sdk<3"
        pip = "uv", "pip", "install", "-q", "--compile-bytecode", "-p", _ENVIRONMENT
        subprocess.run([*pip, *packages], check=True)
        (_ENVIRONMENT / ".done").touch()


class Dstack:
    """With a scratch home, and no back end."""

    RUNS = 3

    def __init__(self, home):
        if not bed.inside_bed():
            raise MeasurementError("dstack runs only in a bed.")
        home.mkdir()
        variables = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        self._options = {"env": variables | {"AWS_EC2_METADATA_DISABLED": "true"}, "cwd": home}
        self._program, self._log = _ENVIRONMENT / "bin" / "dstack", home / "server.log"
        (self._port,) = free_ports(1)
        self._server, self._stack = None, contextlib.ExitStack()

    def __call__(self, *arguments, **options):
        return run([self._program, *arguments], **self._options, **options)

    def start_server(self):
        """Returns the seconds until it answers."""
        command, began = [self._program, "server", "--yes", "--port", str(self._port)], time.perf_counter()
        log = self._stack.enter_context(self._log.open("ab"))
        self._server = self._stack.enter_context(started(command, timeout=900, stdout=log, **self._options))
        self._stack.callback(self._kill_server)
        while self._server.poll() is None and time.perf_counter() - began < _START_SECONDS:
            with (
                contextlib.suppress(OSError),
                urllib.request.urlopen(f"http://127.0.0.1:{self._port}/healthcheck", timeout=10),
            ):
                return time.perf_counter() - began
            time.sleep(0.02)
        raise MeasurementError(f"dstack's server did not start:\n{self._log.read_text()[-2000:]}")

    def _kill_server(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._server.pid, signal.SIGTERM)

    def stop_server(self):
        self._stack.close()

    close = stop_server

    def server_processes(self):
        return family(self._server.pid)
