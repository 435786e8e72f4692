"""The Slurm driver against real Slurm, where things go wrong."""

import asyncio
import contextlib
import os
import subprocess

import pytest

from anysky.providers.errors import BadRequest, CredentialsError, UnknownOutcome
from tests.beds import bed
from tests.providers.slurm_rig import SlurmRig


@pytest.fixture
def hpc(request, tmp_path):
    with contextlib.closing(SlurmRig(tmp_path, request)) as made:
        yield made


def test_a_lost_answer_makes_no_second_job_and_many_askers_share_one_squeue(hpc):
    lost = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    hpc.stand_in(
        "sbatch",
        f'/usr/bin/sbatch "$@"; [ "$1" = --version ] || {{ echo "{lost}" >&2; exit 1; }}',
    )
    hpc.stand_in("squeue", 'echo >>~/asked; exec /usr/bin/squeue "$@"')
    group = hpc.group()
    for _ in range(2):
        with contextlib.suppress(UnknownOutcome):
            hpc.create(group)
    hpc.await_state(group, "running")
    assert len(hpc.account.jobs()) == 1

    async def ask_at_once():
        return await asyncio.gather(*(hpc.driver.nodes(group) for _ in range(50)))

    hpc.account.run("rm asked")
    assert {nodes[0].state for nodes in hpc.run(ask_at_once())} == {"running"}
    assert hpc.account.run("cat asked") == "\n"

    # Under another login the job would look gone.
    config = hpc.folder / ".slurm" / "config"
    config.write_text(config.read_text().replace(hpc.account.user, "tester"))
    with pytest.raises(CredentialsError, match="now leads to tester on testbed"):
        hpc.nodes(group)
    hpc.account.introduce(hpc.folder)
    hpc.remove(group)
    assert hpc.leftovers() == []


def test_refusals_name_their_cause(hpc):
    for config, cause in (
        ({"sbatch_options": {"no-such-thing": 1}}, "unrecognized option '--no-such-thing=1'"),
        ({"sbatch_options": {"constraint": "fast"}}, "Invalid feature specification"),
        ({"cluster_configs": {"hpc": {"workdir": "/usr"}}}, "Permission denied"),
    ):
        hpc.config = {"slurm": config}
        group = hpc.group()
        with pytest.raises(BadRequest, match=cause):
            hpc.create(group)
        hpc.remove(group)
    hpc.config = {"slurm": {"cluster_configs": {"hpc": {"workdir": "/tmp/$USER"}}}}  # on the login node alone
    hpc.create(group := hpc.group())
    (node,) = hpc.await_state(group, "gone")
    assert "do not share that folder" in node.failure.hint
    hpc.remove(group)
    assert (hpc.leftovers(), hpc.account.run("ls /tmp/$USER/.anysky/slurm")) == ([], "")


def test_a_time_limit_and_a_preemption_are_told_apart_from_a_lost_node(hpc):
    account = hpc.account
    timed = hpc.launch()
    account.run(f"scontrol update JobId={account.jobs()[0]} EndTime=now+1", user="root")

    with account.spare_node() as (low, high):
        hpc.check()  # reads the partitions again
        preempted = hpc.launch(offer={"zone": low, "cpus": 2})
        account.run(f"srun --partition={high} true")
        (node,) = hpc.await_state(preempted, "gone")
        assert node.is_preempted and "make way for another job" in node.reason
        account.run(f"rm -f {preempted.placement['folder']}/marks/0.ended")  # as when it is killed at once
        assert [node.state for node in hpc.nodes(preempted)] == ["gone"]

        lost = hpc.launch(offer={"zone": low})
        account.lose_spare()
        (node,) = hpc.await_state(lost, "unknown")
        assert "lost touch with slurm-spare" in node.reason
        (node,) = hpc.await_state(timed, "gone")  # Slurm looks at time limits every 30 s
        assert node.is_preempted and "time limit" in node.reason

        hpc.stand_in("squeue", "true")  # as minutes later, when Slurm has forgotten all three
        fates = [
            (node.state, node.is_preempted) for each in (timed, preempted, lost) for node in hpc.nodes(each)
        ]
        assert fates == [("gone", True), ("gone", True), ("unknown", False)]
        assert not hpc.delete(lost)
        account.boot_spare()
        for group in (timed, preempted, lost):
            hpc.remove(group)
    assert hpc.leftovers() == []


