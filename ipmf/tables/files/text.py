"""Lets columns of text stand among a table's numbers, and puts them back into its results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ipmf.data.annotations import spelt
from ipmf.data.samples import Table, listed
from ipmf.errors import warn
from ipmf.tables.files.cells import is_missing, is_number, parse

_BOOLEANS = {"true": "True", "false": "False"}


def texts(cells: Any) -> np.ndarray:
    """Spell a column's cells in one way, whatever holds them. A missing cell is empty."""
    import pandas as pd

    column = pd.Series(np.asarray(cells, object), dtype=object)
    codes, distinct = pd.factorize(column.map(str, "ignore") if _is_nested(column) else column)
    levels = [_BOOLEANS.get(text.lower(), text) for text in map(spelt, distinct)]
    if _are_booleans(level for level in levels if not is_missing(level)):
        levels = ["" if is_missing(level) else level for level in levels]
    return np.array([*levels, ""], object)[codes]


def example_of(levels: Sequence[str]) -> Any:
    """Return a cell of the type that these levels were spelt from."""
    filled = [level for level in levels if level]
    return False if _are_booleans(filled) else "" if not all(map(is_number, filled)) else 0


def _are_booleans(cells: Iterable[str]) -> bool:
    return {"True", "False"} >= {*cells} - {""} != set()


def _is_nested(column: Any) -> bool:
    return any(isinstance(cell, list | dict | set | np.ndarray) for cell in column.dropna()[:1])


def with_codes(table: Table, codes: Mapping[str, np.ndarray], levels: Sequence[Sequence[str]]) -> Table:
    """Append each category's `codes` to the table's values. In results they are turned into `levels`."""
    values = np.column_stack([table.values, *codes.values()])
    return replace(with_levels(table, [*codes], levels), values=values)


def with_levels(table: Table, names: Sequence[str], levels: Sequence[Sequence[str]]) -> Table:
    """Make results end with a column of codes for each category, which is turned into its `levels`."""
    known = [np.array([*each, ""], object) for each in levels]
    return _ending_in(
        table, names, lambda index, codes: known[index][np.nan_to_num(codes, nan=-1).astype(int)]
    )


def with_numbers(table: Table, names: Sequence[str]) -> Table:
    """Append those of the text columns `names` that hold only numbers and missing cells to the numbers."""
    found = {}
    for name in (name for name in names if name in table.words and name not in (table.columns or ())):
        cells = texts(table.column(name))
        numbers = parse(cells, table.layout.decimal)
        if all(map(is_missing, cells[np.isnan(numbers)])):
            found[name] = numbers
    if not found:
        return table
    return replace(
        _ending_in(table, [*found], lambda _, numbers: numbers),
        values=np.column_stack([table.values, *found.values()]),
        columns=(*(table.columns or ()), *found),
    )


def with_columns(table: Table, names: Sequence[str], values: np.ndarray) -> Table:
    """Append `values` to the table's. Results that have named columns get the last ones, as `names`."""

    def restore(result: np.ndarray) -> Any:
        own, added = np.split(result, [-len(names)], axis=1)
        return overwritten(table.restore(own), dict(zip(names, added.T, strict=True)), names)

    return replace(table, values=np.column_stack([table.values, values]), restore=restore)


def _ending_in(table: Table, names: Sequence[str], cells: Callable[[int, np.ndarray], np.ndarray]) -> Table:
    def restore(result: np.ndarray) -> Any:
        numbers, rest = np.split(result, [-len(names)], axis=1)
        restored = table.restore(table.in_result_type(numbers))
        if isinstance(restored, np.ndarray) and (lost := [name for name in names if name in table.words]):
            warn(f"an array cannot hold {listed(lost)}; pass a DataFrame to get them")
        return overwritten(restored, {name: cells(index, rest[:, index]) for index, name in enumerate(names)})

    return replace(table, restore=restore)


