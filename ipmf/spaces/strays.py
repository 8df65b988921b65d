"""Keeps a few stray values, such as typing mistakes, from setting a column's scale."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ipmf.data.samples import Table
from ipmf.spaces.column_summary import ColumnSummary
from ipmf.spaces.columns import chunks, place
from ipmf.spaces.extremes import bulk

_GAP = 10  # The gap that sets values apart, in spans of a column's other values.
_RARE, _MOST_STRAYS = 0.005, 20  # Far values in a greater share or number of rows are data like any other.
_NAMED = 3


def far_from_bulk(values: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    """Mask the values that lie far from the rest. Also return the range of the rest."""
    given = values[~np.isnan(values)]
    low, high = bulk(given, _GAP) if len(given) else (0.0, 0.0)
    if (given == 0).any():  # Zero is never far.
        low, high = min(low, 0), max(high, 0)
    return (values < low) | (values > high), (low, high)


def tamed(table: Table) -> tuple[Table, ColumnSummary, list[str]]:
    """Give strays a usual value. Return that table to train on, its summary, and any notice."""
    summary = ColumnSummary.of(table)
    if (is_lone := (summary.filled == 1) & summary.has_gaps).any():  # Its mean would be one row's value.
        return tamed(replace(table, values=np.where(is_lone, np.nan, table.values)))
    limits, strays = np.array([[-np.inf], [np.inf]]).repeat(len(summary.least), 1), []
    for column, values in _suspects(table, summary):
        far, (low, high) = far_from_bulk(values)
        if 0 < far.sum() <= max(1, min(_MOST_STRAYS, _RARE * len(values))):
            limits[:, column] = _rounded(low, high, summary.whole[column])
            strays.append((column, low, high))
    if not strays:
        return table, summary, []
    found = [_first_stray(table, *each) for each in strays[:_NAMED]]
    more = f"; and strays in {len(strays) - _NAMED:,} more columns" * (len(strays) > _NAMED)
    notice = f"{table.name} holds {'; '.join(found)}{more}. Training takes the nearest usual value for it"
    least, most = limits.astype(table.result_type).reshape(2, *table.values.shape[1:])
    table = replace(table, values=table.values.clip(least, most))
    return table, ColumnSummary.of(table), [notice]


def _suspects(table: Table, summary: ColumnSummary) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the whole of each column that seems to have far values. A long tail has gaps only in a sample."""
    columns = [column for column, values in enumerate(summary.rows.T) if far_from_bulk(values)[0].any()]
    flat = table.values if table.values.ndim == 2 else table.values.reshape(len(table), -1)
    chosen = flat[:, columns]
    for index, column in enumerate(columns):
        yield column, np.asarray(chosen[:, [index]], float)[:, 0]


def _rounded(low: float, high: float, whole: bool) -> tuple[float, float]:
    """Widen a range by up to a tenth, to round numbers. Its own ends are some rows' values."""
    places = 1 - math.floor(math.log10(high - low or abs(high) or 1))
    unit = 10.0 ** (min(0, places) if whole else places)
    return round(math.floor(low * unit) / unit, places), round(math.ceil(high * unit) / unit, places)


def _first_stray(table: Table, column: int, low: float, high: float) -> str:
    row, value = next(
        (start + int(row), chunk[row, column])
        for start, chunk in chunks(table)
        for row in np.flatnonzero((chunk[:, column] < low) | (chunk[:, column] > high))
    )
    return f"{value:.10g} at {place(table, row, column)}, where the rest lie from {low:.4g} to {high:.4g}"
