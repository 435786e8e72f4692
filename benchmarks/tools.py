"""The two tools under test. Each starts what a subject needs when it is first needed."""

import contextlib
import json
import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from benchmarks.measuring import SAYS_HI, MeasurementError, family, run
from tests.beds.vms import Vms
from tests.e2e.user import until

CLUSTER = "bench"
CATALOG = Path(os.environ.get("ANYSKY_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data", "catalog")
PEER_SCRIPT = Path(__file__).with_name("peer") / "skypilot"


class Anysky:
    """With a scratch home, on machines of the vms bed."""

    RUNS = 15

    def __init__(self, scratch):
        self.scratch = scratch
        self.program = Path(sys.executable).with_name("anysky")
        self._state = scratch / "state"
        self._state.mkdir(mode=0o700)
        self._machines = Vms()
        self._host = None
        self._has_cluster = False
        self.environment = {
            "PATH": f"{self.program.parent}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(scratch),
            "ANYSKY_HOME": str(self._state),
            "ANYSKY_OFFLINE": "1",
        } | ({"ANYSKY_CATALOG_DIR": str(CATALOG.resolve())} if CATALOG.is_dir() else {})

    def __call__(self, *arguments, **options):
        return run([self.program, *arguments], env=self.environment, cwd=self.scratch, **options)

    def launch_on_new_host(self):
        """Returns the runs of `ssh up` and `launch`, on a machine that has never seen anysky."""
        if self._has_cluster:
            self._has_cluster = False
            self("down", "-y", CLUSTER)
            self("ssh", "down")
        self._machines.remove_all()
        self._host = self._machines.start()
        pool = {"user": Vms.user, "identity_file": str(Vms.key), "hosts": [self._host.address]}
        (self._state / "ssh_node_pools.yaml").write_text(json.dumps({"bench": pool}))
        up = self("ssh", "up")
        launch = self("launch", "-y", "-c", CLUSTER, "--infra", "ssh/bench", "echo", "hi", expect=SAYS_HI)
        self._has_cluster = True
        return up, launch

    def ensure_cluster(self):
        """Returns the cluster's machine."""
        if not self._has_cluster:
            self.launch_on_new_host()
        return self._host

    def start_server(self):
        return self("api", "start").seconds

    def stop_server(self):
        self("api", "stop")

    @cached_property
    def server_pid(self):
        return json.loads(self("api", "info", "-o", "json", stderr=None).text)["server"]["pid"]

    def server_processes(self):
        return family(self.server_pid)

    def node_processes(self):
        def is_agent(process):
            return all(part in " ".join(process.cmdline()) for part in ("agent-", ".pyz"))

        return family(self._host.first_pid, is_agent)

    def close(self):
        if self._has_cluster:
            with contextlib.suppress(MeasurementError):
                self("down", "-y", CLUSTER, timeout=30)
        try:
            self("api", "stop", timeout=30)
        except (MeasurementError, OSError) as error:
            print(f"The server may still be running: {error}", file=sys.stderr)
        self._machines.remove_all()


class SkyPilot:
    """In the sandbox of peer/skypilot, with moto as AWS and one mock VM."""

    RUNS = 3
    NODE_USER_ID = 1500

    def __init__(self):
        self._environment = {**os.environ, "PEER_NAME": f"bench-{os.getpid()}"}
        if CATALOG.is_dir():
            self._environment["PEER_AWS_CATALOG"] = str(CATALOG.resolve() / "aws" / "vms.csv")

    def __call__(self, *arguments, **options):
        return run([*self._sky, *arguments], **options)

    def python(self, script, *arguments, **options):
        """Runs a script in the sandbox, where it can import SkyPilot."""
        return run([*self._sky[:-1], "python", script, *arguments], **options)

    def _script(self, command):
        return run([PEER_SCRIPT, command], env=self._environment, stderr=None).text

    @cached_property
    def _first_pid(self):
        return int(self._script("up"))

    @cached_property
    def _unchecked_sky(self):
        self._script("up")
        return [*self._script("entry").splitlines(), "sky"]

    @cached_property
    def _sky(self):
        run([*self._unchecked_sky, "check", "aws"], expect="AWS: enabled")
        return self._unchecked_sky

    def start_server(self):
        return run([*self._unchecked_sky, "api", "start"]).seconds

    def stop_server(self):
        self("api", "stop")
        until(lambda: not self.server_processes(), what="SkyPilot's server to end")

    @cached_property
    def _launch(self):
        self._script("vm")
        return self("launch", "-y", "-c", CLUSTER, "--infra", "aws/us-east-1", "echo", "hi", expect=SAYS_HI)

    def ensure_cluster(self):
        """Returns the run of the one `launch`."""
        return self._launch

    def server_processes(self):
        tops = family(self._first_pid, lambda process: "sky.server.server" in process.cmdline())
        return {process for top in tops for process in family(top.pid)}

    def node_processes(self):
        def is_runtime(process):
            return process.uids().real == self.NODE_USER_ID and not process.name().startswith("sshd")

        return family(self._first_pid, is_runtime)

    def close(self):
        subprocess.run([PEER_SCRIPT, "down"], env=self._environment, check=True)


def plain_ssh(host, *command, expect=""):
    """A new connection each time, as OpenSSH makes by default."""
    return run(["ssh", "-F", Vms.ssh_config, host.address, *command], expect=expect)
