"""Keeps a few outliers, such as typing mistakes, from setting a column's scale."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ipmf.data.arrays import chunks, place
from ipmf.data.ranges import bulk
from ipmf.data.samples import Table
from ipmf.tables.summary import ColumnSummary

_GAP = 10  # The gap that sets values apart, in spans of a column's other values.
_RARE, _MOST_OUTLIERS = 0.005, 20  # Far values in a greater share or number of rows are data like any other.
_NAMED = 3


def find_outliers(values: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    """Mask the values that lie far from the rest. Also return the range of the rest."""
    given = values[~np.isnan(values)]
    low, high = bulk(given, _GAP) if len(given) else (0.0, 0.0)
    if (given == 0).any():  # Zero is never far.
        low, high = min(low, 0), max(high, 0)
    return (values < low) | (values > high), (low, high)


def clip_outliers(table: Table) -> tuple[Table, ColumnSummary, list[str]]:
    """Clip rare outliers to the inlier range. Return the clipped table, its summary, and any notice."""
    summary = ColumnSummary.of(table)
    if (is_lone := (summary.filled == 1) & summary.has_missing).any():  # Its mean would be one row's value.
        return clip_outliers(replace(table, values=np.where(is_lone, np.nan, table.values)))
    limits, outliers = np.array([[-np.inf], [np.inf]]).repeat(len(summary.least), 1), []
    for column, values in _suspects(table, summary):
        far, (low, high) = find_outliers(values)
        if 0 < far.sum() <= max(1, min(_MOST_OUTLIERS, _RARE * len(values))):
            limits[:, column] = _rounded(low, high, summary.whole[column])
            outliers.append((column, low, high))
    if not outliers:
        return table, summary, []
    found = [_first_outlier(table, *each) for each in outliers[:_NAMED]]
    more = f"; and outliers in {len(outliers) - _NAMED:,} more columns" * (len(outliers) > _NAMED)
    notice = f"{table.name} holds {'; '.join(found)}{more}. Training takes the nearest usual value for it"
    least, most = limits.astype(table.result_type).reshape(2, *table.values.shape[1:])
    table = replace(table, values=table.values.clip(least, most))
    return table, ColumnSummary.of(table), [notice]


def _suspects(table: Table, summary: ColumnSummary) -> Iterator[tuple[int, np.ndarray]]:
    """Yield in full each column whose sampled rows have outliers, since a long tail can look like that."""
    columns = [column for column, values in enumerate(summary.rows.T) if find_outliers(values)[0].any()]
    flat = table.values if table.values.ndim == 2 else table.values.reshape(len(table), -1)
    chosen = flat[:, columns]
    for index, column in enumerate(columns):
        yield column, np.asarray(chosen[:, [index]], float)[:, 0]


def _rounded(low: float, high: float, whole: bool) -> tuple[float, float]:
    """Widen a range by up to a tenth, to round numbers that reveal no row's value."""
    places = 1 - math.floor(math.log10(high - low or abs(high) or 1))
    unit = 10.0 ** (min(0, places) if whole else places)
    return round(math.floor(low * unit) / unit, places), round(math.ceil(high * unit) / unit, places)


def _first_outlier(table: Table, column: int, low: float, high: float) -> str:
    row, value = next(
        (start + int(row), chunk[row, column])
        for start, chunk in chunks(table)
        for row in np.flatnonzero((chunk[:, column] < low) | (chunk[:, column] > high))
    )
    return f"{value:.10g} at {place(table, row, column)}, where the rest lie from {low:.4g} to {high:.4g}"
