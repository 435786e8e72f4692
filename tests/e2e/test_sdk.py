"""The SDK, called in this process against a real server."""

import asyncio
import inspect
import io
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

import anysky as sky
from anysky.client.sdk import core


@pytest.fixture(autouse=True)
def user(regular, monkeypatch):
    monkeypatch.chdir(regular.folder)
    with mock.patch.dict(os.environ, regular.environment, clear=True):
        yield regular


def local_task(**fields):
    return sky.Task(**fields).set_resources(sky.Resources(infra="local"))


def test_a_clusters_whole_life(user):
    progress, output = io.StringIO(), io.StringIO()
    request = sky.launch(local_task(run="echo é $WORD", envs={"WORD": "one"}), "life")
    job_id, handle = sky.stream_and_get(request, output_stream=progress)
    assert (job_id, handle.cluster_name, handle.head_ip) == (1, "life", "127.0.0.1")
    assert "Cluster life is up" in progress.getvalue()
    assert sky.tail_logs("life", job_id, output_stream=output) == 0
    assert output.getvalue() == "é one\n"
    assert (
        user.run(sys.executable, "-c", f"import anysky; print(anysky.get({str(request)!r})[0])").stdout
        == "1\n"
    )

    second, _ = sky.get(sky.exec(sky.Task(run="echo started; sleep 600"), "life"))
    assert next(sky.tail_logs("life", second, preload_content=False)).startswith("started")
    sky.get(sky.cancel("life", job_ids=[second]))
    assert sky.get(sky.job_status("life", [1, 2, 3])) == {1: sky.JobStatus.SUCCEEDED, 2: "CANCELLED", 3: None}
    assert [sky.tail_logs("life", job, output_stream=output) for job in (2, 3)] == [103, 102]
    assert [job["job_id"] for job in sky.get(sky.queue("life"))] == [2, 1]
    assert Path(sky.download_logs("life", ["1"])["1"], "run.log").read_text() == "é one\n"

    sky.get(sky.autostop("life", 10, down=True))
    (record,) = sky.get(sky.status(["life"], refresh=sky.StatusRefreshMode.FORCE))
    assert (record["status"], record.autostop, record["to_down"]) == (sky.ClusterStatus.UP, 10, True)
    assert dict(record)["handle"].launched_resources.cloud.is_same_cloud(sky.clouds.Local())
    sky.get(sky.stop("life"))
    assert sky.get(sky.start("life")).info.status == "UP"
    sky.get(sky.down("life"))
    assert sky.get(sky.status(["life"])) == []
    assert [each.name for each in sky.api_status(all_status=True, cluster_name="life", limit=2)] == [
        "down",
        "start",
    ]


def test_errors_keep_their_class_across_the_wire():
    with pytest.raises(sky.exceptions.ClusterDoesNotExist):
        sky.get(sky.exec(sky.Task(run="true"), "absent"))
    with pytest.raises(sky.exceptions.ResourcesUnavailableError, match="H100"):
        sky.launch(
            sky.Task().set_resources(sky.Resources(infra="local", accelerators="H100:64")), dryrun=True
        )
    with pytest.raises(sky.exceptions.InvalidInputError, match="A Task or Dag is needed"):
        sky.launch("echo hi")
    with pytest.raises(sky.exceptions.NotSupportedError, match="resize"):
        sky.launch(local_task(), resize=True)


def test_a_variable_changed_after_loading_decides_the_mount(user):
    user.write("first/in/file", "first")
    user.write("second/in/file", "second")
    file = user.task(
        envs={"ROOT": "first"},
        file_mounts={"~/in": "$ROOT/in"},
        run="cat ~/in/file",
        resources={"infra": "local"},
    )
    task = sky.Task.from_yaml(file).update_envs({"ROOT": "second"})
    job_id, _ = sky.get(sky.launch(task, "late"))
    assert "".join(sky.tail_logs("late", job_id, preload_content=False)) == "second"


def test_plans_and_prices():
    task = sky.Task().set_resources(sky.Resources(accelerators="H100:8"))
    best = sky.get(sky.optimize(task, all_clouds=True)).tasks[0].offers[0]
    listed = sky.list_accelerators(name_filter="^H100$", quantity_filter=8)["H100"]
    assert best.hourly_cost == min(offer.price for offer in listed if offer.price)


def test_async_calls_overlap_and_can_be_cancelled():
    async def main():
        names = ["async-a", "async-b"]
        launched = await asyncio.gather(
            *(sky.aio.launch(local_task(run="echo hi; sleep 600"), name) for name in names)
        )
        assert [job_id for job_id, _ in launched] == [1, 1]
        output = io.StringIO()
        following = asyncio.create_task(sky.aio.tail_logs(names[0], 1, output_stream=output))
        while not output.getvalue():
            await sky.aio.status()
        following.cancel()
        with pytest.raises(asyncio.CancelledError):
            await following
        assert await sky.aio.job_status(names[0]) == {1: "RUNNING"}
        await asyncio.gather(*map(sky.aio.down, names))
        with pytest.raises(sky.exceptions.ClusterDoesNotExist):
            await sky.aio.stop(names[0])

    asyncio.run(main())


def test_every_call_has_an_async_twin_with_its_signature():
    calls = {name for name in sky.__all__ if getattr(getattr(sky, name), "__module__", None) == core.__name__}
    for name in calls - {"reload_config", "api_server_logs"}:
        twin = getattr(sky.aio, name)
        assert inspect.iscoroutinefunction(twin)
        assert inspect.signature(twin).parameters == inspect.signature(getattr(sky, name)).parameters
    assert len(calls) > 20
