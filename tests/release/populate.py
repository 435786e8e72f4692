"""Makes this version's state folder for test_stored_state.py: `make release-state`.

It holds one of each thing that anysky stores, as left by a computer that lost power while at work.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import sys
import tarfile
from pathlib import Path

from anysky import __version__
from tests.beds.ec2 import Cloud
from tests.e2e.aws_user import AwsUser
from tests.e2e.user import until
from tests.release.stored import ARCHIVES, MADE_IN, PASSWORD, SECRET, SERVICE_PORT

_ROOT = Path(__file__).parents[2]

# Commands about what had come to rest. Every later release must give all that they gave.
_SETTLED = (
    "status stopped -o json",
    "queue dev -o json",
    "logs dev 1",
    "logs dev 2",
    "events paid -o json",
    "cost-report --all -o json",
    "jobs queue --all -o json",
    "jobs logs 1",
    "jobs logs -n pooled",
    "bench ls -o json",
    "bench show sizes -o json",
    "volumes ls -o json",
    "storage ls -o json",
    "secrets ls -o json",
    "users ls -o json",
    "tokens ls -o json",
    "workspace ls -o json",
    "audit --limit 1000 -o json",
    "api status --all-status -o json",
)


class Tester(AwsUser):
    def __init__(self, cloud):
        super().__init__(MADE_IN, cloud)
        (MADE_IN / "python").symlink_to(sys.prefix)
        self.environment["PATH"] = "/usr/local/bin:/usr/bin:/bin"

    def __call__(self, *arguments, **options):
        return self.run(MADE_IN / "python/bin/python", "-m", "anysky", *arguments, **options)

    def local_task(self, **fields):
        return self.task(resources={"infra": "local", **fields.pop("resources", {})}, **fields)


def add_team(sky):
    kept = ("requests", "logs", "cluster_event", "audit")
    sky.configure(api_server={f"{each}_retention_hours": -1 for each in kept})
    sky("users", "add", "ada", "--password", input=PASSWORD)
    sky("users", "add", "ci", "--service-account", "--role", "viewer")
    sky("workspace", "create", "research", "--private", "--add-user", "ada", "quota.gpus=16")
    sky(
        "workspace",
        "credentials",
        "research",
        "-y",
        "--env",
        "LAMBDA_API_KEY",
        env={"LAMBDA_API_KEY": SECRET},
    )
    sky("secrets", "set", "TOKEN", input=SECRET)
    return sky.json("tokens", "create", "nightly", "--user", "ci", "--expires", "3660d")["token"]


def add_clusters(sky):
    sky.launch("paid", "--use-spot", "echo on a cloud")
    sky("down", "-y", "paid")
    sky.await_nothing_left()
    for name in [name for name in sky.environment if name.startswith(("AWS_", "ANYSKY_CATALOG"))]:
        del sky.environment[name]
    sky.environment["AWS_EC2_METADATA_DISABLED"] = "true"

    sky("volumes", "apply", "-y", "--name", "results", "--type", "folder", "--infra", "local")
    sky.write("seed/answer", "42\n")
    sky.write("project/notes.txt", "from the workdir\n")
    stopped = sky.local_task(
        workdir="project",
        volumes={"~/results": "results"},
        file_mounts={"~/data": {"name": "seeds", "source": "./seed"}},
        run="echo in the volume >~/results/kept; echo on the disk >~/kept; echo done",
    )
    sky("launch", "-y", "-c", "stopped", stopped)
    sky("stop", "-y", "stopped")
    sky("launch", "-y", "-c", "gone", sky.local_task(file_mounts={"~/data": {"name": "spare"}}, run="true"))
    sky("down", "-y", "gone")
    sky("launch", "-y", "-c", "dev", sky.local_task(num_nodes=2, setup="echo set up", run="echo rank done"))
    sky("exec", "dev", "echo 'no luck ✗'; exit 3", expect=100)


def add_managed_work(sky):
    steps = [sky.local_task(name=name, run=f"echo {name}") for name in ("prepare", "train")]
    pipeline = "---\n".join(["name: pipeline\n", *((MADE_IN / each).read_text() for each in steps)])
    sky("jobs", "launch", "-y", sky.write("pipeline.yaml", pipeline))
    sky("jobs", "launch", "-y", "-n", "broken", sky.local_task(run="exit 7"), expect=100)
    steps = "import anysky_callback as c; c.init(total_steps=100); list(c.step_iterator(range(5)))"
    trial = sky.local_task(resources={"candidates": [{"cpus": 1}, {"cpus": 2}]}, run=f"python3 -c '{steps}'")
    sky("bench", "launch", "-y", "-b", "sizes", trial)
    sky(
        "jobs",
        "pool",
        "apply",
        "-y",
        "-p",
        "warm",
        sky.local_task(setup="echo model >~/model", pool={"workers": 1}),
    )
    sky("jobs", "launch", "-y", "-n", "pooled", "--pool", "warm", "cat ~/model")
    until(lambda: not sky.json("jobs", "queue", "--skip-finished"))


def add_service(sky):
    service = sky.local_task(
        workdir="project",
        service={
            "readiness_probe": {"path": "/", "endpoint_probe_interval_seconds": 1},
            "ports": SERVICE_PORT + 1,
        },
        run="exec python3 -m http.server --bind 127.0.0.1 $ANYSKY_PORT",
    )
    sky("serve", "up", "-y", "-n", "web", "--port", SERVICE_PORT, service)
    until(lambda: sky.json("serve", "status")[0]["status"] == "READY")


def lose_power(sky):
    """Just after a job has ended that only its node knows the end of."""
    sky("exec", "-d", "dev", f"until test -e {MADE_IN}/go; do sleep 0.1; done; echo ended unwatched; exit 5")
    sky.await_job("dev", 3, "RUNNING")
    sky.kill_server()
    sky.write("go", "")
    until(lambda: len(sky.node_processes("rank")) == 1, what="only the replica to run")
    sky.leave()


def _without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def pack(state, answers):
    with contextlib.closing(sqlite3.connect(state / "state.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.rmtree(state / "cache", ignore_errors=True)
    for program in state.glob("host/agent-*.pyz"):
        program.unlink()
    (MADE_IN / "answers.json").write_text(json.dumps(answers, indent=1))
    for path in (each for each in state.rglob("*") if each.is_file()):
        assert os.fsencode(_ROOT) not in path.read_bytes(), f"{path} names this checkout"
    with tarfile.open(ARCHIVES / f"{__version__}.tar.xz", "w:xz") as archive:
        for name in ("state", "answers.json"):
            archive.add(MADE_IN / name, name, filter=_without_owner)


def main():
    MADE_IN.mkdir()
    with contextlib.ExitStack() as ending:
        ending.callback(shutil.rmtree, MADE_IN)
        sky = Tester(ending.enter_context(contextlib.closing(Cloud(boots=True))))
        ending.callback(sky.leave)
        token = add_team(sky)
        add_clusters(sky)
        add_managed_work(sky)
        outputs = {command: sky(*command.split(), expect=None).stdout for command in _SETTLED}
        add_service(sky)
        lose_power(sky)
        pack(sky.state, {"token": token, "outputs": outputs})


if __name__ == "__main__":
    main()
