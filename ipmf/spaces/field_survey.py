"""Looks at both sides' signals or volumes, and chooses their space."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ipmf.data import layouts
from ipmf.data.samples import Table
from ipmf.spaces.bounds import Bounds
from ipmf.spaces.column_scales import ColumnScales, are_unlike
from ipmf.spaces.column_summary import ColumnSummary
from ipmf.spaces.columns import align, check_finite, chunks
from ipmf.spaces.extremes import rounded_outwards
from ipmf.spaces.fields import FieldSpace


def survey_fields(
    given: Sequence[Table], layout: str, standardise: bool | None, imposed: FieldSpace | None
) -> FieldSpace:
    """Return the space that centres each channel. An `imposed` one keeps its states, and gets new bounds.

    If `standardise` is None, channels get their own scales only when a single scale would not suit them all.
    """
    source, target = tables = [layouts.channels_first(table, layout) for table in given]
    shape = source.values.shape[1:]
    align(target, shape, None, f"{source.name}, with channels first,")
    found, between = zip(*map(_summary, tables), strict=True)
    means, variances = (np.array([getattr(each, name) for each in found]) for name in ("mean", "variance"))
    # A pattern that all samples share sets no scale, unless there is nothing else.
    spreads, whole = np.sqrt(np.mean(between, 0)), np.sqrt(variances.mean(0))
    spreads = np.where(spreads > 0, spreads, np.where(whole > 0, whole, np.ptp(means, axis=0)))
    scale = math.sqrt(np.mean(spreads**2)) or 1.0
    space = imposed or FieldSpace(shape, means.mean(0).tolist(), scale, (), layout=layout)
    if not imposed and (are_unlike(spreads) if standardise is None else standardise):
        space = replace(space, scale=1.0, scales=ColumnScales(spreads.tolist(), [0.0] * shape[0]))
    align(source, space.shape, None, "the init model, with channels first,")
    units = np.array(space.scales.spreads if space.scales else space.scale)
    squares = (variances + (means - space.offset) ** 2) / np.where(units > 0, units, math.inf) ** 2
    return replace(
        space,
        layout=layout,
        range=rounded_outwards(
            min(each.least.min() for each in found), max(each.most.max() for each in found)
        ),
        spreads=tuple(np.sqrt(squares.mean(1)).tolist()),
        bounds=tuple(_bounds(each, table.values.dtype) for each, table in zip(found, tables, strict=True)),
    )


def _summary(table: Table) -> tuple[ColumnSummary, np.ndarray]:
    """Summarise each channel as a column, over all places. Also return its variance between samples."""
    check_finite(table, "only a table of rows may have missing cells")
    channels, parts = table.values.shape[1], []
    first = table.values[0].astype(float).ravel()
    sums = np.zeros((2, len(first)))
    for _, chunk in chunks(table):
        sums += [(chunk - first).sum(0), np.square(chunk - first).sum(0)]
        x = chunk.reshape(len(chunk), channels, -1).swapaxes(0, 1).reshape(channels, -1)
        parts.append(
            [x.min(1), x.max(1), x.mean(1), x.var(1), (x == x.round()).all(1), [x.shape[1]] * channels]
        )
    lows, highs, means, variances, whole, counts = np.array(parts).swapaxes(0, 1)
    least, most, mean = lows.min(0), highs.max(0), np.average(means, 0, counts)
    variance = np.average(variances + (means - mean) ** 2, 0, counts) * (least < most)
    gaps = np.zeros(channels, bool)
    found = ColumnSummary(
        least, most, mean, variance, whole.all(0), gaps, counts.sum(0), np.array([least, most])
    )
    shift, square = sums / len(table)
    return found, (square - shift**2).clip(0).reshape(channels, -1).mean(1)


def _bounds(found: ColumnSummary, dtype: np.dtype) -> Bounds:
    """Find each channel's natural bounds. Integers also stay within their type."""
    bounds = replace(Bounds.of(found, np.dtype(float)), decimals=())
    if dtype.kind not in "iu" or dtype.itemsize > 4:
        return bounds
    limits = np.iinfo(dtype)
    return replace(
        bounds,
        least=[limits.min if each is None else each for each in bounds.least],
        most=[limits.max if each is None else each for each in bounds.most],
    )
