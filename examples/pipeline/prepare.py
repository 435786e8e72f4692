"""Writes noisy points on the line y = 3x + 1."""

import csv
import random
import sys

draw = random.Random(0)
with open(sys.argv[1], "w", newline="") as file:
    csv.writer(file).writerows((x, 3 * x + 1 + draw.gauss(0, 0.1)) for x in range(1000))
