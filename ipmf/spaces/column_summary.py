"""What one pass over a table finds out about each column of numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ipmf.data.samples import Table
from ipmf.data.tables.sparse import SparseRows
from ipmf.nn.potential import MOST_NUMBERS
from ipmf.spaces.columns import chunks, sampled

_MOST_VALUES = 2**26  # Of a larger table, only evenly spaced chunks are read.


@dataclass(frozen=True)
class ColumnSummary:
    """Missing cells are passed over. A column with nothing else has NaN for its figures."""

    least: np.ndarray
    most: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    whole: np.ndarray
    has_gaps: np.ndarray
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
        lows, highs, whole, gaps, counts, firsts, seconds = np.array(found).swapaxes(0, 1)
        ends, count = (np.fmin.reduce(lows), np.fmax.reduce(highs)), counts.sum(0)
        if isinstance(table.values, SparseRows):  # It is quick to search whole.
            ends = table.values.extremes()
        shift, square = (each.sum(0) / np.where(count, count, np.nan) for each in (firsts, seconds))
        rows = rows if len(rows) == len(table) else np.vstack([rows, *ends])
        ends = np.fmin.reduce([*rows, ends[0]]), np.fmax.reduce([*rows, ends[1]])
        return cls(*ends, centre + shift, (square - shift**2).clip(0), whole.all(0), gaps.any(0), count, rows)


def are_like_genes(sides: Sequence[np.ndarray]) -> bool:
    """Whether the rows are wide and mostly zero. Their columns are then taken to be of one kind."""
    return all(side.shape[1] > MOST_NUMBERS and 2 * np.count_nonzero(side) < side.size for side in sides)


def without_gaps(sides: list[np.ndarray]) -> list[np.ndarray]:
    """Fill each side's missing cells with the other values of their column, or else with another side's."""
    filled = [side.copy() for side in sides]
    for side in filled:
        for column in np.flatnonzero(np.isnan(side).any(0)):
            pools = (values[~np.isnan(values)] for values in (each[:, column] for each in (side, *sides)))
            missing = np.isnan(side[:, column])
            side[missing, column] = np.resize(next((each for each in pools if len(each)), 0), missing.sum())
    return filled
