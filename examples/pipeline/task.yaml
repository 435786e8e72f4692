# Two steps, each on machines of its own. The second starts once the first has succeeded.
name: pipeline
---
name: prepare
workdir: examples/pipeline
envs: {BUCKET: my-pipeline}  # in a cloud, a name that nobody else has
file_mounts:
  ~/data: {name: $BUCKET}
run: python3 prepare.py ~/data/points.csv
---
name: train
workdir: examples/pipeline
envs: {BUCKET: my-pipeline}
file_mounts:
  ~/data: {name: $BUCKET}
resources:
  job_recovery: {max_restarts_on_errors: 2}
run: python3 train.py ~/data/points.csv
