"""The table formats, by suffix. None of them is ever unpickled."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ipmf.data.samples import Schema, Table
from ipmf.data.sparse import as_values
from ipmf.errors import InputError, check_choice
from ipmf.tables.files.anndata import encode_h5ad, read_h5ad
from ipmf.tables.files.delimited import encode_delimited, read_delimited
from ipmf.tables.files.frames import encode_parquet, of_file, read_parquet


class Format(NamedTuple):
    read: Callable[[Path, str | None, Schema], Table]
    """Takes the path, any selector, and what is known of the columns."""
    encode: Callable[[Path, Sequence[Table], bool], bytes | IO[bytes]]
    """Encodes a result in the layout of its input; or, if the flag is set, each of several draws."""


def split_selector(path: Path) -> tuple[Path, str | None]:
    """Split "data.npz:key" or "cells.h5ad:day=2" into the file and what to take from it."""
    match = re.fullmatch(r"(.*\.(?:npz|h5ad)):(.+)", str(path), re.IGNORECASE)
    return (Path(match[1]), match[2]) if match and not path.exists() else (path, None)


def _of_array(array: np.ndarray, path: Path, schema: Schema) -> Table:
    """Wrap an array as a table. The fields of a structured array become named columns."""
    if not array.dtype.names:
        return Table(str(path), array)
    import pandas as pd

    return of_file(pd.DataFrame(array), str(path), schema)


def _read_numpy(path: Path, key: str | None, schema: Schema) -> Table:
    from scipy import sparse

    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return _of_array(content, path, schema)
        with content:
            if key is None and {"format", "shape", "data"} <= {*content.files}:  # From scipy.sparse.save_npz.
                return Table(str(path), as_values(sparse.load_npz(path)))
            if key is None and len(content.files) != 1:
                names = ", ".join(content.files) or "nothing"
                raise InputError(f"{path} holds {names}. Choose one array, as in {path}:NAME.")
            check_choice(f"array in {path}", key or content.files[0], content.files)
            return _of_array(content[key or content.files[0]], path, schema)
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or holds pickled objects, which ipmf never loads. Save a plain array "
            "of numbers with numpy.save."
        ) from error


def _encode_numpy(path: Path, results: Sequence[Table], drawn: bool) -> bytes:
    draws, buffer = [np.asarray(each.values) for each in results], io.BytesIO()
    values = np.stack(draws) if drawn else draws[0]
    (np.savez if path.suffix.lower() == ".npz" else np.save)(buffer, values)  # type: ignore[operator]
    return buffer.getvalue()


_DELIMITED = Format(lambda path, _, schema: read_delimited(path, schema), encode_delimited)

FORMATS = {
    ".npy": Format(_read_numpy, _encode_numpy),
    ".npz": Format(_read_numpy, _encode_numpy),
    ".csv": _DELIMITED,
    ".tsv": _DELIMITED,
    ".txt": _DELIMITED,
    ".parquet": Format(lambda path, _, schema: read_parquet(path, schema), encode_parquet),
    ".h5ad": Format(lambda path, selector, _: read_h5ad(path, selector), encode_h5ad),
}


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} names no table format. Tables end in {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def losses(path: Path, like: Table) -> list[str]:
    """Warn of what the file of `like` held that a result written to `path` will lack."""
    layout, suffix = like.layout, path.suffix.lower()
    lost = [*layout.left, *(layout.extras if suffix != ".h5ad" else ())]
    if FORMATS[suffix].encode is _encode_numpy and layout.header:
        lost += ["column names", *map(repr, layout.labels)]
    return [f"{', '.join(lost)} not copied to {path.name}"] if lost else []
