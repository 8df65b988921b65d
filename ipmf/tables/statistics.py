"""Fits the space of two tables to their columns' statistics."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ipmf.data.arrays import align, check_finite, with_rows
from ipmf.data.samples import Table, listed
from ipmf.errors import InputError
from ipmf.nn.potential import MOST_NUMBERS
from ipmf.tables.categories import OneHotColumns, Roles
from ipmf.tables.files.text import texts
from ipmf.tables.outliers import clip_outliers
from ipmf.tables.scales import ColumnScales
from ipmf.tables.space import VectorSpace
from ipmf.tables.summary import are_like_genes, column_moments, filled_in


def is_wide(space: VectorSpace) -> bool:
    """Whether rows have too many numbers for a potential."""
    return len(space.shape) == 1 and space.shape[0] > MOST_NUMBERS


def fit_vector_space(
    source: Table,
    target: Table,
    standardise: bool | ColumnScales | None,
    aside: Sequence[str] = (),
    categories: Collection[str] | None = None,
) -> tuple[VectorSpace, list[Table], list[str]]:
    """Return the space that centres both sides together at unit spread, the tables to train on, and notices.

    If `standardise` is None, columns get their own scales only when a single scale would not suit them all.
    The columns `aside` are not modelled, and nor is any text but `categories`, if those are given.
    """
    roles = Roles.of([source, target], aside, categories)
    aligned = _aligned(*roles.numbers_of([source, target]))
    tables, summaries, outliers = zip(*map(clip_outliers, aligned), strict=True)
    rows, shape = filled_in([each.rows for each in summaries]), tables[0].values.shape[1:]
    missing = np.flatnonzero(summaries[0].has_missing | summaries[1].has_missing).tolist()
    complete = [
        name for name in roles.categories if all(all(texts(each.column(name))) for each in (source, target))
    ]
    one_hot = OneHotColumns(roles.categories, missing, complete)
    means, variances = column_moments(summaries)
    space = VectorSpace(
        (shape[0] + sum(one_hot.sizes),) if one_hot else shape,
        offset=means.mean(0).tolist(),
        scale=math.sqrt(variances.mean()) or 1.0,
        range=(),
        columns=tables[0].columns or tables[1].columns,
        aside=(*aside, *roles.copied),
        carried=(*roles.copied,),
        choices=one_hot,
        dialect=source.layout.dialect if source.layout.dialect == target.layout.dialect else (),
    )
    if scales := _scales_for(rows, standardise):
        bent = [scales.bent(torch.from_numpy(each)) for each in rows]
        offset = sum(each[0] + (each - each[0]).mean(0) for each in bent) / torch.tensor(2)
        space = replace(space, offset=offset.tolist(), scale=1.0, scales=scales)
    copied = [f"{listed(roles.copied)} copied as text, not modelled"] if roles.copied else []
    return space.with_sides(tables, summaries), [*tables], [*copied, *outliers[0], *outliers[1]]


def check_one_hot_columns(trained: VectorSpace, fresh: VectorSpace) -> None:
    """Refuse data with levels or missing cells that a `trained` model has no one-hot columns for."""
    named = fresh if trained.columns and fresh.columns else trained
    own = {name.casefold() for name in trained.choices.names(trained.names)}
    if new := [name for name in fresh.choices.names(named.names) if name.casefold() not in own]:
        raise InputError(
            f"The init model knows no {', '.join(new[:3])}, so it could never give any. Leave out init."
        )


def fit_snapshot_space(
    tables: Sequence[Table], standardise: bool | ColumnScales | None
) -> tuple[VectorSpace, list[Tensor]]:
    """Choose a space with the scales that all snapshots share. Also return some states of each."""
    space = fit_vector_space(tables[0], tables[0], False, categories=())[0]
    rows = filled_in([clip_outliers(space.accept(table, 0))[1].rows for table in tables])
    scales, scale = _scales_for(rows, standardise), math.sqrt(np.mean([each.var(0) for each in rows])) or 1.0
    space = replace(space, scales=scales, scale=1.0 if scales else scale)
    return space, [space.encode(each.reshape(-1, *space.number_shape)) for each in rows]


def _aligned(source: Table, target: Table) -> list[Table]:
    source, target = with_rows(source), with_rows(target)
    shape = source.values.shape[1:]
    if source.alternatives and not target.alternatives:
        align(source, target.values.shape[1:], None, target.name)
    is_renamed = source.other_columns and source.other_columns == target.columns
    columns = source.other_columns if is_renamed else source.columns
    tables = [source, align(target, shape, columns, source.name)]
    for table in tables:
        check_finite(table, "only a table of rows may have missing cells" if len(shape) > 1 else None)
    return tables


def _scales_for(rows: Sequence[np.ndarray], standardise: bool | ColumnScales | None) -> ColumnScales | None:
    if standardise is False or isinstance(standardise, ColumnScales):
        return standardise or None
    if standardise is None and are_like_genes(rows):
        return ColumnScales.shared(rows)  # Scales of their own would magnify the noise of the rare genes.
    scales = ColumnScales.of(rows)
    return scales if standardise or scales.are_needed(rows) else None
