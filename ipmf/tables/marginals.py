"""Quantile maps that give each output column the destination's distribution, and their histograms."""

from bisect import bisect
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

_FEWEST_ROWS = 5  # In a bin.
_AVERAGED = 3  # The rows at each end of a bin whose mean stands for that end.
_POINT_MASS = 0.01  # The least share of the rows at one value that counts as a point mass.
_MOST_SCORE = 3.3  # Bins are evenly spaced in normal scores, up to this.


class MarginalMaps(nn.Module):
    """Gives each column of the outputs that arrive at one side its distribution there.

    Each map is increasing and piecewise linear: flat at a point mass, and of slope 1 past its ends.
    """

    raw: Tensor
    wanted: Tensor
    """The knots (2^k, columns) of each map. The first is repeated, and all zero is the identity."""
    biases: Tensor
    """Added to the one-hot columns, so that each level and missing flag has its real frequency."""

    def __init__(self, raw: Tensor, wanted: Tensor, biases: Tensor) -> None:
        super().__init__()
        for name, tensor in (("raw", raw), ("wanted", wanted), ("biases", biases)):
            self.register_buffer(name, tensor)

    def fits(self, columns: int, one_hot: int) -> bool:
        """Whether tensors from a file suit a table with so many `columns` of numbers and `one_hot` ones."""
        knots = len(self.raw)
        is_shaped = self.raw.shape == self.wanted.shape == (knots, columns)
        return is_shaped and self.biases.shape == (one_hot,) and knots.bit_count() == 1 and knots != 2

    def forward(self, x: Tensor) -> Tensor:
        """Map the numbers `x` (n, columns)."""
        if len(self.raw) == 1:
            return x
        columns = torch.arange(x.shape[1], device=x.device)
        if torch.compiler.is_compiling() or x.requires_grad:
            return self._mapped(x, columns)
        # Most values of a sparse table lie on their column's first point mass, and need no search.
        raw, wanted = self.raw[1:3].to(x), self.wanted[1:3].to(x)
        on_mass = (x >= raw[0]) & (x < raw[1]) & (wanted[0] == wanted[1])
        y, rest = wanted[0].repeat(len(x), 1), (~on_mass).nonzero(as_tuple=True)
        y[rest] = self._mapped(x[rest], rest[1])
        return y

    def _mapped(self, x: Tensor, columns: Tensor) -> Tensor:
        widths, rises = (each.diff(dim=0, append=each[-1:]) for each in (self.raw, self.wanted))
        slopes = torch.where(widths > 0, rises / widths.where(widths > 0, 1), 1)
        raw, wanted, slopes = (each.T.flatten().to(x) for each in (self.raw, self.wanted, slopes))
        knot = len(self.raw) * columns.expand_as(x)
        for power in reversed(range(len(self.raw).bit_length() - 1)):  # A binary search, which ONNX lacks.
            knot = knot + 2**power * (x >= raw[knot + 2**power])
        return wanted[knot] + slopes[knot] * (x - raw[knot])


@dataclass(frozen=True)
class Histograms:
    """The two ends of each bin as knots (knots, columns) of the quantile function. The last is repeated."""

    levels: np.ndarray
    values: np.ndarray
    has_point_mass: np.ndarray
    known: np.ndarray
    """Whether each column has enough values to have any bin."""

    @classmethod
    def of(cls, rows: np.ndarray, masses: np.ndarray, most_bins: int) -> "Histograms":
        levels, values = np.zeros((2, 2 * most_bins, rows.shape[1]))
        has_point_mass, known = np.zeros((2, rows.shape[1]), bool)
        for index, column in enumerate(rows.T):
            order = column.argsort()[: np.count_nonzero(~np.isnan(column))]
            rising, below = column[order].astype(float), np.append(0, masses[order].cumsum())
            cuts, has_point_mass[index] = _cuts(rising, most_bins)
            bins = [(a, b) for a, b in pairwise(cuts) if b - a >= _FEWEST_ROWS]
            if not bins:
                continue
            # The few rows between two point masses have no bin, and their mass goes to the next one.
            edges = below[[0, *(b for _, b in bins[:-1]), len(rising)]] / below[-1]
            ends = [
                _mean(end) for a, b in bins for end in (rising[a:b][:_AVERAGED], rising[a:b][-_AVERAGED:])
            ]
            padding, known[index] = (0, 2 * (most_bins - len(bins))), True
            levels[:, index] = np.pad(edges.repeat(2)[1:-1], padding, "edge")
            values[:, index] = np.pad(ends, padding, "edge")
        return cls(levels, values, has_point_mass, known)


def _mean(rising: np.ndarray) -> float:
    """The mean, computed so that it is exact if all values are equal."""
    return float(rising[0] + (rising - rising[0]).mean())


def _cuts(rising: np.ndarray, most_bins: int) -> tuple[list[int], bool]:
    """Cut sorted values at ties, at their widest gaps, and evenly. Also say if they have a point mass."""
    count = len(rising)
    distinct, firsts, counts = np.unique(rising, return_index=True, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: most_bins // 3]
    ties = commonest[counts[commonest] >= _FEWEST_ROWS]
    cuts = sorted({0, count, *firsts[ties].tolist(), *(firsts + counts)[ties].tolist()})
    is_inner = (firsts[1:] >= _FEWEST_ROWS) & (firsts[1:] <= count - _FEWEST_ROWS)
    widest = firsts[1:][np.argsort(-np.diff(distinct) * is_inner, kind="stable")[: most_bins // 8]]
    # The even cuts span only the values outside the ties, such as a rare gene's counts above zero.
    rest = np.flatnonzero(np.repeat(~np.isin(np.arange(len(counts)), ties), counts))
    room = max(0, most_bins + 1 - len(cuts) - len(widest))
    shares = ndtr(np.linspace(-1, 1, room + 2)[1:-1] * min(_MOST_SCORE, -ndtri(1 / (len(rest) + 2))))
    even = rising.searchsorted(rising[rest[(shares * len(rest)).astype(int)]]) if len(rest) else []
    for cut in map(int, (*widest, *even)):
        place = bisect(cuts, cut)
        if len(cuts) <= most_bins and min(cut - cuts[place - 1], cuts[place] - cut) >= _FEWEST_ROWS:
            cuts.insert(place, cut)
    return cuts, bool((counts[ties] >= _POINT_MASS * count).any())
