"""AnnData, the usual container of single-cell data, in memory and as .h5ad. Needs the `anndata` extra."""

import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from ipmf.data.samples import Layout, Samples, Table
from ipmf.data.sparse import as_matrix, as_values, in_format_of
from ipmf.errors import InputError, check_choice
from ipmf.extras import import_extra
from ipmf.tables.files.frames import draw_column
from ipmf.tables.files.text import overwritten

_MATRICES = ("obsm", "layer")
_ANNOTATIONS = ("obs", "var", "obsm", "varm", "uns")
_OF_EXPRESSION = ("X", "layers", "raw", "obsp", "varp")  # Large, and stale once the cells have moved.


@dataclass(frozen=True)
class _Selection:
    """The chosen cells with their annotations, and which of their matrices is modelled."""

    cells: Any
    kind: str = "X"
    key: str = ""
    moved: bool = True
    """Whether results hold other values than the cells did."""

    def holding(self, values: Any) -> Any:
        """Return a copy of the cells with `values` as the modelled matrix.

        Any other embedding is of the input, and is renamed so that no tool takes it for the result's.
        """
        cells = self.cells.copy()
        if self.moved:
            kept = {"spatial", self.key if self.kind == "obsm" else None}
            cells.obsm = {key if key in kept else f"input_{key}": each for key, each in cells.obsm.items()}
            cells.uns.pop("neighbors", None)  # It describes obsp, which is left out.
        if self.kind != "obsm":
            cells.X = values
        if self.kind == "layer":
            cells.layers[self.key] = values
        elif self.kind == "obsm" and hasattr(cells.obsm[self.key], "columns"):
            cells.obsm[self.key][[*cells.obsm[self.key]]] = values
        elif self.kind == "obsm":
            cells.obsm[self.key] = values
        return cells


def read_cells(cells: Any, name: str) -> Table:
    """Read the X of an AnnData. A result is a copy of its annotations with the translated X."""
    if (matrix := cells.X) is None:
        raise InputError(f"{name} is an AnnData with no X. Pass a matrix, such as {name}.obsm['X_pca'].")
    matrix = matrix.to_memory() if hasattr(matrix, "to_memory") else matrix  # It may be backed by a file.
    selection = _Selection(_anndata().AnnData(**{part: getattr(cells, part) for part in _ANNOTATIONS}))
    left = [part for part in _OF_EXPRESSION[1:] if getattr(cells, part)]
    notices = (f"{name}: X is modelled; {', '.join(left)} would not be copied to a result",) if left else ()
    table = _table(selection, matrix, name, lambda key: f"{name}.obsm[{key!r}]")
    table = replace(table, notices=notices)
    return replace(table, restore=lambda result: selection.holding(in_format_of(matrix, result)))


def read_h5ad(path: Path, selector: str | None) -> Table:
    """Read one matrix of an .h5ad file.

    A `selector` like "obsm=X_pca,day=2" picks the matrix (obsm= or layer=, else X) and filters by obs values.
    """
    # A comma begins a new term only before another "key=", so values may hold commas.
    terms = [term.partition("=")[::2] for term in re.split(r",(?=[^,=]*=)", selector)] if selector else []
    terms = [(key.strip(), value) for key, value in terms]
    matrices = [(key, value) for key, value in terms if key in _MATRICES]
    if len(matrices) > 1:
        raise InputError(f"{path}:{selector} names more than one matrix. Give obsm= or layer= once.")
    kind, key = matrices[0] if matrices else ("X", "")
    cells, matrix, left = _load(path, kind, key)
    if matrix is None:
        example = next(iter(cells.obsm), "X_pca")
        raise InputError(f"{path} has no X. Choose a matrix, as in {path}:obsm={example}.")
    chosen = np.ones(len(cells), bool)
    for column in dict.fromkeys(name for name, _ in terms if name not in _MATRICES):
        check_choice(f"obs column of {path}", column, list(cells.obs.columns))
        wanted = [value for name, value in terms if name == column]
        chosen &= np.any([_having(cells.obs[column], value, path) for value in wanted], axis=0)
    if not chosen.all():
        cells, matrix = cells[chosen].copy(), matrix[chosen]
    others = "".join(f",{name}={value}" for name, value in terms if name not in _MATRICES)
    table = _table(_Selection(cells, kind, key), matrix, str(path), lambda key: f"{path}:obsm={key}{others}")
    layout = replace(table.layout, left=tuple(left))
    return replace(table, layout=layout, restore=lambda result: np.asarray(as_values(result)))


