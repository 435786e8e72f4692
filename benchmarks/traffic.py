"""nginx as two replicas and as a proxy, and wrk as the load. It also runs in the peer's sandbox."""

import contextlib
import os
import re
import shutil
import signal
import socket
import statistics
import time
import urllib.request
from dataclasses import dataclass

from benchmarks.measuring import MeasurementError, run, started

ROUNDS = 3
SECONDS = 3
_MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}


@dataclass
class Figures:
    rate: float  # requests a second at 64 connections
    cpu: float  # the proxy's microseconds for each of them
    median: float  # microseconds, with one connection


def program(name):
    if path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
        return path
    raise MeasurementError(f"{name} is missing: apt-get install wrk nginx-light haproxy")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in taken]


@contextlib.contextmanager
def running(command, port, **options):
    """Until `port` answers as a replica does."""
    with (
        open(os.devnull, "w") as nowhere,
        started(command, timeout=900, stdout=nowhere, **options) as process,
    ):
        await_answer(port)
        yield process
        os.killpg(process.pid, signal.SIGKILL)


def nginx(folder, servers, port):
    temporary = [
        f"{kind}_temp_path {folder};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    ]
    config = folder / f"nginx-{port}.conf"
    config.write_text(
        f"daemon off; master_process off; pid {config}.pid; events {{ worker_connections 4096; }}"
        f" http {{ access_log off; keepalive_requests 100000000; {' '.join(temporary)} {servers} }}"
    )
    return running([program("nginx"), "-e", "stderr", "-c", config], port)


def replicas(folder, ports, more=""):
    listens = " ".join(f"listen 127.0.0.1:{port};" for port in ports)
    return nginx(folder, f"server {{ {listens} location / {{ return 200 ok; }} {more} }}", ports[0])


def await_answer(port):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with (
            contextlib.suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{port}/", None, 5) as got,
        ):
            if got.read() == b"ok":
                return
        time.sleep(0.1)
    raise MeasurementError(f"Nothing answers on port {port}.")


def figures(port, processes, crowded_seconds=SECONDS):
    def cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    rounds = []
    for _ in range(ROUNDS):
        before = cpu_seconds()
        text = _wrk(port, 64, crowded_seconds)
        cpu = (cpu_seconds() - before) * 1e6 / int(re.search(r"(\d+) requests in", text)[1])
        await_answer(port)  # behind the requests that wrk left unfinished
        median, unit = re.search(r"50%\s+([\d.]+)(\w+)", _wrk(port, 1, 1)).groups()
        rate = float(re.search(r"Requests/sec:\s+(\S+)", text)[1])
        rounds.append((rate, cpu, float(median) * _MICROSECONDS[unit]))
    return Figures(*map(statistics.median, zip(*rounds, strict=True)))


def _wrk(port, connections, seconds):
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "--latency"]
    text = run([program("wrk"), *options, f"http://127.0.0.1:{port}/"], expect=r"[1-9]\d* requests in").text
    if "Non-2xx" in text or "Socket errors" in text:
        raise MeasurementError(f"Some requests failed:\n{text}")
    return text
