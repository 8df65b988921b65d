"""Finds the inlier range of some values, and rounds a range so that it reveals no exact value."""

import math

import numpy as np

# With fewer than _FEW distinct values, as in ratings, a gap must be _STRICTER times wider.
_FEW, _STRICTER = 10, 10


def bulk(values: np.ndarray, gap: float) -> tuple[float, float]:
    """Return the range of `values`, without those beyond a gap of `gap` times the span of the rest.

    A value counts once however often it occurs, so a code for "missing" is cut off even where it is common.
    """
    distinct = np.unique(values).astype(float)
    few, quarter = len(distinct) < _FEW, len(distinct) // 4

    def greatest(rising: np.ndarray) -> float:
        least = rising[0 if few else quarter]
        tail = rising[min(1, len(rising) - 1) if few else -1 - quarter :]
        cut = np.diff(tail, append=np.inf) > gap * (_STRICTER if few else 1) * (tail - least)
        return float(tail[cut.argmax()])

    low, high = -greatest(-distinct[::-1]), greatest(distinct)
    if low <= high:
        return low, high
    # Each of two clusters is far from the other, so the bulk is the one with more values.
    is_lower = (values <= high).sum() >= (values >= low).sum()
    return (float(distinct[0]), high) if is_lower else (low, float(distinct[-1]))


def rounded_outwards(least: float, most: float, digits: int = 1) -> tuple[float, float]:
    """Widen a range to round numbers, so that its ends are no row's own values."""
    step = 10 ** math.floor(math.log10(most - least or abs(most) or 1) + 1 - digits)
    low, high = step * (math.ceil(least / step) - 1), step * (math.floor(most / step) + 1)
    return float(f"{max(low, 0) if least >= 0 else low:.12g}"), float(f"{high:.12g}")
