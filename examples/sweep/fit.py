"""Fits a line by gradient descent at one learning rate, and saves the loss."""

import json
import sys
from pathlib import Path

rate, results = float(sys.argv[1]), Path(sys.argv[2])
points = [(x / 10, 3 * x / 10 + 1) for x in range(-10, 11)]

slope = intercept = 0.0
for _ in range(200):
    errors = [(slope * x + intercept - y, x) for x, y in points]
    slope -= rate * sum(error * x for error, x in errors) / len(points)
    intercept -= rate * sum(error for error, _ in errors) / len(points)

loss = sum((slope * x + intercept - y) ** 2 for x, y in points) / len(points)
(results / f"rate-{rate}.json").write_text(json.dumps({"rate": rate, "loss": round(loss, 4)}) + "\n")
