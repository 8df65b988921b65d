"""Lines a table up with a model or another table: by name wherever both have names."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ipmf.data.samples import Table, listed
from ipmf.data.tables.sparse import SparseRows
from ipmf.errors import InputError

CHUNK = 2**20
"""The number of values read at a time, so that a memory-mapped file is never read whole."""
_SAMPLED_ROWS = 4096


def with_rows(table: Table) -> Table:
    """Treat a flat array as n samples of one number each."""
    return table.reshaped(table.values[:, None], np.ravel) if table.values.ndim == 1 else table


def align(table: Table, shape: tuple[int, ...], columns: tuple[str, ...] | None, other: str) -> Table:
    """Put `table` in the order of `columns`, and check its `shape`. `other` names their owner in messages."""
    fitting = [how for how, width in table.alternatives.items() if (width,) == shape]
    hint = f"Did you mean {' or '.join(fitting)}?" if fitting else None
    if hint and table.values.shape[1:] != shape:
        raise InputError(
            f"{table.name} has {table.values.shape[1]} columns, and {other} has {shape[0]}. {hint}"
        )
    if columns and table.columns and columns not in (table.columns, table.other_columns):
        order = _order(table, table.columns, columns, other, hint)
        table = table.reshaped(table.values[:, order], lambda result: result[:, np.argsort(order)])
        table = replace(table, columns=columns)
    if table.values.shape[1:] != shape:
        raise InputError(
            f"Samples of {table.name} have shape {table.values.shape[1:]}, but those of {other} have "
            f"shape {shape}. A bridge joins samples of one shape."
        )
    return table


def _order(
    table: Table, own: Sequence[str], wanted: Sequence[str], other: str, hint: str | None
) -> list[int]:
    """Find the index in `own` of each `wanted` column. Case matters only if it tells two columns apart."""
    folded = [[name.strip().casefold() for name in names] for names in (own, wanted)]
    if set(own) != set(wanted) and all(
        len({*a}) == len({*b}) for a, b in zip(folded, (own, wanted), strict=True)
    ):
        own_keys, wanted_keys = folded
    else:
        own_keys, wanted_keys = list(own), list(wanted)
    if own_keys == wanted_keys:
        return list(range(len(own)))
    position, known = {key: index for index, key in enumerate(own_keys)}, set(wanted_keys)
    if position.keys() != known:
        lacks = [name for name, key in zip(wanted, wanted_keys, strict=True) if key not in position]
        adds = [name for name, key in zip(own, own_keys, strict=True) if key not in known]
        raise InputError(
            f"Against the columns of {other}, {table.name} lacks [{listed(lacks)}] and adds "
            f"[{listed(adds)}]. " + (hint or "Give both the same column names, in any order.")
        )
    if twice := [name for name, count in (Counter(own) | Counter(wanted)).items() if count > 1]:
        raise InputError(
            f"The columns of {table.name} and of {other} are in different orders, and {listed(twice)} names "
            "more than one. Make the names unique, as AnnData's var_names_make_unique does."
        )
    return [position[key] for key in wanted_keys]


def chunks(table: Table, every: int = 1) -> Iterator[tuple[int, np.ndarray]]:
    """Yield chunks of flattened rows, each as (index of its first row, rows); or one in `every` so many."""
    size = math.prod(table.values.shape[1:])
    rows = max(1, CHUNK // size)
    for start in range(0, len(table), every * rows):
        yield start, table.values[start : start + rows].reshape(-1, size).astype(np.float64)


def sampled(table: Table) -> np.ndarray:
    """Sample flattened rows from all over the table, with a fixed seed."""
    count = min(len(table), _SAMPLED_ROWS, max(256, 4 * CHUNK // math.prod(table.values.shape[1:])))
    rows = np.sort(np.random.default_rng(0).choice(len(table), count, replace=False))
    return table.values[rows].reshape(count, -1).astype(np.float64)


def place(table: Table, row: int, column: int) -> str:
    return f"row {row}, column {repr(table.columns[column]) if table.columns else column} (counting from 0)"


def check_finite(table: Table, gaps: str | None = None) -> None:
    """Refuse infinite values. Missing ones are refused too if `gaps` gives a reason."""
    is_bad = (lambda values: ~np.isfinite(values)) if gaps else np.isinf
    if isinstance(table.values, SparseRows) and not is_bad(table.values.matrix.data).any():
        return
    for start, chunk in chunks(table):
        for row, column in np.argwhere(is_bad(chunk))[:1]:
            value, reason = (
                ("NaN", f", and {gaps}") if np.isnan(chunk[row, column]) else ("an infinite value", "")
            )
            raise InputError(
                f"{table.name} holds {value} at {place(table, start + row, column)}{reason}. "
                "Remove that row or fill it in."
            )
