"""The disk has no room for a job's log, on virtual time."""

import errno

from anysky.api.statuses import JobStatus
from tests.simulation.harness import HOUR, MINUTE, simulated
from tests.simulation.user import task


@simulated
async def test_a_job_says_that_its_log_waits_for_room_only_while_it_does(sim):
    async def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sim.blobs.append = refuse
    await sim.user.succeeds(sim.user.launch("a", task(HOUR)))
    await sim.sleep(MINUTE)
    job = (await sim.user.queue("a"))[1]
    assert job.reason == "waiting: its log cannot be stored, as No space left on device"
    del sim.blobs.append
    await sim.sleep(MINUTE)
    job = (await sim.user.queue("a"))[1]
    assert (job.status, job.reason) == (JobStatus.RUNNING, None)
    await sim.settle()  # which compares the stored log with what the job printed
