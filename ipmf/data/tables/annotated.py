"""AnnData files (.h5ad), the usual container of single-cell data. Needs the `anndata` extra."""

import tempfile
from pathlib import Path

import numpy as np

from ipmf.data.samples import Layout, Table
from ipmf.errors import InputError, check_choice
from ipmf.extras import import_extra


def read_h5ad(path: Path, selector: str | None) -> Table:
    """`selector` is like "obsm=X_pca,day=2": a matrix (obsm= or layer=, else X), and obs values."""
    anndata = import_extra("anndata", "anndata", "An .h5ad file")
    try:
        cells = anndata.read_h5ad(path)
    except Exception as error:  # h5py and anndata have many errors for a damaged file.
        raise InputError(f"{path} cannot be read as AnnData ({error}). Write it again.") from error
    terms = [term.partition("=")[::2] for term in selector.split(",")] if selector else []
    matrices = [(key, value) for key, value in terms if key in ("obsm", "layer")]
    if len(matrices) > 1:
        raise InputError(f"{path}:{selector} names more than one matrix. Give obsm= or layer= once.")
    for key in dict.fromkeys(key for key, _ in terms if key not in ("obsm", "layer")):
        check_choice(f"obs column of {path}", key, list(cells.obs.columns))
        groups, wanted = cells.obs[key].astype(str), [value for name, value in terms if name == key]
        for value in wanted:
            check_choice(f"{key} in {path}", value, sorted(set(groups)))
        cells = cells[groups.isin(wanted).to_numpy()]

    matrix, columns = cells.X, tuple(map(str, cells.var_names))
    for kind, key in matrices:
        store = cells.obsm if kind == "obsm" else cells.layers
        check_choice(f"{kind} key of {path}", key, list(store))
        matrix = store[key]
        if kind == "obsm":
            columns = tuple(f"{key}_{index + 1}" for index in range(matrix.shape[1]))
    if matrix is None:
        raise InputError(f"{path} has no X. Choose a matrix, as in {path}:obsm=X_pca.")
    values = np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
    layout = Layout(("obs_id", *columns), {"obs_id": list(map(str, cells.obs_names))})
    return Table(str(path), values, columns, layout=layout)


def encode_h5ad(path: Path, values: np.ndarray, like: Table) -> bytes:
    cells = import_extra("anndata", "anndata", "An .h5ad file").AnnData(values.reshape(len(values), -1))
    if like.columns:
        cells.var_names = list(like.columns)
    for index, (name, column) in enumerate(like.layout.labels.items()):
        if index == 0:
            cells.obs_names = list(column)
        else:
            cells.obs[name] = list(column)
    with tempfile.TemporaryDirectory() as scratch:
        cells.write_h5ad(draft := Path(scratch, "cells.h5ad"))
        return draft.read_bytes()
