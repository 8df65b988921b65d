"""Reads and writes pandas' frames and series, and Parquet files, which need the `parquet` extra."""

import io
import itertools
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ipmf.data.samples import UNKNOWN, Layout, Schema, Table, whole_like
from ipmf.errors import InputError
from ipmf.extras import import_extra
from ipmf.tables.files.cells import MOST_NUMBERS_AMONG_WORDS, is_code
from ipmf.tables.files.text import overwritten

UNCHANGED = {"integer_object_nulls": True, "date_as_object": True}
"""Options that keep Arrow from turning ids with missing values into floats, and dates into times."""


def read_frame(frame: Any, name: str, schema: Schema = UNKNOWN) -> Table:
    import pandas as pd

    names = pd.Index([*map(str, frame.columns)])
    for twice in names[names.duplicated()]:
        raise InputError(f"{name} has two columns of one name, {twice!r}. Rename one.")
    ids = {key for key in frame.columns if schema.is_id(str(key), partial(_as_numbers, frame, key))}
    kept = [key for key in frame.columns if _holds_numbers(frame[key]) and key not in ids]
    numbers = set(kept)
    words = [
        key
        for key, dtype in frame.dtypes.items()
        if (key not in numbers or dtype.kind == "b") and key not in ids
    ]
    for key in words:
        if (
            frame[key].dtype.kind == "O"
            and frame[key].dtype.name != "category"
            and str(key) not in schema.texts
        ):
            cells = frame[key].dropna().astype(str)
            is_number = pd.to_numeric(cells, errors="coerce").notna()
            if is_number.mean() > MOST_NUMBERS_AMONG_WORDS and not any(map(is_code, cells)):
                row = is_number.index[is_number.argmin()]
                raise InputError(
                    f"{name}, row {row}, column {key!r}: text among numbers. Convert the column, or carry it."
                )
    if not kept:
        raise InputError(f"{name} has no column of numbers.")

    def restore(result: np.ndarray) -> Any:
        translated = frame.copy()
        translated[kept] = result
        for index, key in enumerate(kept):
            if frame[key].dtype != np.float64:
                translated[key] = _typed_like(frame[key], result[:, index])
        return translated

    values = frame[kept].to_numpy(float, na_value=np.nan)
    return Table(name, values, tuple(map(str, kept)), restore, annotations=frame, words=(*map(str, words),))


def _typed_like(given: Any, values: np.ndarray) -> Any:
    """Give `values` the type of the column `given`, if that can hold them."""
    import pandas as pd

    if np.array_equal(values, given.to_numpy(float, na_value=np.nan), equal_nan=True):
        return given  # Floats may have rounded it.
    if isinstance(given.dtype, pd.SparseDtype):
        dense = _typed_like(given.sparse.to_dense(), values)
        return pd.arrays.SparseArray(np.asarray(dense), fill_value=given.dtype.fill_value)
    if given.dtype == object and pd.api.types.infer_dtype(given) == "integer":
        given = given.convert_dtypes()
    plain, missing = np.dtype(getattr(given.dtype, "numpy_dtype", given.dtype)), np.isnan(values)
    if plain.kind == "f":
        fits = not (np.abs(values) > np.finfo(plain).max).any()
        return pd.array(values, given.dtype) if fits else values
    if plain == given.dtype:
        return whole_like(values, plain)
    whole = pd.array(whole_like(np.where(missing, 0, values), plain))  # This type can hold missing cells.
    whole[missing] = pd.NA
    return whole.astype(given.dtype) if whole.dtype.numpy_dtype == plain else whole


def _as_numbers(frame: Any, key: Any) -> np.ndarray:
    return frame[key].to_numpy(float, na_value=np.nan) if _holds_numbers(frame[key]) else np.empty(0)


def _holds_numbers(column: Any) -> bool:
    from pandas.api.types import infer_dtype

    return column.dtype.kind in "biuf" or infer_dtype(column) in ("decimal", "integer", "floating")


