"""What only a real server shows: a task's variables, and SkyPilot's ways of calling the SDK."""

import io
import os
import shutil
import time
from pathlib import Path

import pytest

import anysky as sky
from anysky.cli.main import cli
from tests.compat import surface
from tests.e2e.user import until

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHOW = "compgen -e | sed 's/^/{}:/'"


@pytest.fixture(autouse=True)
def _as_a_user(regular, own_environment):
    os.environ.update(regular.environment)


@pytest.fixture
def command(capsys):
    def run(line):
        capsys.readouterr()
        cli.main(line.split(), standalone_mode=False)
        return capsys.readouterr().out

    return run


def local_task(name=None, **fields):
    return sky.Task(name, **fields).set_resources(sky.Resources(infra="local"))


def unset(log, phase, names):
    wanted = {prefix + name for name in names.split() for prefix in ("SKYPILOT_", "ANYSKY_")}
    return wanted - {line.rpartition(f"{phase}:")[2] for line in log.splitlines() if f"{phase}:" in line}


def test_a_clusters_variables_hooks_and_placing_it_for_time(command):
    task = sky.Task(setup=SHOW.format("setup"), run=SHOW.format("run") + "; echo rank $SKYPILOT_NODE_RANK")
    hooks = [{"run": "echo farewell", "events": ["down"]}]
    slow, fast = (sky.Resources(infra="local", disk_size=size, hooks=hooks) for size in (10, 20))
    task.set_resources({slow, fast}).set_time_estimator(lambda each: 60 if each == fast else 600)
    request = sky.launch(task, "shown", optimize_target=sky.OptimizeTarget.TIME)
    job_id, _ = sky.get(request)
    log = "".join(sky.tail_logs("shown", job_id, preload_content=False))
    assert unset(log, "setup", surface.SET_IN_SETUP) == unset(log, "run", surface.SET_IN_RUN) == set()

    last = io.StringIO()
    assert sky.stream_and_get(request, None, 1, False, last)[0] == job_id
    assert len(last.getvalue().splitlines()) <= 1

    with pytest.raises(sky.exceptions.NotFoundError, match="No hook has run"):
        command("logs shown --hook")
    with pytest.raises(sky.exceptions.ClusterDoesNotExist):
        command("logs absent --hook")
    sky.get(sky.down("shown"))
    assert "farewell" in command("logs shown --hook")
    assert "so far" in command("cost-report --days 0")
    assert "shown" in [row.name for row in sky.get(sky.cost_report(0))]


def test_a_groups_variables_and_the_queues_filters(command):
    with sky.Dag() as dag:
        local_task("shower", run=SHOW.format("run"), api_server_access=True)
        local_task("other", run="true")
    dag.name, dag.inter_connection = "pair", False
    dag.set_execution(sky.DagExecution.PARALLEL)
    with pytest.warns(match="`api_server_access` has no effect"):
        (job_id,), _ = sky.get(sky.jobs.launch(dag))
    log = "".join(sky.jobs.tail_logs(job_id=job_id, preload_content=False))
    never_set = {name.partition("_")[2] for name in unset(log, "run", surface.SET_IN_A_GROUP)}
    assert never_set == {"API_SERVER_ENDPOINT", "SERVICE_ACCOUNT_TOKEN"}

    soon = time.time() + 3600
    for name, fitting, other in [
        ("statuses", [sky.ManagedJobStatus.SUCCEEDED], ["failed"]),
        ("submitted_after", 1, soon),
        ("submitted_before", soon, 1),
        ("infra_match", "local", "aws/*"),
        ("name_match", "ai", "absent"),
    ]:
        assert [sky.get(sky.jobs.queue_v2(**{name: each}))[1] for each in (fitting, other)] == [1, 0], name
    shown = ["pair" in command(f"jobs queue {flags}") for flags in ("-s", "-s -v", "-s failed,succeeded", "")]
    assert shown == [False, False, True, True]


def test_a_pool_without_a_name_and_its_logs(command):
    Path("pool.yaml").write_text("{pool: {workers: 1}, setup: echo one; echo two}")
    command("jobs pool apply -y --infra local pool.yaml")
    (name,) = [each.name for each in sky.get(sky.jobs.pool_status())]
    until(lambda: [each.status for each in sky.get(sky.jobs.pool_status(name))[0].replica_info] == ["READY"])
    sky.jobs.pool_sync_down_logs(name, "all")
    assert Path("all/worker-1.log").read_text() == "one\ntwo\n"
    history = io.StringIO()
    sky.jobs.pool_tail_logs(name, sky.serve.ServiceComponent.CONTROLLER, output_stream=history, tail=1)
    assert history.getvalue().count("\n") == 1
    sky.jobs.pool_sync_down_logs(name, "some", targets=sky.serve.ServiceComponent.REPLICA, tail=1)
    assert {each.name: each.read_text() for each in Path("some").iterdir()} == {"worker-1.log": "two\n"}

    for chosen, files in [
        ("", {"controller", "worker-1"}),
        ("1", {"worker-1"}),
        ("--controller", {"controller"}),
    ]:
        folder = Path(command(f"jobs pool logs {name} --sync-down {chosen}").strip())
        assert {each.stem for each in folder.iterdir()} == files
        shutil.rmtree(folder)
    sky.get(sky.jobs.pool_down(name))


def test_faults_raise_skypilots_classes():
    def mounting(**bucket):
        return lambda: sky.launch(local_task(storage_mounts={"~/data": sky.Storage(**bucket)}), "never")

    errors = sky.exceptions
    for kind, action in [
        (errors.InvalidClusterNameError, lambda: sky.launch(local_task(), "-")),
        (errors.PoolDoesNotExistError, lambda: sky.jobs.launch(sky.Task(run="true"), pool="absent")),
        (errors.PoolDoesNotExistError, lambda: sky.jobs.pool_status("absent")),
        (errors.VolumeNotFoundError, lambda: sky.launch(local_task(volumes={"~/data": "absent"}), "never")),
        (errors.GitError, lambda: sky.launch(local_task(workdir={"url": f"file://{Path.cwd()}/absent"}))),
        (errors.StorageSourceError, mounting(name="bucket", source="./absent")),
        (errors.StorageNameError, mounting(name="no good")),
        (errors.NotFoundError, lambda: sky.get_user_workspace("absent")),
    ]:
        with pytest.raises(kind):
            action()
    assert sky.get_user_workspace().workspace == "default"
    Path(".sky.yaml").write_text("allowed_cluods: [aws]")
    with pytest.raises(errors.InvalidSkyPilotConfigError):
        sky.launch(local_task())
