"""One-pass statistics of each column of numbers, and the bounds that follow from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ipmf.data.arrays import chunks, sampled
from ipmf.data.samples import Table
from ipmf.data.sparse import SparseRows
from ipmf.nn.potential import MOST_NUMBERS

_MOST_VALUES = 2**26  # Of a larger table, only evenly spaced chunks are read.

_MOST_DECIMALS = 6


@dataclass(frozen=True)
class ColumnSummary:
    """Statistics of each column's filled cells. They are NaN for a column that has none."""

    least: np.ndarray
    most: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    whole: np.ndarray
    has_missing: np.ndarray
    filled: np.ndarray
    """The number of cells that were read and are not missing."""
    rows: np.ndarray
    """Some flattened rows, which include each column's least and greatest value."""

    @classmethod
    def of(cls, table: Table) -> "ColumnSummary":
        rows = sampled(table)
        centre, found = np.nan_to_num(np.fmax.reduce(rows)), []
        for _, x in chunks(table, math.ceil(table.values.size / _MOST_VALUES)):
            missing = np.isnan(x)
            apart = np.where(missing, 0, x - centre)
            ends = np.fmin.reduce(x), np.fmax.reduce(x)
            sums = (~missing).sum(0), apart.sum(0), np.square(apart).sum(0)
            found.append([*ends, ((x == x.round()) | missing).all(0), missing.any(0), *sums])
        lows, highs, whole, missing, counts, firsts, seconds = np.array(found).swapaxes(0, 1)
        ends, count = (np.fmin.reduce(lows), np.fmax.reduce(highs)), counts.sum(0)
        if isinstance(table.values, SparseRows):  # It is quick to search whole.
            ends = table.values.extremes()
        shift, square = (each.sum(0) / np.where(count, count, np.nan) for each in (firsts, seconds))
        rows = rows if len(rows) == len(table) else np.vstack([rows, *ends])
        ends = np.fmin.reduce([*rows, ends[0]]), np.fmax.reduce([*rows, ends[1]])
        variance = (square - shift**2).clip(0)
        return cls(*ends, centre + shift, variance, whole.all(0), missing.any(0), count, rows)


def are_like_genes(sides: Sequence[np.ndarray]) -> bool:
    """Whether the rows are wide and mostly zero. Their columns are then taken to be of one kind."""
    return all(side.shape[1] > MOST_NUMBERS and 2 * np.count_nonzero(side) < side.size for side in sides)


def filled_in(sides: list[np.ndarray]) -> list[np.ndarray]:
    """Fill each side's missing cells with the other values of their column, or else with another side's."""
    filled = [side.copy() for side in sides]
    for side in filled:
        for column in np.flatnonzero(np.isnan(side).any(0)):
            donors = (values[~np.isnan(values)] for values in (each[:, column] for each in (side, *sides)))
            missing = np.isnan(side[:, column])
            side[missing, column] = np.resize(next((each for each in donors if len(each)), 0), missing.sum())
    return filled


@dataclass(frozen=True)
class Bounds:
    """The bounds of each column of one side. None means unbounded."""

    least: Sequence[float | None]
    most: Sequence[float | None]
    whole: Sequence[bool]
    decimals: Sequence[int] = ()
    """The decimal places that a column was rounded to, or 0 if it was not. Format 2 has none."""

    @classmethod
    def of(cls, found: ColumnSummary, dtype: np.dtype) -> "Bounds":
        """Detect the columns of one sign, those within [0, 1], the constants, and those that are rounded."""
        # A rare gene stays under 1 only by chance, so it takes the greatest value of the whole table.
        is_rare = are_like_genes([found.rows]) & ~found.whole
        greatest = np.where(is_rare, np.fmax.reduce(found.most), found.most)
        given, decimals = np.nan_to_num(found.rows), np.zeros(len(greatest), int)
        for places in range(_MOST_DECIMALS, 0, -1):
            exact = given.round(places).astype(dtype) == given.astype(dtype)
            decimals[exact.all(0) & ~found.whole] = places
        is_constant = (found.least == found.most) & ((~np.isnan(found.rows)).sum(0) > 1)
        least, most = [], []
        for low, high, same in zip(found.least.tolist(), greatest.tolist(), is_constant, strict=True):
            least.append(low if same else 0.0 if low >= 0 else None)
            most.append(low if same else 1.0 if 0 <= low < high <= 1 else 0.0 if low < 0 >= high else None)
        return cls(least, most, found.whole.tolist(), decimals.tolist())

    @classmethod
    def shared(cls, first: "Bounds", second: "Bounds") -> "Bounds":
        """Return the bounds that hold on both sides."""

        def wider(choose: Callable[..., float], *sides: Sequence[float | None]) -> list[float | None]:
            return [None if None in both else choose(both) for both in zip(*sides, strict=True)]

        whole, places = np.array([first.whole, second.whole]), np.array([first.decimals, second.decimals])
        decimals = (places.max(0) * (whole | (places > 0)).all(0)).tolist() if places.size else []
        least, most = wider(min, first.least, second.least), wider(max, first.most, second.most)
        return cls(least, most, [all(both) for both in whole.T], decimals)

    def kept(self, x: Tensor) -> Tensor:
        """Round and clip the rows `x` (n, columns). Gradients pass through the rounding."""
        if any(self.whole) or any(self.decimals):
            places = x.new_tensor(self.decimals or [0] * len(self.whole))
            rounded = (x.detach() * 10**places).round() / 10**places + 0  # Adding 0 turns -0 into 0.
            is_rounded = (places > 0) | torch.tensor(self.whole, device=x.device)
            x = torch.where(is_rounded, rounded + (x - x.detach()) if x.requires_grad else rounded, x)
        return self.clipped(x)

    def clipped(self, x: Tensor) -> Tensor:
        least = x.new_tensor([-math.inf if each is None else each for each in self.least])
        return x.clamp(least, x.new_tensor([math.inf if each is None else each for each in self.most]))

    def describe(self, column: int) -> list[str]:
        """Put a column's constraints into words."""
        least, most = self.least[column], self.most[column]
        low, high = -math.inf if least is None else least, math.inf if most is None else most
        facts = {
            "constant": low == high,
            "whole": self.whole[column],
            "non-negative": low >= 0,
            "non-positive": high <= 0,
            "at most 1": 0 <= low <= high <= 1,
        }
        return [fact for fact, holds in facts.items() if holds]


def column_moments(found: Sequence[ColumnSummary]) -> np.ndarray:
    """The means and the variances, each (sides, columns). A side takes the other's for a column it lacks."""
    moments = np.array([[each.mean for each in found], [each.variance for each in found]])
    return np.nan_to_num(np.where(np.isnan(moments), moments[:, ::-1], moments))
