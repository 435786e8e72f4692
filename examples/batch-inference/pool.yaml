# Workers that fetch a model once, and then take one job after another.
pool:
  min_workers: 1
  max_workers: 4

setup: |
  # Stands in for downloading weights.
  echo '{"good": 1, "fast": 1, "bad": -1, "slow": -1}' >~/model.json
