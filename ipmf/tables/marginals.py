"""Quantile maps that give each output column the destination's distribution, and their histograms."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

from ipmf.storage import tensor_file
from ipmf.tables.support import Support

_FEWEST_ROWS = 5  # In a bin, unless it lies beside a point mass.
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

    def __init__(self, raw: Tensor, wanted: Tensor, biases: Tensor, support: Support | None = None) -> None:
        """`support` is what the mapped rows are then projected onto."""
        super().__init__()
        self.support = support
        for name, tensor in (("raw", raw), ("wanted", wanted), ("biases", biases)):
            self.register_buffer(name, tensor)

    @classmethod
    def restored(cls, tensors: Mapping[str, Tensor]) -> "MarginalMaps":
        support = tensor_file.below("support", tensors)
        return cls(
            tensors["raw"], tensors["wanted"], tensors["biases"], Support(support) if support else None
        )

    def fits(self, columns: int, one_hot: int) -> bool:
        """Whether tensors from a file suit a table with so many `columns` of numbers and `one_hot` ones."""
        knots = len(self.raw)
        is_shaped = self.raw.shape == self.wanted.shape == (knots, columns)
        is_shaped &= not self.support or self.support.fits(columns)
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
            if len(rising) < _FEWEST_ROWS:
                continue
            edges, ends = (
                below[cuts] / below[-1],
                [end for each in pairwise(cuts) for end in _ends(rising, *each)],
            )
            padding, known[index] = (0, 2 * most_bins - len(ends)), True
            levels[:, index] = np.pad(edges.repeat(2)[1:-1], padding, "edge")
            values[:, index] = np.pad(ends, padding, "edge")
        return cls(levels, values, has_point_mass, known)


def _ends(rising: np.ndarray, first: int, last: int) -> tuple[float, float]:
    """Return a bin's two ends, so that neither is the value of a single row."""
    own = rising[first:last]
    if len(own) >= _AVERAGED or (len(own) > 1 and own[0] == own[-1]):
        return _mean(own[:_AVERAGED]), _mean(own[-_AVERAGED:])
    # One or two rows beside a point mass keep their distance from it, to one significant digit.
    mass = rising[first - 1] if first else rising[last]
    value = min(mass + float(f"{own.mean() - mass:.1g}"), rising[last] if last < len(rising) else np.inf)
    return value, value


def _mean(rising: np.ndarray) -> float:
    """The mean, computed so that it is exact if all values are equal."""
    return float(rising[0] + (rising - rising[0]).mean())


def _cuts(rising: np.ndarray, most_bins: int) -> tuple[list[int], bool]:
    """Cut sorted values at ties, at their widest gaps, and evenly. Also say if they have a point mass."""
    count = len(rising)
    distinct, firsts, counts = np.unique(rising, return_index=True, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: most_bins // 3]
    masses = commonest[counts[commonest] >= _FEWEST_ROWS]
    # In a column that is mostly point masses, a value that even two rows share is one too.
    ties = commonest[counts[commonest] > 1] if 2 * counts[masses].sum() > count else masses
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
    return cuts, bool((counts[masses] >= _POINT_MASS * count).any())
