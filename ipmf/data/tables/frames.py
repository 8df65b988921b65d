"""Reads and writes pandas' frames and series, and Parquet files, which need the `parquet` extra."""

import io
import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ipmf.data.samples import Layout, Table, listed, names_an_id
from ipmf.data.tables.numerals import MOST_NUMBERS_AMONG_WORDS
from ipmf.errors import InputError
from ipmf.extras import import_extra

UNCHANGED = {"integer_object_nulls": True, "date_as_object": True}
"""Options that keep Arrow from turning ids with gaps into floats, and dates into times."""


def read_frame(frame: Any, name: str) -> Table:
    import pandas as pd

    names = pd.Index([*map(str, frame.columns)])
    for twice in names[names.duplicated()]:
        raise InputError(f"{name} has two columns of one name, {twice!r}. Rename one.")
    kept = [key for key in frame.columns if _holds_numbers(frame[key]) and not names_an_id(str(key))]
    labels = [key for key in frame.columns if key not in kept]
    for key in labels:
        column = frame[key]
        if column.dtype.kind == "O" and column.dtype.name != "category" and not names_an_id(str(key)):
            is_number = pd.to_numeric(column.dropna().astype(str), errors="coerce").notna()
            if is_number.mean() > MOST_NUMBERS_AMONG_WORDS:
                row = is_number.index[is_number.argmin()]
                raise InputError(
                    f"{name}, row {row}, column {key!r}: text among numbers. Convert the column."
                )
    if not kept:
        raise InputError(f"{name} has no column of numbers.")

    def restore(result: np.ndarray) -> Any:
        translated = frame.copy()
        translated[kept] = result
        for key in (
            key for key in kept if frame[key].dtype.kind in "biu" and (frame[key] == translated[key]).all()
        ):
            translated[key] = frame[key]  # An unchanged column, such as a label, keeps its dtype.
        return translated

    notices = (f"{name}: {listed(labels)} kept as text, not modelled",) if labels else ()
    return Table(
        name,
        frame[kept].to_numpy(float, na_value=np.nan),
        tuple(map(str, kept)),
        restore,
        notices=notices,
        annotations=frame,
    )


def _holds_numbers(column: Any) -> bool:
    from pandas.api.types import infer_dtype

    return column.dtype.kind in "biuf" or infer_dtype(column) in ("decimal", "integer", "floating")


def of_file(frame: Any, name: str) -> Table:
    """Convert a file's frame to a table whose results are arrays and whose layout has what a writer needs."""
    import pandas as pd

    table, index = read_frame(frame, name), frame.index
    flat = frame.reset_index(drop=isinstance(index, pd.RangeIndex) or index.name in frame.columns)
    carried = [key for key in flat if str(key) not in (table.columns or ())]
    labels = {str(key): flat[key].astype(object).where(flat[key].notna(), "").tolist() for key in carried}
    return replace(table, restore=np.asarray, layout=Layout(tuple(map(str, flat)), labels, original=table))


def read_series(series: Any, name: str) -> Table:
    """Read a Series as samples of one number, or as one row of a frame. Only the model can tell which."""
    import pandas as pd

    def as_row() -> Table:
        row = read_frame(series.to_frame().T.infer_objects(), name)
        return replace(row, restore=lambda result: row.restore(result).iloc[0].rename(series.name))

    if series.dtype == object:
        return as_row()
    named = not series.index.equals(pd.RangeIndex(len(series)))
    return Table(
        name,
        series.to_numpy(),
        restore=lambda result: pd.Series(result, series.index, name=series.name),
        as_row=as_row if named else None,
    )


def as_frame(values: np.ndarray, like: Table) -> Any:
    """Build a frame of `values` with the column names and label columns of `like`."""
    import pandas as pd

    frame = pd.DataFrame(values, columns=like.columns)
    for position, name in enumerate(like.layout.header):
        if name in like.layout.labels:
            frame.insert(position, name, list(like.layout.labels[name]), allow_duplicates=True)
    return frame


def with_labels(table: Table, labels: Mapping[str, Sequence[Any]]) -> Table:
    """Make a table with named columns give its results as frames, with `labels` as further columns."""
    labelled = replace(table, layout=Layout((*(table.columns or ()), *labels), labels))
    return replace(labelled, restore=lambda result: as_frame(result, labelled))


def of_draws(framed: Callable[[np.ndarray], Any], values: np.ndarray, drawn: bool) -> Any:
    """Build a frame of `values`. If `drawn`, stack the draws' frames and number them in a last column."""
    import pandas as pd

    frames = [framed(rows.reshape(len(rows), -1)) for rows in (values if drawn else [values])]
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


def read_parquet(path: Path) -> Table:
    parquet = import_extra("pyarrow.parquet", "parquet", "A Parquet file")
    try:
        frame = parquet.read_table(path).to_pandas(**UNCHANGED)
    except (ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write it again.") from error
    return of_file(frame, str(path))


def encode_parquet(path: Path, values: np.ndarray, like: Table, drawn: bool) -> bytes:
    import_extra("pyarrow", "parquet", "A Parquet file")
    original, buffer = like.layout.original, io.BytesIO()
    framed = original.restore if isinstance(original, Table) else lambda rows: as_frame(rows, like)
    of_draws(framed, values, drawn).rename(columns=str).to_parquet(buffer)
    return buffer.getvalue()