def _load(path: Path, kind: str, key: str) -> tuple[Any, Any, list[str]]:
    """Load the annotations and one matrix. Also return the names of the parts that were left on disk."""
    anndata, h5py = _anndata(), import_extra("h5py", "anndata", "An .h5ad file")
    try:
        with h5py.File(path, "r") as file:
            if "encoding-type" in file["obs"].attrs:
                parts, read = file, anndata.io.read_elem
            else:  # A file from before anndata 0.7 can only be read whole.
                whole = anndata.read_h5ad(path)
                parts = {part: getattr(whole, part) for part in (*_ANNOTATIONS, "X", "layers")}
                read = lambda element: element  # noqa: E731
            cells = anndata.AnnData(**{part: read(parts[part]) for part in _ANNOTATIONS if part in parts})
            store = {"X": parts, "layer": parts.get("layers", {}), "obsm": cells.obsm}[kind]
            if kind != "X":
                check_choice(f"{kind} key of {path}", key, list(store))
            found = store.get(key or "X")
            left = [part for part in _OF_EXPRESSION if part != kind and _is_filled(file.get(part))]
            if kind == "layer" and len(store) == 1:
                left.remove("layers")
            return cells, found if kind == "obsm" or found is None else read(found), left
    except (InputError, MemoryError):
        raise
    except Exception as error:  # h5py and anndata have many errors for a damaged file.
        raise InputError(f"{path} cannot be read as AnnData ({error}). Write it again.") from error


def _is_filled(element: Any) -> bool:
    return element is not None and element.attrs.get("encoding-type") != "null" and len(element) > 0


def _having(column: Any, value: str, path: Path) -> np.ndarray:
    """Mask the rows that equal `value`: as exact text, or else as a number, or else ignoring case."""
    import pandas as pd

    texts = column.astype(str)
    for plain in (
        lambda each: each,
        lambda each: pd.to_numeric(each, errors="coerce"),
        lambda each: each.str.casefold(),
    ):
        if (found := plain(texts) == plain(pd.Series([value]))[0]).any():
            return found.to_numpy()
    check_choice(f"{column.name} in {path}", value, sorted(set(texts.dropna())))
    return found.to_numpy()


def _table(selection: _Selection, matrix: Any, name: str, choosing: Callable[[str], str]) -> Table:
    cells, values = selection.cells, as_values(matrix)
    columns, numbered = tuple(map(str, cells.var_names)), None
    if selection.kind == "obsm":
        numbered = tuple(f"{selection.key}_{index + 1}" for index in range(values.shape[1]))
        columns = tuple(map(str, getattr(matrix, "columns", numbered)))
    extras = tuple(part for part in _ANNOTATIONS if len([*getattr(cells, part)]))
    labels = {"obs_id": [*map(str, cells.obs_names)]}
    layout = Layout(("obs_id", *columns), labels, original=selection, extras=extras)
    alternatives = {choosing(key): each.shape[1] for key, each in cells.obsm.items() if key != selection.key}
    return Table(
        name,
        values,
        columns,
        layout=layout,
        other_columns=numbered,
        alternatives=alternatives,
        annotations=cells.obs,
    )


def encode_h5ad(path: Path, results: Sequence[Table], drawn: bool) -> IO[bytes]:
    """Encode the results into a temporary file, since memory may have no room for a second copy."""

    def annotated(result: Table) -> Any:
        selection, values = result.layout.original, as_matrix(result.values)
        selection = selection if isinstance(selection, _Selection) else _Selection(_annotations(result))
        return overwritten(selection.holding(values.reshape(len(result), -1)), result.layout.changed)

    draws = [*map(annotated, results)]
    shared = {"merge": "first", "uns_merge": "first", "index_unique": "-"}
    cells = _anndata().concat(draws, label=draw_column(draws[0].obs), **shared) if drawn else draws[0]
    with (
        tempfile.TemporaryDirectory() as scratch,
        _anndata().settings.override(allow_write_nullable_strings=True),
    ):
        cells.write_h5ad(draft := Path(scratch, "cells.h5ad"))
        content = tempfile.TemporaryFile()  # noqa: SIM115 (its writer closes it)
        with draft.open("rb") as file:
            shutil.copyfileobj(file, content)
    return content


def with_obs(samples: Samples, columns: Any) -> IO[bytes] | None:
    """Encode cells read from an .h5ad, with a frame's `columns` added to obs. Other samples give None."""
    if not (isinstance(samples, Table) and isinstance(selection := samples.layout.original, _Selection)):
        return None
    cells = selection.cells.copy()
    cells.obs[[name.replace("/", "_") for name in columns]] = columns.to_numpy()  # HDF5 takes / for a group.
    layout = replace(samples.layout, original=replace(selection, cells=cells, moved=False))
    return encode_h5ad(Path(), [replace(samples, layout=layout)], drawn=False)


def _annotations(like: Table) -> Any:
    """Build AnnData annotations for a table from another format. Its first column of ids names the cells."""
    cells = _anndata().AnnData(shape=(len(like), like.values.size // len(like)))
    if like.columns:
        cells.var_names = list(like.columns)
    for index, (name, column) in enumerate(like.layout.labels.items()):
        if index == 0 and name not in like.layout.changed:
            cells.obs_names = [*map(str, column)]
        else:
            cells.obs[name] = [*map(str, column)]
    return cells


def _anndata() -> Any:
    return import_extra("anndata", "anndata", "An .h5ad file")
