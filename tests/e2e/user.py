"""A user of the command line, with a home and a state folder of their own."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from tests.beds.fake_gpus import nvidia_smi_script

PROGRAM = str(Path(sys.executable).with_name("anysky"))


def until(condition, seconds=45, what=None):
    """The first true value that `condition` returns."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, f"timed out waiting for {what or condition}"
        time.sleep(min(0.05 + waited / 3, 1.5))  # most conditions run a command, which takes a core
    return value


def is_alive(pid):
    """A killed process shows as a zombie while its other threads still hold its sockets and locks."""
    try:
        process = psutil.Process(int(pid))
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        assert select.select([terminal], [], [], 30)[0], f"no {text} in {seen}"
        seen += os.read(terminal, 4096)
    return seen


class User:
    def __init__(self, folder):
        self.folder = folder  # the current folder of each command
        self.home = folder / "home"
        self.state = folder / "state"
        self.bin = folder / "bin"
        for each in (self.home, self.state, self.bin):
            each.mkdir(parents=True)
        self.environment = {
            "PATH": f"{self.bin}:{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "USER": "tester",
            "LANG": "C.UTF-8",
            "ANYSKY_HOME": str(self.state),
            "ANYSKY_OFFLINE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "DOCKER_HOST": f"unix://{folder}/no-engine",  # never this computer's own
        }
        self._background = []

    def __call__(self, *arguments, expect=0, input=None, env=None, text=True):
        """Runs `anysky`, and checks its exit code unless `expect` is None."""
        return self.run(PROGRAM, *arguments, expect=expect, input=input, env=env, text=text)

    def run(self, *command, expect=0, input=None, env=None, text=True):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env={**self.environment, **(env or {})},
            input=input or ("" if text else b""),
            capture_output=True,
            text=text,
            timeout=100,
        )
        said = done.stderr if text else done.stderr.decode(errors="replace")
        assert "Traceback" not in said, said
        assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout[-2000:]}\n{said}"
        return done

    def spawn(self, *arguments, program=PROGRAM, **options):
        """In the background. It is killed after the test."""
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **options,
        }
        process = subprocess.Popen(
            [program, *map(str, arguments)], cwd=self.folder, env=self.environment, text=True, **options
        )
        self._background.append(process)
        return process

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).stdout)

    def launch(self, cluster, *arguments, infra="local", **options):
        return self("launch", "-y", "-c", cluster, "--infra", infra, *arguments, **options)

    def task(self, **fields):
        """Writes a task file, and returns its name."""
        return self.write(f"task-{os.urandom(3).hex()}.yaml", yaml.safe_dump(fields)).name

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def configure(self, **settings):
        (self.state / "config.yaml").write_text(yaml.safe_dump(settings))

    def add_fake_gpus(self, model, count, memory_mib):
        self.write("bin/nvidia-smi", nvidia_smi_script(model, count, memory_mib)).chmod(0o755)

    def cluster(self, name, *flags):
        return next((each for each in self.json("status", *flags) if each["name"] == name), None)

    def job(self, cluster, job_id):
        return next(job for job in self.json("queue", cluster)[cluster] if job["job_id"] == job_id)

    def await_job(self, cluster, job_id, *statuses):
        return until(lambda: (job := self.job(cluster, job_id))["status"] in statuses and job, what=statuses)

    def log(self, cluster, job_id):
        return self("logs", cluster, job_id, "--no-follow", expect=None).stdout

    def await_log(self, cluster, job_id, text, count=1):
        until(lambda: self.log(cluster, job_id).count(text) >= count, what=f"{text!r} in the log")

    @property
    def server_pid(self):
        """None unless one is running. Asking starts none."""
        with contextlib.suppress(FileNotFoundError, psutil.Error):
            pid = json.loads((self.state / "server.json").read_text())["pid"]
            if psutil.Process(pid).environ().get("ANYSKY_HOME") == self.environment["ANYSKY_HOME"]:
                return pid
        return None

    def kill_server(self):
        pid = until(lambda: self.server_pid, what="a server to kill")
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))

    def gateway_process(self):
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if "anysky.gateway" in process.cmdline() and process.environ()["ANYSKY_HOME"] == str(
                    self.state
                ):
                    return process
        return None

    def node_folders(self):
        """Those of this user's nodes on `local`."""
        return sorted((self.state / "host" / "nodes").glob("*"))

    def node_processes(self, verb=None):
        """All that run for this user's nodes on `local`, or only the agent's with that verb."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.environ().get("ANYSKY_NODE_FOLDER", "").startswith(f"{self.state}/")
                if is_ours and (verb is None or process.cmdline()[4:5] == [verb]):
                    found.append(process)
        return found

    def leave(self):
        """Ends all that this user started, and fails if the server or an agent logged a fault."""
        for process in self._background:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
        if self.server_pid:
            self.kill_server()
        if gateway := self.gateway_process():
            gateway.kill()
        logs = [self.state / "server.log", self.state / "gateway" / "gateway.log"]
        logs += [node / "agent.log" for node in self.node_folders()]
        faults = [text for log in logs if log.exists() and "Traceback" in (text := log.read_text())]
        for _ in range(20):
            for process in (left := self.node_processes()):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            if not left:
                break
        assert not faults, "\n".join(faults)
