"""Fits a line to the points."""

import csv
import sys

with open(sys.argv[1], newline="") as file:
    points = [(float(x), float(y)) for x, y in csv.reader(file)]

mean_x, mean_y = (sum(point[axis] for point in points) / len(points) for axis in (0, 1))
slope = sum((x - mean_x) * (y - mean_y) for x, y in points) / sum((x - mean_x) ** 2 for x, _ in points)
print(f"y = {slope:.1f}x + {mean_y - slope * mean_x:.1f}")
