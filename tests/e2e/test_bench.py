import pytest

from tests.e2e.user import until

TRAINING = """
import os, time, sky_callback
sky_callback.init(total_steps=100_000)
cards = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
time.sleep(0.5)
for _ in sky_callback.step_iterator(range(100_000)):
    time.sleep(0.2 / cards**2)
"""


@pytest.mark.long
def test_candidates_are_compared_by_the_steps_that_they_report(sky):
    sky.add_fake_gpus("NVIDIA L4", 4, 23034)
    sky.write("work/train.py", TRAINING)
    task = sky.task(workdir="work", resources={"infra": "local"}, run="python3 train.py")
    sky("bench", "launch", "-y", "-b", "sizes", "--gpus", "L4:1,L4:3", task)
    assert "already" in sky("bench", "launch", "-y", "-b", "sizes", task, expect=1).stderr

    def candidates():
        return sky.json("bench", "show", "sizes")["candidates"]

    until(lambda: all((each["steps"] or 0) > 5 for each in candidates()))
    assert "bench down" in sky("bench", "delete", "-y", "sizes", expect=1).stderr
    sky("bench", "down", "-y", "sizes")
    slow, fast = candidates()
    assert (slow["status"], slow["resources"][-5:], fast["resources"][-5:]) == ("CANCELLED", "L4:1)", "L4:3)")
    assert slow["seconds_per_step"] >= 0.2 > fast["seconds_per_step"]
    assert slow["projected_duration"] == pytest.approx(100_000 * slow["seconds_per_step"], rel=0.01)
    assert "PROJECTED TIME" in sky("bench", "show", "sizes").stdout
    assert [each["name"] for each in sky.json("bench", "ls")] == ["sizes"]
    sky("bench", "delete", "-y", "sizes")
    assert sky.json("bench", "ls") == []
