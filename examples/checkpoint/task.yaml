# Training on a spot machine, which goes on from its last checkpoint after each preemption:
#   anysky jobs launch examples/checkpoint/task.yaml --env BUCKET=s3://YOUR-BUCKET
name: circle

resources:
  use_spot: true

envs:
  BUCKET:  # the URL of a bucket of yours
  STEPS: 3000
  STEP_SECONDS: 0.2

workdir: examples/checkpoint

file_mounts:
  ~/checkpoints:
    source: ${BUCKET}
    mode: MOUNT

run: |
  # The task's id is the same in every attempt.
  export CHECKPOINTS=~/checkpoints/$ANYSKY_TASK_ID
  mkdir -p "$CHECKPOINTS"
  python3 train.py | tee train.log
