"""Bisects for the largest batch size that fits, with one job on the same cluster for each try."""

import sys

import anysky as sky

CLUSTER = "search"
TRIAL = 'test "$BATCH" -le 48'  # stands in for a training step that may run out of memory


def fits(batch):
    job_id, _ = sky.get(sky.exec(sky.Task(run=TRIAL, envs={"BATCH": batch}), CLUSTER))
    return sky.tail_logs(CLUSTER, job_id) == 0


resources = sky.Resources(infra=sys.argv[1] if len(sys.argv) > 1 else None)
# The autodown timer runs on the node, so the cluster goes even if this script is killed.
sky.stream_and_get(sky.launch(sky.Task(resources=resources), CLUSTER, idle_minutes_to_autostop=10, down=True))
try:
    good, bad = 0, 128
    while bad - good > 16:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if fits(middle) else (good, middle)
    print(f"the largest batch is {good}")
finally:
    sky.get(sky.down(CLUSTER))
