"""A few passes over both tables: find absurd values, and choose the space for the rest."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ipmf.data.samples import Table
from ipmf.spaces.bounds import Bounds
from ipmf.spaces.column_scales import ColumnScales
from ipmf.spaces.columns import align, check_finite, chunks, place, sampled, with_rows
from ipmf.spaces.extremes import bulk
from ipmf.spaces.vectors import VectorSpace, typical_spread

# Distances, in spans of a column's other values: the gap that cuts off a value, and the gap beyond which
# a cluster of values gets a notice.
_GAP, _VAST_GAP = 10, 100
_MOST_CODES = 6  # More distinct values than this beyond a gap are a real cluster, not mistakes.
# Far values in over _RARE of the rows, of magnitude up to _LARGE, are kept: they may be standardised zeros.
_RARE, _LARGE = 0.005, 20


def fingerprint(table: Table) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for _, chunk in chunks(table):
        digest.update(chunk.tobytes())
    return digest.hexdigest()


def survey_vectors(
    source: Table, target: Table, standardise: bool | ColumnScales | None
) -> tuple[VectorSpace, list[Table], list[str]]:
    """Return the space that centres both sides together at unit spread, the rows to train on, and notices.

    If `standardise` is None, columns get their own scales only when a single scale would not suit them all.
    """
    source, target = with_rows(source), with_rows(target)
    shape = source.values.shape[1:]
    if source.alternatives and not target.alternatives:
        align(source, target.values.shape[1:], None, target.name)
    columns = (
        source.other_columns
        if source.other_columns and source.other_columns == target.columns
        else source.columns
    )
    tables, notices = [source, align(target, shape, columns, source.name)], []
    for side, table in enumerate(tables):
        check_finite(table)
        tables[side], found = _without_absurd_rows(table)
        notices += found
    means, variances = zip(*map(_moments, tables), strict=True)
    rows = [_with_extremes(table) for table in tables]
    space = VectorSpace(
        shape,
        offset=np.mean(means, axis=0).tolist(),
        scale=math.sqrt(np.mean(variances)) or 1.0,
        range=(min(float(t.values.min()) for t in tables), max(float(t.values.max()) for t in tables)),
        columns=source.columns or target.columns,
        spreads=tuple(map(typical_spread, rows)),
        bounds=tuple(map(Bounds.of, tables)),
    )
    if scales := _scales_for(rows, standardise):
        bent = [scales.bent(torch.from_numpy(each)) for each in rows]
        offset = sum(each[0] + (each - each[0]).mean(0) for each in bent) / torch.tensor(2)
        space = replace(space, offset=offset.tolist(), scale=1.0, scales=scales)
    return space, tables, notices


def survey_snapshots(tables: Sequence[Table], standardise: bool | None) -> tuple[VectorSpace, list[Tensor]]:
    """Choose a space with the scales that all snapshots share. Also return some states of each."""
    space = survey_vectors(tables[0], tables[0], False)[0]
    rows = [_with_extremes(_without_absurd_rows(space.accept(table, 0))[0]) for table in tables]
    scales, scale = _scales_for(rows, standardise), math.sqrt(np.mean([each.var(0) for each in rows])) or 1.0
    space = replace(space, scales=scales, scale=1.0 if scales else scale)
    return space, [space.encode(each.reshape(-1, *space.shape)) for each in rows]


def _scales_for(rows: Sequence[np.ndarray], standardise: bool | ColumnScales | None) -> ColumnScales | None:
    if standardise is False or isinstance(standardise, ColumnScales):
        return standardise or None
    scales = ColumnScales.of(rows)
    return scales if standardise or scales.are_needed(rows) else None


def _moments(table: Table) -> tuple[np.ndarray, float]:
    """The columns' means, and their mean variance."""
    mean = np.asarray(sum(chunk.sum(0) for _, chunk in chunks(table)) / len(table))
    return mean, sum(np.square(chunk - mean).sum() for _, chunk in chunks(table)) / table.values.size


def _with_extremes(table: Table) -> np.ndarray:
    """Sample flattened rows, making sure to include each column's least and greatest value."""
    rows = sampled(table)
    if len(rows) == len(table):
        return rows
    ends = [end for _, chunk in chunks(table) for end in (chunk.min(0), chunk.max(0))]
    return np.vstack([rows, np.min(ends, 0), np.max(ends, 0)])


def _without_absurd_rows(table: Table) -> tuple[Table, list[str]]:
    """Drop rows with a non-zero value far from the rest of its column, such as a code for "missing"."""
    pool = _with_extremes(table)
    absurd, codes, clusters = np.zeros(len(table), bool), [], []
    for column, (low, high) in enumerate(bulk(each, _GAP) for each in pool.T):
        if (low, high) == (pool[:, column].min(), pool[:, column].max()):
            continue
        values = table.values.reshape(len(table), -1)[:, column].astype(float)
        distance = np.maximum(low - values, values - high) * (values != 0)
        far = distance > _GAP / 2 * (high - low)
        if far.mean() > _RARE:
            far &= np.abs(values) > _LARGE
        found = (
            f"{table.name} holds {values[far.argmax()]:.10g} at {place(table, int(far.argmax()), column)}, "
            f"where the rest lie from {low:.4g} to {high:.4g}"
        )
        if 0 < len(np.unique(values[far])) <= _MOST_CODES:
            absurd |= far
            codes.append(found)
        elif (distance[far] > _VAST_GAP * (high - low)).any():
            clusters.append(found)
    kept = 2 * absurd.sum() > len(table)
    notices = [
        f"{found}. Such values set the scale; if they are mistakes, mend them"
        for found in (clusters + codes * int(kept))[:1]
    ]
    if kept or not codes:
        return table, notices
    notices.append(
        f"{'; '.join(codes[:3])}. {absurd.sum():,} row(s) with such values are left out of training"
    )
    return replace(table, values=table.values[~absurd], rows=np.flatnonzero(~absurd)), notices
