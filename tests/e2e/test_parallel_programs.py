"""Open MPI, pdsh, rsync and Ray across two machines that have no ssh client."""

from pathlib import Path

import pytest

from tests.beds import bed
from tests.e2e.test_ssh_pools import write_pool
from tests.e2e.user import until
from tests.requirements import missing


@pytest.fixture
def machines(sky, vms):
    if not (bed.CACHE / "rootfs/parallel").exists():
        missing("needs `tests/beds/parallel install`")
    pair = [vms.start("parallel"), vms.start("parallel")]
    (sky.folder / "examples").symlink_to(Path(__file__).parents[2] / "examples")
    write_pool(sky, vms, *pair)
    sky("ssh", "up")
    return pair


def lines(done):
    return [line.partition(") ")[2] for line in done.stdout.splitlines()]


def running(machines, program):
    return [int(machine.run(f"pgrep -cf '^[^ ]*{program}' || true")) for machine in machines]


def test_mpirun_pdsh_and_rsync(sky, machines):
    head, worker = machines
    sums = lines(sky("launch", "-y", "-c", "c", "examples/mpi/task.yaml"))
    assert sorted(sums) == [f"process {rank} of 2 on {machines[rank].name}: the sum is 3" for rank in (0, 1)]

    # On the worker, and by host name, which nothing here resolves. DeepSpeed makes the first two calls.
    run = f"""
        [ $SKYPILOT_NODE_RANK = 1 ] || exit 0
        set -e
        ssh -o PasswordAuthentication=no {head.name} hostname
        pdsh -S -f 1024 -w {head.address},{worker.address} 'echo $SKYPILOT_NODE_RANK $WORD' | sort -k2
        mkdir data; head -c 5000000 /dev/urandom >data/big
        rsync -a data {head.address}: && rsync -a {head.name}:data/ back && cmp data/big back/big
        ssh 192.0.2.1 true || echo $?
    """
    assert lines(sky("exec", "c", sky.task(num_nodes=2, run=run, envs={"WORD": "word"}))) == [
        head.name,
        f"{head.address}: 0 word",
        f"{worker.address}: 1 word",
        "ssh: 192.0.2.1 is not a node of this cluster, and this node has no OpenSSH client. "
        "Install openssh-client.",
        "255",
    ]
    rsync = ("rsync", "-a", "-e", f"ssh -F {sky.home}/.ssh/config")
    sky.run(*rsync, "c-worker1:sky_workdir/data/", "data")
    sky.run(*rsync, "data/", "c:again")
    sky("shell", "c", "cmp again/big data/big")

    sky("exec", "c", "-d", f"mpirun --host {head.address},{worker.address} sleep 600")
    until(lambda: running(machines, "sleep 600") == [1, 1])
    sky("cancel", "-y", "c", 3)
    sky.await_job("c", 3, "CANCELLED")
    assert running(machines, "sleep 600") == running(machines, "orted") == [0, 0]


@pytest.mark.timeout(240)
def test_ray_starts_stays_for_the_next_job_and_stops(sky, machines):
    port = ("--env", "RAY_HEAD_PORT=6385")
    first = lines(sky("launch", "-y", "-c", "c", *port, "examples/ray/task.yaml"))
    assert f"Ray is up at {machines[0].address}:6385, on 2 nodes." in first
    assert " ".join(["Ray ran on", *sorted(machine.name for machine in machines)]) in first
    again = lines(sky("exec", "c", *port, "--num-nodes", 2, "~/sky_templates/ray/start_cluster"))
    assert sum("already running" in line for line in again) == 2
    assert running(machines, "raylet") == [1, 1]
    sky("shell", "c", "~/sky_templates/ray/stop_cluster")
    assert running(machines, "raylet") == running(machines, "gcs_server") == [0, 0]
