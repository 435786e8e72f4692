"""`sky.jobs`, and the manual's examples of managed jobs."""

import sys

from tests.e2e.test_docs import blocks
from tests.e2e.user import until

PAGE = "docs/managed-jobs.md"
SCRIPT = """
import asyncio, io, pathlib, pytest
import anysky as sky

def task(name, run):
    return sky.Task(name=name, run=run).set_resources(sky.Resources(infra="local"))

with sky.Dag() as dag:
    task("first", "echo one") >> task("second", "echo two; exit 9")
with pytest.warns(match="sleeps"):
    (chain,), handle = sky.get(sky.jobs.launch(dag, name="chain"))
(sleeper,), _ = sky.get(sky.jobs.launch(task("sleeper", "sleep 600")))
waiting = sky.jobs.wait(name="sleeper")
with pytest.raises(TimeoutError):
    sky.get(sky.jobs.wait(job_id=sleeper, timeout=0.1))
assert [sky.get(sky.jobs.wait(name="chain", task=each)) for each in ("first", 1, None)] == [0, 100, 100]

log = io.StringIO()
assert (sky.jobs.tail_logs(job_id=chain, output_stream=log), log.getvalue()) == (100, "one\\ntwo\\n")
assert sky.jobs.tail_logs(name="absent") == 102
folder = sky.jobs.download_logs("chain", None, False, False, local_dir="saved")[chain]
assert "two" in pathlib.Path(folder, "run.log").read_text()

async def main():
    following = asyncio.create_task(sky.aio.jobs.wait(job_id=sleeper))
    assert [each["job_id"] for each in await sky.aio.jobs.queue(skip_finished=True)] == [sleeper]
    await sky.aio.jobs.cancel(name="sleeper")
    return await following

assert asyncio.run(main()) == sky.get(waiting) == 103
assert sky.get(sky.jobs.queue(refresh=True, job_ids=[])) == []
query = sky.jobs.queue_v2(False, job_ids=[chain, sleeper], limit=1, sort_by="name", sort_order="asc")
records, matching, by_status, total = sky.get(query)
assert [each.status for each in records] == [sky.jobs.ManagedJobStatus.SUCCEEDED, sky.ManagedJobStatus.FAILED]
assert (matching, by_status, total) == (2, {"SUCCEEDED": 1, "FAILED": 1, "CANCELLED": 1}, sleeper)
"""


def test_the_calls(regular):
    assert regular.run(sys.executable, "-c", *blocks(PAGE, "python")).stdout == "from python\n"
    regular.run(sys.executable, "-c", SCRIPT)


def test_the_manuals_commands(regular):
    assert regular.run("bash", "-ec", *blocks(PAGE, "sh")).stdout.count("attempt 1\n") == 2
    (checked,) = regular.json("validate", regular.write("group.yaml", *blocks("docs/job-groups.md", "yaml")))
    assert (checked["valid"], checked["warnings"]) == (True, [])
    until(lambda: not regular.node_folders())
