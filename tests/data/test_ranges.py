"""The range that holds the bulk of some values."""

import numpy as np

from ipmf.data.ranges import bulk


def test_the_bulk_ends_at_a_gap_and_not_in_a_long_tail(random):
    normal, skewed = random.normal(size=1000), random.lognormal(0, 1.5, 1000)
    assert bulk(np.r_[normal, [-9999] * 900, 1e4], 3) == (normal.min(), normal.max())
    assert bulk(skewed, 3) == (skewed.min(), skewed.max())
    assert bulk(np.r_[np.zeros(99), 255], 3) == (0, 255)
