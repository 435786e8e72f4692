# One job for each learning rate, on spot machines where there are any. Results collect in a bucket.
name: sweep
workdir: examples/sweep

resources:
  ordered:
    - use_spot: true
    - use_spot: false

max_cost: 5  # for each job, over all of its attempts

envs:
  BUCKET: my-sweep  # in a cloud, a name that nobody else has
  RATES: 0.001 0.1

file_mounts:
  ~/results: {name: $BUCKET}

run: |
  rates=($RATES)
  python3 fit.py "${rates[ANYSKY_JOB_RANK]}" ~/results
