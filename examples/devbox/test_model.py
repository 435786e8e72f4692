"""Stands in for your project. Edit it, and `anysky exec` sends the change."""

import statistics
import unittest


class Regression(unittest.TestCase):
    def test_it_finds_the_slope(self):
        slope, _ = statistics.linear_regression([1, 2, 3], [2, 4, 6])
        self.assertAlmostEqual(slope, 2)