def of_file(frame: Any, name: str, schema: Schema = UNKNOWN) -> Table:
    """Convert a file's frame to a table whose results are arrays and whose layout has what a writer needs."""
    import pandas as pd

    table, index = read_frame(frame, name, schema), frame.index
    flat = frame.reset_index(drop=isinstance(index, pd.RangeIndex) or index.name in frame.columns)
    copied = [key for key in flat if str(key) not in (table.columns or ())]
    labels = {str(key): flat[key].astype(object).where(flat[key].notna(), "").tolist() for key in copied}
    return replace(table, restore=np.asarray, layout=Layout(tuple(map(str, flat)), labels, original=table))


def read_series(series: Any, name: str, schema: Schema = UNKNOWN) -> Table:
    """Read a Series as samples of one number, or as one row of a frame. Only the model can tell which."""
    import pandas as pd

    def as_row() -> Table:
        row = read_frame(series.to_frame().T.infer_objects(), name, schema)
        return replace(row, convert=lambda frame: frame.iloc[0].rename(series.name))

    if series.dtype == object:
        return as_row()
    named = not series.index.equals(pd.RangeIndex(len(series)))
    return Table(
        name,
        series.to_numpy(),
        restore=lambda result: pd.Series(result, series.index, name=series.name),
        as_row=as_row if named else None,
    )


def as_frame(table: Table) -> Any:
    """Build a frame of the table's values and its label columns."""
    import pandas as pd

    layout, values = table.layout, np.asarray(table.values)
    frame = pd.DataFrame(values.reshape(len(values), math.prod(values.shape[1:])), columns=table.columns)
    frame = frame.drop(columns=[*layout.labels], errors="ignore")
    for position, name in enumerate(layout.header):
        if name in layout.labels:
            frame.insert(position, name, list(layout.labels[name]), allow_duplicates=True)
    return frame


def with_labels(table: Table, labels: Mapping[str, Sequence[Any]]) -> Table:
    """Make a table with named columns give its results as frames, with `labels` as further columns."""
    labels = {**table.layout.labels, **labels}
    labelled = replace(table, layout=Layout((*(table.columns or ()), *labels), labels))
    return replace(labelled, restore=lambda result: as_frame(replace(labelled, values=result)))


def of_draws(frames: Sequence[Any], drawn: bool) -> Any:
    """If `drawn`, stack the draws' frames and number them in a last column. Otherwise there is only one."""
    import pandas as pd

    if not drawn:
        return frames[0]
    return pd.concat([each.assign(**{draw_column(each): draw}) for draw, each in enumerate(frames)])


def draw_column(taken: Container[str]) -> str:
    """Name the column that numbers draws. The name is not in `taken`, and is read back as an id."""
    return next(name for count in itertools.count(1) if (name := f"{'draw_' * count}id") not in taken)


def is_parquet_folder(folder: Path) -> bool:
    """Whether `folder` holds only the parts of one table, as Spark, Dask and pandas write them."""
    files = (path for path in folder.rglob("[!._]*") if path.is_file())
    first = next(files, None)
    return first is not None and all(path.suffix == ".parquet" for path in itertools.chain([first], files))


def read_parquet(path: Path, schema: Schema = UNKNOWN) -> Table:
    parquet = import_extra("pyarrow.parquet", "parquet", "A Parquet file")
    try:
        frame = parquet.read_table(path).to_pandas(**UNCHANGED)
    except (ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write it again.") from error
    return of_file(frame, str(path), schema)


def encode_parquet(path: Path, results: Sequence[Table], drawn: bool) -> bytes:
    import_extra("pyarrow", "parquet", "A Parquet file")
    original, buffer = results[0].layout.original, io.BytesIO()
    if isinstance(original, Table):
        known = [*original.column_names, *original.annotations.index.names]
        added = [
            name
            for name in results[0].layout.changed
            if name in results[0].layout.header and name not in known
        ]
        frames = [overwritten(original.restore(each.values), each.layout.changed, added) for each in results]
    else:
        frames = [*map(as_frame, results)]
    of_draws(frames, drawn).rename(columns=str).to_parquet(buffer)
    return buffer.getvalue()
