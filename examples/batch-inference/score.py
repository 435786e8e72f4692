"""Labels every Nth review, with the model that the worker's setup left in its home."""

import json
import re
import sys
from pathlib import Path

reviews, rank, jobs = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
weights = json.loads((Path.home() / "model.json").read_text())

for review in reviews.read_text().splitlines()[rank::jobs]:
    score = sum(weights.get(word, 0) for word in re.findall(r"\w+", review))
    print(f"{'positive' if score > 0 else 'negative'}: {review}")