def with_cells(table: Table, name: str, cells: np.ndarray) -> Table:
    """Return a table whose results have `cells` in the column `name`, which is not modelled."""
    values = table.values
    if name in (table.columns or ()) and isinstance(values, np.ndarray):
        numbers = cells
        if cells.dtype == object:
            numbers = cells == "True" if _are_booleans(cells) else parse(cells, ".")
        values = np.where(np.array(table.columns) == name, numbers[:, None], values).astype(table.result_type)
    return replace(table, values=values, restore=lambda rows: overwritten(table.restore(rows), {name: cells}))


def overwritten(result: Any, cells: Mapping[str, np.ndarray], added: Sequence[str] = ()) -> Any:
    """Put `cells` into the columns of a frame, an AnnData or a file's table. It gains those `added`."""
    if isinstance(result, Table):
        new = {name: [] for name in added if name not in result.layout.header}  # type: ignore[var-annotated]
        header, labels = (*result.layout.header, *new), {**result.layout.labels, **new}
        result = replace(result, layout=replace(result.layout, header=header, labels=labels))
        return _overwritten_table(result, cells)
    frame = getattr(result, "obs", result)
    if hasattr(frame, "iloc") and frame.ndim == 2:
        for key in dict.fromkeys([*(key for key in frame.columns if str(key) in cells), *added]):
            column = cells[str(key)]
            frame[key] = _typed_like(frame[key], column) if column.dtype == object else column
        if levels := {name: cells[name] for name in frame.index.names if name in cells}:
            frame.index = frame.index.to_frame().assign(**levels).set_index(frame.index.names).index
    return result


def _overwritten_table(table: Table, cells: Mapping[str, np.ndarray]) -> Table:
    labels, values = dict(table.layout.labels), table.values
    for name, column in cells.items():
        if name in labels:
            labels[name] = _spelt_like(labels[name], column, table.layout.decimal)
        elif table.columns and name in table.columns and set(column) <= {*_BOOLEANS.values(), ""}:
            labels[name] = column.tolist()  # A writer prefers a label to the numbers of the same name.
        elif table.columns and name in table.columns:
            values = np.array(values, float)
            values[:, table.columns.index(name)] = parse(texts(column), ".")
    layout = replace(table.layout, labels=labels, changed={**table.layout.changed, **cells})
    return replace(table, values=values, layout=layout)


def _spelt_like(given: Sequence[Any], cells: np.ndarray, decimal: str) -> list[str]:
    """Write numbers with the file's decimal mark, and booleans in the case that it has them in."""
    if cells.dtype != object:
        return [text.replace(".", decimal) for text in texts(cells)]
    example = next((str(cell) for cell in given if str(cell).lower() in _BOOLEANS), "True")
    case = str.upper if example.isupper() else str.lower if example.islower() else str
    return [case(cell) if cell in _BOOLEANS.values() else cell for cell in cells]


def _typed_like(given: Any, cells: np.ndarray) -> Any:
    """Turn `texts` into a Series with the type of the column `given`, as far as that can hold them."""
    import pandas as pd

    is_categorical = isinstance(given.dtype, pd.CategoricalDtype)
    own = given.cat.categories if is_categorical else given.dropna()
    kind = pd.api.types.infer_dtype(own)
    found = pd.Series(cells, given.index, object).where(cells != "")
    if kind == "boolean" and set(cells) <= {*_BOOLEANS.values(), ""}:
        found = found.map({"True": True, "False": False})
    elif kind in ("integer", "floating") and (numbers := parse(cells[cells != ""], ".")).size:
        found = found if np.isnan(numbers).any() else pd.to_numeric(found)
    elif kind == "string":
        found = pd.Series(_spelt_like(given, cells, "."), given.index, object).where(cells != "")
    else:  # Such as intervals or bytes.
        originals = dict(zip(texts(own), own, strict=True))
        found = found.map(lambda text: originals.get(text, text)).astype(object)
    if is_categorical:
        new = [level for level in found.dropna().unique() if level not in given.cat.categories]
        return found.astype(given.cat.add_categories(new).dtype)
    if given.dtype == bool and found.dtype != bool and set(cells) <= {*_BOOLEANS.values(), ""}:
        return found.astype("boolean")
    return found.astype(given.dtype) if kind == pd.api.types.infer_dtype(found) != "floating" else found
