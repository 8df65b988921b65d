"""Looks at both tables, and chooses their space."""

import hashlib
import json
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ipmf.data.samples import Table, listed
from ipmf.data.tables.numerals import is_code
from ipmf.data.tables.sparse import SparseRows
from ipmf.data.tables.words import texts, with_numbers
from ipmf.errors import InputError
from ipmf.nn.potential import MOST_NUMBERS
from ipmf.spaces.bounds import Bounds
from ipmf.spaces.choices import Choices
from ipmf.spaces.column_scales import ColumnScales
from ipmf.spaces.column_summary import ColumnSummary, are_like_genes, without_gaps
from ipmf.spaces.columns import align, check_finite, chunks, with_rows
from ipmf.spaces.extremes import rounded_outwards
from ipmf.spaces.roles import Roles
from ipmf.spaces.strays import tamed
from ipmf.spaces.vectors import VectorSpace, typical_spread

_MOST_HASHED_DENSE = 2**28


def fingerprint(table: Table, categories: Collection[str] = ()) -> str:
    digest = hashlib.blake2b(digest_size=8)
    if isinstance(table.values, SparseRows) and table.values.size > _MOST_HASHED_DENSE:
        for part in (table.values.matrix.indptr, table.values.matrix.indices, table.values.matrix.data):
            digest.update(np.ascontiguousarray(part).data)
    else:
        for _, chunk in chunks(table):
            digest.update(chunk.tobytes())
    for name in categories:
        digest.update(json.dumps([name, *texts(table.column(name))]).encode())
    return digest.hexdigest()


def is_wide(space: VectorSpace) -> bool:
    """Whether rows have too many numbers for a potential."""
    return len(space.shape) == 1 and space.shape[0] > MOST_NUMBERS


def survey_vectors(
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
    tables, summaries, strays = zip(*map(tamed, _aligned(*roles.numbers_of([source, target]))), strict=True)
    rows, shape = without_gaps([each.rows for each in summaries]), tables[0].values.shape[1:]
    gaps = np.flatnonzero(summaries[0].has_gaps | summaries[1].has_gaps).tolist()
    choices, (means, variances) = Choices(roles.categories, gaps), _moments(summaries)
    space = VectorSpace(
        (shape[0] + sum(choices.sizes),) if choices else shape,
        offset=means.mean(0).tolist(),
        scale=math.sqrt(variances.mean()) or 1.0,
        range=(),
        columns=tables[0].columns or tables[1].columns,
        aside=(*aside, *roles.copied),
        carried=(*roles.copied,),
        choices=choices,
    )
    if scales := _scales_for(rows, standardise):
        bent = [scales.bent(torch.from_numpy(each)) for each in rows]
        offset = sum(each[0] + (each - each[0]).mean(0) for each in bent) / torch.tensor(2)
        space = replace(space, offset=offset.tolist(), scale=1.0, scales=scales)
    copied = [f"{listed(roles.copied)} copied as text, not modelled"] if roles.copied else []
    return _with_sides(space, tables, summaries), [*tables], [*copied, *strays[0], *strays[1]]


def refitted(space: VectorSpace, tables: Sequence[Table]) -> VectorSpace:
    """Keep the states of a trained model's space, and give it the bounds of these tables."""
    tables = [space.numbers_of(table) for table in tables]
    return _with_sides(space, tables, [*map(ColumnSummary.of, tables)])


def check_choices(trained: VectorSpace, surveyed: VectorSpace) -> None:
    """Refuse data with levels or missing cells that a `trained` model has no coordinates for."""
    named = surveyed if trained.columns and surveyed.columns else trained
    own = {name.casefold() for name in trained.choices.names(trained.names)}
    if new := [name for name in surveyed.choices.names(named.names) if name.casefold() not in own]:
        raise InputError(
            f"The init model knows no {', '.join(new[:3])}, so it could never give any. Leave out init."
        )


def with_codes_as_numbers(table: Table, trained: VectorSpace) -> Table:
    """Read codes such as 08840 as numbers if a `trained` model does, as those of formats 1 and 2 may."""
    known = trained.columns or ()
    codes = [name for name in table.words if name in known and any(map(is_code, texts(table.column(name))))]
    if not codes:
        return table
    table = align(with_numbers(table, codes), trained.number_shape, known, "the model")
    return replace(table, words=tuple(name for name in table.words if name not in codes))


def survey_snapshots(
    tables: Sequence[Table], standardise: bool | ColumnScales | None
) -> tuple[VectorSpace, list[Tensor]]:
    """Choose a space with the scales that all snapshots share. Also return some states of each."""
    space = survey_vectors(tables[0], tables[0], False, categories=())[0]
    rows = without_gaps([tamed(space.accept(table, 0))[1].rows for table in tables])
    scales, scale = _scales_for(rows, standardise), math.sqrt(np.mean([each.var(0) for each in rows])) or 1.0
    space = replace(space, scales=scales, scale=1.0 if scales else scale)
    return space, [space.encode(each.reshape(-1, *space.number_shape)) for each in rows]


def _aligned(source: Table, target: Table) -> list[Table]:
    source, target = with_rows(source), with_rows(target)
    shape = source.values.shape[1:]
    if source.alternatives and not target.alternatives:
        align(source, target.values.shape[1:], None, target.name)
    is_renamed = source.other_columns and source.other_columns == target.columns
    tables = [
        source,
        align(target, shape, source.other_columns if is_renamed else source.columns, source.name),
    ]
    for table in tables:
        check_finite(table, "only a table of rows may have missing cells" if len(shape) > 1 else None)
    return tables


def _with_sides(space: VectorSpace, tables: Sequence[Table], found: Sequence[ColumnSummary]) -> VectorSpace:
    """Record what is particular to each side."""
    rows = without_gaps([each.rows for each in found])
    return replace(
        space,
        range=rounded_outwards(min(each.min() for each in rows), max(each.max() for each in rows)),
        spreads=tuple(map(typical_spread, rows)),
        bounds=tuple(Bounds.of(*each) for each in zip(found, (t.result_type for t in tables), strict=True)),
        fills=tuple(_moments(found)[0].tolist()),
    )


def _scales_for(rows: Sequence[np.ndarray], standardise: bool | ColumnScales | None) -> ColumnScales | None:
    if standardise is False or isinstance(standardise, ColumnScales):
        return standardise or None
    if standardise is None and are_like_genes(rows):
        return ColumnScales.shared(rows)  # Scales of their own would magnify the noise of the rare genes.
    scales = ColumnScales.of(rows)
    return scales if standardise or scales.are_needed(rows) else None


def _moments(found: Sequence[ColumnSummary]) -> np.ndarray:
    """The means and the variances, each (sides, columns). A side takes the other's for a column it lacks."""
    moments = np.array([[each.mean for each in found], [each.variance for each in found]])
    return np.nan_to_num(np.where(np.isnan(moments), moments[:, ::-1], moments))
