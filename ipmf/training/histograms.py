"""Describes the distribution of each column in a few knots, none of which is one row's own value."""

from bisect import bisect
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import ndtr, ndtri

_FEWEST_ROWS = 5  # In a bin.
_AVERAGED = 3  # The rows at each end of a bin whose mean stands for that end.
_SPIKE = 0.01  # The least share of the rows at one value that makes a column spiked.
_REACH = 3.3  # Bins are evenly spaced in normal scores, up to this.


@dataclass(frozen=True)
class Histograms:
    """The two ends of each bin as knots (knots, columns) of the quantile function. The last is repeated."""

    levels: np.ndarray
    values: np.ndarray
    spiked: np.ndarray
    """Whether each column has a spike."""
    known: np.ndarray
    """Whether each column has enough values to have any bin."""

    @classmethod
    def of(cls, rows: np.ndarray, masses: np.ndarray, most_bins: int) -> "Histograms":
        levels, values = np.zeros((2, 2 * most_bins, rows.shape[1]))
        spiked, known = np.zeros((2, rows.shape[1]), bool)
        for index, column in enumerate(rows.T):
            order = column.argsort()[: np.count_nonzero(~np.isnan(column))]
            rising, below = column[order].astype(float), np.append(0, masses[order].cumsum())
            cuts, spiked[index] = _cuts(rising, most_bins)
            bins = [(a, b) for a, b in pairwise(cuts) if b - a >= _FEWEST_ROWS]
            if not bins:
                continue
            # The few rows between two spikes have no bin, and their mass goes to the next one.
            edges = below[[0, *(b for _, b in bins[:-1]), len(rising)]] / below[-1]
            ends = [
                _mean(end) for a, b in bins for end in (rising[a:b][:_AVERAGED], rising[a:b][-_AVERAGED:])
            ]
            padding, known[index] = (0, 2 * (most_bins - len(bins))), True
            levels[:, index] = np.pad(edges.repeat(2)[1:-1], padding, "edge")
            values[:, index] = np.pad(ends, padding, "edge")
        return cls(levels, values, spiked, known)


def _mean(rising: np.ndarray) -> float:
    """The mean, which is exact if all values are one."""
    return float(rising[0] + (rising - rising[0]).mean())


def _cuts(rising: np.ndarray, most_bins: int) -> tuple[list[int], bool]:
    """Cut sorted values around their ties, at their widest gaps, and evenly. Say if they are spiked."""
    count = len(rising)
    distinct, firsts, counts = np.unique(rising, return_index=True, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: most_bins // 3]
    spikes = commonest[counts[commonest] >= _FEWEST_ROWS]
    cuts = sorted({0, count, *firsts[spikes].tolist(), *(firsts + counts)[spikes].tolist()})
    is_inner = (firsts[1:] >= _FEWEST_ROWS) & (firsts[1:] <= count - _FEWEST_ROWS)
    widest = firsts[1:][np.argsort(-np.diff(distinct) * is_inner, kind="stable")[: most_bins // 8]]
    # The scores are those of the values that are in no spike, as the counts above zero of a rare gene.
    rest = np.flatnonzero(np.repeat(~np.isin(np.arange(len(counts)), spikes), counts))
    room = max(0, most_bins + 1 - len(cuts) - len(widest))
    shares = ndtr(np.linspace(-1, 1, room + 2)[1:-1] * min(_REACH, -ndtri(1 / (len(rest) + 2))))
    even = rising.searchsorted(rising[rest[(shares * len(rest)).astype(int)]]) if len(rest) else []
    for cut in map(int, (*widest, *even)):
        place = bisect(cuts, cut)
        if len(cuts) <= most_bins and min(cut - cuts[place - 1], cuts[place] - cut) >= _FEWEST_ROWS:
            cuts.insert(place, cut)
    return cuts, bool((counts[spikes] >= _SPIKE * count).any())
