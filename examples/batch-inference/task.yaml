# Each copy of this job scores its share of the reviews.
name: score
workdir: examples/batch-inference
run: python3 score.py reviews.txt "$ANYSKY_JOB_RANK" "$ANYSKY_NUM_JOBS"