def test_pyxis_gets_its_documented_flags(hpc):
    """The stand-in takes the flags off, and runs the command on the host."""
    hpc.stand_in(
        "srun",
        """[ "$1" != --help ] || exec echo '      --container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH'
        for word; do case $word in --*container-*) echo "$word" >>~/flags;; *) rest+=("$word");; esac; done
        exec /usr/bin/srun "${rest[@]}\"""",
    )
    hpc.stand_in("enroot", f'echo "$*" >>/home/{hpc.account.user}/flags')
    hpc.config = {"slurm": {"container_mounts": {"/scratch": {"host_path": "/home/$USER", "mode": "rw"}}}}
    group = hpc.launch(docker_image="nvcr.io/nvidia/pytorch:25.01-py3")
    assert hpc.shell(group, hpc.nodes(group)[0], "echo inside") == "inside\n"
    hpc.remove(group)
    folder, name = group.placement["folder"], f"--container-name={group.name}"
    assert hpc.account.run("cat flags").splitlines()[:10] == [
        *("--container-image=nvcr.io#nvidia/pytorch:25.01-py3", name),
        f"--container-mounts={folder}:{folder}:rw,/home/{hpc.account.user}:/scratch:rw",
        *("--container-writable", "--container-remap-root"),
        *("--no-container-mount-home", "--no-container-entrypoint"),
        *(name, "--container-remap-root", f"remove --force pyxis_{group.name}"),
    ]


def test_on_the_login_node_the_cluster_is_found_by_its_commands(hpc, monkeypatch):
    """The driver's child processes are started inside the login node, as the account."""
    (hpc.folder / ".slurm" / "config").unlink()
    (hpc.folder / "sbatch").touch(0o755)
    hpc.variables = {"HOME": str(hpc.folder), "PATH": f"{hpc.folder}:/usr/bin:/bin"}
    enter = [
        bed.__file__.replace("bed.py", "slurm"),
        "run",
        "slurm-login",
        "runuser",
        "-u",
        hpc.account.user,
        "--",
    ]
    start = asyncio.create_subprocess_exec
    outside = {"TESTBED_DIR": str(bed.FOLDER), "PATH": os.environ["PATH"]}
    monkeypatch.setattr(
        asyncio,
        "create_subprocess_exec",
        lambda *argv, **options: start(*enter, *argv, **options | {"env": outside}),
    )
    assert {queue.region for queue in hpc.offers(None).market.queues} == {"testbed"}
    group = hpc.launch(offer={"region": "testbed"})
    assert hpc.shell(group, hpc.nodes(group)[0], "id -un") == f"{hpc.account.user}\n"


def test_a_connection_that_the_user_has_opened_is_shared(hpc, tmp_path_factory):
    config = hpc.folder / ".slurm" / "config"
    socket = tmp_path_factory.mktemp("ssh") / "s"
    shared = f"  ControlPath {socket}\n  StrictHostKeyChecking no\n  UserKnownHostsFile /dev/null\n"
    config.write_text(config.read_text() + shared)
    with subprocess.Popen(["ssh", "-F", config, "-qMN", "hpc"], stdin=subprocess.DEVNULL) as master:
        try:
            hpc.until(socket.exists)
            hpc.account.run(f"rm /etc/ssh/keys/{hpc.account.user}", user="root")  # no new login works
            assert [queue.zone for queue in hpc.offers(None).market.queues] == ["main", "gpu"]
        finally:
            master.kill()  # OpenSSH can miss a SIGTERM that comes just as a session ends
