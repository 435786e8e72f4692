import pytest

from tests.e2e.user import until

HOLD = 'echo "on $(cat ~/flavor) in $HOME"; until [ -e "$GO" ]; do sleep 0.05; done'


def workers(sky):
    (pool,) = sky.json("jobs", "pool", "status")
    return {each["replica_id"]: each for each in pool["replica_info"]}


def ready(sky):
    return {number: each["version"] for number, each in workers(sky).items() if each["status"] == "READY"}


def job(sky, job_id):
    return next(each for each in sky.json("jobs", "queue") if each["job_id"] == job_id)


def pool_file(sky, flavor, **pool):
    setup = f"echo setting up {flavor}; echo {flavor} >>~/flavor"
    return sky.task(resources={"infra": "local"}, setup=setup, pool=pool)


def submit(sky, *arguments):
    sky("jobs", "launch", "-y", "-d", "--pool", "p", "--env", f"GO={sky.folder}/go", *arguments)


@pytest.mark.long
def test_workers_are_set_up_once_replaced_when_lost_and_updated_around_their_jobs(sky):
    sky("jobs", "pool", "apply", "-y", "-p", "p", pool_file(sky, "old", workers=1))
    for _ in range(2):
        assert sky("jobs", "launch", "-y", "--pool", "p", "cat ~/flavor").stdout.split() == ["old"]
    assert "setting up old" in sky("jobs", "pool", "logs", "p", 1).stdout
    assert sky.json("status") == []
    refusal = sky("jobs", "launch", "-y", "--pool", "p", "--gpus", "H100", "true", expect=1).stderr
    assert "does not fit the workers of pool p" in refusal

    submit(sky, HOLD)
    until(lambda: job(sky, 3)["status"] == "RUNNING")
    sky("down", "-y", workers(sky)[1]["cluster_name"])
    until(lambda: (each := job(sky, 3))["recovery_count"] == 1 and each["status"] == "RUNNING")

    sky("jobs", "pool", "apply", "-y", "-p", "p", pool_file(sky, "old", workers=1))
    assert ready(sky) == {2: 1}
    sky("jobs", "pool", "apply", "-y", "-p", "p", pool_file(sky, "new", workers=1))
    until(lambda: ready(sky) == {3: 2})
    assert sky("jobs", "launch", "-y", "--pool", "p", "cat ~/flavor").stdout.split() == ["new"]
    assert workers(sky)[2]["used_by"] == [3]
    assert "still has jobs: 3" in sky("jobs", "pool", "down", "-y", "p", expect=1).stderr
    sky.write("go", "")
    until(lambda: 2 not in workers(sky))
    assert (job(sky, 3)["status"], job(sky, 3)["recovery_count"]) == ("SUCCEEDED", 1)

    sky("jobs", "pool", "down", "-y", "p")
    assert (sky.json("jobs", "pool", "status"), sky.node_folders()) == ([], [])


@pytest.mark.long
def test_a_pool_follows_its_queue_and_a_version_that_cannot_start_leaves_the_old_one(sky):
    delays = {"upscale_delay_seconds": 0, "downscale_delay_seconds": 0}
    sky(
        "jobs",
        "pool",
        "apply",
        "-y",
        "-p",
        "p",
        pool_file(sky, "old", min_workers=0, max_workers=2, **delays),
    )
    assert workers(sky) == {}
    submit(sky, "--num-jobs", 3, HOLD)
    until(
        lambda: (
            sorted(each["status"] for each in sky.json("jobs", "queue")) == ["PENDING", "RUNNING", "RUNNING"]
        )
    )
    sky.write("go", "")
    until(
        lambda: {each["status"] for each in sky.json("jobs", "queue")} == {"SUCCEEDED"} and not workers(sky)
    )

    sky("jobs", "pool", "apply", "-y", "-p", "p", "--workers", 1)
    (kept,) = until(lambda: ready(sky))
    sky("jobs", "pool", "apply", "-y", "-p", "p", sky.task(resources={"infra": "local"}, setup="exit 7"))
    until(lambda: any("code 7" in (each["reason"] or "") for each in workers(sky).values()))
    assert sky("jobs", "launch", "-y", "--pool", "p", "cat ~/flavor").stdout.split() == ["old"]
    assert ready(sky) == {kept: 1}
    sky("jobs", "pool", "down", "-y", "--all")


def test_a_sweep_is_summed_up_and_its_namesakes_are_told_apart(sky):
    sky(
        "jobs",
        "pool",
        "apply",
        "-y",
        "-p",
        "swept",
        sky.task(resources={"infra": "local"}, pool={"workers": 1}),
    )
    flags = ("-y", "-n", "sweep", "--pool", "swept", "--num-jobs", 6)
    sky("jobs", "launch", *flags, "exit $((SKYPILOT_JOB_RANK == 2))")
    until(lambda: not sky.json("jobs", "queue", "--skip-finished"))
    assert sky("jobs", "queue").stdout.endswith("\n6 jobs: 5 SUCCEEDED, 1 FAILED.\n")
    assert "6 jobs are named sweep. This is the latest, job 6." in sky("jobs", "logs", "-n", "sweep").stderr
