# Uploads a local folder, reads it from the node's disk, and writes the result to a mounted bucket.
name: count-words

envs:
  BUCKET: my-words  # in a cloud, a name that nobody else has

file_mounts:
  ~/corpus:
    name: $BUCKET-corpus
    source: examples/buckets/corpus
    mode: COPY
    persistent: false  # deleted with the cluster
  ~/results:
    name: $BUCKET
    mode: MOUNT

run: cat ~/corpus/*.txt | tr ' ' '\n' | sort | uniq -c | sort -rn | tee ~/results/counts.txt >/dev/null
